"""Reports in the forms of other projects, and as people write them."""

import time

import pytest

from xpubuild.errors import UsageError
from xpubuild.repro.collect_env import CollectedEnv
from xpubuild.repro.reading import Stack, read_report

B580 = "Intel(R) Arc(TM) B580 Graphics"
TORCH_COMMIT, OPS_COMMIT = "1a2b3c4d" * 5, "9f8e7d6"

VLLM = f"""\
==============================
        System Info
==============================
OS                           : Ubuntu 24.04.1 LTS (x86_64)
GCC version                  : (Ubuntu 13.2.0-4ubuntu3) 13.2.0
Libc version                 : glibc-2.39

==============================
       PyTorch Info
==============================
PyTorch version              : 2.10.0+xpu
Is debug build               : False

==============================
      Python Environment
==============================
Python version               : 3.12.7 (main, Jan  2 2026, 03:04:05) [GCC 13.2.0] (64-bit runtime)
Python platform              : Linux-6.14.0-1-generic-x86_64-with-glibc2.39

==============================
      Intel XPU / GPU Info
==============================
Is XPU available             : True
XPU runtime version          : 20250301
Intel GPU models             : GPU 0: {B580}
GPU 1: {B580}

--Compile time--
oneAPI compiler version      : 2026.0.0
"""
FORMS = {
    "vllm": (
        VLLM,
        CollectedEnv("2.10.0+xpu", None, "Ubuntu 24.04.1 LTS", "3.12.7", "13.2.0", B580),
        Stack(oneapi="2025.3.1"),
    ),
    "ipex-llm": (
        "-----\nPYTHON_VERSION=3.11.2\n-----\ntransformers=4.40.0\ntorch=2.6.0+xpu\nipex=2.6.10+xpu\n-----\n"
        "Operating System: \nUbuntu 22.04.3 LTS \\n \\l\n\n-----\n"
        f"| 0         | Device Name: {B580}     |\n|           | Vendor Name: Intel(R) Corporation |\n",
        CollectedEnv("2.6.0+xpu", None, "Ubuntu 22.04.3 LTS", "3.11.2", None, B580),
        Stack(ipex="2.6.10+xpu"),
    ),
    "triton": (
        f"LIBIGC1_VERSION=2.11.7\nGPU_DEVICE={B580}\nTORCH_VERSION=2.8.0\nCOMPILER_VERSION=2025.1.1\n",
        CollectedEnv("2.8.0", gpu=B580),
        Stack(oneapi="2025.1.1"),
    ),
    "transformers": (
        "- `transformers` version: 4.50.0\n- Platform: Linux-5.15.1-microsoft-standard-WSL2-x86_64-with-glibc2.35\n"
        f"- Python version: 3.10.4\n- PyTorch version (accelerator?): 2.7.1+xpu (XPU)\n- XPU type: {B580}\n",
        CollectedEnv("2.7.1+xpu", python="3.10.4", gpu=B580, wsl=True),
        Stack(),
    ),
    "comfyui": (
        "- **OS:** nt\n- **Python Version:** 3.12.1 (tags/v3.12.1:abc1234) [MSC v.1937 64 bit (AMD64)]\n```\n"
        "2025-08-01T10:11:12.123456 - pytorch version: 2.9.0.dev20250801+xpu\n"
        f"[INFO] Device: xpu:0 {B580}\n```\n",
        CollectedEnv("2.9.0.dev20250801+xpu", python="3.12.1", gpu=B580),
        Stack(),
    ),
    "torch-xpu-ops": (
        f"Device: PVC 1550\ntorch-xpu-ops: {OPS_COMMIT}\npython: 3.10\nTORCH_COMMIT_ID: {TORCH_COMMIT}\n"
        "TORCHBENCH_COMMIT_ID: 5555aaa\nTORCHVISION_COMMIT_ID: 7777bbb\nBUNDLE_VERSION: 2025.0.1.20241113\n"
        "OS_PRETTY_NAME: Ubuntu 22.04.2 LTS\nGCC_VERSION: 11\n",
        CollectedEnv(None, TORCH_COMMIT, "Ubuntu 22.04.2 LTS", "3.10", "11", "PVC 1550"),
        Stack(OPS_COMMIT, "2025.0.1", vision="7777bbb"),
    ),
    "columns": (
        "| Torch-xpu-ops | PyTorch | Triton |\n|---|---|---|\n"
        f"| [{OPS_COMMIT}](https://example.org/commit/{OPS_COMMIT}) | main / {TORCH_COMMIT} | 3.4.0 |\n\n"
        "Device | OS | Python\n-- | -- | --\nBMG | Windows 11 | 3.12\n",
        CollectedEnv(None, TORCH_COMMIT, "Windows 11", "3.12", gpu="BMG"),
        Stack(OPS_COMMIT, triton="3.4.0"),
    ),
    "rows": (
        "| Component | Version |\n|:--|:--|\n| `torch` | `2.9.1+xpu` (official) |\n| OS | Debian 12 |\n"
        "| GPU | Intel® Arc™ B580 Graphics |\n| oneAPI | 2025.2 |\n",
        CollectedEnv("2.9.1+xpu", os="Debian 12", gpu=B580),
        Stack(oneapi="2025.2"),
    ),
    "tabs": ("OS\tRocky Linux 9.4\ntorch\t2.8.0+xpu\n", CollectedEnv("2.8.0+xpu", os="Rocky Linux 9.4"), Stack()),
    "html-table": (
        "<table>\n<tr>\n<td>PyTorch</td>\n<td>v2.10.0-rc3</td>\n</tr>\n<tr><td>Python</td><td>3.13</td></tr></table>",
        CollectedEnv("2.10.0-rc3", python="3.13"),
        Stack(),
    ),
    "issue-form": (
        "### PyTorch version\n\n2.8\n\n### Operating system\n\nWindows 11\n\n### GPU\n\n_No response_\n",
        CollectedEnv("2.8", os="Windows 11"),
        Stack(),
    ),
    "one-line": (
        "torch: 2.8.0+xpu, python: 3.11, OS: Ubuntu 24.04 (WSL2), oneAPI 2025.1",
        CollectedEnv("2.8.0+xpu", os="Ubuntu 24.04 (WSL2)", python="3.11", wsl=True),
        Stack(oneapi="2025.1"),
    ),
    "pip-list": (
        "> Package            Version\n> ------------------ -------\n> intel-sycl-rt      2025.1.1\n"
        "> pytorch-triton-xpu 3.4.0\n> torch              2.8.0+xpu\n> torchao            0.12.0\n"
        "> torchaudio         2.8.0+xpu\n> torchvision        0.23.0+xpu\n",
        CollectedEnv("2.8.0+xpu"),
        Stack(None, "2025.1.1", "3.4.0", "0.23.0+xpu", "2.8.0+xpu"),
    ),
    "conda-list": (
        "# Name  Version  Build  Channel\npython  3.11.9  h1234567_0  conda-forge\n"
        "torch  2.7.0a0+git0123abc  pypi_0  pypi\ntriton  3.2.0  pypi_0  pypi\n",
        CollectedEnv("2.7.0a0+git0123abc", "0123abc", python="3.11.9"),
        Stack(),
    ),
    "uv-install": (" - torch==2.7.1\n + torch==2.8.0+xpu\n", CollectedEnv("2.8.0+xpu"), Stack()),
    "bullets": ("- torch==2.8.0+xpu\n- Python 3.11.4\n", CollectedEnv("2.8.0+xpu", python="3.11.4"), Stack()),
    "wheel": ("I took torch-2.7.0%2Bxpu-cp310-cp310-win_amd64.whl.", CollectedEnv("2.7.0+xpu"), Stack()),
    "command": ("$ pip install numpy torch==2.9.0 torchvision\n", CollectedEnv("2.9.0"), Stack()),
    "sentence": (
        "With torch 2.8.0+xpu on Ubuntu 24.04, my Arc A750 hangs.",
        CollectedEnv("2.8.0+xpu", os="Ubuntu 24.04", gpu="Arc A750"),
        Stack(),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_read(form):
    text, report, stack = FORMS[form]
    reading = read_report(text)
    assert (reading.report, reading.stack) == (report, stack)


def test_vllms_form_is_read_without_its_line_breaks():
    assert read_report(VLLM.replace("\n", " ")).report == FORMS["vllm"][1]


def test_vllms_form_is_never_misread_when_it_is_cut():
    whole = FORMS["vllm"][1]
    for length in range(VLLM.index("glibc"), len(VLLM)):
        report = read_report(VLLM[:length] + "...").report
        for name in report.__struct_fields__:
            assert getattr(report, name) in (None, getattr(whole, name)), VLLM[:length]


def test_pips_row_gives_the_version_that_the_script_lacks():
    text = "PyTorch version: N/A\nIs debug build: N/A\n[pip3] torch==2.7.0+xpu\n[conda] torch 2.5.1 pypi_0 pypi\n"
    assert read_report(text).report.torch_version == "2.7.0+xpu"


@pytest.mark.parametrize("row", ["torch==2.", "torch==2.1", "torch==2.9.0a0+git01", "torch==2.9.0.dev2025"])
def test_a_row_that_is_cut_gives_no_version(row):
    assert read_report(f"Is XPU available: True\n[pip3] {row}").report.torch_version is None


def test_the_script_counts_before_what_is_written_around_it():
    reading = read_report(f"It worked with:\npytorch: {TORCH_COMMIT}\ntorch 2.9.0+xpu\nGPU: A770\n{VLLM}")
    assert reading.report == FORMS["vllm"][1]
    assert TORCH_COMMIT in reading.assumptions[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("torch 2.1.0\ntorch 2.10.0\n", "PyTorch: 2.1.0, 2.10.0"),
        ("| | good | bad |\n| torch | 2.8.0 | 2.9.0 |\n", "PyTorch: 2.8.0, 2.9.0"),
        ("pytorch: 0123abc\npytorch: 4567def\n", "PyTorch commit: 0123abc and 4567def"),
        ("torch: 2.8.0\ntorch-xpu-ops: 0123abc\nxpu-ops: 4567def\n", "torch-xpu-ops: 0123abc and 4567def"),
    ],
)
def test_two_sources_are_refused_by_name(text, message):
    with pytest.raises(UsageError, match=message):
        read_report(text)


def test_a_short_and_a_full_version_agree_and_a_lesser_conflict_is_named():
    reading = read_report("PyTorch: 2.8\nPython: 3.10\ntorch==2.8.0+xpu\nPython: 3.12\n")
    assert (reading.report.torch_version, reading.report.python) == ("2.8.0+xpu", "3.10")
    assert reading.assumptions == ["The report names more than one Python: 3.10 is taken, and not 3.12."]


@pytest.mark.parametrize(
    ("line", "gpus"),
    [
        (f"[level_zero:gpu][level_zero:0] Intel(R) Level-Zero, {B580} 20.1.0 [1.6.32224+5]", {B580: None}),
        (
            "03:00.0 Display controller: Intel Corporation Device 0bd5 (rev 2f)",
            {"Intel Corporation Device 0bd5": "0BD5"},
        ),
        ("| | Device Name: Intel(R) Graphics |\n| | PCI Device ID: 0x7d55 |", {"Intel(R) Graphics": "7D55"}),
        ("GPU: NVIDIA GeForce RTX 3060 Max-Q\nDevice: cpu\nPlatform: Intel(R) OpenCL Graphics", {}),
    ],
)
def test_gpus_in_the_output_of_other_programs(line, gpus):
    assert read_report(f"torch 2.8.0\n{line}\n").gpus == gpus


@pytest.mark.parametrize("piece", [" ", "a ", "1.", "torch: 1", "|os", "(", "Intel(R) ", "_", "torch: 2.8.0\n"])
def test_a_long_and_odd_text_takes_little_time(piece):
    start = time.process_time()
    assert read_report(VLLM + piece * (200_000 // len(piece))).report.torch_version == "2.10.0+xpu"
    assert time.process_time() - start < 10
