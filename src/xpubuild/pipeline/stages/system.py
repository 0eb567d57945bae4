"""The sandbox's root, the distro's build tools, and the GPU driver's user space."""

from pathlib import Path

from xpubuild.engine.stage import Attempt, Step, action, remark
from xpubuild.pipeline.stages.base import BuildStage, if_so
from xpubuild.provision.packages import Provisioner
from xpubuild.provision.repositories import repository_steps
from xpubuild.provision.sandbox_root import root_steps
from xpubuild.source.kinds.base import source_kind
from xpubuild.system.facts import has_driver
from xpubuild.workdir.results import SystemResult


class System(BuildStage):
    name = "system"
    result_type = SystemResult
    may_change_the_host = True
    directories = ("root", "root.partial", "source-packages")

    def inputs(self) -> dict[str, str]:
        stream = self.spec.stream
        return {
            "distro": self.build.system_name,
            "packages": " ".join(self._build_tools()),
            "driver": if_so(stream, self.options.driver),
            "ocloc": if_so(stream and self.spec.ocloc_targets, "needed"),
            "level_zero_headers": if_so(stream and "triton" in self.options.with_, "needed"),
            **source_kind(self.spec.source).system_inputs(self.spec),
        }

    def steps(self) -> list[Step]:
        distro = self.spec.distro
        if self.spec.windows:
            driver = f"the GPU driver is yours to install, from {distro.host_driver}"
            return [remark(f"check Visual Studio 2022 and git; {driver}")]
        steps = []
        if self.spec.sandboxed:
            steps = root_steps(self.runner)
        if distro.manager:
            # A root that is about to be replaced says nothing of the new one.
            steps += self._package_steps(Provisioner(self.build, assume_bare=bool(steps)))
        return [*steps, action("check that the build tools are there", self._check)]

    def _package_steps(self, provisioner: Provisioner) -> list[Step]:
        driver = provisioner.missing(self._driver_packages(provisioner))
        tools = self._build_tools()
        if driver or self._toolchain_adds_a_repository():
            tools += self.spec.distro.key_packages
        needed = provisioner.missing(tools)
        optional = provisioner.missing(self._optional_packages(uses_root_anyway=bool(needed or driver)))
        for_source = source_kind(self.spec.source).system_steps(self.runner)

        steps = []
        if needed or optional or driver or for_source:
            steps.append(provisioner.refresh())
        if needed or optional:
            steps.append(provisioner.install(needed, optional))
        if driver and self.spec.stream:
            steps += repository_steps(provisioner, self.spec.stream.repository)
            steps.append(provisioner.install(driver))
            steps.append(action("print the kernel driver's steps, which are left to you", self._advise))
        return steps + for_source

    def _build_tools(self) -> list[str]:
        tools = list(self.spec.distro.packages)
        compiler = self.options.variables.get("CXX", "")
        if compiler.removeprefix("g++-") in self.spec.distro.other_gccs:
            tools.append(compiler)
        return tools

    def _optional_packages(self, uses_root_anyway: bool) -> list[str]:
        # They are not worth asking for root.
        if self.options.offline or (self.build.machine.needs_sudo() and not uses_root_anyway):
            return []
        packages = list(self.spec.distro.optional_packages)
        if self.options.distcc:
            packages.append("distcc")
        return packages

    def _toolchain_adds_a_repository(self) -> bool:
        toolchain = self.spec.toolchain
        return toolchain is not None and toolchain.is_system_wide and not self.build.exists(toolchain.proof)

    def _driver_packages(self, provisioner: Provisioner) -> list[str]:
        stream, machine = self.spec.stream, self.build.machine
        if stream is None:
            return []
        if provisioner.is_bare or not has_driver(machine.root):
            return [*stream.runtime, *stream.headers, *stream.ocloc]
        packages: list[str] = []
        if self.spec.ocloc_targets and not machine.which("ocloc"):
            packages += stream.ocloc
        if "triton" in self.options.with_:
            packages += stream.headers
        return packages

    def _advise(self, attempt: Attempt) -> None:
        distro = self.spec.distro
        if distro.kernel_driver and not self.spec.sandboxed:
            attempt.note(
                "xpubuild installs no kernel module, and building needs none. To run on a Max or Flex GPU:\n"
                f'  {distro.kernel_driver}\n  sudo gpasswd -a "$USER" render\n  sudo reboot'
            )
        elif distro.host_driver:
            attempt.note(f"To run on the GPU, Windows itself needs Intel's driver: {distro.host_driver}")

    def _check(self, attempt: Attempt) -> None:
        machine, distro = self.build.machine, self.spec.distro
        for name in ("git", "make"):
            program = machine.which(name) or Path("/usr/bin", name)
            attempt.produced(machine.path(program), fix=f"Install {name}.")
        if not distro.manager:
            return
        names = list(distro.packages)
        for stream in distro.streams.values():
            names += stream.runtime + stream.ocloc
        attempt.record(SystemResult(Provisioner(self.build).described(names)))
