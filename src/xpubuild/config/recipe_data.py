"""The recipes that hold for every release: runtime libraries, companions, and what a lock file may bring."""

import functools

from xpubuild.config.recipes import read_shipped
from xpubuild.config.schema import Data


class CondaRecipe(Data, frozen=True):
    packages: tuple[str, ...]
    build_libraries: tuple[str, ...]
    pti_packages: dict[str, tuple[str, ...]]


class PortableRecipe(Data, frozen=True):
    plugins: tuple[str, ...]
    device_libraries: str
    never: tuple[str, ...]


class Libraries(Data, frozen=True):
    conda: CondaRecipe
    portable: PortableRecipe
    need_a_driver: tuple[str, ...]
    outside_manylinux: tuple[str, ...]


class SmokeTest(Data, frozen=True):
    requirements: tuple[str, ...]
    code: str


class Companions(Data, frozen=True):
    variables: dict[str, str]
    inherited_variables: tuple[str, ...]
    job_variables: tuple[str, ...]
    smoke_tests: dict[str, SmokeTest]


class Trust(Data, frozen=True):
    python_packages: tuple[str, ...]
    conda_packages: tuple[str, ...]


@functools.cache
def libraries() -> Libraries:
    return read_shipped("libraries.toml", Libraries)


@functools.cache
def companions() -> Companions:
    return read_shipped("companions.toml", Companions)


def trust() -> Trust:
    return read_shipped("trust.toml", Trust)
