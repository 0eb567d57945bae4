"""Finds the commits of a search that need no build, because --from-nightly has their wheels."""

import re
from collections import defaultdict

from xpubuild.bisect.causes import OPS, PYTORCH
from xpubuild.bisect.culprits import Point, SearchRange
from xpubuild.environment.build import Build
from xpubuild.prebuilt.catalogue import Published, nearest_to, traits_of
from xpubuild.prebuilt.server import Server
from xpubuild.prebuilt.wheels import candidates
from xpubuild.system.pythons import line_of
from xpubuild.vcs.git import try_git


class PublishedWheels:
    def __init__(self, server: Server, build: Build, ranges: dict[str, SearchRange]) -> None:
        self.server = server
        self._traits, self._held = traits_of(build), build.resolved.source.identity
        self._by_commit: defaultdict[str, list[Published]] = defaultdict(list)
        found = candidates(server.builds(), build.options.device)
        by_date = _nightly_commits(ranges[PYTORCH]) if server.pip_index and PYTORCH in ranges else {}
        for each in found:
            if each.is_for(line_of(build.python.version)):
                commit = each.build.commit or by_date.get(str(each.version.dev), "")
                self._by_commit[commit].append(each.build)

    def at(self, point: Point) -> Published | None:
        builds = self._by_commit.get(point.get(PYTORCH, self._held), [])
        if OPS in point:
            builds = [build for build in builds if build.xpu_ops_commit == point[OPS]]
        return nearest_to(self._traits, builds)


def _nightly_commits(span: SearchRange) -> dict[str, str]:
    """By the date in a wheel's version. Each commit on the branch `nightly` names the one of main that it copies."""
    branches = ("--glob=refs/heads/nightl[y]", "--glob=refs/remotes/*/nightly")
    subjects = try_git("-C", span.commits.directory, "log", "--no-show-signature", "--format=%s", *branches, "--").text
    found = re.findall(r"(?m)^(\d{4})-(\d\d)-(\d\d) nightly release \(([0-9a-f]{40})\)", subjects)
    return {"".join(date): commit for *date, commit in reversed(found)}
