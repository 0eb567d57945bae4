"""Recognises secrets, and keeps them out of all text that leaves a run.

The functions go by a text's shape alone, so what they give may be stored and compared. `redactor` also knows this
run's own secrets, which may turn up in any shape. Text goes through it before it is cut, folded or escaped.

Every start imports this, so the patterns are plain strings, which `re` compiles at their first use.
"""

import base64
import contextlib
import getpass
import html
import itertools
import json
import os
import re
import socket
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from xpubuild.files import MEGABYTE, short_digest

HIDDEN = "***"

_LOGIN = r"(?<=://)(?!git@)[^/\s]{1,2000}@"
_SECRET_NAME = (
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|API_?KEY|ACCESS_?KEY|PRIVATE_?KEY|(?:^|_)(?:KEY|PAT|PASS|AUTH)$"
)
_TOKEN_SHAPES = (
    r"\b(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-)[\w-]{16,}",  # a service's own prefix
    r"\b(?:hf_|pypi-|npm_|sk-)(?=[\w-]{0,200}[A-Za-z0-9]{16})[\w-]+",  # the same, but not hf_bert_smoke_test.py
    r"\bA[KS]IA[A-Z0-9]{16}\b",  # an AWS access key
    r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+",  # a JSON web token
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]{0,10000}?-----END [A-Z ]*-----",
)
_TOKEN = "|".join(_TOKEN_SHAPES)
# What stands before a secret in a command line.
_SECRET_FLAGS = (
    r"--(?:\w{1,20}-){0,3}(?:passw(?:or)?d|passphrase|token|secret|(?:api|access|secret)[_-]?key)(?:=| +(?!--))",
    r"""\bcurl\b[^\n;|]{0,500}? (?:-[a-zA-Z]{0,8}[uU]|--(?:proxy-)?user)[ =]*['"]?[^\s:'"]{0,100}:""",
    r"\bsshpass +-p *",
)
# One of those, or NAME=. The value after it may be quoted.
_ASSIGNED = rf"""(?:\b([A-Z][A-Z0-9_]{{0,100}})=|{"|".join(_SECRET_FLAGS)})['"]?"""
_VALUE = r"""(?<=['"])[^'"\n]+|[^\s'"]+"""
# In a header, a query, JSON or prose.
_LABELLED = (
    r"""(?i)(?:(?P<sure>authorization["']?:\s*["']?(?:basic|bearer|token)\s+"""
    r"|[?&][\w-]{0,30}(?:token|secret|password|api[_-]?key|credential|signature|sig)=)"
    r"|authorization:\s*(?:\w+\s+)?|\bbearer\s+"
    r"|(?:token|secret|passw(?:or)?d|credentials?|api[_-]?key|access[_-]?key|signature)(?P<more>[\w-]{1,20})?"
    r"""["']?\s?[=:]\s?["']?)(?P<value>[^\s"'&,;]{4,})"""
)
# TOKENIZERS_PARALLELISM=false is a switch, whatever its name suggests.
_SWITCH_VALUES = ("", "0", "1", "on", "off", "true", "false", "yes", "no")
# A shorter secret would match ordinary text.
_SHORTEST_SEARCHED = 4

# A path starts after a separator, or straight after a compiler's option, as in -I/home/x.
_PATH_START = r"(?:(?<![\w.-])|(?<=-[A-Za-z])|(?<=-isystem))"
# A user or host of one of these names keeps it: removing it would garble a log, and it gives nobody away.
_COMMON_NAMES = {
    *("root", "user", "admin", "administrator", "build", "builder", "runner", "test", "localhost", "intel", "python"),
    *("torch", "ubuntu", "debian", "windows", "linux", "sample", "conda", "release", "none", "xpu", "cpu", "auto"),
    "main",
}

Span = tuple[int, int]


class Verbatim(str):
    """Text that must be shown as it is, such as a stranger's code, which could otherwise hide by posing as a secret."""


def is_secret_name(name: str) -> bool:
    """Whether a variable of this name, in any letter case, is likely to hold a secret."""
    return re.search(_SECRET_NAME, name.upper()) is not None


def is_secret(name: str, value: str) -> bool:
    """A value such as $HF_TOKEN only says where a secret is."""
    return is_secret_name(name) and value.lower() not in _SWITCH_VALUES and not value.startswith("$")


def _is_distinctive(text: str) -> bool:
    """Whether it is too odd to be a part of an ordinary name, number or path."""
    return len(text) >= 16 or (len(text) >= 8 and not (text.isalpha() or text.isdigit()))


def _tokens(text: str) -> Iterator[Span]:
    return (match.span() for match in re.finditer(_TOKEN, text))


