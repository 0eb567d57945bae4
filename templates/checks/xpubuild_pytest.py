"""A pytest plugin for suites. It notes which tests each run means to run, so that one that stops early shows.

For `bisect`, it leaves out the tests that the file $XPUBUILD_TESTS does not name.
"""

import os
import re
import uuid

import pytest
from xpubuild_ids import Ids

_RUNS = "_XPUBUILD_PYTEST_RUNS"
# A pytest that a test starts is that test's affair.
_IS_OURS = _RUNS in os.environ and "PYTEST_CURRENT_TEST" not in os.environ
_NOTE = os.path.join(os.environ.get(_RUNS, ""), uuid.uuid4().hex)


def junit_id(node_id, config):
    address, bracket, parameters = node_id.partition("[")
    file, *names = address.split("::")
    parts = [
        *filter(None, [config.getoption("junitprefix", None)]),
        re.sub(r"\.py$", "", file.replace("/", ".")),
        *names,
    ]
    return f"{'.'.join(parts[:-1])}::{parts[-1]}{bracket}{parameters}"


def note(config, ending, node_ids=()):
    if _IS_OURS and not hasattr(config, "workerinput") and not config.getoption("collectonly"):
        with open(_NOTE + ending, "w", encoding="utf-8", errors="replace") as file:
            file.write("".join(f"{junit_id(node_id, config)}\0" for node_id in node_ids))


def pytest_sessionstart(session):
    note(session.config, ".began")


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session):
    note(session.config, ".ended")


def pytest_collection_finish(session):
    note(session.config, ".tests", [item.nodeid for item in session.items])


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_node_collection_finished(node, ids):
    note(node.config, ".tests", ids)


def pytest_collection_modifyitems(config, items):
    if not (_IS_OURS and "XPUBUILD_TESTS" in os.environ):
        return
    ids = Ids(junit_id(item.nodeid, config) for item in items)
    with open(os.environ["XPUBUILD_TESTS"], encoding="utf-8") as listing:
        wanted = {test for entry in listing.read().splitlines() for test in ids.meant_by(entry)}
    config.hook.pytest_deselected(items=[item for item in items if junit_id(item.nodeid, config) not in wanted])
    items[:] = [item for item in items if junit_id(item.nodeid, config) in wanted]
