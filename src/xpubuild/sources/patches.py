"""Reads the shipped series and the user's patches."""

import re
from pathlib import Path

from xpubuild.errors import UsageError
from xpubuild.files import DATA, MEGABYTE, decode, read_user_bytes, read_user_text
from xpubuild.formats.pins import Patch
from xpubuild.sources.pinning import Pinner
from xpubuild.sources.pull_requests import pull_request_patch
from xpubuild.spec.build_spec import BuildSpec
from xpubuild.spec.options import is_pull_request

LIMIT = 50 * MEGABYTE
SHIPPED = DATA / "patches"
_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf")


def read_patches(spec: BuildSpec, pinner: Pinner) -> tuple[Patch, ...]:
    patches: list[Patch] = []
    for series in _shipped_series(spec):
        patches += [read_patch(path, shipped=True) for path in _files_of(SHIPPED / series)]
    for given in spec.options.patch:
        if is_pull_request(given):
            patches.append(pull_request_patch(given, spec, pinner))
        else:
            patches += [read_patch(path) for path in _files_of(Path(given))]
    return tuple(patches)


def _shipped_series(spec: BuildSpec) -> list[str]:
    if spec.layout.checkout:
        return []
    names = [spec.release.patches]
    if spec.toolchain:
        names.append(spec.release.xpu_patches)
    return [name for name in names if name]


def _files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (path / "series").is_file():
        lines = read_user_text(path / "series", "series").split("\n")
        names = [re.sub(r"(^|\s)#.*|\s-p1\b", "", line).strip() for line in lines]
        return [path / name for name in names if name]
    found = sorted(file for file in path.glob("*") if file.suffix.lower() in (".patch", ".diff"))
    if not found:
        raise UsageError(f"{path} holds no series, .patch or .diff file.", "Check --patch.")
    return found


def read_patch(path: Path, shipped: bool = False) -> Patch:
    content = read_user_bytes(path, "patch", LIMIT)
    # Otherwise a patch is bytes: its lines must match the source's, in whatever encoding that has.
    if content.startswith(_BYTE_ORDER_MARKS) or b"\0" in content[:4]:
        content = (decode(content) or "").encode()
    # CRLF in the headers is the editor's doing; in the changed lines alone, it is the source's.
    if re.search(rb"(?m)^(\+\+\+ |diff --git ).*\r$", content):
        content = content.replace(b"\r\n", b"\n")
    if not re.search(rb"(?m)^(diff --git |--- .*\n\+\+\+ )", content):
        raise UsageError(f"{path} is not a patch.", "Make one with `git diff` or `git format-patch`.")
    if not content.endswith(b"\n"):
        content += b"\n"
    return Patch(path.name, content, shipped)
