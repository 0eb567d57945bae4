"""Gathers the host checks: all of them for `doctor`, and those that can stop a build for `build`."""

import os
from collections.abc import Iterator, Sequence

from xpubuild.diagnose.doctor import compiler_checks, gpu_checks, host_checks
from xpubuild.diagnose.doctor.check import Check, not_yet, verdict
from xpubuild.diagnose.doctor.resource_checks import resource_checks
from xpubuild.diagnose.doctor.server_checks import server_checks
from xpubuild.engine.stage import Step
from xpubuild.environment.build import Build
from xpubuild.environment.host_programs import find_ccache, find_distcc, host_compilers
from xpubuild.environment.jobs import choose_jobs
from xpubuild.environment.runner import Runner
from xpubuild.errors import UsageError
from xpubuild.provision.toolchains.base import toolchain_kind
from xpubuild.resolve.toolchain import Toolchain
from xpubuild.source.build_tree import is_foreign
from xpubuild.system import windows
from xpubuild.system.facts import host_facts
from xpubuild.system.inherited import find_program


def build_checks(build: Build, steps: Sequence[Step]) -> Iterator[Check]:
    """`steps` are those that the build would run."""
    spec, host = build.spec, host_facts()
    yield host_checks.os_check(spec, host)
    yield host_checks.path_check(spec)
    yield from resource_checks(spec, host, choose_jobs(build).local)
    if not spec.can_run_here:
        return
    yield from host_checks.helper_checks(spec, host)
    yield from compiler_checks.python_checks(spec)
    yield from _compiler_checks(build)
    if spec.toolchain and (build.can_inspect_system or not spec.stream):
        yield gpu_checks.ocloc_check(build)
    if any(step.privileged for step in steps):
        yield from _privilege_checks(build)
    tree = spec.layout.build
    if spec.layout.checkout and is_foreign(spec.layout):
        yield Check(
            "build-folder", "fail", f"{tree} was not made by xpubuild, which will not delete it", "Move it away."
        )


def _compiler_checks(build: Build) -> Iterator[Check]:
    spec, host, machine = build.spec, host_facts(), build.machine
    if spec.windows:
        yield from compiler_checks.msvc_checks(spec)
        return
    if not build.can_inspect_system or (spec.sandboxed and not _can_enter_sandbox(build)):
        return
    yield from compiler_checks.gcc_checks(spec, host, machine, host_compilers(build)["g++"], machine.root)
    if spec.options.distcc and not find_distcc(build):
        detail = "not installed, so host C++ is compiled here, with this machine's jobs alone"
        yield Check("distcc", "warn", detail, host_checks.install_command(host, "distcc"))


def _can_enter_sandbox(build: Build) -> bool:
    return bool(find_program("bwrap")) and build.machine.capture(["true"]).code == 0


def _privilege_checks(build: Build) -> Iterator[Check]:
    if build.spec.windows:
        detail = "Intel's installers need an administrator's prompt"
        fix = "From one, run: xpubuild build --until toolchain"
        yield verdict("administrator", windows.is_administrator(), detail, fix)
    elif build.machine.needs_sudo():
        fix = (
            "Run `xpubuild build --until toolchain` as root once; "
            "or use --sandbox; or --distro linux, which builds with the tools that are here."
        )
        yield verdict("sudo", bool(find_program("sudo")), "installing packages needs root or sudo", fix)


def refuse_wrong_compiler(build: Build) -> None:
    kind = toolchain_kind(Runner(build))
    if kind:
        kind.refuse_misfit()


def all_checks(build: Build, steps: Sequence[Step]) -> list[Check]:
    spec, host = build.spec, host_facts()
    checks = [*build_checks(build, steps), host_checks.kernel_check(spec), *host_checks.shell_checks(spec, os.environ)]
    checks += [Check("support", "warn", warning, "Check --torch, --arch and --driver.") for warning in spec.warnings]
    checks += [Check("input", "warn", warning, "Ignore this if you meant it.") for warning in build.resolved.warnings]
    if spec.toolchain and spec.can_run_here:
        checks.append(_toolchain_check(build, spec.toolchain))
        checks += gpu_checks.gpu_checks(spec, host)
    if spec.toolchain and spec.on_host:
        checks += gpu_checks.loader_checks(spec.toolchain, build.machine)
    if spec.on_host and not spec.windows and not spec.options.no_compiler_cache:
        ccache, fix = find_ccache(build), host_checks.install_command(host, "ccache")
        checks.append(verdict("ccache", bool(ccache), str(ccache or "4.4 or later is not installed"), fix, "warn"))
    if not spec.options.offline:
        checks += server_checks(build.fetcher, steps)
    return checks


def _toolchain_check(build: Build, toolchain: Toolchain) -> Check:
    try:
        refuse_wrong_compiler(build)
    except UsageError as error:
        return Check("toolchain", "fail", error.message, error.fix)
    if not build.exists(toolchain.proof):
        return not_yet("toolchain", f"{toolchain.title} is not installed yet; the build installs it", "toolchain")
    return Check("toolchain", "ok", toolchain.title)
