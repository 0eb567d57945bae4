"""From what a collect_env report says to the options of the same build."""

import re
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet

from xpubuild.errors import UsageError
from xpubuild.reproduce.collect_env import Reading
from xpubuild.spec import recipes
from xpubuild.spec.arch import choose_targets, gpu_by_id, gpu_by_product
from xpubuild.spec.facts import HostFacts
from xpubuild.spec.model import Distro, Gpu, Release
from xpubuild.spec.recipes import numbers
from xpubuild.spec.tables import Table
from xpubuild.spec.toolchain import compiler_fits

# A pattern for the names that collect_env gives a system, and the ID in os-release by which its recipe is found.
_SYSTEMS = {
    "ubuntu": "ubuntu",
    "debian": "debian",
    "red hat|rhel|rocky|alma|centos|oracle|fedora": "rhel",
    "suse|sles": "sles",
    "windows": "windows",
}
_LIKELIEST_DISTRO = "ubuntu24"


@dataclass
class Derived:
    """The options of the build, and a sentence for each gap in the report that was filled with a guess."""

    options: Table = field(default_factory=dict)
    assumed: list[str] = field(default_factory=list)


def derive(reading: Reading, host: HostFacts) -> Derived:
    derived = Derived()
    release = _release(reading, derived)
    distro = _distro(reading, derived, host)
    if distro.platform not in release.platforms:
        raise UsageError(
            f"PyTorch {release.version} has no XPU build for {distro.title}.", "Ask for a report from 2.5 or later."
        )
    _python(reading, derived, release)
    variables = _gcc_variables(reading, derived, distro)
    _toolchain(reading, derived, distro, release)
    _arch(reading, derived, distro, release)
    if reading.debug:
        derived.options["profile"] = "debug"
    if reading.cxx11_abi is not None and distro.platform == "linux":
        variables.append(f"_GLIBCXX_USE_CXX11_ABI={int(reading.cxx11_abi)}")
    if variables:
        derived.options["set"] = variables
    derived.assumed.append(
        "Build variables, patches and the driver are the recipe's: collect_env does not say enough of them."
    )
    return derived


def _release(reading: Reading, derived: Derived) -> Release:
    version, commit = reading.report.torch_version, reading.report.commit
    if not version or not numbers(version):
        raise UsageError(
            "The report names no PyTorch version, so no build can be derived.",
            "Ask for the commit (`git rev-parse HEAD`), and give it to `xpubuild build --ref`.",
        )
    public, _, local = version.partition("+")
    name = _release_name(version, public)
    derived.options["torch"] = name
    if commit:
        derived.options["ref"] = commit
        derived.assumed.append(f"Commit {commit} is in upstream's history, and was built without edits.")
    else:
        _ref_from_version(version, public, name, derived)
    if numbers(name)[:2] != numbers(version)[:2]:
        derived.assumed.append(f"There is no recipe for {public}; that of {name} is taken to fit.")
    if local and not commit and not local.startswith("xpu"):
        derived.assumed.append(f"+{local} is not upstream's XPU build; upstream's source stands in for it.")
    return recipes.release(name)


def _release_name(version: str, public: str) -> str:
    """`public` is the part of the version before any plus sign."""
    if public in recipes.versions():
        return public
    name = recipes.release_for_checkout(version)
    if name is None:
        raise UsageError(
            f"PyTorch {version} is older than any recipe, so no build can be derived.",
            f"XPU is part of PyTorch from {recipes.versions()[0]} on; ask for a report from there.",
        )
    return name


def _ref_from_version(version: str, public: str, release_name: str, derived: Derived) -> None:
    """A version that names no commit may still name a nightly's date or a release's tag."""
    if nightly := re.search(r"\.dev(\d{4})(\d\d)(\d\d)", public):
        derived.options["ref"] = f"nightly@{'-'.join(nightly.groups())}"
        derived.assumed.append(
            "The nightly is that day's last commit on upstream's `nightly` branch, found at build time."
        )
    elif not re.fullmatch(r"[\d.]+", public):
        derived.assumed.append(f"{version} names no commit; release {release_name} stands in for it.")
    elif public != release_name:
        derived.options["ref"] = f"v{public}"


def _distro(reading: Reading, derived: Derived, host: HostFacts) -> Distro:
    system, wsl = reading.report.os or "", reading.report.wsl
    system_id, version = _system_id(system), _system_version(system)
    distro = recipes.distro_for(f"{system_id} {version}", wsl)
    if distro is None:
        distro = _nearest_distro(system_id, version, wsl)
        derived.assumed.append(
            f"There is no recipe for {system or 'the unnamed system'}; {distro.title} is the nearest."
        )
    derived.options["distro"] = distro.name
    can_use_sandbox = distro.sandbox and not host.identity.startswith("windows")
    if can_use_sandbox and not recipes.fits(distro, host.identity, host.wsl):
        derived.options["sandbox"] = True
    return distro


