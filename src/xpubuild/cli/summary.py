"""Shows how a build ended."""

import textwrap
from collections.abc import Iterable

import msgspec

from xpubuild.cache.wrappers import KINDS
from xpubuild.cli import output
from xpubuild.cli.diagnostics import compiler_output, output_of_tests
from xpubuild.config.options import LIBTORCH
from xpubuild.diagnose.explain.describe import in_short
from xpubuild.diagnose.explain.finding import SOURCE_ERROR, UNKNOWN, Finding
from xpubuild.environment.runner import shown
from xpubuild.environment.scripts import script_file
from xpubuild.errors import XpubuildError
from xpubuild.files import GIGABYTE, chunks_of
from xpubuild.pipeline.document import build_document, compiled_in_this_run, features_in
from xpubuild.pipeline.run import Failure, Result
from xpubuild.pipeline.stages.verify import TestFailed
from xpubuild.source.user_paths import UserPaths
from xpubuild.wheels.libtorch import libtorch_zip
from xpubuild.wheels.publishing import companion_wheels
from xpubuild.wording import GLUE, at_most, counted, duration
from xpubuild.workdir.results import CacheResult, CompileResult, Hits

_MOST_MESSAGES = 2
_MOST_DIFFERENCES = 4
_QUICK_LACKS = (
    "It lacks optimised CPU code; AVX2 and AVX-512; torch.distributed, FBGEMM and XNNPACK, unless --set has them."
)


def show_result(result: Result) -> int:
    if output.wants_json():
        output.document(build_document(result).as_printed())
    if result.interruption:
        output.complain("Interrupted. The same command goes on from here.")
        return result.interruption.exit_code
    if result.failure:
        _show_failure(result, result.failure)
        return 1
    _show_summary(result)
    return 0


def _show_failure(result: Result, failure: Failure) -> None:
    findings, error = _findings_worth_showing(result, failure), failure.error
    if own_words := _own_words(result, failure):
        output.complain(f"\n{own_words}\n")
        if failure.stage == "compile" and findings and findings[0].kind == SOURCE_ERROR:
            error, findings = XpubuildError(f"The code does not compile. {findings[0].cause}", findings[0].fix), []
        findings = _beside_own_words(findings, UserPaths(result.build))
    if findings:
        output.complain(f"\n{output.as_typed(in_short(findings))}\n")
    _show_new_failures(result)
    output.error(error)
    log = result.outcomes[failure.stage].log
    if log:
        output.complain(f"  log: {log}")
    # They may well be the cause, and have long scrolled away.
    for warning in result.build.resolved.warnings:
        output.note(warning)
    output.complain(f"The {failure.stage} stage failed. The same command goes on from there.")


def _own_words(result: Result, failure: Failure) -> str:
    outcome = result.outcomes[failure.stage]
    if outcome.log is None or not outcome.log.is_file():
        return ""
    if isinstance(failure.error, TestFailed):
        return output_of_tests(outcome.log, failure.error.log_position, outcome.error_position)
    if failure.stage == "compile":
        return compiler_output(result.build, outcome.log)
    return ""


def _beside_own_words(findings: list[Finding], paths: UserPaths) -> list[Finding]:
    """Those that add something, with the user's paths."""
    return [
        msgspec.structs.replace(item, text=paths.within(item.text), context=list(map(paths.within, item.context)))
        for item in findings
        if item.kind != UNKNOWN
    ]


def _show_new_failures(result: Result) -> None:
    for suite in result.suites:
        for test, message in list(suite.messages.items())[:_MOST_MESSAGES]:
            output.complain(f"\n{test}\n{textwrap.indent(message, '  ')}\n")


def _findings_worth_showing(result: Result, failure: Failure) -> list[Finding]:
    """A finding in our own report of the error would only repeat it."""
    outcome = result.outcomes[failure.stage]
    if not (result.findings and failure.error.fix and outcome.log):
        return result.findings
    lines_before, bytes_left = 0, outcome.error_position
    for chunk in chunks_of(outcome.log):
        lines_before += chunk[: max(0, bytes_left)].count(b"\n")
        bytes_left -= len(chunk)
    return [finding for finding in result.findings if finding.line <= lines_before]


