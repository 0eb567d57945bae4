from msgspec import Struct

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import command
from xpubuild.config.options import BUILD_FLAGS
from xpubuild.config.user_options import UserOptions
from xpubuild.diagnose.doctor.gather import refuse_wrong_compiler
from xpubuild.engine.planner import Decision, skips
from xpubuild.environment.build import Build
from xpubuild.environment.features import as_json, features_of, gaps_in_words
from xpubuild.pipeline.prepare import prepare
from xpubuild.pipeline.run import plan_build, writes_the_source
from xpubuild.resolve.features import Feature
from xpubuild.source.workspaces import workspace_of
from xpubuild.wording import some_of


class PlannedStage(Struct):
    name: str
    action: str
    reason: str
    commands: list[str]
    downloads: list[str]
    certain: bool = True  # whether `build` will do as `action` says


@command(*BUILD_FLAGS)
def plan(arguments: Arguments) -> None:
    """Show what `build` would run, and why. Changes nothing."""
    show_plan(arguments.build_options())


def show_plan(given: UserOptions) -> None:
    prepared = prepare(given)
    if prepared.problems:
        raise prepared.problems[0]
    build = prepared.build
    refuse_wrong_compiler(build)
    decisions = plan_build(build)
    stages = [_planned(decision) for decision in decisions]
    features = features_of(build, is_configured=skips(decisions, "configure"))
    for warning in (*build.warnings, *build.spec.notices, *gaps_in_words(build, features)):
        output.note(warning)
    if writes_the_source(decisions) and (edits := workspace_of(build.layout).edits_in_the_way(build)):
        output.note(f"`build` will stop, because {some_of(edits)} changed in {build.layout.source}.")
    if output.wants_json():
        output.document(_document(build, stages, features))
        return
    _show_heading(build)
    for stage in stages:
        _show_stage(stage)


def _planned(decision: Decision) -> PlannedStage:
    if not decision.is_pending:
        return PlannedStage(decision.stage.name, "skip", decision.reason, [], [])
    planned = PlannedStage(decision.stage.name, "run", decision.reason, [], [], decision.action == "run")
    for step in decision.stage.steps():
        planned.commands += step.shown
        planned.downloads += step.downloads
    return planned


def _document(build: Build, stages: list[PlannedStage], features: list[Feature]) -> dict[str, object]:
    spec = build.spec
    return {
        "distro": spec.distro.name,
        "torch": spec.release.version,
        "toolchain": {key: getattr(spec.toolchain, key, None) for key in ("name", "version", "method")},
        "arch": spec.arch,
        "pti": spec.pti,
        "version": build.version,
        "warnings": build.warnings,
        "notices": spec.notices,
        "features": as_json(features),
        "stages": stages,
    }


def _show_heading(build: Build) -> None:
    spec = build.spec
    output.say(f"{spec.release.package} {build.version} on {spec.distro.title}")
    if spec.toolchain:
        pti = "on" if spec.pti else "off"
        output.say(output.wrapped(f"{spec.toolchain.title}; AOT for {spec.arch_list}; PTI {pti}"))


def _show_stage(stage: PlannedStage) -> None:
    if stage.commands:
        output.say()
    action = stage.action if stage.certain else "may run"
    output.say(output.wrapped(f"{action}: {stage.reason}", output.column(stage.name)))
    downloads = [f"# download {address}" for address in stage.downloads]
    for line in downloads + stage.commands:
        if line.startswith("# "):
            output.say(output.wrapped(line.removeprefix("# "), "  # ", "  # "))
        else:
            # Not folded, so that it can be pasted.
            output.say(f"  {line}")
