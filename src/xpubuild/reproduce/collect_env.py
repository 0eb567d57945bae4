"""Reads the output of PyTorch's or IPEX's collect_env script out of a bug report."""

import html
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from xpubuild.errors import UsageError
from xpubuild.explain.logtext import clean_line

_Value = TypeVar("_Value")


class Report(msgspec.Struct):
    torch_version: str | None = None
    commit: str | None = None
    os: str | None = None
    python: str | None = None
    gcc: str | None = None
    gpu: str | None = None
    wsl: bool = False


class Reading(msgspec.Struct):
    report: Report
    gpu_device_id: str | None = None
    gpus: list[str] = []
    sycl_version: str | None = None
    debug: bool = False
    cxx11_abi: bool | None = None


# In the order in which the scripts print them.
_LABELS = [
    "collecting environment information",
    "pytorch version",
    "pytorch cxx11 abi",
    "ipex version",
    "ipex commit",
    "is debug build",
    "cuda used to build pytorch",
    "rocm used to build pytorch",
    "os",
    "gcc version",
    "clang version",
    "igc version",
    "cmake version",
    "libc version",
    "python version",
    "python platform",
    "is cuda available",
    "cuda runtime version",
    "nvidia driver version",
    "is xpu available",
    "xpu used to build pytorch",
    "intel gpu driver version",
    "hip runtime version",
    "is xnnpack available",
    "versions of relevant libraries",
]
# These head lists of GPUs, in a place that differs from script to script.
_GPU_LABEL = r"(?:intel )?gpu models(?: and configuration)?(?: onboard| detected)?"
# People also write these by hand, so they alone do not mark the script's output.
_EVERYDAY_LABELS = {label for label in _LABELS if label.endswith(" version")} - {"libc version"} | {"os"}

_ANY_LABEL = "|".join([*_LABELS, _GPU_LABEL])
_FIELD = re.compile(rf"({_ANY_LABEL})(?: ?[:|]|(?<=information)) ?(.*)", re.IGNORECASE)
_INLINE_LABEL = re.compile(rf" (?=(?:{_ANY_LABEL}):|\* )", re.IGNORECASE)
_BOUNDARY = re.compile(r"```|~~~|</(?:details|pre)>|^[\s>]{0,20}#{1,6} [A-Za-z]", re.IGNORECASE)
_TAG = re.compile(
    r"</?(?:details|summary|pre|code|b|strong|i|em|p|div|span|ul|li|blockquote)\b[^<>]{0,200}>", re.IGNORECASE
)
_DEVICE = re.compile(r"DeviceProperties\(name=['\"‘’]([^'\"‘’]+)['\"‘’]", re.IGNORECASE)
_ABSENT = re.compile(r"n/a|none|unknown|could not", re.IGNORECASE)


@dataclass
class _Line:
    """A line of a report. Only the last can have been cut short."""

    text: str
    is_last: bool = True
    has_line_end: bool = True


_NO_LINE = _Line("")


@dataclass
class _Section:
    """Fields that follow each other in the script's order."""

    fields: dict[str, _Line] = field(default_factory=dict)
    gpu_lines: list[_Line] = field(default_factory=list)

    def __getitem__(self, label: str) -> _Line:
        return self.fields.get(label, _NO_LINE)


def read_collect_env(text: str) -> Reading:
    sections = list(_sections(text))
    printed = [each for each in sections if each.fields.keys() - _EVERYDAY_LABELS]
    sections = printed or [each for each in sections if _torch_version(each["pytorch version"])]
    if not sections:
        raise UsageError(
            "The report holds no output of collect_env.",
            "Ask for the output of `python -m torch.utils.collect_env`, and save it as a file.",
        )

    def lines(label: str) -> list[_Line]:
        return [section[label] for section in sections]

    version = _agreed("PyTorch version", map(_torch_version, lines("pytorch version")))
    commit = re.search(r"(?:[+.]git\.?|a0\+)([0-9a-f]{7,40})\b", version or "")
    devices = [_devices(section.gpu_lines) for section in sections]
    # A report that is cut short may have lost the list that the others' first GPU comes from.
    fullest = max(devices, key=lambda each: (len(each), any(each.values())))
    for each in devices:
        _agreed("GPU", [", ".join(fullest), None if each.keys() <= fullest.keys() else ", ".join(each)])
    gpu = next(iter(fullest), None)
    return Reading(
        report=Report(
            torch_version=version,
            commit=commit[1] if commit else None,
            os=_agreed("OS", map(_os, lines("os"))),
            python=_agreed("Python version", map(_python, lines("python version"))),
            gcc=_agreed("GCC version", map(_gcc, lines("gcc version"))),
            gpu=gpu,
            wsl=bool(_agreed("use of WSL", map(_wsl, lines("python platform")))),
        ),
        gpu_device_id=fullest[gpu] if gpu else None,
        gpus=list(fullest),
        sycl_version=_agreed("SYCL version", map(_sycl_version, lines("xpu used to build pytorch"))),
        debug=bool(_agreed("debug setting", map(_yes_or_no, lines("is debug build")))),
        cxx11_abi=_agreed("C++11 ABI", map(_yes_or_no, lines("pytorch cxx11 abi"))),
    )


def _agreed(what: str, values: Iterable[_Value | None]) -> _Value | None:
    known = [value for value in dict.fromkeys(values) if value is not None]
    if len(known) > 1:
        raise UsageError(
            f"The text holds several reports, which differ in the {what}: {known[0]} and {known[1]}.",
            "Keep only the report to reproduce.",
        )
    return known[0] if known else None


