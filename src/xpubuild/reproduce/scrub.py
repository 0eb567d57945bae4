"""Takes secrets, and the names of this user and host, out of text that is about to be shared."""

import contextlib
import getpass
import re
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote

from xpubuild.redact import without_credentials

_SECRET_NAME = (
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|API_?KEY|ACCESS_?KEY|PRIVATE_?KEY|(?:^|_)(?:KEY|PAT|PASS|AUTH)$"
)
_TOKEN = re.compile(
    r"\b(?:gh[pousr]_|github_pat_|glpat-|hf_|xox[abprs]-|pypi-|npm_|sk-)[\w-]{16,}|\bA[KS]IA[A-Z0-9]{16}\b"
    r"|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+|-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]{0,10000}?-----END [A-Z ]*-----"
)
_LABELLED = re.compile(
    r"""(?i)((?:token|secret|passw(?:or)?d|credentials?|api[_-]?key|access[_-]?key|signature|[?&]sig)[\w-]{0,20}["']?\s?[=:]\s?["']?"""
    r"""|--(?:password|token)\s+|authorization:\s*(?:\w+\s+)?|\bbearer\s+)(?!\*\*\*)[^\s"'&,;]{4,}"""
)
# A compiler's options run into their paths, as in -I/home/x.
_PATH_START = r"(?:(?<![\w.-])|(?<=-[A-Za-z])|(?<=-isystem))"
# Removing these would garble a log, and they give nobody away.
_COMMON = {
    *("root", "user", "admin", "administrator", "build", "builder", "runner", "test", "localhost", "intel", "python"),
    *("torch", "ubuntu", "debian", "windows", "linux", "sample", "conda", "release", "none", "xpu", "cpu", "auto"),
    "main",
}


class Scrubber:
    def __init__(self, environ: Mapping[str, str], addresses: Iterable[str]) -> None:
        """`addresses` are the user's mirrors and caches, whose credentials and hosts may turn up anywhere."""
        addresses = list(addresses)
        secrets = {
            value for name, value in environ.items() if re.search(_SECRET_NAME, name.upper()) and len(value) >= 6
        }
        for text in (*environ.values(), *addresses):
            for user, password in re.findall(r"://([^/:@\s]*):?([^/\s]*)@", text):
                secret = password or user
                secrets |= {secret, unquote(secret)} if len(secret) >= 4 else set()
        self._secrets = sorted(secrets, key=len, reverse=True)
        hosts = {socket.gethostname(), socket.gethostname().partition(".")[0]}
        hosts |= {host for address in addresses for host in re.findall(r"://(?:[^/\s]*@)?([A-Za-z][\w.-]*)", address)}
        users = {environ.get("USER", ""), environ.get("USERNAME", ""), environ.get("SUDO_USER", "")}
        with contextlib.suppress(KeyError, OSError):
            users.add(getpass.getuser())
        self._names = dict.fromkeys(hosts, "<host>") | dict.fromkeys(users, "<user>")
        self._home = str(Path.home())

    def code(self, text: str) -> str:
        """For patches and edits, in which `token = next(words)` is no secret."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        text = _TOKEN.sub("***", without_credentials(text))
        if len(self._home) > 1:
            text = re.sub(rf"{_PATH_START}{re.escape(self._home)}(?![\w.-])", "~", text)
        for name in sorted(filter(None, self._names), key=len, reverse=True):
            if name.lower() not in _COMMON:
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", self._names[name], text)
        return text

    def text(self, text: str) -> str:
        text = re.sub(rf"(?i)({_PATH_START}/home/|:[\\/]+Users[\\/]+)[^\\/\s\"']+", r"\1<user>", self.code(text))
        return _LABELLED.sub(r"\1***", text)

    def value(self, item: object) -> object:
        """Anything that JSON could hold, and bytes."""
        if isinstance(item, dict):
            return {
                self.text(key): "***" if isinstance(inner, str) and re.search(_SECRET_NAME, key) else self.value(inner)
                for key, inner in item.items()
            }
        if isinstance(item, list | tuple):
            return [self.value(inner) for inner in item]
        if isinstance(item, bytes):
            return self.code(item.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if (
            isinstance(item, str)
            and (variable := re.match(r"(\w+)=", item))
            and re.search(_SECRET_NAME, variable[1].upper())
        ):
            return f"{variable[0]}***"
        return self.text(item) if isinstance(item, str) else item
