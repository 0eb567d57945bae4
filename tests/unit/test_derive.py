"""From a report to the options of a build, and the comparison of its driver with this host's."""

from pathlib import Path

import pytest

from xpubuild.config import recipes
from xpubuild.errors import UsageError
from xpubuild.provision import driver_versions
from xpubuild.repro import drivers
from xpubuild.repro.derive import derive
from xpubuild.repro.reading import read_report
from xpubuild.resolve.facts import HostFacts
from xpubuild.system import facts

COMMIT = "1a2b3c4d" * 5


def host(identity="debian 12", wsl=False):
    return HostFacts(identity, wsl, Path("/home"), Path("/cache"), tuple, lambda: None)


def derived(text):
    return derive(read_report(text), host())


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("PyTorch: 2.9", {"torch": "2.9.1", "ref": None}),
        ("pytorch: v2.10.0-rc3", {"torch": "2.10.0", "ref": "v2.10.0-rc3"}),
        ("pytorch: 0123abc", {"torch": None, "ref": "0123abc"}),
        ("pytorch: 0123abc\noneAPI: 2025.1", {"torch": "2.8.0"}),
        ("torch 2.9.0a0+git0123abc\noneAPI: 2025.3", {"torch": "2.10.0"}),
        ("torch 2.9.0.dev20250801+xpu\nintel-sycl-rt 2025.1.1", {"torch": "2.8.0", "ref": "nightly@2025-08-01"}),
        # Intel built this wheel, so the compiler that the reporter happens to have says nothing of it.
        ("torch 2.9.0.dev20250801+xpu\noneAPI: 2025.1", {"torch": "2.9.1"}),
        ("torch 2.8.0\ntorchvision 0.23.0\ntriton-xpu 3.4.0", {"with": ["triton", "vision"]}),
        ("torch 2.8.0\nPlatform: Windows-11-10.0.26100-SP0", {"distro": "windows"}),
        ("torch 2.8.0\nPlatform: Linux-6.8.0-x86_64-with-glibc2.35", {"distro": "ubuntu22"}),
        ("torch 2.8.0\nOS: Win11", {"distro": "windows"}),
        ("torch 2.8.0\nOS: Windows 11 + WSL2", {"distro": "wsl2"}),
        ("torch 2.8.0\nGPU: PVC1100", {"arch": "pvc"}),
        ("torch 2.8.0\nGPU: LNL", {"arch": "lnl-m"}),
        ("torch 2.8.0\niGPU: Intel(R) Graphics [0x7d55]\ndGPU: 2x Arc B580 12GB", {"arch": "bmg-g21"}),
    ],
)
def test_what_the_report_says_reaches_the_options(text, options):
    found = derived(text).options
    assert {name: found.get(name) for name in options} == options


def test_a_report_cannot_choose_a_fork():
    fork = "https://example.org/stranger"
    options = derived(f"pytorch: {fork}/pytorch/commit/{COMMIT}\ntorch-xpu-ops: {fork}/ops@{COMMIT}").options
    assert options["ref"] == COMMIT[:16]
    assert options["xpu-ops"] == f"{recipes.release('2.8.0').ops_url}@{COMMIT[:16]}"
    assert derived(f"torch 2.8.0a0+git{COMMIT}").options["ref"] == COMMIT[:16]
    assert "stranger" not in str(options)
    assert (
        derived("torch: 2.8.0\ntorch-xpu-ops: pull/12\npytorch: pull/34").options.keys().isdisjoint({"ref", "xpu-ops"})
    )


def test_a_triton_that_cannot_be_had_is_left_out():
    found = derived("OS: Microsoft Windows 11\ntorch 2.6.0+xpu\npytorch-triton-xpu 3.2.0\ntorchvision 0.21.0")
    assert found.options["with"] == ["vision"] and "no wheel for Windows" in " ".join(found.assumed)


def test_what_no_option_expresses_is_assumed():
    text = "torch 2.8.0\ntorchvision 0.22.1\nipex 2.8.10+xpu\noneAPI: 2025.3\nDriver: 32.0.101.6913"
    assumed = " ".join(derived(text).assumed)
    for fact in ("torchvision 0.22.1; the build takes 0.23.0", "IPEX 2.8.10+xpu", "oneAPI 2025.3", "32.0.101.6913"):
        assert fact in assumed


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (
            "* intel-opencl-icd:\t25.05.32567.19-1099~24.04",
            "compute runtime 25.05.32567.19-1099~24.04 (intel-opencl-icd)",
        ),
        ("ii  libze-intel-gpu1  24.52.32224.5  amd64  Driver", "compute runtime 24.52.32224.5 (libze-intel-gpu1)"),
        ("* level_zero: 1.3.29735.27-914", "compute runtime 1.3.29735.27-914 (level_zero)"),
        ("* level_zero: 1.17.6-950", "Level Zero loader 1.17.6-950 (level_zero)"),
        ("Level Zero driver version    : 26.05.37020.3-1", "compute runtime 26.05.37020.3-1"),
        ("  Driver Version       25.22.33944", "compute runtime 25.22.33944"),
        ("_XpuDeviceProperties(name='x', driver_version='1.3.30049+10', a=1)", "compute runtime 1.3.30049+10 (in use)"),
        ("* 32.0.101.6790 (20250428000000.******+***)", "Windows driver 32.0.101.6790"),
        ("AGAMA_VERSION=803.61", "driver release 803.61"),
        ("Nvidia driver version: 560.35.03\nDriver Version: 32.0.15.6094", ""),
    ],
)
def test_the_reporters_driver_is_named(line, named):
    assert drivers.described(read_report(f"torch 2.8.0\n{line}\n").driver) == named


