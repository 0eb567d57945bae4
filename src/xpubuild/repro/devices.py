"""Finds the Intel GPUs that a report names, and the recipes' entry for each."""

import re
from collections.abc import Iterable

from xpubuild.config import recipes
from xpubuild.config.schema import Gpu
from xpubuild.repro.paste import Line
from xpubuild.resolve.gpu_names import gpu_by_id, gpu_by_product

# The names of GPUs, each with its PCI id if the report gives it.
Devices = dict[str, str | None]

_PROPERTIES = r"(?i)DeviceProperties\(name=['\"‘’]([^'\"‘’]+)['\"‘’]"
_PRINTED_NAMES = (
    _PROPERTIES,
    # ComfyUI.
    r"\bxpu:\d+ (Intel\(R\) [^:]+?)(?: :.*)?$",
    # sycl-ls, for Level Zero and for OpenCL.
    r"^\[\w+:gpu[^,]*, (Intel\(R\) .+?) (?:\d+\.\d+(?:\.\d+)?|OpenCL \d\.\d NEO) \[",
)
_LSPCI = r"(?:VGA compatible|Display) controller(?: \[\w+\])?: (Intel Corporation .+?)(?: \(rev \w+\))?$"
_NAME_IN_A_SENTENCE = r"(?i)\b(?:Arc(?:\(TM\))? (?:Pro )?[AB]\d{2,3}M?|Max 1\d[05]0|Flex 1[47]0)\b"


def listed_by_script(lines: Iterable[Line]) -> Devices:
    """The GPUs in collect_env's lists. Those that torch detected come before those that are only on board."""
    detected: Devices = {}
    onboard: Devices = {}
    for line in lines:
        name = line.part(re.sub(r"(?i)^GPU \d+ ?: ?| #.*", "", line.text))
        if properties := re.search(_PROPERTIES, line.text):
            detected.setdefault(properties[1], _device_id(line.text))
        elif _is_whole_name(name):
            onboard.setdefault(name.text, _device_id(line.text))
    for text, device_id in onboard.items():
        detected.setdefault(text, device_id)
    return detected


def named_elsewhere(lines: list[Line], labelled: list[Line]) -> Devices:
    """The GPUs in the output of other programs, and in the `labelled` values. What a driver printed comes first."""
    devices: Devices = {}
    for name, line in [*_found(_PRINTED_NAMES, lines), *_written(labelled), *_found([_LSPCI], lines)]:
        devices[name] = devices.get(name) or _device_id(line.text)
    # xpu-smi and clinfo give the id a line of its own, which is clear only if there is one GPU.
    if len(devices) == 1 and not any(devices.values()):
        ids = {found[1].upper() for line in lines if (found := re.search(r"Device ID:? 0x(\w{4})\b", line.text))}
        if len(ids) == 1:
            return dict.fromkeys(devices, ids.pop())
    return devices


def named_in_sentences(lines: list[Line]) -> Devices:
    return dict.fromkeys(name for line in lines for name in re.findall(_NAME_IN_A_SENTENCE, line.text))


def known_gpus(devices: Devices) -> list[Gpu]:
    """Those that the recipes know. A PCI id says more than a name."""
    found = (gpu_by_id(device_id or "") or _gpu_by_name(name) for name, device_id in devices.items())
    return list({gpu.family: gpu for gpu in found if gpu and not gpu.is_too_old}.values())


def disagreements(devices: Devices) -> list[str]:
    """A sentence for each GPU whose name and PCI id are those of different chips."""
    return [
        f"{name} is {named.family} by its name, but its PCI id {device_id} is that of {numbered.family}. The id counts."
        for name, device_id in devices.items()
        if (named := _gpu_by_name(name))
        and (numbered := gpu_by_id(device_id or ""))
        and named.family != numbered.family
    ]


def _found(patterns: Iterable[str], lines: list[Line]) -> list[tuple[str, Line]]:
    candidates = [line for line in lines if "Intel" in line.text]
    return [(found[1], line) for pattern in patterns for line in candidates if (found := re.search(pattern, line.text))]


def _written(values: list[Line]) -> list[tuple[str, Line]]:
    names = []
    for value in values:
        name = re.sub(r"(?i)^xpu:\d+ ", "", value.text).strip("\"'. ")
        is_other_device = re.search(r"(?i)nvidia|geforce|radeon|\bamd\b|opencl|Properties\(", name)
        if value.is_abridged or is_other_device or len(name) > 100:
            continue
        if re.search(r"(?i)\b(?:intel\b.*\b(?:graphics|gpu)|arc|iris)\b", name) or _gpu_by_name(name):
            names.append((name, value))
    return names


def _gpu_by_name(name: str) -> Gpu | None:
    """People write a product or a code name among other words: "2x Arc B580", "PVC1100"."""
    if gpu := gpu_by_product(name):
        return gpu
    words = re.findall(r"\b(?:[ab]\d+|dg2|(?:max|flex) ?\d+|[a-z]+ ?lake|[a-z]+)", name.lower())
    for word in words:
        if word != "max" and (gpu := gpu_by_product(word) or _gpu_by_code_name(word)):
            return gpu
    return None


def _gpu_by_code_name(word: str) -> Gpu | None:
    gpus = recipes.gpus().gpus
    exact = [gpu for gpu in gpus if word in gpu.targets]
    # "lnl" is enough for lnl-m, but "arl" could be one of two.
    fitting = exact or [gpu for gpu in gpus if gpu.targets[0].startswith(f"{word}-")]
    if len(fitting) == 1:
        return fitting[0]
    return None


def _device_id(text: str) -> str | None:
    # torch prints ids without their leading zero, so only the comma or bracket after one shows that it is whole.
    match = re.search(
        r"(?i)(?:device_id=|\[)0x([0-9a-f]{3,4})[,\])]|(?:\b8086:|Corporation Device )([0-9a-f]{4})", text
    )
    if match is None:
        return None
    return (match[1] or match[2]).upper().zfill(4)


def _is_whole_name(line: Line) -> bool:
    if not re.match(r"(?i)intel(?:\(R\)| corp| arc)", line.text):
        return False
    if not line.is_last:
        return True
    # "Data Center GPU" is only the start of a name.
    if line.is_abridged or line.text.lower().endswith("center gpu"):
        return False
    return re.search(r"(?i)(?:Graphics|GPU|\]|GB\)|Max \d{4}|Flex \d{3})$", line.text) is not None
