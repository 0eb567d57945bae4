"""From `--arch` and the host's GPUs to AOT targets."""

import re
from typing import NamedTuple

import msgspec

from xpubuild.config import recipes
from xpubuild.config.recipes import numbers, squeezed
from xpubuild.config.schema import Distro, Gpu, Release
from xpubuild.errors import UsageError, nearest


class Target(msgspec.Struct, frozen=True):
    name: str
    # Other names for the same GPU, for an ocloc that does not know this one.
    aliases: tuple[str, ...] = ()


class _Choice(NamedTuple):
    target: Target
    # None for a default target, a group or an IP version, which get no warning.
    gpu: Gpu | None = None


def gpu_by_id(device_id: str) -> Gpu | None:
    return next((gpu for gpu in recipes.gpus().gpus if device_id.upper() in gpu.ids), None)


def gpu_by_product(name: str) -> Gpu | None:
    """Takes "a770" as well as "Intel(R) Arc(TM) A770 Graphics"."""
    without_branding = re.sub(r"(?i)\((r|tm)\)|\b(intel|data cent(er|re)|gpu|graphics|pro)\b|\barc", "", name)
    product = squeezed(without_branding)
    return next((gpu for gpu in recipes.gpus().gpus if product in gpu.products), None)


def is_supported(gpu: Gpu, release: Release) -> bool:
    return bool(gpu.since) and numbers(gpu.since) <= numbers(release.version)


def is_usable(gpu: Gpu, release: Release) -> bool:
    """A card is worth a try even if Intel does not list it. An integrated GPU is not: most machines have one."""
    return is_supported(gpu, release) or not gpu.integrated


def choose_targets(
    wanted: str, distro: Distro, release: Release, gpu_ids: tuple[str, ...]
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
        choices = _all_named(words, default)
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


def _all_named(words: list[str], default: tuple[Target, ...]) -> list[_Choice]:
    choices = []
    for word in words:
        choices += _named(word, default)
    return choices


def _named(word: str, default: tuple[Target, ...]) -> list[_Choice]:
    if word == "default":
        return [_Choice(target) for target in default]
    owner = _gpu_by_target(word)
    if owner or word in recipes.gpus().groups:
        return [_Choice(Target(word), owner)]
    if gpu := gpu_by_product(word):
        return [_choice_of(gpu)]
    # ocloc also takes a GPU's IP version, which lets users name one that is newer than the table.
    if re.fullmatch(r"\d+\.\d+\.\d+", word):
        return [_Choice(Target(word))]
    # Spaces separate targets too, but only now is it clear that they are not part of a product's name.
    parts = word.split()
    if len(parts) > 1:
        return _all_named(parts, default)
    if word in ("auto", "none"):
        raise UsageError(f"--arch {word} cannot be combined with other targets.", "Give it alone.")
    raise UsageError(f"`{word}` is no GPU or AOT target.", nearest(word, ["auto", "none", "default", *_known_names()]))


def _gpu_by_target(name: str) -> Gpu | None:
    """Of several GPUs that share the target, one that PyTorch supports is preferred."""
    owners = [gpu for gpu in recipes.gpus().gpus if name in gpu.targets]
    return max(owners, key=lambda gpu: bool(gpu.since), default=None)


def _known_names() -> list[str]:
    table = recipes.gpus()
    names = set(table.groups)
    for gpu in table.gpus:
        names.update(gpu.targets, gpu.products)
    return sorted(names)


def _warnings(choices: list[_Choice], distro: Distro, release: Release) -> list[str]:
    warnings = []
    for choice in choices:
        if choice.gpu is None:
            continue
        warning = _support_warning(choice.gpu, distro, release)
        if warning and warning not in warnings:
            warnings.append(warning)
    return warnings


def _is_refused(gpu: Gpu, distro: Distro, release: Release) -> bool:
    return gpu.family in release.windows_only_gpus and distro.platform != "windows"


def _support_warning(gpu: Gpu, distro: Distro, release: Release) -> str:
    """Empty if Intel lists the GPU for this build. Raises if the release cannot be built for it at all."""
    if _is_refused(gpu, distro, release):
        raise UsageError(
            f"PyTorch {release.version} supports {gpu.family} on Windows only.",
            "Use --distro windows, a later release such as --torch 2.7, or another --arch.",
        )
    if not is_supported(gpu, release):
        return f"Intel does not list {gpu.family} for PyTorch {release.version}."
    if release.checks_gpu_matrix and gpu.kind not in distro.gpu_classes:
        return f"Intel does not list {gpu.family} on {distro.title} for PyTorch {release.version}."
    return ""
