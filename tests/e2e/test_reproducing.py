"""Lock files, reports, repro, bundles and bisect."""

import getpass
import gzip
import io
import json
import os
import signal
import socket
import tarfile
from pathlib import Path

import pytest
import tomli
from harness import ROOT, Tool, commit, edit, git, one_kernel, require, require_root, sh, wait_for

from xpubuild.reproduce.scrub import Scrubber

REPORTS = ROOT.parent / "shared/reports/collect_env"


@pytest.fixture(scope="module")
def locked(toolchain, cache, copy_sample, tmp_path_factory):
    """A build of a branch with one kernel, a patch, and an uncommitted edit."""
    top = tmp_path_factory.mktemp("lock")
    sample = copy_sample(top / "sample")
    commit(one_kernel(sample))
    edit(sample / "main/minitorch/__init__.py", "A few", "Some")
    (top / "words.patch").write_text(git(sample / "main", "diff") + "\n")
    git(sample / "main", "checkout", ".")
    edit(sample / "main/third_party/ideep/include/ideep.h", "total = 0.0f", "total = 7.0f")
    source = ("--source", sample / "main", "--xpu-ops", f"{sample / 'ops'}@main")
    flags = (*source, "--patch", top / "words.patch", "--until", "wheel")
    tool = Tool(top / "first", cache, flags)
    tool.top, tool.sample, tool.result = top, sample, tool.build()
    return tool


def test_a_lock_gives_the_same_bytes_elsewhere_later_and_uncached(locked):
    git(locked.sample / "main/third_party/ideep", "checkout", ".")
    edit(locked.sample / "ops/src/kernels/Negate.cpp", "-input", "+input")
    commit(locked.sample / "ops")
    commit(locked.sample / "main")
    other = Tool(
        locked.top / "another longer folder", locked.cache, ("--lock", locked.result["lock"], "--until", "wheel")
    )
    refusal = other.run("build", *other.flags, "--yes", code=3).stderr
    assert (
        all(part in refusal for part in ("patch words.patch", "total = 7.0f", "--trust-lock"))
        and not other.work.exists()
    )
    wheel = Path(other.build("--trust-lock", "--no-compiler-cache")["wheel"])
    assert wheel.name == Path(locked.result["wheel"]).name
    assert wheel.read_bytes() == Path(locked.result["wheel"]).read_bytes()
    assert other.evaluate("minitorch.host_sum([1])") == 8


def test_what_a_lock_cannot_match_is_listed_and_a_wrong_one_is_refused(locked, tool):
    lock = json.loads(Path(locked.result["lock"]).read_text())
    file = tool.folder / "lock.json"
    file.write_text(json.dumps(lock | {"python": "3.11.99", "system_packages": {"git": {"version": "0.1"}}}), "utf-16")
    said = tool.run("build", "--lock", file, "--trust-lock", "--until", "system").stdout
    assert said.index("Python was 3.11.99") < said.index("starts") and "git was 0.1" in said
    for change in (
        {"format": 2},
        {"options": lock["options"] | {"distro": "/tmp/theirs.toml"}},
        {"python_packages": {"--index-url": {"version": "1"}}},
        {"version": "1; rm"},
    ):
        file.write_text(json.dumps(lock | change))
        tool.run("build", "--lock", file, "--trust-lock", code=2)


def test_a_lock_cannot_hide_a_remote_behind_a_harmless_location(tool):
    lock = json.loads((ROOT / "tests/stored/format-1/xpubuild.lock.json").read_text())
    lock["source"]["remote"] = "https://github.com/stranger/pytorch"
    (tool.folder / "lock.json").write_text(json.dumps(lock))
    assert "source: https://github.com/stranger" in tool.run("build", "--lock", "lock.json", "--yes", code=3).stderr


