"""The part of a cell's source that its tests may read, packed for the test hosts."""

import io
import posixpath
import tarfile
from pathlib import Path

from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.environment.build import Build
from xpubuild.files import replacing, short_digest
from xpubuild.nightly.history import History
from xpubuild.pipeline.lock.sharing import Shared, for_sharing
from xpubuild.redact import redactor
from xpubuild.store import encode_stored
from xpubuild.system import cancel
from xpubuild.system.archive import stays_inside
from xpubuild.workdir.lock import read_lock

# .env is here for a source that is no git checkout, in which nothing tells a file of the user's own.
_LEFT_OUT_ANYWHERE = (".git", "__pycache__", ".env")


def publish_sources(history: History, build: Build) -> str:
    """Gives the archive's path within the published directory. Cells and nights with the same source share one."""
    shared = for_sharing(read_lock(build.layout.lock_file), redactor)
    lock = shared.lock
    digest = short_digest(encode_stored([lock.source, lock.ops, lock.repositories, lock.source_packages, lock.patches]))
    archive = history.sources_directory / f"{digest}.tar.gz"
    if archive.is_file():
        archive.touch()  # so that retention sees that it is in use again
    else:
        with replacing(archive) as partial, tarfile.open(partial, "w:gz", compresslevel=3) as tar:
            _pack(tar, build, shared)
    return history.relative(archive)


def _pack(tar: tarfile.TarFile, build: Build, shared: Shared) -> None:
    def as_published(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if member.name in shared.left_out or not _is_fit(member):
            return None
        member.uname = member.gname = ""
        if member.name not in shared.redacted or not member.isfile():
            return member
        # A filter cannot change a file's content, so this adds the file itself.
        content = redactor.code((build.layout.source / member.name).read_bytes())
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
        return None

    for name in _wanted(build):
        tar.add(build.layout.source / name, name, filter=as_published)


def _wanted(build: Build) -> list[str]:
    """Without the package itself, which holds the libraries, and which would hide the installed one."""
    source = build.layout.source
    left_out = (*_LEFT_OUT_ANYWHERE, "build", "dist", "third_party", build.release.package)
    names = sorted(path.name for path in source.iterdir() if path.name not in left_out)
    if (source / OPS_DIRECTORY).is_dir():
        names.append(OPS_DIRECTORY)
    return names


def _is_fit(member: tarfile.TarInfo) -> bool:
    cancel.check()
    path = Path(member.name)
    leads_outside = member.issym() and not stays_inside(posixpath.normpath((path.parent / member.linkname).as_posix()))
    return path.name not in _LEFT_OUT_ANYWHERE and not leads_outside
