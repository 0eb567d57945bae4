"""Finds the interpreter that a build is for."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from xpubuild.config.recipes import numbers, series_of
from xpubuild.errors import UsageError
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.system.machine import Machine


class Python(NamedTuple):
    path: Path
    version: str
    conda_prefix: Path | None = None  # where to install it from conda-forge, if the host lacks it


def version_of(machine: Machine, interpreter: Path) -> str:
    """With a final t if it is free-threaded. Empty if it is no Python that runs."""
    code = "import sys; print('%d.%d.%d' % sys.version_info[:3] + 't' * ('free-threading' in sys.version))"
    answer = machine.capture([str(interpreter), "-I", "-S", "-c", code]).text
    if not re.fullmatch(r"\d+\.\d+\.\d+t?", answer):
        return ""
    return answer


def line_of(version: str) -> str:
    """3.11 for 3.11.7, and 3.14t for 3.14.0t."""
    return series_of(version) + "t" * version.endswith("t")


def choose_python(spec: BuildSpec) -> Python:
    python = _find(spec, spec.options.python)
    if not python.version or _fits(python.version, spec):
        return python
    minor = numbers(python.version)[1]
    fitting = [number for number in range(8, minor + 9) if _fits(f"3.{number}", spec)]
    nearest = f"3.{min(fitting, key=lambda number: abs(number - minor), default=minor)}"
    if not spec.options.python:
        return _find(spec, nearest)
    # Other commits than the release's may have been made to work with a later Python.
    is_the_release = spec.source.ref == spec.release.commit or spec.source.kind in ("builtin", "distro")
    if spec.is_a_guess or (minor > max(fitting, default=minor) and not is_the_release):
        return python
    raise UsageError(
        f"PyTorch {spec.release.version} needs Python {spec.release.python}, not {python.version}.",
        f"Use --python {nearest}.",
    )


def warning_about(python: Python, spec: BuildSpec) -> str:
    if not python.version or _fits(python.version, spec):
        return ""
    return (
        f"Python {python.version} is untested with PyTorch {spec.release.version}, which is for {spec.release.python}."
    )


def _fits(version: str, spec: BuildSpec) -> bool:
    from packaging.specifiers import SpecifierSet

    return version.removesuffix("t") in SpecifierSet(spec.release.python)


def _find(spec: BuildSpec, wanted: str) -> Python:
    distro = spec.distro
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
    number = re.fullmatch(r"(?:python|py|cp)? ?3\.?(\d+)(\.\d+)?(t?)", wanted.lower())
    if number is None:
        return ""
    return f"3.{number[1]}{number[2] or ''}{number[3]}"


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
        for path in _installed(line_of(version), spec.distro.other_pythons):
            found = version_of(Machine(), path)
            if version in (found, line_of(found)):
                return Python(path, found)
    prefix = spec.layout.cache / "pythons" / version
    if spec.windows:
        return Python(prefix / "python.exe", version, prefix)
    return Python(prefix / "bin/python", version, prefix)


def _installed(series: str, distros_pattern: str) -> list[Path]:
    host = Machine()
    found = [host.which(f"python{series}"), Path(_our_interpreter())]
    digits, has_t, _ = series.replace(".", "").partition("t")
    if os.path.exists(distros := distros_pattern.replace("{digits}", digits).replace("{t}", has_t)):
        found.insert(0, Path(distros))
    launcher = host.which("py.exe")
    if launcher:
        found.append(Path(host.capture([str(launcher), f"-{series}", "-c", "import sys; print(sys.executable)"]).text))
    return [path for path in found if path]
