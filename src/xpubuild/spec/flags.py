"""The build options as users name them. Help, settings keys, variables and the manual come from here."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

STAGES = (
    *("system", "source", "patch", "toolchain", "python", "env", "probe"),
    *("configure", "compile", "wheel", "verify", "companions"),
)
# What help calls a flag's value, unless that is a name.
_VALUES = {
    name: value
    for value, names in {
        "CMD": "test command",
        "DATE": "date dev-date",
        "FILE": "bundle lock log matrix output patch report sandbox-root settings wheel",
        "FOLDER": "cache-dir workdir",
        "I/N": "shard",
        "LIST": "arch distcc with",
        "N": "jobs",
        "NAME=VALUE": "set",
        "REF": "bad good ref",
        "SIZE": "cache-size",
        "STAGE": "redo stage until",
        "URL": "remote-cache",
        "VERSION": "python torch",
        "WHERE": "source xpu-ops",
    }.items()
    for name in names.split()
}


class Flag(NamedTuple):
    name: str
    help: str
    kind: Literal["text", "switch", "list"] = "text"
    choices: tuple[str, ...] = ()
    # Whether it chooses what is built, rather than how this one run goes.
    chooses: bool = False

    @property
    def usage(self) -> str:
        return f"--{self.name}" if self.kind == "switch" else f"--{self.name} {_VALUES.get(self.name, 'NAME')}"

    @property
    def attribute(self) -> str:
        return {"with": "with_", "set": "set_"}.get(self.name, self.name.replace("-", "_"))


def _what(name: str, text: str, kind: Literal["text", "switch", "list"] = "text", choices: str = "") -> Flag:
    return Flag(name, text, kind, tuple(choices.split()), chooses=True)


BUILD_FLAGS = (
    _what("distro", "A distro from `recipes`, or a recipe file. Default: this host's."),
    _what("torch", "The PyTorch release, which picks the toolchain. Default: the checkout's, else 2.5.1."),
    _what("source", "A git URL, local checkout, tarball, `distro` or `sample`. Default: upstream."),
    _what("ref", "A branch, tag, commit, pull/N or nightly@YYYY-MM-DD. Default: the release's commit."),
    _what("xpu-ops", "URL[@REF], PATH[@REF] or `sample`. Default: the pin in third_party/xpu.txt."),
    _what("patch", "A patch file or folder, applied after the shipped series. Repeatable.", "list"),
    _what("device", "xpu (default), or cpu to tell XPU faults from general ones.", choices="xpu cpu"),
    _what("toolchain", "packages, installer (no root), conda, or a folder. Default: the distro recipe's."),
    _what("driver", "auto (default; keeps a working one), rolling, lts, none.", choices="auto rolling lts none"),
    _what("pti", "Build the profiler. Default: on where driver stream and platform support it.", "switch"),
    _what("no-pti", "Do not build the profiler.", "switch"),
    _what("arch", "auto (default; this host's GPUs), default, none, or targets and products: pvc,a770."),
    _what("profile", "release (default), debug, profile or quick.", choices="release debug profile quick"),
    _what("python", "An interpreter or a version. Default: the distro's."),
    _what("set", "A build variable, such as USE_DISTRIBUTED=0. Repeatable.", "list"),
    _what("with", "Companions to add: any of triton,vision,audio.", "list", "triton vision audio"),
    _what("develop", "Build a local checkout in place, as an editable install.", "switch"),
    _what("test", "A command that must pass in verify's venv. Repeatable.", "list"),
    _what("portable", "Put the SYCL and PTI runtime inside the wheel.", "switch"),
    _what("dev-date", "Version the wheel as a nightly: YYYYMMDD gives .devYYYYMMDD."),
    _what("sandbox", "Build in a root file system of the distro, and leave the host alone.", "switch"),
    _what("sandbox-root", "A root tarball for the sandbox, as `docker export` writes it."),
    _what("lock", "Build exactly what this lock file or report archive records."),
    _what("bundle", "Take every download from this bundle."),
    Flag("jobs", "Parallel compiles. Default: from cores, memory and cgroup limits."),
    Flag("until", "Stop after this stage.", choices=STAGES),
    Flag("redo", "Run this stage even if it is up to date.", choices=STAGES),
    Flag("target", "Compile only this CMake target, such as c10_xpu, and stop."),
    Flag("workdir", "The build's folder. Default: ./work, or C:\\xpubuild on Windows."),
    Flag("cache-dir", "Downloads, git mirrors and compiler caches. Default: your cache folder."),
    Flag("cache-size", "The compiler cache's limit, such as 20G (default)."),
    Flag("no-compiler-cache", "Compile everything afresh.", "switch"),
    Flag("remote-cache", "A redis://, http:// or file: address that machines share a compiler cache at."),
    Flag("distcc", "distcc hosts for host C++, such as 'a/8 b/8'."),
    Flag("offline", "Use only the cache and the bundle.", "switch"),
    Flag("yes", "Agree to system changes and to Intel's licence.", "switch"),
    Flag("trust-lock", "Use a lock file's own patches, sources and variables without asking.", "switch"),
    Flag("json", "Print one JSON document on standard output, and all else on standard error.", "switch"),
    Flag("settings", "A settings file. Default: ./xpubuild.toml."),
)


def in_groups(flags: Sequence[Flag]) -> dict[str, list[Flag]]:
    return {
        "Its own flags": [flag for flag in flags if flag not in BUILD_FLAGS],
        "What is built": [flag for flag in flags if flag in BUILD_FLAGS and flag.chooses],
        "How this run goes": [flag for flag in flags if flag in BUILD_FLAGS and not flag.chooses],
    }


BY_NAME = {flag.name: flag for flag in BUILD_FLAGS}
