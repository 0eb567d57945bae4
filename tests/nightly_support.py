"""For the tests of nightly servers: made-up results, a reader of the pages, and a server that takes messages."""

import contextlib
import json
import threading
import zipfile
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote, urlsplit

import msgspec

from xpubuild.config.user_options import UserOptions
from xpubuild.nightly.history import History
from xpubuild.nightly.indexes import add_wheel
from xpubuild.nightly.matrix import hosts_by_cell, read_matrix
from xpubuild.nightly.night import Nightly
from xpubuild.nightly.outcome import Outcomes
from xpubuild.nightly.recording import Recording
from xpubuild.nightly.results import Record
from xpubuild.templates import render_to
from xpubuild.testing.judging import judge, unfinished
from xpubuild.testing.junit import Report


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.links, self.tags, self.sections, self._heading, self._last_tag = [], [], {"": ""}, "", ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self._last_tag = tag
        self.links += [value for name, value in attributes if name in ("href", "src")]

    @property
    def text(self):
        return " ".join(self.sections.values())

    def handle_endtag(self, tag):
        self._last_tag = ""

    def handle_data(self, data):
        if self._last_tag in ("style", "script"):
            return
        if self._last_tag == "h2":
            self._heading = data
        self.sections[self._heading] = " ".join(f"{self.sections.get(self._heading, '')} {data}".split())


def follow_links(public):
    """Every file that can be reached from the first page. Each link must lead to one."""
    reached, waiting = set(), [public.resolve() / "index.html"]
    while waiting:
        path = waiting.pop()
        if path.is_dir():
            path /= "index.html"
        assert path.is_file() and path.is_relative_to(public.resolve()), path
        if path.suffix == ".html" and path not in reached:
            links = [link for link in map(urlsplit, Page(path).links) if not link.scheme and link.path]
            waiting += [(path.parent / unquote(link.path)).resolve() for link in links]
        reached.add(path)
    return {path.relative_to(public.resolve()).as_posix() for path in reached}


@contextlib.contextmanager
def webhook():
    """Yields its address for Apprise, and the list that the messages go to."""
    messages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            messages.append(f"{sent['title']}\n{sent['message']}")
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"json://127.0.0.1:{server.server_port}/hook-path-is-secret", messages
        finally:
            server.shutdown()


def empty_wheel(directory, version):
    """One that pip installs."""
    path, info = directory / f"torch-{version}-py3-none-any.whl", f"torch-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


class MadeUpServer:
    """Records results as the real machines do, without building or testing anything."""

    def __init__(self, directory, matrix):
        self.directory = directory
        self.set_matrix(matrix)
        self.history = History(self.matrix.publish)
        self.history.claim()
        self.said = []

    def set_matrix(self, text):
        (self.directory / "matrix.toml").write_text(text)
        places = UserOptions(workdir=str(self.directory / "work"), cache_dir=str(self.directory / "cache"))
        self.matrix = read_matrix(self.directory / "matrix.toml", places)

    def record(self, night, host="build", passed=(), failed=(), crashes=False, stage="", cell=0, version="", **facts):
        """Gives the host's part of the cell's outcome, with its suites. `facts` go into the result or the record."""
        history, cell = self.history, self.matrix.cells[cell]
        history.store_night(night, {}, hosts_by_cell(self.matrix.cells))
        recording = Recording(history, cell, night, host)
        for name in facts.keys() & {"gpu", "driver", "ran_on", "ranges"}:
            setattr(recording.result, name, facts.pop(name))
        if stage:
            recording.result.stage, recording.result.error = stage, "It failed."
        for suite in recording.suites().values() if not stage else ():
            recording.add_suite(self._result(suite, passed, failed, crashes))
        (self.directory / "log").write_text(f"The log of {night}\n")
        if host == "build":
            recording.keep_log([self.directory / "log"], history.cell_directory(night, cell.name) / "build.log")
            record = self._record(night, cell, recording.result, version or night)
            recording.finish(msgspec.structs.replace(record, **facts), bisects=False)
        else:
            recording.keep_log([self.directory / "log"], recording.tests_directory / "test.log")
            recording.finish(history.record(night, cell.name), bisects=False)
        outcome = Outcomes(history).of(history.record(night, cell.name))
        [own] = [one for one in outcome.hosts if one.host == host]
        return msgspec.structs.replace(own, suites=outcome.suites_on(host))

    def bisected(self, night, causes, cell=0, host="build"):
        """Stores the answer for the one regression that began in that night."""
        record = self.history.record(night, self.matrix.cells[cell].name)
        result = self.history.result(record, host)
        [bisection] = result.bisections.values()
        bisection.causes = causes
        self.history.add(record, result)

    def publish(self, only="reports"):
        return Nightly(self.matrix, "", "", self.said.append).run(only)

    def _result(self, suite, passed, failed, crashes):
        if crashes:
            return unfinished(suite, "", "was killed")
        report = Report(set(passed), set(), dict.fromkeys(failed, "assert <1> == 2"))
        result = judge(suite, "", report, int(bool(failed)))
        result.report = str(self.directory / "junit.xml")
        render_to(self.directory / "junit.xml", "suite.xml", result=result, report=report, new=set(result.new_failures))
        return result

    def _record(self, night, cell, result, version):
        record = Record(night=night, cell=cell.name, axes=cell.axes, commit=night * 5)
        wheel = empty_wheel(self.directory, version)
        record.wheel_bytes = wheel.stat().st_size
        if result.good:
            record.wheels = [add_wheel(self.history, "main", wheel)]
        elif not result.stage:
            record.download = self.history.relative(wheel.rename(self.history.cell_directory(*record.key) / wheel.name))
        return record
