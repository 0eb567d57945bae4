"""Puts wheels into dist/, each with its checksum and bill of materials."""

from pathlib import Path

from xpubuild.buildenv.build import Build
from xpubuild.files import replacing, sha256_of, short_digest, write_atomically
from xpubuild.host.tree import copy_or_link
from xpubuild.wheels.sbom import Part, sbom

# The checksum last: it marks the wheel as ours, and as whole.
SIDE_FILES = (".spdx.json", ".sha256")


def recorded_sha256(wheel: Path) -> str:
    return Path(f"{wheel}.sha256").read_text()[:64]


def is_intact(wheel: Path) -> bool:
    return wheel.is_file() and Path(f"{wheel}.sha256").is_file() and recorded_sha256(wheel) == sha256_of(wheel)


def publish(build: Build, wheel: Path, parts: list[Part]) -> Path:
    target, sha256 = build.layout.dist / wheel.name, sha256_of(wheel)
    with replacing(target) as partial:
        copy_or_link(wheel, partial)
    name, version = wheel.name.split("-")[:2]
    epoch = build.checkpoints.result("source").get("epoch", 0)
    write_atomically(Path(f"{target}.spdx.json"), sbom(name, version, wheel.name, sha256, epoch, parts))
    write_atomically(Path(f"{target}.sha256"), f"{sha256}  {wheel.name}\n")
    return target


def parts_of(build: Build, bundled: list[str]) -> list[Part]:
    result, toolchain = build.checkpoints.result, build.spec.toolchain
    parts = [
        Part(path or f"{build.release.package} source", commit, "ANCESTOR_OF", url)
        for path, url, commit in result("source").get("repositories", [])
    ]
    parts += [
        Part(patch.name, short_digest(patch.content), "PATCH_APPLIED")
        for patch in build.resolved.patches
        if patch.name in result("patch").get("applied", [])
    ]
    parts += [
        Part(program["banner"], program["version"], "BUILD_TOOL_OF")
        for program in result("env")["programs"].values()
        if program["version"]
    ]
    # MKL is linked statically.
    for name, package in result("python")["packages"].items():
        parts.append(Part(name, package["version"], "CONTAINED_BY" if name == "mkl-static" else "BUILD_TOOL_OF"))
    return parts + [Part(name, toolchain.version, "CONTAINED_BY") for name in bundled if toolchain]
