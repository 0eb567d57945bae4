"""Installs Level Zero's headers where the source includes one: by itself, or through PTI's header."""

from pathlib import Path

from xpubuild.engine.stage import Step
from xpubuild.environment.build import Build
from xpubuild.provision.packages import Provisioner
from xpubuild.provision.repositories import prepared_for
from xpubuild.system.facts import has_driver

_HEADER = Path("/usr/include/level_zero/layers/zel_tracing_api.h")


def lacks_headers(build: Build) -> bool:
    spec = build.spec
    if not (spec.distro.manager and spec.toolchain):
        return False
    if not (spec.release.includes_level_zero or (spec.pti and spec.toolchain.recipe.pti_includes_level_zero)):
        return False
    if spec.stream and not (build.can_inspect_system and has_driver(build.machine.root)):
        return False  # The system stage installs them with the driver.
    return not build.exists(_HEADER)


def header_steps(build: Build) -> list[Step]:
    """If these leave the headers missing, the probe says so."""
    if not lacks_headers(build):
        return []
    provisioner, distro, stream = Provisioner(build), build.spec.distro, build.spec.stream
    if distro.level_zero_headers:
        return [provisioner.refresh(), provisioner.install(distro.level_zero_headers)]
    if stream:
        return [*prepared_for(provisioner, stream.repository), provisioner.install(stream.headers)]
    # With --driver none we add no driver repository, but the system's own may have the package.
    if distro.stream and not build.options.offline and not _stays_without_root(build):
        return [provisioner.install([], optional=distro.streams[distro.stream].headers)]
    return []


def _stays_without_root(build: Build) -> bool:
    """Whether the user chose a toolchain that spares them sudo."""
    toolchain = build.spec.toolchain
    return toolchain is not None and not toolchain.is_system_wide and build.machine.needs_sudo()
