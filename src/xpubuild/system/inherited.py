"""The little of the user's shell that a build may see."""

import fnmatch
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "FTP_PROXY")
CERTIFICATES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT")
_ALLOWED = (
    *("HOME", "USER", "LOGNAME", "TMPDIR", "TEMP", "TMP", "LANG", "LANGUAGE", "LC_*", "TZ", "TERM"),
    *("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "XDG_CACHE_HOME", "XDG_DATA_HOME"),
    *PROXIES,
    *CERTIFICATES,
    *("SSL_CERT_DIR", "SSH_AUTH_SOCK", "PIP_*"),
    *("ZE_*", "ZES_*", "ONEAPI_DEVICE_SELECTOR"),
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "OS", "PROCESSOR_*", "NUMBER_OF_PROCESSORS"),
    *("USERPROFILE", "USERNAME", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "ALLUSERSPROFILE"),
    *("PROGRAMDATA", "PROGRAMFILES*", "PROGRAMW6432", "COMMONPROGRAM*", "COMPUTERNAME", "LEVEL_ZERO_V1_SDK_PATH"),
)
# These would send packages somewhere else than the venv.
_REFUSED = ("PIP_USER", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON")
# These reach the user's shells and tests, and never a build.
_FOR_DEBUGGING = (
    *("PYTORCH_*", "TORCH_*", "TORCHDYNAMO_*", "TORCHINDUCTOR_*", "TRITON_*", "KINETO_*", "PYTEST_*"),
    *("ONEDNN_*", "DNNL_*", "MKL_VERBOSE", "CCL_LOG_LEVEL", "OMP_NUM_THREADS", "SYCL_*", "UR_*", "ZET_*", "IGC_*"),
    *("NEOREADDEBUGKEYS", "PYTHONFAULTHANDLER", "PYTHONWARNINGS", "PYTHONBREAKPOINT", "PYTHONUNBUFFERED"),
    *("EDITOR", "VISUAL", "PAGER", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "COLORTERM", "NO_COLOR"),
)
# Although they look like those, they would change what is built in a shell.
_FOR_BUILDING = ("PYTORCH_BUILD_*", "TORCH_*_ARCH_LIST", "SYCL_ROOT", "ONEDNN_ROOT")
# PyTorch's own build would heed these.
_FOR_PYTORCHS_BUILD = (
    r"(USE|BUILD(?!_NUMBER|_ID$))_\w+=(?i:[01]|on|off|true|false|yes|no)"
    r"|(DEBUG|REL_WITH_DEB_INFO|TORCH_XPU_ARCH_LIST|USE_AOT_DEVLIST|XPU_SYCL_COMPILER|MAX_JOBS|BLAS|CC|CXX|CFLAGS|CXXFLAGS"
    r"|LDFLAGS|CMAKE_BUILD_TYPE|PYTORCH_BUILD_VERSION)=.+"
)
LINUX_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def system_path() -> str:
    if sys.platform != "win32":
        return LINUX_PATH
    windows = os.environ.get("SYSTEMROOT", r"C:\Windows")
    directories = [rf"{windows}\System32", windows, rf"{windows}\System32\Wbem"]
    return ";".join([*directories, rf"{windows}\System32\WindowsPowerShell\v1.0"])


def clean_environment(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    kept = _matching(environ, _ALLOWED, unless=_REFUSED)
    return {**kept, "PATH": system_path(), "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1"}


def passed_variables(names: Sequence[str]) -> dict[str, str]:
    """For shells and tests: the usual debugging variables, and those of --pass-env."""
    named = {name: os.environ[name] for name in names if name in os.environ}
    return _matching(os.environ, _FOR_DEBUGGING, unless=_FOR_BUILDING) | named


def ignored_variables(of_the_build: Mapping[str, str], environ: Mapping[str, str] = os.environ) -> list[str]:
    """Those that the user exported for a build, in vain. In a build's own environment there are none."""
    if "_XPUBUILD_SLOTS" in environ:
        return []
    meant = [name for name, value in environ.items() if re.fullmatch(_FOR_PYTORCHS_BUILD, f"{name}={value}")]
    return sorted(name for name in meant if environ[name] != of_the_build.get(name))


def _matching(environ: Mapping[str, str], patterns: Sequence[str], unless: Sequence[str]) -> dict[str, str]:
    wanted, refused = (re.compile("|".join(map(fnmatch.translate, group))) for group in (patterns, unless))
    return {name: value for name, value in environ.items() if wanted.match(name.upper()) and not refused.match(name)}


def which(name: str, search: str) -> Path | None:
    found = shutil.which(name, path=search)
    if found is None:
        return None
    return Path(found)


def find_program(name: str) -> Path | None:
    """A helper such as git or ccache, wherever the user has it, but not from an active conda or oneAPI."""
    directories = [directory for directory in os.environ.get("PATH", "").split(os.pathsep) if os.path.isabs(directory)]
    for variable in ("CONDA_PREFIX", "ONEAPI_ROOT"):
        active_prefix = os.environ.get(variable)
        if active_prefix:
            directories = [directory for directory in directories if not Path(directory).is_relative_to(active_prefix)]
    return which(name, os.pathsep.join([*directories, system_path()]))


def find_compiler(name: str) -> Path | None:
    """Wherever the user's shell would, as after `module load`. But ccache's links of that name are no compilers."""
    for directory in [*os.environ.get("PATH", "").split(os.pathsep), *system_path().split(os.pathsep)]:
        found = which(name, directory) if os.path.isabs(directory) else None
        if found and found.resolve().name not in ("ccache", "sccache", "distcc", "icecc"):
            return found
    return None
