"""Finds the interpreter that a build is for."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from xpubuild.errors import HostNotReady, UsageError
from xpubuild.host.inherited import find_micromamba
from xpubuild.host.machine import Machine
from xpubuild.spec.build_spec import BuildSpec
from xpubuild.spec.recipes import series_of


class Python(NamedTuple):
    path: Path
    version: str
    conda_prefix: Path | None = None  # where to install it from conda-forge, if the host lacks it


def version_of(machine: Machine, interpreter: Path) -> str:
    answer = machine.capture(
        [str(interpreter), "-I", "-S", "-c", "import sys; print('%d.%d.%d' % sys.version_info[:3])"]
    )
    return answer.text if re.fullmatch(r"\d+\.\d+\.\d+", answer.text) else ""


def choose_python(spec: BuildSpec) -> Python:
    from packaging.specifiers import SpecifierSet

    python = _find(spec)
    if python.version and python.version not in SpecifierSet(spec.release.python):
        raise UsageError(
            f"PyTorch {spec.release.version} needs Python {spec.release.python}, not {python.version}.",
            "Choose one with --python, such as --python 3.11.",
        )
    return python


def _find(spec: BuildSpec) -> Python:
    wanted, distro, host = spec.options.python, spec.distro, Machine()
    number = re.fullmatch(r"(?:python|py|cp)? ?(3)\.?(\d+)(\.\d+)?", wanted.lower())
    version = f"{number[1]}.{number[2]}{number[3] or ''}" if number else ""
    if distro.python and (not wanted or version == distro.python_version):
        return Python(Path(distro.python), distro.python_version)
    if not spec.host_fits and not spec.sandboxed:
        # A plan for another system.
        return Python(Path(wanted if wanted and not version else f"python{version}"), version)
    if not version:
        # A venv's interpreter would tie the build to that venv.
        ours = getattr(sys, "_base_executable", sys.executable)
        path = Path(wanted or ours) if not wanted or os.path.isabs(wanted) else host.which(wanted)
        found = version_of(host, path) if path else ""
        if not path or not found:
            raise UsageError(f"--python {wanted} is no Python that runs.", "Give a path, or a version such as 3.11.")
        return Python(path, found)
    prefix = spec.layout.cache / "pythons" / version
    for path in () if spec.sandboxed else _installed(series_of(version), host):
        if f"{(found := version_of(host, path))}.".startswith(f"{version}."):
            return Python(path, found)
    if not find_micromamba():
        raise HostNotReady(
            f"Python {version} is not installed.", "Install it, or install micromamba so that xpubuild can fetch it."
        )
    return Python(prefix / ("python.exe" if spec.windows else "bin/python"), version, prefix)


def _installed(series: str, host: Machine) -> list[Path]:
    found = [host.which(f"python{series}"), Path(getattr(sys, "_base_executable", sys.executable))]
    if launcher := host.which("py.exe"):
        found.append(Path(host.capture([str(launcher), f"-{series}", "-c", "import sys; print(sys.executable)"]).text))
    return [path for path in found if path]
