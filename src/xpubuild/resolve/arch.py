"""From `--arch` and the host's GPUs to AOT targets."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import msgspec

from xpubuild.config import recipes
from xpubuild.config.recipes import numbers, squeezed
from xpubuild.config.schema import Distro, Gpu, Release
from xpubuild.errors import UsageError
from xpubuild.resolve.gpu_names import device_id_in, gpu_by_id, gpu_by_target, gpus_by_product


class Target(msgspec.Struct, frozen=True):
    name: str
    # Other names for the same GPU, for an ocloc that does not know this one.
    aliases: tuple[str, ...] = ()


class _Choice(NamedTuple):
    target: Target
    gpu: Gpu | None = None  # None for a default target, a group or an IP version, which get no warning
    is_known_to_ocloc_alone: bool = False


def is_supported(gpu: Gpu, release: Release) -> bool:
    return bool(gpu.since) and numbers(gpu.since) <= numbers(release.version)


def is_usable(gpu: Gpu, release: Release) -> bool:
    """A card is worth a try even if Intel does not list it. An integrated GPU is not: most machines have one."""
    return is_supported(gpu, release) or not (gpu.integrated or gpu.is_too_old)


def choose_targets(
    wanted: str,
    distro: Distro,
    release: Release,
    gpu_ids: tuple[str, ...],
    oclocs_targets: Callable[[], Collection[str]] = tuple,
) -> tuple[tuple[Target, ...], list[str]]:
    """The targets, and warnings about them."""
    default = tuple(Target(name) for name in release.platforms[distro.platform].arch)
    words = [word.strip() for word in re.split(r"[,;]", wanted.lower()) if word.strip()]
    if words == ["none"]:
        return (), []
    if words == ["auto"]:
        choices = _detected(gpu_ids, distro, release)
        if not choices:
            return default, []
    else:
        choices = _Names(default, oclocs_targets).all_of(words)
        if not choices:
            raise UsageError(f"--arch `{wanted}` names no target.", "Use --arch none to build without AOT.")
    targets_by_name = {choice.target.name: choice.target for choice in choices}
    return tuple(targets_by_name.values()), _warnings(choices, distro, release)


def _choice_of(gpu: Gpu) -> _Choice:
    return _Choice(Target(gpu.targets[0], gpu.targets[1:]), gpu)


def _detected(gpu_ids: tuple[str, ...], distro: Distro, release: Release) -> list[_Choice]:
    usable = [gpu for gpu in map(gpu_by_id, gpu_ids) if gpu and is_usable(gpu, release)]
    allowed = [gpu for gpu in usable if not _is_refused(gpu, distro, release)]
    # An integrated GPU that is refused must not block the card beside it. If it is alone, the user is told why.
    return [_choice_of(gpu) for gpu in allowed or usable]


class _Names(NamedTuple):
    default: tuple[Target, ...]
    oclocs_targets: Callable[[], Collection[str]]

    def all_of(self, words: list[str]) -> list[_Choice]:
        choices = []
        for word in words:
            choices += self._meant_by(word)
        return choices

    def _meant_by(self, word: str) -> list[_Choice]:
        if found := self._one(word):
            return found
        # Spaces separate targets too, but only now is it clear that they are not part of a product's name.
        parts = word.split()
        if len(parts) > 1 and any(map(self._one, parts[:1] + parts[-1:])) and not re.match("intel|arc|core", word):
            return self.all_of(parts)
        if word in ("auto", "none"):
            raise UsageError(f"--arch {word} cannot be combined with other targets.", "Give it alone.")
        if re.fullmatch(r"[a-z][a-z0-9-]+", word) and word in self.oclocs_targets():
            return [_Choice(Target(word), is_known_to_ocloc_alone=True)]
        raise UsageError(f"`{word}` is no GPU or AOT target that xpubuild or your ocloc knows.", _advice_on(word))

    def _one(self, word: str) -> list[_Choice]:
        if word == "default":
            return [_Choice(target) for target in self.default]
        owner = gpu_by_target(word)
        if owner or word in recipes.gpus().groups:
            return [_Choice(Target(word), owner)]
        # ocloc also takes a GPU's IP version, which lets users name one that is newer than the table.
        if re.fullmatch(r"\d+\.\d+\.\d+", word):
            return [_Choice(Target(word))]
        gpus = gpus_by_product(word)
        if len(gpus) > 1:
            choices = " or ".join(f"--arch {gpu.targets[0]} for {gpu.family}" for gpu in gpus)
            raise UsageError(f"Several GPUs are called `{word}`.", f"Use {choices}.")
        gpu = next(iter(gpus), None) or gpu_by_id(device_id_in(word) or word)
        return [_choice_of(gpu)] if gpu else []


def _advice_on(word: str) -> str:
    """Only a slip of the fingers is corrected: a name that differs in one digit is another chip's."""
    table = recipes.gpus()
    names = ["auto", "none", "default", *table.groups, *(name for gpu in table.gpus for name in gpu.targets)]

    def keys_of(name: str) -> tuple[list[str], list[str]]:
        return sorted(squeezed(name)), re.findall(r"\d", name)

    if meant := next((name for name in names if keys_of(name) == keys_of(word)), ""):
        return f"Did you mean {meant}?"
    return (
        "`xpubuild recipes` lists the names. You can also give the PCI id that `lspci -nn` shows, "
        "or the numbers that `ocloc ids` does."
    )


def _warnings(choices: list[_Choice], distro: Distro, release: Release) -> list[str]:
    warnings = []
    for choice in choices:
        warning = _support_warning(choice.gpu, distro, release) if choice.gpu else ""
        if choice.is_known_to_ocloc_alone:
            warning = f"Only ocloc knows {choice.target.name}, and PyTorch may not. `probe` will try it."
        if warning and warning not in warnings:
            warnings.append(warning)
    return warnings


def _is_refused(gpu: Gpu, distro: Distro, release: Release) -> bool:
    return gpu.family in release.windows_only_gpus and distro.platform != "windows"


def _is_listed(gpu: Gpu, distro: Distro, release: Release) -> bool:
    is_on_this_system = gpu.kind in distro.gpu_classes or not release.checks_gpu_matrix
    return is_supported(gpu, release) and is_on_this_system and not _is_refused(gpu, distro, release)


def _support_warning(gpu: Gpu, distro: Distro, release: Release) -> str:
    """Empty if Intel lists the GPU for this build. Raises if the release cannot be built for it at all."""
    if gpu.is_too_old:
        return f"PyTorch does not support this GPU: {gpu.family} is too old. Kernels that compile may still fail on it."
    if _is_listed(gpu, distro, release):
        return ""
    oldest = _oldest_that_lists(gpu, distro, release)
    if _is_refused(gpu, distro, release):
        raise UsageError(
            f"PyTorch {release.version} supports {gpu.family} on Windows only.",
            f"Use --torch {oldest or 'latest'}, the oldest release that supports it here; or build on Windows.",
        )
    where = f" on {distro.title}" if is_supported(gpu, release) else ""
    advice = f" The oldest release for which it does is --torch {oldest}." if oldest else ""
    return f"Intel does not list {gpu.family}{where} for PyTorch {release.version}.{advice}"


def _oldest_that_lists(gpu: Gpu, distro: Distro, release: Release) -> str:
    first = max(numbers(gpu.since), numbers(release.version))
    later = (name for name in recipes.versions() if gpu.since and numbers(name) >= first)
    return recipes.series_of(next((name for name in later if _is_listed(gpu, distro, recipes.release(name))), ""))
