"""How a build ended, for people and as JSON."""

from collections.abc import Iterable
from typing import Any

import msgspec

from xpubuild.cli import output
from xpubuild.files import GIGABYTE
from xpubuild.pipeline.run import Result
from xpubuild.workdir.results import Compiled

# Stands for a space at which no line may be folded, such as between a name and its figure.
_GLUE = "\0"


def build_document(result: Result) -> dict[str, Any]:
    build, stages = result.build, []
    for decision in result.decisions:
        name = decision.stage.name
        outcome, checkpoint = result.outcomes.get(name), build.checkpoints.read(name)
        earlier_log = build.layout.workdir / checkpoint.log if checkpoint and not decision.runs else None
        stages.append(
            {
                "name": name,
                "action": "run" if outcome else "skip",
                "state": outcome.state if outcome else "pending" if decision.runs else "done",
                "reason": decision.reason,
                "seconds": round(outcome.seconds, 3) if outcome else 0,
                "log": outcome.log if outcome else earlier_log,
            }
        )
    compiled = build.checkpoints.result("compile") if "compile" in result.outcomes else {}
    document = {
        "status": result.status,
        "stages": stages,
        "wheel": result.wheel,
        "lock": build.layout.lock_file,
        "findings": result.findings,
        "version": build.version,
        **{key: compiled.get(key) for key in ("cache", "jobs", "peak_memory", "slowest")},
    }
    if failure := result.failure:
        document |= {"failed_stage": failure[0], "error": failure[1].message, "fix": failure[1].fix}
    return document


def show_result(result: Result) -> int:
    if output.wants_json():
        output.document(build_document(result))
    if result.interruption:
        output.complain("Interrupted. The same command goes on from here.")
        return result.interruption.exit_code
    if failure := result.failure:
        stage, error = failure
        # An unknown finding that only repeats our own message says nothing new.
        if findings := [
            finding for finding in result.findings if error.message.split("\n")[0] not in finding.text or not error.fix
        ]:
            from xpubuild.explain.findings import describe

            output.complain(f"\n{output.as_typed(describe(findings[:2]))}\n")
        output.error(error)
        if log := result.outcomes[stage].log:
            output.complain(f"  log: {log}")
        output.complain(f"The {stage} stage failed. The same command goes on from there.")
        return 1
    _show_summary(result)
    return 0


def _show_summary(result: Result) -> None:
    build, layout = result.build, result.build.layout
    names = [decision.stage.name for decision in result.decisions]
    figures = {"Time": _times((name, result.outcomes[name].seconds) for name in names if name in result.outcomes)}
    if "compile" in result.outcomes:
        figures |= _compile_figures(msgspec.convert(build.checkpoints.result("compile"), Compiled))
    if "verify" in names:
        gpu = build.checkpoints.result("verify").get("gpu")
        figures["GPU"] = f"Checked on {gpu}." if gpu else "Nothing ran on a GPU."
    if "wheel" not in names:
        where = f"; the output is in {layout.build}" if build.options.target else ""
        figures["Stopped"] = f"after {names[-1]}, as asked{where}"

    output.say("" if result.outcomes else "Everything is up to date.\n")
    for label, text in figures.items():
        if text:
            output.say(output.wrapped(text, f"{label:<11}").replace(_GLUE, " "))
    # Not folded, so that they can be pasted.
    for label, line in _how_to_use(result, names).items():
        output.say(f"{label:<11}{line}")


def _how_to_use(result: Result, stages: list[str]) -> dict[str, str]:
    build, layout = result.build, result.build.layout
    shell = output.as_typed(build.shown(["xpubuild", "shell", "--workdir", layout.workdir]))
    if result.wheel is None:
        return {"Use": shell} if "wheel" in stages else {}
    companions = build.companion_wheels if "companions" in stages else []
    lines = {"Wheel": str(result.wheel), "Install": build.shown(["pip", "install", result.wheel, *companions])}
    if build.spec.toolchain and not build.options.portable:
        script = layout.env / ("runtime.bat" if layout.windows else "runtime.sh")
        lines["Before use"] = build.shown(["call" if layout.windows else "source", script])
    if build.spec.sandboxed:
        lines["Made for"] = f"{build.spec.distro.title}. To enter the sandbox: {shell}"
    return lines


def _times(seconds: Iterable[tuple[str, float]]) -> str:
    return ", ".join(f"{name} {output.duration(spent)}".replace(" ", _GLUE) for name, spent in seconds)


def _compile_figures(compiled: Compiled) -> dict[str, str]:
    from xpubuild.cache.wrappers import KINDS

    counts = (f"{KINDS[kind]}: {item.hits} hit, {item.misses} missed" for kind, item in compiled.cache.items())
    jobs = f"{compiled.jobs} job{'s' * (compiled.jobs > 1)}"
    return {
        "Cache": "; ".join(count.replace(" ", _GLUE) for count in counts),
        "Memory": f"{compiled.peak_memory / GIGABYTE:.1f} GB at the peak, with {jobs}",
        "Slowest": _times(compiled.slowest),
    }
