"""Gathers the host checks: all of them for `doctor`, and those that can stop a build for `build`."""

import os
import re
import sys
from collections.abc import Iterator, Sequence

from xpubuild.buildenv.build import Build
from xpubuild.doctor import compiler_checks, gpu_checks, host_checks
from xpubuild.doctor.check import Check, verdict
from xpubuild.engine.stage import Step
from xpubuild.errors import UsageError
from xpubuild.host import windows
from xpubuild.host.facts import host_facts
from xpubuild.host.inherited import find_micromamba, find_program
from xpubuild.host.machine import Machine
from xpubuild.redact import without_credentials
from xpubuild.sources.build_tree import TREE_STAMP
from xpubuild.spec.places import is_url
from xpubuild.spec.toolchain import compiler_fits, misfit


def build_checks(build: Build, steps: Sequence[Step]) -> Iterator[Check]:
    """`steps` are those that the build would run."""
    spec, host, machine = build.spec, host_facts(), build.machine
    yield host_checks.os_check(spec, host)
    yield host_checks.path_check(spec)
    yield from host_checks.resource_checks(spec, host, build.environment.jobs.local)
    if not (spec.host_fits or spec.sandboxed):
        return
    yield from host_checks.helper_checks(spec, host)
    yield from compiler_checks.python_checks(spec)
    if spec.windows:
        yield from compiler_checks.msvc_checks(spec)
        if any("installs for all users" in item for step in steps for item in step.consent):
            detail = "Intel's installers need an administrator's prompt"
            yield verdict(
                "administrator", windows.is_administrator(), detail, "From one, run: xpubuild build --until toolchain"
            )
    elif build.can_look and (not spec.sandboxed or find_program("bwrap")):
        compiler = build.environment.host_compilers()["g++"]
        yield from compiler_checks.gcc_checks(spec, host, machine, compiler, machine.root)
        if spec.options.distcc and not build.environment.distcc:
            fix = host_checks.install_command(host, "distcc")
            yield Check("distcc", "warn", "not installed, so host C++ is compiled here", fix)
    if spec.toolchain and (build.can_look or not spec.stream):
        yield from gpu_checks.ocloc_checks(spec, machine)
    if any(line.startswith("sudo ") for step in steps for line in step.shown):
        fix = (
            "Run `xpubuild build --until toolchain` as root once; "
            "or use --sandbox; or --toolchain installer --driver none."
        )
        yield verdict("sudo", bool(find_program("sudo")), "installing packages needs root or sudo", fix)
    if spec.options.develop and spec.layout.build.exists() and not (spec.layout.build / TREE_STAMP).exists():
        detail = f"{spec.layout.build} was not made by xpubuild, which will not delete it"
        yield Check("build-folder", "fail", detail, "Move it away.")


def refuse_wrong_compiler(build: Build) -> None:
    """A folder that the user named can be asked its version before anything is done."""
    from xpubuild.cache.identity import sycl_compiler

    toolchain = build.spec.toolchain
    if toolchain and toolchain.method == "folder":
        folders = (toolchain.root, toolchain.proof.parent, toolchain.proof.parent.parent)
        for compiler in (folder / "bin" / "icpx" for folder in folders if (folder / "bin" / "icpx").exists()):
            version = sycl_compiler(Machine(), compiler, Machine().environment()).version
            if version and not compiler_fits(version, build.release):
                raise UsageError(*misfit(version, build.release))
            return


def all_checks(build: Build, steps: Sequence[Step]) -> list[Check]:
    spec, host = build.spec, host_facts()
    checks = [*build_checks(build, steps), host_checks.kernel_check(spec), *host_checks.shell_checks(spec, os.environ)]
    checks += [Check("support", "warn", warning, "Check --torch, --arch and --driver.") for warning in spec.warnings]
    if spec.toolchain and (spec.host_fits or spec.sandboxed):
        installed = build.exists(spec.toolchain.proof)
        detail = build.toolchain_name + ("" if installed else " is not installed yet; the build installs it")
        try:
            refuse_wrong_compiler(build)
            checks.append(verdict("toolchain", installed, detail, "xpubuild build --until toolchain --yes", "warn"))
        except UsageError as error:
            checks.append(Check("toolchain", "fail", error.message, error.fix))
        checks += gpu_checks.gpu_checks(spec, host)
        checks += gpu_checks.loader_checks(spec, build.machine) if spec.on_host else ()
    if spec.on_host and not spec.windows and not spec.options.no_compiler_cache:
        ccache, fix = build.environment.ccache, host_checks.install_command(host, "ccache")
        checks.append(verdict("ccache", bool(ccache), str(ccache or "4.4 or later is not installed"), fix, "warn"))
    return checks + ([] if spec.options.offline else _server_checks(build, steps))


def _server_checks(build: Build, steps: Sequence[Step]) -> list[Check]:
    from concurrent.futures import ThreadPoolExecutor

    from xpubuild.host.download import reachable

    shown = "\n".join(line for step in steps for line in step.shown)
    addresses = [address for step in steps for address in step.downloads]
    addresses += re.findall(r"(?:deb (?:\[.*?\] )?|baseurl=)(\S+)", shown)
    if " create " in shown and not build.bundle:
        addresses += _conda_channel(build)
    if " pip install " in shown and not build.bundle:
        addresses += _pip_index(build)
    # One question a server.
    by_server = {(re.findall(r"^\w+://[^/]*", address) or [address])[0]: address for address in addresses}
    asked = {
        server: address
        for server, address in by_server.items()
        if address.startswith(("http", "file:")) or not is_url(address)
    }
    with ThreadPoolExecutor(8) as pool:
        problems = list(pool.map(reachable, asked.values()))
    fix = "Set HTTPS_PROXY, or map the address with [mirrors] in xpubuild.toml; or build with --offline --bundle FILE."
    return [
        verdict("server", not problem, without_credentials(f"{server}: {problem or 'answers'}"), fix)
        for server, problem in zip(asked, problems, strict=True)
    ]


def _pip_index(build: Build) -> list[str]:
    if mirror := build.registry("pip"):
        return [mirror]
    # pip's help shows the index that its settings give.
    env = {**Machine().environment(), "COLUMNS": "500"}
    usage = Machine().capture([sys.executable, "-m", "pip", "download", "--help"], env).text
    return re.findall(r"Python Package Index \(default:?\s+([^\s)]+)", usage)


def _conda_channel(build: Build) -> list[str]:
    if mirror := build.registry("conda-forge"):
        return [mirror]
    settings = Machine().capture([str(find_micromamba()), "config", "list", "--all", "channel_alias"]).text
    return re.findall(r"channel_alias: (\S+)", settings)
