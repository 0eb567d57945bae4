"""Turns the folders in sample/ into git repositories, which have the same commits on every machine."""

import functools
from pathlib import Path

from xpubuild.files import DATA, remove_partials, replacing, short_digest
from xpubuild.host import locks
from xpubuild.host.git import WITHOUT_USER_SETTINGS, git, submodule_urls
from xpubuild.host.tree import PLAIN, SUBMODULE, files_in, write_file
from xpubuild.spec.places import OPS_PIN

SAMPLE = DATA / "sample"
_AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "xpubuild", "EMAIL": "sample@xpubuild.invalid", "DATE": "1730160000 +0000"}.items()
}
_ISOLATED = {**_AUTHOR, **WITHOUT_USER_SETTINGS}


@functools.cache
def _files() -> dict[str, bytes]:
    return {name: (SAMPLE / name).read_bytes() for name in sorted(files_in(SAMPLE)) if "__pycache__" not in name}


def sample_digest() -> str:
    return short_digest(list(_files().items()))


def sample_repositories(cache: Path) -> Path:
    """The folder that holds them: main, ops, and the submodules."""
    folder = cache / "sample" / sample_digest()
    with locks.holding(folder):
        if not folder.is_dir():
            remove_partials(folder.parent, folder.name)
            with replacing(folder) as partial:
                _commit(partial, "main")
    return folder


def _commit(top: Path, name: str) -> str:
    folder = top / name
    _write(name, folder)
    if (folder / OPS_PIN).exists():
        write_file(folder / OPS_PIN, PLAIN, f"{_commit(top, 'ops')}\n".encode())
    git("init", "--quiet", "--template=", "--initial-branch=main", folder, env=_ISOLATED)
    git("-C", folder, "add", "--all", env=_ISOLATED)
    for path, url in submodule_urls("config", "--file", folder / ".gitmodules").items():
        link = f"{SUBMODULE},{_commit(top, url.removeprefix('../'))},{path}"
        git("-C", folder, "update-index", "--add", "--cacheinfo", link, env=_ISOLATED)
        (folder / path).mkdir(parents=True)
    git("-C", folder, "commit", "--quiet", "--message", f"The sample's {name} repository", env=_ISOLATED)
    # A folder named like main@topic holds the files that the branch `topic` adds.
    for branch in sorted(path.name.partition("@")[2] for path in SAMPLE.glob(f"{name}@*")):
        git("-C", folder, "switch", "--quiet", "--create", branch, env=_ISOLATED)
        _write(f"{name}@{branch}", folder)
        git("-C", folder, "add", "--all", env=_ISOLATED)
        git("-C", folder, "commit", "--quiet", "--message", f"Build with {branch}", env=_ISOLATED)
        git("-C", folder, "switch", "--quiet", "main", env=_ISOLATED)
    return git("-C", folder, "rev-parse", "HEAD").text


def _write(name: str, folder: Path) -> None:
    for path, content in _files().items():
        if path.startswith(f"{name}/"):
            # Dot files are stored under other names, so that git and packaging tools do not obey them.
            write_file(folder / path.removeprefix(f"{name}/").replace("dot-git", ".git"), PLAIN, content)
