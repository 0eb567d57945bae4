"""Which release recipe a build uses."""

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
    if checkout.version and not overlay:
        return recipes.release(_name_for_checkout(name, options.ref, checkout.version, warnings))
    name = name or _release_tag(options.ref)
    if options.ref and not (name or overlay):
        warnings.append(
            f"Until {options.ref} is fetched, its release is unknown, so this shows the recipe for "
            f"{recipes.DEFAULT_RELEASE}. --torch chooses another."
        )
    return recipes.release(name or recipes.DEFAULT_RELEASE, overlay)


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
