import gzip
import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from log_forms import ENDING, FORMS, GOOD, explain

from xpubuild.diagnose.explain.describe import in_full, in_short
from xpubuild.diagnose.explain.logtext import LONGEST_LINE, clean_line
from xpubuild.diagnose.explain.root_cause import explain_file, explain_stream
from xpubuild.diagnose.explain.rules import anchors_of, load_rules
from xpubuild.errors import UsageError
from xpubuild.files import MEGABYTE

COLLECTED = Path(__file__).parents[1] / "reports/development.json"

KILLED = "c++: fatal error: Killed signal terminated program cc1plus"

WORDINGS = {
    "out-of-memory": [
        "g++: internal compiler error: Killed (program cc1plus)",
        "c++: schwerwiegender Fehler: Signal Getötet hat Programm cc1plus beendet",
        "{standard input}:24: Error: bad name\ngcc: 致命错误：已杀死 signal terminated program cc1",
        "icpx: error: unable to execute command: Killed\nicpx: error: clang frontend command failed due to signal",
        "collect2: fatal error: ld terminated with signal 9 [Killed]",
        "llvm-foreach: Killed\nicpx: error: gen compiler command failed with exit code 254",
        "cc1plus: out of memory allocating 65536 bytes after a total of 9 bytes",
        "a.cpp(9): fatal error C1060: 编译器的堆空间不足",
        "LINK : fatal error LNK1102: out of memory",
    ],
    "apt-index-date": [
        "E: Release file for http://mirror.invalid/debian/dists/trixie-updates/InRelease is expired (invalid since "
        "2d 3h 4min 5s). Updates for this repository will not be applied.\nE: apt-get update failed\n"
        "E: mmdebstrap failed to run",
    ],
    "port-in-use": ["Error: listen tcp 127.0.0.1:11434: bind: address already in use"],
    "git-owner": ["fatal: detected dubious ownership in repository at '/pytorch'"],
    "version-unknown": ["LookupError: setuptools-scm was unable to detect version for /workspace/vllm."],
    "oneapi-file-missing": [
        "ninja: error: '/opt/intel/oneapi/mkl/a.so', needed by 'b.so', missing and no known rule to make it"
    ],
    "spirv-translation-failed": ["InvalidBitWidth: Invalid bit width in input: 4"],
    "triton-compiler-failed": ['loc("a.py":10:4): error: operand #0 does not dominate this use'],
    "kernel-build-failed": ["internal compiler error, abnormal program termination\nPLEASE submit a bug report to"],
    "built-without-xpu": ["NotImplementedError: Could not run 'aten::empty_strided' with arguments from the 'XPU' b"],
    "oneccl-environment": ["atl_ofi.cpp:9 fi_scalable_ep() fails with ret: -12, strerror: Cannot allocate memory"],
    "worker-failed": ["concurrent.futures.process.BrokenProcessPool: A process in the process pool was terminated"],
    "user-namespaces-forbidden": ["bwrap: setting up uid map: Permission denied"],
    "shell-quoting": ["zsh: no matches found: a[xpu]", """ERROR: Invalid requirement: "'a[xpu]'\""""],
    "pip-cannot-write": ["ERROR: Could not install packages due to an OSError: [WinError 5] Access is denied"],
    "python-version": [
        "TypeError: unsupported operand type(s) for |: 'type' and 'NoneType'",
        "ImportError: cannot import name 'Self' from 'typing' (/usr/lib/python3.10/typing.py)",
    ],
    "request-failed": ['INFO: 10.0.0.2:5 - "POST /v1/embeddings HTTP/1.1" 500 Internal Server Error'],
    "onednn-engine-failed": ["RuntimeError: could not create an engine"],
    "compiler-crash": [
        "icpx: error: unable to execute command: Segmentation fault (core dumped)",
        "collect2: fatal error: ld terminated with signal 11 [Segmentation fault]",
    ],
    "gpu-out-of-memory": ["torch.OutOfMemoryError: XPU out of memory. Tried to allocate 2.00 GiB"],
    "system-package-missing": ["LINK : fatal error LNK1181: cannot open input file 'uv.lib'"],
    "pip-no-distribution": ["ERROR: Could not find a version that satisfies the requirement nothing"],
    "gcc-internal-compiler-error": [
        "c++: internal compiler error: Segmentation fault signal terminated program cc1plus"
    ],
    "aot-compiler-crash": ["llvm-foreach: Segmentation fault (core dumped)"],
    "aot-target-unknown": ["Could not determine device target: bmg.\nicpx: error: gen compiler command failed"],
    "apt-key": ["Error: GPG check FAILED", "Signature verification failed for file 'repomd.xml' from repository 'x'."],
    "driver-package-renamed": ["No match for argument: level-zero-devel", "E: Unable to locate package libze1"],
    "cmake-too-old": ["CMake Error at CMakeLists.txt:1 (x):\n  CMake 3.27 or higher is required.  You are running"],
    "disk-full": ["OSError: [Errno 28] Auf dem Gerät ist kein Speicherplatz mehr verfügbar"],
    "gcc-too-new": ["a.h:5:3: error: ‘uint64_t’ in namespace ‘std’ does not name a type"],
    "gcc-too-old": ["a.h:2:10: fatal error: filesystem: No such file or directory"],
    "level-zero-headers-missing": [
        "m.cpp(1): fatal error C1083: Datei kann nicht geöffnet werden: 'level_zero/ze_api.h'"
    ],
    "level-zero-too-old": ["a.cpp:1:9: error: use of undeclared identifier 'zeInitDrivers'"],
    "libstdcxx-headers-missing": ["a.cpp:1:10: fatal error: 'iostream' file not found"],
    "linker-missing": ["clang++: error: invalid linker name in argument '-fuse-ld=mold'"],
    "mixed-oneapi-versions": ["ImportError: /v/libsycl.so.8: undefined symbol: urBindlessImagesCopyExp"],
    "oneapi-env-not-sourced": ["/bin/sh: 1: icpx: not found"],
    "oneapi-runtime-lib-missing": ["ImportError: libsvml.so: cannot open shared object file: No such file"],
    "oneapi-version-mismatch": [
        "a.cpp:3:9: error: no member named 'clock' in namespace 'sycl::ext::intel'",
        'a.cpp(3): error C2039: “clock”: 不是 "sycl::_V1::ext" 的成员',
    ],
    "sycl-include-path": ["a.h:3:10: fatal error: sycl/sycl.hpp: No such file or directory"],
    "werror-compiler-version": ["a.h:3:1: error: unused variable 'n' [-Werror,-Wunused-variable]"],
    "windows-command-line-too-long": ["a.rsp : fatal error LNK1170: 命令文件中的行包含 131071 个或更多字符"],
    "network": [
        "W: Failed to fetch http://example.org/a  Could not resolve 'a'\nE: Unable to locate package libze1",
        "fatal: unable to access 'https://example.org/a.git/': Could not resolve host: example.org",
        "WARNING: Retrying after 'Name or service not known'\nERROR: Could not find a version that satisfies",
    ],
    "proxy": ["fatal: unable to access 'https://example.org/': CONNECT tunnel failed, response 407"],
    "tls-certificate": ["fatal: unable to access 'https://example.org/': SSL certificate problem: expired"],
    "unknown": [
        "a.cpp:3:1: error: expected ';' before '}' token",
        "KeyError: 'x'",
        "OverflowError: math range error",
    ],
}


