"""Intel's packages for apt, dnf or zypper, from Intel's repository."""

from xpubuild.engine.stage import Step
from xpubuild.provision.packages import Provisioner
from xpubuild.provision.repositories import prepared_for
from xpubuild.provision.toolchains import installer
from xpubuild.provision.toolchains.base import ToolchainKind
from xpubuild.workdir.results import ToolchainResult


class Kind(ToolchainKind):
    installs_system_packages = True

    def install_steps(self) -> list[Step]:
        recipe = self.toolchain.recipe
        names: list[str] = []
        if not self.has_compiler():
            names += recipe.packages
        if self.lacks_pti():
            # Later toolchains have PTI in their main package.
            names += recipe.pti_packages or recipe.packages
        if not names:
            return []
        provisioner = Provisioner(self.build)
        repository = recipe.repositories[provisioner.manager.kind]
        # The system stage brings gpg along to a host without the compiler.
        preparation = prepared_for(provisioner, repository, has_key_tools=not self.has_compiler())
        return [*preparation, provisioner.install(names)]

    def installed(self) -> ToolchainResult:
        recipe = self.toolchain.recipe
        return ToolchainResult(packages=Provisioner(self.build).described(recipe.packages + recipe.pti_packages))

    def bundle_steps(self) -> list[Step]:
        """A sandbox is packed with its packages installed. Elsewhere, Intel's installers take their place."""
        if self.method_in_bundle():
            return installer.Kind(self.runner, self.toolchain).bundle_steps()
        return self.install_steps()

    def method_in_bundle(self) -> str:
        if self.build.options.makes_its_sandbox:
            return ""
        return "installer"
