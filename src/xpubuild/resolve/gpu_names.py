"""Recognises a GPU by its PCI id, its target, the name on its box, or its processor's."""

import re

from xpubuild.config import recipes
from xpubuild.config.recipes import squeezed
from xpubuild.config.schema import Gpu

_BRANDING = (
    r"(?i)\(?\d+ ?gb\)?|\b(intel|corporation|data cent(er|re)|gpu|graphics|pro|limited edition|processor"
    r"|cpu|\d+th gen)\b|\barc|\bcore|ultra ?x?[3579](?=\W*\d{3})|\bultra\b"
)


def gpu_by_id(device_id: str) -> Gpu | None:
    return next((gpu for gpu in recipes.gpus().gpus if device_id.upper() in gpu.ids), None)


def gpu_by_target(name: str) -> Gpu | None:
    """Of several GPUs that share the target, one that PyTorch supports is preferred."""
    owners = [gpu for gpu in recipes.gpus().gpus if name in gpu.targets]
    return max(owners, key=lambda gpu: bool(gpu.since), default=None)


def gpus_by_product(name: str) -> list[Gpu]:
    """Takes "a770" as well as "Intel(R) Arc(TM) A770 Graphics", and "285H" as well as "Core Ultra 9 285H"."""
    product = squeezed(re.sub(_BRANDING, "", re.sub(r"(?i)\((r|tm)\)|[®™]", "", name)))
    return [
        gpu
        for gpu in recipes.gpus().gpus
        if product in gpu.products or (gpu.processors and re.fullmatch(gpu.processors, product))
    ]


def gpu_by_product(name: str) -> Gpu | None:
    found = gpus_by_product(name)
    return found[0] if len(found) == 1 else None


def device_id_in(text: str) -> str:
    """As lspci, Windows and ocloc write it. Empty if there is none."""
    found = re.search(r"(?i)(?:\b0x|\b8086:|dev_)([0-9a-f]{3,4})\b", text)
    return found[1].upper().zfill(4) if found else ""
