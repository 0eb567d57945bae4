"""Makes the sandbox's root file system."""

from pathlib import Path

from xpubuild.config.places import is_url
from xpubuild.config.schema import Bootstrap
from xpubuild.engine.stage import Attempt, Step
from xpubuild.environment.build import Build
from xpubuild.environment.fetcher import DEBIAN
from xpubuild.environment.runner import Runner
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, short_digest, write_atomically
from xpubuild.system import locks

_ORIGIN = "etc/xpubuild-root"
# We write into these, so a link among them could lead out of the root.
_WRITTEN_DIRECTORIES = ("etc", "etc/apt", "etc/apt/apt.conf.d", "etc/dpkg", "etc/dpkg/dpkg.cfg.d")


def root_steps(runner: Runner) -> list[Step]:
    """Empty if the workdir has the right root already."""
    build = runner.build
    origin = build.layout.root / _ORIGIN
    if origin.is_file() and origin.read_text() == build.system_name:
        return []
    tarball = build.options.sandbox_root
    if is_url(tarball):
        download = build.fetcher.download_of(tarball)
        archive = build.fetcher.downloader().path_of(download)
        return [build.fetcher.fetch_step("the root file system", [download]), _unpack_step(runner, archive)]
    if tarball:
        return [_unpack_step(runner, Path(tarball))]
    archive = archive_path(build)
    if archive.is_file():
        return [_unpack_step(runner, archive)]
    return [_bootstrap_step(runner, archive), _unpack_step(runner, archive)]


def archive_path(build: Build) -> Path:
    recipe = _recipe(build)
    return build.fetcher.store / "roots" / f"{recipe.suite}-{short_digest(recipe.mirror, recipe.components)}.tar"


def _recipe(build: Build) -> Bootstrap:
    recipe = build.spec.distro.sandbox
    assert recipe is not None, "a sandbox without a recipe or a tarball is refused"
    return recipe


def _bootstrap_step(runner: Runner, archive: Path) -> Step:
    recipe, fetcher = _recipe(runner.build), runner.build.fetcher
    partial = archive.with_suffix(".partial.tar")
    argv: list[object] = ["mmdebstrap", "--variant=apt", "--include=ca-certificates", f"--keyring={recipe.keyring}"]
    argv += ["--dpkgopt=force-unsafe-io", recipe.suite, partial]
    mirror = fetcher.registry(DEBIAN)
    if recipe.mirror:
        mirror = fetcher.mirror_url(recipe.mirror)
    servers: tuple[str, ...] = ()
    if mirror:
        argv.append(f"deb {mirror} {recipe.suite} {' '.join(recipe.components)}")
        servers = (mirror,)
    command = runner.command(*argv, where="host", doing=f"making a root file system of {recipe.suite}", servers=servers)

    def run(attempt: Attempt) -> None:
        with locks.lock_entry(archive, attempt.note):
            if not archive.is_file():
                remove(partial)
                command.run(attempt)
                partial.rename(archive)

    return command.with_action(run)


def _unpack_step(runner: Runner, archive: Path) -> Step:
    layout = runner.build.layout
    partial = layout.root.with_name("root.partial")
    # Only root may make device nodes, and bubblewrap brings its own.
    without_devices = ("--anchored", "--exclude=dev/*", "--exclude=./dev/*")
    tar = ("tar", "-x", "-f", archive, "-C", partial, *without_devices)
    command = runner.command(*tar, where="host", doing="unpacking the root file system")

    def run(attempt: Attempt) -> None:
        remove(layout.root)
        remove(partial)
        partial.mkdir()
        command.run(attempt)
        if not (partial / "etc").is_dir() or any((partial / name).is_symlink() for name in _WRITTEN_DIRECTORIES):
            raise XpubuildError(f"{archive} is not a root file system.", "Use `docker export`, not `docker save`.")
        _adapt(partial)
        write_atomically(partial / _ORIGIN, runner.build.system_name)
        (layout.cache / "sandbox-home").mkdir(parents=True, exist_ok=True)
        partial.rename(layout.root)

    return command.with_action(run)


def _adapt(root: Path) -> None:
    # These are the host's, bound over plain files.
    for name in ("etc/resolv.conf", "etc/hosts"):
        write_atomically(root / name, "")
    if (root / "etc/apt").is_dir():
        # An ordinary user's sandbox has no second user for apt to become.
        write_atomically(root / "etc/apt/apt.conf.d/90xpubuild", 'APT::Sandbox::User "root";\n')
        # dpkg would wait for the disk after each file, which takes minutes. A root can simply be made again.
        write_atomically(root / "etc/dpkg/dpkg.cfg.d/90xpubuild", "force-unsafe-io\n")
