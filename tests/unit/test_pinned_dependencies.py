import pytest
import tomli
from harness import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


@pytest.mark.parametrize("python", ["3.10.0", "3.13.0"])
def test_every_dependency_is_pinned_within_its_range(python):
    project = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "requirements-dev.txt").read_text().splitlines()
    pins = {}
    for pin in (Requirement(line) for line in lines if not line.startswith("#")):
        if pin.marker is None or pin.marker.evaluate({"python_full_version": python}):
            pins[pin.name] = str(pin.specifier).removeprefix("==")
    for wanted in map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["dev"]]):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier
