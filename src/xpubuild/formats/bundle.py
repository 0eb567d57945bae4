"""A bundle: a tar file of what a build downloads, with a manifest of checksums."""

import os
import tarfile
from pathlib import Path

import msgspec

from xpubuild.errors import UsageError
from xpubuild.files import decode, remove, remove_partials, replacing, sha256_of, short_digest, write_atomically
from xpubuild.formats.pins import Pin
from xpubuild.host import archive, locks
from xpubuild.host.tree import files_in
from xpubuild.stored import decode_stored, write_stored

FORMAT = 1
MANIFEST = "xpubuild-bundle.json"


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    files: dict[str, str] = {}  # path to SHA-256
    # What each moving ref meant when the bundle was made.
    pins: dict[str, Pin] = {}
    companions: dict[str, str] = {}
    toolchain: str = ""  # how to install it, where that is not the recipe's way


def write_bundle(folder: Path, output: Path, manifest: Manifest) -> Manifest:
    names = sorted(name for name in files_in(folder) if not name.endswith(".lock") and name != MANIFEST)
    manifest = msgspec.structs.replace(manifest, files={name: sha256_of(folder / name) for name in names})
    write_stored(folder / MANIFEST, manifest)

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    # Not compressed: nearly all of it is already.
    with replacing(output) as partial, tarfile.open(partial, "w", dereference=True) as tar:
        for name in (MANIFEST, *names):
            tar.add(folder / name, name, filter=anonymous)
    return manifest


def parse_manifest(content: bytes, bundle: Path) -> Manifest:
    try:
        return decode_stored(decode(content) or "", Manifest, FORMAT, bundle)
    except msgspec.DecodeError as error:
        raise UsageError(
            f"{bundle} is not a bundle: it has no whole {MANIFEST}.", "Make one with `xpubuild bundle`."
        ) from error


def unpacked_folder(bundle: Path, cache: Path) -> Path:
    try:
        status = os.stat(bundle)
    except OSError as error:
        raise UsageError(f"Cannot read the bundle {bundle}: {error.strerror}.", "Check the path.") from error
    return cache / "bundles" / short_digest(str(bundle), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def read_manifest(bundle: Path, cache: Path) -> Manifest:
    unpacked = unpacked_folder(bundle, cache) / MANIFEST
    content = (
        unpacked.read_bytes() if unpacked.is_file() else archive.read_members(bundle, [MANIFEST]).get(MANIFEST, b"")
    )
    return parse_manifest(content, bundle)


def unpack_bundle(bundle: Path, cache: Path) -> None:
    """Into the cache, once, and only if every file is as the manifest says."""
    folder = unpacked_folder(bundle, cache)
    with locks.holding(folder):
        if folder.is_dir():
            return
        remove_partials(folder.parent, folder.name)
        with replacing(folder) as partial:
            archive.unpack(bundle, partial)
            content = (partial / MANIFEST).read_bytes() if (partial / MANIFEST).is_file() else b""
            expected = parse_manifest(content, bundle).files
            found = {
                name: "" if (partial / name).is_symlink() else sha256_of(partial / name)
                for name in files_in(partial)
                if name != MANIFEST
            }
            if wrong := sorted(name for name in expected | found if expected.get(name) != found.get(name)):
                raise UsageError(
                    f"{bundle} was changed after it was made: {wrong[0]} does not match its manifest.",
                    "Make or copy it again.",
                )
            # A repository's own settings could make git run a program.
            for mirror in partial.glob("git/*"):
                remove(mirror / "hooks")
                write_atomically(mirror / "config", "[core]\n\tbare = true\n")
