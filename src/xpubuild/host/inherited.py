"""The little of the user's shell that a build may see."""

import fnmatch
import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "FTP_PROXY")
CERTIFICATES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT")
_ALLOWED = (
    *("HOME", "USER", "LOGNAME", "TMPDIR", "TEMP", "TMP", "LANG", "LANGUAGE", "LC_*", "TZ", "TERM"),
    *("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "XDG_CACHE_HOME", "XDG_DATA_HOME"),
    *PROXIES,
    *CERTIFICATES,
    *("SSL_CERT_DIR", "SSH_AUTH_SOCK", "PIP_*", "MAMBA_ROOT_PREFIX", "CONDA_PKGS_DIRS", "CONDARC", "MAMBARC"),
    *("ZE_*", "ZES_*", "ONEAPI_DEVICE_SELECTOR"),
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "OS", "PROCESSOR_*", "NUMBER_OF_PROCESSORS"),
    *("USERPROFILE", "USERNAME", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "ALLUSERSPROFILE"),
    *("PROGRAMDATA", "PROGRAMFILES*", "PROGRAMW6432", "COMMONPROGRAM*", "COMPUTERNAME", "LEVEL_ZERO_V1_SDK_PATH"),
)
# These would send packages somewhere else than the venv.
_REFUSED = ("PIP_USER", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON")
LINUX_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def system_path() -> str:
    if sys.platform != "win32":
        return LINUX_PATH
    windows = os.environ.get("SYSTEMROOT", r"C:\Windows")
    folders = [rf"{windows}\System32", windows, rf"{windows}\System32\Wbem"]
    return ";".join([*folders, rf"{windows}\System32\WindowsPowerShell\v1.0"])


def clean_environment(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    allowed = re.compile("|".join(map(fnmatch.translate, _ALLOWED)))
    kept = {name: value for name, value in environ.items() if allowed.match(name.upper()) and name not in _REFUSED}
    return {**kept, "PATH": system_path(), "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1"}


def find_program(name: str) -> Path | None:
    """A helper such as git or ccache, wherever the user has it, but not from an active conda or oneAPI."""
    active = [prefix for variable in ("CONDA_PREFIX", "ONEAPI_ROOT") if (prefix := os.environ.get(variable))]
    folders = [
        folder
        for folder in os.environ.get("PATH", "").split(os.pathsep)
        if os.path.isabs(folder) and not any(Path(folder).is_relative_to(prefix) for prefix in active)
    ]
    found = shutil.which(name, path=os.pathsep.join([*folders, system_path()]))
    return Path(found) if found else None


def find_micromamba() -> Path | None:
    found = shutil.which("micromamba") or shutil.which(os.environ.get("MAMBA_EXE", "micromamba"))
    return Path(found) if found else find_program("micromamba")
