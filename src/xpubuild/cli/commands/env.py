from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import command
from xpubuild.config.flags import Flag
from xpubuild.config.options import BUILD_FLAGS
from xpubuild.environment.jobs import choose_jobs
from xpubuild.environment.script import SHELLS
from xpubuild.environment.scripts import describe_build, native_shell
from xpubuild.errors import UsageError, nearest
from xpubuild.pipeline.prepare import prepare

_OTHER_NAMES = {"pwsh": "powershell", "zsh": "bash", "sh": "bash"}


@command(Flag("shell", "bash, powershell or cmd. Default: the distro's."), *BUILD_FLAGS)
def env(arguments: Arguments) -> None:
    """Print the build's environment script."""
    build = prepare(arguments.build_options()).build
    shell = arguments.text("shell", native_shell(build.layout)).lower()
    shell = _OTHER_NAMES.get(shell, shell)
    if shell not in SHELLS:
        raise UsageError(f"--shell cannot be `{shell}`.", nearest(shell, SHELLS))
    text = describe_build(build, build.results.env().targets, choose_jobs(build)).text(shell)
    if output.wants_json():
        output.document({"shell": shell, "script": text}, redacted=False)
    else:
        output.raw(text.encode(errors="surrogateescape"))