@pytest.mark.parametrize(
    ("theirs", "difference"),
    [
        ("driver_version='1.6.32224+5'", "compute runtime is the same build"),
        ("intel-opencl-icd: 25.18.33578.6", "build 32224, is older than the reporter's, build 33578"),
        ("libze1: 1.9.4", "loader, 1.21.9, is newer than the reporter's, 1.9.4"),
        ("Driver: 32.0.101.6790", "cannot be compared"),
        ("", "names no driver"),
    ],
)
def test_the_hosts_driver_is_compared(monkeypatch, theirs, difference):
    monkeypatch.setattr(driver_versions, "of_packages", lambda _: {"libze-intel-gpu1": "24.52.32224.5"})
    monkeypatch.setattr(driver_versions, "of_libraries", lambda: {"libze_loader.so": "1.21.9"})
    comparison = drivers.compare(read_report(f"torch 2.8.0\n{theirs}\n").driver, drivers.hosts_driver(host()))
    assert difference in " ".join(comparison.differences)


def test_a_host_without_a_driver_is_told_so():
    reporter = read_report("torch 2.8.0\nlibze1: 1.21.9\n").driver
    assert "has no Intel GPU driver" in drivers.compare(reporter, []).differences[0]


def test_windows_gives_the_version_of_intels_driver_only(monkeypatch):
    listing = "PCI\\VEN_10DE&DEV_2684\\4 32.0.15.6094\r\nPCI\\VEN_8086&DEV_E20B\\6 32.0.101.6790\r\n"
    monkeypatch.setattr(facts, "video_controllers", lambda _: listing)
    assert drivers.described(drivers.hosts_driver(host("windows 10.0.26100"))) == "Windows driver 32.0.101.6790"


def test_a_librarys_version_is_in_the_name_of_its_file(tmp_path):
    directory = tmp_path / "usr/local/lib"
    directory.mkdir(parents=True)
    (directory / "libze_intel_gpu.so.1.6.32224").touch()
    (directory / "libze_intel_gpu.so.1").symlink_to("libze_intel_gpu.so.1.6.32224")
    assert driver_versions.of_libraries(tmp_path) == {"libze_intel_gpu.so": "1.6.32224"}


def test_the_report_of_a_failed_build_gives_main_on_its_system():
    text = "PyTorch version: N/A\nIs debug build: N/A\n\nOS: Microsoft Windows 11 Pro (10.0.26200 64-bit)\n"
    text += "Python version: 3.12.13 (main)\nIs XPU available: N/A\n"
    result = derived(text)
    assert result.options.items() >= {"ref": "main", "distro": "windows", "python": "3.12"}.items()
    assert "found no torch" in result.assumed[0]
    assert derived(f"{text}\nPyTorch commit: 0123abc\n").options["ref"] == "0123abc"
    chosen = derive(read_report(text, "2.8.0"), host()).options
    assert (chosen["torch"], chosen.get("ref")) == ("2.8.0", None)


@pytest.mark.parametrize(
    "text",
    [
        "**PyTorch versions tested**:\n- 2.9.0 (fails)\n- 2.8.0 (fails)\n- 2.7.1 (works)\n**Python**: 3.11",
        "".join(
            f"PyTorch version: {version}\nIs debug build: False\nPython version: {python} (main)\n"
            for version, python in [("2.9.0", "3.12.1"), ("2.8.0", "3.11.1"), ("2.7.1", "3.10.1")]
        ),
    ],
)
def test_one_of_several_versions_can_be_chosen(text):
    with pytest.raises(UsageError, match=r"2\.9\.0, 2\.8\.0, 2\.7\.1") as refusal:
        derived(text)
    assert "--torch 2.9.0" in refusal.value.fix
    options = derive(read_report(text, "2.8.0"), host()).options
    assert (options["torch"], options["python"]) == ("2.8.0", "3.11")


@pytest.mark.parametrize(("device_id", "arch", "is_said"), [("b080", "ptl-h", True), ("e20b", "bmg-g21", False)])
def test_a_name_and_an_id_of_different_gpus_are_pointed_out(device_id, arch, is_said):
    result = derived(f"torch 2.10.0\nGPU: Arc B580 [8086:{device_id}]")
    assert (result.options["arch"], "by its name, but its PCI id" in " ".join(result.assumed)) == (arch, is_said)
