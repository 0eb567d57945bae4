"""Every task that users have, in the order of the manual. A user's own tasks.py may import them from here."""

from xpubuild.cli.commands.bisect import bisect
from xpubuild.cli.commands.build import build
from xpubuild.cli.commands.bundle import bundle
from xpubuild.cli.commands.clean import clean
from xpubuild.cli.commands.diff import diff
from xpubuild.cli.commands.doctor import doctor
from xpubuild.cli.commands.env import env
from xpubuild.cli.commands.explain import explain
from xpubuild.cli.commands.logs import logs
from xpubuild.cli.commands.nightly import nightly
from xpubuild.cli.commands.plan import plan
from xpubuild.cli.commands.recipes import recipes
from xpubuild.cli.commands.report import report
from xpubuild.cli.commands.repro import repro
from xpubuild.cli.commands.shell import shell
from xpubuild.cli.commands.status import status
from xpubuild.cli.commands.verify import verify

COMMANDS = (
    *(build, plan, status, logs, env, shell, clean, doctor, verify, recipes),
    *(explain, repro, report, diff, bundle, bisect, nightly),
)
