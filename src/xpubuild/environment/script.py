"""One description of an environment, as a script for bash, PowerShell or cmd."""

from dataclasses import dataclass, field

from xpubuild.errors import UsageError
from xpubuild.files import short_digest
from xpubuild.system.windows import VSWHERE, VSWHERE_ARGUMENTS
from xpubuild.templates import render

SHELLS = {"bash": "sh", "powershell": "ps1", "cmd": "bat"}


@dataclass(frozen=True)
class Script:
    title: str
    windows: bool
    toolchain_scripts: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    # Directories for PATH and its like, which go before and after the entries of the toolchain's scripts and the user.
    first: dict[str, list[str]] = field(default_factory=dict)
    last: dict[str, list[str]] = field(default_factory=dict)
    needs_msvc: bool = False
    visual_studio: str = ""  # if empty, the script asks vswhere
    toolset: str = ""

    def text(self, shell: str) -> str:
        separator = ":"
        if self.windows or shell == "cmd":
            separator = ";"
        self._refuse_directories_with(separator)
        text = render(
            f"env.{SHELLS[shell]}",
            **vars(self),
            separator=separator,
            # Intel's scripts fail or complain when sourced twice, so the script notes which it has loaded.
            loaded=short_digest(self.toolchain_scripts, self.needs_msvc, self.toolset),
            script_id=short_digest(list(self.first.items()), list(self.last.items())),
            vswhere=VSWHERE,
            vswhere_arguments=VSWHERE_ARGUMENTS,
        )
        if shell == "cmd":
            return text.replace("\n", "\r\n")
        if shell == "powershell" and not text.isascii():
            # Windows PowerShell reads a file without a byte order mark in the ANSI code page.
            return "\ufeff" + text
        return text

    def _refuse_directories_with(self, separator: str) -> None:
        for name, directories in (*self.first.items(), *self.last.items()):
            for directory in directories:
                if separator in directory:
                    raise UsageError(
                        f"{directory} cannot stand in {name}, where `{separator}` separates directories.",
                        "Choose a path without it.",
                    )
