import subprocess

import pytest

from xpubuild.config.settings import read_layers
from xpubuild.resolve.facts import CheckoutFacts, HostFacts
from xpubuild.resolve.make_spec import make_spec


@pytest.fixture(autouse=True)
def no_process(monkeypatch):
    """Keeps this tier quick, and independent of the machine's programs."""

    def refuse(_self, argv, *_more, **_options):
        pytest.fail(f"a unit test started {argv}")

    monkeypatch.setattr(subprocess.Popen, "__init__", refuse)


@pytest.fixture
def spec_for(tmp_path):
    """The spec that some flags give on a host that has only `files`."""

    def make(gpus=(), stream=None, checkout=None, identity="ubuntu 22.04", files=(), **flags):
        host = HostFacts(
            identity=identity,
            wsl=False,
            home=tmp_path,
            cache=tmp_path / "cache",
            gpu_ids=lambda: gpus,
            driver_stream=lambda: stream,
            exists=lambda path: any(f"{file}/".startswith(f"{path}/") for file in files),
        )
        named = {name.replace("_", "-"): value for name, value in flags.items()}
        given = read_layers({"workdir": "work", **named}, {}, tmp_path).merged
        return make_spec(given.options, host, checkout or CheckoutFacts())

    return make
