"""Whatever the nights, hosts, failures, kills and dates, the index, the page and the JSON agree with a plain model.

All is real but the build and the tests themselves, whose outcome each action chooses.
"""

import contextlib
import itertools
import json
import os
import random
import re
import zipfile
from dataclasses import dataclass, field
from xml.etree import ElementTree

import pytest
from harness import commit, git, script
from nightly_support import Page
from packaging.utils import parse_wheel_filename

from xpubuild.config.user_options import UserOptions
from xpubuild.engine.events import Listener
from xpubuild.nightly import cell, gpu_host
from xpubuild.nightly.matrix import read_matrix
from xpubuild.nightly.night import Nightly
from xpubuild.pipeline.document import BuildDocument
from xpubuild.pipeline.prepare import prepare
from xpubuild.pipeline.verify_wheel import VerifyDocument

REFS, NAMED, HOSTS = ("main", "stable"), "gpu", ("gpu", "spare")
MATRIX = f"""
source = "SOURCE"
ref = {list(REFS)}
device = "cpu"
keep = 2
[[suite]]
name = "named"
command = "true"
hosts = ["{NAMED}"]
[[suite]]
name = "everywhere"
command = "true"
"""
DATES = ["20260101", "20260102", "20260102", "20260103", "20360101", "20250101"]


class Killed(BaseException):
    pass


@dataclass
class Wheel:
    name: str
    commit: str
    verdicts: dict = field(default_factory=lambda: {"build": True})

    @property
    def is_good(self):
        return all(self.verdicts.values()) and NAMED in self.verdicts


@dataclass
class Branch:
    """The model. It is told only what each build and test really gave."""

    wheels: list = field(default_factory=list)
    tonight: dict = field(default_factory=dict)  # by host

    @property
    def for_pip(self):
        return next((wheel.name for wheel in reversed(self.wheels) if wheel.is_good), None)


