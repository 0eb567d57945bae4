"""How a command's choices combine with those that the workdir remembers."""

from dataclasses import dataclass

from xpubuild.config.flags import flag_name
from xpubuild.config.options import Options
from xpubuild.config.settings import Layers
from xpubuild.config.user_options import UserOptions
from xpubuild.errors import UsageError
from xpubuild.workdir.saved import Memory, as_options

_DEFAULTS = UserOptions(**vars(Options())).choices()


@dataclass(frozen=True)
class Recalled:
    given: UserOptions  # with the workdir's choices
    memory: Memory  # for the workdir to keep
    note: str = ""


def recall(layers: Layers, turned_off: set[str], before: Memory) -> Recalled:
    """`turned_off` are the flags and build variables that the command gives no value."""
    given, in_files = layers.merged, layers.files.choices()
    if layers.own.options.fresh and layers.own.options.amend:
        raise UsageError("--fresh forgets the workdir's choices, and --amend keeps them.", "Drop one of them.")
    is_fresh = given.options.fresh and not layers.own.options.amend
    try:
        remembered, in_files_before = before.given_choices(), as_options(before.settings)
    except UsageError:
        if not is_fresh:
            raise
        before, remembered, in_files_before = Memory(), UserOptions(), UserOptions()
    _refuse_unknown(turned_off, {*_names_in(remembered), *_names_in(in_files), *before.turned_off})

    is_same_file = layers.file == before.settings_file
    new_in_files = _other_than(in_files, in_files_before) if is_same_file else in_files
    asked = layers.own.choices().over(new_in_files)
    # What the file no longer says is gone, as long as it is the same file.
    kept = _other_than(remembered, in_files_before) if is_same_file else remembered
    anew = _without(given.choices(), turned_off)
    if is_fresh:
        dropped = _as_flags(_without(_other_than(kept, _DEFAULTS), _names_in(anew) - {"--set"}))
        note = f"This drops what the workdir last had: {dropped}." if dropped else ""
        return Recalled(anew.over(given.without_choices()), _memory(anew, layers, turned_off), note)

    turned_off = turned_off | (set(before.turned_off) - _names_in(asked))
    choices = _without(asked.over(kept.over(in_files)), turned_off)
    inherited = _as_flags(_other_than(choices, anew.over(_DEFAULTS)))
    named = layers.own.choices().over(in_files) if layers.is_file_named else asked
    if inherited and not given.options.amend and _names_a_whole_build(named, remembered):
        raise UsageError(
            f"The command says what to build, but leaves out what the workdir last had: {inherited}.",
            "Add --amend to keep that, or --fresh to go on without it.",
        )
    note = f"As this workdir last had it: {inherited}" if inherited else ""
    return Recalled(choices.over(given.without_choices()), _memory(choices, layers, turned_off), note)


def _names_a_whole_build(named: UserOptions, remembered: UserOptions) -> bool:
    """Whoever wrote such a command may mean all else to be at its default."""
    if any(attribute in named for attribute in ("source", "distro", "lock")):
        return True
    # Of a source of the user's own, these choose only the commit and the recipe.
    has_own_source = remembered.options.source not in ("", "upstream", "sample")
    return not has_own_source and any(attribute in named for attribute in ("torch", "ref"))


def _memory(choices: UserOptions, layers: Layers, turned_off: set[str]) -> Memory:
    return Memory(
        choices=dict(choices.values),
        settings=dict(layers.files.choices().values),
        settings_file=layers.file,
        turned_off=sorted(turned_off),
    )


def _refuse_unknown(turned_off: set[str], known: set[str]) -> None:
    """It may well be a forgotten value, or an empty variable of the user's shell."""
    for name in sorted(turned_off - known):
        if name.startswith("--"):
            raise UsageError(f"{name} is empty.", "Give it a value, or leave it out.")
        raise UsageError(f"--set cannot be `{name}`: there is no such variable to turn off.", "Give NAME=VALUE.")


def _names_in(choices: UserOptions) -> set[str]:
    return {f"--{flag_name(attribute)}" for attribute in choices.values} | choices.options.variables.keys()


def _without(choices: UserOptions, names: set[str]) -> UserOptions:
    rest = choices.without(*(attribute for attribute in choices.values if f"--{flag_name(attribute)}" in names))
    return _with_variables(rest, [item for item in rest.options.set_ if item.partition("=")[0] not in names])


def _other_than(choices: UserOptions, others: UserOptions) -> UserOptions:
    same = [name for name, value in choices.values.items() if name in others and others.values[name] == value]
    rest = choices.without(*same)
    return _with_variables(rest, [item for item in rest.options.set_ if item not in others.options.set_])


def _with_variables(choices: UserOptions, assignments: list[str]) -> UserOptions:
    return choices.changed(set_=tuple(assignments)) if assignments else choices.without("set_")


def _as_flags(choices: UserOptions) -> str:
    # A variable may hold a secret, and this may be a CI log.
    names = tuple(f"{name}=..." for name in choices.options.variables)
    return " ".join(choices.without_secrets().changed(set_=names).as_flags())
