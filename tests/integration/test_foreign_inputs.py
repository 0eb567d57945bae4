"""Reports, lock files, bundles and matrices that were made for or on another machine. Nothing is built."""

import io
import json
import tarfile

import pytest
import tomli
import tomli_w
from harness import FAR_SERVERS, ROOT, free_port

from xpubuild.config import recipes
from xpubuild.source.bundle import Manifest, write_bundle

REPORTS = ROOT.parent / "shared/reports/collect_env"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("01.txt", {"torch": "2.11.0", "distro": "ubuntu24", "python": "3.12", "arch": "bmg-g21"}),
        ("03.txt", {"ref": "3f3774a", "distro": "windows", "python": "3.10", "arch": "default"}),
        ("04.txt", {"ref": "main", "distro": "ubuntu24"}),
        ("07.txt", {"torch": "2.8.0", "ref": "nightly@2025-05-16", "distro": "ubuntu22", "arch": "pvc"}),
        ("08.txt", {"torch": "2.13.0", "distro": "ubuntu26", "python": "3.14", "arch": "ptl-h"}),
        ("10.txt", {"torch": "2.15.0", "ref": "fbcf2af", "distro": "windows", "arch": "bmg-g21"}),
        ("12.txt", None),
        ("13.txt", {"torch": "2.5.1", "arch": "default", "set": ["_GLIBCXX_USE_CXX11_ABI=1"]}),
    ],
)
def test_repro_on_public_reports(tool, name, options):
    if not REPORTS.is_dir():
        pytest.skip("the shared reports are absent")
    result = tool.json("repro", "--report", REPORTS / name, code=0 if options else 2)
    assert result["report"].items() <= json.loads((REPORTS / "expected.json").read_text())[name].items()
    assert (tool.directory / "repro.toml").exists() == bool(options)
    if options is None:
        return
    assert options.items() <= result["options"].items() and result["assumed"]
    written = (tool.directory / "repro.toml").read_text()
    assert tomli.loads(written) == {"format": 2, **result["options"]}

    # A plan asks no server, so it must succeed although nothing listens there.
    nowhere = dict.fromkeys(FAR_SERVERS, f"http://127.0.0.1:{free_port()}/")
    (tool.directory / "repro.toml").write_text(written + tomli_w.dumps({"mirrors": nowhere}))
    plan = tool.json("plan", "--settings", "repro.toml")
    assert (
        "is not as `repro` wrote it"
        in tool.run("repro", "--report", "-", input="PyTorch version: 2.5.1", code=2).stderr
    )
    assert plan["distro"] == result["options"]["distro"]
    assert plan["torch"] == result["options"].get("torch", recipes.versions()[-1])
    if result["options"]["arch"] != "default":
        assert plan["arch"] == [result["options"]["arch"]]


def test_repro_offers_the_reported_versions_wheel_and_keeps_the_servers_password_out(tool):
    words = ("repro", "--report", "-", "--json", "--from-nightly", "https://me:hunter2@127.0.0.1/nightly/")
    result = json.loads(tool.run(*words, input="PyTorch version: 2.6.0.dev20241101+xpu").stdout)
    server = "https://127.0.0.1/nightly/"
    assert result["verify"] == f"xpubuild verify --from-nightly {server} --wheel 2.6.0.dev20241101+xpu"
    assert tomli.loads((tool.directory / "repro.toml").read_text())["from-nightly"] == server


def test_a_lock_cannot_hide_a_remote_behind_a_harmless_location(tool):
    lock = json.loads((ROOT / "tests/stored/format-1/xpubuild.lock.json").read_text())
    lock["source"]["remote"] = "https://github.com/stranger/pytorch"
    (tool.directory / "lock.json").write_text(json.dumps(lock))
    assert "source: https://github.com/stranger" in tool.run("build", "--lock", "lock.json", "--yes", code=3).stderr


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [("a", b"other", "was changed"), ("b", b"", "was changed"), ("../a", b"", "leads outside")],
)
def test_a_changed_bundle_is_refused(tool, tmp_path, name, content, problem):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/a").write_text("first")
    write_bundle(tmp_path / "store", tmp_path / "b.tar", Manifest())
    with tarfile.open(tmp_path / "b.tar", "a") as tar:
        member = tarfile.TarInfo(name)
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
    assert (
        problem in tool.run("build", "--source", "sample", "--offline", "--bundle", tmp_path / "b.tar", code=2).stderr
    )
    assert not tool.work.exists()


def test_cells_for_another_host_are_pointed_out_beforehand(tool):
    (tool.directory / "m.toml").write_text(
        'distro = ["windows", "ubuntu24"]\nsandbox = true\n[[override]]\nwhere.distro = "windows"\nsandbox = false'
    )
    assert "This host is not Windows" in tool.run("nightly", "--matrix", "m.toml", "--dry").stderr
    assert tool.run("nightly", "--matrix", "m.toml", "--dry", "--shard", "2/2").stderr == ""