def _system_id(system: str) -> str:
    for pattern, system_id in _SYSTEMS.items():
        if re.search(pattern, system.lower()):
            return system_id
    return ""


def _system_version(system: str) -> str:
    match = re.search(r"\d+(\.\d+)?", system)
    if match is None:
        return ""
    return match[0]


def _nearest_distro(system_id: str, version: str, wsl: bool) -> Distro:
    """The recipe for the same system whose major version is closest, or its newest if the version is unknown."""
    family = [distro for distro in recipes.all_distros() if distro.matches[0].startswith(system_id)]
    if not wsl:
        family = [distro for distro in family if not distro.wsl]
    if not system_id or not family:
        return recipes.distro(_LIKELIEST_DISTRO)
    wanted = _major(version, default=99)

    def distance(distro: Distro) -> int:
        its_version = distro.matches[0].split()[1]
        return abs(_major(its_version, default=0) - wanted)

    # Of two that are equally close, the one for WSL wins.
    return min(family, key=lambda distro: (distance(distro), not distro.wsl))


def _major(version: str, default: int) -> int:
    return next(iter(numbers(version)), default)


def _python(reading: Reading, derived: Derived, release: Release) -> None:
    series = recipes.series_of(reading.report.python or "")
    if not series:
        derived.assumed.append("The report names no Python; the distro's is used.")
    elif series in SpecifierSet(release.python):
        derived.options["python"] = series
    else:
        derived.assumed.append(f"Python {series} does not fit the recipe; the distro's is used.")


def _gcc_variables(reading: Reading, derived: Derived, distro: Distro) -> list[str]:
    major = (reading.report.gcc or "").partition(".")[0]
    if distro.platform == "windows":
        derived.assumed.append("The MSVC toolset is the newest installed one that fits.")
    elif not major:
        derived.assumed.append("The report names no gcc; the distro's is used.")
    elif major != distro.gcc and major in distro.other_gccs:
        return [f"CXX=g++-{major}"]
    elif major != distro.gcc:
        derived.assumed.append(f"{distro.title} has no gcc {major}; its own gcc {distro.gcc} is used.")
    return []


def _toolchain(reading: Reading, derived: Derived, distro: Distro, release: Release) -> None:
    recipe = recipes.toolchain(release.toolchain)
    derived.options["toolchain"] = distro.toolchain
    if distro.toolchain == "conda" and not recipe.conda:
        derived.options["toolchain"] = "installer"
    version = _compiler_version(reading.sycl_version or "")
    if not version:
        derived.assumed.append(f"The toolchain was {recipe.name} {recipe.version}, the release's own.")
        return
    if compiler_fits(version, release):
        return
    fitting = [name for name in recipes.versions() if compiler_fits(version, recipes.release(name))]
    if fitting and "ref" in derived.options:
        # Somewhere between two releases, main moves on to the toolchain of the next one.
        derived.options["torch"] = fitting[-1]
        derived.assumed.append(f"The report was built with DPC++ {version}, so the recipe of {fitting[-1]} is used.")
    else:
        derived.assumed.append(f"The report was built with DPC++ {version}; {recipe.name} {recipe.version} is used.")


def _compiler_version(digits: str) -> str:
    """Turns 20250101 into 2025.1.1."""
    match = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", digits)
    if match is None:
        return ""
    return ".".join(str(int(part)) for part in match.groups())


def _arch(reading: Reading, derived: Derived, distro: Distro, release: Release) -> None:
    derived.options["arch"] = "default"
    gpu = _known_gpu(reading)
    if gpu is None:
        why = "The report names no GPU"
        if reading.report.gpu:
            why = f"{reading.report.gpu} is no GPU that PyTorch lists"
        derived.assumed.append(f"{why}; the default targets are used.")
        return
    try:
        _, warnings = choose_targets(gpu.targets[0], distro, release, ())
    except UsageError as refusal:
        derived.assumed.append(f"{refusal.message} The default targets are used.")
        return
    derived.assumed += warnings
    derived.options["arch"] = gpu.targets[0]


def _known_gpu(reading: Reading) -> Gpu | None:
    """The first of the report's GPUs that the recipes know. A PCI id says more than a name."""
    if gpu := gpu_by_id(reading.gpu_device_id or ""):
        return gpu
    for name in reading.gpus:
        if gpu := gpu_by_product(name):
            return gpu
    return None
