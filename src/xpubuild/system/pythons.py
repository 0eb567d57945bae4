"""Finds the interpreter that a build is for."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from xpubuild.config.recipes import series_of
from xpubuild.errors import UsageError
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.system.machine import Machine


class Python(NamedTuple):
    path: Path
    version: str
    conda_prefix: Path | None = None  # where to install it from conda-forge, if the host lacks it


def version_of(machine: Machine, interpreter: Path) -> str:
    """Empty if it is no Python that runs."""
    code = "import sys; print('%d.%d.%d' % sys.version_info[:3])"
    answer = machine.capture([str(interpreter), "-I", "-S", "-c", code]).text
    if not re.fullmatch(r"\d+\.\d+\.\d+", answer):
        return ""
    return answer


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
    wanted, distro = spec.options.python, spec.distro
    version = _version_named(wanted)
    if distro.python and (not wanted or version == distro.python_version):
        return Python(Path(distro.python), distro.python_version)
    if not spec.can_run_here:
        # A plan for another system.
        if version or not wanted:
            return Python(Path(f"python{version}"), version)
        return Python(Path(wanted), "")
    if version:
        return _of_version(spec, version)
    return _named_interpreter(wanted or _our_interpreter())


def _version_named(wanted: str) -> str:
    """3.11 for "3.11", "python3.11" or "cp311"; empty for a path or another name."""
    number = re.fullmatch(r"(?:python|py|cp)? ?3\.?(\d+)(\.\d+)?", wanted.lower())
    if number is None:
        return ""
    return f"3.{number[1]}{number[2] or ''}"


def _our_interpreter() -> str:
    # A venv's interpreter would tie the build to that venv.
    return getattr(sys, "_base_executable", sys.executable)


def _named_interpreter(name: str) -> Python:
    path: Path | None = Path(name)
    if not os.path.isabs(name):
        path = Machine().which(name)
    version = path and version_of(Machine(), path)
    if not path or not version:
        raise UsageError(f"--python {name} is no Python that runs.", "Give a path, or a version such as 3.11.")
    return Python(path, version)


def _of_version(spec: BuildSpec, version: str) -> Python:
    if not spec.sandboxed:
        for path in _installed(series_of(version)):
            found = version_of(Machine(), path)
            if f"{found}.".startswith(f"{version}."):
                return Python(path, found)
    prefix = spec.layout.cache / "pythons" / version
    if spec.windows:
        return Python(prefix / "python.exe", version, prefix)
    return Python(prefix / "bin/python", version, prefix)


def _installed(series: str) -> list[Path]:
    host = Machine()
    found = [host.which(f"python{series}"), Path(_our_interpreter())]
    launcher = host.which("py.exe")
    if launcher:
        found.append(Path(host.capture([str(launcher), f"-{series}", "-c", "import sys; print(sys.executable)"]).text))
    return [path for path in found if path]
