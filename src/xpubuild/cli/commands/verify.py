from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import WORKDIR_FLAGS, command, shared
from xpubuild.cli.terminal import Terminal
from xpubuild.config.flags import Flag
from xpubuild.errors import XpubuildError
from xpubuild.pipeline.verify_wheel import verify_wheel


@command(
    Flag("wheel", "The wheel to try.", value="FILE"),
    *shared("distro", "torch", "device", "toolchain", "driver", "pti", "no-pti", "arch", "python", "test"),
    *shared("emulate", "no-emulate", "offline", "bundle", "yes"),
    *WORKDIR_FLAGS,
)
def verify(arguments: Arguments) -> int:
    """Try a wheel that was built elsewhere, on this host's GPU or an emulated one."""
    wheel = arguments.required_file("wheel")
    verdict = verify_wheel(wheel, arguments.own_options(), Terminal(), arguments.dry)
    if output.wants_json():
        output.document(verdict)
    if not verdict.error:
        return 0
    output.error(XpubuildError(verdict.error, verdict.fix))
    return 1
