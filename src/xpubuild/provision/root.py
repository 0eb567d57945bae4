"""Makes the sandbox's root file system."""

from pathlib import Path

from xpubuild.buildenv.build import Build
from xpubuild.engine.stage import Attempt, Step
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, short_digest, write_atomically
from xpubuild.host import locks
from xpubuild.spec.places import is_url

_ORIGIN = "etc/xpubuild-root"


def root_steps(build: Build) -> list[Step]:
    root, tarball = build.layout.root, build.options.sandbox_root
    if (root / _ORIGIN).is_file() and (root / _ORIGIN).read_text() == build.system_name:
        return []
    steps = []
    archive = Path(tarball)
    if is_url(tarball):
        from xpubuild.host.download import Download

        download = Download(tarball, build.mirror(tarball))
        archive = build.downloader().path_of(download)
        steps.append(Step((), lambda attempt: build.downloader(attempt).fetch(download), (download.source,)))
    elif not tarball:
        archive, bootstrap = _bootstrap(build)
        steps += [] if archive.is_file() else [bootstrap]
    partial = root.with_name("root.partial")
    # Only root may make device nodes, and bubblewrap brings its own.
    unpack = build.command(
        "tar", "-x", "-f", archive, "-C", partial, "--anchored", "--exclude=dev/*", "--exclude=./dev/*", where="host"
    )

    def run(attempt: Attempt) -> None:
        remove(root)
        remove(partial)
        partial.mkdir()
        unpack.run(attempt)
        if (
            any((partial / name).is_symlink() for name in ("etc", "etc/apt", "etc/apt/apt.conf.d"))
            or not (partial / "etc").is_dir()
        ):
            raise XpubuildError(f"{archive} is not a root file system.", "Use `docker export`, not `docker save`.")
        # These are the host's, bound over plain files.
        for name in ("etc/resolv.conf", "etc/hosts"):
            write_atomically(partial / name, "")
        if (partial / "etc/apt").is_dir():
            # An ordinary user's sandbox has no second user for apt to become.
            write_atomically(partial / "etc/apt/apt.conf.d/90xpubuild", 'APT::Sandbox::User "root";\n')
        write_atomically(partial / _ORIGIN, build.system_name)
        (build.layout.cache / "sandbox-home").mkdir(parents=True, exist_ok=True)
        partial.rename(root)

    return [*steps, Step(unpack.shown, run)]


def archive_path(build: Build) -> Path:
    recipe = build.spec.distro.sandbox
    assert recipe is not None
    return build.store / "roots" / f"{recipe.suite}-{short_digest(recipe.mirror, recipe.components)}.tar"


def _bootstrap(build: Build) -> tuple[Path, Step]:
    recipe = build.spec.distro.sandbox
    assert recipe is not None
    mirror = build.mirror_url(recipe.mirror) if recipe.mirror else build.registry("debian")
    components = " ".join(recipe.components)
    source = [f"deb {mirror} {recipe.suite} {components}"] if mirror else []
    archive = archive_path(build)
    partial = archive.with_suffix(".partial.tar")
    options = ("--variant=apt", "--include=ca-certificates", f"--keyring={recipe.keyring}")
    command = build.command("mmdebstrap", *options, recipe.suite, partial, *source, where="host")

    def run(attempt: Attempt) -> None:
        with locks.holding(archive, attempt.note):
            if not archive.is_file():
                remove(partial)
                command.run(attempt)
                partial.rename(archive)

    return archive, Step(command.shown, run)
