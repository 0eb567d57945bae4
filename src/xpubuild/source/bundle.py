"""A bundle: a tar file of what a build downloads, with a manifest of checksums."""

import os
import tarfile
from pathlib import Path

import msgspec

from xpubuild.errors import UsageError
from xpubuild.files import (
    decode,
    remove,
    replacing,
    sha256_of,
    short_digest,
    signature_of,
    write_atomically,
)
from xpubuild.store import Stored, decode_stored, write_stored
from xpubuild.system import archive, locks
from xpubuild.vcs.tree import files_in
from xpubuild.workdir.pins import Pin

MANIFEST = "xpubuild-bundle.json"


class Manifest(Stored, kw_only=True):
    KIND = "bundle manifest"
    files: dict[str, str] = {}  # path to SHA-256
    # What each moving ref meant when the bundle was made.
    pins: dict[str, Pin] = {}
    companions: dict[str, str] = {}
    toolchain: str = ""  # how to install it, where that is not the recipe's way


def write_bundle(directory: Path, output: Path, manifest: Manifest) -> Manifest:
    names = sorted(name for name in files_in(directory) if not name.endswith(".lock") and name != MANIFEST)
    manifest = msgspec.structs.replace(manifest, files={name: sha256_of(directory / name) for name in names})
    write_stored(directory / MANIFEST, manifest)
    # The tar file is not compressed, because nearly all that it holds already is.
    with replacing(output) as partial, tarfile.open(partial, "w", dereference=True) as tar:
        for name in (MANIFEST, *names):
            tar.add(directory / name, name, filter=_without_owner)
    return manifest


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def parse_manifest(content: bytes, bundle: Path) -> Manifest:
    try:
        return decode_stored(decode(content) or "", Manifest, bundle)
    except msgspec.DecodeError as error:
        raise UsageError(
            f"{bundle} is not a bundle: it has no whole {MANIFEST}.", "Make one with `xpubuild bundle`."
        ) from error


def unpacked_directory(bundle: Path, cache: Path) -> Path:
    try:
        status = os.stat(bundle)
    except OSError as error:
        raise UsageError(f"Cannot read the bundle {bundle}: {error.strerror}.", "Check the path.") from error
    return cache / "bundles" / short_digest(str(bundle), *signature_of(status))


def read_manifest(bundle: Path, cache: Path) -> Manifest:
    unpacked = unpacked_directory(bundle, cache) / MANIFEST
    if unpacked.is_file():
        return parse_manifest(unpacked.read_bytes(), bundle)
    content = archive.read_first_member(bundle, MANIFEST)
    # `bundle` writes it first, but the file may have been packed again by hand.
    return parse_manifest(content or archive.read_members(bundle, [MANIFEST]).get(MANIFEST, b""), bundle)


def unpack_bundle(bundle: Path, cache: Path) -> None:
    """Unpacks it into the cache, unless it is there already. Every file must be as the manifest says."""

    def fill(directory: Path) -> None:
        archive.unpack(bundle, directory)
        _check_against_manifest(directory, bundle)
        _reset_git_settings(directory)

    locks.make_once(unpacked_directory(bundle, cache), fill)


def _check_against_manifest(directory: Path, bundle: Path) -> None:
    content = b""
    if (directory / MANIFEST).is_file():
        content = (directory / MANIFEST).read_bytes()
    expected = parse_manifest(content, bundle).files
    found = {name: _checksum(directory / name) for name in files_in(directory) if name != MANIFEST}
    for name in sorted(expected.keys() | found.keys()):
        if expected.get(name) != found.get(name):
            raise UsageError(
                f"{bundle} was changed after it was made: {name} does not match its manifest.",
                "Make or copy it again.",
            )


def _checksum(path: Path) -> str:
    # `write_bundle` stores no links, so one gets a checksum that matches no file.
    if path.is_symlink():
        return ""
    return sha256_of(path)


def _reset_git_settings(directory: Path) -> None:
    """A repository's own hooks and settings could make git run a program."""
    for mirror in directory.glob("git/*"):
        remove(mirror / "hooks")
        write_atomically(mirror / "config", "[core]\n\tbare = true\n")
