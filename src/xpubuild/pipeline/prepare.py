"""From what the user gave, or from what a workdir holds, to a Build."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from xpubuild.config import recipes
from xpubuild.config.options import Options
from xpubuild.config.places import absolute
from xpubuild.config.user_options import UserOptions
from xpubuild.engine.checkpoints import Checkpoints
from xpubuild.environment.build import Build, Resolved, build_of_version, fetcher_for
from xpubuild.errors import UsageError, XpubuildError
from xpubuild.files import sha256_of
from xpubuild.pipeline.lock.replay import Replay
from xpubuild.pipeline.lock.trust import ClaimChecker
from xpubuild.pipeline.stages.sequence import stage_named, stages_to_run, wanted_stages
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.resolve.facts import CheckoutFacts
from xpubuild.resolve.make_spec import make_spec
from xpubuild.source.bundle import Manifest, read_manifest, unpack_bundle, unpacked_directory
from xpubuild.source.kinds.base import Pinner, source_kind
from xpubuild.source.ops import pin_ops
from xpubuild.source.patches import read_patches
from xpubuild.system.facts import host_facts
from xpubuild.system.inherited import ignored_variables
from xpubuild.workdir.cache_directory import use_cache
from xpubuild.workdir.pins import Pin
from xpubuild.workdir.saved import Memory, SavedBuild, load_saved
from xpubuild.workdir.status import Status, read_status

# Is shown a lock file, with all in it that needs trust, before any of that is used. It raises to refuse.
Approve = Callable[[Replay, list[str]], None]


class Prepared(msgspec.Struct, frozen=True):
    build: Build
    saved: SavedBuild  # to store, once the workdir is ours
    replay: Replay | None = None
    problems: list[XpubuildError] = []  # with the source, if it was not to be fetched


def workdir_of(given: UserOptions) -> Path:
    if given.options.workdir:
        return Path(given.options.workdir)
    distro = given.options.distro
    if not distro and os.name == "nt":
        distro = "windows"
    if not distro:
        return Path.cwd() / "work"
    return Path(absolute(recipes.distro(distro).workdir, Path.cwd()))


def options_in(workdir: Path, given: UserOptions, saved: SavedBuild) -> Options:
    options = given.options
    return options.changed(
        workdir=str(workdir),
        cache_dir=options.cache_dir or saved.cache_dir,
        until=stage_named(options.until, "--until"),
        redo=stage_named(options.redo, "--redo"),
    )


def prepare(
    given: UserOptions,
    *,
    may_fetch: bool = False,
    warn: Callable[[str], None] = lambda _: None,
    approve: Approve | None = None,
    store: Path | None = None,
    memory: Memory | None = None,
) -> Prepared:
    """Without `may_fetch` this uses no network and writes nothing. `memory` is what the workdir is to remember."""
    workdir = workdir_of(given)
    before = load_saved(workdir)
    choices = given.choices()
    memory = memory or Memory(choices=dict(choices.values))

    replay, facts = None, CheckoutFacts()
    if given.options.lock:
        replay = Replay(Path(given.options.lock), choices)
        given = given.over(replay.options())
        facts = replay.lock.source.pin.facts
    spec = make_spec(options_in(workdir, given, before), host_facts(), facts, provisional=True)

    bundle, manifest = _open_bundle(spec, may_fetch)
    fetcher = fetcher_for(spec, bundle, store)
    if replay and approve and replay.digest != before.trusted_lock:
        checker = ClaimChecker(replay.lock, fetcher, spec.layout.cache, manifest.companions)
        approve(replay, replay.untrusted_inputs + [str(claim) for claim in replay.claims if not checker.holds(claim)])
    if manifest.toolchain and given.options.toolchain in ("", "packages"):
        given = given.changed(toolchain=manifest.toolchain)
    # A build that was interrupted goes on with the commit that it had.
    resumes = before.has_choices_of(memory) and _was_interrupted(workdir, spec.options)
    pinner = Pinner(
        spec,
        fetcher,
        known=before.pins | manifest.pins,
        # A build that the host will refuse must not start to fetch.
        may_fetch=may_fetch and spec.can_run_here,
        follow=not bundle and not resumes,
        warn=warn,
    )
    source = source_kind(spec.source).pin(pinner)

    spec = make_spec(options_in(workdir, given, before), host_facts(), source.facts)
    resolved = Resolved(source, pin_ops(spec, pinner), read_patches(spec, pinner), companions=manifest.companions)
    if spec.onednn:
        resolved = replace(resolved, onednn=source_kind(spec.onednn).pin(replace(pinner, read_facts=False)))
    resolved = replace(resolved, sandbox_root=_pin_root(spec, pinner), warnings=(*pinner.warnings, *_unheeded(spec)))
    saved = SavedBuild(
        **memory.fields(),
        effective=dict(given.choices().values),
        cache_dir=spec.options.cache_dir,
        checkout=source.facts,
        pins=pinner.kept,
    )
    if replay:
        resolved = replay.resolved(resolved, spec)
        saved.trusted_lock = replay.digest
    build = Build(spec, resolved, pinner.fetcher)
    saved.version = build.version
    return Prepared(build, saved, replay, pinner.problems)


def _unheeded(spec: BuildSpec) -> list[str]:
    names = ignored_variables(spec.variables.environment)
    if not names:
        return []
    return [f"The build ignores your exported {', '.join(names)}. Give it --set NAME=VALUE, --arch or --jobs instead."]


def _pin_root(spec: BuildSpec, pinner: Pinner) -> str:
    tarball = spec.options.sandbox_root
    if not os.path.isfile(tarball):
        return ""
    return pinner.of_file(f"root {tarball}", tarball, lambda: Pin(identity=sha256_of(Path(tarball))[:12])).identity


def _open_bundle(spec: BuildSpec, may_unpack: bool) -> tuple[Path | None, Manifest]:
    """The directory that it is unpacked to, and its manifest. Without --bundle, none and an empty one."""
    if not spec.options.bundle:
        return None, Manifest()
    file, cache = Path(spec.options.bundle), spec.layout.cache
    directory = unpacked_directory(file, cache)
    manifest = read_manifest(file, cache)
    if may_unpack:
        use_cache(cache)
        unpack_bundle(file, cache)
    return directory, manifest


def _was_interrupted(workdir: Path, options: Options) -> bool:
    """In a stage that this build goes through, since no other would ever be finished."""
    checkpoints = [Checkpoints(workdir).read(stage.name) for stage in stages_to_run(options)]
    return any(checkpoint and checkpoint.state in ("running", "interrupted") for checkpoint in checkpoints)


def reopen_build(given: UserOptions) -> Build:
    workdir = workdir_of(given)
    saved = load_saved(workdir)
    if not saved.version:
        raise UsageError(f"There is no build in {workdir}.", "Run `xpubuild build` first, or give its --workdir.")
    options = options_in(workdir, saved.effective_choices().over(given.without_choices()), saved)
    # What was copied may be gone by now; the workdir's copy is what counts.
    options = options.changed(onednn="", into="", debug_file=())
    if not (options.develop and os.path.isdir(options.xpu_ops)):
        options = options.changed(xpu_ops="")
    if not options.develop and os.path.isabs(options.source):
        options = options.changed(source="upstream", ref="")
    return build_of_version(make_spec(options, host_facts(), saved.checkout), saved.version)


def status_of(workdir: Path) -> Status:
    return read_status(workdir, wanted_stages(load_saved(workdir).effective_choices().options))
