"""The reader of collect_env's output, on what PyTorch's own script prints."""

import platform
import subprocess
import sys
import zipfile

from xpubuild.repro.reading import read_report


def test_the_real_script_of_torch_251(torch_251_wheel, tmp_path):
    with zipfile.ZipFile(torch_251_wheel) as wheel:
        (tmp_path / "collect_env.py").write_bytes(wheel.read("torch/utils/collect_env.py"))
    # -S hides any installed torch, as after a failed build.
    command = [sys.executable, "-S", "collect_env.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    report = read_report(output).report
    assert (report.torch_version, report.python, report.gpu) == (None, platform.python_version(), None)
    assert f"\nOS: {report.os}" in output
