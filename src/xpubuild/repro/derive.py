"""From what a bug report says to the options of the same build."""

import re

import msgspec
from packaging.specifiers import SpecifierSet

from xpubuild.config import recipes
from xpubuild.config.recipes import numbers
from xpubuild.config.schema import Distro, Release
from xpubuild.config.tables import Table
from xpubuild.errors import UsageError
from xpubuild.repro.devices import disagreements, known_gpus
from xpubuild.repro.drivers import described
from xpubuild.repro.reading import Reading
from xpubuild.resolve.arch import choose_targets
from xpubuild.resolve.facts import HostFacts
from xpubuild.resolve.toolchain import compiler_fits

# A pattern for the names that collect_env gives a system, and the ID in os-release by which its recipe is found.
_SYSTEMS = {
    "ubuntu": "ubuntu",
    "debian": "debian",
    "red hat|rhel|rocky|alma|centos|oracle|fedora": "rhel",
    "suse|sles": "sles",
    r"windows|\bwin(?= ?1[01])": "windows",
}
_LIKELIEST_DISTRO = "ubuntu24"
# GitHub serves any fork's commit under upstream's address, if it is asked for by its whole id. A shorter id is
# looked up in upstream's own branches and tags, so a report cannot make a build run its author's fork.
_COMMIT_DIGITS = 16


class Derived(msgspec.Struct):
    """The options of the build, and a sentence for each gap in the report that was filled with a guess."""

    options: Table = {}
    assumed: list[str] = []


def derive(reading: Reading, host: HostFacts) -> Derived:
    derived = Derived(assumed=list(reading.assumptions))
    release = _release_for_oneapi(reading, derived, _release(reading, derived))
    _xpu_ops(reading, derived, release)
    distro = _distro(reading, derived, host)
    if distro.platform not in release.platforms:
        raise UsageError(
            f"PyTorch {release.version} has no XPU build for {distro.title}.", "Ask for a report from 2.5 or later."
        )
    _python(reading, derived, release)
    variables = _gcc_variables(reading, derived, distro)
    _toolchain(derived, distro, release)
    _arch(reading, derived, distro, release)
    if reading.debug:
        derived.options["profile"] = "debug"
    if reading.cxx11_abi is not None and distro.platform == "linux":
        variables.append(f"_GLIBCXX_USE_CXX11_ABI={int(reading.cxx11_abi)}")
    if variables:
        derived.options["set"] = variables
    _companions(reading, derived, release, distro)
    if reading.driver:
        derived.assumed.append(
            f"The fault shows without the reporter's driver, which no option installs: {described(reading.driver)}."
        )
    derived.assumed.append(
        "Build variables, patches and the driver are the recipe's: a report says too little of them."
    )
    return derived


def _release(reading: Reading, derived: Derived) -> Release:
    version, commit = reading.report.torch_version, reading.report.commit
    if commit:
        derived.options["ref"] = commit[:_COMMIT_DIGITS]
        derived.assumed.append(f"Commit {commit} is in upstream's history, and was built without edits.")
    elif reading.lacks_torch and not version:
        derived.options["ref"] = "main"
        derived.assumed.append(
            "collect_env found no torch, as after a build that failed. Today's main stands in for its source: "
            "ask for the commit, and give it to `build --ref`."
        )
    if "ref" in derived.options and not version:
        # The build will choose the recipe by the commit's version.txt. Until then, the newest stands in.
        return recipes.release(recipes.versions()[-1])
    if not version:
        raise UsageError(
            "The report names no PyTorch version, so no build can be derived.",
            "Ask for the commit (`git rev-parse HEAD`), for `xpubuild build --ref`. Or give --torch VERSION.",
        )
    public, _, local = version.partition("+")
    name = _release_name(version, public)
    derived.options["torch"] = name
    if not commit:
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
    elif candidate := re.fullmatch(r"(\d+\.\d+\.\d+)[.-]?(rc\d+)", public):
        derived.options["ref"] = f"v{candidate[1]}-{candidate[2]}"
    elif not re.fullmatch(r"\d+\.\d+\.\d+", public):
        derived.assumed.append(f"{version} names no commit; release {release_name} stands in for it.")
    elif public != release_name:
        derived.options["ref"] = f"v{public}"


