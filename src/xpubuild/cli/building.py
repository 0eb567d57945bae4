"""The tasks that take build options: build, plan, env, doctor, verify."""

import os
from pathlib import Path
from typing import Any

from xpubuild.cli import output
from xpubuild.errors import HostNotReady, UsageError, XpubuildError, nearest
from xpubuild.spec.options import as_flags, given_options
from xpubuild.spec.tables import Table

Values = dict[str, Any]


def options_from(values: Values) -> Table:
    given = given_options(values, os.environ, Path.cwd())
    output.start(bool(given.get("json")))
    return given


def _build_options(values: Values) -> Table:
    """Says so if the workdir chooses: after a rehearsal, a plain `build` would pass for the real one."""
    from xpubuild.pipeline.prepare import repeated_choices

    given = options_from(values)
    if repeated := repeated_choices(given):
        # A variable may hold a secret, and this may be a CI log.
        names = [f"{item.partition('=')[0]}=..." for item in repeated.get("set_", ())]
        flags = " ".join(as_flags({**repeated, "set_": names}))
        output.note(f"As this workdir last had it: {flags}")
    return given


def required(values: Values, name: str, example: str) -> str:
    if not values.get(name):
        raise UsageError(f"--{name} is missing.", f"Give --{name} {example}.")
    return str(values[name])


def build(values: Values) -> int:
    if values["dry"]:
        return plan(values)
    from xpubuild.cli.summary import show_result
    from xpubuild.cli.terminal import Terminal
    from xpubuild.pipeline.run import run_build

    # A script that reads a build's document finds its keys even if no stage could start.
    output.if_unfinished(stages=[], wheel=None, lock=None, findings=[])
    return show_result(run_build(_build_options(values), Terminal(), output.ask))


def plan(values: Values) -> int:
    from xpubuild.doctor.gather import refuse_wrong_compiler
    from xpubuild.pipeline.prepare import prepare
    from xpubuild.pipeline.run import plan_build

    prepared = prepare(_build_options(values))
    spec, toolchain = prepared.build.spec, prepared.build.spec.toolchain
    refuse_wrong_compiler(prepared.build)
    stages: list[dict[str, Any]] = []
    for decision in plan_build(prepared.build):
        steps = decision.stage.steps() if decision.runs else []
        stages.append(
            {
                "name": decision.stage.name,
                "action": "run" if decision.runs else "skip",
                "reason": decision.reason,
                "commands": [line for step in steps for line in step.shown],
                "downloads": [address for step in steps for address in step.downloads],
            }
        )
    for warning in prepared.warnings:
        output.note(warning)
    if output.wants_json():
        chosen = {key: getattr(toolchain, key, None) for key in ("name", "version", "method")}
        heading = {"distro": spec.distro.name, "torch": spec.release.version, "toolchain": chosen, "arch": spec.arch}
        output.document(
            {
                **heading,
                "pti": spec.pti,
                "version": prepared.build.version,
                "warnings": prepared.warnings,
                "stages": stages,
            }
        )
        return 0
    output.say(f"{spec.release.package} {prepared.build.version} on {spec.distro.title}")
    if toolchain:
        output.say(
            output.wrapped(
                f"{prepared.build.toolchain_name}; AOT for {','.join(spec.arch) or 'none'}; "
                f"PTI {'on' if spec.pti else 'off'}"
            )
        )
    for stage in stages:
        output.say(
            ("\n" if stage["commands"] else "")
            + output.wrapped(f"{stage['action']}: {stage['reason']}", f"{stage['name']:<11}")
        )
        for line in (*(f"# download {address}" for address in stage["downloads"]), *stage["commands"]):
            output.say(output.wrapped(line[2:], "  # ", "  # ") if line.startswith("# ") else f"  {line}")
    return 0


def env(values: Values) -> int:
    from xpubuild.pipeline.prepare import prepare
    from xpubuild.render.script import SHELLS

    environment = prepare(_build_options(values)).build.environment
    shell = values.get("shell", environment.shell).lower()
    shell = {"pwsh": "powershell", "zsh": "bash", "sh": "bash"}.get(shell, shell)
    if shell not in SHELLS:
        raise UsageError(f"--shell cannot be `{shell}`.", nearest(shell, SHELLS))
    text = environment.script("build").text(shell)
    if output.wants_json():
        output.document({"shell": shell, "script": text})
    else:
        output.raw(text.encode(errors="surrogateescape"))
    return 0


def doctor(values: Values) -> int:
    from xpubuild.pipeline.examine import examine

    checks = examine(_build_options(values))
    if output.wants_json():
        output.document({"checks": checks})
    else:
        for check in checks:
            output.say(output.wrapped(f"{check.name}: {check.detail}", f"{check.status:<6}"))
            if check.fix:
                output.say(output.wrapped(check.fix, "      fix: "))
    return HostNotReady.exit_code if any(check.status == "fail" for check in checks) else 0


def verify(values: Values) -> int:
    from xpubuild.cli.terminal import Terminal
    from xpubuild.pipeline.verify_wheel import verify_wheel

    wheel = Path(required(values, "wheel", "FILE")).expanduser().absolute()
    verdict = verify_wheel(wheel, options_from(values), Terminal(), values["dry"])
    if output.wants_json():
        output.document(verdict)
    if verdict.error:
        output.error(XpubuildError(verdict.error, verdict.fix))
    return 1 if verdict.error else 0
