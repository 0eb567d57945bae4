"""Reads a matrix file into cells."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from xpubuild.errors import UsageError, nearest
from xpubuild.files import GIGABYTE, short_digest
from xpubuild.spec import recipes
from xpubuild.spec.flags import BY_NAME
from xpubuild.spec.options import settings_from
from xpubuild.spec.places import absolute
from xpubuild.spec.tables import Table, read_table

AXES = ("distro", "ref", "python", "arch", "profile")
MOST_CELLS = 1000
_OWN = ("publish", "timeout", "keep", "keep-size", "matrix", "exclude", "override")
_NOT_PER_CELL = ("until", "redo", "target", "develop", "dev_date", "lock")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600}
_BYTES = {"k": GIGABYTE >> 20, "m": GIGABYTE >> 10, "g": GIGABYTE, "t": GIGABYTE << 10}


@dataclass(frozen=True)
class Cell:
    name: str
    axes: dict[str, str]
    options: Table
    timeout: float


@dataclass(frozen=True)
class Matrix:
    cells: list[Cell]
    publish: Path
    keep: int
    keep_bytes: float
    options: Table


def slug(text: str) -> str:
    """A name for a folder and a URL. Where something is lost, a digest keeps names apart."""
    plain = re.sub(r"[^a-z0-9._+-]+", "_", text.lower().replace(",", "+")).strip("._-")[:40]
    return plain if plain == text.replace(",", "+") else f"{plain}_{short_digest(text)[:4]}"


def read_matrix(path: Path, given: Table) -> Matrix:
    """`given` are the options from flags, variables and the settings file."""
    table = _lowered(read_table(path, "matrix"))
    if not table:
        raise UsageError(f"The matrix {path} is empty.", "docs/nightly.md has an example.")
    axes = _lowered(_table(table.pop("matrix", {}), "matrix", path))
    axes |= {name: table.pop(name) for name in AXES if name in table}
    _known(axes, AXES, "under [matrix]", path)
    _known(table, [*_OWN, *BY_NAME, "mirrors", "fingerprints"], "at its top", path)
    own = {name: table.pop(name) for name in _OWN if name in table}
    shared = {**settings_from(table, path), **given}
    if wrong := [name for name in _NOT_PER_CELL if shared.get(name)]:
        raise UsageError(f"`nightly` does not go with {wrong[0].replace('_', '-')}.", "Drop it.")
    values = {
        name: list(dict.fromkeys(_axis_value(name, item, path) for item in _list(axes[name])))
        for name in AXES
        if name in axes
    }
    count = 1
    for items in values.values():
        count *= len(items)
    if count > MOST_CELLS:
        raise UsageError(f"{path} has {count} cells; the limit is {MOST_CELLS}.", "Split it.")
    exclusions = [_condition(item, values, "exclude", path) for item in _list(own.get("exclude", []))]
    overrides = [_lowered(_table(item, "override", path)) for item in _list(own.get("override", []))]
    conditions = [_condition(item.pop("where", {}), values, "override", path) for item in overrides]
    cells = []
    for combination in itertools.product(*values.values()):
        chosen = dict(zip(values, combination, strict=True))
        if any(_holds(condition, chosen) for condition in exclusions):
            continue
        options, timeout = {**shared, **chosen}, own.get("timeout", "12h")
        for override, condition in zip(overrides, conditions, strict=True):
            if _holds(condition, chosen):
                timeout = override.get("timeout", timeout)
                options |= settings_from({name: value for name, value in override.items() if name != "timeout"}, path)
        name = (
            "-".join(slug(Path(value).stem if recipes.is_recipe_file(value) else value) for value in combination)
            or "default"
        )
        cells.append(Cell(name, chosen, options, _amount(timeout, _SECONDS, "timeout", '"90min" or "6h"', path)))
    if not cells:
        raise UsageError(f"{path} leaves no cell to build.", "Check its lists and exclusions.")
    keep = own.get("keep", 14)
    if not str(keep).isdigit() or not int(keep):
        raise UsageError(
            f"`keep` in {path} is `{keep}`.", "Give the number of wheels to keep for each cell, 1 or more."
        )
    if not isinstance(publish := own.get("publish", "public"), str):
        raise UsageError(f"`publish` in {path} must be a folder's path.", "Put it in quotes.")
    size = _amount(own["keep-size"], _BYTES, "keep-size", '"50G"', path) if "keep-size" in own else float("inf")
    return Matrix(cells, Path(absolute(publish, path.parent)), int(keep), size, shared)


def shard_of(cells: list[Cell], shard: str) -> list[Cell]:
    parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", shard.strip() or "1/1")
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise UsageError(f"--shard cannot be `{shard}`.", "Give I/N, with I from 1 to N.")
    return cells[int(parts[1]) - 1 :: int(parts[2])]


def _lowered(table: Table) -> Table:
    return {name.lower().replace("_", "-"): value for name, value in table.items()}


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _table(value: object, name: str, path: Path) -> Table:
    if not isinstance(value, dict):
        raise UsageError(f"`{name}` in {path} must be a table.", "docs/nightly.md has an example.")
    return dict(value)


def _known(table: Table, valid: tuple[str, ...] | list[str], where: str, path: Path) -> None:
    for name in table:
        if name not in valid:
            misplaced = name in _OWN or name in BY_NAME
            raise UsageError(
                f"{path} has an unknown key `{name}` {where}.",
                "Move it above the first table." if misplaced else nearest(name, valid),
            )


def _axis_value(name: str, value: object, path: Path) -> str:
    text: str = settings_from({name: value}, path)[name]
    if name == "distro" and not recipes.is_recipe_file(text):
        return recipes.distro(text).name
    return re.sub(r"\s*,\s*", ",", text.lower()) if name == "arch" else text


def _condition(item: object, values: dict[str, list[str]], name: str, path: Path) -> dict[str, list[str]]:
    table = _lowered(_table(item, name, path))
    _known(table, list(values), f"under [[{name}]]", path)
    condition = {axis: [_axis_value(axis, value, path) for value in _list(wanted)] for axis, wanted in table.items()}
    for axis, wanted in condition.items():
        if stray := [value for value in wanted if value not in values[axis]]:
            raise UsageError(
                f"[[{name}]] in {path} names the {axis} `{stray[0]}`, which no cell has.",
                nearest(stray[0], values[axis]),
            )
    return condition


def _holds(condition: dict[str, list[str]], axes: dict[str, str]) -> bool:
    return all(axes[name] in wanted for name, wanted in condition.items())


def _amount(value: object, units: dict[str, int], name: str, example: str, path: Path) -> float:
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+?)(?:i?b)?", str(value).strip().lower())
    if not parts or parts[2] not in units or not float(parts[1]):
        raise UsageError(f"`{name}` in {path} is `{value}`.", f"Give it with a unit, such as {example}.")
    return float(parts[1]) * units[parts[2]]
