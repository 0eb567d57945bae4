import copy
import os
import shutil
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from harness import ROOT, Tool, conda_create, copy_of_sample, on_a_copy, require, sh, unavailable
from tiny_source import make_tiny

from xpubuild.config import recipes
from xpubuild.redact import redactor
from xpubuild.system.facts import host_facts
from xpubuild.workdir.cache_directory import claim_cache

# Two workers take whole files in this order, so the longest go first and the run ends evenly.
LONGEST_FIRST = [
    "any_history",
    "real_pytorch",
    "five_nights",
    "sample",
    "provisioning",
    "caches",
    "compilers",
    "from_nightly",
    "emulation",
    "edit_loop",
    "their_machines",
    "stale_headers",
    "suites_in_builds",
    "reproducing",
    "nightly",
    "windows",
    "releases",
    "campaign",
    "faults",
]


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the slowest tests too, and the campaigns at full length")


def pytest_collection_modifyitems(config, items):
    order = {f"test_{name}": place for place, name in enumerate(LONGEST_FIRST)}
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    items.sort(key=lambda item: order.get(item.path.stem, len(order)))


def pytest_assertrepr_compare(op, left, right):
    """In CI, pytest would print both binary files whole, and bury the name of the test."""
    if op == "==" and isinstance(left, bytes) and isinstance(right, bytes) and len(left) + len(right) > 1000:
        return [f"{len(left)} bytes == {len(right)} bytes"]
    return None


@pytest.fixture(scope="session", autouse=True)
def without_our_own_options():
    """They would reach each pytest that a test runs as a suite."""
    os.environ.pop("PYTEST_ADDOPTS", None)


@pytest.fixture(autouse=True)
def without_earlier_secrets():
    redactor.start_run({})


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One directory for all workers. TESTS_KEEP names one that outlasts the run, which spares the cold builds."""
    base = tmp_path_factory.getbasetemp()
    directory = Path(
        os.environ.get("TESTS_KEEP") or (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "shared"
    )
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@pytest.fixture(scope="session")
def once(shared):
    def make(name, fill):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / f"{name}.done").exists():
                shutil.rmtree(shared / name, ignore_errors=True)
                fill(shared / name)
                (shared / f"{name}.done").touch()
        return shared / name

    return make


@pytest.fixture(scope="session")
def cache(shared):
    claim_cache(shared / "cache")
    return shared / "cache"


@pytest.fixture(scope="session")
def can_build():
    require("git", "g++", "make")
    host = host_facts()
    distro = recipes.distro_for(host.identity, host.wsl)
    if distro is None or distro.toolchain != "conda":
        unavailable("building on the host is tested on Debian, whose recipe needs nothing from Intel")
    if sh("dpkg", "--status", *distro.packages, check=False).returncode:
        unavailable(f"one of {', '.join(distro.packages)} is not installed, and tests do not change the host")


@pytest.fixture(scope="session")
def toolchain(can_build, cache, once):
    require("ccache")
    root = cache / "toolchains" / "dpcpp-2024.2.1"

    def install(directory):
        Tool(directory, cache, ("--source", "sample")).build("--until", "toolchain")
        # Now, since a new link changes a file's ctime, which a running build would notice.
        sh("cp", "--archive", "--link", root, directory / "moved")

    once("toolchain", install)
    return root


@pytest.fixture(scope="session")
def moved_toolchain(toolchain, shared):
    """The same files at another path."""
    return shared / "toolchain/moved"


@pytest.fixture(scope="session")
def ocloc(toolchain, cache, once):
    """The real one that xpubuild fetches for Debian."""

    def fetch(directory):
        tool = Tool(directory, cache, ("--source", "sample", "--arch", "pvc"))
        tool.build("--until", "env")

    return (once("ocloc", fetch) / "work/env/bin/ocloc").resolve()


@pytest.fixture(scope="session")
def cpu_runtime(toolchain, cache, once):
    """The emulated device's, in the shared cache."""

    def fetch(directory):
        tool = Tool(directory, cache, ("--source", "sample"))
        tool.build("--until", "env")
        tool.run("shell", "--emulate", "--", "true")

    once("cpu-runtime", fetch)


@pytest.fixture
def tool(tmp_path):
    """With a cache of its own, and nothing built."""
    return Tool(tmp_path / "user", tmp_path / "cache")


@pytest.fixture(scope="session")
def copy_sample(cache):
    require("git")
    return lambda directory: copy_of_sample(directory, cache)


@pytest.fixture(scope="session")
def torch_251_wheel(once):
    # The smallest of that release's wheels; the Python sources are the same in all.
    flags = ["--no-deps", "--only-binary=:all:", "--platform=macosx_11_0_arm64", "--python-version=3.11"]
    directory = once(
        "torch-2.5.1",
        lambda directory: sh(sys.executable, "-m", "pip", "download", *flags, "--dest", directory, "torch==2.5.1"),
    )
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="session")
def own_wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    sh(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, ROOT)
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="session")
def conda_programs(once):
    return once("programs", lambda directory: conda_create(directory, "powershell", "actionlint"))


@pytest.fixture(scope="session")
def powershell(conda_programs):
    def run(command, **env):
        quiet = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
        env = {**os.environ, **quiet, "DOTNET_ROOT": str(conda_programs / "lib/dotnet"), **env}
        return sh(conda_programs / "bin/pwsh", "-NoProfile", "-NonInteractive", "-Command", command, env=env).stdout

    return run


@pytest.fixture(scope="session")
def tiny_with_venv(can_build, cache, copy_sample, tmp_path_factory):
    tool = Tool(tmp_path_factory.mktemp("tiny"), cache)
    tool.sample = copy_sample(tool.directory / "sample")
    tool.checkout = make_tiny(tool.sample)
    tool.build("--source", tool.checkout, "--device", "cpu", "--until", "python")
    return tool


@pytest.fixture
def tiny(tiny_with_venv):
    """Builds a checkout of the tiny source for the CPU, up to the wheel."""
    tool = copy.copy(tiny_with_venv)
    tool.flags = ("--source", tool.checkout, "--device", "cpu", "--until", "wheel")
    with on_a_copy(tool.directory):
        yield tool
