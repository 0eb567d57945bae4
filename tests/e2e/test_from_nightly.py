"""A colleague builds, bisects and verifies with what a real nightly server has published."""

import copy
import json
import shutil
import tarfile

import pytest
from browser import serving
from faulty_server import Fault, FaultyServer, File, make_certificate
from harness import Tool, cache_that_borrows, commit, edit, git, on_a_copy, script, snapshot
from tiny_source import append_mark, marks_in

FETCHED = ("toolchains/ocloc-*",)
BROKEN = "python -c \"import minitorch; assert 'broken' not in open(minitorch.__file__).read()\""


def counts(result):
    return {kind: (each["hits"], each["misses"]) for kind, each in result["cache"].items()}


def catalogue(public):
    return json.loads((public / "builds.json").read_text())["builds"]


def night(tool, day, code=0):
    return tool.run("nightly", "--matrix", "m.toml", "--workdir", "nights", "--date", f"2026-01-{day:02}", code=code)


@pytest.fixture(scope="module")
def server(tiny_with_venv):
    """Three nights, four commits apart. The sixth commit breaks the test, and the third changes a C++ file."""
    tool = copy.copy(tiny_with_venv)
    with on_a_copy(tool.directory):
        tool.source = ("--source", tool.checkout.as_uri(), "--device", "cpu")
        matrix = f'source = "{tool.checkout.as_uri()}"\nref = "main"\ndevice = "cpu"\npublish-cache = true\n'
        script(tool.directory / "m.toml", f"{matrix}test = [{json.dumps(BROKEN)}]\n")
        for name in ("second", "third", "fourth"):
            script(tool.checkout / f"c10/parts/{name}.cpp", "#include <common.h>\n")
        tool.commits = []
        for number in range(9):
            append_mark(tool.checkout / "minitorch/__init__.py", "broken" if number == 6 else f"m{number}")
            if number == 3:
                append_mark(tool.checkout / "c10/parts/first.cpp", "later")
            tool.commits.append(commit(tool.checkout, f"Commit {number}"))
            if number % 4 == 0:
                night(tool, 1 + number // 4, code=int(number > 6))
        tool.public = tool.directory / "public"
        with serving(tool.public) as tool.address:
            yield tool


@pytest.fixture(scope="module")
def colleague(server, tmp_path_factory):
    top = tmp_path_factory.mktemp("a colleague")
    tool = Tool(top / "désk", top / "own cache", (*server.source, "--until", "compile"))
    tool.build("--until", "python")
    return tool


@pytest.fixture
def newcomer(colleague):
    """With empty caches and no build tree. Only the venv is kept, to save time."""
    colleague.run("clean")
    for name in ("ccache", "nightly"):
        shutil.rmtree(colleague.cache / name, ignore_errors=True)
    return colleague


def test_a_night_publishes_only_what_is_new_and_names_the_command(server):
    first, second, failed = catalogue(server.public)
    assert [build["commit"] for build in (first, second, failed)] == server.commits[::4]
    assert second["packs"][1:] == first["packs"] and failed["packs"] == second["packs"]
    with tarfile.open(server.public / second["packs"][0]["path"]) as new:
        assert len(new.getnames()) == 2  # The changed file's manifest and its result.
    assert "--from-nightly ADDRESS/" in (server.public / "nights/20260102/main/index.html").read_text()


def test_the_nights_commit_is_all_hits_over_https_with_a_broken_download(server, newcomer, tmp_path):
    certificate = make_certificate(tmp_path)
    with FaultyServer(certificate) as https:
        for file in (server.public / "builds.json", *server.public.glob("cache/*/*")):
            https.add(file.relative_to(server.public).as_posix(), File(file.read_bytes()))
        https.faults = [Fault(), Fault(drop_after=3000)]
        trusting = copy.copy(newcomer)
        trusting.env = {"REQUESTS_CA_BUNDLE": str(certificate[0])}
        words = ("build", *newcomer.flags, "--ref", server.commits[0], "--from-nightly", https.address)

        refusal = trusting.run(*words, code=3)
        assert f"run code that {https.address} has compiled" in refusal.stderr + refusal.stdout and not https.requests
        hits, misses = counts(trusting.json(*words, "--yes"))["host"]
        assert hits and not misses
        assert https.requests[-1].headers["Range"] == "bytes=3000-"
        assert f"--lock report.tar.gz --from-nightly {https.address}`" in trusting.run("report").stdout

        # The next night costs its new pack alone, and no second question.
        https.requests.clear()
        assert counts(trusting.json(*words, "--ref", server.commits[4]))["host"] == (1, 0)
        new_pack = catalogue(server.public)[1]["packs"][0]["path"]
        assert [request.path for request in https.requests] == ["/builds.json", f"/{new_pack}"]
    assert "later" in marks_in(newcomer.work / "pytorch/build/lib")


def test_the_nights_lock_file_is_all_hits_after_one_question(server, newcomer):
    lock = server.public / "nights/20260102/main/xpubuild.lock.json"
    words = ("build", "--lock", lock, "--from-nightly", server.address, "--trust-lock", "--until", "compile")
    hits, misses = counts(newcomer.json(*words))["host"]
    assert hits and not misses


def test_a_checkout_of_a_later_commit_compiles_only_what_changed(server, newcomer, tmp_path):
    checkout = shutil.copytree(server.checkout, tmp_path / "checkout")
    append_mark(checkout / "c10/parts/second.cpp", "today")
    commit(checkout)
    hits, misses = counts(newcomer.build("--source", checkout, "--develop", "--from-nightly", server.public))["host"]
    assert hits and misses == 1
    assert {"later", "today"} <= marks_in(checkout / "build/lib")


def test_the_summary_says_why_little_fitted_and_the_server_is_not_written(server, newcomer):
    before = snapshot(server.public)
    words = ("--from-nightly", server.public, "--set", "CXXFLAGS=-DTINY=5", "--yes")
    said = " ".join(newcomer.run("build", *newcomer.flags, *words).stdout.split())
    assert "host C++: 0 hit" in said and "That build differs: CXXFLAGS is" in said and "-DTINY=5 here" in said
    assert "flag5" in marks_in(newcomer.work / "pytorch/build/lib")
    assert snapshot(server.public) == before


def test_a_pack_that_is_not_the_listed_one_is_refused(server, newcomer, tmp_path):
    public = shutil.copytree(server.public, tmp_path / "public")
    for pack in public.glob("cache/*/*"):
        pack.write_bytes(pack.read_bytes() + b"\0")
    result = newcomer.build("--from-nightly", public, code=1)
    assert result["failed_stage"] == "cache" and "its SHA-256 is" in result["error"]


def test_nothing_is_fetched_from_a_server_with_another_gcc(server, newcomer, tmp_path):
    builds = catalogue(server.public)
    for build in builds:
        build["traits"]["tools"]["gcc"] = "9.4.0 (12345678)"
    (tmp_path / "builds.json").write_text(json.dumps({"format": 2, "builds": builds}))
    said = newcomer.run("build", *server.source, "--from-nightly", tmp_path, "--until", "cache", "--yes")
    assert "Nothing of it fits, since gcc is 9.4.0 (12345678) there" in " ".join((said.stdout + said.stderr).split())


def bisect(tool, server, where, *flags):
    ends = ("--good", server.commits[0], "--bad", server.commits[8])
    return tool.json("bisect", *server.source, *ends, "--from-nightly", where, "--yes", *flags)


def test_bisect_builds_only_between_two_nights(server, colleague):
    answer = bisect(colleague, server, server.address, "--test", BROKEN)
    assert (answer["commit"], answer["builds"]) == (server.commits[6], 2)
    assert answer["verdicts"].keys() == {server.commits[number] for number in (0, 4, 5, 6, 8)}


@pytest.mark.long
def test_a_wheel_that_misleads_changes_no_answer(server, colleague):
    """This test fails in no published wheel, whose versions have a date."""
    test = f"pip list --format freeze | grep -q 'minitorch==.*dev2026' || {BROKEN}"
    assert bisect(colleague, server, server.address, "--test", test)["commit"] == server.commits[6]


@pytest.mark.long
def test_bisect_takes_wheels_from_a_pip_index_by_the_nightly_branch(server, colleague):
    tree = f"{server.commits[0]}^{{tree}}"
    tip = git(server.checkout, "commit-tree", tree, "-m", f"2026-01-01 nightly release ({server.commits[0]})")
    tip = git(
        server.checkout, "commit-tree", tree, "-p", tip, "-m", f"2026-01-02 nightly release ({server.commits[4]})"
    )
    git(server.checkout, "branch", "nightly", tip)
    [index] = server.public.glob("index/*")
    answer = bisect(colleague, server, f"{server.address}index/{index.name}", "--test", f"{BROKEN} && true")
    # The failed night's wheel is in no index, so the bad end is built too.
    assert (answer["commit"], answer["builds"]) == (server.commits[6], 3)


def test_verify_tries_the_wheel_of_a_version(server, colleague):
    words = ("verify", "--from-nightly", server.address, "--test", BROKEN)
    newest = colleague.json(*words, code=1)
    assert ".dev20260103+" in newest["wheel"] and newest["rejected_by"] == "test"
    version = newest["wheel"].rpartition("/")[2].split("-")[1].partition("+")[0].replace("0103", "0102")
    assert f"-{version}+" in colleague.json(*words, "--wheel", version, "--dry")["wheel"]
    assert "has no wheel of 1.0 for this machine" in colleague.run(*words, "--wheel", "1.0", code=2).stderr


def test_caches_go_with_their_wheels(server, tmp_path):
    shutil.copytree(server.public, tmp_path / "public")
    shutil.copy(server.directory / "m.toml", tmp_path)
    tool, (first, second, _) = Tool(tmp_path, server.cache), catalogue(server.public)
    record = tmp_path / "public/nights/20260101/main/record.json"
    own = script(tmp_path / f"public/cache/main/{'0' * 64}.tar", "Only the first night has this one.")
    edit(record, '"packs": [', f'"packs": ["cache/main/{own.name}",')
    edit(tmp_path / "m.toml", "publish-cache", "keep = 1\npublish-cache")
    tool.run("nightly", "--matrix", "m.toml", "--only", "reports", code=None)
    assert [build["night"] for build in catalogue(tmp_path / "public")] == ["20260102", "20260103"]
    assert not own.exists() and not (tmp_path / "public" / first["wheel"]["path"]).exists()
    assert all((tmp_path / "public" / pack["path"]).exists() for pack in second["packs"])


@pytest.mark.long
def test_kernels_links_and_images_come_from_a_server_whose_own_cache_was_full(
    toolchain, ocloc, cache, copy_sample, tmp_path
):
    sample = copy_sample(tmp_path / "sample")
    for kernel in (sample / "ops/src/kernels").iterdir():
        if kernel.name not in ("Scale.cpp", "Negate.cpp"):
            kernel.unlink()
    options = {"source": sample / "main", "xpu-ops": sample / "ops", "toolchain": toolchain, "arch": "pvc"}
    flags = (*(word for name, value in options.items() for word in (f"--{name}", value)), "--until", "compile")
    server = Tool(tmp_path / "server", cache, flags)
    server.build()
    matrix = "".join(f'{name} = "{value}"\n' for name, value in options.items())
    script(server.directory / "m.toml", f"{matrix}publish-cache = true\nemulate = false\nyes = true\n")
    night(server, 1)

    own_cache = cache_that_borrows(tmp_path / "cache", cache, *FETCHED)
    desk = Tool(tmp_path / "somewhere else", own_cache, (*flags, "--from-nightly", server.directory / "public"))
    assert counts(desk.build()) == {"host": (6, 0), "kernel": (2, 0), "nested": (1, 0), "link": (1, 0)}
    edit(sample / "ops/src/kernels/Negate.cpp", "-input", "+input")
    later = counts(desk.build())
    assert (later["kernel"], later["aot"]) == ((0, 1), (1, 1))
