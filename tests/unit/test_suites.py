"""From a [[suite]] table and a JUnit file to a verdict."""

import re

import pytest

from xpubuild.config.settings import read_layers, settings_from
from xpubuild.config.suites import Suite, read_inline_suite
from xpubuild.errors import UsageError, XpubuildError
from xpubuild.testing import known_failures
from xpubuild.testing.judging import judge
from xpubuild.testing.junit import Report, read_report
from xpubuild.testing.known_failures import known_in


def excused(entries, failed, passed=()):
    return known_in(Report(set(passed), set(), dict.fromkeys(failed, "")), entries).failing


SUITE = '[[suite]]\nname = "ops"\ncommand = "pytest"\n'
TEST = "test.xpu.test_ops.TestCommon::test_add[a.b/c, d]"


@pytest.fixture
def read(tmp_path):
    def given(text):
        (tmp_path / "xpubuild.toml").write_text(text)
        return read_layers({}, {}, tmp_path).merged

    return given


def test_a_suite_as_people_write_it(read):
    text = '[[Suite]]\nName = "ops"\ncommand = "x"\nrequirements = "pytest"\nTimeout = "2 min"\nhosts = "BMG"\n'
    expected = Suite(name="ops", command="x", requirements=("pytest",), timeout=120, hosts=("bmg",))
    assert read(text).options.suite == {"ops": expected}
    assert read(SUITE + "timeout = 5").options.suite["ops"].timeout == 5


def test_a_suite_does_not_make_a_workdir_forget_its_choices(read):
    assert not read(SUITE).choices()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_known_failures_as_people_save_them(read, tmp_path, encoding, newline):
    text = "# Known\n\n  test_a  \ntest_b # see the tracker\ntest_c[x #y]\ntest_é[x] #[z]"
    (tmp_path / "known.txt").write_text(text, encoding, newline=newline)
    suite = read(SUITE + 'known_failures = "known.txt"').options.suite["ops"]
    assert suite.known_failures == ("test_a", "test_b", "test_c[x #y]", "test_é[x]")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('[[suite]]\nname = "ops"', "command"),
        ('[[suite]]\nname = ""\ncommand = "x"', "name"),
        ('suite = "ops"', "[[suite]]"),
        (SUITE + SUITE, "two suites"),
        (SUITE + 'known-failure = "x"', "known-failures"),
        (SUITE + 'known-failures = "absent.txt"', "absent.txt"),
        (SUITE + 'timeout = "soon"', "unit"),
        (SUITE + "timeout = -1", "negative"),
        (SUITE + 'profile = "quick"', "profile"),
    ],
)
def test_a_wrong_suite_is_refused_with_its_cause(read, text, named):
    with pytest.raises(UsageError) as caught:
        read(text)
    assert named in caught.value.message + caught.value.fix


def test_a_suite_survives_being_written_as_settings_and_as_a_flag(read, tmp_path):
    command = "echo \"a\\b\" 'c' é\n\t$HOME"
    suite = Suite(name="a b", command=command, requirements=("x>1",), timeout=1.5, known_failures=("*",))
    given = read("").changed(suite={suite.name: suite})
    assert settings_from(given.as_settings(), tmp_path / "again.toml") == given
    assert read_inline_suite(suite.as_inline_table(), tmp_path) == suite


def test_a_secret_in_a_suite_is_one_of_the_builds(read):
    options = read('[[suite]]\nname = "a"\ncommand = "HF_TOKEN=hunter22 x"').options
    assert options.secrets == {"hunter22"}
    assert options.suite["a"].without_secrets().command == "HF_TOKEN=*** x"


@pytest.mark.parametrize(
    "entry",
    [
        TEST,
        "test/xpu/test_ops.py::TestCommon::test_add[a.b/c, d]",
        "test\\xpu\\test_ops.py::TestCommon::test_add[a.b/c, d]",
        "third_party/ops/test/xpu/test_ops.py::TestCommon::test_add[a.b/c, d]",
        "op_ut,test.xpu.test_ops.TestCommon,test_add[a.b/c, d]",
        "test_add[a.b/c, d]",
        "test_add[*]",
        "*TestCommon*",
        "test_ops.py::*",
    ],
)
def test_a_known_failure_in_any_spelling(entry):
    assert excused([entry], [TEST]) == {TEST}


@pytest.mark.parametrize(
    "entry", ["test_add", "add[a.b/c, d]", "TestOther::test_add[a.b/c, d]", "test_add[a/b.c, d]", "test_ad?*", "[t]*"]
)
def test_an_entry_hides_no_other_test(entry):
    assert excused([entry], [TEST]) == set()


def test_a_pattern_passes_again_only_once_none_of_its_tests_fails():
    report = Report({"m::test_a1", "m::test_b1", "m::test_c", "m::test_d"}, set(), {"m::test_a2": ""})
    assert known_in(report, ["test_a*", "test_b*", "test_c"]).passing_again == {"m::test_b1", "m::test_c"}


