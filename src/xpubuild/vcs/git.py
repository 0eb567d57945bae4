"""Runs git."""

import os
from collections.abc import Mapping

from xpubuild.errors import HostNotReady
from xpubuild.system import process
from xpubuild.system.inherited import find_program

WITHOUT_USER_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
# Variables that would point git at the repository that the user, or a hook, is in.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_PREFIX")
_SETTINGS = ("core.longpaths=true", "gc.auto=0", "maintenance.auto=false", "core.fsmonitor=false")


def git_command(*arguments: object) -> list[str]:
    program = find_program("git")
    if program is None:
        raise HostNotReady("git is not installed.", "Install git, and run this again.")
    command = [str(program)]
    for setting in _SETTINGS:
        command += ["-c", setting]
    return command + [str(argument) for argument in arguments]


def git_environment() -> dict[str, str]:
    """git runs in the user's own environment, because it needs their credentials and proxies."""
    kept = {name: value for name, value in os.environ.items() if name not in _LOCATING}
    return {**kept, "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}


def try_git(*arguments: object, env: Mapping[str, str] | None = None, stdin: bytes = b"") -> process.Captured:
    return process.capture(git_command(*arguments), {**git_environment(), **(env or {})}, stdin=stdin)


def git(*arguments: object, env: Mapping[str, str] | None = None) -> process.Captured:
    return process.must(try_git(*arguments, env=env), f"git {' '.join(map(str, arguments))} failed")


def instead_of(replacements: Mapping[str, str]) -> list[tuple[str, str]]:
    """The settings that make git use other addresses."""
    return [(f"url.{to}.insteadOf", address) for address, to in replacements.items()]


def submodule_urls(*where: object) -> dict[str, str]:
    """Each submodule's URL, by its path. `where` is git's arguments up to and including .gitmodules or its blob."""
    listing = try_git(*where, "--null", "--get-regexp", r"^submodule\..*\.(path|url)$").output
    settings = {}
    for entry in os.fsdecode(listing).split("\0"):
        key, _, value = entry.partition("\n")
        settings[key] = value
    urls = {}
    for key, path in settings.items():
        if key.endswith(".path"):
            submodule = key.removesuffix(".path")
            urls[path] = settings.get(f"{submodule}.url", "")
    return urls


def joined_url(parent: str, url: str) -> str:
    """A submodule's address, which may be relative to its parent's."""
    if not url.startswith(("./", "../")):
        return url
    base = parent.replace("\\", "/").rstrip("/")
    for part in url.split("/"):
        if part in (".", ""):
            continue
        # In an address such as git@host:project, the colon separates parts as a slash does, but is never dropped.
        if part == "..":
            base = base[: max(base.rfind("/"), base.rfind(":") + 1)]
        elif base.endswith(":"):
            base += part
        else:
            base += f"/{part}"
    return base