def _show_summary(result: Result) -> None:
    output.say("" if result.outcomes else "Everything is up to date.\n")
    for label, text in _figures(result).items():
        if text:
            output.say(output.wrapped(text, output.column(label)))
    # Not folded, so that they can be pasted.
    for label, line in _how_to_use(result).items():
        output.say(output.column(label) + line)


def _figures(result: Result) -> dict[str, str]:
    build = result.build
    ran = [decision.stage.name for decision in result.decisions if decision.stage.name in result.outcomes]
    figures = {"Time": _times((name, result.outcomes[name].seconds) for name in ran)}
    compiled = compiled_in_this_run(result)
    if compiled:
        figures |= _compile_figures(compiled)
    if compiled and result.reaches("cache"):
        figures["Nightly"] = _what_fitted(build.results.cache(), compiled)
    if result.reaches("verify"):
        figures["GPU"] = build.results.verify().where_it_ran
        figures["Suites"] = "\n".join(f"{suite.name}: {suite.counts}" for suite in result.suites)
    if not result.reaches("wheel"):
        figures["Stopped"] = f"after {result.decisions[-1].stage.name}, as asked"
        if build.options.target:
            figures["Stopped"] += f"; the output is in {build.layout.build}"
    if build.spec.toolchain:
        figures["Lacks"] = _lacking(result)
    if build.options.profile == "quick":
        figures["Quick"] = _QUICK_LACKS
    figures["Note"] = " ".join(build.spec.notices)
    return figures


def _lacking(result: Result) -> str:
    return ", ".join(item.recipe.title for item in features_in(result) if item.official and not item.built)


def _compile_figures(compiled: CompileResult) -> dict[str, str]:
    counts = [f"{KINDS[kind]}: {_hits_in_words(hits)}" for kind, hits in compiled.cache.items()]
    return {
        "Cache": "; ".join(count.replace(" ", GLUE) for count in counts),
        "Memory": f"{compiled.peak_memory / GIGABYTE:.1f} GB at the peak, with {counted(compiled.jobs, 'job')}",
        "Slowest": _times(compiled.slowest),
    }


def _what_fitted(fetched: CacheResult, compiled: CompileResult) -> str:
    if not (fetched.differences and any(counts.misses for counts in compiled.cache.values())):
        return fetched.taken
    return f"{fetched.taken} That build differs: {at_most(_MOST_DIFFERENCES, fetched.differences)}."


def _hits_in_words(counts: Hits) -> str:
    words = f"{counts.hits} hit, {counts.misses} missed"
    return f"{words}, {counts.uncached} not cacheable" if counts.uncached else words


def _times(seconds: Iterable[tuple[str, float]]) -> str:
    return ", ".join(f"{name} {duration(spent)}".replace(" ", GLUE) for name, spent in seconds)


def _how_to_use(result: Result) -> dict[str, str]:
    build, layout = result.build, result.build.layout
    shell = output.as_typed(shown(layout, ["xpubuild", "shell", "--workdir", layout.workdir]))
    if not result.reaches("wheel"):
        return {}
    if result.reaches("install"):
        made = {"Wheel": str(result.wheel)} if result.wheel else {}
        return made | {"Use": f"{build.python.path}, with nothing sourced"}
    if result.wheel is None:
        return {"Use": shell}
    wheels = [result.wheel]
    if result.reaches("companions"):
        wheels += companion_wheels(build)
    lines = {"Wheel": str(result.wheel), "Install": shown(layout, ["pip", "install", *wheels])}
    if build.spec.toolchain and not build.options.brings_its_runtime:
        verb = "call" if layout.windows else "source"
        lines["Before use"] = shown(layout, [verb, script_file(layout, "runtime")])
    if result.reaches("companions") and LIBTORCH in build.options.with_:
        lines["For C++"] = str(libtorch_zip(build))
    if build.spec.sandboxed:
        lines["Made for"] = f"{build.spec.distro.title}. To enter the sandbox: {shell}"
    return lines
