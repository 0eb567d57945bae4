"""Each check of `configure` and `verify` is shown failing: here, or in the file that a comment names."""

import os
import zipfile
from pathlib import Path

import pytest
from harness import ROOT, conda_create, edit, script, sh

from xpubuild.config.user_options import UserOptions
from xpubuild.environment.runner import Runner
from xpubuild.errors import XpubuildError
from xpubuild.pipeline.prepare import prepare
from xpubuild.pipeline.stages.configure import Configure
from xpubuild.wheels import checks
from xpubuild.wheels.checks import Checks
from xpubuild.wheels.contents import check_checksums

# XPU and a --set: test_sample.py. A promised feature: test_later_releases.py.


@pytest.mark.parametrize(
    ("expect", "named"),
    [
        ('{ feature = "It", variable = "USE_NUMPY" }', "USE_NUMPY is OFF"),
        ('{ feature = "It", variable = "GONE", on = false }', "GONE is unset"),
        ('{ feature = "It", links = "pti_view" }', "nothing links pti_view"),
    ],
)
def test_configure_misses_what_a_recipe_expects(tiny, expect, named):
    recipe = script(tiny.directory / "own.toml", f'extends = "2.5.1"\nwhen.cpu.expect = [{expect}]\n')
    assert f"turned off It ({named})" in tiny.build("--torch", recipe, code=1)["error"]


def test_configure_misses_pti_whatever_kineto_calls_its_switch(tiny, toolchain):
    edit(tiny.checkout / "CMakeLists.txt", "if(USE_XPU AND USE_KINETO)", "if(FALSE)")
    flags = ("--device", "xpu", "--torch", "2.6", "--pti", "--until", "configure")
    assert "turned off PTI" in tiny.build(*flags, code=1)["error"]


def runner_for(tmp_path, **options):
    places = {"workdir": str(tmp_path / "work"), "cache_dir": str(tmp_path / "cache")}
    return Runner(prepare(UserOptions(distro="ubuntu22", **places, **options)).build)


def test_configure_refuses_the_onemkl_that_clashes(tmp_path):
    stage = Configure(runner_for(tmp_path))
    script(stage.layout.build / "CMakeCache.txt", "MKL_ROOT:PATH=/opt/intel/oneapi/mkl/2024.2\n")
    with pytest.raises(XpubuildError, match="clashes with"):
        stage._refuse_clashing_mkl()


# A missing library and a wheel without XPU: test_sample.py. The stack and AOT images: test_caches.py.
# Features: test_inspection.py. SPIR-V and a wrong kernel: test_emulation.py.


def repacked(wheel, directory, change):
    directory.mkdir()
    with zipfile.ZipFile(wheel) as old, zipfile.ZipFile(directory / wheel.name, "w") as new:
        for name in old.namelist():
            if (content := change(name, old.read(name))) is not None:
                new.writestr(name, content)
    return directory / wheel.name


def test_verify_rejects_a_wheel_without_its_package_or_with_another_or_with_wrong_sums(tiny):
    wheel = Path(tiny.build()["wheel"])
    additions = {
        "has no package": None,
        "Another minitorch was imported": b"\n__file__ = '/elsewhere/minitorch/__init__.py'\n",
        "checks.py": b"\nhost_sum = lambda values: 0\n",
    }
    for number, (named, more) in enumerate(additions.items()):

        def change(name, content, more=more):
            return content if name != "minitorch/__init__.py" else more and content + more

        changed = repacked(wheel, tiny.directory / str(number), change)
        assert named in tiny.json("verify", "--wheel", changed, code=1)["error"]


def test_a_damaged_wheel_is_noticed(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.whl", "w") as wheel:
        wheel.writestr("a.py", "right")
    (tmp_path / "a.whl").write_bytes((tmp_path / "a.whl").read_bytes().replace(b"right", b"wrong"))
    with pytest.raises(XpubuildError, match="is damaged at a"):
        check_checksums(tmp_path / "a.whl")


def test_verify_fails_if_the_package_overlooks_the_hosts_gpu(tmp_path, monkeypatch):
    runner = runner_for(tmp_path)
    script(tmp_path / "result.json", f'{{"module": "{tmp_path}/torch/__init__.py", "passed": [], "device": ""}}')
    monkeypatch.setattr(checks, "gpu_that_must_work", lambda *_: type("Gpu", (), {"family": "Arc"}))
    monkeypatch.setattr(runner, "environment", lambda where: {})
    with pytest.raises(XpubuildError, match="sees no GPU"):
        Checks(runner, tmp_path, "runtime", tmp_path, 0).finish(None, [])


# Runs the checks of PyTorch with the real one. A device is a subclass of Tensor here, on which one function is wrong.
SABOTAGE = """
import runpy, sys, torch

checks, wrong = sys.argv[1:3]
sys.argv = ["checks.py", "result.json", *sys.argv[3:]]

class OnDevice(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        result = super().__torch_function__(function, types, arguments, keywords)
        return result + 1 if function.__name__ == wrong else result

to = torch.Tensor.to
torch.Tensor.to = lambda self, *how: self.clone().as_subclass(OnDevice) if how == ("xpu",) else to(self, *how)
torch.xpu.is_available, torch.xpu.get_device_name = lambda: True, lambda: "a device"
if "=" in wrong:
    exec(wrong)
runpy.run_path(checks)
"""


@pytest.mark.long
def test_each_check_of_pytorch_itself_can_fail(once, tmp_path):
    python = once("pytorch-cpu", lambda directory: conda_create(directory, "pytorch-cpu", "python=3.11")) / "bin/python"
    (tmp_path / "checks.py").write_bytes((ROOT / "templates/checks/torch.py").read_bytes())

    def run(wrong, *wanted):
        env = {"PATH": os.environ["PATH"]}
        return sh(python, "-I", "-c", SABOTAGE, "checks.py", wrong, *wanted, cwd=tmp_path, env=env, check=False)

    assert run("nothing", "device").returncode == 0
    cases = {
        ("nothing", "xpu"): "not compiled with XPU",
        ("torch.linalg.inv = torch.clone",): "linalg.inv gives",
        ("torch.fft.fft = torch.clone",): "fft.fft gives",
        ("torch.Tensor.backward = lambda self: torch.autograd.backward(2 * self)",): "backward gives",
        ("matmul", "device"): "matmul on XPU is wrong",
        ("cumsum", "device"): "cumsum on XPU is wrong",
        ("torch.Tensor.relu = lambda x: torch.relu(x) * (1 + isinstance(x, OnDevice))", "device"): "backward pass",
        (
            "torch.profiler.profile = lambda activities, real=torch.profiler.profile: real()",
            "device",
            "pti",
        ): "the profiler gives",
    }
    for arguments, named in cases.items():
        assert named in run(*arguments).stderr, arguments
