"""Decides a build's spec from options, recipes and facts."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec import structs

from xpubuild.config import recipes
from xpubuild.config.layout import Layout
from xpubuild.config.options import Options
from xpubuild.config.places import absolute
from xpubuild.config.recipes import numbers
from xpubuild.config.schema import Backend, Distro, Release
from xpubuild.errors import HostNotReady, UsageError
from xpubuild.resolve.arch import choose_targets
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.resolve.combinations import refuse_clashing_mkl, refuse_unfit_pip_runtime, refuse_wrong_combinations
from xpubuild.resolve.extra_libraries import available_libraries
from xpubuild.resolve.facts import CheckoutFacts, HostFacts
from xpubuild.resolve.features import Conditions, choose_features, gcc_for_features
from xpubuild.resolve.release import choose_release, is_a_guess, names_a_release
from xpubuild.resolve.source import Origin, onednn_origin, ops_origin, source_of_release
from xpubuild.resolve.toolchain import Toolchain
from xpubuild.resolve.toolchain_choice import ToolchainChooser
from xpubuild.resolve.variables import choose_variables, profile_of


def make_spec(options: Options, host: HostFacts, checkout: CheckoutFacts, provisional: bool = False) -> BuildSpec:
    """A `provisional` spec only locates the source: nothing is refused that depends on its release."""
    try:
        return _spec(options, host, checkout, provisional)
    except UsageError as error:
        if provisional or not is_a_guess(options, checkout):
            raise
        guess = f"That release is a guess until `build` has fetched {options.ref}; --torch names the right one."
        raise UsageError(f"{error.message} {guess}", error.fix) from error


def _spec(options: Options, host: HostFacts, checkout: CheckoutFacts, provisional: bool) -> BuildSpec:
    if provisional:
        options = options.changed(device="cpu", pti=None, portable=False, pip_runtime=False, with_=(), set_=())
        options = options.changed(onednn="")
    options = options.changed(profile=profile_of(options), python=_python_of(options, host))
    warnings: list[str] = []
    distro = _choose_distro(options, host)
    if recipes.fits(distro, host.identity, host.wsl) and not options.sandboxed:
        distro = recipes.with_variant(distro, host.version)
    release = choose_release(options, distro, checkout, warnings)
    source = source_of_release(options, release)
    refuse_wrong_combinations(options, distro, release, source)
    spec = BuildSpec(
        options=options,
        distro=distro,
        release=release,
        layout=_layout(options, distro, host, source),
        source=source,
        backend=_backend(release, source, checkout),
        base_version=_base_version(release, checkout),
        host_fits=recipes.fits(distro, host.identity, host.wsl),
        is_a_guess=is_a_guess(options, checkout),
    )
    if options.device == "xpu":
        spec = _with_xpu(spec, host, warnings)
    variables = choose_variables(spec.release, spec.conditions, options.variables, spec.layout)
    return _with_features(replace(spec, variables=variables, warnings=tuple(warnings)), host)


def _python_of(options: Options, host: HostFacts) -> str:
    if not options.into:
        return options.python
    environment = Path(options.into)
    pythons = [environment / name for name in ("bin/python", "Scripts/python.exe", "python.exe")]
    python = next(filter(host.exists, pythons), None)
    if python is None or not any(host.exists(environment / mark) for mark in ("pyvenv.cfg", "conda-meta")):
        raise UsageError(
            f"--into {environment} is no venv or conda environment with a Python.",
            "Give its directory, such as $VIRTUAL_ENV or $CONDA_PREFIX. `python3 -m venv DIR` makes one.",
        )
    if options.python not in ("", str(python)):
        raise UsageError("--into builds for that environment's Python.", "Drop --python, or turn it off: --python ''.")
    return str(python)


def _with_features(spec: BuildSpec, host: HostFacts) -> BuildSpec:
    conditions = Conditions(
        platform=spec.distro.platform,
        conditions=spec.conditions,
        variables=spec.variables.environment,
        users_variables=spec.options.variables,
        gcc=_gcc_version(spec, host),
        has_component=partial(_has_component, spec, host),
    )
    features = choose_features(spec.release, conditions)
    environment = dict(spec.variables.environment)
    for feature in features:
        environment |= feature.variables
    return replace(spec, features=features, variables=replace(spec.variables, environment=environment))


def _gcc_version(spec: BuildSpec, host: HostFacts) -> str:
    """By its name or by the recipe if they tell, since the compiler may not be installed yet."""
    named = spec.options.variables.get("CXX", "")
    if by_name := re.search(r"g\+\+-(\d+)$", named):
        return by_name[1]
    if spec.on_host and (named or not spec.distro.gcc) and (asked := host.gcc_version(named or "g++")):
        return asked
    if named not in ("", "g++", "/usr/bin/g++"):
        return ""
    for suffix in spec.distro.gcc_suffixes:
        if suffix and spec.on_host and host.exists(Path(f"/usr/bin/g++{suffix}")):
            return suffix.removeprefix("-")
    return spec.distro.gcc


def _has_component(spec: BuildSpec, host: HostFacts, name: str) -> bool:
    toolchain = spec.toolchain
    if toolchain is None or not toolchain.scripts:
        available = available_libraries(spec.release, toolchain, spec.options.variables)
        return any(library.component == name for library in available)
    # What we install is whole. What the user installed may be the compiler alone.
    if not (spec.on_host and host.exists(toolchain.proof)):
        return True
    return any(map(host.exists, toolchain.choices(toolchain.root / name / "latest")))


def _choose_distro(options: Options, host: HostFacts) -> Distro:
    if options.distro:
        return recipes.distro(options.distro)
    detected = recipes.distro_for(host.identity, host.wsl) or recipes.distro("linux")
    if not recipes.fits(detected, host.identity, host.wsl):
        raise HostNotReady(f"There is no recipe for this host ({host.identity}).", "Build on Linux or on Windows.")
    return detected


def _layout(options: Options, distro: Distro, host: HostFacts, source: Origin) -> Layout:
    workdir = Path(options.workdir or absolute(distro.workdir, Path.cwd()))
    layout = Layout(workdir, Path(options.cache_dir or host.cache), distro.platform == "windows")
    if options.develop:
        return replace(layout, checkout=Path(source.location))
    return layout


def _backend(release: Release, source: Origin, checkout: CheckoutFacts) -> Backend:
    if not checkout.backend or source.kind == "builtin":
        return release.route
    if checkout.backend.startswith("scikit_build_core"):
        return "scikit-build-core"
    return "setuptools"


def _base_version(release: Release, checkout: CheckoutFacts) -> str:
    if not names_a_release(checkout) and (release.overlay or not checkout.version):
        return release.version
    if numbers(checkout.version)[:2] == numbers(release.version)[:2]:
        return release.version
    return checkout.version


def _with_xpu(spec: BuildSpec, host: HostFacts, warnings: list[str]) -> BuildSpec:
    options, distro, release = spec.options, spec.distro, spec.release
    if options.emulate and spec.windows:
        raise UsageError(f"--emulate is for Linux, and this is {distro.title}.", "Drop --emulate, or build in WSL2.")
    chooser = ToolchainChooser(distro, release, host, spec.layout.cache)
    toolchain = chooser.choose(options.toolchain, spec.on_host)
    warnings += chooser.warnings
    release = _with_the_runtime_of(toolchain, release)
    if "CXX" not in options.variables:
        distro = _with_a_fitting_gcc(distro, release, toolchain)

    installed_stream = None
    if spec.on_host and distro.streams:
        installed_stream = host.driver_stream()
    stream_name = _choose_stream(options.driver, distro, installed_stream or "", warnings)
    stream = None
    if options.driver != "none":
        stream = distro.streams.get(stream_name)
    pti = _choose_pti(options, distro, toolchain, stream_name)

    wanted_arch = options.arch or release.default_arch
    gpu_ids: tuple[str, ...] = ()
    if wanted_arch.lower() == "auto" and spec.can_run_here:
        gpu_ids = host.gpu_ids()
    targets, arch_warnings = choose_targets(
        wanted_arch, distro, release, gpu_ids, partial(host.oclocs_targets, spec.layout.cache)
    )
    warnings += arch_warnings

    refuse_clashing_mkl(toolchain, [*release.mkl, *options.set_])
    if options.pip_runtime:
        refuse_unfit_pip_runtime(release, toolchain)
    ops = ops_origin(options.xpu_ops, release.stand_in_ops)
    if ops and options.develop:
        spec = replace(spec, layout=replace(spec.layout, ops_checkout=Path(ops.location)))
    spec = replace(spec, ops=ops, onednn=onednn_origin(options.onednn))
    return replace(spec, release=release, distro=distro, toolchain=toolchain, stream=stream, pti=pti, targets=targets)


def _with_the_runtime_of(toolchain: Toolchain, release: Release) -> Release:
    """Intel's pip packages of oneMKL and of the runtime must be of the same oneAPI as the compiler."""
    if recipes.toolchain(release.toolchain).version == toolchain.recipe.version:
        return release
    for other in map(recipes.release, reversed(recipes.versions())):
        if recipes.toolchain(other.toolchain).version == toolchain.recipe.version:
            return structs.replace(release, pip_runtime=other.pip_runtime)
    return structs.replace(release, pip_runtime={})


