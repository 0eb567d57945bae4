"""The build options, each declared once.

An option's flag, variable, settings key, help, row in the manual, lock entry and matrix axis all follow from its
line here.
"""

import dataclasses
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from xpubuild.config.amounts import SIZE
from xpubuild.config.flags import Flag, Form, always, choice, flags_of, setting
from xpubuild.config.kinds import TOOLCHAIN_METHODS, method_and_version
from xpubuild.config.places import is_url
from xpubuild.config.recipes import is_recipe_file
from xpubuild.config.suites import Suite
from xpubuild.files import PRIVATE, PUBLIC
from xpubuild.redact import secrets_among, secrets_in

LIBTORCH = "libtorch"

_ASSIGNMENT = Form(r"[A-Za-z_][A-Za-z0-9_]*=.*", "NAME=VALUE")
_CACHE_ADDRESS = Form(r"(redis|redis\+unix|http|file):\S+", "a redis://, http:// or file: address")
_CMAKE_TARGET = Form(r"[^-].*", "a CMake target")
_DATE = Form(r"20[0-9]{6}", "a date such as 20250131")
_JOB_COUNT = Form(r"0*[1-9][0-9]{0,3}", "a whole number from 1 to 9999")
_PUBLISHED = Form(r"(https?|file)://\S+|(?!\w+://).+", "an http:// or https:// address, or a directory")
_REF = Form(r"[^\s:?*\[\\~^-][^\s:?*\[\\]*", "a branch, tag, commit or pull/N")
_VARIABLE_NAME = Form(r"[A-Za-z_][A-Za-z0-9_]*", "the name of one variable, without its value")

_FILE: dict[str, Any] = {"value": "FILE", "is_path": always, "verbatim": True}
_DIRECTORY: dict[str, Any] = {**_FILE, "value": "DIR"}
_LOCKED_AND_HARMLESS: dict[str, Any] = {"locked": True, "harmless": True}


def _unless_url(text: str) -> bool:
    return not is_url(text)


def _has_slash(text: str) -> bool:
    return "/" in text or "\\" in text


def _split_paths(text: str) -> list[str]:
    return re.split(rf"(?<!xpu-ops){os.pathsep}|{os.pathsep}(?!pull/)", text)


def _split_names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def is_pull_request(text: str) -> bool:
    return re.fullmatch(r"(xpu-ops:)?pull/[0-9]+", text, re.IGNORECASE) is not None


def _unless_pull_request(text: str) -> bool:
    return not is_pull_request(text)


