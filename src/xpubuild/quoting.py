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
        character = found[0]
        why = "cmd reads a batch file in the console's code page"
        if character in '"!':
            why = "it has no reliable escape for that character"
        raise UsageError(f"cmd cannot hold the {character!r} in {text!r}: {why}.", "Choose a path or value without it.")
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
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}\n{text.strip()}\n{fence}\n"


def command_line(argv: Sequence[str], env: Mapping[str, str], cwd: str | None, windows: bool) -> str:
    """A command as a user would type it, in cmd or a POSIX shell."""
    if windows:
        return _cmd_line(argv, env, cwd)
    return _posix_line(argv, env, cwd)


def _posix_line(argv: Sequence[str], env: Mapping[str, str], cwd: str | None) -> str:
    assignments = [f"{name}={shlex.quote(value)}" for name, value in env.items()]
    line = " ".join([*assignments, shlex.join(argv)])
    if cwd:
        return f"cd {shlex.quote(cwd)} && {line}"
    return line


def _cmd_line(argv: Sequence[str], env: Mapping[str, str], cwd: str | None) -> str:
    commands = []
    if cwd:
        commands.append(f'cd /d "{cwd}"')
    for name, value in env.items():
        commands.append(f'set "{name}={value}"')
    commands.append(" ".join(map(_cmd_argument, argv)))
    return " && ".join(commands)


def _cmd_argument(word: str) -> str:
    # list2cmdline quotes for the program, but not against cmd's own < > & | ^.
    quoted = subprocess.list2cmdline([word])
    if re.search(r"[<>&|^()]", word) and not quoted.startswith('"'):
        return f'"{quoted}"'
    return quoted