def _release_for_oneapi(reading: Reading, derived: Derived, release: Release) -> Release:
    """A release's recipe picks the toolchain, so another toolchain takes the recipe of another release."""
    version = reading.stack.oneapi
    recipe = recipes.toolchain(release.toolchain)
    has_release = "torch" in derived.options
    if version is None and has_release:
        derived.assumed.append(f"The toolchain was {recipe.name} {recipe.version}, the release's own.")
    if version is None or (has_release and compiler_fits(version, release)):
        return release
    fitting = [name for name in recipes.versions() if compiler_fits(version, recipes.release(name))]
    # Somewhere between two releases, main moves on to the toolchain of the next one.
    built_with_it = reading.oneapi_is_torchs or reading.report.commit
    if not (fitting and built_with_it and "ref" in derived.options):
        derived.assumed.append(f"The reporter has oneAPI {version}, but the build uses the release's own toolchain.")
        return release
    later = [name for name in fitting if numbers(name) > numbers(release.version)]
    nearest = later[0] if later else fitting[-1]
    derived.options["torch"] = nearest
    derived.assumed.append(f"The report was built with DPC++ {version}, so the recipe of {nearest} is used.")
    return recipes.release(nearest)


def _xpu_ops(reading: Reading, derived: Derived, release: Release) -> None:
    commit = reading.stack.xpu_ops_commit
    if commit is None:
        return
    derived.options["xpu-ops"] = f"{release.ops_url}@{commit[:_COMMIT_DIGITS]}"
    derived.assumed.append(f"Commit {commit} is in the history of Intel's torch-xpu-ops.")


def _companions(reading: Reading, derived: Derived, release: Release, distro: Distro) -> None:
    stack = reading.stack
    versions = {"triton": stack.triton, "vision": stack.vision, "audio": stack.audio}
    wanted = {name: version for name, version in versions.items() if version}
    if available := [name for name in wanted if distro.platform in release.companions[name].platforms]:
        derived.options["with"] = available
    for name, version in wanted.items():
        companion = release.companions[name]
        theirs = f"The reporter has {companion.package} {version}"
        if name not in available:
            derived.assumed.append(f"{theirs}; the build leaves it out, since it has no wheel for {distro.title}.")
        elif "ref" in derived.options or not companion.version:
            derived.assumed.append(f"{theirs}; the build takes the one that PyTorch's source pins.")
        elif version.partition("+")[0] != companion.version:
            derived.assumed.append(f"{theirs}; the build takes {companion.version}, which belongs to the release.")
    if stack.ipex:
        derived.assumed.append(f"The reporter has Intel's extension, IPEX {stack.ipex}, which the build leaves out.")


def _distro(reading: Reading, derived: Derived, host: HostFacts) -> Distro:
    system, wsl = reading.report.os or reading.likely_os or "", reading.report.wsl
    if reading.likely_os:
        derived.assumed.append(f"The report names no system, but has traces of {system}.")
    if wsl:
        # In "Windows 11, WSL2", the build runs in the Linux that the report does not name.
        system = re.sub(r"(?i)(?:windows|\bwin) ?\d*|wsl ?\d?", "", system).strip(" ,+/()") or "Ubuntu"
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
    match = re.search(r"\d{1,4}(\.\d{1,2})?", system)
    if match is None:
        return ""
    return match[0]


def _nearest_distro(system_id: str, version: str, wsl: bool) -> Distro:
    """The recipe for the same system whose major version is closest, or its likeliest if the version is unknown."""
    family = [
        distro for distro in recipes.all_distros() if distro.matches[0].startswith(system_id) and not distro.fallback
    ]
    if not wsl:
        family = [distro for distro in family if not distro.wsl]
    if not system_id or not family:
        return recipes.distro(_LIKELIEST_DISTRO)
    likeliest = [distro for distro in family if distro.name == _LIKELIEST_DISTRO]
    wanted = _major(version or "".join(distro.matches[0].split()[1] for distro in likeliest), default=99)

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


def _toolchain(derived: Derived, distro: Distro, release: Release) -> None:
    derived.options["toolchain"] = distro.toolchain
    if distro.toolchain == "conda" and not recipes.toolchain(release.toolchain).conda:
        derived.options["toolchain"] = "installer"


def _arch(reading: Reading, derived: Derived, distro: Distro, release: Release) -> None:
    derived.options["arch"] = "default"
    gpus = known_gpus(reading.gpus)
    derived.assumed += disagreements(reading.gpus)
    if not gpus:
        why = "The report names no GPU"
        if reading.report.gpu:
            why = f"{reading.report.gpu} is no GPU that PyTorch lists"
        derived.assumed.append(f"{why}; the default targets are used.")
        return
    # Most machines with a card have an integrated GPU too, which is seldom the one that the report is about.
    gpu = min(gpus, key=lambda gpu: gpu.integrated)
    try:
        _, warnings = choose_targets(gpu.targets[0], distro, release, ())
    except UsageError as refusal:
        derived.assumed.append(f"{refusal.message} The default targets are used.")
        return
    derived.assumed += warnings
    derived.options["arch"] = gpu.targets[0]
