"""From what a collect_env report says to the options of the same build."""

import re
from dataclasses import dataclass, field

from xpubuild.errors import UsageError
from xpubuild.reproduce.collect_env import Reading
from xpubuild.spec import recipes
from xpubuild.spec.arch import choose_targets, gpu_by_id, gpu_by_product
from xpubuild.spec.facts import HostFacts
from xpubuild.spec.model import Distro, Release
from xpubuild.spec.recipes import numbers
from xpubuild.spec.tables import Table
from xpubuild.spec.toolchain import compiler_fits

# How collect_env names a system, and its ID in os-release.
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
    variables = _gcc(reading, derived, distro)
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
    name = public if public in recipes.versions() else recipes.release_for_checkout(version)
    if name is None:
        raise UsageError(
            f"PyTorch {version} is older than any recipe, so no build can be derived.",
            f"XPU is part of PyTorch from {recipes.versions()[0]} on; ask for a report from there.",
        )
    derived.options["torch"] = name
    if commit:
        derived.options["ref"] = commit
        derived.assumed.append(f"Commit {commit} is in upstream's history, and was built without edits.")
    elif nightly := re.search(r"\.dev(\d{4})(\d\d)(\d\d)", public):
        derived.options["ref"] = f"nightly@{'-'.join(nightly.groups())}"
        derived.assumed.append(
            "The nightly is that day's last commit on upstream's `nightly` branch, found at build time."
        )
    elif not re.fullmatch(r"[\d.]+", public):
        derived.assumed.append(f"{version} names no commit; release {name} stands in for it.")
    elif public != name:
        derived.options["ref"] = f"v{public}"
    if numbers(name)[:2] != numbers(version)[:2]:
        derived.assumed.append(f"There is no recipe for {public}; that of {name} is taken to fit.")
    if local and not commit and not local.startswith("xpu"):
        derived.assumed.append(f"+{local} is not upstream's XPU build; upstream's source stands in for it.")
    return recipes.release(name)


def _distro(reading: Reading, derived: Derived, host: HostFacts) -> Distro:
    system, wsl = reading.report.os or "", reading.report.wsl
    name = next((name for pattern, name in _SYSTEMS.items() if re.search(pattern, system.lower())), "")
    version = found[0] if (found := re.search(r"\d+(\.\d+)?", system)) else ""
    distro = recipes.distro_for(f"{name} {version}", wsl)
    if distro is None:
        family = [
            item
            for item in recipes.all_distros()
            if name and item.matches[0].startswith(name) and (wsl or not item.wsl)
        ]
        distro = min(
            family,
            key=lambda item: (
                abs((numbers(item.matches[0].split()[1]) or (0,))[0] - (numbers(version) or (99,))[0]),
                not item.wsl,
            ),
            default=recipes.distro(_LIKELIEST_DISTRO),
        )
        derived.assumed.append(
            f"There is no recipe for {system or 'the unnamed system'}; {distro.title} is the nearest."
        )
    derived.options["distro"] = distro.name
    if not recipes.fits(distro, host.identity, host.wsl) and distro.sandbox and not host.identity.startswith("windows"):
        derived.options["sandbox"] = True
    return distro


def _python(reading: Reading, derived: Derived, release: Release) -> None:
    from packaging.specifiers import SpecifierSet

    series = recipes.series_of(reading.report.python or "")
    if series and series in SpecifierSet(release.python):
        derived.options["python"] = series
    else:
        why = f"Python {series} does not fit the recipe" if series else "The report names no Python"
        derived.assumed.append(f"{why}; the distro's is used.")


def _gcc(reading: Reading, derived: Derived, distro: Distro) -> list[str]:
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
    derived.options["toolchain"] = distro.toolchain if distro.toolchain != "conda" or recipe.conda else "installer"
    # 20250101 is 2025.1.1.
    stated = re.fullmatch(r"(\d{4})(\d\d)(\d\d)", reading.sycl_version or "")
    version = ".".join(str(int(part)) for part in stated.groups()) if stated else ""
    if not version:
        derived.assumed.append(f"The toolchain was {recipe.name} {recipe.version}, the release's own.")
    elif not compiler_fits(version, release):
        fitting = [name for name in recipes.versions() if compiler_fits(version, recipes.release(name))]
        if fitting and "ref" in derived.options:
            # Between two releases, main moves on to the next one's toolchain at some point.
            derived.options["torch"] = fitting[-1]
            derived.assumed.append(
                f"The report was built with DPC++ {version}, so the recipe of {fitting[-1]} is used."
            )
        else:
            derived.assumed.append(
                f"The report was built with DPC++ {version}; {recipe.name} {recipe.version} is used."
            )


def _arch(reading: Reading, derived: Derived, distro: Distro, release: Release) -> None:
    candidates = [gpu_by_id(reading.gpu_device_id or ""), *map(gpu_by_product, reading.gpus)]
    derived.options["arch"] = "default"
    if gpu := next(filter(None, candidates), None):
        try:
            derived.assumed += choose_targets(gpu.targets[0], distro, release, ())[1]
            derived.options["arch"] = gpu.targets[0]
        except UsageError as refusal:
            derived.assumed.append(f"{refusal.message} The default targets are used.")
    else:
        why = f"{reading.report.gpu} is no GPU that PyTorch lists" if reading.report.gpu else "The report names no GPU"
        derived.assumed.append(f"{why}; the default targets are used.")
