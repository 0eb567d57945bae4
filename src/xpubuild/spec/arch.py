"""From `--arch` and the host's GPUs to AOT targets."""

import re
from dataclasses import dataclass

from xpubuild.errors import UsageError, nearest
from xpubuild.spec import recipes
from xpubuild.spec.model import Distro, Gpu, Release
from xpubuild.spec.recipes import numbers, squeezed


@dataclass(frozen=True)
class Target:
    name: str
    # Other names for the same GPU, for an ocloc that does not know this one.
    aliases: tuple[str, ...] = ()


def gpu_by_id(device_id: str) -> Gpu | None:
    return next((gpu for gpu in recipes.gpus().gpus if device_id.upper() in gpu.ids), None)


def gpu_by_product(name: str) -> Gpu | None:
    """Takes "a770" as well as "Intel(R) Arc(TM) A770 Graphics"."""
    product = squeezed(re.sub(r"(?i)\((r|tm)\)|\b(intel|data cent(er|re)|gpu|graphics|pro)\b|\barc", "", name))
    return next((gpu for gpu in recipes.gpus().gpus if product in gpu.products), None)


def is_supported(gpu: Gpu, release: Release) -> bool:
    return bool(gpu.since) and numbers(gpu.since) <= numbers(release.version)


def is_usable(gpu: Gpu, release: Release) -> bool:
    """A card that Intel does not list is worth a try; such an integrated GPU is in most machines by chance."""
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
        present = [gpu for gpu in map(gpu_by_id, gpu_ids) if gpu]
        usable = [gpu for gpu in present if is_usable(gpu, release)]
        # An integrated GPU that is refused must not block the card beside it.
        usable = [gpu for gpu in usable if not _is_refused(gpu, distro, release)] or usable
        chosen: list[tuple[Target, Gpu | None]] = [(_target_of(gpu), gpu) for gpu in usable]
        if not chosen:
            return default, []
    else:
        chosen = [pair for word in words for pair in _named(word, default)]
    if not chosen:
        raise UsageError(f"--arch `{wanted}` names no target.", "Use --arch none to build without AOT.")
    warnings = [text for _, gpu in chosen if gpu and (text := _support_warning(gpu, distro, release))]
    return tuple({target.name: target for target, _ in chosen}.values()), list(dict.fromkeys(warnings))


def _target_of(gpu: Gpu) -> Target:
    return Target(gpu.targets[0], gpu.targets[1:])


def _named(word: str, default: tuple[Target, ...]) -> list[tuple[Target, Gpu | None]]:
    table = recipes.gpus()
    if word == "default":
        return [(target, None) for target in default]
    owners = [gpu for gpu in table.gpus if word in gpu.targets]
    if owners or word in table.groups:
        return [(Target(word), max(owners, key=lambda gpu: bool(gpu.since), default=None))]
    if gpu := gpu_by_product(word):
        return [(_target_of(gpu), gpu)]
    # ocloc also takes a GPU's IP version, which lets users name one that is newer than the table.
    if re.fullmatch(r"\d+\.\d+\.\d+", word):
        return [(Target(word), None)]
    if len(parts := word.split()) > 1:
        return [pair for part in parts for pair in _named(part, default)]
    if word in ("auto", "none"):
        raise UsageError(f"--arch {word} cannot be combined with other targets.", "Give it alone.")
    known = sorted({name for gpu in table.gpus for name in gpu.targets + gpu.products} | {*table.groups})
    raise UsageError(f"`{word}` is no GPU or AOT target.", nearest(word, ["auto", "none", "default", *known]))


def _is_refused(gpu: Gpu, distro: Distro, release: Release) -> bool:
    return gpu.family in release.windows_only_gpus and distro.platform != "windows"


def _support_warning(gpu: Gpu, distro: Distro, release: Release) -> str:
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
