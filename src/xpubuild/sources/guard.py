"""Wraps the commands that build in the source, so that what they compile is what the build records."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from xpubuild.buildenv.build import Build
from xpubuild.engine.stage import Attempt, Step
from xpubuild.errors import XpubuildError
from xpubuild.formats.pins import Pin
from xpubuild.host.checkout import read_checkout
from xpubuild.sources.build_tree import forget_untracked_results
from xpubuild.sources.compiled_files import CompiledFiles
from xpubuild.sources.listing import load_listing
from xpubuild.sources.ops_codegen import lend_templates
from xpubuild.sources.strangers import record_as_by_products, recording_by_products, users_new_code
from xpubuild.sources.workdir_edits import undo_changes
from xpubuild.sources.workdir_tree import record_as_generated, source_tree, users_edits
from xpubuild.spec.places import OPS_FOLDER
from xpubuild.wording import some_of

Run = Callable[[Attempt], object]


def guarded(build: Build, step: Step) -> Step:
    """For a command that may run CMake or ninja."""

    def run(attempt: Attempt) -> None:
        lend_templates(build.layout, build.release.ops_codegen)
        step.run(attempt)

    return step.instead(partial(_run_in_checkout if build.options.develop else _run_in_workdir, build, run))


def generating(build: Build, step: Step) -> Step:
    """For a command whose job is to write into the source."""
    if build.options.develop:
        return step

    def run(attempt: Attempt) -> None:
        undo_changes(build.layout, attempt)
        with recording_by_products(build.layout):
            try:
                step.run(attempt)
            finally:
                record_as_generated(build.layout, source_tree(build.layout).changed_files())
                record_as_by_products(build.layout, users_new_code(build.layout))

    return step.instead(run)


def _begin(build: Build) -> CompiledFiles:
    files = CompiledFiles(build.layout, load_listing(build.layout, "patch"))
    forget_untracked_results(build, files.changed(), files.doubtful())
    files.begin()
    return files


def _run_in_checkout(build: Build, run: Run, attempt: Attempt) -> None:
    """The user goes on working, so the result is theirs to use. It just does not count as up to date."""
    files = _begin(build)
    run(attempt)
    changed = files.written_since() or _changed_since_pinned(build)
    if not changed:
        files.settle()
        return
    attempt.doubt(f"{some_of(changed)} changed while it ran")
    attempt.note(f"{some_of(changed)} changed during the build. Build again to be sure of what you have.")


def _changed_since_pinned(build: Build) -> list[str]:
    source, ops = build.layout.source, build.resolved.ops
    changed = _differences(source, build.resolved.source)
    for path, _, commit in build.results.source().repositories:
        if path == OPS_FOLDER:
            changed += _differences(source / path, ops or Pin(identity=commit, commits={"": commit}))
    return changed


def _differences(folder: Path, pin: Pin) -> list[str]:
    now = read_checkout(folder)
    edited = [name for name in now.edits | pin.edits if now.edits.get(name) != pin.edits.get(name)]
    moved = [path for path in now.commits | pin.commits if now.commits.get(path) != pin.commits.get(path)]
    return edited + [f"the commit of {path or folder.name}" for path in moved]


def _run_in_workdir(build: Build, run: Run, attempt: Attempt) -> None:
    """Both the user and PyTorch's build may write to the source's files. Only the build does the same twice."""
    layout = build.layout
    files = _run_on_true_source(build, run, attempt)
    written = [*files.written_since(), *users_new_code(layout)]
    if not written:
        files.settle()
        return
    first_edits = users_edits(layout)
    attempt.write(f"# {some_of(written)} changed during this step, so it runs once more")
    files = _run_on_true_source(build, run, attempt)
    edits, new_code = users_edits(layout), users_new_code(layout)
    unexplained = {name for name, _ in edits.items() - first_edits.items()}
    unexplained |= {*files.written_since(), *new_code} - set(written)
    if unexplained:
        raise XpubuildError(
            f"{some_of(unexplained)} in {layout.source} changed during the build.",
            "Run the same command again. To edit while it builds, use your own checkout with --develop.",
        )
    if edits or new_code:
        attempt.note(f"The build itself writes {some_of([*edits, *new_code])}, which is not taken for an edit.")
    record_as_generated(layout, edits)
    record_as_by_products(layout, new_code)
    files.settle()


def _run_on_true_source(build: Build, run: Run, attempt: Attempt) -> CompiledFiles:
    undo_changes(build.layout, attempt)
    files = _begin(build)
    with recording_by_products(build.layout):
        run(attempt)
    return files
