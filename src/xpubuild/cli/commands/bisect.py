import shlex

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import command
from xpubuild.cli.terminal import Terminal
from xpubuild.errors import UsageError
from xpubuild.spec.flags import Flag
from xpubuild.spec.options import BUILD_FLAGS


@command(
    Flag("good", "A ref at which --test passes.", value="REF"),
    Flag("bad", "A later ref at which it fails.", value="REF"),
    Flag("repo", "pytorch (default) or xpu-ops: whose refs those are."),
    Flag("broken-build", "Count a commit that does not build as bad, instead of skipping it.", "switch"),
    *BUILD_FLAGS,
)
def bisect(arguments: Arguments) -> int:
    """Find the first commit at which a test fails."""
    from xpubuild.reproduce.bisect import Bisection, Question

    question = Question(
        good=_ref(arguments, "good"),
        bad=_ref(arguments, "bad"),
        repo=arguments.one_of("repo", ["pytorch", "xpu-ops"]),
        broken_build=arguments.switch("broken-build"),
    )
    search = Bisection(arguments.build_options(), question, Terminal(), output.ask)
    if arguments.dry:
        output.say(f"Would bisect {question.good}..{question.bad} of {search.url} in {search.workdir}.")
        output.document_if_none({"commit": None})
        return 0
    answer = search.run()
    output.document_if_none(answer)
    if answer.commit is None:
        candidates = "\n  ".join(answer.candidates)
        output.complain(f"Commits that do not build hide the first bad one. It is one of:\n  {candidates}")
        return 1
    output.say(f"\nThe first bad commit is {answer.commit}\n  {answer.subject}")
    output.say(output.as_typed(f"Build it with:\n  xpubuild build --lock {shlex.quote(str(answer.lock))}"))
    return 0


def _ref(arguments: Arguments, name: str) -> str:
    ref = arguments.required(name, "REF")
    if ref.startswith("-"):
        raise UsageError(f"`{ref}` is no ref.", "Give a branch, tag or commit.")
    return ref
