"""Fetches the compiler cache of the nightly server's build that is nearest to this one."""

import os
from dataclasses import replace
from pathlib import Path

from xpubuild.config.options import Options
from xpubuild.engine.stage import Attempt, Step
from xpubuild.files import remove, short_digest
from xpubuild.pipeline.stages.base import BuildStage
from xpubuild.prebuilt.catalogue import CCACHE, GCC, Published, differences, nearest_to, traits_of
from xpubuild.prebuilt.server import Server
from xpubuild.system import locks
from xpubuild.system.archive import unpack
from xpubuild.workdir.results import CacheResult


class FetchCache(BuildStage):
    name = "cache"
    result_type = CacheResult
    reads = ("env",)
    may_change_the_host = True

    @classmethod
    def is_wanted(cls, options: Options) -> bool:
        return bool(options.from_nightly) and not options.no_compiler_cache

    def inputs(self) -> dict[str, str]:
        return {
            "server": self.options.from_nightly,
            "commit": self.build.resolved.source.identity,
            "ops": self.build.resolved.ops.identity if self.build.resolved.ops else "",
        }

    def steps(self) -> list[Step]:
        server = Server(self.options, self.layout.cache)
        shown = f"# fetch what {server.name} has compiled for its nearest build"
        return [Step((shown,), lambda attempt: self._run(attempt, server), consent=server.consent)]

    def _run(self, attempt: Attempt, server: Server) -> None:
        ours, builds = traits_of(self.build), server.builds()
        server.remember_consent()
        result = CacheResult(server.name)
        nearest = nearest_to(ours, (build for build in builds if build.packs))
        differing = differences(nearest.traits, ours) if nearest else {}
        if CCACHE not in ours.tools:
            result.taken = "Nothing was taken, since this build has no ccache."
        elif nearest is None:
            result.taken = "Nothing was taken, since it publishes no compiler cache."
        elif GCC in differing:
            result.taken = f"Nothing of it fits, since {differing[GCC]}."
        else:
            result.taken = f"The results of {nearest.cell} were taken, from the night of {nearest.night}."
            result.differences = list(differing.values())
            result.stores = list(map(str, self._fetch(attempt, server, nearest)))
        if not result.stores:
            attempt.mark_dirty("the server had nothing that fits last time")
        attempt.note(result.taken)
        attempt.record(result)

    def _fetch(self, attempt: Attempt, server: Server, build: Published) -> list[Path]:
        """Each pack becomes a directory, which ccache reads as remote storage. Those of other nights go."""
        directory = server.directory / short_digest(build.cell)
        stores = {pack: directory / pack.sha256 for pack in build.packs}
        fetcher = replace(server.fetcher, store=directory)
        directory.mkdir(exist_ok=True)
        with locks.lock_entry(directory, attempt.note):
            missing = [pack for pack, store in stores.items() if not store.is_dir()]
            for pack, archive in zip(
                missing, fetcher.fetch(attempt, list(map(server.download_of, missing))), strict=True
            ):
                remove(directory / "partial")
                unpack(archive, directory / "partial")
                os.replace(directory / "partial", stores[pack])
            for path in set(directory.iterdir()).difference(stores.values()):
                remove(path)
        for store in stores.values():
            attempt.produced(store)
        return list(stores.values())