def each_wording():
    for kind, logs in WORDINGS.items():
        for log in logs:
            yield kind, log


class Pipe(io.RawIOBase):
    def __init__(self, content):
        self._content = io.BytesIO(content)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._content.readinto(memoryview(buffer)[:1])


def places(log):
    return [(finding.kind, finding.line) for finding in explain(log)]


def test_the_collected_reports_give_a_finding_of_their_kind():
    cases = json.loads(COLLECTED.read_bytes())
    found = {case["id"]: [finding.kind for finding in explain(case["log"])] for case in cases}
    assert [name for name, kinds in found.items() if not kinds] == []
    assert [case["id"] for case in cases if "kind" in case and case["kind"] != found[case["id"]][0]] == []


@pytest.mark.parametrize(("kind", "log"), list(each_wording()))
def test_other_wordings(kind, log):
    assert [finding.kind for finding in explain(log)] == [kind]


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_a_log_changes_nothing(form):
    assert explain(FORMS[form](GOOD)) == []
    log = f"{GOOD}FAILED: a.o\n{KILLED}\n{ENDING}"
    assert explain(FORMS[form](log)) == explain(log)
    assert places(log)[0] == ("out-of-memory", GOOD.count("\n") + 2)


def test_a_code_page_hides_no_error():
    assert places("a.cpp(9): fatal error C1060: 编译器的堆空间不足\n".encode("gbk")) == [("out-of-memory", 1)]