@dataclass(frozen=True, kw_only=True)
class Options:
    """An empty text or None means that the recipe chooses. Paths are absolute."""

    distro: str = choice(
        "A distro from `recipes`, or a recipe file. Default: this host's.",
        is_path=is_recipe_file,
        **_LOCKED_AND_HARMLESS,
    )
    torch: str = choice(
        "The PyTorch release, or `latest`. It picks the toolchain. Default: the checkout's, else 2.5.1.",
        value="VERSION",
        is_path=is_recipe_file,
        **_LOCKED_AND_HARMLESS,
    )
    source: str = choice(
        "A git URL, local checkout, tarball, `distro` or `sample`. Default: upstream.",
        value="WHERE",
        keywords=("upstream", "distro", "sample"),
        is_path=_unless_url,
    )
    ref: str = choice(
        "A branch, tag, commit, pull/N or nightly@YYYY-MM-DD. Default: the release's commit.", value="REF", form=_REF
    )
    xpu_ops: str = choice(
        "URL[@REF], PATH[@REF] or `sample`. Default: the pin in third_party/xpu.txt.",
        value="WHERE",
        keywords=("sample",),
        is_path=_unless_url,
    )
    patch: tuple[str, ...] = choice(
        "A patch file or directory, pull/N or xpu-ops:pull/N, applied after the shipped series. Repeatable.",
        (),
        value="FILE",
        is_path=_unless_pull_request,
        yields_to_files=True,
        verbatim=True,
        split=_split_paths,
    )
    onednn: str = choice(
        "Another oneDNN for the GPU: URL[@REF] or PATH@REF. Default: the source's.", value="WHERE", is_path=_unless_url
    )
    device: str = choice(
        "xpu (default), or cpu to tell XPU faults from general ones.",
        "xpu",
        choices=("xpu", "cpu"),
        **_LOCKED_AND_HARMLESS,
    )
    toolchain: str = choice(
        "packages, installer (no root), conda, a version such as 2026.1, or a directory. Default: the distro recipe's.",
        keywords=tuple(TOOLCHAIN_METHODS),
        is_path=lambda text: method_and_version(text) is None,
        yields_to_files=True,
    )
    driver: str = choice(
        "auto (default; keeps a working one), rolling, lts, none.",
        "auto",
        choices=("auto", "rolling", "lts", "none"),
        **_LOCKED_AND_HARMLESS,
    )
    pti: bool | None = choice(
        "Build the profiler. Default: on where driver stream and platform support it.",
        None,
        opposite="Do not build the profiler.",
        **_LOCKED_AND_HARMLESS,
    )
    arch: str = choice(
        "auto (default; this host's GPUs), default, none, or targets and products: pvc,a770.",
        value="LIST",
        joins_lists=True,
        **_LOCKED_AND_HARMLESS,
    )
    profile: str = choice(
        "release (default), debug, profile or quick.",
        "release",
        choices=("release", "debug", "profile", "quick"),
        **_LOCKED_AND_HARMLESS,
    )
    python: str = choice(
        "An interpreter, or a version such as 3.12 or 3.14t. Default: the distro's, if it fits.",
        value="VERSION",
        is_path=_has_slash,
    )
    set_: tuple[str, ...] = choice(
        "A build variable, such as USE_DISTRIBUTED=0. A name alone removes it. Repeatable.",
        (),
        value="NAME=VALUE",
        form=_ASSIGNMENT,
        verbatim=True,
        split=shlex.split,
        by_name=True,
        locked=True,
    )
    with_: tuple[str, ...] = choice(
        "Companions to add: any of triton,vision,audio,libtorch.",
        (),
        value="LIST",
        choices=("triton", "vision", "audio", LIBTORCH),
        **_LOCKED_AND_HARMLESS,
    )
    develop: bool = choice(
        "Build a local checkout in place, as an editable install.",
        False,
        opposite="Build a wheel again.",
        per_cell=False,
    )
    debug_file: tuple[str, ...] = choice(
        "With --develop, compile this source file for gdb: with debug information, unoptimised. Repeatable.",
        (),
        per_cell=False,
        split=_split_paths,
        **_FILE,
    )
    into: str = choice(
        "Install the result into this venv or conda environment, and build for its Python.",
        per_cell=False,
        **{**_DIRECTORY, "value": "ENV"},
    )
    test: tuple[str, ...] = choice(
        "A command that must pass in verify's venv. Repeatable.",
        (),
        value="CMD",
        verbatim=True,
        multiline=True,
        locked=True,
    )
    portable: bool = choice(
        "Put the SYCL and PTI runtime inside the wheel.",
        False,
        opposite="Leave the runtime out again.",
        **_LOCKED_AND_HARMLESS,
    )
    pip_runtime: bool = choice(
        "Let the wheel require Intel's runtime packages, as the official one does.",
        False,
        opposite="Let it require none again.",
        **_LOCKED_AND_HARMLESS,
    )
    dev_date: str = choice(
        "Version the wheel as a nightly: YYYYMMDD gives .devYYYYMMDD.",
        value="DATE",
        form=_DATE,
        per_cell=False,
        **_LOCKED_AND_HARMLESS,
    )
    sandbox: bool = choice(
        "Build in a root file system of the distro, and leave the host alone.",
        False,
        opposite="Build on the host again.",
        **_LOCKED_AND_HARMLESS,
    )
    sandbox_root: str = choice(
        "A root tarball for the sandbox, as `docker export` writes it.",
        value="FILE",
        is_path=_unless_url,
        verbatim=True,
    )
    lock: str = choice("Build exactly what this lock file or report archive records.", per_cell=False, **_FILE)
    bundle: str = choice("Take every download from this bundle.", **_FILE)

    fresh: bool = setting("Forget the workdir's remembered choices.", False)
    amend: bool = setting("Keep them, although the command names its source.", False, per_cell=False)
    jobs: int = setting(
        "Parallel compiles. Default: from cores, memory and cgroup limits.", 0, value="N", form=_JOB_COUNT
    )
    until: str = setting("Stop after this stage.", value="STAGE", per_cell=False)
    redo: str = setting("Run this stage even if it is up to date.", value="STAGE", per_cell=False)
    target: str = setting(
        "Compile only this CMake target, such as c10_xpu, and stop.", form=_CMAKE_TARGET, per_cell=False
    )
    workdir: str = setting("The build's directory. Default: ./work, or C:\\xpubuild on Windows.", **_DIRECTORY)
    cache_dir: str = setting("Downloads, git mirrors and compiler caches. Default: your cache directory.", **_DIRECTORY)
    cache_size: str = setting("The compiler cache's limit, such as 20G (default).", "20G", value="SIZE", form=SIZE)
    no_compiler_cache: bool = setting("Compile everything afresh.", False)
    remote_cache: str = setting(
        "A redis://, http:// or file: address that machines share a compiler cache at.",
        value="URL",
        form=_CACHE_ADDRESS,
    )
    from_nightly: str = setting(
        "The address or directory of a nightly server, or of a pip index, whose results are used.",
        value="WHERE",
        form=_PUBLISHED,
        is_path=_unless_url,
    )
    distcc: str = setting("distcc hosts for host C++, such as 'a/8 b/8'.", value="LIST", joins_lists=True)
    offline: bool = setting("Use only the cache and the bundle.", False)
    yes: bool = setting("Agree to system changes and to Intel's licence.", False)
    trust_lock: bool = setting("Use a lock file's own patches, sources and variables without asking.", False)
    pass_env: tuple[str, ...] = setting(
        "A variable of yours to hand to shells and tests, and never to the build. Repeatable.",
        (),
        form=_VARIABLE_NAME,
        split=_split_names,
    )
    emulate: bool | None = setting(
        "Show tests, suites and shells this machine's CPU as one XPU device. For Linux.",
        None,
        opposite="Run no kernels in verify's own checks where there is no GPU.",
    )
    verbose: bool = setting("Print each stage's log as it grows.", False, per_cell=False)
    json: bool = setting("Print one JSON document on standard output, and all else on standard error.", False)
    settings: str = setting("A settings file. Default: ./xpubuild.toml.", **_FILE)

    # Tables, which only a settings file or a matrix can give.
    mirrors: dict[str, str] = field(default_factory=dict)
    fingerprints: dict[str, tuple[str, ...]] = field(default_factory=dict)
    suite: dict[str, Suite] = field(default_factory=dict)  # by name

    @property
    def variables(self) -> dict[str, str]:
        return dict(item.split("=", 1) for item in self.set_)

    @property
    def companions(self) -> list[str]:
        """Those of --with that are Python packages."""
        return [name for name in self.with_ if name != LIBTORCH]

    @property
    def brings_its_runtime(self) -> bool:
        """Whether the wheel works without the toolchain's script."""
        return self.portable or self.pip_runtime

    @property
    def sandboxed(self) -> bool:
        return self.sandbox or bool(self.sandbox_root)

    @property
    def makes_its_sandbox(self) -> bool:
        """A bundle then holds that sandbox, with all its packages installed."""
        return self.sandbox and not self.sandbox_root

    @property
    def secrets(self) -> set[str]:
        """The passwords and tokens in any of the options."""
        texts = list(self.mirrors.values())
        for suite in self.suite.values():
            texts += [suite.command, *suite.requirements]
        for value in vars(self).values():
            if isinstance(value, tuple):
                texts += value
            elif isinstance(value, str):
                texts.append(value)
        return secrets_among(self.variables) | secrets_in("\n".join(texts))

    @property
    def file_mode(self) -> int:
        """For a file that must hold the options' values."""
        return PRIVATE if self.secrets else PUBLIC

    def changed(self, **values: Any) -> "Options":
        return dataclasses.replace(self, **values)


BUILD_FLAGS = flags_of(Options)
BY_NAME = {flag.name: flag for flag in BUILD_FLAGS}
TABLES = ("mirrors", "fingerprints", "suite")


def in_groups(flags: Sequence[Flag]) -> dict[str, list[Flag]]:
    """A task's flags under the headings of its help."""
    shared = [flag for flag in flags if flag in BUILD_FLAGS]
    return {
        "Its own flags": [flag for flag in flags if flag not in shared],
        "What is built": [flag for flag in shared if flag.chooses],
        "How this run goes": [flag for flag in shared if not flag.chooses],
    }
