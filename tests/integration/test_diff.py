"""`diff` on the lock files, reports and workdirs that releases have stored."""

import json
import shutil

import pytest
from harness import ROOT

STORED = ROOT / "tests/stored/format-1-4185d9b"
LOCK = STORED / "xpubuild.lock.json"


def test_a_workdir_does_not_differ_from_its_own_lock(tool, tmp_path):
    shutil.copy(LOCK, tmp_path)
    assert tool.json("diff", "--old", LOCK, "--new", tmp_path)["differences"] == []
    assert "nothing differs" in tool.run("diff", "--old", LOCK, "--new", LOCK).stdout


def test_each_changed_input_is_listed_with_the_source_first(tool, tmp_path):
    lock = json.loads(LOCK.read_text())
    was = lock["source"]["pin"]["identity"][:12]
    lock["python_packages"]["extra"] = {"version": "1.0"}
    lock["variables"]["USE_SOMETHING"] = "0"
    lock["options"]["profile"] = "debug"
    lock["source"]["pin"] |= {"identity": "f" * 40, "edits": lock["source"]["pin"]["edits"] | {"a.cpp": {"mode": ""}}}
    (tmp_path / "new.json").write_text(json.dumps(lock))
    found = tool.json("diff", "--old", LOCK, "--new", tmp_path / "new.json")["differences"]
    assert [(each["name"], each["new"]) for each in found] == [
        ("PyTorch", "f" * 12),
        ("PyTorch's a.cpp", "a deletion"),
        ("--profile", "debug"),
        ("USE_SOMETHING", "0"),
        ("extra", "1.0"),
    ]
    said = tool.run("diff", "--old", tmp_path / "new.json", "--new", LOCK).stdout
    assert f"the source of PyTorch was {'f' * 12}, and is {was}" in said and "extra was 1.0, and is absent" in said


@pytest.mark.parametrize("name", ["", "absent.json"])
def test_what_is_no_build_is_refused(tool, tmp_path, name):
    assert str(tmp_path) in tool.run("diff", "--old", LOCK, "--new", tmp_path / name, code=2).stderr
