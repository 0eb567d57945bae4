"""Puts wheels into dist/, each with its checksum and bill of materials."""

from pathlib import Path

from xpubuild.environment.build import Build
from xpubuild.files import copy_or_link, replacing, sha256_of, short_digest, write_atomically
from xpubuild.wheels.sbom import Part, sbom

# The checksum last: it marks the wheel as ours, and as whole.
SIDE_FILES = (".spdx.json", ".sha256")
# Linked statically, and so more than a tool.
_CONTAINED_PACKAGES = ("mkl-static",)


def recorded_sha256(wheel: Path) -> str:
    return Path(f"{wheel}.sha256").read_text(errors="replace")[:64]


def is_intact(wheel: Path) -> bool:
    return wheel.is_file() and Path(f"{wheel}.sha256").is_file() and recorded_sha256(wheel) == sha256_of(wheel)


def publish(build: Build, wheel: Path, parts: list[Part]) -> Path:
    from packaging.utils import parse_wheel_filename

    target, sha256 = build.layout.dist / wheel.name, sha256_of(wheel)
    with replacing(target) as partial:
        copy_or_link(wheel, partial)
    name, version, _, _ = parse_wheel_filename(wheel.name)
    document = sbom(name, str(version), wheel.name, sha256, build.results.source().epoch, parts)
    write_atomically(Path(f"{target}.spdx.json"), document)
    write_checksum(target, sha256)
    return target


def write_checksum(file: Path, sha256: str) -> None:
    write_atomically(Path(f"{file}.sha256"), f"{sha256}  {file.name}\n")


def companion_wheels(build: Build) -> list[Path]:
    if not build.options.with_:
        return []
    return [build.layout.dist / companion.wheel for companion in build.results.companions().values()]


def parts_of(build: Build, bundled: list[str]) -> list[Part]:
    parts = _sources(build) + _tools(build)
    if build.spec.toolchain:
        parts += [Part(name, build.spec.toolchain.version, "CONTAINED_BY") for name in bundled]
    return parts


def _sources(build: Build) -> list[Part]:
    source, applied = build.results.source(), build.results.patch().applied
    parts = []
    for name, package in source.packages.items():
        parts.append(Part(f"{name} source package", package.version, "ANCESTOR_OF"))
    for path, url, commit in source.repositories:
        parts.append(Part(path or f"{build.release.package} source", commit, "ANCESTOR_OF", url))
    for url, commit in source.clones.items():
        parts.append(Part(url.rpartition("/")[2].removesuffix(".git"), commit, "ANCESTOR_OF", url))
    if not (source.packages or any(path == "" for path, _, _ in source.repositories)):
        parts.append(Part(f"{build.release.package} source", build.resolved.source.identity, "ANCESTOR_OF"))
    for name, pin in ((build.release.package, build.resolved.source), ("torch-xpu-ops", build.resolved.ops)):
        if pin and pin.edits:
            parts.append(Part(f"uncommitted edits to {name}", pin.edits_digest, "PATCH_APPLIED"))
    for patch in build.resolved.patches:
        if patch.name in applied:
            parts.append(Part(patch.name, short_digest(patch.content), "PATCH_APPLIED"))
    return parts


def _tools(build: Build) -> list[Part]:
    env = build.results.env()
    parts = [Part(item.banner, item.version, "BUILD_TOOL_OF") for item in env.programs.values() if item.version]
    for name, package in (env.ocloc_packages | build.results.python().packages).items():
        relation = "CONTAINED_BY" if name in _CONTAINED_PACKAGES else "BUILD_TOOL_OF"
        parts.append(Part(name, package.version, relation))
    return parts
