"""Puts together what a whole bug report says. collect_env's output counts first, and the rest fills its gaps."""

import re
from collections.abc import Callable

import msgspec

from xpubuild.errors import UsageError
from xpubuild.repro import collect_env, devices, values
from xpubuild.repro.collect_env import CollectedEnv, ScriptOutput
from xpubuild.repro.devices import Devices
from xpubuild.repro.drivers import DriverPart, reporters_driver
from xpubuild.repro.mentions import mentions_in, vocabulary
from xpubuild.repro.paste import Line, plain_lines

_Parser = Callable[[Line], str | None]
_MOST_CHOICES = 10

# The suffix shows that this is a build which someone had, and not just a release that they speak of.
_TORCH_IN_A_SENTENCE = r"(?i)(?<![\w-])(?:py)?torch(?: version)?(?: is)?[ =:(v-]{1,4}(\d[\w.]*(?:\+|%2B)[\w.]*\w)"
_TORCH_IN_A_COMMAND = r"\bpip3? install .{0,200}?(?<![\w-])torch==(\d[\w.+]*\w)"
_ABOUT_ANOTHER_INSTALL = r"(?i)requires|depends on|uninstall|no matching|could not find|existing install"
_SYSTEM_IN_A_SENTENCE = r"(?i)\b(?:Ubuntu \d\d\.(?:04|10)(?:\.\d)?|Windows 1[01]|Debian 1\d|Fedora \d\d)\b"
_COMPILERS_BANNER = r"oneAPI DPC\+\+/C\+\+ Compiler (?:for .{1,60} Version )?(20[\d.]+)"


class Stack(msgspec.Struct):
    """The reporter's versions of what goes with PyTorch. A companion's may be a commit."""

    xpu_ops_commit: str | None = None
    oneapi: str | None = None
    triton: str | None = None
    vision: str | None = None
    audio: str | None = None
    ipex: str | None = None


class Reading(msgspec.Struct):
    """All that was read: the facts that are shown, and further ones that help to derive the build."""

    report: CollectedEnv
    stack: Stack
    driver: list[DriverPart]
    gpus: Devices
    # False if `stack.oneapi` was only installed, so that an official wheel may have been built with another.
    oneapi_is_torchs: bool
    # The system that traces point to, in a report that names none.
    likely_os: str | None
    lacks_torch: bool
    debug: bool
    cxx11_abi: bool | None
    # A sentence for each choice that the reader had to make.
    assumptions: list[str]


def read_report(text: str, chosen: str = "") -> Reading:
    """`chosen` is a version of PyTorch that counts in place of any that the report names."""
    if chosen and not values.torch_version(Line(chosen, is_last=False)):
        raise UsageError(f"--torch cannot be `{chosen}`.", "Give a version of PyTorch, such as 2.8.0.")
    lines = plain_lines(text, collect_env.JOINTS)
    script = collect_env.read_script_output(lines, chosen.lower())
    reading = _Reader([line for line in lines if line], script).read()
    if not script.is_present and reading.report == CollectedEnv() and reading.stack == Stack():
        raise UsageError(
            "The report holds no output of collect_env, no list of packages, and no version that `repro` knows.",
            "Ask for the output of `python -m torch.utils.collect_env`, and save it as a file.",
        )
    return reading


