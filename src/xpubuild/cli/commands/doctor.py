from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import command
from xpubuild.config.options import BUILD_FLAGS
from xpubuild.diagnose.doctor.check import Check
from xpubuild.errors import HostNotReady
from xpubuild.pipeline.preflight import examine


@command(*BUILD_FLAGS)
def doctor(arguments: Arguments) -> int:
    """Check this host, and name the fix for each finding."""
    checks = examine(arguments.build_options())
    if output.wants_json():
        output.document({"checks": [_document(check) for check in checks]})
    else:
        _show(checks)
    if any(check.status == "fail" for check in checks):
        return HostNotReady.exit_code
    return 0


def _document(check: Check) -> dict[str, str]:
    return {"name": check.name, "status": check.status, "detail": check.detail, "fix": check.fix}


def _show(checks: list[Check]) -> None:
    for check in checks:
        output.say(output.wrapped(f"{check.name}: {check.detail}", f"{check.status:<6}"))
        if check.fix:
            output.say(output.wrapped(check.fix, "      fix: "))
