from pathlib import Path

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import WORKDIR_FLAGS, command
from xpubuild.config.flags import Flag
from xpubuild.pipeline.clean import Cleaning
from xpubuild.pipeline.prepare import workdir_of
from xpubuild.pipeline.stages.sequence import stage_named
from xpubuild.system.facts import host_facts
from xpubuild.workdir.saved import load_saved


@command(
    Flag("stage", "The first stage to forget. Default: configure, with the build tree.", value="STAGE"),
    Flag("all", "Delete all that xpubuild made in the workdir, wheels included.", "switch"),
    Flag("caches", "Delete the downloads, mirrors, toolchains and compiler cache.", "switch"),
    *WORKDIR_FLAGS,
)
def clean(arguments: Arguments) -> None:
    """Forget a stage and all after it."""
    given = arguments.options()
    workdir = workdir_of(given)
    cleaning = Cleaning(
        workdir,
        cache=Path(given.options.cache_dir or load_saved(workdir).cache_dir or host_facts().cache),
        stage=stage_named(arguments.text("stage"), "--stage"),
        everything=arguments.switch("all"),
        caches=arguments.switch("caches"),
    )
    actions = cleaning.run(arguments.dry)
    if output.wants_json():
        output.document({"dry": arguments.dry, "actions": actions})
    for action in actions:
        output.say(f"would {action}" if arguments.dry else action)
    if not actions:
        output.say("There is nothing to clean.")
