"""What a log shows of the install that it comes from: the system, how torch came there, and the programs in use."""

import re
from functools import cache
from itertools import chain

import msgspec

from xpubuild.config.recipes import read_shipped
from xpubuild.config.schema import Data
from xpubuild.diagnose.explain import versions
from xpubuild.diagnose.explain.advice import TABLES, Facts
from xpubuild.diagnose.explain.logtext import Line
from xpubuild.diagnose.explain.search import Place

_MOST_SUSPECTS = 2
# So few lines are no whole log. Someone has picked them, because they show the trouble.
LONGEST_PASTE = 8
_FRAME = r'File "[^"]*", line \d'
_PACKAGE = r"(?:site|dist)-packages[\\/]+(\w+)"


class Program(Data, frozen=True):
    title: str
    # Found in a line of a traceback or a message that comes from this program.
    seen: str
    update: str
    # In place of `update`, for someone who builds torch.
    update_own_torch: str = ""
    # Words that its messages use. Others may use them too, so they count only at the failing line, and are no sign.
    words: str = "(?!)"
    # Other programs are built on it, so an error that it raises may be their fault.
    is_base: bool = False
    # It stands for any of these programs, and so is not named beside one of them.
    one_of: tuple[str, ...] = ()


class _Table(Data, frozen=True):
    signs: dict[str, str]
    # These count only near the failing line, since one log may both build and run.
    build_step: str
    running: str
    # Each of these is a sign too.
    programs: dict[str, Program]
    unnamed_program: Program
    unnamed_caller: Program
    two_programs: Program
    # For a package that only a traceback names.
    other_package: Program
    # Frames that only pass a call on.
    plumbing: str


@cache
def table() -> _Table:
    return read_shipped(TABLES / "signs.toml", _Table)


class Circumstances:
    def __init__(self, lines: list[Line]) -> None:
        packages = versions.installed(lines)
        self.mismatches = list(versions.mismatches(packages, lines))
        signs = _signs_in([line.text for line in lines]) | {mismatch.sign for mismatch in self.mismatches}
        # The log of one of our own stages can be short and still whole.
        self.is_paste = len(lines) <= LONGEST_PASTE and "xpubuild" not in signs
        oneapi = versions.oneapi_of(packages["torch"].version) if "torch" in packages else ""
        values = {
            "torchs_oneapi": f"oneAPI {oneapi}" if oneapi else "the oneAPI release that this torch was built with",
            # For a compiler's error whose line names no file.
            "owner": "the project",
            "mismatches": " ".join(mismatch.sentence for mismatch in self.mismatches),
        }
        self.facts = Facts(signs, values)

    def facts_at(self, place: Place) -> Facts:
        signs = self.facts.signs | _signs_in(place.around)
        if "build-stage" in signs or _is_in_a_build(place):
            signs |= {"in-build"}
        suspects = _suspects(place, signs)
        caller = next((program for program in suspects if not program.is_base), table().unnamed_caller)
        values = {
            "caller": caller.title,
            "update_caller": _update_of(caller, signs),
            "program": " or ".join(program.title for program in suspects),
            "update": _update_of(suspects[0] if len(suspects) == 1 else table().two_programs, signs),
        }
        return self.facts.joined(Facts(signs, {**values, **place.names}))


def _is_in_a_build(place: Place) -> bool:
    text = "\n".join(place.around)
    builds, runs = (re.search(seen, text, re.MULTILINE) for seen in (table().build_step, table().running))
    return bool(builds and not runs)


def _update_of(program: Program, signs: frozenset[str]) -> str:
    return program.update_own_torch if program.update_own_torch and "own-torch" in signs else program.update


def _signs_in(lines: list[str]) -> frozenset[str]:
    text = "\n".join(lines)
    expressions = table().signs | {name: program.seen for name, program in table().programs.items()}
    return frozenset(name for name, seen in expressions.items() if re.search(seen, text, re.IGNORECASE | re.MULTILINE))


def _suspects(place: Place, signs: frozenset[str]) -> list[Program]:
    """The program that the line or the nearest frame above it names, and the outermost one that the log shows.

    Where those are fewer than two, the wording of the line may tell of another. The wording of the lines around is
    the weakest evidence, so it counts only where there is no other.
    """
    programs = table().programs
    above = [line for line in reversed(place.before) if not re.search(table().plumbing, line)]
    nearest = chain(_programs_in(place.line), _other_package(above), *map(_programs_in, above))
    outermost = (program for name, program in programs.items() if name in signs)
    found = filter(None, [next(nearest, None), next(outermost, None), *_by_wording(place.line)])
    suspects = list(dict.fromkeys(found)) or _by_wording("\n".join(place.around))
    named = {name for name, program in programs.items() if program in suspects}
    suspects = [program for program in suspects if named.isdisjoint(program.one_of)]
    return suspects[:_MOST_SUSPECTS] or [table().unnamed_program]


def _by_wording(text: str) -> list[Program]:
    return [program for program in table().programs.values() if re.search(program.words, text, re.IGNORECASE)]


def _other_package(above: list[str]) -> list[Program]:
    """The installed package of the innermost frame, if the table does not know it."""
    frame = next((line for line in above if re.search(_FRAME, line)), "")
    package = re.search(_PACKAGE, frame)
    if package is None or _programs_in(frame):
        return []
    return [msgspec.structs.replace(table().other_package, title=f"the package {package[1]}")]


def _programs_in(line: str) -> list[Program]:
    return [program for program in table().programs.values() if re.search(program.seen, line, re.IGNORECASE)]
