"""Reads the output of PyTorch's or IPEX's collect_env script out of a bug report."""

import html
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from xpubuild.errors import UsageError
from xpubuild.explain.logtext import clean_line

_Value = TypeVar("_Value")
# The names of GPUs, each with its PCI id if the report gives it.
_Devices = dict[str, str | None]


class CollectedEnv(msgspec.Struct):
    """The facts that `repro` shows. None stands for one that the report lacks, or that may be cut short."""

    torch_version: str | None = None
    commit: str | None = None
    os: str | None = None
    python: str | None = None
    gcc: str | None = None
    gpu: str | None = None
    wsl: bool = False


class Reading(msgspec.Struct):
    """All that was read: the facts that are shown, and further ones that help to derive the build."""

    report: CollectedEnv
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
# A list of GPUs follows one of these labels. Their place in the order differs from script to script.
_GPU_LABEL = r"(?:intel )?gpu models(?: and configuration)?(?: onboard| detected)?"
# People also write these by hand, so they alone do not mark the script's output.
_VERSION_LABELS = {label for label in _LABELS if label.endswith(" version")}
_EVERYDAY_LABELS = {"os"} | (_VERSION_LABELS - {"libc version"})

_ANY_LABEL = "|".join([*_LABELS, _GPU_LABEL])
_FIELD = re.compile(rf"({_ANY_LABEL})(?: ?[:|]|(?<=information)) ?(.*)", re.IGNORECASE)
_INLINE_LABEL = re.compile(rf" (?=(?:{_ANY_LABEL}):|\* )", re.IGNORECASE)
_BOUNDARY = re.compile(r"```|~~~|</(?:details|pre)>|^[\s>]{0,20}#{1,6} [A-Za-z]", re.IGNORECASE)
_TAG = re.compile(
    r"</?(?:details|summary|pre|code|b|strong|i|em|p|div|span|ul|li|blockquote)\b[^<>]{0,200}>", re.IGNORECASE
)
_DEVICE = re.compile(r"DeviceProperties\(name=['\"‘’]([^'\"‘’]+)['\"‘’]", re.IGNORECASE)
_ABSENT = re.compile(r"n/a|none|unknown|could not", re.IGNORECASE)
_GPU_LIST_ITEM = re.compile(r"\[\d|intel|n/a|gpu \d", re.IGNORECASE)
# A line that falls into more pieces than this at its labels is a whole report, and no sentence that mentions some.
_MOST_PIECES_IN_A_LINE = 4


@dataclass
class _Line:
    """A line of a report. Only the last can have been cut short."""

    text: str
    is_last: bool = True
    # It ended in "...", which `text` leaves out.
    is_abridged: bool = False


@dataclass
class _Section:
    """Fields that follow each other in the script's order."""

    fields: dict[str, _Line] = field(default_factory=dict)
    gpu_lines: list[_Line] = field(default_factory=list)

    def __getitem__(self, label: str) -> _Line:
        return self.fields.get(label, _Line(""))


def read_collect_env(text: str) -> Reading:
    sections = _report_sections(text)

    def agreed(what: str, label: str, parse: Callable[[_Line], _Value | None]) -> _Value | None:
        return _agreed(what, [parse(section[label]) for section in sections])

    version = agreed("PyTorch version", "pytorch version", _torch_version)
    devices = _agreed_devices(sections)
    gpu, device_id = next(iter(devices.items()), (None, None))
    return Reading(
        report=CollectedEnv(
            torch_version=version,
            commit=_commit(version or ""),
            os=agreed("OS", "os", _os),
            python=agreed("Python version", "python version", _python),
            gcc=agreed("GCC version", "gcc version", _gcc),
            gpu=gpu,
            wsl=bool(agreed("use of WSL", "python platform", _wsl)),
        ),
        gpu_device_id=device_id,
        gpus=list(devices),
        sycl_version=agreed("SYCL version", "xpu used to build pytorch", _sycl_version),
        debug=bool(agreed("debug setting", "is debug build", _yes_or_no)),
        cxx11_abi=agreed("C++11 ABI", "pytorch cxx11 abi", _yes_or_no),
    )


