"""Reads which release a source is, and how it is built, from a few files at its top."""

import re
from pathlib import Path

from msgspec import structs

from xpubuild.config import recipes
from xpubuild.resolve.facts import CheckoutFacts
from xpubuild.system.archive import read_members
from xpubuild.vcs.git import try_git

# It lists the packages that each official wheel requires.
_WHEEL_MATRIX = ".github/scripts/generate_binary_build_matrix.py"


def facts_of_directory(directory: Path) -> CheckoutFacts:
    return _facts({name: (directory / name).read_bytes() for name in _file_names() if (directory / name).is_file()})


def facts_of_commit(repository: Path, commit: str) -> CheckoutFacts:
    shown = {name: try_git("-C", repository, "cat-file", "blob", f"{commit}:{name}") for name in _file_names()}
    return _facts({name: result.output for name, result in shown.items() if not result.code})


def facts_of_archive(archive: Path) -> CheckoutFacts:
    return _facts(read_members(archive, _file_names()))


def _file_names() -> list[str]:
    markers = [overlay["marker"] for overlay in recipes.overlays().values()]
    return ["version.txt", "pyproject.toml", _WHEEL_MATRIX, *markers]


def _facts(files: dict[str, bytes]) -> CheckoutFacts:
    version = _first(rb"\A\s*(\d+\.\d+\.\d+[a-z0-9]*)", files.get("version.txt", b""))
    backend = _first(rb"(?m)^build-backend\s*=\s*[\"']([\w.:]+)", files.get("pyproject.toml", b""))
    overlay = next((name for name, table in recipes.overlays().items() if table["marker"] in files), "")
    facts = CheckoutFacts(version=version, overlay=overlay, backend=backend or "setuptools")
    release = recipes.release_for_checkout(version)
    return _with_pins(facts, files) if release and recipes.release(release).follows_the_tree else facts


def _with_pins(facts: CheckoutFacts, files: dict[str, bytes]) -> CheckoutFacts:
    project = files.get("pyproject.toml", b"")
    requires = _first(rb'(?ms)^\[build-system\].*?^requires\s*=\s*\[((?:"[^"\n]*"|#[^\n]*|[^]"#])*)', project)
    xpu = _first(rb'(?s)PYTORCH_EXTRA_INSTALL_REQUIREMENTS = \{.*?"xpu": \((.*?)\n\s*\)', files.get(_WHEEL_MATRIX, b""))
    return structs.replace(
        facts,
        python=_first(rb'(?m)^requires-python\s*=\s*"([\d.,<>=! ]+)"', project),
        build_requirements=tuple(re.findall(r'"(\w[^"@/]*)"', re.sub(r"#.*", "", requires))),
        runtime=dict(re.findall(r"([a-z][\w-]*)==(\d[\w.]*)", xpu)),
    )


def _first(pattern: bytes, content: bytes) -> str:
    found = re.search(pattern, content)
    if found is None:
        return ""
    return found[1].decode()
