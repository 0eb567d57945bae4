"""Which release recipe a build uses."""

import re

from msgspec import structs

from xpubuild.config import recipes
from xpubuild.config.options import Options
from xpubuild.config.recipes import numbers
from xpubuild.config.schema import Distro, Release
from xpubuild.errors import UsageError
from xpubuild.resolve.facts import CheckoutFacts


def choose_release(options: Options, distro: Distro, checkout: CheckoutFacts, warnings: list[str]) -> Release:
    overlays = recipes.overlays()
    overlay = overlays.get(options.torch.lower()) or overlays.get(options.source) or overlays.get(checkout.overlay)
    name = ""
    if options.torch and options.torch.lower() not in overlays:
        name = recipes.release_name(options.torch)

    if options.source == "distro":
        return _distros_release(name, distro)
    if names_a_release(checkout) or (checkout.version and not overlay):
        name = _name_for_checkout(name, options.ref, checkout.version, warnings)
    elif is_a_guess(options, checkout):
        name = _likeliest(options.ref)
        warnings.append(
            f"Until {options.ref} is fetched, its release is unknown, so this shows the recipe for {name}. "
            "--torch chooses another."
        )
    release = recipes.release(name or _release_tag(options.ref) or recipes.DEFAULT_RELEASE, overlay)
    return _as_the_tree_pins(release, checkout, warnings) if release.follows_the_tree else release


def names_a_release(checkout: CheckoutFacts) -> bool:
    """The sample's own version does not."""
    return recipes.release_for_checkout(checkout.version) is not None


def is_a_guess(options: Options, checkout: CheckoutFacts) -> bool:
    """Whether only a fetch can tell the release."""
    return bool(options.ref) and not (options.torch or checkout.backend or _release_tag(options.ref))


def _likeliest(ref: str) -> str:
    """A release's branch or tag has its number. Any other work is most likely recent."""
    number = re.search(r"(?:^v|release/)(\d+\.\d+)", ref)
    return (number and recipes.release_for_checkout(number[1])) or recipes.versions()[-1]


def _as_the_tree_pins(release: Release, checkout: CheckoutFacts, warnings: list[str]) -> Release:
    pinned = []
    if oneapi := recipes.series_of(checkout.runtime.get("intel-sycl-rt", "")):
        runtime = {part: _repinned(packages, checkout.runtime) for part, packages in release.pip_runtime.items()}
        release = structs.replace(release, toolchain=oneapi, compilers=f"=={oneapi}.*", pip_runtime=runtime)
        pinned.append(f"oneAPI {oneapi} with its runtime packages")
    if checkout.python:
        release = structs.replace(release, python=checkout.python)
        pinned.append(f"Python {checkout.python}")
    if theirs := checkout.build_requirements:
        replaced = set(map(_package_of, theirs))
        ours = tuple(line for line in release.build_tools if _package_of(line) not in replaced)
        release = structs.replace(release, build_tools=ours + theirs)
        pinned.append("its build tools")
    taken = f"It takes from the source: {', '.join(pinned)}. " if pinned else ""
    assumed = "" if oneapi else f"It assumes oneAPI {recipes.toolchain(release.toolchain).version}. "
    warnings.append(
        f"No recipe is confirmed for PyTorch {checkout.version or release.version}. "
        f"{taken}{assumed}All else is as for the last confirmed release."
    )
    return release


def _repinned(requirements: tuple[str, ...], versions: dict[str, str]) -> tuple[str, ...]:
    """Without the packages that the tree no longer names."""
    return tuple(f"{name}=={versions[name]}" for name in map(_package_of, requirements) if name in versions)


def _package_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")


def _distros_release(name: str, distro: Distro) -> Release:
    package = distro.source_package
    if package is None:
        raise UsageError(f"{distro.title} has no PyTorch source package.", "Use --distro debian13 --sandbox.")
    if name not in ("", package.torch) and not recipes.is_recipe_file(name):
        raise UsageError(f"{distro.title} has PyTorch {package.torch}, not {name}.", "Drop --torch.")
    return recipes.release(name or package.torch, package.release)


def _name_for_checkout(named: str, ref: str, version: str, warnings: list[str]) -> str:
    fitting = recipes.release_for_checkout(version) or ""
    if named:
        if numbers(named) and numbers(named)[:2] != numbers(fitting)[:2]:
            warnings.append(f"The source says it is {version}, but --torch chose the recipe for {named}.")
        return named
    if not fitting:
        raise UsageError(
            f"The source is PyTorch {version}, older than any recipe.",
            f"XPU builds start with {recipes.versions()[0]}; choose a newer --ref.",
        )
    # version.txt keeps saying x.y.0a0 on a release branch, so a tag knows better.
    name = _release_tag(ref) or fitting
    warnings.append(f"The source says it is {version}: using the recipe for {name}.")
    return name


def _release_tag(ref: str) -> str:
    version = ref.removeprefix("v")
    if version in recipes.versions():
        return version
    return ""