def _with_a_fitting_gcc(distro: Distro, release: Release, toolchain: Toolchain) -> Distro:
    other = recipes.with_variant(distro, f"without-gcc-{distro.gcc}")
    crashes = toolchain.scripts and toolchain.recipe.crashing_gcc == distro.gcc and not release.overlay
    gains_a_feature = numbers(distro.gcc) < numbers(gcc_for_features(release, distro.platform)) <= numbers(other.gcc)
    is_too_new = release.newest_gcc and numbers(distro.gcc) > numbers(release.newest_gcc)
    if crashes or gains_a_feature or is_too_new:
        return other
    return distro


def _choose_stream(driver: str, distro: Distro, installed: str, warnings: list[str]) -> str:
    if driver in ("auto", "none"):
        return installed or distro.stream
    if distro.platform == "windows" and driver not in distro.streams:
        warnings.append(f"Windows has no driver streams, so --driver {driver} has no effect.")
        return ""
    if driver not in distro.streams:
        raise UsageError(
            f"Intel has no {driver} driver stream for {distro.title}.",
            "Drop --driver; or use --distro ubuntu24 --sandbox.",
        )
    if installed and installed != driver:
        warnings.append(f"The working {installed} driver is kept; xpubuild never replaces one.")
    if distro.streams[driver].warning:
        warnings.append(distro.streams[driver].warning)
    return installed or driver


def _choose_pti(options: Options, distro: Distro, toolchain: Toolchain, stream: str) -> bool:
    allowed = toolchain.recipe.pti_streams
    stream_fits = not allowed or not stream or stream in allowed
    if options.pti is None:
        return distro.platform == "linux" and toolchain.pti_script is not None and stream_fits
    if not options.pti:
        return False
    if not (toolchain.pti_script or toolchain.pti_prefix):
        raise UsageError(
            "This toolchain or release has no PTI.", "Use --no-pti, or --toolchain installer with 2.5 or later."
        )
    if not stream_fits and options.driver != "none":
        raise UsageError(
            f"PTI needs the {allowed[0]} driver stream, and this build has {stream}.",
            f"Use --driver {allowed[0]}; or --no-pti. "
            "A build server that has Level Zero's loader and headers can use --driver none --pti.",
        )
    return True