def _report_sections(text: str) -> list[_Section]:
    """The sections that a script printed, or else those in which someone wrote a PyTorch version by hand."""
    sections = _SectionReader().read(text)
    printed = [section for section in sections if section.fields.keys() - _EVERYDAY_LABELS]
    if printed:
        return printed
    handwritten = [section for section in sections if _torch_version(section["pytorch version"])]
    if handwritten:
        return handwritten
    raise UsageError(
        "The report holds no output of collect_env.",
        "Ask for the output of `python -m torch.utils.collect_env`, and save it as a file.",
    )


def _agreed(what: str, values: Iterable[_Value | None]) -> _Value | None:
    """The one value that the sections give. Those that give None do not count."""
    known = [value for value in dict.fromkeys(values) if value is not None]
    if len(known) > 1:
        raise _disagreement(what, known[0], known[1])
    if known:
        return known[0]
    return None


def _agreed_devices(sections: list[_Section]) -> _Devices:
    """The fullest list of GPUs. A section that was cut short may have only a part of it, but no other GPU."""
    lists = [_devices(section.gpu_lines) for section in sections]
    fullest = max(lists, key=lambda devices: (len(devices), any(devices.values())))
    for devices in lists:
        if devices.keys() - fullest.keys():
            raise _disagreement("GPU", ", ".join(fullest), ", ".join(devices))
    return fullest


def _disagreement(what: str, one: object, other: object) -> UsageError:
    return UsageError(
        f"The text holds several reports, which differ in the {what}: {one} and {other}.",
        "Keep only the report to reproduce.",
    )


def _plain_lines(text: str) -> Iterator[_Line | None]:
    """The lines without their markup. None stands where a code block or a chapter starts or ends."""
    text = unicodedata.normalize("NFKC", html.unescape(text))
    text = re.sub(r"(?i)<br ?/?>|</summary>", "\n", text)
    for raw in text.splitlines():
        marked_up = clean_line(raw)
        line = _without_markup(marked_up)
        is_boundary = _BOUNDARY.search(marked_up) is not None
        for piece in _pieces(line):
            if not is_boundary or _FIELD.match(piece):
                yield _Line(piece.removesuffix("...").rstrip(), is_abridged=piece.endswith("..."))
        # In "```PyTorch version: 2.5.1", the fence opens the block that the field belongs to.
        opens_with_field = marked_up.startswith("```") and _FIELD.match(line)
        if is_boundary and not opens_with_field:
            yield None


def _without_markup(line: str) -> str:
    """Drops HTML tags, and Markdown's emphasis, backticks, escapes, quote marks and table borders."""
    line = _TAG.sub("", line)
    line = re.sub(r"\*\*|`|\\(?=[^\w\s]|_)", "", line)
    line = " ".join(line.split())
    return line.lstrip(">|_ ").rstrip("|_ ")


def _pieces(line: str) -> Iterator[str]:
    """The line without its bullet. If a web form has joined all lines into this one, each of those."""
    pieces = _INLINE_LABEL.split(line)
    if len(pieces) <= _MOST_PIECES_IN_A_LINE:
        pieces = [line]
    for piece in pieces:
        plain = piece.lstrip("*•+- ").replace("__:", ":").replace(":__", ":")
        if plain:
            yield plain


class _SectionReader:
    """Sorts lines into sections. A new one starts at a boundary, and where a label is out of the script's order."""

    def __init__(self) -> None:
        self._sections: list[_Section] = []
        self._start_section()

    def read(self, text: str) -> list[_Section]:
        for line in _plain_lines(text):
            if line is None:
                self._start_section()
            elif match := _FIELD.match(line.text):
                line.text = match[2].strip()
                self._add_field(match[1].lower(), line)
            else:
                self._add_unlabelled(line)
        return self._sections

    def _start_section(self) -> None:
        self._section = _Section()
        self._sections.append(self._section)
        self._position = -1
        self._in_gpu_list = False
        self._last_line = _Line("")

    def _add_field(self, label: str, value: _Line) -> None:
        if label in _LABELS:
            position = _LABELS.index(label)
            if position <= self._position:
                self._start_section()
            self._position = position
            self._in_gpu_list = False
        else:
            self._in_gpu_list = True
            self._section.gpu_lines.append(value)
        self._section.fields[label] = value
        self._make_last(value)

    def _add_unlabelled(self, line: _Line) -> None:
        if self._in_gpu_list and _GPU_LIST_ITEM.match(line.text):
            self._section.gpu_lines.append(line)
            self._make_last(line)
            return
        self._in_gpu_list = False
        # If the report was cut in the middle of a label, the line before that is whole.
        if any(label.startswith(line.text.lower()) for label in _LABELS):
            self._last_line.is_last = False

    def _make_last(self, line: _Line) -> None:
        self._last_line.is_last = False
        self._last_line = line


