"""The part of a cell's source that its tests may read, packed for the test hosts."""

import posixpath
import tarfile
from pathlib import Path

from xpubuild.buildenv.build import Build
from xpubuild.files import replacing, short_digest
from xpubuild.formats.lock import read_lock
from xpubuild.host import cancel
from xpubuild.host.archive import stays_inside
from xpubuild.nightly.history import History
from xpubuild.spec.places import OPS_FOLDER
from xpubuild.stored import encode_stored

_LEFT_OUT_ANYWHERE = (".git", "__pycache__")


def publish_sources(history: History, build: Build) -> str:
    """Gives the archive's path within the published folder. Cells and nights with the same source share one."""
    lock = read_lock(build.layout.lock_file)
    digest = short_digest(encode_stored([lock.source, lock.ops, lock.repositories, lock.source_packages, lock.patches]))
    archive = history.sources_folder / f"{digest}.tar.gz"
    if archive.is_file():
        archive.touch()  # so that retention sees that it is in use again
    else:
        with replacing(archive) as partial, tarfile.open(partial, "w:gz", compresslevel=3) as tar:
            for name in _wanted(build):
                tar.add(build.layout.source / name, name, filter=_member)
    return history.relative(archive)


def _wanted(build: Build) -> list[str]:
    """Without the package itself, which holds the libraries, and which would hide the installed one."""
    source = build.layout.source
    left_out = (*_LEFT_OUT_ANYWHERE, "build", "dist", "third_party", build.release.package)
    names = sorted(path.name for path in source.iterdir() if path.name not in left_out)
    if (source / OPS_FOLDER).is_dir():
        names.append(OPS_FOLDER)
    return names


def _member(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    cancel.check()
    path = Path(member.name)
    leads_outside = member.issym() and not stays_inside(posixpath.normpath((path.parent / member.linkname).as_posix()))
    if path.name in _LEFT_OUT_ANYWHERE or leads_outside:
        return None
    member.uname = member.gname = ""
    return member
