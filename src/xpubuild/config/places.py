"""Addresses and paths: telling them apart, and applying mirrors."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

OPENCL_DRIVERS = "/etc/OpenCL/vendors"
OPS_DIRECTORY = "third_party/torch-xpu-ops"
OPS_PIN = "third_party/xpu.txt"


def is_url(text: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+://|\w[\w.-]*@[\w.-]+:", text))


def absolute(text: str, base: Path) -> str:
    # A Windows path stays one on any host, so that `plan` and `env` can describe a Windows build.
    if re.match(r"[A-Za-z]:[\\/]", text) and os.name != "nt":
        return text
    return os.path.abspath(base / os.path.expanduser(text))


def mirrored(address: str, mirrors: Mapping[str, str]) -> str:
    prefixes = [prefix for prefix in mirrors if address.startswith(prefix)]
    if not prefixes:
        return address
    longest = max(prefixes, key=len)
    return mirrors[longest] + address.removeprefix(longest)
