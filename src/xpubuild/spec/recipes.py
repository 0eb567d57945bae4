"""Finds recipes by the names that people type, and follows `extends`."""

import fnmatch
import functools
import re
from pathlib import Path

from xpubuild.errors import UsageError, nearest
from xpubuild.files import DATA
from xpubuild.spec.model import Distro, Gpus, Key, Keys, Release, ToolchainRecipe
from xpubuild.spec.tables import Table, merged, read_table, typed

RECIPES = DATA / "recipes"
DEFAULT_RELEASE = "2.5.1"


def numbers(version: str) -> tuple[int, ...]:
    """The leading dotted numbers of a version, for comparing: "2.5.0a0+git1" gives (2, 5, 0)."""
    found = re.match(r"\d+(\.\d+)*", version)
    return tuple(int(part) for part in found[0].split(".")) if found else ()


def series_of(version: str) -> str:
    """3.11 for 3.11.7."""
    return ".".join(map(str, numbers(version)[:2]))


def squeezed(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def is_recipe_file(name: str) -> bool:
    return name.lower().endswith(".toml")


def names(kind: str) -> list[str]:
    found = [path.stem for path in (RECIPES / kind).glob("[!_]*.toml")]
    return sorted(found, key=lambda name: (not numbers(name), numbers(name), name))


@functools.cache
def _table(kind: str, name: str, extended_by: tuple[Path, ...] = ()) -> Table:
    if is_recipe_file(name):
        path = extended_by[-1].parent / name if extended_by else Path(name)
    else:
        path = RECIPES / kind / f"{name}.toml"
        if not path.is_file():
            raise UsageError(f"There is no recipe `{name}` in {kind}.", nearest(name, names(kind)))
    path = path.resolve()
    if path in extended_by:
        raise UsageError(f"The recipe {path} extends itself.", "Remove `extends` from one of the files.")
    table = read_table(path, "recipe")
    parent = table.pop("extends", None)
    # A recipe's own toolchain file lies beside it.
    if kind == "releases" and is_recipe_file(str(table.get("toolchain", ""))):
        table["toolchain"] = str(path.parent / table["toolchain"])
    return merged(_table(kind, str(parent), (*extended_by, path)), table) if parent else table


def distro(name: str) -> Distro:
    if is_recipe_file(name) or name in names("distros"):
        recipe = typed({**_table("distros", name), "name": Path(name).stem}, Distro, f"The recipe {name}")
        if recipe.stream and recipe.stream not in recipe.streams:
            advice = nearest(recipe.stream, recipe.streams)
            raise UsageError(f"The recipe {name} has no stream `{recipe.stream}`.", advice)
        return recipe
    for recipe in all_distros():
        if squeezed(name) in map(squeezed, (recipe.name, *recipe.aliases)):
            return recipe
    raise UsageError(f"There is no distro `{name}`.", nearest(name, names("distros")))


def all_distros() -> list[Distro]:
    return [distro(name) for name in names("distros")]


def fits(recipe: Distro, identity: str, wsl: bool) -> bool:
    """`identity` is os-release's ID and VERSION_ID, as in "ubuntu 22.04"."""
    return (wsl or not recipe.wsl) and any(fnmatch.fnmatch(identity, pattern) for pattern in recipe.matches)


def distro_for(identity: str, wsl: bool) -> Distro | None:
    fitting = [recipe for recipe in all_distros() if fits(recipe, identity, wsl)]
    return max(fitting, key=lambda recipe: recipe.wsl, default=None)


def versions() -> list[str]:
    return [name for name in names("releases") if numbers(name)]


def overlays() -> dict[str, Table]:
    """Release recipes, such as the sample's, that describe another tree with PyTorch's build interface."""
    return {name: _table("releases", name) for name in names("releases") if not numbers(name)}


def release_name(name: str) -> str:
    """ "v2.5.1" is 2.5.1, and "2.5" the newest 2.5.x."""
    if is_recipe_file(name):
        return name
    wanted = name.strip().lower().removeprefix("v")
    series = [version for version in versions() if wanted in (version, version.rpartition(".")[0])]
    if not series:
        raise UsageError(f"There is no recipe for PyTorch {name}.", nearest(wanted, versions()))
    return series[-1]


def release_for_checkout(version: str) -> str | None:
    """The recipe for a tree whose version.txt says `version`: its own series, or the newest before it."""
    earlier = [name for name in versions() if numbers(name)[:2] <= numbers(version)[:2]]
    return earlier[-1] if earlier else None


def release(name: str, overlay: Table | None = None) -> Release:
    return typed(merged(_table("releases", name), overlay or {}), Release, f"The recipe {name}")


def toolchain(name: str) -> ToolchainRecipe:
    return typed(_table("toolchains", name), ToolchainRecipe, f"The recipe {name}")


@functools.cache
def gpus() -> Gpus:
    return typed(read_table(RECIPES / "gpus.toml", "recipe"), Gpus, "gpus.toml")


def keys() -> dict[str, Key]:
    return typed(read_table(RECIPES / "keys.toml", "recipe"), Keys, "keys.toml").keys
