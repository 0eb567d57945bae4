"""What pip gets from a nightly server, night after night, with real builds and a test host."""

import os
import sys

import pytest
from harness import Tool, commit, git, script, sh
from tiny_source import append_mark, make_tiny

SUITE = """
import os, sys
fails = os.path.exists(os.path.join(os.path.dirname(__file__), "break-" + sys.argv[1]))
with open(os.environ["XPUBUILD_JUNIT"], "w") as report:
    report.write('<testsuite><testcase name="t">' + "<failure/>" * fails + "</testcase></testsuite>")
"""
MATRIX = """
source = "{source}"
ref = {refs}
device = "cpu"
yes = true

[[suite]]
name = "on-the-server"
command = "python {directory}/suite.py build"
hosts = ["build"]

[[suite]]
name = "on-the-host"
command = "python {directory}/suite.py gpu"
hosts = ["gpu"]
"""


class Server(Tool):
    def write_matrix(self, *refs):
        matrix = MATRIX.format(source=self.source.as_uri(), refs=list(refs), directory=self.directory)
        script(self.directory / "matrix.toml", matrix)

    def _nightly(self, host, fails, *flags):
        if fails:
            (self.directory / f"break-{host}").touch()
        result = self.json("nightly", "--matrix", "matrix.toml", *flags, code=int(fails))
        (self.directory / f"break-{host}").unlink(missing_ok=True)
        return result["cells"]

    def night(self, date, fails=False):
        return self._nightly("build", fails, "--date", date)

    def test_on_the_host(self, fails=False):
        return self._nightly("gpu", fails, "--only", "test", "--host", "gpu")

    def change(self, mark):
        append_mark(self.source / "minitorch/__init__.py", mark)
        commit(self.source)

    def pip_gets(self, index=None, requirement="minitorch"):
        [shared] = self.directory.glob("public/index/*")
        address = (self.directory / "public" / index if index else shared).as_uri()
        only_ours = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
        install = (sys.executable, "-m", "pip", "install", "--dry-run", "--pre", "--index-url", address, requirement)
        said = sh(*install, env={**only_ours, "PIP_CONFIG_FILE": os.devnull}, check=False).stdout
        return said.partition("Would install minitorch-")[2].strip()


def version(cell):
    return cell["wheels"][0].rpartition("/")[2].split("-")[1]


@pytest.fixture
def server(can_build, cache, copy_sample, tmp_path):
    server = Server(tmp_path / "server", cache)
    server.source = make_tiny(copy_sample(tmp_path / "sample"))
    script(server.directory / "suite.py", SUITE)
    server.write_matrix("main")
    return server


def test_a_wheel_is_in_the_index_while_it_has_passed_everywhere(server):
    [first] = server.night("2026-01-01")
    server.test_on_the_host(fails=True)
    assert server.pip_gets() == ""
    server.night("2026-01-02")
    assert server.pip_gets() == "", "the host has not tried it again"
    assert "The host gpu has not reported" in (server.directory / "public/summary.md").read_text()
    server.test_on_the_host()
    assert server.pip_gets() == version(first)
    server.night("2026-01-03", fails=True)
    assert server.pip_gets() == ""


@pytest.mark.long
def test_a_night_with_a_wrong_date_does_not_outrank_the_later_ones(server):
    [misdated] = server.night("2036-01-01")
    server.test_on_the_host()
    server.change("second")
    [second] = server.night("2026-01-02")
    assert server.pip_gets() == version(misdated), "the host has not tried the new one"
    [tested] = server.test_on_the_host()
    assert tested["night"] == "20260102" and server.pip_gets() == version(second)
    assert server.pip_gets(requirement=f"minitorch=={version(misdated)}") == version(misdated)
    assert "20260102: nothing is broken" in (server.directory / "public/summary.md").read_text()


@pytest.mark.long
def test_each_branch_has_an_index_of_its_own(server):
    git(server.source, "branch", "stable")
    server.change("newer")
    server.write_matrix("main", "stable")
    cells = server.night("2026-01-01")
    server.test_on_the_host()
    assert server.pip_gets() in map(version, cells)
    assert [server.pip_gets(cell["index"]) for cell in cells] == [version(cell) for cell in cells]
    assert version(cells[0]) != version(cells[1])
