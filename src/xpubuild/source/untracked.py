"""Files in the workdir's copy that the source does not have: generated ones, and the user's own."""

import os
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from xpubuild.config.layout import Layout
from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.source.backups import save_files
from xpubuild.source.build_tree import installed_files
from xpubuild.store import Stored, read_stored, write_stored
from xpubuild.vcs.git import WITHOUT_USER_SETTINGS, git, try_git
from xpubuild.vcs.tree import Tree, files_in

_CODE_SUFFIXES = (
    *(".c", ".cc", ".cl", ".cpp", ".cu", ".cuh", ".h", ".hh", ".hpp", ".inc", ".inl"),
    *(".py", ".pyi", ".cmake", ".in", ".jinja", ".yaml", "CMakeLists.txt"),
)
# What PyTorch's builds write into the source. Any other file that came during a build gets a backup.
_KNOWN_PRODUCT = re.compile(
    r"/generated/|\.egg-info/|^torchgen/packaged/|^tools/shared/|^torch/(bin|include|lib|share)/|/yaml/templates(/|$)"
    r"|/(version\.(py|h)|[A-Z]*Config\.h|\w+_generated\.h)$|^torch/.*\.(pyi|pyd|so)$"
)
_TESTS = ("test/", f"{OPS_DIRECTORY}/test/")


class Rewrite(msgspec.Struct, frozen=True):
    version: str
    changed_ns: int
    original: str = ""  # the source's own version, when the build first rewrote it


class Generated(Stored, kw_only=True):
    """What builds have written into the copy."""

    KIND = "generated"
    rewritten: dict[str, Rewrite] = {}  # files of the source
    created: set[str] = set()  # untracked files that came while a command ran
    unsure: set[str] = set()  # and those that were found after one was killed
    # While a command runs, or after it was killed: the untracked files that were there before it.
    before_command: set[str] | None = None


def read_generated(layout: Layout) -> Generated:
    return read_stored(layout.state / "generated.json", Generated) or Generated()


def write_generated(layout: Layout, generated: Generated) -> None:
    write_stored(layout.state / "generated.json", generated)


class Untracked:
    def __init__(self, layout: Layout, index: Tree) -> None:
        self._layout, self._index = layout, index

    @property
    def was_killed(self) -> bool:
        """Whether one of the build's commands did not come to its end, so that nobody knows what it wrote."""
        return read_generated(self._layout).before_command is not None

    @contextmanager
    def recording(self) -> Iterator[None]:
        """The files that appear during the block are taken for the build's, unless they look like the user's code."""
        before = self._names()
        generated = self._generated_among(before)
        generated.before_command = before
        write_generated(self._layout, generated)
        try:
            yield
        finally:
            generated = read_generated(self._layout)
            generated.created |= self._may_be_generated(self._names() - before)
            generated.before_command = None
            write_generated(self._layout, generated)

    def new_code(self) -> list[str]:
        """The user's new files that a build may pick up. A script at the top, or among the tests, is not one."""
        # A third of PyTorch's files are tests, and every build comes here.
        names = self._unlisted(skip=[self._layout.source / "test"])
        generated = self._generated_among(names)
        return sorted(self._code_among(names - generated.created - generated.unsure))

    def may_be_the_users(self) -> set[str]:
        """That git ignores a file proves nothing: it also ignores the user's models and editor settings."""
        names = self._names()
        created = {name for name in self._generated_among(names).created if _KNOWN_PRODUCT.search(name)}
        return names - installed_files(self._layout) - created

    def may_be_either(self) -> set[str]:
        generated = self._generated_among(self._names())
        return (generated.created | generated.unsure) & self.may_be_the_users()

    def clear_generated(self) -> None:
        """Leaves the user's own files. One that may be either's is saved first. Call it while the build tree exists."""
        if not self._index.written_names():
            return
        if either := self.may_be_either():
            save_files(self._layout, either, "clean")
        names = self._names()
        generated = self._generated_among(names)
        bytecode = self._unlisted() - names
        for name in generated.created | generated.unsure | (installed_files(self._layout) & names) | bytecode:
            self._index.delete(name)
        write_generated(self._layout, Generated(rewritten=generated.rewritten))

    def _generated_among(self, names: set[str]) -> Generated:
        generated = read_generated(self._layout)
        generated.created &= names
        generated.unsure &= names
        if generated.before_command is not None:
            generated.unsure |= self._may_be_generated(names - generated.before_command - generated.created)
        return generated

    def _may_be_generated(self, names: set[str]) -> set[str]:
        """PyTorch's .gitignore names all that its build writes, outside its submodules. Debian's tree has none."""
        if not (self._layout.source / ".gitignore").is_file():
            return names
        own = {name for name in names if not name.startswith("third_party/") or name.startswith(f"{OPS_DIRECTORY}/")}
        return names - self._code_among(own)

    def _code_among(self, names: set[str]) -> set[str]:
        code = {name for name in names if "/" in name and not name.startswith(_TESTS) and name.endswith(_CODE_SUFFIXES)}
        if not code:
            return code
        # The user may have run the build's commands by hand.
        return code - installed_files(self._layout) - self._ignored(code)

    def _unlisted(self, skip: Collection[Path] = ()) -> set[str]:
        written, layout = self._index.written_names(), self._layout
        return {name for name in files_in(layout.source, skip=[layout.build, *skip]) if name not in written}

    def _names(self) -> set[str]:
        return {name for name in self._unlisted() if not name.endswith(".pyc")}

    def _ignored(self, names: Collection[str]) -> set[str]:
        # PyTorch ignores the whole of the ops, so there only the ops' own rules count.
        prefix, source = f"{OPS_DIRECTORY}/", self._layout.source
        in_ops = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
        others = [name for name in names if not name.startswith(prefix)]
        return _ignored_in(source, others) | {prefix + name for name in _ignored_in(source / OPS_DIRECTORY, in_ops)}


def _ignored_in(directory: Path, names: list[str]) -> set[str]:
    if not names:
        return set()
    # A tarball has .gitignore files, but no repository.
    with tempfile.TemporaryDirectory() as repository:
        git("init", "--quiet", "--bare", "--template=", repository, env=WITHOUT_USER_SETTINGS)
        where = ("-C", directory, "--git-dir", repository, "--work-tree", directory)
        request = os.fsencode("\0".join(f"./{name}" for name in names))
        answer = try_git(*where, "check-ignore", "-z", "--stdin", env=WITHOUT_USER_SETTINGS, stdin=request)
    return {name.removeprefix("./") for name in os.fsdecode(answer.output).split("\0") if name}