class Server:
    def __init__(self, directory, monkeypatch, seed):
        self.directory, self.monkeypatch, self.random = directory, monkeypatch, random.Random(seed)
        self.source, self.public = directory / "source", directory / "public"
        script(self.source / "version.txt", "2.5.1\n")
        git(self.source, "init", "--quiet", "--initial-branch", REFS[0])
        commit(self.source)
        git(self.source, "branch", REFS[1])
        self.change(REFS[1])
        script(directory / "m.toml", MATRIX.replace("SOURCE", self.source.as_uri()))
        places = UserOptions(workdir=str(directory / "work"), cache_dir=str(directory / "cache"))
        self.matrix = read_matrix(directory / "m.toml", places)
        self.model = {ref: Branch() for ref in REFS}
        self.fails, self.ran = {}, {}
        monkeypatch.setattr(cell.CellRun, "_build", lambda run, child, night, _exported: self.build(run, night))
        monkeypatch.setattr(cell, "publish_sources", lambda history, build: self.pack_sources())
        monkeypatch.setattr(gpu_host, "ForeignWheel", self.foreign_wheel)

    def pack_sources(self):
        (self.public / "sources").mkdir(exist_ok=True)
        git(self.source, "archive", "--output", self.public / "sources/all.tar.gz", "HEAD")
        return "sources/all.tar.gz"

    def build(self, run, night):
        ref = run.cell.axes["ref"]
        if self.fails[ref]:
            return BuildDocument(error="It failed.", failed_stage=self.fails[ref])
        options = run.options.changed(workdir=str(run.workdir), dev_date=night[:8])
        version = prepare(options, may_fetch=True).build.version
        wheel = self.directory / f"torch-{version}-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr("torch.dist-info/METADATA", "Name: torch\n")
        self.ran[ref] = wheel.name
        return BuildDocument(status="ok", wheel=str(wheel))

    def foreign_wheel(self, path, options, listener):
        [ref] = [ref for ref, branch in self.model.items() if path.name in [wheel.name for wheel in branch.wheels]]
        self.ran[ref] = path.name
        verdict = VerifyDocument(wheel=str(path), error="It failed." if self.fails[ref] else "")
        return type("Tried", (), {"install_runtime": lambda: None, "verify": lambda **_: verdict})

    # The actions.

    def change(self, ref):
        git(self.source, "switch", "--quiet", ref)
        commit(self.source, str(self.random.random()))

    def night(self):
        date = self.random.choice(DATES)
        self.fails = {ref: self.random.choice(["", "", "", "", "compile", "verify"]) for ref in REFS}
        self.run(lambda: Nightly(self.matrix, "", date, print).run())
        for ref, branch in self.model.items():
            head, last = git(self.source, "rev-parse", ref), branch.wheels[-1] if branch.wheels else None
            branch.tonight = {"build": not self.fails[ref]}
            if last and last.commit == head and self.fails[ref] != "compile":
                last.verdicts["build"] = not self.fails[ref]
            elif not self.fails[ref]:
                branch.wheels.append(Wheel(self.ran[ref], head))

    def test_on_a_host(self):
        host = self.random.choice([NAMED, *HOSTS])
        self.fails = {ref: self.random.random() < 0.25 for ref in REFS}
        self.run(lambda: Nightly(self.matrix, "", "", print).test(host, Listener()))
        for ref, name in self.ran.items():
            [wheel] = [wheel for wheel in self.model[ref].wheels if wheel.name == name]
            assert wheel is self.model[ref].wheels[-1]
            wheel.verdicts[host] = self.model[ref].tonight[host] = not self.fails[ref]
        assert all(host in branch.tonight for branch in self.model.values() if branch.tonight["build"])

    def run(self, command):
        """Now and then it is killed at some write, and started again."""
        self.ran = {}
        if self.random.random() < 0.4:
            last, writes, replace = self.random.randrange(25), itertools.count(), os.replace

            def replace_or_die(*paths):
                if next(writes) >= last:
                    raise Killed
                replace(*paths)

            with self.monkeypatch.context() as patched, contextlib.suppress(Killed):
                patched.setattr(os, "replace", replace_or_die)
                command()
                return
            # Even now, pip gets nothing that has not been tried, and no link that leads nowhere.
            for ref, branch in self.model.items():
                assert self.pip_gets(ref) in (
                    None,
                    *(each.name for each in branch.wheels if each.verdicts),
                    self.ran.get(ref),
                )
        command()

    # What must hold.

    def pip_gets(self, ref):
        names = []
        for page in self.public.glob(f"branches/{ref}/*/torch/index.html"):
            for attributes, name in re.findall(r"<a ([^>]*)>([^<]+)</a>", page.read_text()):
                assert list(self.public.glob(f"index/*/torch/{name}"))
                names += [name] * ("data-yanked" not in attributes)
        return max(names, key=lambda name: parse_wheel_filename(name)[1], default=None)

    def check(self):
        document = json.loads((self.public / "nightly.json").read_text())
        broken = {ref for ref, branch in self.model.items() if not all(branch.tonight.values())}
        assert {each["axes"]["ref"] for each in document["cells"] if each["state"] == "failed"} == broken
        for ref, branch in self.model.items():
            assert self.pip_gets(ref) == branch.for_pip
        last_good = {wheel["ref"]: wheel["wheel"].rpartition("/")[2] for wheel in document["last_good"]}
        assert last_good == {ref: branch.for_pip for ref, branch in self.model.items() if branch.for_pip}
        is_green = not broken and all(
            branch.wheels[-1].is_good and NAMED in branch.tonight for branch in self.model.values()
        )
        status = "failed" if broken else "ok" if is_green else "incomplete"
        assert (document["status"], document["pending"]) == (status, [])
        junit = ElementTree.parse(self.public / "junit.xml").getroot()[0]
        assert (int(junit.get("failures")), not broken and junit.get("errors") == "0") == (len(broken), is_green)
        for text in (Page(self.public / "index.html").text, (self.public / "summary.md").read_text()):
            assert ("nothing is broken" in text.lower()) == is_green
            assert (f"{len(broken)} of 2 cells broken" in text) == bool(broken)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 12))])
def test_any_nights(can_build, tmp_path, monkeypatch, seed):
    server = Server(tmp_path, monkeypatch, seed)
    server.night()
    for _ in range(30):
        if server.random.random() < 0.4:
            server.change(server.random.choice(REFS))
        server.random.choice([server.night, server.test_on_a_host])()
        server.check()
