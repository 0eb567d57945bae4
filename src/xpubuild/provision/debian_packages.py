"""Takes a program from another suite of Debian, without root and without changing the system."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec

from xpubuild.errors import XpubuildError
from xpubuild.files import remove, write_atomically
from xpubuild.redact import without_credentials
from xpubuild.system.machine import Machine
from xpubuild.system.process import must

_NAME_A_MIRROR = "name a full, current mirror of Debian with the `debian` key of [mirrors]"
_RELEASE_ALIASES = ("stable", "oldstable", "oldoldstable")
# Not cdrom:, tor+http: and the like, which only apt can read.
_DOWNLOADABLE = ("http:", "https:", "file:")
_MIRROR_LIST = "mirror+file:"

# apt reads this after the system's own settings, so proxies and certificates stay as they are.
_PRIVATE_SETTINGS = """\
#clear APT::Update;
#clear APT::Default-Release;
#clear APT::Architectures;
APT::Architecture "amd64";
APT::Update::Error-Mode "any";
Acquire::AllowInsecureRepositories "false";
Acquire::AllowWeakRepositories "false";
Acquire::Retries "3";
Dir::Cache "{directory}";
Dir::Cache::pkgcache "";
Dir::Cache::srcpkgcache "";
Dir::Etc::sourcelist "{directory}/archive.sources";
Dir::Etc::sourceparts "{directory}/empty";
Dir::Etc::preferences "{directory}/preferences";
Dir::Etc::preferencesparts "{directory}/empty";
Dir::State::lists "{directory}/lists";
Dir::State::status "{directory}/status";
Dir::State::extended_states "{directory}/extended_states";
"""

_SOURCE = """\
Types: deb
URIs: {archive}
Suites: {suite}
Components: main
Architectures: amd64
Targets: Packages
Signed-By: {keyring}
"""

_LIBRARIES = "usr/lib/x86_64-linux-gnu"
_UNUSED = ("etc", "usr/share", f"{_LIBRARIES}/gconv")

_SCRIPT = """\
#!/bin/sh
# The program needs a newer C library than the system's, and so the loader that belongs to that library.
unset LD_LIBRARY_PATH
script=$(command -p readlink -f -- "$0") || exit
top=${{script%/bin/*}}
exec "$top/lib/ld-linux-x86-64.so.2" --library-path "$top/lib" "$top"/{program} "$@"
"""


class DebianPackage(msgspec.Struct, frozen=True):
    name: str
    version: str
    filename: str  # as in the index: pool/main/...
    sha256: str


def archive_address(machine: Machine, suite: str) -> str:
    """Where this system's apt gets `suite` main from. It ends with a slash, and may hold a password."""
    archives = _configured_archives(machine)
    # Vendors also call their repositories "bookworm main" or "stable main", but have no suite of updates.
    for release in (suite, *_RELEASE_ALIASES):
        for address, releases in archives.items():
            if release in releases and f"{release}-updates" in releases:
                return address
    candidates = [address for address, releases in archives.items() if suite in releases]
    if not candidates:
        raise XpubuildError(
            f"apt has no source for {suite} main that files can be downloaded from.",
            f"Add one to apt's sources, or {_NAME_A_MIRROR}.",
        )
    for address in candidates:
        if address.endswith("/debian/"):
            return address
    return candidates[0]


def _configured_archives(machine: Machine) -> dict[str, set[str]]:
    """Each address in apt's sources, with the releases whose main component it is asked for."""
    # Without --no-release-info, apt leaves out the sources whose lists it has not fetched.
    columns = "$(RELEASE) $(REPO_URI)"
    only_main = ("Identifier: Packages", "Component: main")
    answer = machine.capture(["apt-get", "indextargets", "--no-release-info", "--format", columns, *only_main])
    if answer.code:
        raise XpubuildError(
            f"apt cannot read its sources:\n{without_credentials(answer.errors)}",
            f"Fix them, or {_NAME_A_MIRROR}.",
        )
    archives: dict[str, set[str]] = {}
    for line in answer.text.splitlines():
        release, _, address = line.partition(" ")
        if address.startswith(_MIRROR_LIST):
            address = _first_mirror(machine, Path(address.removeprefix(_MIRROR_LIST)))
        if address.startswith(_DOWNLOADABLE):
            archives.setdefault(address.rstrip("/") + "/", set()).add(release)
    return archives


def _first_mirror(machine: Machine, mirror_list: Path) -> str:
    """Debian's cloud images name a file of addresses in place of an address."""
    for line in machine.path(mirror_list).read_text().splitlines():
        if line.startswith(_DOWNLOADABLE):
            return line.split()[0]
    return ""


def offered_packages(
    machine: Machine, archive: str, suite: str, keyring: str, names: Sequence[str], scratch: Path
) -> list[DebianPackage]:
    """What the index of `suite` says of each name, once apt has checked its signature against `keyring`."""
    directory = scratch / "apt"
    # Lists from an earlier run could stand in for an index that apt has just refused.
    remove(directory)
    try:
        settings = _write_private_settings(directory, archive, suite, keyring)
        _fetch_index(machine, settings, archive, suite)
        offered = _read_entries(machine, settings, names)
    finally:
        remove(directory)
    missing = [name for name in names if name not in offered]
    if missing:
        raise XpubuildError(
            f"Debian's {suite} at {without_credentials(archive)} has no package {', '.join(missing)}.",
            f"If that mirror is partial or behind, {_NAME_A_MIRROR}. "
            "If Debian has dropped or renamed the package, update xpubuild.",
        )
    return [offered[name] for name in names]


def _write_private_settings(directory: Path, archive: str, suite: str, keyring: str) -> Path:
    (directory / "lists/partial").mkdir(parents=True)
    (directory / "empty").mkdir()
    (directory / "status").touch()
    # The address may hold a password, so the file is private before anything is in it.
    sources = directory / "archive.sources"
    sources.touch(mode=0o600)
    sources.write_text(_SOURCE.format(archive=archive, suite=suite, keyring=keyring))
    settings = directory / "apt.conf"
    write_atomically(settings, _PRIVATE_SETTINGS.format(directory=directory))
    return settings


def _fetch_index(machine: Machine, settings: Path, archive: str, suite: str) -> None:
    answer = machine.capture(["apt-get", "--config-file", str(settings), "update"])
    if answer.code:
        problem = f"apt could not fetch and verify the index of Debian's {suite} from {archive}:\n{answer.errors}"
        raise XpubuildError(
            without_credentials(problem),
            "If a key is unknown, debian-archive-keyring is outdated: upgrade that package. "
            f"Otherwise check the network and the clock, or {_NAME_A_MIRROR}.",
        )


def _read_entries(machine: Machine, settings: Path, names: Sequence[str]) -> dict[str, DebianPackage]:
    # The exit code tells nothing here: it is 0 as soon as one name is known.
    answer = machine.capture(["apt-cache", "--config-file", str(settings), "show", "--no-all-versions", *names])
    entries = {}
    for paragraph in answer.text.split("\n\n"):
        fields = dict(re.findall(r"(?m)^(\w+): (.*)$", paragraph))
        if "SHA256" in fields:
            name = fields["Package"]
            entries[name] = DebianPackage(name, fields["Version"], fields["Filename"], fields["SHA256"])
    return entries


def unpack_program(machine: Machine, files: Sequence[Path], directory: Path, name: str) -> None:
    """Makes `directory/bin/<name>` of packages that include libc6. The directory can be moved afterwards."""
    directory.mkdir(parents=True, exist_ok=True)
    for file in files:
        answer = machine.capture(["dpkg-deb", "--extract", str(file), str(directory)])
        must(answer, f"Cannot unpack {file}", "Check that the disk has room, and run this again.")
    for unused in _UNUSED:
        remove(directory / unused)
    # Beside bin/, which is also where the cache looks for the libraries that decide its keys.
    (directory / "lib").symlink_to(_LIBRARIES)
    program = _installed_program(directory, name).relative_to(directory)
    write_atomically(directory / "bin" / name, _SCRIPT.format(program=shlex.quote(str(program))), mode=0o755)


def _installed_program(directory: Path, name: str) -> Path:
    """Where the plain name is one of Debian's alternatives, only installing the package would make it."""
    for pattern in (name, f"{name}-[0-9]*"):
        for program in sorted(directory.glob(f"usr/bin/{pattern}")):
            if not program.is_symlink():
                return program
    raise XpubuildError(
        f"Debian's packages hold no program {name}.",
        f"Their layout has changed: update xpubuild, or put another {name} on PATH.",
    )
