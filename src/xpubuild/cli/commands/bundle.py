import shlex

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import command
from xpubuild.cli.terminal import Terminal
from xpubuild.config.flags import Flag
from xpubuild.config.options import BUILD_FLAGS
from xpubuild.files import MEGABYTE


@command(Flag("output", "The bundle file to write.", value="FILE"), *BUILD_FLAGS)
def bundle(arguments: Arguments) -> None:
    """Pack all that a build downloads, for `build --offline --bundle`."""
    from xpubuild.repro.bundle import make_bundle

    target = arguments.required_file("output")
    given = arguments.recall(but=("develop", "bundle")).given
    manifest = make_bundle(given, target, Terminal(given.options.verbose), output.ask, arguments.dry)
    if not arguments.dry:
        output.say(f"\nWrote {target} ({target.stat().st_size // MEGABYTE} MB). Build with the same options, and:")
        output.say(f"  --offline --bundle {shlex.quote(target.name)}")
    output.document_if_none({"bundle": target, "files": len(manifest.files)})
