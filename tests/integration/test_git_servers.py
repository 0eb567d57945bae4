"""The cache's git mirrors, against a real git that speaks its protocol."""

import pytest
from browser import serving
from harness import commit, git, require

from xpubuild.errors import XpubuildError
from xpubuild.vcs.mirrors import Mirrors


@pytest.fixture
def upstream(tmp_path):
    require("git")
    git(tmp_path, "init", "--quiet", "--initial-branch=main", "upstream")
    commit(tmp_path / "upstream")
    return tmp_path / "upstream"


def test_a_branch_that_became_a_directory_does_not_block_the_history(upstream, tmp_path):
    mirrors = Mirrors(tmp_path / "mirrors", {})
    git(upstream, "branch", "topic")
    mirrors.history(upstream.as_uri())
    git(upstream, "branch", "--move", "topic", "topic/x")
    newest = commit(upstream)
    assert mirrors.resolve(upstream.as_uri(), newest[:10]) == newest


def test_a_wrong_commit_is_reported_without_fetching_everything(upstream, tmp_path):
    mirrors, url = Mirrors(tmp_path / "mirrors", {}), upstream.as_uri()
    with pytest.raises(XpubuildError, match="has no commit"):
        mirrors.fetch(url, "1" * 40)
    assert git(mirrors.path(url), "for-each-ref") == ""


def test_a_plain_server_that_breaks_off_is_not_said_to_lack_the_commit(upstream, tmp_path, monkeypatch):
    monkeypatch.setattr("xpubuild.vcs.mirrors.RETRY_WAITS", ())
    newest = git(upstream, "rev-parse", "HEAD")
    git(upstream, "update-server-info")
    (upstream / ".git/objects" / newest[:2] / newest[2:]).write_bytes(b"half")
    with serving(upstream) as address, pytest.raises(XpubuildError, match="Cannot fetch the branches"):
        Mirrors(tmp_path / "mirrors", {}).fetch(f"{address.rstrip('/')}/.git", newest)
