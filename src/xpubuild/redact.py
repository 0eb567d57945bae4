"""Recognises secrets, and keeps them out of logs and messages.

Every start imports this, so the patterns are plain strings, which `re` compiles at their first use.
"""

import re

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


def without_credentials(text: str) -> str:
    """Hides the user and password in every address."""
    return re.sub(_USER_INFO, "***@", text)


def is_secret_name(name: str) -> bool:
    """Whether a variable of this name, in any letter case, is likely to hold a secret."""
    return re.search(_SECRET_NAME, name.upper()) is not None


def holds_token(text: str) -> bool:
    """Whether the text holds a token or a private key of a well-known shape."""
    return re.search(_TOKEN, text) is not None


def without_tokens(text: str) -> str:
    """Hides all that `holds_token` would find."""
    return re.sub(_TOKEN, "***", text)
