"""Every shared report in every form of log. They lie outside the repository, and are too many for the unit tier."""

import json
from pathlib import Path

import pytest
from log_forms import ENDING, FORMS, GOOD, explain

SHARED = Path(__file__).parents[3] / "shared/reports"
# Next to the lines of a build, a report would count as one of a build.
GAP = "and so on\n" * 12


@pytest.mark.skipif(not SHARED.exists(), reason="the shared reports are absent")
@pytest.mark.parametrize("form", FORMS)
def test_shared_cases_give_their_kind_first(form):
    cases = [case for path in SHARED.glob("**/failures.json") for case in json.loads(path.read_bytes())]
    assert len(cases) >= 74
    found = {}
    for case in cases:
        log = FORMS[form](f"{GOOD}{GAP}{case['log']}\n{GAP}{ENDING}")
        found[case["id"]] = explain(log)[0].kind
    assert found == {case["id"]: case["kind"] for case in cases}