def test_a_message_in_a_code_page_is_shown_as_it_was_written():
    line = "a.cpp(9): fatal error C1060: 编译器的堆空间不足"
    assert explain(f"{line}\n".encode("gbk"))[0].text == line


def test_a_log_that_starts_with_zero_bytes():
    assert places("\0" * 4096 + f"\n{KILLED}\n") == [("out-of-memory", 2)]


@pytest.mark.parametrize("name", ["Soë Lôsü-Biçväbä", "Zoë", "Иван Петров", "ü ñ é", "编译"])
@pytest.mark.parametrize("stray", ["", "\0"])
def test_valid_utf8_is_never_taken_for_a_code_page(name, stray):
    [finding] = explain(f"one{stray}\ntwo\nthree\nFAILED: a.o\n{KILLED} {name}\n{ENDING}")
    assert finding.text == f"{KILLED} {name}"


def test_the_first_cause_comes_first_and_its_echoes_are_left_out():
    log = "FAILED: a.o\na.cpp:3:1: error: expected ';'\n" + "...\n" * 30 + f"{KILLED}\n{KILLED}\n{ENDING}"
    assert places(log) == [("unknown", 2), ("out-of-memory", 33)]


def test_a_flood_of_errors_hides_no_later_cause():
    log = "a.cpp:3:1: error: expected ';'\n" * 5000 + KILLED
    assert places(log) == [("unknown", 1), ("out-of-memory", 5001)]


def test_a_cause_outranks_an_earlier_symptom():
    log = "UserWarning: XPU device count is zero!\n" + "\n" * 30 + "libze.so: undefined symbol: zeInitDrivers"
    assert [kind for kind, _ in places(log)] == ["level-zero-too-old", "no-xpu-device"]


def test_lines_are_counted_across_blocks_long_lines_and_progress_meters():
    log = "ok\n" * MEGABYTE + "1%\r2%\r\n" + "x" * 3 * MEGABYTE + f" {KILLED}\n"
    [finding] = explain(log)
    assert finding.line == MEGABYTE + 2
    assert finding.text.endswith(KILLED)
    assert len(finding.text) < LONGEST_LINE


def test_context_crosses_the_end_of_a_block():
    log = "." * (MEGABYTE - 20) + f"\nFAILED: a.o\n{KILLED}\nafter\n"
    assert explain(log)[0].context[-3:] == ["FAILED: a.o", KILLED, "after"]


def test_a_pipe_that_trickles_joined_gzip_members():
    content = gzip.compress(b"one\n") + gzip.compress(KILLED.encode())
    assert [finding.line for finding in explain_stream(Pipe(content))] == [2]


