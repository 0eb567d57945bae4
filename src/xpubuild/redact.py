"""Keeps the credentials in an address out of logs and messages."""

import re

_USER_INFO = re.compile(r"(?<=://)(?!git@)[^/\s]{1,2000}@")


def without_credentials(text: str) -> str:
    return _USER_INFO.sub("***@", text)
