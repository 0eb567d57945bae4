"""A suite passes only if its run is known to be complete. With the real pytest, CTest and GoogleTest."""

import copy

import pytest
from harness import on_a_copy, require, script, sh, unavailable

JUNIT = "$XPUBUILD_JUNIT"
FILES = {
    "test_a.py": "def test_known(): assert 0\ndef test_other(): pass\n",
    "test_crash.py": "import os\ndef test_known(): os.kill(os.getpid(), 11)\ndef test_other(): assert 0\n",
    "test_import.py": "import os\nos._exit(1)\n",
    "test_skip.py": "import pytest\n@pytest.mark.skip\ndef test_it(): pass\n",
    "test_nested.py": "import subprocess\ndef test_it(): subprocess.run(['pytest', '-x', 'test_a.py'])\n",
    "absent/CTestTestfile.cmake": "add_test(ok true)\nadd_test(not_built ./missing)\n",
    "needs/CTestTestfile.cmake": "add_test(it true)\nset_tests_properties(it PROPERTIES REQUIRED_FILES x)",
    "stops/CTestTestfile.cmake": "add_test(test_known false)\nadd_test(other false)\n",
    "skips/CTestTestfile.cmake": """add_test(ok true)\nadd_test(test_known false)\nadd_test(a false)\nadd_test(b true)
set_tests_properties(a PROPERTIES SKIP_RETURN_CODE 1)\nset_tests_properties(b PROPERTIES DISABLED 1)""",
    "g.cpp": """#include <gtest/gtest.h>
struct Up : testing::Test { static void SetUpTestSuite() { FAIL(); } };
struct Down : testing::Test { static void TearDownTestSuite() { FAIL(); } };
TEST_F(Up, it) {}
TEST_F(Down, it) {}
TEST(Plain, test_known) { FAIL(); }
TEST(Plain, DISABLED_it) {}
""",
}
LOOP = f"mkdir {JUNIT}; for file in NAME test_a.py; do pytest $file --junitxml {JUNIT}/$file.xml; done"
CTEST = f"ctest --output-junit {JUNIT} --test-dir"
GTEST = f"./g --gtest_output=xml:{JUNIT} --gtest_filter=Plain.*"
# Each command, and what is said of it. Nothing, if it is to pass.
CASES = {
    "pytest": (f"pytest test_a.py --junitxml {JUNIT}", ""),
    "xdist": (f"pytest -n1 test_a.py --junitxml {JUNIT}", ""),
    "nested": (f"pytest test_nested.py --junitxml {JUNIT}", ""),
    "first-failure": (f"pytest -x test_a.py --junitxml {JUNIT}", "that pytest collected: test_a::test_other"),
    "no-plugin": (f"pytest -p no:xpubuild_pytest -x test_a.py --junitxml {JUNIT}", "stopped early"),
    "worker": (f"pytest -n1 --max-worker-restart 0 test_crash.py --junitxml {JUNIT}", "test_crash::test_other"),
    "loop": (LOOP.replace("NAME", "test_crash.py"), "Segmentation fault"),
    "import": (LOOP.replace("NAME", "test_import.py"), "while it collected"),
    "overwritten": (f"for file in nested a; do pytest test_$file.py --junitxml {JUNIT}; done", "test_nested::test_it"),
    "skipped": (f"pytest test_skip.py --junitxml {JUNIT}", "skipped every one"),
    "ctest": (f"{CTEST} skips || true", ""),
    "not-built": (f"{CTEST} absent || true", "not_built"),
    "required-files": (f"{CTEST} needs || true", "it::it"),
    "stop-on-failure": (f"{CTEST} stops --stop-on-failure || true", "CTest has 2 tests"),
    "gtest": (GTEST, ""),
    "set-up": (f"{GTEST}:Up.*", "Up::SetUpTestSuite"),
    "tear-down": (f"{GTEST}:Down.*", "Down::SetUpTestSuite"),
}


@pytest.fixture(scope="module")
def results(tiny_with_venv):
    require("ctest")
    tool = copy.copy(tiny_with_venv)
    with on_a_copy(tool.directory):
        directory = tool.directory / "tests"
        for name, text in FILES.items():
            script(directory / name, text)
        if sh("g++", "g.cpp", "-o", "g", "-lgtest", "-lgtest_main", cwd=directory, check=False).returncode:
            unavailable("libgtest-dev is not installed")
        suites = [
            {"name": name, "command": f"cd {directory}; {command}", "known-failures": ["test_known"]}
            for name, (command, _) in CASES.items()
        ]
        suites[0]["requirements"] = ["pytest", "pytest-xdist"]
        tool.settings(suite=suites)
        result = tool.build("--source", tool.checkout, "--device", "cpu", code=1)
    return {suite["name"]: suite for suite in result["suites"]}


@pytest.mark.parametrize("name", CASES)
def test_only_a_complete_run_passes(results, name):
    said, expected = " ".join([results[name]["problem"], *results[name]["new_failures"]]).strip(), CASES[name][1]
    assert expected in said and bool(said) == bool(expected)


def test_what_a_runner_was_told_to_skip_counts_as_skipped(results):
    counts = {name: [results[name][key] for key in ("passed", "failed", "skipped")] for name in ("ctest", "gtest")}
    assert counts == {"ctest": [1, 1, 2], "gtest": [0, 1, 1]}