def _assigned_values(text: str) -> Iterator[Span]:
    end = 0
    for before in re.finditer(_ASSIGNED, text):
        name = before[1] or "PASSWORD"
        if before.end() <= end or not is_secret_name(name):
            continue
        value = re.compile(_VALUE).match(text, before.end())
        # A text may come here twice, and must then keep the punctuation after a hidden value.
        if value and is_secret(name, value[0]) and not re.fullmatch(r"\*+\W*", value[0]):
            end = value.end()
            yield value.span()


def _labelled_values(text: str, even_unlikely: bool = False) -> Iterator[Span]:
    """`token = next(words)` and `tokenizer=gpt2-large` are unlikely."""
    for match in re.finditer(_LABELLED, text):
        value = match["value"]
        is_likely = not match["more"] and _is_distinctive(value) and re.fullmatch(r"(?=.*\d)[\w+/=.~-]+", value)
        if (match["sure"] or is_likely or even_unlikely) and not value.startswith(("$", HIDDEN)):
            yield match.span("value")


def _secret_spans(text: str) -> list[Span]:
    guessed = [*_assigned_values(text), *_labelled_values(text)]
    return [*_tokens(text), *(span for span in guessed if not _is_in_a_tests_id(text, span[0]))]


def _is_in_a_tests_id(text: str, position: int) -> bool:
    """As 4096 is in test_generate[MAX_TOKENS=4096]."""
    name, bracket, parameters = text[max(0, position - 500) : position].rpartition("[")
    return bool(bracket and re.fullmatch(r"[^\]\n]*", parameters) and re.search(r"(?<![^\W_])test\w*\Z", name))


def _hide(spans: Iterable[Span], text: str) -> str:
    """The spans may overlap."""
    kept, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            kept.append(text[position:start])
        position = max(position, end)
    return HIDDEN.join([*kept, text[position:]])


def without_credentials(text: str) -> str:
    """Hides the user and password in every address."""
    return re.sub(_LOGIN, f"{HIDDEN}@", text)


def without_login_of(address: str, text: str) -> str:
    """Also hides a login with an unencoded slash or space. A path with an @ looks the same, and is hidden too."""
    if login := re.search(r"://.+@", address):
        text = text.replace(login[0], f"://{HIDDEN}@")
    return without_credentials(text)


def without_hidden_login(address: str) -> str:
    """Makes an address from `without_credentials` one that can be used."""
    return address.replace(f"://{HIDDEN}@", "://")


def without_secrets(text: str) -> str:
    """For a command line or message: hides credentials, tokens, and values whose name or label says "secret"."""
    text = without_credentials(text)
    return _hide(_secret_spans(text), text)


def shown_location(location: str) -> str:
    """A source's address or path, as it may be stored. An address may have a token in its query too."""
    return without_secrets(location) if "://" in location else location


def secrets_in(text: str) -> set[str]:
    """What `without_secrets` would hide."""
    secrets = {text[start:end] for start, end in _secret_spans(text)}
    # In a command, a semicolon ends it.
    secrets |= {secret.partition(";")[0] or secret for secret in secrets}
    for login in re.findall(_LOGIN, text):
        user, _, password = login.removesuffix("@").partition(":")
        # Where an address has no password, its user is often a token.
        secrets.add(password or user)
    return secrets - {HIDDEN}


def secrets_among(variables: Mapping[str, str]) -> set[str]:
    named = {value for name, value in variables.items() if is_secret(name, value)}
    return (named | secrets_in("\n".join(variables.values()))) - {HIDDEN}


def shown_value(name: str, value: str) -> str:
    """A variable's value as it may be shown or published."""
    if is_secret(name, value):
        return HIDDEN
    return without_secrets(value)


def shown_assignment(assignment: str) -> str:
    name, _, value = assignment.partition("=")
    return f"{name}={shown_value(name, value)}"


def is_concealed(value: str) -> bool:
    return re.fullmatch(r"\*\*\*[0-9a-f]{12}", value) is not None


def concealed(name: str, value: str) -> str:
    """For storing: a value with a secret in it becomes a digest, which still shows when it changes."""
    if is_concealed(value) or shown_value(name, value) == value:
        return value
    return HIDDEN + short_digest(value)


