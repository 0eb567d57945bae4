"""Files in the workdir's source that the source does not have: by-products of the build, and the user's own."""

import json
import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from xpubuild.files import remove, write_atomically
from xpubuild.host.git import WITHOUT_USER_SETTINGS, git, try_git
from xpubuild.host.tree import files_in
from xpubuild.sources.displacing import save_files
from xpubuild.sources.workdir_tree import source_tree
from xpubuild.spec.places import OPS_FOLDER, Layout

_CODE_SUFFIXES = (
    *(".c", ".cc", ".cl", ".cpp", ".cu", ".cuh", ".h", ".hh", ".hpp", ".inc", ".inl"),
    *(".py", ".pyi", ".cmake", ".in", ".jinja", ".yaml", "CMakeLists.txt"),
)


def installed_files(layout: Layout) -> set[str]:
    """What CMake says that it installed into the source."""
    manifest = layout.build / "install_manifest.txt"
    if not manifest.is_file():
        return set()
    paths = map(Path, manifest.read_text(errors="replace").splitlines())
    return {path.relative_to(layout.source).as_posix() for path in paths if path.is_relative_to(layout.source)}


def is_build_unfinished(layout: Layout) -> bool:
    """Whether one of the build's commands is running or was killed, so that nobody knows what it wrote."""
    return _unfinished_mark(layout).exists()


@contextmanager
def recording_by_products(layout: Layout) -> Iterator[None]:
    """The files that appear during the block are taken for the build's, unless they look like the user's code."""
    strangers = _strangers(layout)
    by_products = _by_products_among(layout, strangers)
    _write_by_products(layout, by_products)
    write_atomically(_unfinished_mark(layout), json.dumps(sorted(strangers - by_products)))
    try:
        yield
    finally:
        _write_by_products(layout, _by_products(layout))
        remove(_unfinished_mark(layout))


def record_as_by_products(layout: Layout, names: Collection[str]) -> None:
    if names:
        _write_by_products(layout, _by_products(layout) | set(names))


def begin_by_products(layout: Layout) -> None:
    """For a tree in which nothing has been built."""
    if not layout.build.exists() and _read_by_products(layout) is None:
        _write_by_products(layout, set())


def users_new_code(layout: Layout) -> list[str]:
    """The user's new files that a build may pick up. A script at the top, or in test/, is not among them."""
    # A third of PyTorch's files are tests, and every build comes here.
    strangers = _unlisted(layout, skip=[layout.source / "test"])
    return sorted(_code_among(layout, strangers - _by_products_among(layout, strangers)))


def _code_among(layout: Layout, names: set[str]) -> set[str]:
    code = set(filter(_may_be_built, names))
    if not code:
        return code
    # The user may have run the build's commands by hand.
    return code - installed_files(layout) - _ignored(layout, code)


def _unlike_by_products(layout: Layout, names: set[str]) -> set[str]:
    """PyTorch's .gitignore names all that its build writes, outside its submodules. Debian's tree has none."""
    if not (layout.source / ".gitignore").is_file():
        return set()
    own = {name for name in names if not name.startswith("third_party/") or name.startswith(f"{OPS_FOLDER}/")}
    return _code_among(layout, own)


def _may_be_built(name: str) -> bool:
    return "/" in name and not name.startswith("test/") and name.endswith(_CODE_SUFFIXES)


def clear_by_products(layout: Layout) -> None:
    """Leaves the user's own files. One that may be either's is saved first. Call it while the build tree exists."""
    tree = source_tree(layout)
    if not tree.written_names():
        return
    doubtful = doubtful_by_products(layout)
    if doubtful:
        save_files(layout, doubtful, "clean")
    installed = installed_files(layout) & _strangers(layout)
    for name in _by_products(layout) | installed | _bytecode(layout):
        tree.delete(name)
    _write_by_products(layout, set())


def doubtful_by_products(layout: Layout) -> set[str]:
    """Those that the user may have made while a build ran."""
    return _by_products(layout) & not_made_by_builds(layout)


def not_made_by_builds(layout: Layout) -> set[str]:
    """The strangers that may be the user's. A build's own are installed, or came during it and are ignored by git."""
    return _strangers(layout) - installed_files(layout) - _ignored(layout, _by_products(layout))


def _by_products(layout: Layout) -> set[str]:
    return _by_products_among(layout, _strangers(layout))


def _by_products_among(layout: Layout, strangers: set[str]) -> set[str]:
    recorded, users = _read_by_products(layout), _read_names(_unfinished_mark(layout))
    if recorded is None:
        return strangers
    if users is None:
        return strangers & recorded
    return strangers - users - _unlike_by_products(layout, strangers - users - recorded)


def _unlisted(layout: Layout, skip: Collection[Path] = ()) -> set[str]:
    written = source_tree(layout).written_names()
    return {name for name in files_in(layout.source, skip=[layout.build, *skip]) if name not in written}


def _strangers(layout: Layout) -> set[str]:
    return {name for name in _unlisted(layout) if not name.endswith(".pyc")}


def _bytecode(layout: Layout) -> set[str]:
    return {name for name in _unlisted(layout) if name.endswith(".pyc")}


def _ignored(layout: Layout, names: Collection[str]) -> set[str]:
    # PyTorch ignores the whole of the ops, so there only the ops' own rules count.
    prefix = f"{OPS_FOLDER}/"
    in_ops = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    others = [name for name in names if not name.startswith(prefix)]
    ignored = _ignored_in(layout.source, others)
    return ignored | {prefix + name for name in _ignored_in(layout.source / OPS_FOLDER, in_ops)}


def _ignored_in(folder: Path, names: list[str]) -> set[str]:
    if not names:
        return set()
    # A tarball has .gitignore files, but no repository.
    with tempfile.TemporaryDirectory() as repository:
        git("init", "--quiet", "--bare", "--template=", repository, env=WITHOUT_USER_SETTINGS)
        where = ("-C", folder, "--git-dir", repository, "--work-tree", folder)
        request = os.fsencode("\0".join(f"./{name}" for name in names))
        answer = try_git(*where, "check-ignore", "-z", "--stdin", env=WITHOUT_USER_SETTINGS, stdin=request)
    return {name.removeprefix("./") for name in os.fsdecode(answer.output).split("\0") if name}


def _unfinished_mark(layout: Layout) -> Path:
    """It lists the strangers that were the user's when the command began."""
    return layout.state / "building-in-source.json"


def _read_by_products(layout: Layout) -> set[str] | None:
    """None in the workdir of an earlier release."""
    return _read_names(layout.state / "by-products.json")


def _read_names(file: Path) -> set[str] | None:
    try:
        return set(json.loads(file.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None


def _write_by_products(layout: Layout, names: set[str]) -> None:
    write_atomically(layout.state / "by-products.json", json.dumps(sorted(names)))
