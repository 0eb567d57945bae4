"""The part of a cell's source that its tests may read, packed for the test hosts."""

import io
import os
import posixpath
import tarfile
from pathlib import Path

from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.environment.build import Build
from xpubuild.files import replacing, short_digest
from xpubuild.nightly.history import History
from xpubuild.pipeline.lock.sharing import Shared, for_sharing, may_hold_credentials
from xpubuild.redact import redactor
from xpubuild.source.listing import load_listing
from xpubuild.store import encode_stored
from xpubuild.system import cancel
from xpubuild.system.archive import stays_inside
from xpubuild.workdir.lock import read_lock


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
    for name in _wanted(build, shared):
        path = build.layout.source / name
        member = tar.gettarinfo(path, name)
        member.uname = member.gname = ""
        if not _is_fit(member):
            continue
        content = path.read_bytes() if member.isfile() else b""
        if name in shared.redacted:
            content = redactor.code(content)
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))


def _wanted(build: Build, shared: Shared) -> list[str]:
    """The source's own files, and none that a build or a test left there.

    Without the package itself, which would hide the installed one.
    """
    names = load_listing(build.layout, "patch").keys() - shared.left_out
    if not build.resolved.source.commits:
        # Nothing tells a file of the user's own there.
        names = {name for name in names if not may_hold_credentials(name)}
    # A repository that merely lies in the checkout is as untracked as a file.
    top, repositories = build.spec.source.location, build.results.source().repositories
    clones = [f"{path}/" for path, url, _ in repositories if path and url == str(Path(top, path))]
    left_out = ("third_party/", f"{build.release.package}/", *clones)
    wanted = (name for name in names if name.startswith(f"{OPS_DIRECTORY}/") or not name.startswith(left_out))
    return sorted(name for name in wanted if os.path.lexists(build.layout.source / name))


def _is_fit(member: tarfile.TarInfo) -> bool:
    cancel.check()
    path = Path(member.name)
    leads_outside = member.issym() and not stays_inside(posixpath.normpath((path.parent / member.linkname).as_posix()))
    return not leads_outside
