"""Reads a matrix file into cells. Any option that chooses what is built can be an axis."""

import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from xpubuild.config import recipes
from xpubuild.config.amounts import as_bytes, as_seconds
from xpubuild.config.options import BUILD_FLAGS, BY_NAME
from xpubuild.config.places import absolute
from xpubuild.config.settings import SETTINGS_KEYS, settings_from
from xpubuild.config.suites import Suite
from xpubuild.config.tables import Table, as_list, plain_key, read_table
from xpubuild.config.user_options import UserOptions
from xpubuild.config.values import FALSE, TRUE, as_switch
from xpubuild.errors import UsageError, nearest
from xpubuild.files import slug
from xpubuild.nightly.results import BUILDER
from xpubuild.redact import without_secrets

# Cells are stored under their names. These begin a name, in this order, even where they have a single value.
NAMING_AXES = ("distro", "ref", "python", "arch", "profile")
AXES = tuple(dict.fromkeys([*NAMING_AXES, *(flag.name for flag in BUILD_FLAGS if flag.can_be_axis)]))
MOST_CELLS = 1000
_OWN_KEYS = (
    *("publish", "publish-cache", "url", "timeout", "keep", "keep-size", "bisect", "bisect-budget", "notify"),
    *("matrix", "exclude", "override"),
)
_SEE_EXAMPLE = "docs/nightly.md has an example."

# For each axis that it names, the labels of the values at which it holds.
Condition = dict[str, list[str]]


@dataclass(frozen=True)
class AxisValue:
    axis: str
    label: str  # as the reports show it
    options: UserOptions

    @property
    def short_label(self) -> str:
        if recipes.is_recipe_file(self.label):
            return Path(self.label).stem
        return self.label


def takes_as_axis(name: str, value: object) -> bool:
    """Whether a key at the top of the file is an axis. A list for a repeatable option is its one value there."""
    if name in NAMING_AXES:
        return True
    return name in AXES and isinstance(value, list) and BY_NAME[name].kind != "list"


def read_axis(axis: str, values: object, path: Path) -> list[AxisValue]:
    by_label = {}
    for value in as_list(values):
        found = _read_value(axis, value, path)
        by_label[found.label] = found
    return list(by_label.values())


def _read_value(axis: str, value: object, path: Path) -> AxisValue:
    attribute = BY_NAME[axis].attribute
    typed = getattr(settings_from({axis: value}, path).options, attribute)
    if axis == "distro" and not recipes.is_recipe_file(typed):
        typed = recipes.distro(typed).name
    if axis == "arch":
        typed = re.sub(r"\s*,\s*", ",", typed.lower())
    return AxisValue(axis, without_secrets(_label(axis, typed)), UserOptions(**{attribute: typed}))


def _label(axis: str, value: object) -> str:
    if value is True:
        return axis
    if value is False:
        return f"no-{axis}"
    if isinstance(value, tuple):
        return ",".join(value) or "none"
    return str(value)


@dataclass(frozen=True)
class Cell:
    name: str
    axes: dict[str, str]
    options: UserOptions
    timeout: float

    def suites_on(self, host: str) -> dict[str, Suite]:
        suites = self.options.options.suite
        return {name: suite for name, suite in suites.items() if host in suite.hosts or not suite.hosts}

    @property
    def named_hosts(self) -> set[str]:
        return {host for suite in self.options.options.suite.values() for host in suite.hosts}


@dataclass(frozen=True)
class Matrix:
    cells: list[Cell]
    publish: Path
    publishes_cache: bool
    keep: int
    keep_bytes: float
    options: UserOptions
    url: str  # of the published directory, with a final slash
    bisecting_hosts: list[str]
    bisect_seconds: float
    notify: list[str] = field(repr=False)


@dataclass(frozen=True)
class _Override:
    where: Condition
    options: UserOptions
    timeout: object


def read_matrix(path: Path, given: UserOptions) -> Matrix:
    """`given` are the options from flags, variables and the settings file."""
    return _Reader(path, given).matrix()


def hosts_by_cell(cells: Iterable[Cell]) -> dict[str, list[str]]:
    """The test hosts that each one's suites name."""
    return {cell.name: sorted(cell.named_hosts - {BUILDER}) for cell in cells}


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
        return Matrix(
            cells=self._cells(),
            publish=self._publish(),
            publishes_cache=self._publishes_cache(),
            keep=self._keep(),
            keep_bytes=self._keep_bytes(),
            options=self.shared,
            url=self._url(),
            bisecting_hosts=self._bisecting_hosts(),
            bisect_seconds=as_seconds(self.own.get("bisect-budget", "4h"), f"`bisect-budget` in {self.path}"),
            notify=self._texts("notify", "a list of Apprise's addresses"),
        )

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
        self._refuse_namesakes(cells)
        return cells

    def _refuse_namesakes(self, cells: list[Cell]) -> None:
        """They would share a workdir and a history, and the second would be taken for done."""
        by_name: dict[str, Cell] = {}
        for cell in cells:
            other = by_name.setdefault(cell.name, cell)
            if other is not cell:
                axis = next(axis for axis in cell.axes if cell.axes[axis] != other.axes[axis])
                raise UsageError(
                    f"{self.path} has two cells named `{cell.name}`.",
                    f"Rename the {axis} `{other.axes[axis]}` or `{cell.axes[axis]}`.",
                )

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
        return Cell(name, axes, options, as_seconds(timeout, f"`timeout` in {self.path}"))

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
        directory = self.own.get("publish", "public")
        if not isinstance(directory, str):
            raise UsageError(f"`publish` in {self.path} must be a directory's path.", "Put it in quotes.")
        return Path(absolute(directory, self.path.parent))

    def _publishes_cache(self) -> bool:
        return as_switch(self.own.get("publish-cache", False), f"`publish-cache` in {self.path}")

    def _keep(self) -> int:
        keep = self.own.get("keep", 14)
        if not str(keep).isdigit() or not int(keep):
            fix = "Give the number of wheels to keep for each cell, 1 or more."
            raise UsageError(f"`keep` in {self.path} is `{keep}`.", fix)
        return int(keep)

    def _keep_bytes(self) -> float:
        if "keep-size" not in self.own:
            return math.inf
        return as_bytes(self.own["keep-size"], f"`keep-size` in {self.path}")

    def _url(self) -> str:
        url = self.own.get("url", "")
        if url and not re.fullmatch(r"https?://[^\s@]+", str(url)):
            fix = "Give the https:// address at which the published directory is served, without a password."
            raise UsageError(f"`url` in {self.path} is wrong.", fix)
        return url.rstrip("/") + "/" if url else ""

    def _bisecting_hosts(self) -> list[str]:
        word = str(self.own.get("bisect", False)).lower()
        if word in TRUE:
            return [BUILDER]
        if word in FALSE:
            return []
        return [host.lower() for host in self._texts("bisect", "true, false, or a list of hosts")]

    def _texts(self, name: str, what: str) -> list[str]:
        """An error never quotes the value, which may be a secret."""
        texts = as_list(self.own.get(name, []))
        if not all(isinstance(text, str) and text.strip() for text in texts):
            raise UsageError(f"`{name}` in {self.path} must be {what}.", _SEE_EXAMPLE)
        return [text.strip() for text in texts]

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