def _plain_lines(text: str) -> Iterator[_Line | None]:
    """The lines without their markup. None stands where a code block or a chapter starts or ends."""
    text = unicodedata.normalize("NFKC", html.unescape(text))
    for raw in re.sub(r"(?i)<br ?/?>|</summary>", "\n", text).splitlines(keepends=True):
        marked_up = clean_line(raw)
        line = re.sub(r"\*\*|`|\\(?=[^\w\s]|_)", "", _TAG.sub("", marked_up))
        line = " ".join(line.split()).lstrip(">|_ ").rstrip("|_ ")
        # Some web forms join all lines into one.
        pieces = _INLINE_LABEL.split(line)
        for piece in pieces if len(pieces) > 4 else [line]:
            piece = piece.lstrip("*•+- ").replace("__:", ":").replace(":__", ":")
            if piece and (_FIELD.match(piece) or not _BOUNDARY.search(marked_up)):
                whole = piece.removesuffix("...").rstrip()
                yield _Line(whole, has_line_end=whole == piece and raw.endswith(("\n", "\r")))
        if _BOUNDARY.search(marked_up) and not (_FIELD.match(line) and marked_up.startswith("```")):
            yield None


def _sections(text: str) -> Iterator[_Section]:
    section, position, in_gpu_list = _Section(), -1, False
    latest = _Line("")
    for line in _plain_lines(text):
        if line is None:
            yield section
            section, position, in_gpu_list, latest = _Section(), -1, False, _Line("")
            continue
        match = _FIELD.match(line.text)
        if match is None:
            in_gpu_list = in_gpu_list and bool(re.match(r"(?i)\[\d|intel|n/a|gpu \d", line.text))
            if in_gpu_list:
                latest.is_last, latest = False, line
                section.gpu_lines.append(line)
            elif any(label.startswith(line.text.lower()) for label in _LABELS):
                latest.is_last = False
            continue
        label, line.text = match[1].lower(), match[2].strip()
        in_gpu_list = label not in _LABELS
        if in_gpu_list:
            section.gpu_lines.append(line)
        else:
            if _LABELS.index(label) <= position:
                yield section
                section, latest = _Section(), _Line("")
            position = _LABELS.index(label)
        latest.is_last, latest = False, line
        section.fields[label] = line
    yield section


def _torch_version(line: _Line) -> str | None:
    version = line.text.lower().partition(" ")[0]
    if not re.fullmatch(r"\d+\.\d+[\w.+-]*", version):
        return None
    if not line.is_last or re.search(r"\+(?:xpu|cpu|cu\d{3}|cxx11\.abi|git[0-9a-f]{7,})$", version):
        return version
    return version if line.has_line_end and re.fullmatch(r"\d+\.\d+\.\d+(?:\.dev\d{8})?", version) else None


def _os(line: _Line) -> str | None:
    # The scripts append the architecture, or Windows' build number.
    name, appended = re.subn(r"(?i) ?\((?:x86_64|amd64|aarch64|arm64|ppc64le|s390x|10\.0\.[^()]*)\)$", "", line.text)
    is_whole = appended or not line.is_last
    is_windows_edition = line.has_line_end and re.search(r"(?i)Windows .*(?:Pro|Home|Enterprise|Education)$", name)
    return name if name and not _ABSENT.match(name) and (is_whole or is_windows_edition) else None


def _python(line: _Line) -> str | None:
    match = re.match(r"(\d+\.\d+(?:\.\d+)?)(?:(?:a|b|rc)\d+)?\+?( |$)", line.text)
    return match[1] if match and (match[2] or not line.is_last) else None


def _gcc(line: _Line) -> str | None:
    # The vendor's part, in brackets, has version numbers of its own.
    match = re.search(r"(?:^|\) )(\d+\.\d+\.\d+)", line.text)
    return match[1] if match else None


def _wsl(line: _Line) -> bool | None:
    if re.match(r"(?i)linux.*(?:microsoft|wsl)", line.text):
        return True
    return None if line.is_last else False


def _sycl_version(line: _Line) -> str | None:
    return line.text if re.fullmatch(r"\d{8}", line.text) else None


def _yes_or_no(line: _Line) -> bool | None:
    return {"true": True, "yes": True, "false": False, "no": False}.get(line.text.lower())


def _devices(lines: Iterable[_Line]) -> dict[str, str | None]:
    """Intel GPUs by name, with their PCI ids. Those that torch detected come first."""
    detected: dict[str, str | None] = {}
    onboard: dict[str, str | None] = {}
    for line in lines:
        # Ids are printed without their leading zero; the comma shows that this one is whole.
        number = re.search(r"(?i)(?:device_id=|\[)0x([0-9a-f]{3,4})[,\])]", line.text)
        device_id = number[1].upper().zfill(4) if number else None
        if name := _DEVICE.search(line.text):
            detected.setdefault(name[1], device_id)
        elif re.match(r"(?i)intel(?:\(R\)|®| corp| arc)", line.text):
            looks_whole = line.has_line_end and re.search(r"(?i)(?:Graphics|GPU|\]|Max \d{4}|Flex \d{3})$", line.text)
            if not line.is_last or (looks_whole and not line.text.lower().endswith("center gpu")):
                onboard.setdefault(line.text, device_id)
    return detected | {name: number for name, number in onboard.items() if name not in detected}
