"""The lock file: all that went into a build, so that another machine can repeat it."""

import hashlib
import tarfile
from pathlib import Path
from typing import Any

import msgspec

from xpubuild import __version__
from xpubuild.config.suites import Suite
from xpubuild.errors import UsageError
from xpubuild.files import MEGABYTE, decode, read_user_bytes
from xpubuild.store import Stored, decode_stored
from xpubuild.system.archive import read_members
from xpubuild.workdir.pins import Patch, Pin

NAME = "xpubuild.lock.json"
CHECKSUMS = "SHA256SUMS"  # in a report archive
# Room for 200 MB of uncommitted edits, in base64.
LIMIT = 300 * MEGABYTE


class Package(msgspec.Struct, frozen=True, omit_defaults=True):
    version: str
    sha256: str = ""


class LockedSource(msgspec.Struct, frozen=True, kw_only=True):
    location: str  # as --source or --xpu-ops takes it
    remote: str = ""  # where a local checkout came from
    pin: Pin


class LockedRepository(msgspec.Struct, frozen=True):
    path: str
    url: str
    commit: str


class LockedToolchain(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    version: str
    method: str
    packages: dict[str, Package] = {}
    checksums: dict[str, str] = {}
    pti_packages: dict[str, Package] = {}


class Compiler(msgspec.Struct, frozen=True):
    version: str
    identity: str


class Lock(Stored, kw_only=True):
    """What a stage finds out is absent until that stage has run."""

    KIND = "lock"
    xpubuild: str = __version__  # the release that wrote it
    version: str
    notices: list[str] = []  # for people who read it
    options: dict[str, Any]
    variables: dict[str, str] = {}
    own_recipe: str = ""  # a digest of what the author's recipe changed in the shipped one
    source: LockedSource
    ops: LockedSource | None = None
    onednn: LockedSource | None = None
    repositories: list[LockedRepository] = []
    clones: dict[str, str] = {}  # what the build would clone by itself: the commit, by address
    source_packages: dict[str, Package] = {}
    source_date_epoch: int | None = None
    patches: list[Patch] = []
    toolchain: LockedToolchain | None = None
    ocloc_packages: dict[str, Package] = {}
    compilers: dict[str, Compiler] = {}
    host: str = ""
    driver: str = ""
    system_packages: dict[str, Package] = {}
    python: str = ""
    python_packages: dict[str, Package] = {}
    companions: dict[str, dict[str, str]] = {}
    suites: list[Suite] = []


def read_lock(path: Path) -> Lock:
    """From a lock file, or from a report archive that holds one."""
    # An empty or huge file is refused below. One full of zeros would pass for a tarball, and be read to its end.
    if path.is_file() and 0 < path.stat().st_size <= LIMIT and tarfile.is_tarfile(path):
        content = _from_report(path)
    else:
        content = read_user_bytes(path, "lock file", LIMIT)
    try:
        return decode_stored(decode(content) or "", Lock, path)
    except msgspec.DecodeError as error:
        fix = f"Give the {NAME} from a workdir, or an archive from `xpubuild report`."
        raise UsageError(f"{path} is not a whole lock file: {error}.", fix) from error


def checksums(files: dict[str, bytes]) -> bytes:
    return "".join(f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files)).encode()


def _from_report(archive: Path) -> bytes:
    listed = read_members(archive, [CHECKSUMS]).get(CHECKSUMS, b"")
    files = read_members(archive, [NAME, *listed.decode(errors="replace").split()[1::2]])
    if NAME in files and checksums(files) != listed:
        raise UsageError(f"{archive} was changed after it was made.", f"To use an edited lock, give its {NAME} itself.")
    return files.get(NAME, b"")
