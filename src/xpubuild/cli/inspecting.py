"""The tasks that need only a workdir: status, logs, shell, clean; and recipes."""

import os
import signal
import subprocess
import time
from pathlib import Path

from xpubuild.cli import output
from xpubuild.cli.building import Values, options_from
from xpubuild.errors import UsageError, nearest
from xpubuild.files import MEGABYTE
from xpubuild.pipeline.prepare import recalled, workdir_of
from xpubuild.spec.flags import STAGES
from xpubuild.workdir.ownership import MARKER
from xpubuild.workdir.status import read_status, telling_stage


def _stage(values: Values) -> str:
    stage = str(values.get("stage", "")).lower()
    if stage and stage not in STAGES:
        raise UsageError(f"There is no stage `{stage}`.", nearest(stage, STAGES))
    return stage


def status(values: Values) -> None:
    folder = workdir_of(options_from(values))
    found = read_status(folder)
    if output.wants_json():
        output.document(found)
        return
    cells = sorted(path.parent for path in folder.glob(f"cells/*/{MARKER}"))
    if cells:
        output.say(f"{folder} holds the cells of `nightly`. Give one as --workdir:")
        for cell in cells:
            stage = telling_stage(read_status(cell))
            output.say(f"  {cell}" + (f": {stage.name} {stage.state}" if stage else ""))
        if telling_stage(found) is None:
            return
    output.say(f"{folder}: {'a build is running' if found.running else 'no build is running'}")
    for stage in found.stages:
        progress = f"{stage.done}/{stage.total}" if stage.total else ""
        spent = output.duration(stage.seconds) if stage.seconds is not None else ""
        log = os.path.relpath(stage.log, folder) if stage.log else ""
        output.say(f"{stage.name:<11}{stage.state:<12}{spent:>12}{progress:>12}  {log}".rstrip())


def logs(values: Values) -> None:
    folder, wanted = workdir_of(options_from(values)), _stage(values)
    shown: dict[str, int] = {}

    def show(log: str) -> bool:
        with open(log, "rb") as file:
            file.seek(shown.get(log, 0))
            while chunk := file.read(MEGABYTE):
                if not output.raw(chunk):
                    return False
            shown[log] = file.tell()
        return True

    while True:
        found = read_status(folder)
        stage = next((item for item in found.stages if item.name == wanted), None) if wanted else telling_stage(found)
        ended = not found.running or (stage is not None and bool(wanted) and stage.state not in ("running", "pending"))
        last_look = ended or not values.get("follow")
        if last_look and not shown and not (stage and stage.log):
            raise UsageError(
                f"{wanted or 'No stage'} has {'not ' * bool(wanted)}run in {folder}.",
                "`xpubuild status` shows what has.",
            )
        if output.wants_json() and stage and stage.log:
            output.document(
                {"stage": stage.name, "log": stage.log, "text": Path(stage.log).read_text(errors="replace")}
            )
            return
        if not all(map(show, [*shown, *([stage.log] if stage and stage.log else [])])) or last_look:
            return
        time.sleep(0.3)


def shell(values: Values) -> int:
    build = recalled(options_from(values))
    if not build.checkpoints.result("env"):
        raise UsageError(
            f"The environment in {build.layout.workdir} is not ready.", "Run `xpubuild build --until env`."
        )
    command, folder = values.get("command"), build.layout.source
    if values["dry"]:
        output.say(f"Would run {command or 'a shell'} in {folder}, after {build.environment.script_file('build')}.")
        return 0
    env = build.environment.captured("build")
    argv: list[str] | str
    if build.spec.windows:
        argv = f'"{env.get("COMSPEC", "cmd.exe")}" /d' + (f' /s /c "{command}"' if command else "")
    else:
        # The user's own start-up files would undo the point of it.
        argv = build.machine.enter(["bash", "--noprofile", "--norc", *(["-c", command] if command else [])], folder)
        env = {**env, "PS1": r"(xpubuild) \w \$ "}
    # Ctrl-C is for the shell; a handler, unlike ignoring, is not inherited.
    signal.signal(signal.SIGINT, lambda *_: None)
    code = subprocess.call(argv, env=env, cwd=folder)
    return code if code >= 0 else 128 - code


def clean(values: Values) -> None:
    from xpubuild.host.facts import host_facts
    from xpubuild.pipeline.clean import clean as run_clean
    from xpubuild.workdir.saved import recall

    given = options_from(values)
    folder = workdir_of(given)
    cache = Path(given.get("cache_dir") or recall(folder).cache_dir or host_facts().cache)
    done = run_clean(folder, cache, _stage(values), bool(values.get("all")), bool(values.get("caches")), values["dry"])
    if output.wants_json():
        output.document({"dry": values["dry"], "actions": done})
    for line in done:
        output.say(f"would {line}" if values["dry"] else line)
    if not done:
        output.say("There is nothing to clean.")


def recipes(values: Values) -> None:
    from xpubuild.spec import recipes as known

    options_from(values)
    distros, releases = known.all_distros(), [known.release(name) for name in known.versions()]
    toolchains = {name: known.toolchain(name) for name in known.names("toolchains")}
    tables: dict[str, list[dict[str, object]]] = {
        "distros": [
            {"name": item.name, "title": item.title, "toolchain": item.toolchain, "streams": list(item.streams)}
            for item in distros
        ],
        "releases": [{"name": item.version, "toolchain": item.toolchain, "python": item.python} for item in releases],
        "toolchains": [
            {"name": name, "product": item.name, "version": item.version, "conda": item.conda}
            for name, item in toolchains.items()
        ],
        "gpus": [
            {"name": item.family, "target": item.targets[0], "products": list(item.products)}
            for item in known.gpus().gpus
        ],
    }
    tables["releases"] += [{"name": name, "toolchain": "any release's", "python": ""} for name in known.overlays()]
    if output.wants_json():
        output.document(tables)
        return
    for title, rows in tables.items():
        cells = [
            [title, *list(rows[0])[1:]],
            *([" ".join(value) if isinstance(value, list) else str(value) for value in row.values()] for row in rows),
        ]
        widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
        for number, row in enumerate(cells):
            start = "".join(cell.ljust(width) for cell, width in zip(row[:-1], widths, strict=False))
            line = output.wrapped(row[-1], start) or start.rstrip()
            output.say(line if number else line.upper())
        output.say()
