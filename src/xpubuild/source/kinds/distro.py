"""The distro's source package of PyTorch. For XPU, its package of oneDNN takes the place of that submodule."""

from xpubuild.config.schema import NestedPackage
from xpubuild.engine.stage import Attempt, Step
from xpubuild.environment.runner import Runner
from xpubuild.provision.packages import Provisioner
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.source.distro_source import SourcePackageFiles, fetched_package
from xpubuild.source.kinds.base import Listed, Pinner, SourceKind
from xpubuild.vcs.tree import list_directory
from xpubuild.workdir.pins import Pin


class Kind(SourceKind):
    comes_with_the_system = True

    def pin(self, pinner: Pinner) -> Pin:
        spec = pinner.spec
        names = [package.name for package in (spec.source_package, _nested(spec)) if package]
        fetched = {name: package for name in names if (package := fetched_package(spec.layout, name))}
        revisions = [f"{name} {package.version} ({package.sha256[:12]})" for name, package in fetched.items()]
        return Pin(identity=", ".join(revisions) or f"{spec.distro.title}'s package")

    def describe(self, runner: Runner, directory: str) -> str:
        spec = runner.build.spec
        description = f"unpack the distro's source package to {directory}"
        nested = _nested(spec)
        if nested:
            description += f", and {nested.name} to its {spec.release.nested_source}"
        return description

    def system_inputs(self, spec: BuildSpec) -> dict[str, str]:
        inputs = {"source_package": "needed"}
        nested = _nested(spec)
        if nested:
            inputs["nested_source_package"] = " ".join([nested.name, *nested.build_packages])
        return inputs

    def system_steps(self, runner: Runner) -> list[Step]:
        provisioner, pytorch = Provisioner(runner.build), _pytorch(runner)
        steps = [pytorch.fetch_step(), pytorch.build_dependencies_step(provisioner)]
        nested = _nested(runner.build.spec)
        if nested is None:
            return steps
        steps.append(SourcePackageFiles(runner, nested.name).fetch_step())
        if nested.build_packages:
            steps.append(provisioner.install(nested.build_packages))
        return steps

    def list_files(self, runner: Runner, attempt: Attempt, pin: Pin) -> Listed:
        build, pytorch = runner.build, _pytorch(runner)
        packages = {pytorch.name: pytorch.unpack(attempt, build.layout.unpacked)}
        nested = _nested(build.spec)
        if nested:
            directory = build.layout.unpacked / build.release.nested_source
            packages[nested.name] = SourcePackageFiles(runner, nested.name).unpack(attempt, directory)
        return Listed(list_directory(build.layout.unpacked), packages=packages)


def _pytorch(runner: Runner) -> SourcePackageFiles:
    package = runner.build.spec.source_package
    assert package is not None, "a distro without one is refused"
    return SourcePackageFiles(runner, package.name)


def _nested(spec: BuildSpec) -> NestedPackage | None:
    if spec.toolchain and spec.source_package:
        return spec.source_package.nested
    return None
