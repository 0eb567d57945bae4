"""Which of the real stages a changed option makes run again."""

import pytest

from xpubuild.engine.checkpoints import Checkpoints
from xpubuild.engine.planner import changes_between, plan
from xpubuild.environment.build import Build, Resolved, fetcher_for
from xpubuild.pipeline.stages.sequence import stages_of
from xpubuild.workdir.pins import Pin


@pytest.fixture
def stages(spec_for):
    def make(commit="a" * 40, **flags):
        spec = spec_for(**{"distro": "ubuntu22", "arch": "pvc", **flags})
        return stages_of(Build(spec, Resolved(Pin(identity=commit), None, ()), fetcher_for(spec, None, None)))

    return make


def changed(before, after):
    """The stages whose own inputs differ. Those that build on them run too."""
    old = {stage.name: stage.inputs() for stage in before}
    return {stage.name for stage in after if changes_between(old[stage.name], stage.inputs())}


def test_a_new_workdir_runs_every_stage_after_those_it_reads(stages, tmp_path):
    decisions = plan(stages(), Checkpoints(tmp_path / "work"))
    assert {(decision.action, decision.reason) for decision in decisions} == {("run", "it has not run yet")}
    names = [decision.stage.name for decision in decisions]
    for place, decision in enumerate(decisions):
        assert {name.partition(".")[0] for name in decision.stage.reads} <= set(names[:place])


@pytest.mark.parametrize(("flags", "last"), [({}, "verify"), ({"until": "env"}, "env"), ({"target": "c10"}, "compile")])
def test_a_build_ends_where_it_is_asked_to(stages, flags, last):
    assert stages(**flags)[-1].name == last


@pytest.mark.parametrize("flags", [{"yes": True}, {"offline": True}, {"json": True}, {"jobs": "3"}])
def test_how_a_run_goes_changes_no_stage(stages, flags):
    assert changed(stages(), stages(**flags)) == set()


@pytest.mark.parametrize(
    ("flags", "runs", "stays"),
    [
        ({"arch": "dg2"}, "configure", {"source", "toolchain", "python"}),
        ({"profile": "debug"}, "configure", {"system", "source", "toolchain"}),
        ({"set": ["USE_DISTRIBUTED=0"]}, "configure", {"system", "source", "toolchain"}),
        ({"commit": "b" * 40}, "source", {"system", "toolchain"}),
        ({"toolchain": "installer"}, "toolchain", {"source", "patch"}),
        ({"portable": True}, "wheel", {"configure", "compile"}),
        ({"test": ["true"]}, "verify", {"configure", "compile", "wheel"}),
    ],
)
def test_a_choice_reaches_the_stage_that_reads_it_and_spares_the_others(stages, flags, runs, stays):
    found = changed(stages(), stages(**flags))
    assert runs in found
    assert not found & stays
