"""Drives xpubuild as users do, through its command line."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pytest
import tomli_w

from xpubuild.pipeline.prepare import status_of
from xpubuild.provision import conda_client
from xpubuild.system.download import Download, Downloader
from xpubuild.vcs.builtin import builtin_repository
from xpubuild.workdir.cache_directory import claim_cache

ROOT = Path(__file__).resolve().parent.parent
STAGES = ["system", "source", "patch", "toolchain", "python", "env", "probe", "configure", "compile", "wheel", "verify"]
TAKE_CHOICES = ("build", "plan", "env", "doctor", "bisect", "bundle")
# No test may reach these: each is mapped to a directory that does not exist, unless the test maps it itself.
FAR_SERVERS = [
    "https://github.com/",
    "https://gitlab.com/",
    "https://repositories.intel.com/",
    "https://apt.repos.intel.com/",
    "https://yum.repos.intel.com/",
    "https://registrationcenter-download.intel.com/",
    "https://download.pytorch.org/",
    "https://ppa.launchpadcontent.net/",
    "https://keyserver.ubuntu.com/",
]
GIT_IDENTITY = {
    f"GIT_{role}_{name}": value
    for role in ("AUTHOR", "COMMITTER")
    for name, value in (("NAME", "xpubuild"), ("EMAIL", "tests@xpubuild.invalid"))
}


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            unavailable(f"{program} is not installed")


def require_root():
    require("mount")
    if os.geteuid() or not shutil.which("unshare") or sh("unshare", "--mount", "--net", "true", check=False).returncode:
        unavailable("this needs root, with the right to make namespaces and mounts")


def sh(*argv, check=True, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, errors="replace", **options)
    assert not (check and done.returncode), f"{argv}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done


def git(directory, *arguments):
    command = ["git", "-c", "protocol.file.allow=always", "-C", directory, *arguments]
    return sh(*command, env={**os.environ, **GIT_IDENTITY}).stdout.strip()


def commit(directory, subject="A change"):
    git(directory, "add", "--all")
    git(directory, "commit", "--quiet", "--allow-empty", "--message", subject)
    return git(directory, "rev-parse", "HEAD")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def one_kernel(sample):
    """The ops of a copy of the sample, with the one kernel that is quickest to check."""
    for kernel in (sample / "ops/src/kernels").glob("*"):
        if kernel.name != "Negate.cpp":
            kernel.unlink()
    return sample / "ops"


def copy_of_project(directory):
    ignored = (".venv", ".git", ".*_cache", ".hypothesis", "work", "__pycache__")
    return shutil.copytree(ROOT, directory, ignore=shutil.ignore_patterns(*ignored))


def copy_of_sample(directory, cache):
    """The sample's repositories side by side, with the submodules of `main` checked out."""
    shutil.copytree(builtin_repository(cache, "main").parent, directory)
    git(directory / "main", "submodule", "update", "--init", "--recursive")
    return directory


def conda_create(prefix, *packages, platform="linux-64"):
    downloads = [Download(each.url, each.url, each.sha256) for each in conda_client.solve(packages, "", platform)]
    with tempfile.TemporaryDirectory(dir=prefix.parent) as scratch:
        files = Downloader(Path(scratch, "downloads")).fetch_all(downloads)
        conda_client.install(files, prefix, Path(scratch, "unpacked"), platform, lambda done, total: None)


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def processes_in(directory):
    """Live processes that name `directory` or work inside it."""
    return [
        process
        for process in psutil.process_iter(["cmdline", "cwd", "status"])
        if process.info["status"] != psutil.STATUS_ZOMBIE
        and str(directory) in " ".join([*(process.info["cmdline"] or ()), process.info["cwd"] or ""])
    ]


def snapshot(directory):
    return {path: (path.lstat().st_size, path.lstat().st_mtime_ns) for path in directory.rglob("*")}


@contextlib.contextmanager
def on_a_copy(directory):
    """Sets the directory aside, and puts a copy in its place: a workdir that moves would be built again."""
    original = directory.rename(directory.with_name(f"{directory.name}.original"))
    try:
        sh("cp", "--archive", original, directory)
        yield
    finally:
        shutil.rmtree(directory)
        original.rename(directory)


def cache_that_borrows(directory, lender, *patterns):
    """A new cache, with links to those parts of the `lender` that the patterns match."""
    claim_cache(directory)
    for pattern in patterns:
        for part in lender.glob(pattern):
            if part.suffix == ".lock":
                continue  # A lock file must not be a link.
            link = directory / part.relative_to(lender)
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(part)
    return directory


