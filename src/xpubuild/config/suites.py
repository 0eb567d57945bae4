"""A test suite, as a [[suite]] table declares it."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec
import tomli

from xpubuild.config.amounts import as_seconds
from xpubuild.config.places import absolute
from xpubuild.config.tables import Table, as_list, parse_toml, plain_key, typed
from xpubuild.errors import UsageError
from xpubuild.files import MEGABYTE, read_user_text
from xpubuild.redact import without_secrets

KNOWN_FAILURES_LIMIT = 30 * MEGABYTE
_LISTS = ("requirements", "hosts")


class Suite(msgspec.Struct, frozen=True, kw_only=True, rename="kebab", omit_defaults=True, forbid_unknown_fields=True):
    """Lock files store it, so it holds the known failures themselves, and no path."""

    name: str
    command: str
    requirements: tuple[str, ...] = ()
    timeout: float = 0  # in seconds; 0 means none
    known_failures: tuple[str, ...] = ()
    expected_tests: int = 0  # 0 means as many as last time
    hosts: tuple[str, ...] = ()  # where `nightly` runs it; none means everywhere

    def changed(self, **values: object) -> "Suite":
        return msgspec.structs.replace(self, **values)

    def without_secrets(self) -> "Suite":
        requirements = tuple(map(without_secrets, self.requirements))
        return self.changed(command=without_secrets(self.command), requirements=requirements)

    def as_table(self) -> Table:
        table: Table = msgspec.to_builtins(self)
        return {key: list(value) if isinstance(value, tuple) else value for key, value in table.items()}

    def as_inline_table(self) -> str:
        # JSON's strings, numbers and lists are TOML's too.
        entries = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in self.as_table().items())
        return f"{{{', '.join(entries)}}}"


def by_name(suites: Iterable[Suite]) -> dict[str, Suite]:
    return {suite.name: suite for suite in suites}


def read_suites(tables: object, directory: Path, origin: str) -> dict[str, Suite]:
    """Relative paths start at `directory`, and `origin` names the tables' place in errors."""
    suites: dict[str, Suite] = {}
    for number, table in enumerate(as_list(tables), 1):
        suite = _read_suite(table, directory, f"Suite {number} in {origin}")
        if suite.name in suites:
            raise UsageError(f"{origin} has two suites named `{suite.name}`.", "Rename one of them.")
        suites[suite.name] = suite
    return suites


def read_inline_suite(text: str, directory: Path) -> Suite:
    try:
        table = parse_toml(f"suite = {text}", "--suite")["suite"]
    except tomli.TOMLDecodeError as error:
        fix = """Write it as '{name = "ops", command = "..."}'."""
        raise UsageError(f"--suite is no TOML table: {error}.", fix) from error
    return _read_suite(table, directory, "--suite")


def _read_suite(table: object, directory: Path, origin: str) -> Suite:
    if not isinstance(table, dict):
        raise UsageError(f"{origin} must be a table.", "Put its keys under a line [[suite]].")
    values = {plain_key(key): value for key, value in table.items()}
    values |= {name: as_list(values[name]) for name in _LISTS if name in values}
    if isinstance(values.get("timeout"), str):
        values["timeout"] = as_seconds(values["timeout"], f"{origin}: `timeout`")
    if isinstance(values.get("known-failures"), str):
        values["known-failures"] = _read_known_failures(Path(absolute(values["known-failures"], directory)))
    suite = typed(values, Suite, origin)
    _refuse_wrong_values(suite, origin)
    return suite.changed(hosts=tuple(host.strip().lower() for host in suite.hosts))


def _refuse_wrong_values(suite: Suite, origin: str) -> None:
    if not suite.name.strip() or not suite.name.isprintable():
        raise UsageError(f"{origin} has the name {suite.name!r}.", "Give it a name of one line.")
    if not suite.command.strip() or "\0" in suite.command:
        raise UsageError(f"{origin} has no usable command.", "Give one that writes JUnit XML to $XPUBUILD_JUNIT.")
    if not suite.timeout >= 0 or suite.expected_tests < 0:
        raise UsageError(f"{origin} has a negative `timeout` or `expected-tests`.", "Correct that value.")


def _read_known_failures(path: Path) -> list[str]:
    text = read_user_text(path, "list of known failures", KNOWN_FAILURES_LIMIT)
    return [entry for entry in map(_entry_in, text.splitlines()) if entry]


def _entry_in(line: str) -> str:
    """Without its comment. A test's parameters, in brackets, may hold a # of their own."""
    for mark in re.finditer(r"(?:^|\s)#", line):
        before = line[: mark.start()]
        if before.count("[") <= before.count("]"):
            return before.strip()
    return line.strip()
