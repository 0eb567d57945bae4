"""Every step from format 1 to format 2. No other module knows format 1.

A step takes a file's decoded JSON and gives the new one. It uses none of the program's types, which go on changing.
Nothing is written back, so a file stays as it is until the program next stores it.
A kind of file that has no step here, and users' TOML, are the same in both formats.
"""

from collections.abc import Callable
from typing import Any

OLDEST = 1

Json = dict[str, Any]
# Reads another file as it is, by its path from this file's directory. None if that is absent or damaged.
Beside = Callable[[str], Any]
Step = Callable[[Json, Beside], Json]

_STEPS: dict[str, Step] = {}


def migrate(kind: str, data: Json, beside: Beside) -> Json:
    """`kind` is the KIND of the file's type. A step may raise on damaged data, and the file then counts as damaged."""
    if kind not in _STEPS:
        return data
    return _STEPS[kind](data, beside)


def assemble(kind: str, beside: Beside) -> Json | None:
    """For an absent file of a kind whose facts format 1 kept in other files."""
    if kind == "generated":
        return _generated_files(beside)
    return None


def _migrates(kind: str) -> Callable[[Step], Step]:
    def register(step: Step) -> Step:
        _STEPS[kind] = step
        return step

    return register


# Lock files


@_migrates("lock")
def _lock(data: Json, beside: Beside) -> Json:
    """The first releases did not name themselves."""
    return {"xpubuild": "0.1.0", **data}


# The nightly history


@_migrates("nightly result")
def _nightly_result(data: Json, beside: Beside) -> Json:
    """Regressions were stored, and are now derived. Only their bisections remain."""
    bisections = {}
    # The newest comes last, and only the night in which one began is asked for its bisection.
    for regression in data.get("troubles", []):
        subject = "stage"
        if suite := regression.get("suite"):
            subject = f"tests of {suite}" if regression.get("tests") else f"suite {suite}"
        bisections[subject] = {
            "command": regression.get("bisect", ""),
            "is_pending": regression.get("awaits_bisect", False),
            "causes": regression.get("causes", []),
            "error": regression.get("bisect_error", ""),
        }
    return {**data, "bisections": bisections}


@_migrates("nightly record")
def _nightly_record(data: Json, beside: Beside) -> Json:
    """The build server's result had a file of its own; or, at first, none."""
    own_file = beside("hosts/build.json")
    result = _nightly_result(own_file, beside) if own_file else _result_within(data)
    result.pop("format", None)
    return {
        **data,
        "result": result,
        "is_unchanged": data["state"] == "unchanged",
        "timed_out": data["state"] == "timeout",
    }


def _result_within(record: Json) -> Json:
    result = {"host": "build", "log": record.get("log", "")}
    if record["state"] in ("passed", "unchanged"):
        return result
    result |= {"stage": record.get("stage", ""), "error": record.get("error") or record["state"]}
    result["bisections"] = {"stage": {"command": record.get("bisect", "")}}
    commits = [
        {"repo": "pytorch", "commit": commit, "author": "", "subject": subject}
        for commit, subject in record.get("commits", [])
    ]
    if commits:
        span = {"repo": "pytorch", "good": "", "bad": record.get("commit", "")}
        result["ranges"] = [{**span, "count": len(commits), "commits": commits}]
    return result


# Workdirs


@_migrates("checkpoint")
def _checkpoint(data: Json, beside: Beside) -> Json:
    """What was installed is kept. The other stages run once more, and so record what they read."""
    inputs = data.get("inputs", {})
    data = {**data, "read": data.get("built_on", {})}
    is_an_installation = "distro" in inputs
    if is_an_installation:
        # The keys were labels.
        return {**data, "inputs": {label.lower().replace(" ", "_"): value for label, value in inputs.items()}}
    return {**data, "inputs": {}, "dirty": "an earlier xpubuild ran it"}


def _generated_files(beside: Beside) -> Json | None:
    created, users = beside("by-products.json"), beside("building-in-source.json")
    configured = beside("configure.json")
    if isinstance(created, list):
        return {"rewritten": beside("generated-files.json") or {}, "created": created, "before_command": users}
    # The first release kept no list, so as after a kill nobody knows which untracked files are the build's.
    if isinstance(configured, dict) and configured.get("format") == OLDEST:
        return {"before_command": []}
    return None