@dataclass
class Tool:
    """xpubuild in one directory, with flags that every build and plan gets."""

    directory: Path
    cache: Path
    flags: tuple = ()
    env: dict = field(default_factory=dict)
    program: tuple = (sys.executable, "-m", "xpubuild")
    starts_afresh: bool = True

    def __post_init__(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        self.work = self.directory / "work"
        self.settings()

    def settings(self, mirrors=None, **values):
        dead_ends = {server: str(self.directory / "unreachable") for server in FAR_SERVERS}
        table = {**values, "mirrors": {**dead_ends, **{key: str(to) for key, to in (mirrors or {}).items()}}}
        (self.directory / "xpubuild.toml").write_text(tomli_w.dumps(table))

    def options(self):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("XPUBUILD_")}
        env = {**inherited, "XPUBUILD_CACHE_DIR": str(self.cache), **self.env}
        return {"cwd": self.directory, "env": env}

    def whole(self, words):
        """A test's command that names its source means just what it says, unless the test is about that."""
        words = list(words)
        names_it = not {"--source", "--distro", "--lock", "--torch", "--settings"}.isdisjoint(words)
        if self.starts_afresh and names_it and words[0] in TAKE_CHOICES and "--amend" not in words:
            words.insert(1, "--fresh")
        return words

    def run(self, *words, code=0, input=""):
        done = sh(*self.program, *self.whole(words), check=False, input=input, **self.options())
        assert "Traceback" not in done.stderr or "checks.py" in done.stderr, done.stderr
        assert code is None or done.returncode == code, f"{done.stdout[-3000:]}\n{done.stderr[-5000:]}"
        return done

    def json(self, *words, code=0):
        return json.loads(self.run(*words, "--json", code=code).stdout)

    def build(self, *flags, code=0):
        return self.json("build", "--yes", *self.flags, *flags, code=code)

    def start(self, *words, **options):
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
        argv = list(map(str, [*self.program, *self.whole(words)]))
        return subprocess.Popen(argv, stdin=subprocess.DEVNULL, start_new_session=True, **self.options(), **options)

    def reruns(self, *flags):
        stages = self.json("plan", *self.flags, *flags)["stages"]
        return {stage["name"]: stage["reason"] for stage in stages if stage["action"] == "run"}

    def states(self):
        return {stage.name: stage.state for stage in status_of(self.work).stages}

    def evaluate(self, expression):
        """In the package as `compile` installed it into the source tree."""
        code = f"import json, minitorch; print(json.dumps({expression}))"
        line = '. env/runtime.sh && cd pytorch && ../venv/bin/python -B -c "$0"'
        return json.loads(sh("bash", "-c", line, code, cwd=self.work).stdout)

    def run_kernel(self, name, values):
        """Of that package too, or with --develop of the checkout, on the emulated device."""
        code = f"import minitorch; print(minitorch.run({name!r}, {values!r}))"
        return json.loads(self.run("shell", "--emulate", "--", "python", "-B", "-c", code).stdout)


def until_it_starts(tool, stage):
    """Gives a function that waits, from now, for a new attempt at the stage or for the end of the build."""

    def attempts():
        return len(list(tool.work.glob(f"logs/{stage}-*.log")))

    before = attempts()
    return lambda build: wait_for(lambda: attempts() > before or build.poll() is not None)


def ran(result):
    return [stage["name"] for stage in result["stages"] if stage["action"] == "run"]


def stand_in_ocloc(directory, known="pvc ats-m150 xe-lpg", version="1"):
    """For provoking faults: it knows only the `known` targets. Gives the file in which it lists its compiles."""
    script(
        directory / "ocloc",
        f"""#!{sys.executable} -IS
import hashlib, sys  # version {version}
words = sys.argv[1:]
if "-file" not in words:
    sys.exit(print("<device_type> can be: {known}"))
value = lambda flag: words[words.index(flag) + 1]
for target in filter(None, value("-device").split(",")):
    if target not in "{known}".split():
        sys.exit(f"Error: Cannot get HW Info for device {{target}}.")
digest = hashlib.sha256(open(value("-file"), "rb").read() + value("-device").encode()).hexdigest()
open(value("-output"), "w").write(digest * 8)
open("{directory}/calls", "a").write(digest + "\\n")
""",
    )
    (directory / "calls").touch()
    return directory / "calls"
