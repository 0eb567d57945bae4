import html
import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xpubuild.errors import UsageError
from xpubuild.files import read_user_text
from xpubuild.repro.collect_env import CollectedEnv
from xpubuild.repro.reading import Reading, Stack, read_report

SHARED = Path(__file__).parents[3] / "shared/reports"

GPU = "Intel(R) Data Center GPU Max 1100"
OUTPUT = f"""\
Collecting environment information...
PyTorch version: 2.6.0a0+git0123abc
Is debug build: True
CUDA used to build PyTorch: None

OS: SUSE Linux Enterprise Server 15 SP5 (x86_64)
GCC version: (SUSE Linux 12.2.1-3) 12.3.0
Libc version: glibc-2.31

Python version: 3.11.10 (main, Jan  2 2025, 03:04:05) [GCC 7.5.0] (64-bit runtime)
Python platform: Linux-5.15.1-microsoft-standard-WSL2-x86_64-with-glibc2.31
GPU models and configuration: GPU 0: NVIDIA T4
Is XPU available: True
XPU used to build PyTorch: 20250001
Intel GPU models onboard:
* {GPU}
* Intel(R) UHD Graphics 770
Intel GPU models detected:
* [0] _XpuDeviceProperties(name='{GPU}', platform_name='Level-Zero', device_id=0xBDA, has_fp64=1)
HIP runtime version: N/A
"""
READING = Reading(
    CollectedEnv(
        "2.6.0a0+git0123abc", "0123abc", "SUSE Linux Enterprise Server 15 SP5", "3.11.10", "12.3.0", GPU, True
    ),
    Stack(oneapi="2025.0.1"),
    driver=[],
    gpus={GPU: "0BDA", "Intel(R) UHD Graphics 770": None},
    oneapi_is_torchs=True,
    likely_os=None,
    lacks_torch=False,
    debug=True,
    cxx11_abi=None,
    assumptions=[],
)


def each_line(form):
    return lambda text: "".join(form.format(line) + "\n" for line in text.splitlines())


FORMS = {
    "bare": str,
    "fenced": "### Versions\n\n```text\n{}```\ncc @someone".format,
    "details": lambda text: f"<details><summary>Versions</summary><pre>{html.escape(text)}</pre></details>",
    "quoted": each_line("> > {}"),
    "breaks": lambda text: text.replace("\n", "<br>"),
    "bold": lambda text: "".join("**" + line.replace(":", ":**", 1) for line in text.splitlines(True)),
    "escaped": lambda text: text.replace("_", "\\_").replace("[", "\\["),
    "no-break-spaces": lambda text: text.replace(" ", "\xa0"),
    "entities": lambda text: text.replace(" ", "&nbsp;"),
    "ci": each_line("2025-01-02T03:04:05.1234567Z #7 1.25 \x1b[0m{}\r"),
    "labels-in-capitals": lambda text: text.replace("version:", "VERSION:").replace("OS:", "os:"),
    "one-line": lambda text: text.replace("\n", " "),
    "after-a-template": "- OS: Windows 11\n- Python version: 3.9.1\n- PyTorch version: 2.4.0\n\n{}".format,
    "twice": lambda text: text + text[:100],
}


@pytest.mark.parametrize("directory", [SHARED / "collect_env", SHARED / "more/collect_env"], ids=["first", "more"])
def test_shared_reports(directory):
    if not directory.is_dir():
        pytest.skip("the shared reports are absent")
    for name, expected in json.loads((directory / "expected.json").read_text()).items():
        report = read_report(read_user_text(directory / name, "report")).report
        assert report == msgspec.convert(expected, CollectedEnv), name


@pytest.mark.parametrize("form", FORMS)
def test_markup_changes_nothing(form):
    assert read_report(FORMS[form](OUTPUT)) == READING


@pytest.mark.parametrize("ending", ["", "\n", "...\n```\nThanks!\n"])
def test_a_value_that_is_cut_is_never_misread(ending):
    for length in range(OUTPUT.index("\n"), len(OUTPUT)):
        text = OUTPUT[:length] + ending
        if text.endswith(("version: 2.6.0", "version: 2.6.0\n")):
            continue  # Nothing tells this from a whole line.
        reading = read_report(text)
        for name, value in msgspec.structs.asdict(reading.report).items():
            assert value in (None, False, getattr(READING.report, name)), text
        assert set(reading.gpus.values()) <= {None, "0BDA"}
        assert reading.stack.oneapi in (None, "2025.0.1")


def test_a_missing_final_newline_changes_nothing():
    lines = OUTPUT.splitlines()
    for count in range(2, len(lines) + 1):
        paste = "\n".join(lines[:count])
        assert read_report(paste) == read_report(paste + "\n"), paste
    assert read_report(OUTPUT[: OUTPUT.index(GPU)] + GPU).report.gpu == GPU
    assert read_report("PyTorch version: 2.5.1").report.torch_version == "2.5.1"


def test_ipex_fields_are_not_taken_for_pytorchs():
    reading = read_report(
        "PyTorch version: 2.1.0a0+cxx11.abi\nPyTorch CXX11 ABI: No\n"
        "IPEX commit: abcdef012\nBuild type: Debug\n"
        "GPU models and configuration:\n"
        "[0] _DeviceProperties(name='Intel(R) Graphics [0x56a0]', dev_type='gpu\n"
    )
    assert (reading.report.commit, reading.debug, reading.cxx11_abi) == (None, False, False)
    assert list(reading.gpus.values()) == ["56A0"]


def test_the_oldest_form():
    text = "PyTorch version: 1.4.0\nIs debug build: No\n\nOS: CentOS Linux 7 (Core)\n"
    text += "Python version: 3.7\nIs CUDA available: No"
    assert read_report(text).report == CollectedEnv("1.4.0", os="CentOS Linux 7 (Core)", python="3.7")


@pytest.mark.parametrize("text", ["", "It crashes.", "x 1.0 requires torch==2.8.0+xpu\n"])
def test_text_without_a_report_is_refused(text):
    with pytest.raises(UsageError, match="no output of collect_env"):
        read_report(text)


@pytest.mark.parametrize(("old", "new"), [("2.6.0a0", "2.7.0a0"), ("SP5", "SP6"), ("1100", "1550")])
def test_reports_that_disagree_are_refused(old, new):
    with pytest.raises(UsageError, match=f"several .*{new}"):
        read_report(OUTPUT + OUTPUT.replace(old, new))


@settings(max_examples=60, deadline=None)
@given(st.lists(st.text() | st.sampled_from(OUTPUT.splitlines(True))))
def test_any_text_is_read_or_refused_with_advice(pieces):
    try:
        assert isinstance(read_report("".join(pieces)), Reading)
    except UsageError as error:
        assert error.fix


@settings(max_examples=60, deadline=None)
@given(st.text(), st.text())
def test_noise_around_a_report_changes_nothing(before, after):
    assert read_report(f"{before}\n{OUTPUT}{after}") == READING
