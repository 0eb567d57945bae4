"""Users' text as a literal in each language that we write."""

import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence

from xpubuild.errors import UsageError


def sh(value: object) -> str:
    # Always quoted, so that shellcheck and zsh have nothing to guess.
    return "'" + str(value).replace("'", "'\\''") + "'"


def powershell(value: object) -> str:
    # PowerShell takes typographic single quotes for plain ones.
    return "'" + re.sub("(['\u2018-\u201b])", r"\1\1", str(value)) + "'"


def cmd(value: object) -> str:
    """For use between the double quotes of `set "NAME=..."` in a batch file."""
    text = str(value)
    if found := re.search(r'["!]|[^ -~]', text):
        why = (
            "cmd reads a batch file in the console's code page"
            if found[0] not in '"!'
            else "it has no reliable escape for that character"
        )
        raise UsageError(f"cmd cannot hold the {found[0]!r} in {text!r}: {why}.", "Choose a path or value without it.")
    return text.replace("%", "%%")


def cmd_call(value: object) -> str:
    """For the path after `call`, which cmd expands twice."""
    if found := re.search(r"[%^]", str(value)):
        raise UsageError(f"cmd cannot call a script with {found[0]!r} in its path: {value}.", "Move it.")
    return cmd(value)


def cmake(value: object) -> str:
    return '"' + re.sub(r'([\\"$])', r"\\\1", str(value)) + '"'


def code_block(text: str) -> str:
    """Markdown, with a fence longer than any in the text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.strip()}\n{fence}\n"


def command_line(argv: Sequence[str], env: Mapping[str, str], cwd: str | None, windows: bool) -> str:
    """A command as a user would type it, in cmd or a POSIX shell."""
    if windows:
        before = ([f'cd /d "{cwd}"'] if cwd else []) + [f'set "{name}={value}"' for name, value in env.items()]
        return " && ".join([*before, " ".join(map(_cmd_argument, argv))])
    line = " ".join([*(f"{name}={shlex.quote(value)}" for name, value in env.items()), shlex.join(argv)])
    return f"cd {shlex.quote(cwd)} && {line}" if cwd else line


def _cmd_argument(word: str) -> str:
    # list2cmdline quotes for the program, but not against cmd's own < > & | ^.
    quoted = subprocess.list2cmdline([word])
    return f'"{quoted}"' if re.search(r"[<>&|^()]", word) and not quoted.startswith('"') else quoted
