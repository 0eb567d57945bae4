"""Installs conda-forge packages into a prefix in the cache, which builds share."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from xpubuild.buildenv.build import Build
from xpubuild.engine.stage import Attempt, Step
from xpubuild.files import remove, write_atomically
from xpubuild.host import locks
from xpubuild.host.inherited import find_micromamba

COMPLETE = ".xpubuild-complete"


def channel_options(build: Build) -> tuple[str, ...]:
    return ("--override-channels", "--channel", build.registry("conda-forge") or "conda-forge")


def bundled_packages(build: Build, prefix: Path) -> Path | None:
    folder = build.bundle / "conda" / prefix.name if build.bundle else None
    return folder if folder and folder.is_dir() else None


def create_step(
    build: Build, prefix: Path, packages: Sequence[str], proof: Path, finish: Callable[[], None] = lambda: None
) -> Step:
    bundled = bundled_packages(build, prefix)
    explicit = build.layout.scratch / f"{prefix.name}.txt"
    what = ("--file", explicit) if bundled else (*channel_options(build), *packages)
    offline = ("--offline",) if build.options.offline else ()
    create = (find_micromamba() or "micromamba", "create", "--yes", "--quiet", "--prefix", prefix)
    command = build.command(*create, *offline, *what, where="host")

    def run(attempt: Attempt) -> None:
        with locks.holding(prefix, attempt.note):
            if (prefix / COMPLETE).exists() and proof.exists():
                return
            # A prefix cannot be made elsewhere and moved, so a mark says that it is whole.
            remove(prefix)
            if bundled:
                write_atomically(
                    explicit, "\n".join(["@EXPLICIT", *(file.as_uri() for file in sorted(bundled.iterdir()))])
                )
            command.run(attempt)
            finish()
            if proof.exists():
                (prefix / COMPLETE).touch()

    return Step(command.shown, run)


def installed_packages(prefix: Path) -> dict[str, dict[str, str]]:
    records = (json.loads(file.read_bytes()) for file in sorted((prefix / "conda-meta").glob("*.json")))
    return {
        record["name"]: {"version": f"{record['version']}={record['build']}", "sha256": record.get("sha256", "")}
        for record in records
    }
