"""Which night a run belongs to, and which cells it has."""

import pytest
from harness import script

from xpubuild.config.user_options import UserOptions
from xpubuild.errors import UsageError
from xpubuild.nightly.matrix import read_matrix
from xpubuild.nightly.night import Nightly


def matrix_in(directory, text):
    given = UserOptions(workdir=str(directory / "work"), cache_dir=str(directory / "cache"))
    return read_matrix(script(directory / "matrix.toml", text), given)


@pytest.mark.parametrize("only", ["reports", "refs", "notify"])
def test_a_half_finished_night_resumes_whatever_ran_in_between(tmp_path, only):
    # Each cell fails at once, for want of its source.
    matrix = matrix_in(tmp_path, f'source = "{tmp_path.as_uri()}/absent"\nref = ["one", "two"]\ndevice = "cpu"')

    def stop_at_the_second(text):
        if text.startswith("two: starts"):
            raise InterruptedError

    with pytest.raises(InterruptedError):
        Nightly(matrix, "", "20260101", stop_at_the_second).run()
    Nightly(matrix, "", "20260101", print).run(only)
    assert [outcome.night for outcome in Nightly(matrix, "", "20260101", print).run()] == ["20260101"] * 2


def test_two_cells_of_one_name_are_refused(tmp_path):
    for place in "ab":
        script(tmp_path / place / "site.toml", 'extends = "debian12"')
    with pytest.raises(UsageError, match="two cells named `site`"):
        matrix_in(tmp_path, 'distro = ["a/site.toml", "b/site.toml"]')
