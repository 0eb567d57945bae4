"""Chooses and lists torch-xpu-ops: the user's choice, their own clone, or what the source's xpu.txt names."""

import os
from dataclasses import replace
from pathlib import Path

from xpubuild.config.places import OPS_DIRECTORY, OPS_PIN, is_url
from xpubuild.engine.stage import Attempt
from xpubuild.environment.runner import Runner
from xpubuild.errors import UsageError, XpubuildError
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.resolve.source import Origin
from xpubuild.source.kinds.base import UNKNOWN, Listed, Pinner, source_kind
from xpubuild.source.ops_clone import OpsClone
from xpubuild.source.ops_link import has_our_link, is_linked_as_asked
from xpubuild.vcs.builtin import builtin_repository
from xpubuild.vcs.git import joined_url
from xpubuild.vcs.tree import Listing, content_of
from xpubuild.workdir.pins import Pin


def own_clone(spec: BuildSpec) -> Origin:
    """Where a user's checkout of PyTorch has its clone of the ops."""
    return Origin("checkout", str(Path(spec.source.location, OPS_DIRECTORY)))


def pin_ops(spec: BuildSpec, pinner: Pinner) -> Pin | None:
    """None if the source's xpu.txt decides."""
    if spec.ops is None:
        return _pin_own_clone(spec, pinner)
    if spec.layout.ops_checkout and not is_linked_as_asked(spec.layout) and _pin_own_clone(spec, pinner):
        raise UsageError(
            f"{own_clone(spec).location} holds work of yours, and --xpu-ops would take its place.",
            "Move it elsewhere, or drop --xpu-ops to build it.",
        )
    return source_kind(spec.ops).pin(replace(pinner, read_facts=False))


def _pin_own_clone(spec: BuildSpec, pinner: Pinner) -> Pin | None:
    work_tree = source_kind(spec.source).work_tree
    if not (spec.toolchain and work_tree and (work_tree / OPS_DIRECTORY / ".git").exists()) or has_our_link(work_tree):
        return None
    clone = OpsClone(work_tree)
    # Its first fetch was cut short.
    if not clone.head():
        return None
    pin = source_kind(own_clone(spec)).pin(pinner)
    if pin.identity == clone.pinned_commit():
        # A clean clone is what xpu.txt gives anyway, and --develop makes one: that must change no input.
        return pin if pin.edits else None
    # A build in the checkout may leave new files in the clone, and those stay where they are when it moves.
    has_only_new_files = spec.layout.checkout and all(edit.added for edit in pin.edits.values())
    if (not pin.edits or has_only_new_files) and clone.follows_the_pin():
        return None
    pinner.warnings.append(
        f"{OPS_DIRECTORY} is built as it stands, at {pin.identity[:12]}, and not at the commit in {OPS_PIN}. "
        f"To go back to that, run `git -C {OPS_DIRECTORY} checkout {clone.pinned_ref()}`."
    )
    return pin


def pinned_ref(source: Listing) -> str:
    if OPS_PIN not in source:
        raise XpubuildError(f"The source has no {OPS_PIN}, so it has no XPU support.", "Choose PyTorch 2.4 or later.")
    return content_of(source[OPS_PIN]).decode(errors="replace").strip()


def list_ops(runner: Runner, attempt: Attempt, source: Listing) -> Listed:
    """For a copy."""
    spec, pin = runner.build.spec, runner.build.resolved.ops or UNKNOWN
    if spec.ops:
        return source_kind(spec.ops).list_files(runner, attempt, pin)
    ref = pinned_ref(source)
    origin = own_clone(spec) if pin.identity else Origin("git", usual_address(spec), ref)
    return source_kind(origin).list_files(runner, attempt, pin)


def usual_address(spec: BuildSpec) -> str:
    if is_url(spec.release.ops_url):
        return spec.release.ops_url
    # The sample's ops lie beside it, as its submodules do. A copy that has none takes the built-in ones.
    beside = joined_url(spec.source.location, spec.release.ops_url)
    if source_kind(spec.source).has_history and (is_url(beside) or os.path.isdir(beside)):
        return beside
    return str(builtin_repository(spec.layout.cache, "ops"))
