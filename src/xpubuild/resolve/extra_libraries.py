"""Which of Intel's libraries xpubuild adds to a toolchain that it made from the compiler alone."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from xpubuild.config.schema import Release
from xpubuild.files import short_digest
from xpubuild.resolve.toolchain import Toolchain


@dataclass(frozen=True)
class ExtraLibrary:
    feature: str
    title: str
    component: str
    variable: str  # names the directory to the build
    packages: tuple[str, ...]
    directory: Path


def available_libraries(
    release: Release, toolchain: Toolchain | None, users_variables: Collection[str]
) -> list[ExtraLibrary]:
    """A variable of the user's names a copy of their own."""
    if toolchain is None or not toolchain.is_our_bare_prefix:
        return []
    libraries = []
    for name, feature in release.features.items():
        supply, runtime = feature.supply, release.pip_runtime.get(name)
        if not (supply and runtime) or supply.variable in users_variables:
            continue
        version = runtime[0].partition("==")[2]
        packages = (*runtime, *(f"{package}=={version}" for package in supply.headers))
        directory = toolchain.root.with_name(f"{supply.component}-{version}-{short_digest(packages)}")
        libraries.append(ExtraLibrary(name, feature.title, supply.component, supply.variable, packages, directory))
    return libraries
