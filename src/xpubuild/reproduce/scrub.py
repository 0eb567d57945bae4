"""Takes secrets, and the names of this user and host, out of text that is about to be shared."""

import contextlib
import getpass
import re
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote

from xpubuild.redact import is_secret_name, without_credentials, without_tokens

_LABELLED = re.compile(
    r"""(?i)((?:token|secret|passw(?:or)?d|credentials?|api[_-]?key|access[_-]?key|signature|[?&]sig)[\w-]{0,20}["']?\s?[=:]\s?["']?"""
    r"""|--(?:password|token)\s+|authorization:\s*(?:\w+\s+)?|\bbearer\s+)(?!\*\*\*)[^\s"'&,;]{4,}"""
)
# A path starts after a separator, or straight after a compiler's option, as in -I/home/x.
_PATH_START = r"(?:(?<![\w.-])|(?<=-[A-Za-z])|(?<=-isystem))"
# A user or host of one of these names keeps it: removing it would garble a log, and it gives nobody away.
_COMMON = {
    *("root", "user", "admin", "administrator", "build", "builder", "runner", "test", "localhost", "intel", "python"),
    *("torch", "ubuntu", "debian", "windows", "linux", "sample", "conda", "release", "none", "xpu", "cpu", "auto"),
    "main",
}


class Scrubber:
    def __init__(self, environ: Mapping[str, str], addresses: Iterable[str]) -> None:
        """`addresses` are the user's mirrors and caches, whose credentials and hosts may turn up anywhere."""
        addresses = list(addresses)
        self._secrets = sorted(_known_secrets(environ, addresses), key=len, reverse=True)
        self._placeholders = dict.fromkeys(_host_names(addresses), "<host>")
        self._placeholders |= dict.fromkeys(_user_names(environ), "<user>")
        self._home = str(Path.home())

    def code(self, text: str) -> str:
        """For patches and edits, in which `token = next(words)` is no secret."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        text = without_tokens(without_credentials(text))
        # A home folder of "/" would match the start of every path.
        if len(self._home) > 1:
            text = re.sub(rf"{_PATH_START}{re.escape(self._home)}(?![\w.-])", "~", text)
        for name in sorted(self._placeholders, key=len, reverse=True):
            if name and name.lower() not in _COMMON:
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", self._placeholders[name], text)
        return text

    def text(self, text: str) -> str:
        """For logs and messages. Also removes anyone's home folder, and any value that is labelled as a secret."""
        text = self.code(text)
        text = re.sub(rf"(?i)({_PATH_START}/home/|:[\\/]+Users[\\/]+)[^\\/\s\"']+", r"\1<user>", text)
        return _LABELLED.sub(r"\1***", text)

    def value(self, item: object) -> object:
        """For anything that JSON could hold, and for bytes."""
        if isinstance(item, dict):
            return {self.text(key): self._entry(key, inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [self.value(inner) for inner in item]
        if isinstance(item, bytes):
            return self.code(item.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if isinstance(item, str):
            return self._assignment_or_text(item)
        return item

    def _entry(self, key: str, item: object) -> object:
        # Keys are also paths and package names, such as "tokenizers", so here only capitals can mark a secret.
        capitals = re.sub("[a-z]", " ", key)
        if isinstance(item, str) and is_secret_name(capitals):
            return "***"
        return self.value(item)

    def _assignment_or_text(self, text: str) -> str:
        assignment = re.match(r"(\w+)=", text)
        if assignment and is_secret_name(assignment[1]):
            return f"{assignment[1]}=***"
        return self.text(text)


def _known_secrets(environ: Mapping[str, str], addresses: list[str]) -> set[str]:
    """The values of secret variables, and the passwords in addresses. Very short ones would match ordinary text."""
    secrets = set()
    for name, value in environ.items():
        if is_secret_name(name) and len(value) >= 6:
            secrets.add(value)
    for text in (*environ.values(), *addresses):
        for user, password in re.findall(r"://([^/:@\s]*):?([^/\s]*)@", text):
            # Where an address has no password, its user is often a token.
            secret = password or user
            if len(secret) >= 4:
                secrets |= {secret, unquote(secret)}
    return secrets


def _host_names(addresses: list[str]) -> set[str]:
    full_name = socket.gethostname()
    names = {full_name, full_name.partition(".")[0]}
    for address in addresses:
        names.update(re.findall(r"://(?:[^/\s]*@)?([A-Za-z][\w.-]*)", address))
    return names


def _user_names(environ: Mapping[str, str]) -> set[str]:
    names = {environ.get(variable, "") for variable in ("USER", "USERNAME", "SUDO_USER")}
    with contextlib.suppress(KeyError, OSError):
        names.add(getpass.getuser())
    return names