def test_a_truncated_gzip_gives_what_can_be_read():
    content = gzip.compress((KILLED + "".join(f"\n{number}" for number in range(5000))).encode())
    assert places(content[: len(content) // 2]) == [("out-of-memory", 1)]


def test_a_line_is_shown_without_prefix_colours_or_control_characters():
    assert [clean_line(line) for line in ("12:00:01 \x1b[1mone\x1b[0m", "  th\x07ree")] == ["one", "  three"]


@pytest.mark.parametrize("name", ["absent.log", "."])
def test_an_unreadable_file_is_a_usage_error(tmp_path, name):
    with pytest.raises(UsageError, match="Cannot read the log"):
        explain_file(tmp_path / name)


@pytest.mark.parametrize("describe", [in_short, in_full])
def test_description(describe):
    text = describe(explain(f"git clone https://me:secret@example.org/a\n{'long ' * 900}\n{KILLED}\n"))
    assert text.startswith("Line 3: out-of-memory")
    assert f"  > {KILLED}" in text
    assert "MAX_JOBS=2" in text
    assert "secret" not in text
    assert max(map(len, text.splitlines())) <= 80
    assert describe([]) == "No failure was found in the log."


def compile_error(before, after, gutters):
    """A misspelt word as gcc and clang show it: the source, a caret line, and the word that they suggest."""
    numbered, blank = gutters
    # They place the caret by columns of the terminal, of which a Chinese character takes two.
    indent = " " * (len(before) + before.count("日"))
    return (
        "Relu.cpp:12:60: error: 'inptu' was not declared in this scope; did you mean 'input'?\n"
        f"{numbered}{before}inptu{after}\n{blank}{indent}^~~~~\n{blank}{indent}input\n"
    )


@pytest.mark.parametrize("width", [50, 80, 110])
@pytest.mark.parametrize("gutters", [("   12 | ", "      | "), ("", "")])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("  static float at(const float* input, int index) { return ", "[index] > 0.0f ? input[index] : 0.0f; }"),
        ("  ", " + 1" * 50),
        ("  f(" + "1, " * 50, ""),
        ("  f(" + "1, " * 500, ", 1" * 500),
        ('  f("' + "日" * 40 + '", ', ", 1" * 50),
    ],
    ids=["middle", "start", "end", "very-long", "wide"],
)
def test_an_excerpt_keeps_the_place_over_the_caret(before, after, gutters, width):
    description = in_short(explain(compile_error(before, after, gutters)), width)
    rows = description.replace("日", "##").splitlines()
    [at] = [number for number, row in enumerate(rows) if "^" in row]
    source, caret, suggestion = rows[at - 1 : at + 2]
    column = caret.index("^")
    assert [row[column : column + 5] for row in (source, caret, suggestion)] == ["inptu", "^~~~~", "input"]
    assert source.startswith(f"    {gutters[0]}")
    # An address is never cut, so that it can be followed. Nor is a source line with wide characters.
    assert max(len(row) for row in rows if "https://" not in row) <= width or "日" in before


def test_a_wide_terminal_shows_the_whole_source_line():
    log = compile_error("  f(" + "1, " * 25, ");", ("   12 | ", "      | "))
    assert log.splitlines()[1] in in_full(explain(log), width=110)
    assert log.splitlines()[1] not in in_full(explain(log))


def test_every_shipped_pattern_compiles():
    for rule in (*load_rules().rules, *load_rules().remarks):
        sources = [rule.near, rule.unless, *(pattern.source for pattern in rule.patterns)]
        assert all(re.compile(source) for source in sources)


def test_anchors_are_the_text_that_every_match_holds():
    assert anchors_of(r"^Cannot (?:a|b[)])finds? \d+x\.so") == (b"cannot ", b"find", b"x.so")


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ("match = ['first|second']", "outside any group"),
        ("match = ['(?:first)']", "plain characters"),
        ("match = ['first<<absent>>']", "not in"),
        ("match = ['first']\nrole = 'other'", "role"),
        ("match = ['first']\nlike = 'a'", "no rule named a"),
    ],
)
def test_a_wrong_rule_is_named(tmp_path, rule, complaint):
    path = tmp_path / "failures.toml"
    head = "format = 1\nignore = []\nwarning = 'w'\n[terms]\n[[rule]]\nkind = 'a'\ncause = 'b'\nfix = 'c'\n"
    path.write_text(head + rule)
    with pytest.raises(UsageError, match=complaint):
        load_rules(path)


@settings(max_examples=60, deadline=None)
@given(st.sampled_from([b"", b"\x1f\x8b\x08", b"\xff\xfe", b"error: "]), st.binary())
def test_any_bytes_give_a_printable_description(start, content):
    findings = explain(start + content)
    assert (in_full(findings) + in_short(findings)).replace("\n", "").isprintable()


@settings(max_examples=30, deadline=None)
@given(st.lists(st.sampled_from(GOOD.splitlines()[7:])), st.lists(st.sampled_from(GOOD.splitlines()[7:])))
def test_harmless_lines_only_move_the_finding(before, after):
    assert places("\n".join([*before, KILLED, *after])) == [("out-of-memory", len(before) + 1)]