def _torch_version(line: _Line) -> str | None:
    version = line.text.lower().partition(" ")[0]
    if not re.fullmatch(r"\d+\.\d+[\w.+-]*", version):
        return None
    has_known_ending = re.search(r"\+(?:xpu|cpu|cu\d{3}|cxx11\.abi|git[0-9a-f]{7,})$", version)
    is_release_or_nightly = re.fullmatch(r"\d+\.\d+\.\d+(?:\.dev\d{8})?", version)
    if not line.is_last or has_known_ending or (is_release_or_nightly and not line.is_abridged):
        return version
    return None


def _commit(version: str) -> str | None:
    match = re.search(r"(?:[+.]git\.?|a0\+)([0-9a-f]{7,40})\b", version)
    if match is None:
        return None
    return match[1]


def _os(line: _Line) -> str | None:
    # The scripts append the architecture, or Windows' build number.
    name = re.sub(r"(?i) ?\((?:x86_64|amd64|aarch64|arm64|ppc64le|s390x|10\.0\.[^()]*)\)$", "", line.text)
    if not name or _ABSENT.match(name):
        return None
    had_appendix = name != line.text
    is_windows_edition = re.search(r"(?i)Windows .*(?:Pro|Home|Enterprise|Education)$", name)
    if not line.is_last or had_appendix or (is_windows_edition and not line.is_abridged):
        return name
    return None


def _python(line: _Line) -> str | None:
    match = re.match(r"(\d+\.\d+(?:\.\d+)?)(?:(?:a|b|rc)\d+)?\+?( |$)", line.text)
    if match is None:
        return None
    version, space_after = match.groups()
    if line.is_last and not space_after:
        return None
    return version


def _gcc(line: _Line) -> str | None:
    # The vendor's part, in brackets, has version numbers of its own.
    match = re.search(r"(?:^|\) )(\d+\.\d+\.\d+)", line.text)
    if match is None:
        return None
    return match[1]


def _wsl(line: _Line) -> bool | None:
    if re.match(r"(?i)linux.*(?:microsoft|wsl)", line.text):
        return True
    if line.is_last:
        return None
    return False


def _sycl_version(line: _Line) -> str | None:
    if re.fullmatch(r"\d{8}", line.text):
        return line.text
    return None


def _yes_or_no(line: _Line) -> bool | None:
    return {"true": True, "yes": True, "false": False, "no": False}.get(line.text.lower())


def _devices(lines: Iterable[_Line]) -> _Devices:
    """The Intel GPUs in these lines. Those that torch detected come before those that are only on board."""
    detected: _Devices = {}
    onboard: _Devices = {}
    for line in lines:
        if properties := _DEVICE.search(line.text):
            detected.setdefault(properties[1], _device_id(line))
        elif _is_whole_gpu_name(line):
            onboard.setdefault(line.text, _device_id(line))
    for name, device_id in onboard.items():
        detected.setdefault(name, device_id)
    return detected


def _device_id(line: _Line) -> str | None:
    # Ids are printed without their leading zero, so only the comma or bracket after one shows that it is whole.
    match = re.search(r"(?i)(?:device_id=|\[)0x([0-9a-f]{3,4})[,\])]", line.text)
    if match is None:
        return None
    return match[1].upper().zfill(4)


def _is_whole_gpu_name(line: _Line) -> bool:
    if not re.match(r"(?i)intel(?:\(R\)|®| corp| arc)", line.text):
        return False
    if not line.is_last:
        return True
    # "Data Center GPU" is only the start of a name.
    if line.is_abridged or line.text.lower().endswith("center gpu"):
        return False
    return re.search(r"(?i)(?:Graphics|GPU|\]|Max \d{4}|Flex \d{3})$", line.text) is not None
