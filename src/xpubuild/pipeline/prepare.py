"""From what the user gave to a Build: remembered options, the lock file, resolved refs, the spec."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from xpubuild.buildenv.build import Build, Resolved
from xpubuild.engine.checkpoints import Checkpoints
from xpubuild.errors import UsageError
from xpubuild.formats.pins import Pin
from xpubuild.host.facts import host_facts
from xpubuild.sources.patches import read_patches
from xpubuild.sources.pinning import Pinner
from xpubuild.spec import recipes
from xpubuild.spec.build_spec import BuildSpec, make_spec
from xpubuild.spec.facts import CheckoutFacts
from xpubuild.spec.flags import STAGES
from xpubuild.spec.options import CHOICE_ATTRIBUTES, Options
from xpubuild.spec.places import OPS_FOLDER, absolute
from xpubuild.spec.source import Origin
from xpubuild.spec.tables import Table
from xpubuild.workdir.cache_folder import claim_cache
from xpubuild.workdir.saved import Memory, recall

if TYPE_CHECKING:
    from xpubuild.lockfile.replay import Replay


@dataclass
class Prepared:
    build: Build
    memory: Memory  # to store, once the workdir is ours
    warnings: list[str] = field(default_factory=list)
    replay: "Replay | None" = None


def workdir_of(given: Table) -> Path:
    if given.get("workdir"):
        return Path(given["workdir"])
    distro = given.get("distro") or ("windows" if os.name == "nt" else "")
    return Path(absolute(recipes.distro(distro).workdir if distro else "work", Path.cwd()))


def _options(values: Table, workdir: Path, memory: Memory) -> Options:
    try:
        return msgspec.convert({"cache_dir": memory.cache_dir, **values, "workdir": str(workdir)}, Options)
    except msgspec.ValidationError as error:
        raise UsageError(f"The options that {workdir} remembers are damaged: {error}.", "Give them again.") from error


def _choices(values: Table) -> Table:
    return {name: value for name, value in values.items() if name in CHOICE_ATTRIBUTES}


def repeated_choices(given: Table) -> Table:
    """Any choice starts from the defaults, so that dropping a flag undoes it; none at all means "as before"."""
    return {} if _choices(given) else recall(workdir_of(given)).choices


def prepare(
    given: Table,
    *,
    may_fetch: bool = False,
    warn: Callable[[str], None] = lambda _: None,
    approve: "Callable[[Replay], None]" = lambda _: None,
    store: Path | None = None,
) -> Prepared:
    """Without `may_fetch` this uses no network and writes nothing. `approve` sees a lock file before it is used."""
    workdir = workdir_of(given)
    before = recall(workdir)
    choices = _choices(given) or before.choices
    values, replay = {**given, **choices}, None
    if values.get("lock"):
        from xpubuild.lockfile.replay import Replay

        replay = Replay(Path(values["lock"]), choices)
        values = {**replay.options(), **values}
        if replay.digest != before.trusted_lock:
            approve(replay)
    options, host = _options(values, workdir, before), host_facts()
    facts = replay.lock.source.pin.facts if replay else CheckoutFacts()
    spec = make_spec(options, host, facts, provisional=True)

    known, bundle, companions = dict(before.pins), None, {}
    if options.bundle:
        from xpubuild.formats.bundle import read_manifest, unpack_bundle, unpacked_folder

        bundle = unpacked_folder(Path(options.bundle), spec.layout.cache)
        if may_fetch:
            claim_cache(spec.layout.cache)
            unpack_bundle(Path(options.bundle), spec.layout.cache)
        manifest = read_manifest(Path(options.bundle), spec.layout.cache)
        known, companions = known | manifest.pins, manifest.companions
        if manifest.toolchain and options.toolchain in ("", "packages"):
            values["toolchain"] = manifest.toolchain
            options = options.changed(toolchain=manifest.toolchain)
    follow = not options.bundle and not (choices_equal(choices, before.choices) and _was_interrupted(workdir))
    # A build that the host will refuse must not start to fetch.
    pinner = Pinner(
        spec,
        store or bundle or spec.layout.cache,
        known,
        may_fetch and (spec.host_fits or spec.sandboxed),
        follow,
        warn,
    )
    source = pinner.pin(spec.source)
    spec = make_spec(options, host, source.facts)
    resolved = Resolved(source, _pin_ops(spec, pinner), read_patches(spec), companions=companions)
    if replay:
        resolved = replay.resolved(spec, resolved)
    build = Build(spec, resolved, bundle, store)
    memory = Memory(
        choices=choices,
        effective=_choices(values),
        cache_dir=options.cache_dir,
        version=build.version,
        checkout=source.facts,
        pins=pinner.used,
        trusted_lock=replay.digest if replay else "",
    )
    return Prepared(build, memory, list(spec.warnings), replay)


def choices_equal(one: Table, other: Table) -> bool:
    return msgspec.json.encode(one, order="sorted") == msgspec.json.encode(other, order="sorted")


def _was_interrupted(workdir: Path) -> bool:
    checkpoints = map(Checkpoints(workdir).read, STAGES)
    return any(checkpoint and checkpoint.state in ("running", "interrupted") for checkpoint in checkpoints)


def _pin_ops(spec: BuildSpec, pinner: Pinner) -> Pin | None:
    if spec.ops:
        return pinner.pin(spec.ops, read_facts=False)
    own = Path(spec.source.location, OPS_FOLDER)
    if spec.toolchain and spec.source.kind == "checkout" and (own / ".git").exists():
        pin = pinner.pin(Origin("checkout", str(own)))
        # A clean clone is what xpu.txt gives anyway, and --develop makes one: that must change no input.
        return pin if pin.edits else None
    return None


def recalled(given: Table) -> Build:
    """The build that a workdir holds, as it last ran: for the tasks that need only --workdir."""
    workdir = workdir_of(given)
    memory = recall(workdir)
    if not memory.version:
        raise UsageError(f"There is no build in {workdir}.", "Run `xpubuild build` first, or give its --workdir.")
    how = {name: value for name, value in given.items() if name not in CHOICE_ATTRIBUTES}
    options = _options({**how, **memory.effective}, workdir, memory)
    if not options.develop and os.path.isabs(options.source):
        # What was copied may be gone by now; the workdir's copy is what counts.
        options = options.changed(source="upstream", ref="")
    spec = make_spec(options.changed(xpu_ops=""), host_facts(), memory.checkout)
    return Build(spec, Resolved(Pin(identity=""), version=memory.version))
