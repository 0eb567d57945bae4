"""Made-up hosts for the doctor's checks."""

from harness import script

from xpubuild.config.options import Options
from xpubuild.resolve.facts import CheckoutFacts, HostFacts
from xpubuild.resolve.make_spec import make_spec


def write(root, files):
    for name, text in files.items():
        script(root / name, text)
    return root


def spec_on(identity, tmp_path, wsl=False, gpus=(), driver=None, **options):
    host = HostFacts(identity, wsl, tmp_path, tmp_path, lambda: gpus, lambda: driver)
    return make_spec(Options(**options), host, CheckoutFacts()), host


def troubles(checks):
    return {check.name: check.status for check in checks if check.status != "ok" and check.fix}