class _Reader:
    def __init__(self, lines: list[Line], script: ScriptOutput) -> None:
        self._script = script
        self._all_lines = lines
        doubtful = set(map(id, self._script.last_lines))
        self._lines = [line for line in self._all_lines if id(line) not in doubtful]
        self._mentions = mentions_in(self._lines)
        # Beside a script's output, a sentence is more likely to be about some other machine.
        self._sentences = [] if self._script.is_present else self._lines
        self._assumptions: list[str] = []

    def read(self) -> Reading:
        script = self._script
        gpus = script.gpus or self._gpus()
        report = self._report(gpus)
        torchs_oneapi = script.oneapi or self._one("SYCL runtime", "sycl_runtime", values.oneapi_version)
        return Reading(
            report=report,
            stack=self._stack(torchs_oneapi),
            driver=reporters_driver(self._all_lines, self._mentions),
            gpus=gpus,
            oneapi_is_torchs=torchs_oneapi is not None,
            likely_os=None if report.os else self._likely_os(),
            lacks_torch=script.lacks_torch,
            debug=script.debug,
            cxx11_abi=script.cxx11_abi,
            assumptions=self._assumptions,
        )

    def _report(self, gpus: Devices) -> CollectedEnv:
        printed = self._script.report
        version = printed.torch_version or self._torch_version()
        return CollectedEnv(
            torch_version=version,
            commit=self._commit(version or ""),
            os=printed.os or self._os(),
            python=printed.python or self._one("Python", "python", values.written_python),
            gcc=printed.gcc or self._one("gcc", "gcc", values.written_gcc),
            gpu=next(iter(gpus), None),
            wsl=printed.wsl or self._wsl(),
        )

    def _stack(self, torchs_oneapi: str | None) -> Stack:
        return Stack(
            xpu_ops_commit=_only("commit of torch-xpu-ops", self._values("xpu_ops_commit", values.commit)),
            oneapi=torchs_oneapi or self._installed_oneapi(),
            triton=self._one("Triton", "triton", values.version_or_commit),
            vision=self._one("torchvision", "vision", values.version_or_commit),
            audio=self._one("torchaudio", "audio", values.version_or_commit),
            ipex=self._one("IPEX", "ipex", values.version_or_commit),
        )

    def _torch_version(self) -> str | None:
        # conda's rows may be of another environment than the one that ran the script.
        pips_rows = mentions_in([line for line in self._lines if line.text.startswith("[pip")])["torch"]
        if pips_rows:
            versions = _fullest([values.torch_version(row.value) for row in pips_rows])
        else:
            versions = self._values("torch", values.written_torch_version)
        if versions and self._script.is_present:
            self._assumptions.append(
                "collect_env gives no PyTorch version, so it is taken from the rest of the report."
            )
        if not versions and (versions := self._torch_versions_in_sentences()):
            self._assumptions.append("The PyTorch version is taken from a sentence or a command, as no list gives it.")
        return collect_env.only_version(versions)

    def _torch_versions_in_sentences(self) -> list[str]:
        lines = [line for line in self._sentences if not re.search(_ABOUT_ANOTHER_INSTALL, line.text)]
        found = _search(_TORCH_IN_A_SENTENCE, lines) or _search(_TORCH_IN_A_COMMAND, lines)
        # In the name of a wheel's file, the plus sign may be escaped.
        versions = [Line(version.replace("%2B", "+"), is_last=False) for version in found]
        return _fullest([values.torch_version(version) for version in versions])

    def _commit(self, version: str) -> str | None:
        own = values.commit_in_version(version)
        named = _fullest([*self._values("commit", values.commit), *self._values("torch", values.commit)])
        is_printed = self._script.report.torch_version is not None
        is_release = re.fullmatch(r"[\d.]+(?:\+.*)?", version)
        if not is_printed or not (own or is_release):
            agreed = _only("PyTorch commit", _fullest([own, *named]))
            return own or agreed
        if others := [commit for commit in named if not (own and _agree(commit, own))]:
            self._assumptions.append(
                f"The report also names PyTorch commit {others[0]}; collect_env's version is built."
            )
        return own

    def _os(self) -> str | None:
        names = self._values("os", values.written_os) or self._values("platform", values.written_os)
        return self._first_of("system", names or _fullest(_search(_SYSTEM_IN_A_SENTENCE, self._sentences)))

    def _wsl(self) -> bool:
        systems = [mention.value for mention in self._mentions["os"] + self._mentions["platform"]]
        return bool(_search(r"(?i)\bwsl|-microsoft", systems) or _search("microsoft-standard", self._sentences))

    def _gpus(self) -> Devices:
        labelled = [mention.value for mention in self._mentions["gpu"]]
        return devices.named_elsewhere(self._lines, labelled) or devices.named_in_sentences(self._sentences)

    def _installed_oneapi(self) -> str | None:
        banners = [values.oneapi_version(Line(found)) for found in _search(_COMPILERS_BANNER, self._lines)]
        return self._first_of("oneAPI", _fullest([*banners, *self._values("oneapi", values.oneapi_version)]))

    def _likely_os(self) -> str | None:
        text = "\n".join(line.text for line in self._all_lines)
        traces = vocabulary().traces
        return next((system for trace, system in traces.items() if re.search(trace, text, re.MULTILINE)), None)

    def _values(self, fact: str, parse: _Parser) -> list[str]:
        return _fullest([parse(mention.value) for mention in self._mentions[fact]])

    def _one(self, what: str, fact: str, parse: _Parser) -> str | None:
        return self._first_of(what, self._values(fact, parse))

    def _first_of(self, what: str, found: list[str]) -> str | None:
        if len(found) > 1:
            self._assumptions.append(f"The report names more than one {what}: {found[0]} is taken, and not {found[1]}.")
        return next(iter(found), None)


def _search(pattern: str, lines: list[Line]) -> list[str]:
    return [found for line in lines for found in re.findall(pattern, line.text)]


def _only(what: str, found: list[str]) -> str | None:
    """For a fact that decides which source is built, and so must not be guessed."""
    if len(found) > 1:
        raise UsageError(
            f"The report names more than one {what}: {found[0]} and {found[1]}.",
            "Delete the lines about the one that you do not want to build.",
        )
    return next(iter(found), None)


def _fullest(texts: list[str | None] | list[str]) -> list[str]:
    """The first few that disagree, or the one that all agree on. 2.8 and 2.8.0+xpu count as the second of them."""
    kept: list[str] = []
    for text in filter(None, texts):
        place = next((place for place, other in enumerate(kept) if _agree(text, other)), None)
        if place is not None:
            kept[place] = max(kept[place], text, key=len)
        elif len(kept) < _MOST_CHOICES:
            kept.append(text)
    return kept


def _agree(one: str, other: str) -> bool:
    """Whether one is the start of the other. 2.1 is not the start of 2.10, but a commit may end anywhere."""
    short, long = sorted((one.lower(), other.lower()), key=len)
    if not long.startswith(short):
        return False
    ends_in_a_commit = re.search(r"[0-9a-f]{7}$", short) is not None
    return ends_in_a_commit or not long[len(short) :][:1].isdigit()
