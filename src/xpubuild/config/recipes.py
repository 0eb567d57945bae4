"""Finds recipes by the names that people type, and follows `extends`."""

import fnmatch
import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from xpubuild.config.schema import Distro, Gpus, Key, Keys, Release, ToolchainRecipe
from xpubuild.config.tables import Table, merged, read_table, typed
from xpubuild.errors import UsageError, nearest
from xpubuild.files import DATA, short_digest

T = TypeVar("T")

RECIPES = DATA / "recipes"
DEFAULT_RELEASE = "2.5.1"
# The keys of a release that shape the wheel. Source, patches and toolchain are known by their own content.
_BUILD_KEYS = ("when", "prepare", "route", "route_tools", "build_tools", "requirements", "mkl")


def numbers(version: str) -> tuple[int, ...]:
    """The leading dotted numbers of a version, for comparing: "2.5.0a0+git1" gives (2, 5, 0)."""
    found = re.match(r"\d+(\.\d+)*", version)
    if found is None:
        return ()
    return tuple(int(part) for part in found[0].split("."))


def series_of(version: str) -> str:
    """3.11 for 3.11.7."""
    return ".".join(map(str, numbers(version)[:2]))


def squeezed(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def is_recipe_file(name: str) -> bool:
    return name.lower().endswith(".toml")


@functools.cache
def names(kind: str) -> list[str]:
    """The shipped recipes of a kind: versions first, oldest to newest, and then the others by name."""
    found = [path.stem for path in (RECIPES / kind).glob("[!_]*.toml")]
    return sorted(found, key=lambda name: (not numbers(name), numbers(name), name))


@functools.cache
def _table(kind: str, name: str, extended_by: tuple[Path, ...] = ()) -> Table:
    """The recipe, merged over those that it extends. `extended_by` are the files that led to it."""
    path = _path_of(kind, name, extended_by).resolve()
    if path in extended_by:
        raise UsageError(f"The recipe {path} extends itself.", "Remove `extends` from one of the files.")
    table = read_table(path, "recipe")
    parent = table.pop("extends", None)
    # A recipe's own toolchain file lies beside it.
    if kind == "releases" and is_recipe_file(str(table.get("toolchain", ""))):
        table["toolchain"] = str(path.parent / table["toolchain"])
    if not parent:
        return table
    return merged(_table(kind, str(parent), (*extended_by, path)), table)


def _path_of(kind: str, name: str, extended_by: tuple[Path, ...]) -> Path:
    if not is_recipe_file(name):
        shipped = RECIPES / kind / f"{name}.toml"
        if not shipped.is_file():
            raise UsageError(f"There is no recipe `{name}` in {kind}.", nearest(name, names(kind)))
        return shipped
    if extended_by:
        return extended_by[-1].parent / name
    return Path(name)


def distro(name: str) -> Distro:
    if not is_recipe_file(name) and name not in names("distros"):
        return _distro_by_alias(name)
    recipe = typed({**_table("distros", name), "name": Path(name).stem}, Distro, f"The recipe {name}")
    if recipe.stream and recipe.stream not in recipe.streams:
        raise UsageError(f"The recipe {name} has no stream `{recipe.stream}`.", nearest(recipe.stream, recipe.streams))
    return recipe


def with_variant(recipe: Distro, name: str) -> Distro:
    """The recipe with that table of its `variants` merged into it, if it has one."""
    if name not in recipe.variants:
        return recipe
    table = merged(msgspec.to_builtins(recipe), recipe.variants[name])
    return typed(table, Distro, f"The variant {name} of the recipe {recipe.name}")


def _distro_by_alias(name: str) -> Distro:
    for recipe in all_distros():
        if squeezed(name) in map(squeezed, (recipe.name, *recipe.aliases)):
            return recipe
    raise UsageError(f"There is no distro `{name}`.", nearest(name, names("distros")))


@functools.cache
def all_distros() -> list[Distro]:
    return [distro(name) for name in names("distros")]


def fits(recipe: Distro, identity: str, wsl: bool) -> bool:
    """`identity` is os-release's ID and VERSION_ID, as in "ubuntu 22.04"."""
    if (recipe.wsl and not wsl) or (recipe.fallback and identity.startswith(("windows", "darwin"))):
        return False
    return any(fnmatch.filter(identity.split(", "), pattern) for pattern in recipe.matches)


def distro_for(identity: str, wsl: bool) -> Distro | None:
    fitting = [recipe for recipe in all_distros() if fits(recipe, identity, wsl) and not recipe.fallback]
    # Under WSL the plain recipe fits too, but the one for WSL is preferred.
    return max(fitting, key=lambda recipe: recipe.wsl, default=None)


def versions() -> list[str]:
    return [name for name in names("releases") if numbers(name)]


def overlays() -> dict[str, Table]:
    """Release recipes, such as the sample's, that describe another tree with PyTorch's build interface."""
    return {name: _table("releases", name) for name in names("releases") if not numbers(name)}


def release_name(name: str) -> str:
    """The release that a version means: 2.5.1 for "v2.5.1", and the newest 2.5.x for "2.5"."""
    if is_recipe_file(name):
        return name
    wanted = name.strip().lower().removeprefix("v")
    series = [version for version in versions() if wanted in (version, version.rpartition(".")[0], "latest")]
    if series:
        return series[-1]
    same_digits = [version for version in versions() if squeezed(version) == squeezed(wanted)]
    if same_digits or not re.fullmatch(r"\d+\.\d+(\.\d+)?", wanted):
        fix = nearest(wanted, same_digits or [*versions(), "latest"])
    elif _is_past_the_recipes(wanted):
        return wanted if wanted.count(".") == 2 else f"{wanted}.0"
    else:
        # By number, since by its spelling 2.5.2 is as much like 2.15.0.
        fix = f"The nearest is --torch {release_for_checkout(wanted) or versions()[0]}. `xpubuild recipes` lists them."
    raise UsageError(f"There is no recipe for PyTorch {name}.", fix)


def _is_past_the_recipes(version: str) -> bool:
    return not is_recipe_file(version) and numbers(version) > numbers(versions()[-1])


def release_for_checkout(version: str) -> str | None:
    """The recipe for a tree whose version.txt says `version`: its own series, or the newest before it."""
    earlier = [name for name in versions() if numbers(name)[:2] <= numbers(version)[:2]]
    if not earlier:
        return None
    return earlier[-1]


def release(name: str, overlay: Table | None = None) -> Release:
    if _is_past_the_recipes(name):
        table = {**_table("releases", versions()[-1]), "version": name, "commit": f"v{name}"}
    else:
        table = _table("releases", name)
    return typed(merged(table, overlay or {}), Release, f"The recipe {name}")


def own_part(name: str) -> str:
    """A digest of what a user's release recipe changes in the shipped one of its version. Empty if that is nothing."""
    if not is_recipe_file(name):
        return ""
    own = _table("releases", name)
    shipped: Table = {}
    if own.get("version") in versions():
        shipped = _table("releases", own["version"])
    changes: list[tuple[str, str]] = []
    for key in _BUILD_KEYS:
        changes += _changes(key, own.get(key), shipped.get(key))
    return short_digest(changes) if changes else ""


def _changes(key: str, own: object, shipped: object) -> Iterator[tuple[str, str]]:
    if own == shipped:
        return
    if not (isinstance(own, dict) and isinstance(shipped, dict)):
        yield key, json.dumps(own, sort_keys=True, default=str)
        return
    for name in sorted(own | shipped):
        yield from _changes(f"{key}.{name}", own.get(name), shipped.get(name))


def toolchain(name: str) -> ToolchainRecipe:
    """`name` may also be a release of oneAPI, such as 2026.1, even one without a recipe."""
    if re.fullmatch(r"\d+\.\d+", name):
        listed = [each for each in names("toolchains") if each.endswith(f"-{name}")]
        if not listed:
            table = json.loads(json.dumps(_table("toolchains", "_unlisted")).replace("{version}", name))
            return typed(table, ToolchainRecipe, "The recipe _unlisted")
        name = listed[0]
    return typed(_table("toolchains", name), ToolchainRecipe, f"The recipe {name}")


def all_toolchains() -> list[ToolchainRecipe]:
    """The newest first."""
    return sorted(map(toolchain, names("toolchains")), key=lambda recipe: numbers(recipe.version), reverse=True)


@functools.cache
def gpus() -> Gpus:
    return read_shipped("gpus.toml", Gpus)


def keys() -> dict[str, Key]:
    return read_shipped("keys.toml", Keys).keys


def read_shipped(name: str | Path, kind: type[T]) -> T:
    return typed(read_table(RECIPES / name, "recipe"), kind, f"The recipe {name}")
