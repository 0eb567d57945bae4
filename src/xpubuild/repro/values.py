"""Reads one fact from the text that a report gives for it. None stands for one that is absent or may be cut."""

import re

from xpubuild.repro.paste import Line

_ABSENT = r"(?i)n/a|none|unknown|could not|no response"
_WHOLE_ENDING = r"(?:\+(?:xpu|cpu|cu\d{3}|cxx11\.abi|(?:git)?[0-9a-f]{7,})|rc\d+)$"
_TORCH_VERSION = r"[12]\.\d{1,3}(?!\d)(?:\.\d{1,3}(?!\d))?(?:[a-z.+-][\w.+-]{0,70})?"
_SYSTEM = (
    r"(?i)ubuntu|debian|windows|\bwin ?1[01]|red hat|rhel|rocky|alma|centos|fedora|suse|sles|\barch\b|mint|nixos|pop!"
)


def torch_version(line: Line) -> str | None:
    version = line.text.lower().partition(" ")[0]
    if not re.fullmatch(_TORCH_VERSION, version):
        return None
    is_followed = " " in line.text or not line.is_last
    is_release_or_nightly = re.fullmatch(r"\d+\.\d+\.\d+(?:\.dev\d{8})?", version)
    if is_followed or re.search(_WHOLE_ENDING, version) or (is_release_or_nightly and not line.is_abridged):
        return version
    return None


def written_torch_version(line: Line) -> str | None:
    """People also write "v2.8", "release/2.8" and "nightly (2.9.0.dev20250730+xpu)"."""
    lead = r"(?:(?:py)?torch|nightly|stable|release|version|main|xpu|[ v=/(\['\"-])*"
    match = re.match(rf"{lead}(\d[\w.+-]*)(.?)", line.text.lower())
    if match is None:
        return None
    version = match[1].rstrip(".").removesuffix(".x")
    is_series = re.fullmatch(r"\d+\.\d+", version) and not line.is_abridged
    may_be_cut = line.is_last and not match[2] and not is_series
    return torch_version(Line(version, may_be_cut, line.is_abridged))


def commit_in_version(version: str) -> str | None:
    match = re.search(r"(?:[+.]git\.?|a0\+)([0-9a-f]{7,40})\b", version)
    if match is None:
        return None
    return match[1]


def commit(line: Line) -> str | None:
    for digits in re.findall(r"(?<![\w.+])[0-9a-f]{7,40}(?!\w|\.\w)", line.text.lower()):
        # Neither a date, nor a word such as "defaced", nor the number of a CI run.
        is_number = digits.isdigit() and len(digits) != 7
        if not is_number and not digits.isalpha():
            return str(digits)
    return None


def os(line: Line) -> str | None:
    # The scripts append the architecture, or Windows' build number.
    name = re.sub(r"(?i) ?\((?:x86_64|amd64|aarch64|arm64|ppc64le|s390x|10\.0\.[^()]*)\)$", "", line.text)
    if not name or re.match(_ABSENT, name):
        return None
    had_appendix = name != line.text
    has_known_ending = re.search(r"(?i)(?:Windows .*(?:Pro|Home|Enterprise|Education)| LTS)$", name)
    if not line.is_last or had_appendix or (has_known_ending and not line.is_abridged):
        return name
    return None


def written_os(line: Line) -> str | None:
    # /etc/issue ends in two escapes for the terminal.
    name = line.text.removesuffix(r"\n \l").strip("\"'. ")
    is_pythons_platform = re.match(r"(?:Linux|Windows)-\d|\d+\.\d+\.\d+-", name)
    if is_pythons_platform or len(name) > 100 or not re.search(_SYSTEM, name):
        return None
    return os(Line(name, is_last=line.is_abridged))


def python(line: Line) -> str | None:
    match = re.match(r"(\d\.\d{1,2}(?:\.\d{1,2})?)(?:(?:a|b|rc)\d+)?\+?( |$)", line.text)
    if match is None:
        return None
    version, space_after = match.groups()
    if line.is_last and not space_after:
        return None
    return version


def written_python(line: Line) -> str | None:
    match = re.match(r"(?i)(?:c?python ?|[v'\"])?(3\.\d{1,2}(?:\.\d{1,2})?)(?!\d)", line.text)
    if match is None or line.is_abridged:
        return None
    return match[1]


def gcc(line: Line) -> str | None:
    # The vendor's part, in brackets, has version numbers of its own.
    match = re.search(r"(?:^|\) )(\d+\.\d+\.\d+)", line.text)
    if match is None:
        return None
    return match[1]


def written_gcc(line: Line) -> str | None:
    if match := re.fullmatch(r"(?i)(?:gcc[ -]?)?(\d{1,2}(?:\.\d){0,2})", line.text):
        return match[1]
    return gcc(line)


def wsl(line: Line) -> bool | None:
    if re.match(r"(?i)linux.*(?:microsoft|wsl)", line.text):
        return True
    if line.is_last:
        return None
    return False


def sycl_version(line: Line) -> str | None:
    """Turns 20250101 into 2025.1.1."""
    match = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", line.text)
    if match is None:
        return None
    return ".".join(str(int(part)) for part in match.groups())


def oneapi_version(line: Line) -> str | None:
    match = re.search(r"(?<![\d.])20[2-9]\d\.\d(?:\.\d)?(?!\d)", line.text)
    if match is None:
        return None
    return match[0]


def version_or_commit(line: Line) -> str | None:
    if match := re.search(r"(?<![\w.])v?(\d{1,2}\.\d{1,2}(?!\d)[\w.+]{0,60})", line.text):
        return match[1].rstrip(".").removesuffix(".x")
    return commit(line)


def yes_or_no(line: Line) -> bool | None:
    return {"true": True, "yes": True, "false": False, "no": False}.get(line.text.lower())
