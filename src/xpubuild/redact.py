"""Recognises secrets, and keeps them out of logs and messages.

Every start imports this, so the patterns are plain strings, which `re` compiles at their first use.
"""

import re
from pathlib import Path

from xpubuild.files import MEGABYTE, short_digest

HIDDEN = "***"
_USER_INFO = r"(?<=://)(?!git@)[^/\s]{1,2000}@"
_SECRET_NAME = (
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|API_?KEY|ACCESS_?KEY|PRIVATE_?KEY|(?:^|_)(?:KEY|PAT|PASS|AUTH)$"
)
_TOKEN_SHAPES = (
    r"\b(?:gh[pousr]_|github_pat_|glpat-|hf_|xox[abprs]-|pypi-|npm_|sk-)[\w-]{16,}",  # a service's own prefix
    r"\bA[KS]IA[A-Z0-9]{16}\b",  # an AWS access key
    r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+",  # a JSON web token
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]{0,10000}?-----END [A-Z ]*-----",
)
_TOKEN = "|".join(_TOKEN_SHAPES)
# In a command line: NAME=value, or a flag that takes a secret. The value may be quoted.
_NAMED_VALUE = r"""(\b[A-Z][A-Z0-9_]*=|--(?:password|token)[ =])(['"]?)((?<=['"])[^'"\n]+|[^\s'"]+)"""
# TOKENIZERS_PARALLELISM=false is a switch, whatever its name suggests.
_SWITCH_VALUES = ("", "0", "1", "on", "off", "true", "false", "yes", "no")
# A shorter secret would match ordinary text.
_SHORTEST_SEARCHED = 4


def without_credentials(text: str) -> str:
    """Hides the user and password in every address."""
    return re.sub(_USER_INFO, "***@", text)


def is_secret_name(name: str) -> bool:
    """Whether a variable of this name, in any letter case, is likely to hold a secret."""
    return re.search(_SECRET_NAME, name.upper()) is not None


def without_tokens(text: str) -> str:
    """Hides tokens and private keys of well-known shapes."""
    return re.sub(_TOKEN, HIDDEN, text)


def is_secret(name: str, value: str) -> bool:
    """A value such as $HF_TOKEN only says where a secret is."""
    return is_secret_name(name) and value.lower() not in _SWITCH_VALUES and not value.startswith("$")


def _random_tokens(text: str) -> list[str]:
    """Not hf_transformers_smoke_test.py, without which a command could not be repeated."""
    return [token for token in re.findall(_TOKEN, text) if re.search("[A-Za-z0-9]{16}", token)]


def _names_a_secret(match: re.Match[str]) -> bool:
    return is_secret(match[1].strip("-= "), match[3])


def without_secrets(text: str) -> str:
    """For a command line or message: hides credentials, tokens, and the values of secret variables."""

    def hidden(match: re.Match[str]) -> str:
        if _names_a_secret(match):
            return match[1] + match[2] + HIDDEN
        # As in XPUBUILD_SET='MY_TOKEN=value'.
        return match[1] + match[2] + without_secrets(match[3])

    for token in _random_tokens(text):
        text = text.replace(token, HIDDEN)
    return re.sub(_NAMED_VALUE, hidden, without_credentials(text))


def shown_value(name: str, value: str) -> str:
    """A variable's value as it may be shown or published."""
    if is_secret(name, value):
        return HIDDEN
    return without_secrets(value)


def shown_assignment(assignment: str) -> str:
    name, _, value = assignment.partition("=")
    return f"{name}={shown_value(name, value)}"


def secrets_in(text: str) -> set[str]:
    """What `without_secrets` would hide."""
    secrets = set(_random_tokens(text))
    for user_info in re.findall(_USER_INFO, text):
        user, _, password = user_info.removesuffix("@").partition(":")
        # Where an address has no password, its user is often a token.
        secrets.add(password or user)
    for match in re.finditer(_NAMED_VALUE, text):
        secrets |= {match[3]} if _names_a_secret(match) else secrets_in(match[3])
    return secrets - {HIDDEN}


def is_concealed(value: str) -> bool:
    return re.fullmatch(r"\*\*\*[0-9a-f]{12}", value) is not None


def concealed(name: str, value: str) -> str:
    """For storing: a value with a secret in it becomes a digest, which still shows when it changes."""
    if is_concealed(value) or shown_value(name, value) == value:
        return value
    return HIDDEN + short_digest(value)


def without_these(secrets: set[str], text: str) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SEARCHED:
            text = text.replace(secret, HIDDEN)
    return text


def blot_out(file: Path, secrets: set[str]) -> None:
    """Overwrites each secret with as many asterisks, so that every position in the file stays true."""
    searched = [secret.encode() for secret in secrets if len(secret) >= _SHORTEST_SEARCHED]
    if not searched:
        return
    searched.sort(key=len, reverse=True)
    pattern = re.compile(b"|".join(map(re.escape, searched)))
    with file.open("r+b") as stream:
        for start in range(0, file.stat().st_size, MEGABYTE):
            stream.seek(start)
            # The overlap finds a secret that lies across two pieces.
            piece = stream.read(MEGABYTE + len(searched[0]))
            blotted, count = pattern.subn(lambda match: b"*" * len(match[0]), piece)
            if count:
                stream.seek(start)
                stream.write(blotted)