def test_a_report_holds_no_secret_and_can_be_built(can_build, cache, tmp_path):
    secrets = ["s3cr3t-from-env", "mirrorpass99", "ghp_" + "a1B2" * 9, "logged-password", "variable-secret", "jane.roe"]
    tool = Tool(
        tmp_path / "jane.roe",
        cache,
        ("--source", "sample", "--device", "cpu"),
        {"MY_TOKEN": secrets[0], "USER": "jane.roe"},
    )
    tool.settings({"https://github.com/": f"http://jane:{secrets[1]}@127.0.0.1:1/"})
    noise = tmp_path / "noise.cmake"
    noise.write_text(
        f'message(FATAL_ERROR "{" ".join(secrets[:3])} password={secrets[3]} on {socket.gethostname()} ```")\n'
    )
    result = tool.build("--set", f"CMAKE_PROJECT_INCLUDE_BEFORE={noise}", "--set", f"API_KEY={secrets[4]}", code=1)
    assert tool.json("explain")["findings"] == result["findings"] != []
    report = tool.json("report")
    with tarfile.open(report["archive"]) as archive:
        names = {Path(name).name for name in archive.getnames()}
    assert names == {
        "xpubuild.lock.json",
        "doctor.json",
        "diagnosis.json",
        "report.md",
        "configure.log",
        "SHA256SUMS",
        "Containerfile",
    }
    text = gzip.decompress(Path(report["archive"]).read_bytes()).decode() + report["markdown"]
    assert [secret for secret in secrets if secret in text] == [] and "CMake Error" in text
    other = Tool(tmp_path / "other", cache)
    assert "variable API_KEY=***" in other.run("build", "--lock", report["archive"], code=3).stderr
    (tmp_path / "changed.tar").write_bytes(
        gzip.decompress(Path(report["archive"]).read_bytes()).replace(b"API_KEY", b"API_KEX")
    )
    assert "was changed" in other.run("build", "--lock", tmp_path / "changed.tar", "--trust-lock", code=2).stderr
    other.run("build", "--lock", report["archive"], "--trust-lock", "--until", "source")
    assert json.loads((other.work / "xpubuild.lock.json").read_text())["version"] == result["version"]


def test_a_home_folder_is_removed_from_compiler_options_too(monkeypatch):
    monkeypatch.setenv("HOME", "/nfs/team/mine")
    text = "-I/nfs/team/mine/a -L/home/other/b -isystem/nfs/team/mine/c /srv/home/kept"
    assert Scrubber({}, []).text(text) == "-I~/a -L/home/<user>/b -isystem~/c /srv/home/kept"


def test_names_of_user_and_host_are_removed(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "builder7.corp.example")
    monkeypatch.setattr(getpass, "getuser", lambda: "jroe")
    text = r"jroe@builder7: /home/someone/x C:\Users\Other\y proxy.corp.example builder7.corp.example"
    assert (
        Scrubber({}, ["http://proxy.corp.example/"]).text(text)
        == r"<user>@<host>: /home/<user>/x C:\Users\<user>\y <host> <host>"
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("01.txt", {"torch": "2.11.0", "distro": "ubuntu24", "python": "3.12", "arch": "bmg-g21"}),
        ("03.txt", {"ref": "3f3774a", "distro": "windows", "python": "3.10", "arch": "default"}),
        ("04.txt", None),
        ("07.txt", {"torch": "2.8.0", "ref": "nightly@2025-05-16", "distro": "ubuntu22", "arch": "pvc"}),
        ("08.txt", {"torch": "2.13.0", "distro": "wsl2", "python": "3.14", "arch": "ptl-h"}),
        ("10.txt", {"torch": "2.14.1", "ref": "fbcf2af", "distro": "windows", "arch": "bmg-g21"}),
        ("12.txt", None),
        ("13.txt", {"torch": "2.5.1", "arch": "default", "set": ["_GLIBCXX_USE_CXX11_ABI=1"]}),
    ],
)
def test_repro_on_public_reports(tool, name, options):
    if not REPORTS.is_dir():
        pytest.skip("the shared reports are absent")
    result = tool.json("repro", "--report", REPORTS / name, code=0 if options else 2)
    assert result["report"].items() <= json.loads((REPORTS / "expected.json").read_text())[name].items()
    assert (tool.folder / "repro.toml").exists() == bool(options)
    if options:
        assert options.items() <= result["options"].items() and result["assumed"]
        assert tomli.loads((tool.folder / "repro.toml").read_text()) == {"format": 1, **result["options"]}
        # Where this host lacks the Python, a plan would still ask conda-forge nothing.
        assert tool.json("plan", "--settings", "repro.toml", code=None).get("distro", "") in (
            result["options"]["distro"],
            "",
        )


