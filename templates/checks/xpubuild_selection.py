"""A pytest plugin for `bisect`: runs only the tests whose JUnit ids stand in the file $XPUBUILD_TESTS."""

import os
import re


def junit_id(item, prefix):
    address, bracket, parameters = item.nodeid.partition("[")
    file, *names = address.split("::")
    parts = [*filter(None, [prefix]), re.sub(r"\.py$", "", file.replace("/", ".")), *names]
    return f"{'.'.join(parts[:-1])}::{parts[-1]}{bracket}{parameters}"


def pytest_collection_modifyitems(config, items):
    with open(os.environ["XPUBUILD_TESTS"], encoding="utf-8") as listing:
        wanted = set(listing.read().splitlines())
    prefix = config.getoption("junitprefix", None)
    config.hook.pytest_deselected(items=[item for item in items if junit_id(item, prefix) not in wanted])
    items[:] = [item for item in items if junit_id(item, prefix) in wanted]
