from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.commands.plan import show_plan
from xpubuild.cli.summary import show_result
from xpubuild.cli.task import command
from xpubuild.cli.terminal import Terminal
from xpubuild.config.options import BUILD_FLAGS
from xpubuild.pipeline.run import run_build


@command(*BUILD_FLAGS)
def build(arguments: Arguments) -> int:
    """Build PyTorch. Run it again to go on where it stopped."""
    if arguments.dry:
        show_plan(arguments.build_options())
        return 0
    # A script that reads a build's document finds its keys even if no stage could start.
    output.if_unfinished(stages=[], wheel=None, lock=None, findings=[], suites=[], ran_on="nothing")
    recalled = arguments.recall()
    return show_result(run_build(recalled.given, Terminal(recalled.given.options.verbose), output.ask, recalled.memory))
