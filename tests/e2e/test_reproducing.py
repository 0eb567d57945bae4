"""Lock files, reports, repro, bundles and bisect."""

import gzip
import json
import os
import shutil
import signal
import socket
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import Tool, commit, edit, git, one_kernel, require_root, wait_for


@dataclass
class Built:
    wheel: Path
    lock: Path


@pytest.fixture(scope="module")
def locked(toolchain, ocloc, cache, copy_sample, tmp_path_factory):
    """A build of a branch with one kernel, a patch, and an uncommitted edit. Its sources have moved on since."""
    top = tmp_path_factory.mktemp("lock")
    sample = copy_sample(top / "sample")
    main, ops = sample / "main", one_kernel(sample)
    commit(ops)
    edit(main / "minitorch/__init__.py", "A few", "Some")
    (top / "words.patch").write_text(git(main, "diff") + "\n")
    git(main, "checkout", ".")
    edit(main / "third_party/ideep/include/ideep.h", "total = 0.0f", "total = 7.0f")
    source = ("--source", main, "--xpu-ops", f"{ops}@main", "--patch", top / "words.patch")
    result = Tool(top / "first", cache).build(*source, "--arch", "pvc", "--until", "wheel")

    git(main / "third_party/ideep", "checkout", ".")
    commit(main)
    edit(ops / "src/kernels/Negate.cpp", "-input", "+input")
    commit(ops)
    return Built(Path(result["wheel"]), Path(result["lock"]))


def test_a_lock_with_code_of_its_own_needs_trust(locked, tool):
    refusal = tool.run("build", "--lock", locked.lock, "--yes", code=3).stderr
    assert all(part in refusal for part in ("patch words.patch", "total = 7.0f", "--trust-lock"))
    assert not tool.work.exists()


def test_a_lock_gives_the_same_bytes_elsewhere_later_and_uncached(locked, cache, tmp_path):
    other = Tool(tmp_path / "another longer directory", cache)
    result = other.build("--lock", locked.lock, "--trust-lock", "--no-compiler-cache", "--until", "wheel")
    wheel = Path(result["wheel"])
    assert wheel.name == locked.wheel.name
    assert wheel.read_bytes() == locked.wheel.read_bytes()
    assert other.evaluate("minitorch.host_sum([1])") == 8
    first, second = (json.loads(lock.read_text()) for lock in (locked.lock, Path(result["lock"])))
    assert second["ocloc_packages"] == first["ocloc_packages"] != {}


def test_what_a_lock_cannot_match_is_listed_and_a_wrong_one_is_refused(locked, tool):
    lock = json.loads(locked.lock.read_text())
    file = tool.directory / "lock.json"
    file.write_text(json.dumps(lock | {"python": "3.11.99", "system_packages": {"git": {"version": "0.1"}}}), "utf-16")
    said = tool.run("build", "--lock", file, "--trust-lock", "--until", "system").stdout
    assert said.index("Python was 3.11.99") < said.index("starts") and "git was 0.1" in said
    for change in (
        {"format": 3},
        {"options": lock["options"] | {"distro": "/tmp/theirs.toml"}},
        {"python_packages": {"--index-url": {"version": "1"}}},
        {"version": "1; rm"},
    ):
        file.write_text(json.dumps(lock | change))
        tool.run("build", "--lock", file, "--trust-lock", code=2)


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


def test_repro_keeps_a_file_of_the_users_and_a_nightly_resolves_by_date(tool, can_build, copy_sample, tmp_path):
    report = (
        "PyTorch version: 2.8.0.dev20250516+xpu\nOS: Debian GNU/Linux 12 (bookworm) (x86_64)\n"
        "GCC version: 12.2.0\nLibc version: x\n"
    )
    assert "is not as" in tool.run("repro", "--report", "-", "--output", "xpubuild.toml", input=report, code=2).stderr
    ref = json.loads(tool.run("repro", "--report", "-", "--json", input=report).stdout)["options"]["ref"]
    main, commits = copy_sample(tmp_path / "sample") / "main", []
    git(main, "switch", "--create", "nightly")
    for day in (15, 16, 17):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GIT_COMMITTER_DATE", f"2025-05-{day} 07:30:00 +0000")
            commits.append(commit(main))
    tool.build("--source", main.as_uri(), "--ref", ref, "--device", "cpu", "--until", "source")
    assert git(tool.work / "pytorch", "rev-parse", "HEAD") == commits[1]


