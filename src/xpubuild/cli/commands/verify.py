from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import WORKDIR_FLAGS, command, shared
from xpubuild.cli.terminal import Terminal
from xpubuild.config.flags import Flag
from xpubuild.errors import XpubuildError
from xpubuild.pipeline.verify_wheel import verify_published, verify_wheel


@command(
    Flag("wheel", "The wheel to try. With --from-nightly, a version too; by default the newest.", value="FILE"),
    *shared("distro", "torch", "device", "toolchain", "driver", "pti", "no-pti", "arch", "python", "test"),
    *shared("emulate", "no-emulate", "from-nightly", "offline", "bundle", "yes"),
    *WORKDIR_FLAGS,
)
def verify(arguments: Arguments) -> int:
    """Try a wheel that was built elsewhere, on this host's GPU or an emulated one."""
    given, wheel = arguments.own_options(), arguments.text("wheel")
    if given.options.from_nightly and not wheel.lower().endswith(".whl"):
        verdict = verify_published(wheel, given, Terminal(), arguments.dry)
    else:
        verdict = verify_wheel(arguments.required_file("wheel"), given, Terminal(), arguments.dry)
    if output.wants_json():
        output.document(verdict)
    if not verdict.error:
        return 0
    output.error(XpubuildError(verdict.error, verdict.fix))
    return 1
