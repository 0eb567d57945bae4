"""What is planned for PTI: Level Zero's headers, and conda-forge's build of it."""

import pytest
from harness import script
from intel_mock import LIBRARIES, TRACING_HEADER

from xpubuild.config import recipes
from xpubuild.config.user_options import UserOptions
from xpubuild.errors import UsageError
from xpubuild.pipeline.prepare import prepare
from xpubuild.pipeline.run import plan_build
from xpubuild.resolve.facts import HostFacts
from xpubuild.system.machine import Machine

# Each distro's identity, and its package of the headers.
HOSTS = {
    "ubuntu22": ("ubuntu 22.04", "libze-dev"),
    "ubuntu24": ("ubuntu 24.04", "libze-dev"),
    "ubuntu26": ("ubuntu 26.04", "libze-dev"),
    "manylinux": ("almalinux 8.10", "level-zero-devel"),
    "wsl2": ("ubuntu 24.04", "libze-dev"),
    "rhel9": ("rhel 9.2", "level-zero-devel"),
    "sles15": ("sles 15.5", "level-zero-devel"),
    "debian12": ("debian 12", "libze-dev"),
    "debian13": ("debian 13", "libze-dev"),
}
# Their toolchains have PTI 0.9 or 0.10. From 2.11 on, ATen includes one itself.
NEEDING_HEADERS = [name for name in recipes.versions() if recipes.numbers(name)[1] not in (4, 8, 9, 10)]


@pytest.fixture
def root(tmp_path, monkeypatch):
    """The files of a host that has a GPU driver and nothing else."""
    directory = tmp_path / "root"
    for name in ("libze_intel_gpu.so.1", "libze_loader.so.1"):
        script(directory / LIBRARIES / name, "")

    class Host(Machine):
        root = directory

        def path(self, path):
            return directory / path.relative_to("/")

    monkeypatch.setattr("xpubuild.environment.build.Machine", Host)
    return directory


@pytest.fixture
def toolchain_plan(root, tmp_path, monkeypatch):
    def plan(distro, **given):
        host = HostFacts(
            identity=HOSTS[distro][0],
            wsl=distro == "wsl2",
            home=tmp_path,
            cache=tmp_path / "cache",
            gpu_ids=tuple,
            driver_stream=lambda: "rolling",
            exists=lambda path: False,
        )
        monkeypatch.setattr("xpubuild.pipeline.prepare.host_facts", lambda: host)
        build = prepare(UserOptions(workdir=str(tmp_path / "work"), **given)).build
        assert build.spec.distro.name == distro
        [stage] = [decision.stage for decision in plan_build(build) if decision.stage.name == "toolchain"]
        return stage.steps()

    return plan


def consents(steps):
    return [consent for step in steps for consent in step.consent]


def text_of(steps):
    return "\n".join(line for step in steps for line in step.shown)


def test_every_linux_distro_is_covered():
    assert set(HOSTS) == {distro.name for distro in recipes.all_distros() if distro.manager}


@pytest.mark.parametrize("distro", HOSTS)
def test_pti_brings_the_headers_to_a_host_that_has_a_driver(toolchain_plan, distro):
    installing = f"install {HOSTS[distro][1]}"
    with_headers = []
    for torch in recipes.versions():
        if torch.startswith("2.4."):
            continue  # It has no PTI.
        if installing in consents(toolchain_plan(distro, torch=torch, toolchain="installer", pti=True)):
            with_headers.append(torch)
    assert with_headers == NEEDING_HEADERS


@pytest.mark.parametrize("distro", HOSTS)
def test_the_headers_are_not_installed_without_pti_or_a_second_time(toolchain_plan, root, distro):
    package = HOSTS[distro][1]
    assert package not in text_of(toolchain_plan(distro, toolchain="installer", pti=False))
    assert package in text_of(toolchain_plan(distro, toolchain="installer"))
    script(root / "usr/include" / TRACING_HEADER, "")
    assert package not in text_of(toolchain_plan(distro, toolchain="installer"))


@pytest.mark.parametrize("distro", ["debian13", "ubuntu24"])
def test_conda_gives_pti_when_asked(toolchain_plan, tmp_path, distro):
    steps = toolchain_plan(distro, torch="2.6", toolchain="conda", pti=True)
    [line] = [line for line in text_of(steps).splitlines() if "intel-pti=0.10.1" in line]
    assert line.endswith(f"into {tmp_path}/cache/toolchains/pti-0.10.1")
    assert "install libze-dev" in consents(steps)
    assert "intel-pti" not in text_of(toolchain_plan(distro, torch="2.6", toolchain="conda"))


@pytest.mark.parametrize("torch", ["2.4", "2.5", "2.8", "2.9", "2.10"])
def test_conda_is_refused_for_pti_where_no_version_fits(toolchain_plan, torch):
    assert "dpcpp_impl" in text_of(toolchain_plan("debian13", torch=torch, toolchain="conda"))
    with pytest.raises(UsageError, match="has no PTI") as refusal:
        toolchain_plan("debian13", torch=torch, toolchain="conda", pti=True)
    assert "--toolchain installer" in refusal.value.fix
