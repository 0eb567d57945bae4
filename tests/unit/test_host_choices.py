"""What a build chooses from the GPUs, the driver and the toolchains that the host has."""

import pytest

from xpubuild.config.options import Options
from xpubuild.resolve.facts import CheckoutFacts, HostFacts
from xpubuild.resolve.make_spec import make_spec


@pytest.mark.parametrize(
    ("gpus", "torch", "arch", "warning"),
    [
        (["0BDA"], "2.5", ["pvc"], None),
        (["46A6", "56A0"], "2.5", ["ats-m150"], "on Ubuntu 22.04"),
        (["7D67", "0BD5", "0BD6"], "2.5", ["pvc"], None),
        (["64A0", "0BD5"], "2.5", ["pvc"], None),
        (["46A6"], "2.5", ["pvc", "xe-lpg", "ats-m150"], None),
        (["E20B"], "2.5", ["bmg-g21"], "does not list Battlemage"),
        (["E20B", "64A0"], "2.7", ["bmg-g21", "lnl-m"], None),
    ],
)
def test_arch_auto(tmp_path, gpus, torch, arch, warning):
    host = HostFacts("ubuntu 22.04", False, tmp_path, tmp_path, lambda: tuple(gpus), lambda: None)
    spec = make_spec(Options(torch=torch), host, CheckoutFacts())
    assert spec.arch == arch
    assert warning in spec.warnings[0] if warning else not spec.warnings


def test_a_working_lts_driver_turns_pti_off_and_an_existing_toolchain_is_used(tmp_path):
    installed = tmp_path / "intel/oneapi"
    host = HostFacts(
        "ubuntu 22.04", False, tmp_path, tmp_path, tuple, lambda: "lts", lambda path: path.is_relative_to(installed)
    )
    spec = make_spec(Options(), host, CheckoutFacts())
    assert not spec.pti and (spec.toolchain.method, spec.toolchain.root) == ("folder", installed)
