"""The sandbox's root, the distro's build tools, and the GPU driver's user space."""

from pathlib import Path

from xpubuild.buildenv.build import BuildStage
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.host.facts import has_driver
from xpubuild.sources import distro_source


class System(BuildStage):
    name = "system"

    def inputs(self) -> dict[str, str]:
        stream = self.spec.stream
        return {
            "distro": self.build.system_name,
            "packages": " ".join(self._packages()),
            "driver": self.options.driver if stream else "",
            "ocloc": "needed" if stream and self.spec.targets else "",
            "Level Zero headers": "needed" if stream and "triton" in self.options.with_ else "",
            "source package": "needed" if self.spec.source.kind == "distro" else "",
        }

    def steps(self) -> list[Step]:
        distro = self.spec.distro
        if self.spec.windows:
            advice = f"check Visual Studio 2022 and git; the GPU driver is yours to install, from {distro.host_driver}"
            return [action(advice, lambda _: None)]
        from xpubuild.provision.packages import Provisioner
        from xpubuild.provision.root import root_steps

        steps = root_steps(self.build) if self.spec.sandboxed else []
        if not distro.manager:
            return [*steps, action("check that the build tools are there", self._check)]
        provisioner = Provisioner(self.build)
        # A root that is about to be replaced says nothing of the new one.
        missing = list if steps else provisioner.missing
        driver = missing(self._driver_packages(bare=bool(steps)))
        toolchain = self.spec.toolchain
        adds_repository = driver or (
            toolchain and toolchain.method == "packages" and not self.build.exists(toolchain.proof)
        )
        needed = missing([*self._packages(), *(distro.key_packages if adds_repository else ())])
        optional = missing([*distro.optional_packages, *(["distcc"] if self.options.distcc else [])])
        if self.options.offline or not (needed or driver or not self.build.machine.needs_sudo()):
            optional = []  # not worth asking for root
        from_distro = self.spec.source.kind == "distro"
        if needed or optional or driver or from_distro:
            steps.append(provisioner.refresh())
        if needed or optional:
            steps.append(provisioner.install(needed, optional))
        if driver and self.spec.stream:
            steps += [*provisioner.add_repository(self.spec.stream.repository), provisioner.install(driver)]
            steps.append(action("print the kernel driver's steps, which are left to you", self._advise))
        if from_distro and distro.source_package:
            name = distro.source_package.name
            argv = (*provisioner.manager.program, "build-dep", "--yes", "--no-install-recommends")

            def install_dependencies(attempt: Attempt) -> None:
                provisioner.must(attempt, *argv, distro_source.description_file(self.build, name))
                attempt.produced(distro_source.description_file(self.build, name))

            shown = provisioner.shown(*argv, distro_source.package_folder(self.build, name) / f"{name}_VERSION.dsc")
            consent = provisioner.consent(f"install the build dependencies of {name}")
            steps += [distro_source.fetch_step(self.build, name), Step((shown,), install_dependencies, consent=consent)]
        return [*steps, action("check that the build tools are there", self._check)]

    def _packages(self) -> list[str]:
        distro, compiler = self.spec.distro, self.options.variables.get("CXX", "")
        return [*distro.packages, *([compiler] if compiler.removeprefix("g++-") in distro.other_gccs else [])]

    def _driver_packages(self, bare: bool) -> list[str]:
        stream, machine = self.spec.stream, self.build.machine
        if stream is None:
            return []
        if bare or not self.build.can_look or not has_driver(machine.root):
            return [*stream.runtime, *stream.headers, *stream.ocloc]
        ocloc = stream.ocloc if self.spec.targets and not machine.which("ocloc") else ()
        return [*ocloc, *(stream.headers if "triton" in self.options.with_ else ())]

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
        from xpubuild.host.packages import MANAGERS

        machine, distro = self.build.machine, self.spec.distro
        for program in ("git", "make"):
            attempt.produced(
                machine.path(machine.which(program) or Path("/usr/bin", program)), fix=f"Install {program}."
            )
        if distro.manager:
            wanted = [
                *distro.packages,
                *(name for stream in distro.streams.values() for name in stream.runtime + stream.ocloc),
            ]
            names = {choice for name in wanted for choice in name.split("|")}
            attempt.result["packages"] = MANAGERS[distro.manager].described(machine, names)
