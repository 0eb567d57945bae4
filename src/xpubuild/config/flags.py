"""What a flag is, and the two functions that declare a build option."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

Kind = Literal["text", "switch", "list"]


class Form(Struct, frozen=True):
    """What a value must look like."""

    pattern: str
    description: str


def never(_text: str) -> bool:
    return False


def always(_text: str) -> bool:
    return True


class Flag(Struct, frozen=True):
    name: str
    help: str
    kind: Kind = "text"
    value: str = "NAME"  # what the help calls its value

    # How a value is read.
    choices: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()  # words with a meaning of their own, where any other text is a path
    form: Form | None = None
    is_path: Callable[[str], bool] = never
    yields_to_files: bool = False  # whatever else a value could mean, it is a path if that file exists
    is_number: bool = False
    verbatim: bool = False  # spaces at its ends count
    multiline: bool = False
    joins_lists: bool = False  # a list in a settings file means its items with spaces between them
    split: Callable[[str], list[str]] | None = None  # how one environment variable holds several values
    by_name: bool = False  # NAME=VALUE items, which add up over the layers of options
    negates: str = ""  # the switch that this one turns off

    # What the option means for a build.
    chooses: bool = False  # it chooses what is built, so the workdir remembers it
    locked: bool = False  # a lock file records it, and `--lock` takes it from there
    harmless: bool = False  # a stranger's lock file may set it without asking
    per_cell: bool = True  # a nightly cell may have it

    @property
    def usage(self) -> str:
        if self.kind == "switch":
            return f"--{self.name}"
        return f"--{self.name} {self.value}"

    @property
    def attribute(self) -> str:
        if self.name in ("with", "set"):
            return f"{self.name}_"
        return self.name.replace("-", "_")

    @property
    def variable(self) -> str:
        return "XPUBUILD_" + self.name.upper().replace("-", "_")

    @property
    def can_be_axis(self) -> bool:
        # An axis is published in its cells' names, and a build variable may hold a secret.
        return self.chooses and self.per_cell and not (self.by_name or self.negates)


def choice(description: str, default: object = "", **traits: Any) -> Any:
    """Declares an option that chooses what is built. `traits` are fields of `Flag`."""
    return setting(description, default, chooses=True, **traits)


def setting(description: str, default: object = "", **traits: Any) -> Any:
    """Declares an option that says how one run goes.

    The default tells the kind: False for a switch, None for one that may be left to a recipe, and () for a list.
    A switch's `opposite` is the help of its --no-NAME.
    """
    return dataclasses.field(default=default, metadata={"help": description, **traits})


def flags_of(declarations: type) -> tuple[Flag, ...]:
    flags = []
    for field in dataclasses.fields(declarations):
        if not field.metadata:
            continue
        name = flag_name(field.name)
        traits = dict(field.metadata)
        opposite = traits.pop("opposite", "")
        flags.append(Flag(name, kind=_kind_of(field.default), is_number=type(field.default) is int, **traits))
        if opposite:
            flags.append(Flag(f"no-{name}", opposite, "switch", negates=name, chooses=flags[-1].chooses))
    return tuple(flags)


def flag_name(attribute: str) -> str:
    return attribute.rstrip("_").replace("_", "-")


def _kind_of(default: object) -> Kind:
    if default is None or isinstance(default, bool):
        return "switch"
    if isinstance(default, tuple):
        return "list"
    return "text"
