"""A night on a developer's checkout, whose suites print every secret that they can reach."""

import copy
import json
import tarfile

import pytest
from harness import commit, git, on_a_copy, script

from xpubuild.workdir.lock import read_lock

PASSED = "9f8e7d6c5b4a39281706abcdef"
DECLARED = "Tr0ub4dor&3xyzzy"
IN_DOT_FILE = "correct-horse"
IN_CODE = "hf_" + "AbCdEfGhIjKlMnOpQrStUvWx12345678"
IN_HEADER = "k7Qw93hfPzz1"
RUNNER = """
import os
from xml.sax.saxutils import escape

said = escape(f"{os.environ['SERVICE_TOKEN']} {os.environ['DB_PASSWORD']}")
print(said, "Authorization: Bearer", os.environ["HEADER"])
cases = f'<testcase name="login[{said}]"><failure>refused {said}</failure></testcase>'
open(os.environ["XPUBUILD_JUNIT"], "w").write(f"<testsuite>{cases}</testsuite>")
"""
MATRIX = f"""
source = "CHECKOUT"
device = "cpu"
pass-env = ["SERVICE_TOKEN", "HEADER"]
[[suite]]
name = "login"
command = "DB_PASSWORD='{DECLARED}' python $XPUBUILD_SOURCE_DIR/staged_runner.py"
"""


@pytest.fixture(scope="module")
def night(tiny_with_venv):
    tool = copy.copy(tiny_with_venv)
    tool.env = {"SERVICE_TOKEN": PASSED, "HEADER": IN_HEADER}
    with on_a_copy(tool.directory):
        script(tool.checkout / ".editorconfig", "root = true\n")
        commit(tool.checkout)
        script(tool.checkout / ".env", f"DB_PASSWORD={IN_DOT_FILE}\n")
        script(tool.checkout / "staged_runner.py", f"{RUNNER}# {IN_CODE}\n")
        git(tool.checkout, "add", "staged_runner.py")
        script(tool.checkout / "notes.txt", f"The password is {IN_DOT_FILE}.\n")
        script(tool.checkout / "diary/today.txt", IN_DOT_FILE)
        git(tool.checkout / "diary", "init")
        commit(tool.checkout / "diary")
        script(tool.directory / "m.toml", MATRIX.replace("CHECKOUT", str(tool.checkout)))
        nightly = ("nightly", "--matrix", "m.toml", "--workdir", "nights", "--json")
        tool.runs = [tool.run(*nightly, *more, code=1) for more in ((), ("--only", "test", "--host", "gpu"))]
        tool.public = tool.directory / "public"
        yield tool


def sources_of(night):
    with tarfile.open(next(night.public.glob("sources/*.tar.gz"))) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}


def published(night):
    """By name, and with what archives and base64 would hide from a search."""
    files = {str(path): path.read_bytes() for path in night.public.rglob("*") if path.is_file()}
    lock = read_lock(next(night.public.glob("nights/*/*/xpubuild.lock.json")))
    return files | sources_of(night) | {f"edit {name}": edit.content for name, edit in lock.source.pin.edits.items()}


@pytest.mark.parametrize(
    "secret",
    [PASSED, *DECLARED.split("&"), IN_DOT_FILE, IN_CODE, IN_HEADER],
    ids=["passed", "before-ampersand", "after-ampersand", "dot-file", "code", "header"],
)
def test_a_secret_is_neither_published_nor_printed(night, secret):
    assert [name for name, content in published(night).items() if secret.encode() in content] == []
    assert [run for run in night.runs if secret in run.stdout + run.stderr] == []


def test_both_hosts_still_ran_the_suite_and_tell_what_failed(night):
    [cell] = json.loads(night.runs[1].stdout)["cells"]
    messages = [suite["messages"] for suite in cell["suites"]]
    assert messages == [{"login[*** ***]": "refused *** ***"}] * 2


def test_untracked_files_are_left_out_and_the_lock_says_so(night):
    assert sources_of(night).keys() & {".env", "notes.txt", ".editorconfig"} == {".editorconfig"}
    lock = read_lock(next(night.public.glob("nights/*/*/xpubuild.lock.json")))
    assert ".env, notes.txt, staged_runner.py" in lock.notices[-1]
