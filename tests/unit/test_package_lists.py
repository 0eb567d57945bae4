"""Reading the installed packages from the lists of package managers."""

import pytest

from xpubuild.diagnose.explain.package_lists import listed_packages


@pytest.mark.parametrize(
    "line",
    [
        "torch                    2.8.0+xpu",
        "torch   2.8.0+xpu   /home/ann/src/pytorch",
        "torch   2.8.0+xpu   C:\\My Code\\pytorch",
        "torch==2.8.0+xpu",
        " + torch==2.8.0+xpu",
        "torch @ file:///wheels/torch-2.8.0%2Bxpu-cp312-cp312-linux_x86_64.whl#sha256=00",
        "[pip3] torch==2.8.0+xpu",
        "[conda] torch        2.8.0+xpu        pypi_0    pypi",
        "torch        2.8.0+xpu        py312h1234567_0    conda-forge",
        "torch        2.8.0+xpu        py3.12_xpu_0    intel",
        "torch=2.8.0+xpu=pypi_0",
        "> > Torch 2.8.0+xpu\r\n",
        "| torch | 2.8.0+xpu |",
        "#9 41.2 Successfully installed torch-2.8.0+xpu",
    ],
)
def test_each_form_of_a_row_is_read(line):
    assert dict(listed_packages([line])) == {"torch": "2.8.0+xpu"}


@pytest.mark.parametrize(
    "line",
    [
        "torchvision 0.16.0 requires torch==2.1.0, but you have torch 2.8.0 which is incompatible.",
        "ERROR: No matching distribution found for torch==2.1.0",
        "    torchaudio 2.1.0 depends on torch==2.1.0",
        "Collecting torch==2.1.0",
        "pip install torch==2.1.0",
        "Successfully uninstalled torch-2.1.0",
        " - torch==2.1.0",
        "torch>=2.1.0",
        'torch==2.1.0; python_version < "3.12"',
        "torch 2.1.0 works",
        "rc  libze1  1.17.6-1  amd64  Removed, but for its settings",
        "line 12",
    ],
)
def test_what_is_only_wanted_or_mentioned_is_not_installed(line):
    assert dict(listed_packages([line])) == {}


def test_names_are_normalised_and_the_last_version_counts():
    lines = [
        "Intel_Extension.for_PyTorch 2.7.10",
        "numpy 1.26.4",
        "Successfully installed intel-pti-0.12.3 numpy-2.1.2",
    ]
    assert dict(listed_packages(lines)) == {
        "intel-extension-for-pytorch": "2.7.10",
        "intel-pti": "0.12.3",
        "numpy": "2.1.2",
    }


def test_the_packages_of_the_system_are_read():
    lines = [
        "ii  libze1:amd64   1.21.9.0-1136~24.04   amd64   The loader of Level Zero",
        "intel-opencl-icd/noble,now 25.18.33578.15-1146~24.04 amd64 [installed,automatic]",
        "intel-ocloc/noble 25.18.33578.15-1146~24.04 amd64",
    ]
    assert dict(listed_packages(lines)) == {
        "libze1": "1.21.9.0-1136~24.04",
        "intel-opencl-icd": "25.18.33578.15-1146~24.04",
    }