def test_repro_builds_a_commit_of_upstreams_but_none_of_a_forks(tool, can_build, copy_sample, tmp_path):
    main = copy_sample(tmp_path / "sample") / "main"
    upstreams, forks = commit(main), commit(main)
    # As on GitHub, the fork's commit is in the repository, but on none of its branches.
    git(main, "update-ref", "refs/pull/1/head", forks)
    git(main, "reset", "--hard", upstreams)

    def flags_for(named):
        report = f"TORCH_COMMIT_ID: {named}\ntorch-xpu-ops: 0123abc\nDriver: 32.0.101.6790\n"
        document = json.loads(tool.run("repro", "--report", "-", "--json", input=report).stdout)
        assert document["stack"]["xpu_ops_commit"] == "0123abc"
        assert document["driver"]["reporter"][0]["version"] == "32.0.101.6790"
        return "--source", main.as_uri(), "--ref", document["options"]["ref"], "--device", "cpu", "--until", "source"

    tool.build(*flags_for(upstreams))
    assert git(tool.work / "pytorch", "rev-parse", "HEAD") == upstreams
    assert "has no ref" in tool.run("build", *flags_for(forks), code=2).stderr


@pytest.mark.long
def test_a_bundle_builds_for_a_gpu_with_an_empty_cache_and_no_network(toolchain, ocloc, cache, copy_sample, tmp_path):
    require_root()
    sample, bundle = copy_sample(tmp_path / "sample"), tmp_path / "all.tar"
    commit(one_kernel(sample))
    url = "https://github.com/pytorch/"
    maker = Tool(tmp_path / "maker", cache)
    maker.settings({url: f"{sample.as_uri()}/"})
    flags = ("--source", f"{url}main", "--ref", "main", "--xpu-ops", f"{url}ops", "--arch", "pvc", "--until", "wheel")
    maker.run("bundle", "--output", bundle, *flags)
    assert not maker.work.exists()
    with tarfile.open(bundle) as tar:
        carried = json.load(tar.extractfile("ocloc/packages.json"))
    assert "intel-ocloc" in carried

    # Nor may the clients' own caches or directories of wheels help.
    nothing = {"HOME": str(tmp_path), "PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": str(tmp_path)}
    cut_off = Tool(tmp_path / "cut-off", tmp_path / "cache", ("--offline", "--bundle", bundle, *flags), nothing)
    cut_off.program = ("unshare", "--net", *cut_off.program)
    result = cut_off.build()
    assert Path(result["wheel"]).is_file()
    assert cut_off.evaluate("minitorch.host_sum([1, 2])") == 3
    lock = json.loads(Path(result["lock"]).read_text())
    assert (lock["options"]["arch"], lock["ocloc_packages"]) == ("pvc", carried)
    assert (cut_off.work / "env/bin/ocloc").resolve().is_relative_to(cut_off.cache)
    # They take gigabytes.
    shutil.rmtree(cut_off.cache)
    bundle.unlink()


@pytest.mark.long
def test_bisect_finds_a_wrong_result_past_a_broken_commit_and_a_kill(toolchain, cache, copy_sample, tmp_path):
    sample = copy_sample(tmp_path / "sample")
    main, ops, pin = sample / "main", one_kernel(sample), sample / "main/third_party/xpu.txt"
    right = commit(ops)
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
    tool = Tool(tmp_path / "user", cache)
    test = "python -c \"import minitorch; assert minitorch.run('negate', [1]) == [-1]\""
    words = ("bisect", "--source", main, "--good", commits[0], "--bad", "main", "--test", test, "--emulate", "--yes")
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
    assert answer["builds"] == done.stderr.count("trying ") > 0 and "commits are left, which takes about" in done.stderr
    repositories = json.loads(Path(answer["lock"]).read_text())["repositories"]
    assert (repositories[0]["commit"], repositories[-1]["commit"]) == (commits[20], wrong)
