"""Turns the directories in sample/ into git repositories, which have the same commits on every machine."""

import functools
from pathlib import Path

from xpubuild.config.places import OPS_PIN
from xpubuild.files import DATA, short_digest
from xpubuild.system import locks
from xpubuild.vcs.git import WITHOUT_USER_SETTINGS, git, submodule_urls
from xpubuild.vcs.tree import PLAIN, SUBMODULE, files_in, write_file

SAMPLE = DATA / "sample"
# The mock for the real PyTorch tree. It is no part of the sample, but builds its kernels with the sample's files.
TORCH_OPS = "torch-ops"
_BORROWED = {
    f"{TORCH_OPS}/cmake/kernels.cmake": "ops/CMakeLists.txt",
    f"{TORCH_OPS}/cmake/compile_kernel.cmake": "ops/cmake/compile_kernel.cmake",
    f"{TORCH_OPS}/cmake/make2cmake.cmake": "ops/cmake/make2cmake.cmake",
}
# The mock for SYCL-TLA, and the tag that the sample's ops clone.
_TLA, _TLA_TAG = "tla", "v0.6"
_ISOLATED = {
    **WITHOUT_USER_SETTINGS,
    **dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME"), "xpubuild"),
    **dict.fromkeys(("GIT_AUTHOR_EMAIL", "GIT_COMMITTER_EMAIL"), "sample@xpubuild.invalid"),
    **dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "1730160000 +0000"),
}

Files = dict[str, bytes]


@functools.cache
def _files_of(top_repository: str) -> Files:
    """All that goes into that repository and those that it refers to."""
    names = sorted(name for name in files_in(SAMPLE) if "__pycache__" not in name)
    places = {name: name for name in names if not name.startswith(f"{TORCH_OPS}/")}
    if top_repository == TORCH_OPS:
        places = {name: name for name in names if name not in places} | _BORROWED
    return {name: (SAMPLE / place).read_bytes() for name, place in places.items()}


def _top_repository(name: str) -> str:
    if name == TORCH_OPS:
        return name
    return "main"


def builtin_digest(name: str) -> str:
    return short_digest(list(_files_of(_top_repository(name)).items()))


def builtin_repository(cache: Path, name: str) -> Path:
    """The sample's repositories lie side by side: main, ops, tla, and the submodules."""
    directory, top_repository = cache / "sample" / builtin_digest(name), _top_repository(name)
    locks.make_once(directory, lambda partial: _commit(_files_of(top_repository), partial, top_repository))
    return directory / name


def _commit(files: Files, top: Path, name: str) -> str:
    directory = top / name

    def run_git(*arguments: str) -> None:
        git("-C", directory, *arguments, env=_ISOLATED)

    _write(files, name, directory)
    if (directory / OPS_PIN).exists():
        write_file(directory / OPS_PIN, PLAIN, f"{_commit(files, top, 'ops')}\n".encode())
        git("-C", top / _TLA, "tag", _TLA_TAG, _commit(files, top, _TLA), env=_ISOLATED)
    run_git("init", "--quiet", "--template=", "--initial-branch=main")
    run_git("add", "--all")
    for path, url in submodule_urls("config", "--file", directory / ".gitmodules").items():
        commit = _commit(files, top, url.removeprefix("../"))
        run_git("update-index", "--add", "--cacheinfo", f"{SUBMODULE},{commit},{path}")
        (directory / path).mkdir(parents=True)
    run_git("commit", "--quiet", "--message", f"The sample's {name} repository")
    # A directory named like main@topic holds the files that the branch `topic` adds.
    for branch in sorted(path.name.partition("@")[2] for path in SAMPLE.glob(f"{name}@*")):
        run_git("switch", "--quiet", "--create", branch)
        _write(files, f"{name}@{branch}", directory)
        run_git("add", "--all")
        run_git("commit", "--quiet", "--message", f"Build with {branch}")
        run_git("switch", "--quiet", "main")
    return git("-C", directory, "rev-parse", "HEAD").text


def _write(files: Files, name: str, directory: Path) -> None:
    for path, content in files.items():
        if path.startswith(f"{name}/"):
            # Dot files are stored under other names, so that git and packaging tools do not obey them.
            write_file(directory / path.removeprefix(f"{name}/").replace("dot-git", ".git"), PLAIN, content)
