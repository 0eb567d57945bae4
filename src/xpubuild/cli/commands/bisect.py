import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import command
from xpubuild.cli.terminal import Terminal
from xpubuild.config.flags import Flag
from xpubuild.config.options import BUILD_FLAGS
from xpubuild.config.suites import by_name, read_inline_suite
from xpubuild.config.user_options import UserOptions
from xpubuild.errors import UsageError, XpubuildError, nearest

if TYPE_CHECKING:
    from xpubuild.bisect.causes import Answer, Cause
    from xpubuild.bisect.search import Ends, Question

_AT_THE_WRONG_END = {
    "passes": "the test passes",
    "older": "it fails already",
    "untestable": "it does not build, or the test cannot judge it",
    "flaky": "the test is flaky",
}


@command(
    Flag("good", "A ref at which --test passes.", value="REF"),
    Flag("bad", "A later ref at which it fails.", value="REF"),
    Flag("repo", "pytorch (default) or xpu-ops: whose refs those are."),
    Flag("ops-good", "To search both repositories: the ref of torch-xpu-ops that goes with --good.", value="REF"),
    Flag("ops-bad", "The ref of torch-xpu-ops that goes with --bad.", value="REF"),
    Flag("suite", "Judge by this suite: a name from the settings, or a whole one as an inline TOML table."),
    Flag("case", "Run and judge only this test of the suite. Repeatable.", "list", value="ID"),
    Flag("threshold", "Find where the last number that --test prints crosses this one.", value="NUMBER"),
    Flag("tries", "Run the tests so many times at each commit, to tell a flaky one. Default: 1.", value="N"),
    Flag("broken-build", "Count a commit that does not build as bad, instead of skipping it.", "switch"),
    *BUILD_FLAGS,
)
def bisect(arguments: Arguments) -> int:
    """Find the first commit at which a test fails."""
    from xpubuild.bisect.search import Bisection

    question = _question(arguments)
    # Each commit is built in the workdir's own copy, and a remembered test is not what these flags ask about.
    has_criterion = arguments.text("suite") or arguments.texts("case") or arguments.switch("broken-build")
    given = arguments.recall(but=("develop", "debug_file", "into", "with_", *(["test"] if has_criterion else []))).given
    search = Bisection(
        _with_the_suites_that_count(given, arguments), question, Terminal(given.options.verbose), output.ask
    )
    if arguments.dry:
        for repo, ends in search.ends.items():
            output.say(f"Would bisect {ends.good}..{ends.bad} of {search.urls[repo]} in {search.workdir}.")
        output.document_if_none({"commit": None})
        return 0
    answer = search.run()
    if all(cause.at and not cause.tests for cause in answer.causes):
        output.if_unfinished(**msgspec.structs.asdict(answer))
        raise _wrong_end(answer, question)
    output.document_if_none(answer)
    for cause in answer.causes:
        _show(cause)
    if answer.lock:
        output.say(output.as_typed(f"Build it with:\n  xpubuild build --fresh --lock {shlex.quote(answer.lock)}"))
    return 0 if all(cause.culprits for cause in answer.causes) else 1


def _question(arguments: Arguments) -> "Question":
    from xpubuild.bisect.search import Question
    from xpubuild.bisect.trial import Criteria

    criteria = Criteria(
        broken_build=arguments.switch("broken-build"),
        cases=tuple(dict.fromkeys(filter(None, arguments.texts("case")))),
        tries=_tries(arguments.text("tries", "1")),
        threshold=_threshold(arguments.text("threshold")),
    )
    ops_ends = None
    if arguments.text("ops-good") or arguments.text("ops-bad"):
        ops_ends = _ends(arguments, "ops-")
    return Question(_ends(arguments), arguments.one_of("repo", ["pytorch", "xpu-ops"]), ops_ends, criteria)


def _ends(arguments: Arguments, prefix: str = "") -> "Ends":
    from xpubuild.bisect.search import Ends

    refs = [arguments.required(prefix + end, "REF") for end in ("good", "bad")]
    for ref in refs:
        if ref.startswith("-"):
            raise UsageError(f"`{ref}` is no ref.", "Give a branch, tag or commit.")
    return Ends(*refs)


def _tries(text: str) -> int:
    if not (text.isdecimal() and 1 <= float(text) <= 100):
        raise UsageError(f"--tries cannot be `{text}`.", "Give a whole number from 1 to 100.")
    return int(float(text))


def _threshold(text: str) -> float | None:
    if not text:
        return None
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UsageError(f"--threshold cannot be `{text}`.", "Give a number such as 1.5, without a unit.")
    return number


def _with_the_suites_that_count(given: UserOptions, arguments: Arguments) -> UserOptions:
    """A suite in the settings may take hours, so it is left out when something else is asked for."""
    chosen = arguments.text("suite").strip()
    suites = given.options.suite
    if chosen.startswith("{"):
        return given.changed(suite=by_name([read_inline_suite(chosen, Path.cwd())]))
    if chosen and chosen not in suites:
        raise UsageError(f"The settings have no suite `{chosen}`.", nearest(chosen, suites, "Add a [[suite]] table."))
    if chosen:
        return given.changed(suite={chosen: suites[chosen]})
    if (given.options.test or arguments.switch("broken-build")) and not arguments.texts("case"):
        return given.without("suite")
    return given


def _wrong_end(answer: "Answer", question: "Question") -> XpubuildError:
    [cause] = answer.causes
    if cause.outcome == "older" and answer.numbers:
        at_bad, at_good = (f"{number:g}" for number in list(answer.numbers.values())[-2:])
        return XpubuildError(f"The test prints {at_good} at --good, and {at_bad} at --bad.", "Put --threshold between.")
    ref = question.ends.good if cause.at == "good" else question.ends.bad
    return XpubuildError(
        f"At --{cause.at} {ref}, {_AT_THE_WRONG_END[cause.outcome]}.",
        "See `xpubuild logs`; choose another ref or test.",
    )


def _show(cause: "Cause") -> None:
    output.say("\n".join(["", *cause.tests]))
    if cause.outcome == "commit":
        [culprit] = cause.culprits
        output.say(f"The first bad commit is {culprit.commit}\n  {culprit.subject}")
        output.say(f"  by {culprit.author}, in {culprit.repo}")
        return
    output.say("\n  ".join([cause.sentence, *map(str, cause.culprits), *cause.candidates]))
