"""Reads the shipped series and the user's patches."""

import re
from pathlib import Path

from xpubuild.errors import UsageError
from xpubuild.files import DATA, MEGABYTE, decode, read_user_bytes, read_user_text
from xpubuild.formats.pins import Patch
from xpubuild.spec.build_spec import BuildSpec

LIMIT = 50 * MEGABYTE


def shipped_patches(spec: BuildSpec) -> list[Patch]:
    if not spec.release.patches or spec.options.develop:
        return []
    return [read_patch(path, shipped=True) for path in _in_folder(DATA / "patches" / spec.release.patches)]


def read_patches(spec: BuildSpec) -> tuple[Patch, ...]:
    paths = [file for path in map(Path, spec.options.patch) for file in (_in_folder(path) if path.is_dir() else [path])]
    return (*shipped_patches(spec), *map(read_patch, paths))


def _in_folder(folder: Path) -> list[Path]:
    if (folder / "series").is_file():
        lines = (
            re.sub(r"(^|\s)#.*|\s-p1\b", "", line).strip()
            for line in read_user_text(folder / "series", "series").split("\n")
        )
        return [folder / line for line in lines if line]
    found = sorted(path for path in folder.glob("*") if path.suffix.lower() in (".patch", ".diff"))
    if not found:
        raise UsageError(f"{folder} holds no series, .patch or .diff file.", "Check --patch.")
    return found


def read_patch(path: Path, shipped: bool = False) -> Patch:
    content = read_user_bytes(path, "patch", LIMIT)
    # Otherwise a patch is bytes: its lines must match the source's, in whatever encoding that has.
    if content.startswith((b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf")) or b"\0" in content[:4]:
        content = (decode(content) or "").encode()
    # CRLF in the headers is the editor's doing; in the changed lines alone, it is the source's.
    if re.search(rb"(?m)^(\+\+\+ |diff --git ).*\r$", content):
        content = content.replace(b"\r\n", b"\n")
    if not re.search(rb"(?m)^(diff --git |--- .*\n\+\+\+ )", content):
        raise UsageError(f"{path} is not a patch.", "Make one with `git diff` or `git format-patch`.")
    return Patch(path.name, content if content.endswith(b"\n") else content + b"\n", shipped)
