"""`explain` on what the real loader, linker, shell and pip print, and its tables against the real headers."""

import io
import re
import sys
import zipfile

import pytest
from harness import ROOT, require, script, sh

from xpubuild.diagnose.explain.lookups import statuses
from xpubuild.diagnose.explain.root_cause import explain_stream


def first_finding(*argv, **options):
    done = sh(*argv, check=False, **options)
    assert done.returncode
    return explain_stream(io.BytesIO((done.stdout + done.stderr).encode()))[0]


def library(path, source, *flags):
    require("g++")
    sh("g++", "-shared", "-fPIC", "-o", path, "-x", "c++", "-", "-x", "none", *flags, input=source)


def load(path):
    return first_finding(sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(path)!r})")


def test_a_library_that_is_gone(tmp_path):
    library(tmp_path / "gone.so", "int f() { return 1; }", "-Wl,-soname,libmkl_sycl_blas.so.5")
    library(tmp_path / "user.so", "int f(); int g() { return f(); }", tmp_path / "gone.so")
    finding = load(tmp_path / "user.so")
    assert finding.kind == "oneapi-runtime-lib-missing" and "oneAPI 2025" in finding.cause


@pytest.mark.parametrize(
    ("namespace", "kind"), [("c10", "extension-abi-mismatch"), ("sycl::_V1", "mixed-oneapi-versions")]
)
def test_a_symbol_that_is_gone(tmp_path, namespace, kind):
    library(tmp_path / "user.so", f"namespace {namespace} {{ int f(); }} int g() {{ return {namespace}::f(); }}")
    finding = load(tmp_path / "user.so")
    assert finding.kind == kind and "user.so" in finding.cause


@pytest.mark.parametrize(("name", "kind"), [("SEGV", "crash"), ("BUS", "bus-error"), ("ILL", "illegal-instruction")])
def test_a_signal_as_the_shell_and_python_report_it(tmp_path, name, kind):
    victim = ["sh", "-c", f"ulimit -c 0; kill -{name} $$"]
    assert first_finding("bash", "-c", '"$@"; exit 1', "bash", *victim, cwd=tmp_path).kind == kind
    code = f"import subprocess; subprocess.run({victim}, check=True)"
    assert first_finding(sys.executable, "-c", code, cwd=tmp_path).kind == kind


def wheel(directory, name, version, needs=""):
    with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        info = f"{name}-{version}.dist-info"
        requirement = f"Requires-Dist: {needs}\n" if needs else ""
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requirement}")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")


def test_the_pins_that_pip_cannot_meet(tmp_path):
    for name, version, needs in [("one", "1.0", "rt==1"), ("two", "2.0", "rt==2"), ("rt", "1", ""), ("rt", "2", "")]:
        wheel(tmp_path, name, version, needs)
    pip = (sys.executable, "-m", "pip", "install", "--dry-run", "--no-index", "--find-links", tmp_path)
    assert "one 1.0 needs rt==1, but two 2.0 needs rt==2" in first_finding(*pip, "one", "two").cause
    assert "found no three that fits" in first_finding(*pip, "three").cause


@pytest.mark.parametrize(("interface", "header"), [("pi", "pi_error.def"), ("cl", "cl.h")])
def test_the_numbers_of_the_statuses_are_those_of_the_headers(toolchain, interface, header):
    text = " ".join(path.read_text() for path in (toolchain / "include").rglob(header))
    defined = {name: int(number) for name, number in re.findall(r"\b([A-Z_]+),?\s+(-\d+)", text)}
    ours = {name: number for row in statuses.table().row for key, name, number in row.codes() if key == interface}
    # This one is in an extension's header.
    ours.pop("CL_PLATFORM_NOT_FOUND_KHR", None)
    assert len(ours) > 30 and ours.items() <= defined.items()


def test_a_failed_check_of_a_wheel_is_not_blamed_on_the_absent_gpu(tmp_path):
    """On a host without a GPU, PyTorch 2.6 gives this warning in its first backward pass."""
    script(
        tmp_path / "torch.py", 'import warnings\nmanual_seed = lambda _: warnings.warn("XPU device count is zero!")\n'
    )
    check = script(tmp_path / "check.py", (ROOT / "templates/checks/torch.py").read_text())
    finding = first_finding(sys.executable, check, tmp_path / "result.json")
    assert "has no attribute 'rand'" in finding.text
