"""Chooses and installs conda packages. py-rattler does the work, in a child process that a signal stops at once."""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from xpubuild.errors import XpubuildError
from xpubuild.files import remove
from xpubuild.redact import without_login_of
from xpubuild.system import locks, process

CONDA_FORGE = "conda-forge"
# The worker's exit codes for the failures that have a fix of their own.
NO_MATCH = 10
CHANNEL_UNREADABLE = 11
NOT_A_PACKAGE = 12

_FIXES = {
    NO_MATCH: "Check the versions, or set `conda-forge` under [mirrors] to a channel that has these packages.",
    CHANNEL_UNREADABLE: (
        "Check the network and HTTPS_PROXY, or set `conda-forge` under [mirrors] to another channel. "
        "If your company inspects TLS, put its certificate in the system store."
    ),
    NOT_A_PACKAGE: "Delete that file and run this again. If it came in a bundle, make the bundle again.",
}
_DISK_FIX = "Check that the cache and TMPDIR are writable and have free space, and run this again."


class CondaPackage(msgspec.Struct, frozen=True):
    name: str
    version: str
    build: str
    url: str  # Ready to download, so it holds the mirror's login, if there is one.
    sha256: str


class AddressRequest(msgspec.Struct, tag=True):
    channel: str


class SolveRequest(msgspec.Struct, tag=True):
    channel: str
    specs: list[str]
    platform: str
    with_dependencies: bool


class InstallRequest(msgspec.Struct, tag=True):
    files: list[str]
    prefix: str
    unpacked: str
    platform: str


Request = AddressRequest | SolveRequest | InstallRequest


def channel_address(mirror: str) -> str:
    if mirror:
        return mirror
    answer = _ask_worker(AddressRequest(CONDA_FORGE), "Cannot tell conda-forge's address")
    return msgspec.json.decode(answer, type=str)


def solve(specs: Sequence[str], mirror: str, platform: str, with_dependencies: bool = True) -> list[CondaPackage]:
    """The packages to install, by name. Without dependencies, the newest matches of the specs that fit each other."""
    channel = mirror or CONDA_FORGE
    request = SolveRequest(channel, list(specs), platform, with_dependencies)
    try:
        answer = _ask_worker(request, f"Cannot get {', '.join(specs)} for {platform} from {channel}")
    except XpubuildError as error:
        raise XpubuildError(without_login_of(mirror, error.message), error.fix) from None
    return msgspec.json.decode(answer, type=list[CondaPackage])


def install(
    files: Sequence[Path], prefix: Path, unpacked: Path, platform: str, progress: Callable[[int, int], None]
) -> None:
    """Needs no network, and runs no link scripts. `progress` gets the number of packages installed, and of all."""
    request = InstallRequest(
        files=[os.path.abspath(file) for file in files],
        prefix=os.path.abspath(prefix),
        unpacked=os.path.abspath(unpacked),
        platform=platform,
    )
    with locks.lock_entry(unpacked):
        _remove_half_unpacked(unpacked)
        _ask_worker(request, f"Cannot install conda packages into {prefix}", lambda done: progress(done, len(files)))


def _remove_half_unpacked(unpacked: Path) -> None:
    """rattler unpacks into a hidden directory and renames it when it is whole. A kill leaves that directory behind."""
    for path in unpacked.glob(".*"):
        if path.is_dir():
            remove(path)


def _ask_worker(request: Request, failure: str, progress: Callable[[int], None] = lambda _: None) -> bytes:
    """The worker prints a byte for each package that it installs, and leaves its answer in a file."""
    with (
        tempfile.TemporaryDirectory(prefix="xpubuild-conda-") as scratch,
        tempfile.TemporaryFile() as question,
        tempfile.TemporaryFile() as ticks,
        tempfile.TemporaryFile() as errors,
    ):

        def count_ticks(_pid: int = 0) -> None:
            progress(os.fstat(ticks.fileno()).st_size)

        # On standard input, because `ps` would show a mirror's password among the arguments.
        question.write(msgspec.json.encode(request))
        question.seek(0)
        answer = Path(scratch, "answer.json")
        argv = [sys.executable, "-m", "xpubuild.provision.conda_worker", str(answer)]
        # In the user's directory, `-m` would import whatever Python files lie there.
        code = process.run(argv, os.environ, ticks, cwd=Path(scratch), errors=errors, stdin=question, watch=count_ticks)
        if code:
            errors.seek(0)
            reason = errors.read().decode(errors="replace").strip() or f"py-rattler ended with code {code}."
            raise XpubuildError(f"{failure}:\n{reason}", _FIXES.get(code, _DISK_FIX))
        count_ticks()
        return answer.read_bytes()