def test_repro_keeps_a_file_of_the_users_and_a_nightly_resolves_by_date(tool, can_build, copy_sample, tmp_path):
    report = (
        "PyTorch version: 2.8.0.dev20250516+xpu\nOS: Debian GNU/Linux 12 (bookworm) (x86_64)\n"
        "GCC version: 12.2.0\nLibc version: x\n"
    )
    assert (
        "did not write" in tool.run("repro", "--report", "-", "--output", "xpubuild.toml", input=report, code=2).stderr
    )
    ref = json.loads(tool.run("repro", "--report", "-", "--json", input=report).stdout)["options"]["ref"]
    main, commits = copy_sample(tmp_path / "sample") / "main", []
    git(main, "switch", "--create", "nightly")
    for day in (15, 16, 17):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GIT_COMMITTER_DATE", f"2025-05-{day} 07:30:00 +0000")
            commits.append(commit(main))
    tool.build("--source", main.as_uri(), "--ref", ref, "--device", "cpu", "--until", "source")
    assert git(tool.work / "pytorch", "rev-parse", "HEAD") == commits[1]


def test_a_bundle_builds_with_an_empty_cache_and_no_network(locked, tmp_path):
    require_root()
    require("unshare")
    url = "https://github.com/pytorch/"
    maker = Tool(tmp_path / "maker", locked.cache)
    maker.settings({url: f"{locked.sample.as_uri()}/"})
    flags = ("--source", f"{url}main", "--ref", "main", "--xpu-ops", f"{url}ops", "--until", "wheel")
    maker.run("bundle", "--output", tmp_path / "all.tar", *flags)
    assert not maker.work.exists()
    # Nor may the clients' own caches or folders of wheels help.
    nothing = {
        "HOME": str(tmp_path),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_FIND_LINKS": str(tmp_path),
        "MAMBA_ROOT_PREFIX": str(tmp_path / "mamba"),
    }
    cut_off = Tool(
        tmp_path / "cut-off", tmp_path / "cache", ("--offline", "--bundle", tmp_path / "all.tar", *flags), nothing
    )
    cut_off.program = ("unshare", "--net", *cut_off.program)
    assert cut_off.build()["wheel"]
    assert cut_off.evaluate("minitorch.host_sum([1, 2])") == 3
    sh("rm", "-rf", tmp_path / "cache", tmp_path / "mamba", tmp_path / "all.tar")


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [("a", b"other", "was changed"), ("b", b"", "was changed"), ("../a", b"", "leads outside")],
)
def test_a_changed_bundle_is_refused(tool, tmp_path, name, content, problem):
    from xpubuild.formats.bundle import Manifest, write_bundle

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


def test_bisect_finds_a_wrong_result_past_a_broken_commit_and_a_kill(locked, copy_sample, tmp_path):
    sample = copy_sample(tmp_path / "sample")
    main, ops, pin = sample / "main", locked.sample / "ops", sample / "main/third_party/xpu.txt"
    right, wrong = git(ops, "rev-list", "--reverse", "HEAD").split()[1], git(ops, "rev-parse", "HEAD")
    if right == wrong:
        edit(ops / "src/kernels/Negate.cpp", "-input", "+input")
        wrong = commit(ops)
    commits = []
    for number in range(32):
        # The ops go wrong at 20, where xpu.txt moves; the first that git tries does not compile.
        pin.write_text(f"{right if number < 20 else wrong}\n")
        (main / "c10/sum.cpp").write_text(
            git(main, "show", "main:c10/sum.cpp").replace("oops", "") + ("\noops" if number == 15 else "")
        )
        commits.append(commit(main, f"Commit {number}"))
    tool = Tool(tmp_path / "user", locked.cache)
    git(sample / "ops", "pull", ops, "main")
    test = "python -c \"import minitorch; assert minitorch.run('negate', [1]) == [-1]\""
    words = ("bisect", "--source", main, "--good", commits[0], "--bad", "main", "--test", test, "--yes")
    before = git(main, "for-each-ref")
    search = tool.work / "bisect/search.json"
    with tool.start(*words) as killed:
        wait_for(
            lambda: (
                (search.exists() and len(json.loads(search.read_text())["verdicts"]) >= 3) or killed.poll() is not None
            )
        )
        os.killpg(killed.pid, signal.SIGKILL)
    done = tool.run(*words, "--json")
    answer = json.loads(done.stdout)
    assert (answer["commit"], answer["subject"], answer["verdicts"][commits[15]]) == (commits[20], "Commit 20", "skip")
    assert f"trying {commits[31][:12]}" not in done.stderr and git(main, "for-each-ref") == before
    repositories = json.loads(Path(answer["lock"]).read_text())["repositories"]
    assert (repositories[0]["commit"], repositories[-1]["commit"]) == (commits[20], wrong)
