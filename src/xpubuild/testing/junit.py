"""Reads the JUnit XML that test runners write."""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from xpubuild.errors import XpubuildError
from xpubuild.files import printable
from xpubuild.redact import redactor

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

# When every test fails, their tracebacks would fill the memory. The log has all of them.
_MOST_MESSAGES = 1000
_LONGEST_MESSAGE = 4000
# The reasons of CTest's that a test's author asked for.
_ASKED_FOR = ("SKIP_", "Disabled")


class Report(msgspec.Struct):
    """Each test is in one of the three, under its id."""

    passed: set[str] = set()
    skipped: set[str] = set()
    failed: dict[str, str] = {}  # with what it said
    is_gtests: bool = False  # GoogleTest wrote it, which leaves some failures out

    @property
    def total(self) -> int:
        return len(self.passed) + len(self.skipped) + len(self.failed)


def read_report(path: Path) -> Report:
    """`path` is a file, or a directory of them. Raises if there is no whole report."""
    files = [path]
    if path.is_dir():
        files = sorted(path.rglob("*.xml"))
    if not (files and path.exists()):
        raise XpubuildError("wrote no report to $XPUBUILD_JUNIT")
    report = Report()
    for file in files:
        _add_file(report, file)
    # A test stands twice if its teardown failed too, or if it ran again. The worst outcome counts.
    report.passed -= report.failed.keys()
    report.skipped -= report.passed | report.failed.keys()
    return report


def _add_file(report: Report, file: Path) -> None:
    from xml.etree import ElementTree

    try:
        with file.open("rb") as stream:
            for _, element in ElementTree.iterparse(stream):
                if element.tag == "testcase":
                    _add_case(report, element)
                    element.clear()
                elif element.tag == "testsuites" and element.get("name") == "AllTests":
                    report.is_gtests = True
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise XpubuildError(f"wrote a report that is cut short, or is no XML ({error})") from error


def _add_case(report: Report, case: "Element") -> None:
    test = "::".join(filter(None, [case.get("classname"), case.get("name")]))
    failure = next((child for child in case if child.tag in ("failure", "error")), None)
    skip = case.find("skipped")
    # CTest writes a test that could not start as a skipped one, though it counts it as failed.
    if skip is not None and case.get("status") == "notrun" and not skip.get("message", "SKIP_").startswith(_ASKED_FOR):
        failure = skip
    if failure is not None:
        is_kept = len(report.failed) < _MOST_MESSAGES
        report.failed.setdefault(test, _message_of(failure) if is_kept else "")
    elif skip is not None or case.get("status") in ("notrun", "disabled") or case.get("result") == "skipped":
        report.skipped.add(test)
    elif test:
        # An interrupted pytest leaves a test without a name.
        report.passed.add(test)


def _message_of(failure: "Element") -> str:
    # Before it is cut, since half a secret is not recognised as one.
    text = printable(redactor.text((failure.text or failure.get("message", "")).strip()))
    if len(text) <= _LONGEST_MESSAGE:
        return text
    return "...\n" + text[-_LONGEST_MESSAGE:].partition("\n")[2]