def _spellings_of(secret: str) -> set[str]:
    """As programs print it: in an address, XML, JSON, Python, a shell's trace, or base64; or one line at a time."""
    if len(secret) < _SHORTEST_SEARCHED:
        return set()
    content = secret.encode(errors="replace")
    spellings = {secret, unquote(secret), quote(content), quote(content, safe=""), quote_plus(content)}
    markup = html.escape(secret, quote=False)
    for double, single in itertools.product(('"', "&quot;", "&#34;"), ("'", "&#x27;", "&#39;", "&apos;")):
        spellings.add(markup.replace('"', double).replace("'", single))
    spellings |= {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1], repr(secret)[1:-1]}
    spellings |= {repr(content)[2:-1], secret.replace("'", "'\\''"), secret.replace("'", "'\"'\"'")}
    spellings.add(re.sub(r"([^\w@%+=:,./-])", r"\\\1", secret))
    # Within longer base64, as after a user's name, it has one of three forms, less the letters that it shares.
    for skipped in range(3):
        whole_groups = content[skipped : skipped + (len(content) - skipped) // 3 * 3]
        spellings.update(filter(_is_distinctive, [base64.b64encode(whole_groups).decode()]))
    return spellings | {line for line in secret.splitlines() if len(line) >= 16}


class Redactor:
    def __init__(self) -> None:
        self.secrets: list[str] = []  # the longest first, since one may be a part of another
        self._distinctive: list[str] = []

    def start_run(self, variables: Mapping[str, str]) -> None:
        """`variables` are those that every child process inherits, which nobody declared as secrets."""
        self.secrets = []
        self.learn(filter(_is_distinctive, secrets_among(variables)))

    def learn(self, secrets: Iterable[str]) -> None:
        spellings = set(self.secrets)
        for secret in secrets:
            spellings |= _spellings_of(secret)
        self.secrets = sorted((each for each in spellings if len(each) >= _SHORTEST_SEARCHED), key=len, reverse=True)
        # TOKENIZER_DIR passes for a secret, and the workdir may lie in that directory.
        self._distinctive = [each for each in self.secrets if _is_distinctive(each) and not os.path.isdir(each)]

    def text(self, text: str) -> str:
        """For what a program printed."""
        return without_secrets(_without(self.secrets, text))

    def message(self, text: str) -> str:
        """For our own words. A password such as `test` is not searched for: that would garble paths and states."""
        if isinstance(text, Verbatim):
            return text
        return without_secrets(self.name(text))

    def name(self, text: str) -> str:
        """For the name of a test, which only this run's own secrets may change."""
        return _without(self._distinctive, text)

    def code(self, content: bytes) -> bytes:
        """For patches and source files, in which MAX_TOKENS=4096 is no secret."""
        return self._code(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def _code(self, text: str) -> str:
        text = without_credentials(self.name(text))
        return _hide(_tokens(text), text)

    def document(self, item: Any) -> Any:
        """For anything that JSON could hold."""
        if isinstance(item, dict):
            return {self.document(key): self.document(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [self.document(inner) for inner in item]
        if isinstance(item, str):
            return self.message(item)
        return item

    def blot_out(self, log: Path) -> None:
        """Overwrites each secret with as many asterisks, so that every position in the file stays true."""
        searched = [secret.encode(errors="surrogateescape") for secret in self.secrets]
        if not searched:
            return
        pattern = re.compile(b"|".join(map(re.escape, searched)))
        with log.open("r+b") as stream:
            for start in range(0, log.stat().st_size, MEGABYTE):
                stream.seek(start)
                # The overlap finds a secret that lies across two pieces.
                piece = stream.read(MEGABYTE + max(map(len, searched)))
                blotted, count = pattern.subn(lambda match: b"*" * len(match[0]), piece)
                if count:
                    stream.seek(start)
                    stream.write(blotted)


redactor = Redactor()


class Anonymizer(Redactor):
    """For a bug report, which strangers read. It would rather hide too much, and also hides who wrote the report."""

    def __init__(self, environ: Mapping[str, str], addresses: Iterable[str]) -> None:
        """`addresses` are the user's mirrors and caches, whose hosts may turn up anywhere."""
        super().__init__()
        # A shorter one could be a part of a commit or a checksum in the lock file.
        self.learn(secret for secret in (*redactor.secrets, *secrets_among(environ)) if len(secret) >= 6)
        self._placeholders = dict.fromkeys(_host_names(addresses), "<host>")
        self._placeholders |= dict.fromkeys(_user_names(environ), "<user>")

    def text(self, text: str) -> str:
        text = self._without_names(super().text(text))
        text = re.sub(rf"(?i)({_PATH_START}/home/|:[\\/]+Users[\\/]+)[^\\/\s\"']+", r"\1<user>", text)
        return _hide(_labelled_values(text, even_unlikely=True), text)

    def message(self, text: str) -> str:
        return self.text(text)

    def _code(self, text: str) -> str:
        return self._without_names(super()._code(_without(self.secrets, text)))

    def _without_names(self, text: str) -> str:
        home = str(Path.home())
        # A home directory of "/" would match the start of every path.
        if len(home) > 1:
            text = re.sub(rf"{_PATH_START}{re.escape(home)}(?![\w.-])", "~", text)
        for name in sorted(self._placeholders, key=len, reverse=True):
            if name and name.lower() not in _COMMON_NAMES:
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", self._placeholders[name], text)
        return text


def _without(secrets: Iterable[str], text: str) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return text


def _host_names(addresses: Iterable[str]) -> set[str]:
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