TOP, INNER = "test_ops.TestCommon::test_add", "xpu.test_ops.TestCommon::test_add"


@pytest.mark.parametrize(
    ("entry", "meant"),
    [
        ("xpu/test_ops.py::TestCommon::test_add", {INNER}),
        (TOP, {TOP}),
        ("test_add", set()),
        ("*::test_add", {TOP, INNER}),
    ],
)
def test_a_known_failure_excuses_one_test(entry, meant):
    assert excused([entry], [TOP, INNER]) == meant


def test_a_known_failure_that_passes_again_does_not_excuse_its_namesake():
    assert excused([INNER], [TOP], passed=[INNER]) == excused([TOP], [INNER], passed=[TOP]) == set()


def test_an_entry_that_fits_several_failures_is_named():
    result = verdict(failed=[TOP, INNER], known_failures=("test_add",), exit_code=1)
    assert "test_add fits several of them" in result.complaints()[-1]


@pytest.mark.parametrize("pattern", ["test_compare_op{}_xpu_*", "*_op{}_*", "test_compare_*op{}_*_float32"])
def test_a_test_is_matched_against_few_of_many_patterns(monkeypatch, pattern):
    tries = []
    monkeypatch.setattr(known_failures._Pattern, "expression", property(lambda self: tries.append(1) or re.compile("")))
    tests = {f"test_ops.TestCommon::test_compare_op{number}_xpu_float32" for number in range(1000, 3000)}
    known_in(Report(tests, set(), {}), [pattern.format(number) for number in range(1000, 1400)])
    assert 400 <= len(tries) <= 2 * len(tests)


CASES = """<testsuites><testsuite>
<testcase classname="m" name="passes"><system-out>failure</system-out></testcase>
<testcase classname="m" name="fails"><failure message="short">long &lt;é&gt; MY_TOKEN=abc</failure></testcase>
<testcase classname="m" name="torn_down"/><testcase classname="m" name="torn_down"><error message="x"/></testcase>
<testcase classname="m" name="skips"><skipped/></testcase>
<testcase classname="m" name="disabled" status="notrun"/>
<testcase classname="" name="unloadable"><error/></testcase>
<testcase time="0"/>
</testsuite></testsuites>"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_report_is_read_test_by_test(tmp_path, encoding):
    (tmp_path / "a.xml").write_text(CASES, encoding, newline="\r\n")
    failed = {"m::fails": "long <é> MY_TOKEN=***", "m::torn_down": "x", "unloadable": ""}
    assert read_report(tmp_path / "a.xml") == Report({"m::passes"}, {"m::skips", "m::disabled"}, failed)


def test_a_directory_of_reports_is_one(tmp_path):
    for name in ("a", "b/c"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "r.xml").write_text(f'<testsuite><testcase name="{name}"/></testsuite>')
    assert read_report(tmp_path).passed == {"a", "b/c"}


@pytest.mark.parametrize("content", [None, "", CASES[:200], "5 passed", '<?xml version="1.0" encoding="x"?><a/>'])
def test_a_report_that_is_not_whole_is_none(tmp_path, content):
    if content is not None:
        (tmp_path / "a.xml").write_text(content)
    with pytest.raises(XpubuildError, match="report"):
        read_report(tmp_path / "a.xml")


def verdict(passed=100, failed=(), exit_code=0, **keys):
    report = Report({f"t{number}" for number in range(passed)}, set(), dict.fromkeys(failed, "why"))
    return judge(Suite(name="ops", command="x", **keys), "here", report, exit_code)


def test_only_a_failure_that_is_not_known_fails_a_suite():
    known = {"known_failures": ("old", "t1"), "exit_code": 1}
    assert verdict(failed=["old"], **known).good
    result = verdict(failed=["old", "new"], **known)
    assert (result.good, result.failed, result.new_failures, result.newly_passing) == (False, 2, ["new"], ["t1"])
    assert result.messages == {"new": "why"}


@pytest.mark.parametrize(
    ("run", "named"),
    [
        ({"exit_code": -11}, "signal 11"),
        ({"exit_code": 2, "failed": ["old"], "known_failures": ("old",)}, "exit code 2"),
        ({"exit_code": 1}, "has no failure"),
        ({"passed": 0}, "no test"),
        ({"passed": 94, "expected_tests": 100}, "expected-tests = 94"),
    ],
)
def test_a_run_that_is_wrong_as_a_whole_fails_and_sets_no_new_standard(run, named):
    result = verdict(**run)
    assert not result.good and named in result.problem
    assert result.expected_tests == run.get("expected_tests", 0)


def test_a_drop_of_five_percent_passes():
    result = verdict(passed=95, expected_tests=100)
    assert (result.good, result.expected_tests) == (True, 95)
