"""Options, recipes and facts, decided into one frozen description of a build."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from xpubuild.errors import HostNotReady, UsageError
from xpubuild.spec import recipes
from xpubuild.spec.arch import Target, choose_targets
from xpubuild.spec.facts import CheckoutFacts, HostFacts
from xpubuild.spec.model import Distro, Release, Route, Stream
from xpubuild.spec.options import Options
from xpubuild.spec.places import Layout, absolute
from xpubuild.spec.recipes import numbers
from xpubuild.spec.source import Origin, ops_origin, source_origin
from xpubuild.spec.tables import Table
from xpubuild.spec.toolchain import Toolchain, choose_toolchain
from xpubuild.spec.variables import Variables, choose_variables


@dataclass(frozen=True)
class BuildSpec:
    options: Options
    distro: Distro
    release: Release
    layout: Layout
    source: Origin
    ops: Origin | None
    toolchain: Toolchain | None  # None for a CPU build
    stream: Stream | None
    pti: bool
    targets: tuple[Target, ...]
    variables: Variables
    route: Route
    base_version: str
    sandboxed: bool
    host_fits: bool
    warnings: tuple[str, ...]

    @property
    def windows(self) -> bool:
        return self.distro.platform == "windows"

    @property
    def arch(self) -> list[str]:
        return [target.name for target in self.targets]

    @property
    def strips_aot(self) -> bool:
        """Whether our wrapper must take the AOT flags out, because the release cannot be told to."""
        return not self.targets and not self.release.knows_arch_none

    @property
    def toolchain_scripts(self) -> list[Path]:
        toolchain = self.toolchain
        if toolchain is None:
            return []
        return [*toolchain.scripts, *([toolchain.pti_script] if self.pti and toolchain.pti_script else [])]

    @property
    def on_host(self) -> bool:
        """Whether the build's system is this host's own, so that it can be asked what is installed."""
        return self.host_fits and not self.sandboxed


def choose_distro(options: Options, host: HostFacts) -> Distro:
    if options.distro:
        return recipes.distro(options.distro)
    if detected := recipes.distro_for(host.identity, host.wsl):
        return detected
    raise HostNotReady(
        f"There is no recipe for this host ({host.identity}).",
        "Use --distro debian13 --sandbox, or pass a recipe file of your own to --distro.",
    )


def make_spec(options: Options, host: HostFacts, checkout: CheckoutFacts, provisional: bool = False) -> BuildSpec:
    """A `provisional` spec only locates the source: nothing is refused that depends on its release."""
    if provisional:
        options = options.changed(device="cpu", pti=None, portable=False, with_=(), set_=())
    distro = choose_distro(options, host)
    release, warnings = _choose_release(options, distro, checkout)
    source = source_origin(options, release.url)
    if source.kind == "builtin":
        source = replace(source, ref="main" if release.route == "setuptools" else release.route)
    elif source.kind == "git" and not source.ref and not release.overlay:
        # A remote of the user's own is built at its default branch, unless they named a release.
        source = replace(source, ref=release.commit if source.location == release.url or options.torch else "")
    sandboxed = options.sandbox or bool(options.sandbox_root)
    _check_combinations(options, distro, release, source, sandboxed)
    host_fits = recipes.fits(distro, host.identity, host.wsl)
    layout = Layout(
        Path(options.workdir or absolute(distro.workdir, Path.cwd())),
        Path(options.cache_dir) if options.cache_dir else host.cache,
        distro.platform == "windows",
        Path(source.location) if options.develop else None,
    )

    toolchain, stream, pti = None, None, False
    targets: tuple[Target, ...] = ()
    if options.device == "xpu":
        on_host = host_fits and not sandboxed
        toolchain = choose_toolchain(options, distro, release, host, layout.cache, on_host)
        kept = host.driver_stream() if on_host and distro.streams else None
        stream_name = _choose_stream(options, distro, kept, warnings)
        stream = None if options.driver == "none" else distro.streams.get(stream_name)
        pti = _choose_pti(options, distro, toolchain, stream_name)
        wanted = options.arch or release.default_arch
        gpu_ids = host.gpu_ids() if wanted.lower() == "auto" and (host_fits or sandboxed) else ()
        targets, arch_warnings = choose_targets(wanted, distro, release, gpu_ids)
        warnings += arch_warnings
        _refuse_clashing_mkl(toolchain, [*release.mkl, *options.set_])

    conditions = {"always", distro.platform, options.device, options.profile, "pti" if pti else "no-pti"}
    conditions |= {
        name
        for name, holds in {
            "mkl": release.mkl,
            "stripped": options.profile in ("release", "quick"),
            "distro-source": source.kind == "distro",
        }.items()
        if holds
    }
    same_series = not checkout.version or numbers(checkout.version)[:2] == numbers(release.version)[:2]
    route: Route = release.route
    if checkout.backend and source.kind != "builtin":
        route = "scikit-build-core" if checkout.backend.startswith("scikit_build_core") else "setuptools"
    return BuildSpec(
        options=options,
        distro=distro,
        release=release,
        layout=layout,
        source=source,
        ops=ops_origin(options.xpu_ops) if toolchain else None,
        toolchain=toolchain,
        stream=stream,
        pti=pti,
        targets=targets,
        variables=choose_variables(release, conditions, options.variables, layout),
        route=route,
        base_version=release.version if same_series or release.overlay else checkout.version,
        sandboxed=sandboxed,
        host_fits=host_fits,
        warnings=tuple(warnings),
    )


def _choose_release(options: Options, distro: Distro, checkout: CheckoutFacts) -> tuple[Release, list[str]]:
    overlays = recipes.overlays()
    named_overlay = options.torch.lower() in overlays
    overlay: Table | None = overlays.get(options.source) or overlays.get(checkout.overlay)
    if named_overlay:
        overlay = overlays[options.torch.lower()]
    name = recipes.release_name(options.torch) if options.torch and not named_overlay else ""
    warnings = []
    if options.source == "distro":
        package = distro.source_package
        if package is None:
            raise UsageError(f"{distro.title} has no PyTorch source package.", "Use --distro debian13 --sandbox.")
        if name not in ("", package.torch) and not recipes.is_recipe_file(name):
            raise UsageError(f"{distro.title} has PyTorch {package.torch}, not {name}.", "Drop --torch.")
        name, overlay = name or package.torch, package.release
    elif checkout.version and not overlay:
        fitting = recipes.release_for_checkout(checkout.version)
        if not name and not fitting:
            raise UsageError(
                f"The source is PyTorch {checkout.version}, older than any recipe.",
                f"XPU builds start with {recipes.versions()[0]}; choose a newer --ref.",
            )
        if not name and fitting:
            # version.txt keeps saying x.y.0a0 on a release branch, so a tag knows better.
            tagged = options.ref.removeprefix("v")
            name = tagged if tagged in recipes.versions() else fitting
            warnings.append(f"The source says it is {checkout.version}: using the recipe for {name}.")
        elif numbers(name) and numbers(name)[:2] != numbers(fitting or "")[:2]:
            warnings.append(f"The source says it is {checkout.version}, but --torch chose the recipe for {name}.")
    elif not name and options.ref.removeprefix("v") in recipes.versions():
        name = options.ref.removeprefix("v")
    return recipes.release(name or recipes.DEFAULT_RELEASE, overlay), warnings


def _choose_stream(options: Options, distro: Distro, kept: str | None, warnings: list[str]) -> str:
    named = options.driver not in ("auto", "none")
    if named and options.driver not in distro.streams:
        if distro.platform == "windows":
            warnings.append(f"Windows has no driver streams, so --driver {options.driver} has no effect.")
            return ""
        raise UsageError(
            f"Intel has no {options.driver} driver stream for {distro.title}.",
            "Drop --driver, or use --distro ubuntu24 --sandbox.",
        )
    if kept and named and kept != options.driver:
        warnings.append(f"The working {kept} driver is kept; xpubuild never replaces one.")
    name = kept or (options.driver if named else distro.stream)
    if named and (warning := distro.streams[options.driver].warning):
        warnings.append(warning)
    return name


def _choose_pti(options: Options, distro: Distro, toolchain: Toolchain, stream: str) -> bool:
    allowed = toolchain.recipe.pti_streams
    stream_fits = not allowed or not stream or stream in allowed
    if options.pti is None:
        return distro.platform == "linux" and toolchain.pti_script is not None and stream_fits
    if options.pti and not stream_fits and options.driver != "none":
        raise UsageError(
            f"PTI needs the {allowed[0]} driver stream, and this build has {stream}.",
            f"Use --driver {allowed[0]}; or --driver none --pti on a build server; or --no-pti.",
        )
    if options.pti and toolchain.pti_script is None:
        raise UsageError(
            "This toolchain or release has no PTI.", "Use --no-pti, or --toolchain installer with 2.5 or later."
        )
    return options.pti


def _refuse_clashing_mkl(toolchain: Toolchain, settings: list[str]) -> None:
    series = toolchain.recipe.clashing_mkl
    for setting in settings if series and toolchain.scripts else ():
        name, _, value = setting.partition("=")
        if re.search(rf"(?i)mkl\D*{series}", f"{name}={os.path.realpath(value) if os.path.isabs(value) else value}"):
            raise UsageError(
                f"{setting} mixes oneMKL {series} with {toolchain.name}, whose own oneMKL clashes with it.",
                "Leave MKL to the recipe.",
            )


def _check_combinations(options: Options, distro: Distro, release: Release, source: Origin, sandboxed: bool) -> None:
    windows, cpu = distro.platform == "windows", options.device == "cpu"
    workdir, location = options.workdir or os.path.abspath(distro.workdir), source.location
    refusals = [
        (
            distro.platform not in release.platforms,
            f"PyTorch {release.version} has no XPU build for {distro.title}.",
            "Use --torch 2.5.1 or later.",
        ),
        (
            options.develop and source.kind != "checkout",
            "--develop needs a local git checkout, as it stands.",
            "Give --source PATH, without --ref.",
        ),
        (
            options.develop and (options.patch or options.xpu_ops),
            "--develop changes none of your files, so it takes no --patch or --xpu-ops.",
            "Make the change in the checkout itself.",
        ),
        (
            options.develop and (options.portable or options.with_),
            "--develop makes no wheel for --portable or --with.",
            "Drop one of them.",
        ),
        (options.portable and (windows or cpu), "--portable is for XPU builds on Linux.", "Drop --portable."),
        (cpu and options.pti, "PTI profiles GPUs, and --device cpu has none.", "Drop --pti."),
        (sandboxed and windows, "There is no sandbox for Windows.", "Build on Windows itself."),
        (
            sandboxed and not (distro.sandbox or options.sandbox_root),
            f"A sandbox of {distro.title} needs its root file system.",
            "Give --sandbox-root FILE: a tarball as `docker export` writes it.",
        ),
        (options.target and options.until not in ("", "compile"), "--target stops after compile.", "Drop --until."),
        (
            options.no_compiler_cache and options.remote_cache,
            "--remote-cache needs the compiler cache.",
            "Drop --no-compiler-cache.",
        ),
        (
            source.kind in ("checkout", "folder") and Path(location).is_relative_to(workdir),
            "The source lies inside the workdir, which xpubuild overwrites.",
            "Choose another --workdir.",
        ),
    ]
    for wrong, message, fix in refusals:
        if wrong:
            raise UsageError(message, fix)
    for name in options.with_:
        companion = release.companions.get(name)
        if not companion or not (companion.version or companion.version_files):
            raise UsageError(
                f"The recipe for PyTorch {release.version} knows no matching version of {name}.",
                f"Drop it from --with, or set companions.{name}.version in a recipe of your own.",
            )
