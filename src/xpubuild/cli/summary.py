"""How a build ended, for people and as JSON."""

from typing import Any

from xpubuild.cli import output
from xpubuild.files import GIGABYTE
from xpubuild.pipeline.run import Result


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
            from xpubuild.diagnose.explain import describe

            output.complain(f"\n{describe(findings[:2])}\n")
        output.error(error)
        output.complain(f"  log: {result.outcomes[stage].log}")
        output.complain(f"The {stage} stage failed. The same command goes on from there.")
        return 1
    _show_summary(result)
    return 0


def _show_summary(result: Result) -> None:
    build, layout = result.build, result.build.layout
    rows = []
    if result.outcomes:
        times = {decision.stage.name: result.outcomes.get(decision.stage.name) for decision in result.decisions}
        rows.append(
            (
                "Time",
                ", ".join(
                    f"{name}\0{output.duration(item.seconds)}".replace(" ", "\0")
                    for name, item in times.items()
                    if item
                ),
            )
        )
    else:
        output.say("Everything is up to date.")
    if "compile" in result.outcomes:
        rows += _compile_rows(build.checkpoints.result("compile"))
    names = [decision.stage.name for decision in result.decisions]
    if "verify" in names and (verified := build.checkpoints.result("verify")):
        rows.append(("GPU", f"Checked on {verified['gpu']}." if verified["gpu"] else "Nothing ran on a GPU."))
    if wheel := result.wheel:
        companions = (
            [layout.dist / item["wheel"] for item in build.checkpoints.result("companions").values()]
            if "companions" in names
            else []
        )
        rows += [("Wheel", str(wheel)), ("Install", build.shown(["pip", "install", wheel, *companions]))]
        if build.spec.toolchain and not build.options.portable:
            script = layout.env / ("runtime.bat" if layout.windows else "runtime.sh")
            rows.append(("Before use", build.shown(["call" if layout.windows else "source", script])))
    elif "wheel" in names:
        rows.append(("Use", build.shown(["xpubuild", "shell", "--workdir", layout.workdir])))
    else:
        rows.append(
            (
                "Stopped",
                f"after {names[-1]}, as asked" + (f"; the output is in {layout.build}" if build.options.target else ""),
            )
        )
    output.say()
    for label, text in rows:
        # Commands stay on one line, to be pasted; NUL keeps a name and its figure together.
        folded = (
            f"{label:<11}{text}"
            if label in ("Install", "Before use", "Use", "Wheel")
            else output.wrapped(text, f"{label:<11}")
        )
        output.say(folded.replace("\0", " "))


def _compile_rows(compiled: dict[str, Any]) -> list[tuple[str, str]]:
    from xpubuild.cache.wrappers import KINDS

    counts = [f"{KINDS[kind]}: {item['hits']} hit, {item['misses']} missed" for kind, item in compiled["cache"].items()]
    slowest = ", ".join(
        f"{name}\0{output.duration(seconds)}".replace(" ", "\0") for name, seconds in compiled["slowest"]
    )
    memory = (
        f"{compiled['peak_memory'] / GIGABYTE:.1f} GB at the peak, "
        f"with {compiled['jobs']} job{'s' * (compiled['jobs'] > 1)}"
    )
    rows = [
        ("Cache", "; ".join(count.replace(" ", "\0") for count in counts)),
        ("Memory", memory),
        ("Slowest", slowest),
    ]
    return [row for row in rows if row[1]]
