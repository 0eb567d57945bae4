"""Every task that users have, and its flags."""

from invoke import Collection

from xpubuild.cli.task import Command
from xpubuild.spec.flags import BUILD_FLAGS, BY_NAME, Flag


def _shared(*names: str) -> tuple[Flag, ...]:
    return tuple(BY_NAME[name] for name in names)


_WORKDIR = _shared("workdir", "cache-dir", "settings", "json")
_FOR_WHEEL = _shared(
    "distro", "torch", "device", "toolchain", "driver", "pti", "no-pti", "python", "test", "offline", "bundle", "yes"
)

COMMANDS = (
    Command("build", "Build PyTorch. Run it again to go on where it stopped.", "building.build", BUILD_FLAGS),
    Command("plan", "Show what `build` would run, and why. Changes nothing.", "building.plan", BUILD_FLAGS),
    Command("status", "Show the state of each stage of a workdir.", "inspecting.status", _WORKDIR),
    Command(
        "logs",
        "Print a stage's log.",
        "inspecting.logs",
        (
            Flag("stage", "The stage whose log to print. Default: the running or failed one."),
            Flag("follow", "Go on printing until the build ends.", "switch"),
            *_WORKDIR,
        ),
    ),
    Command(
        "env",
        "Print the build's environment script.",
        "building.env",
        (Flag("shell", "bash, powershell or cmd. Default: the distro's."), *BUILD_FLAGS),
    ),
    Command(
        "shell",
        "Open a shell in the build's exact environment and sandbox.",
        "inspecting.shell",
        (
            Flag("command", "Run this instead, in the source folder."),
            *_WORKDIR,
            *_shared("jobs", "no-compiler-cache", "remote-cache", "distcc"),
        ),
    ),
    Command(
        "clean",
        "Forget a stage and all after it.",
        "inspecting.clean",
        (
            Flag("stage", "The first stage to forget. Default: configure, with the build tree."),
            Flag("all", "Delete all that xpubuild made in the workdir, wheels included.", "switch"),
            Flag("caches", "Delete the downloads, mirrors, toolchains and compiler cache.", "switch"),
            *_WORKDIR,
            *_shared("yes"),
        ),
    ),
    Command("doctor", "Check this host, and name the fix for each finding.", "building.doctor", BUILD_FLAGS),
    Command(
        "verify",
        "Try a wheel that was built elsewhere, on this host's GPU.",
        "building.verify",
        (Flag("wheel", "The wheel to try."), *_FOR_WHEEL, *_WORKDIR),
    ),
    Command("recipes", "List distros, releases, toolchains and GPUs.", "inspecting.recipes", _shared("json")),
    Command(
        "explain",
        "Find the root cause, and the fix, in a failed build's log.",
        "reproducing.explain",
        (Flag("log", "Any build's log, or - for standard input. Default: the failed stage's."), *_WORKDIR),
    ),
    Command(
        "repro",
        "Turn collect_env output into a settings file.",
        "reproducing.repro",
        (
            Flag("report", "A file with the output, or - for standard input."),
            Flag("output", "The settings file to write. Default: repro.toml."),
            *_shared("json"),
        ),
    ),
    Command(
        "report",
        "Pack what a bug report needs, with secrets removed.",
        "reproducing.report",
        (Flag("output", "The archive to write. Default: report.tar.gz in the workdir."), *_WORKDIR),
    ),
    Command(
        "bundle",
        "Pack all that a build downloads, for `build --offline --bundle`.",
        "reproducing.bundle",
        (Flag("output", "The bundle file to write."), *BUILD_FLAGS),
    ),
    Command(
        "bisect",
        "Find the first commit at which a test fails.",
        "reproducing.bisect",
        (
            Flag("good", "A ref at which --test passes."),
            Flag("bad", "A later ref at which it fails."),
            Flag("repo", "pytorch (default) or xpu-ops: whose refs those are."),
            Flag("broken-build", "Count a commit that does not build as bad, instead of skipping it.", "switch"),
            *BUILD_FLAGS,
        ),
    ),
    Command(
        "nightly",
        "Build a matrix unattended, and publish wheels and reports.",
        "unattended.nightly",
        (
            Flag("matrix", "A TOML file of the cells to build; see docs/nightly.md."),
            Flag("shard", "Build only the I-th of N parts, counted from 1."),
            Flag("date", "The night's date, as YYYY-MM-DD. Default: today, in UTC."),
            Flag("only", "`refs` fixes the night's commits, for shards; `reports` rewrites indexes and reports."),
            *BUILD_FLAGS,
        ),
    ),
)


def collection(*more: Command) -> Collection:
    return Collection(*COMMANDS, *more)
