"""Reads a matrix file into cells."""

import itertools
import math
import re
from dataclasses import dataclass
from pathlib import Path

from xpubuild.errors import UsageError, nearest
from xpubuild.files import GIGABYTE, short_digest
from xpubuild.nightly.axes import AXES, AxisValue, read_axis, takes_as_axis
from xpubuild.spec.options import BUILD_FLAGS, BY_NAME
from xpubuild.spec.places import absolute
from xpubuild.spec.settings import SETTINGS_KEYS, as_list, plain_key, settings_from
from xpubuild.spec.tables import Table, read_table
from xpubuild.spec.user_options import UserOptions

MOST_CELLS = 1000
_OWN_KEYS = ("publish", "timeout", "keep", "keep-size", "matrix", "exclude", "override")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600}
_BYTES = {"k": GIGABYTE >> 20, "m": GIGABYTE >> 10, "g": GIGABYTE, "t": GIGABYTE << 10}
_SEE_EXAMPLE = "docs/nightly.md has an example."

# For each axis that it names, the labels of the values at which it holds.
Condition = dict[str, list[str]]


@dataclass(frozen=True)
class Cell:
    name: str
    axes: dict[str, str]
    options: UserOptions
    timeout: float


@dataclass(frozen=True)
class Matrix:
    cells: list[Cell]
    publish: Path
    keep: int
    keep_bytes: float
    options: UserOptions


@dataclass(frozen=True)
class _Override:
    where: Condition
    options: UserOptions
    timeout: object


def slug(text: str) -> str:
    """A name for a folder and a URL. Where something is lost, a digest keeps names apart."""
    lossless = text.replace(",", "+")
    plain = re.sub(r"[^a-z0-9._+-]+", "_", lossless.lower()).strip("._-")[:40]
    if plain == lossless:
        return plain
    return f"{plain}_{short_digest(text)[:4]}"


def read_matrix(path: Path, given: UserOptions) -> Matrix:
    """`given` are the options from flags, variables and the settings file."""
    return _Reader(path, given).matrix()


def shard_of(cells: list[Cell], shard: str) -> list[Cell]:
    parts = re.fullmatch(r"(\d{1,6})/(\d{1,6})", shard.strip() or "1/1")
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise UsageError(f"--shard cannot be `{shard}`.", "Give I/N, with I from 1 to N.")
    return cells[int(parts[1]) - 1 :: int(parts[2])]


class _Reader:
    def __init__(self, path: Path, given: UserOptions) -> None:
        self.path = path
        top = self._table(read_table(path, "matrix"), "matrix")
        if not top:
            raise UsageError(f"The matrix {path} is empty.", _SEE_EXAMPLE)
        self._refuse_unknown(top, [*_OWN_KEYS, *SETTINGS_KEYS], "at its top")
        self.own = {name: top.pop(name) for name in _OWN_KEYS if name in top}
        axes = self._table(self.own.get("matrix", {}), "matrix")
        self._refuse_unknown(axes, list(AXES), "under [matrix]")
        axes |= {name: top.pop(name) for name in list(top) if takes_as_axis(name, top[name])}
        self.axes = {name: read_axis(name, axes[name], path) for name in AXES if name in axes}
        self.shared = given.over(settings_from(top, path))

    def matrix(self) -> Matrix:
        return Matrix(self._cells(), self._publish(), self._keep(), self._keep_bytes(), self.shared)

    def _cells(self) -> list[Cell]:
        count = math.prod(len(values) for values in self.axes.values())
        if count > MOST_CELLS:
            raise UsageError(f"{self.path} has {count} cells; the limit is {MOST_CELLS}.", "Split it.")
        exclusions = [self._condition(item, "exclude") for item in as_list(self.own.get("exclude", []))]
        overrides = [self._override(item) for item in as_list(self.own.get("override", []))]
        cells = [self._cell(values, overrides) for values in itertools.product(*self.axes.values())]
        for exclusion in exclusions:
            cells = [cell for cell in cells if not _holds(exclusion, cell.axes)]
        if not cells:
            raise UsageError(f"{self.path} leaves no cell to build.", "Check its lists and exclusions.")
        return cells

    def _cell(self, values: tuple[AxisValue, ...], overrides: list[_Override]) -> Cell:
        axes = {value.axis: value.label for value in values}
        options, timeout = self.shared, self.own.get("timeout", "12h")
        for value in values:
            options = value.options.over(options)
        for override in overrides:
            if _holds(override.where, axes):
                options = override.options.over(options)
                timeout = timeout if override.timeout is None else override.timeout
        for flag in BUILD_FLAGS:
            if not flag.per_cell and getattr(options.options, flag.attribute):
                raise UsageError(f"`nightly` does not go with {flag.name}.", "Drop it.")
        name = "-".join(slug(value.short_label) for value in values) or "default"
        return Cell(name, axes, options, self._amount(timeout, _SECONDS, "timeout", '"90min" or "6h"'))

    def _override(self, item: object) -> _Override:
        table = self._table(item, "override")
        where, timeout = self._condition(table.pop("where", {}), "override"), table.pop("timeout", None)
        return _Override(where, settings_from(table, self.path), timeout)

    def _condition(self, item: object, name: str) -> Condition:
        table = self._table(item, name)
        self._refuse_unknown(table, list(self.axes), f"under [[{name}]]")
        condition = {}
        for axis, wanted in table.items():
            condition[axis] = [value.label for value in read_axis(axis, wanted, self.path)]
            labels = [value.label for value in self.axes[axis]]
            strays = [label for label in condition[axis] if label not in labels]
            if strays:
                raise UsageError(
                    f"[[{name}]] in {self.path} names the {axis} `{strays[0]}`, which no cell has.",
                    nearest(strays[0], labels),
                )
        return condition

    def _publish(self) -> Path:
        folder = self.own.get("publish", "public")
        if not isinstance(folder, str):
            raise UsageError(f"`publish` in {self.path} must be a folder's path.", "Put it in quotes.")
        return Path(absolute(folder, self.path.parent))

    def _keep(self) -> int:
        keep = self.own.get("keep", 14)
        if not str(keep).isdigit() or not int(keep):
            fix = "Give the number of wheels to keep for each cell, 1 or more."
            raise UsageError(f"`keep` in {self.path} is `{keep}`.", fix)
        return int(keep)

    def _keep_bytes(self) -> float:
        if "keep-size" not in self.own:
            return math.inf
        return self._amount(self.own["keep-size"], _BYTES, "keep-size", '"50G"')

    def _amount(self, value: object, units: dict[str, int], name: str, example: str) -> float:
        parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+?)(?:i?b)?", str(value).strip().lower())
        if not parts or parts[2] not in units or not float(parts[1]):
            raise UsageError(f"`{name}` in {self.path} is `{value}`.", f"Give it with a unit, such as {example}.")
        return float(parts[1]) * units[parts[2]]

    def _table(self, value: object, name: str) -> Table:
        if not isinstance(value, dict):
            raise UsageError(f"`{name}` in {self.path} must be a table.", _SEE_EXAMPLE)
        return {plain_key(key): item for key, item in value.items()}

    def _refuse_unknown(self, table: Table, valid: list[str], where: str) -> None:
        for name in table:
            if name in valid:
                continue
            fix = nearest(name, valid)
            if name in _OWN_KEYS or name in BY_NAME:
                fix = "Move it above the first table."
            raise UsageError(f"{self.path} has an unknown key `{name}` {where}.", fix)


def _holds(condition: Condition, axes: dict[str, str]) -> bool:
    return all(axes[name] in labels for name, labels in condition.items())
