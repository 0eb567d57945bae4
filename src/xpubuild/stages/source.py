"""Gets PyTorch and torch-xpu-ops, so that no later stage needs the network for them."""

import os
import re
from pathlib import Path

from xpubuild.buildenv.build import BuildStage
from xpubuild.engine.stage import Attempt, Step
from xpubuild.errors import XpubuildError
from xpubuild.files import remove
from xpubuild.formats.pins import Pin
from xpubuild.host import tree
from xpubuild.host.checkout import origin_of
from xpubuild.host.git import DamagedMirror, git, joined_url, point_at, try_git
from xpubuild.host.tree import PLAIN, Listing
from xpubuild.redact import without_credentials
from xpubuild.sources import distro_source
from xpubuild.sources.fetching import Repository, fetch_recursively
from xpubuild.sources.listing import (
    list_plain_folder,
    load_listing,
    save_listing,
    source_tree,
    stored_entry,
    write_tree,
)
from xpubuild.spec.places import OPS_FOLDER, OPS_PIN, is_url
from xpubuild.spec.source import Origin

# For a source without commits: the earliest time that a zip file can hold.
_NO_DATE = 315532800


class Source(BuildStage):
    name = "source"

    def inputs(self) -> dict[str, str]:
        source, ops = self.build.resolved.source, self.build.resolved.ops
        origin = self.spec.source
        return {
            "source": self.options.source if origin.kind == "builtin" else without_credentials(origin.location),
            "commit" if source.commits else "content": source.identity or f"the tip of {origin.ref or 'HEAD'}",
            "submodules": source.submodules_digest,
            "uncommitted edits": source.edits_digest,
            "xpu-ops": (ops.identity or "a moving ref" if ops else "the pin") if self.spec.toolchain else "",
            "xpu-ops edits": ops.edits_digest if ops else "",
            "develop": "yes" if self.options.develop else "",
        }

    def steps(self) -> list[Step]:
        origin, build = self.spec.source, self.build
        folder, commit = self.layout.text(self.layout.source), build.resolved.source.identity
        shown = {
            "git": f"fetch {commit or origin.ref or 'HEAD'} of {build.mirror(origin.location)} and its submodules, "
            f"shallowly, into the cache; write the files to {folder}",
            "checkout": f"copy {origin.location}, with its uncommitted edits, to {folder}",
            "folder": f"copy {origin.location} to {folder}",
            "archive": f"unpack {build.mirror(origin.location)} to {folder}",
            "distro": f"unpack the distro's source package to {folder}",
            "builtin": f"write the {self.options.source} and its submodules to {folder}",
        }[origin.kind]
        lines = [f"# fetch the submodules that {folder} lacks" if self.options.develop else f"# {shown}"]
        addresses = [origin.location]
        if self.spec.toolchain:
            ops = self.spec.ops or Origin("git", self.release.ops_url, f"the commit in {OPS_PIN}")
            addresses.append(ops.location)
            name = self.options.xpu_ops if ops.kind == "builtin" else build.mirror(ops.location)
            lines.append(f"# fetch torch-xpu-ops from {name}" + (f" at {ops.ref}" if ops.ref else ""))
        return [Step(tuple(lines), self._run, tuple(build.mirror(address) for address in addresses if is_url(address)))]

    def _run(self, attempt: Attempt) -> None:
        discarded: set[Path] = set()
        while True:
            try:
                return self._fetch_and_write(attempt)
            except DamagedMirror as damage:
                if (
                    damage.mirror in discarded
                    or self.options.offline
                    or not damage.mirror.is_relative_to(self.layout.cache)
                ):
                    raise
                attempt.note(f"The mirror {damage.mirror.name} is damaged; fetching it again.")
                self.build.git_mirrors().discard(damage.mirror)
                discarded.add(damage.mirror)

    def _fetch_and_write(self, attempt: Attempt) -> None:
        layout, mirrors = self.layout, self.build.git_mirrors(attempt.note)
        listing, repositories = self._list(attempt, self.spec.source, self.build.resolved.source)
        if "CMakeLists.txt" not in listing or not {"setup.py", "pyproject.toml"} & listing.keys():
            raise XpubuildError("The source has no CMakeLists.txt and setup.py at its top.", "Check --source.")
        clones = [repository for repository in repositories if not repository.path]
        if self.spec.toolchain:
            ops_listing, ops = self._list_ops(attempt, listing)
            listing = {name: entry for name, entry in listing.items() if not name.startswith(f"{OPS_FOLDER}/")}
            listing |= {f"{OPS_FOLDER}/{name}": entry for name, entry in ops_listing.items()}
            # Configure checks out what this file names, which would undo any other choice.
            if not self.options.develop:
                listing[OPS_PIN] = stored_entry(layout, PLAIN, f"{ops.commit}\n".encode())
            repositories.append(ops._replace(path=OPS_FOLDER))
            clones.append(repositories[-1])
            attempt.result["clones"] = self._prefetch_clones(attempt, listing)
        if not self.options.develop:
            write_tree(layout, attempt, listing, self._still_patched(listing))
            if not repositories or repositories[0].path:
                remove(layout.source / ".git")
            for clone in clones:
                point_at(layout.source / clone.path, mirrors.path(clone.url), clone.commit)
        save_listing(layout, attempt, listing)
        attempt.result["repositories"] = [
            [path, without_credentials(url), commit] for path, url, commit in repositories
        ]
        attempt.result["epoch"] = _NO_DATE
        if repositories and not repositories[0].path:
            attempt.result["epoch"] = int(git("-C", layout.source, "log", "-1", "--format=%ct").text)
        attempt.produced(layout.source / "CMakeLists.txt")
        for repository in repositories:
            attempt.produced(layout.source / repository.path)
        if self.spec.toolchain:
            attempt.produced(layout.source / OPS_FOLDER / ".git")

    def _prefetch_clones(self, attempt: Attempt, listing: Listing) -> dict[str, str]:
        """What the compile would clone by itself: its commit, by address."""
        name, mirrors = self.release.nested_recipe, self.build.git_mirrors(attempt.note)
        text = next(tree.contents({name: listing[name]}))[1].decode(errors="replace") if name in listing else ""
        found = re.findall(r"GIT_REPOSITORY\s+(https://[\w./-]+)\s+GIT_TAG\s+(\w[\w./-]*)\s", text)
        return {url: mirrors.offer_tag(url, tag) for url, tag in found}

    def _still_patched(self, listing: Listing) -> frozenset[str]:
        """Patched files whose original is unchanged. Left alone, they will need no recompiling."""
        try:
            before, patched = load_listing(self.layout, "source"), load_listing(self.layout, "patch")
        except XpubuildError:
            return frozenset()
        written = source_tree(self.layout).versions()
        return frozenset(
            name
            for name, entry in patched.items()
            if entry != before.get(name) and before.get(name) == listing.get(name) and name in written
        )

    def _list(self, attempt: Attempt, origin: Origin, pin: Pin) -> tuple[Listing, list[Repository]]:
        if origin.kind == "folder":
            return list_plain_folder(Path(origin.location), self.layout), []
        if origin.kind in ("archive", "distro"):
            return tree.list_folder(self._unpack(attempt, origin)), []
        mirrors, url, commit = self.build.git_mirrors(attempt.note), origin.location, pin.commits.get("", "")
        if origin.kind == "builtin":
            from xpubuild.host.builtin import sample_repositories

            url = str(sample_repositories(self.layout.cache) / origin.location)
        checkout = None if is_url(url) else Path(url)
        if self.options.develop and checkout:
            listing, repositories = self._list_in_place(attempt, checkout)
        else:
            top = Repository("", url, commit or mirrors.resolve(url, origin.ref))
            listing, repositories = fetch_recursively(
                mirrors, top, pin, checkout, origin_of(checkout) if checkout else ""
            )
        for name, edit in pin.edits.items():
            listing.pop(name, None)
            if edit.mode:
                listing[name] = stored_entry(self.layout, edit.mode, edit.content)
        return listing, repositories

    def _list_in_place(self, attempt: Attempt, checkout: Path) -> tuple[Listing, list[Repository]]:
        from xpubuild.host.checkout import read_checkout

        # Only those that are absent: one at another commit is the user's doing.
        states = git("-C", checkout, "submodule", "status").output.decode(errors="replace").splitlines()
        if absent := [line.split(" ", 1)[1] for line in states if line.startswith("-")]:
            rewrites = [f"url.{to}.insteadOf={prefix}" for prefix, to in self.options.mirrors.items()]
            settings = [word for setting in ("protocol.file.allow=always", *rewrites) for word in ("-c", setting)]
            git(*settings, "-C", checkout, "submodule", "update", "--init", "--recursive", "--jobs=8", "--", *absent)
        listing: Listing = {}
        repositories = []
        for path, commit in read_checkout(checkout, everything=True)[0].items():
            entries = tree.list_commit(checkout / path / ".git", commit)
            listing |= {f"{path}/{name}".lstrip("/"): entry for name, entry in entries.items()}
            repositories.append(Repository(path, origin_of(checkout / path), commit))
        return listing, repositories

    def _unpack(self, attempt: Attempt, origin: Origin) -> Path:
        from xpubuild.host.archive import unpack_tree

        folder = self.layout.workdir / "unpacked"
        if origin.kind == "distro" and (package := self.spec.distro.source_package):
            distro_source.unpack(self.build, attempt, package.name, folder)
            remove(folder / ".pc")
            return folder
        archive = Path(origin.location)
        if is_url(origin.location):
            from xpubuild.host.download import Download

            download = Download(
                origin.location, self.build.mirror(origin.location), self.build.resolved.source.identity
            )
            archive = self.build.downloader(attempt).fetch(download)
        return unpack_tree(archive, folder)

    def _list_ops(self, attempt: Attempt, listing: Listing) -> tuple[Listing, Repository]:
        origin, pin = self.spec.ops, self.build.resolved.ops
        if origin is None:
            if OPS_PIN not in listing:
                raise XpubuildError(
                    f"The source has no {OPS_PIN}, so it has no XPU support.", "Choose PyTorch 2.4 or later."
                )
            ref = next(tree.contents({OPS_PIN: listing[OPS_PIN]}))[1].decode(errors="replace").strip()
            own = Path(self.spec.source.location, OPS_FOLDER)
            if self.options.develop:
                self._update_own_ops(attempt, own, ref)
            # The user's own clone counts, edits and all, if configure would leave it where it is.
            if self.options.develop or (pin and pin.identity == ref):
                origin = Origin("checkout", str(own))
            else:
                origin, pin = self._pinned_ops(ref), None
        ops_listing, repositories = self._list(attempt, origin, pin or Pin(identity=""))
        return ops_listing, repositories[0]

    def _pinned_ops(self, ref: str) -> Origin:
        """The sample's ops lie beside it, as its submodules do. A copy that has none takes the built-in ones."""
        from xpubuild.host.builtin import sample_repositories

        source = self.spec.source
        url = joined_url(source.location, self.release.ops_url)
        if is_url(self.release.ops_url) or (source.kind in ("git", "checkout") and (is_url(url) or os.path.isdir(url))):
            return Origin("git", url, ref)
        return Origin("git", str(sample_repositories(self.layout.cache) / "ops"), ref)

    def _update_own_ops(self, attempt: Attempt, folder: Path, ref: str) -> None:
        """What configure would do in the user's tree, but from our mirror."""
        url, mirrors = self._pinned_ops(ref).location, self.build.git_mirrors(attempt.note)
        if not (folder / ".git").exists():
            git("init", "--quiet", folder)
            git("-C", folder, "remote", "add", "origin", url)
        if try_git("-C", folder, "cat-file", "-e", f"{ref}^{{commit}}").code:
            commit = mirrors.resolve(url, ref)
            mirror = mirrors.fetch(url, commit)
            git("-C", folder, "fetch", "--quiet", "--update-shallow", "--", mirror, f"refs/pins/{commit}")
            ref = commit
        git("-C", folder, "checkout", "--quiet", ref, "--")
