"""Reads the output of the collect_env scripts of PyTorch, IPEX and vLLM."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

import msgspec

from xpubuild.errors import UsageError
from xpubuild.repro import values
from xpubuild.repro.devices import Devices, listed_by_script
from xpubuild.repro.paste import Line, Lines

_Value = TypeVar("_Value")


class CollectedEnv(msgspec.Struct):
    """The facts that `repro` shows. None stands for one that the report lacks, or that may be cut short."""

    torch_version: str | None = None
    commit: str | None = None
    os: str | None = None
    python: str | None = None
    gcc: str | None = None
    gpu: str | None = None
    wsl: bool = False


class ScriptOutput(msgspec.Struct):
    is_present: bool
    # The script could not import torch, as after a build that failed.
    lacks_torch: bool
    report: CollectedEnv
    gpus: Devices
    # The version that torch was built with.
    oneapi: str | None
    debug: bool
    cxx11_abi: bool | None
    # The lines at which the output may have been cut short.
    last_lines: list[Line]


# In the order in which PyTorch's script prints them. vLLM's prints runs of them, each of which becomes a section.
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
    "xpu runtime version",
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
_FIELD = rf"(?i)({_ANY_LABEL})(?: ?[:|]|(?<=information)) ?(.*)"
_GPU_LIST_ITEM = r"(?i)\[\d|intel(?:\(R\)| corp| arc)|n/a|gpu \d"
# Where a line of the output starts, in a text that has lost its line breaks.
JOINTS = rf"(?i) (?=(?:{_ANY_LABEL}) {{0,30}}:|\* |\[(?:pip3?|conda)\] |GPU \d+: |={{20}}|--[A-Z])"


class _Section(msgspec.Struct):
    """Fields that follow each other in the script's order."""

    fields: dict[str, Line] = {}
    gpu_lines: list[Line] = []
    # The last line, unless what follows shows that it is whole.
    open_line: Line | None = None

    def __getitem__(self, label: str) -> Line:
        return self.fields.get(label, Line(""))


def read_script_output(lines: Lines, chosen: str = "") -> ScriptOutput:
    """Of outputs for several versions of PyTorch, those for the `chosen` one count."""
    sections = [section for section in _SectionReader().read(lines) if section.fields.keys() - _EVERYDAY_LABELS]
    versions = [values.torch_version(section["pytorch version"]) for section in sections]
    if chosen in versions:
        sections = [section for section, its in zip(sections, versions, strict=True) if its in (chosen, None)]
    version = chosen or only_version(list(dict.fromkeys(filter(None, versions))))

    def agreed(what: str, label: str, parse: Callable[[Line], _Value | None]) -> _Value | None:
        return _agreed(what, [parse(section[label]) for section in sections])

    gpus = _agreed_devices(sections)
    return ScriptOutput(
        is_present=bool(sections),
        lacks_torch=any(section["pytorch version"].text.upper() == "N/A" for section in sections),
        report=CollectedEnv(
            torch_version=version,
            os=agreed("OS", "os", values.os),
            python=agreed("Python version", "python version", values.python),
            gcc=agreed("GCC version", "gcc version", values.gcc),
            wsl=bool(agreed("use of WSL", "python platform", values.wsl)),
        ),
        gpus=gpus,
        oneapi=agreed("SYCL version", "xpu used to build pytorch", values.sycl_version)
        or agreed("SYCL version", "xpu runtime version", values.sycl_version),
        debug=bool(agreed("debug setting", "is debug build", values.yes_or_no)),
        cxx11_abi=agreed("C++11 ABI", "pytorch cxx11 abi", values.yes_or_no),
        last_lines=[section.open_line for section in sections if section.open_line],
    )


def only_version(versions: list[str]) -> str | None:
    if len(versions) > 1:
        raise UsageError(
            f"The report names several versions of PyTorch: {', '.join(versions)}.",
            f"Choose one, as with --torch {versions[0]}.",
        )
    return next(iter(versions), None)


def _agreed(what: str, found: Iterable[_Value | None]) -> _Value | None:
    """The one value that the sections give. Those that give None do not count."""
    known = [value for value in dict.fromkeys(found) if value is not None]
    if len(known) > 1:
        raise _disagreement(what, known[0], known[1])
    if known:
        return known[0]
    return None


def _agreed_devices(sections: list[_Section]) -> Devices:
    """The fullest list of GPUs. A section that was cut short may have only a part of it, but no other GPU."""
    lists = [listed_by_script(section.gpu_lines) for section in sections]
    fullest = max(lists, key=lambda devices: (len(devices), any(devices.values())), default={})
    for devices in lists:
        if devices.keys() - fullest.keys():
            raise _disagreement("GPU", ", ".join(fullest), ", ".join(devices))
    return fullest


def _disagreement(what: str, one: object, other: object) -> UsageError:
    return UsageError(
        f"The text holds several reports, which differ in the {what}: {one} and {other}.",
        "Keep only the report to reproduce.",
    )


class _SectionReader:
    """Sorts lines into sections. A new one starts at a boundary, and where a label is out of the script's order."""

    def __init__(self) -> None:
        self._sections: list[_Section] = []
        self._start_section()

    def read(self, lines: Lines) -> list[_Section]:
        for line in lines:
            if line is None:
                self._start_section()
            elif match := re.match(_FIELD, line.text):
                self._add_field(match[1].lower(), line, match[2])
            else:
                self._add_unlabelled(line)
        return self._sections

    def _start_section(self) -> None:
        self._section = _Section()
        self._sections.append(self._section)
        self._position = -1
        self._in_gpu_list = False
        self._last_value = Line("")

    def _add_field(self, label: str, line: Line, text: str) -> None:
        if label in _LABELS:
            position = _LABELS.index(label)
            if position <= self._position:
                self._start_section()
            self._position = position
        value = self._open(line, text)
        self._section.fields[label] = value
        self._in_gpu_list = label not in _LABELS
        if self._in_gpu_list:
            self._section.gpu_lines.append(value)

    def _add_unlabelled(self, line: Line) -> None:
        if self._in_gpu_list and re.match(_GPU_LIST_ITEM, line.text):
            self._section.gpu_lines.append(self._open(line, line.text))
            return
        self._in_gpu_list = False
        # If the report was cut in the middle of a label, the line before that is whole.
        is_cut_label = any(label.startswith(line.text.lower()) for label in _LABELS)
        is_more_output = re.match(r"={20}|[\w ()]{1,40}:(?: |$)|\[(?:pip|conda)", line.text)
        if is_cut_label or (is_more_output and not self._last_value.is_abridged):
            self._close()

    def _open(self, line: Line, text: str) -> Line:
        """The value in a line, which counts as the last until more of the output follows."""
        self._close()
        self._section.open_line = line
        self._last_value = Line(text.strip(), is_abridged=line.is_abridged)
        return self._last_value

    def _close(self) -> None:
        self._last_value.is_last = False
        self._section.open_line = None
