"""What apt, dnf and zypper each call the same few operations."""

import configparser
import io
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from typing import Literal

from xpubuild.config.schema import PackageRepository
from xpubuild.errors import XpubuildError
from xpubuild.files import sha256_of
from xpubuild.system.machine import Machine

PLAIN_OUTPUT = {"LC_ALL": "C", "DEBIAN_FRONTEND": "noninteractive"}
_RPM_LIST = ("rpm", "--query", "--all", "--queryformat", r"%{NAME} %{VERSION}-%{RELEASE} installed\n")
_APT = ("apt-get", "-o", "DPkg::Lock::Timeout=600", "-o", "Acquire::Retries=3")


@dataclass(frozen=True)
class Manager:
    kind: Literal["apt", "rpm"]
    program: tuple[str, ...]
    listing: tuple[str, ...]
    refresh: tuple[str, ...]
    # Recommended packages would bring in the kernel module.
    install: tuple[str, ...]
    simulate: tuple[str, ...]
    repositories: str
    # The lines of a simulation that list what would be installed, replaced or removed.
    transaction: str
    # Exit codes that are no failure: zypper reports a skipped repository or a needed reboot so.
    fine: tuple[int, ...] = (0,)

    def installed(self, machine: Machine) -> set[str]:
        return set(self.versions(machine))

    def versions(self, machine: Machine) -> dict[str, str]:
        # While another installation runs, dpkg gives whole packages the states triggers-pending and triggers-awaited.
        listing = machine.capture(self.listing).text
        return dict(sorted(re.findall(r"(?m)^(\S+) (\S+) (?:installed|triggers-\w+)$", listing)))

    def described(self, machine: Machine, names: Collection[str]) -> dict[str, tuple[str, str]]:
        """Each installed one's version, and a SHA-256 that covers its files: the package itself is long gone."""
        versions = {name: version for name, version in self.versions(machine).items() if name in names}
        if self.kind == "rpm":
            digests = _rpm_digests(machine)
        else:
            digests = {name: _dpkg_digest(machine, name) for name in versions}
        return {name: (version, digests.get(name, "")) for name, version in versions.items()}

    def progress(self, output: str) -> tuple[int, int]:
        """How many of its operations a running installation has done, and of how many. (0, 0) if it has not said."""
        if self.kind == "apt":
            return _apt_progress(output)
        # dnf ends a line with "3/45", and zypper begins one with "(3/45)".
        counts = re.findall(r"(?m)(?:^\(|\s) *(\d+)/(\d+)(?:\)| *$)", output)
        if not counts:
            return 0, 0
        return int(counts[-1][0]), int(counts[-1][1])

    def repository_file(self, repository: PackageRepository) -> PurePosixPath:
        suffix = {"apt": ".list", "rpm": ".repo"}[self.kind]
        return PurePosixPath(self.repositories, repository.name + suffix)

    def key_file(self, repository: PackageRepository) -> PurePosixPath:
        if self.kind == "apt":
            return PurePosixPath(f"/usr/share/keyrings/{repository.key}.gpg")
        return PurePosixPath(f"/etc/pki/rpm-gpg/RPM-GPG-KEY-{repository.key}")

    def refresh_only(self, repository: PackageRepository, sections: Sequence[str]) -> tuple[str, ...]:
        """Fails if this repository's signature is wrong, whatever state the others are in."""
        if self.kind == "apt":
            options = ("APT::Get::List-Cleanup=0", "APT::Update::Error-Mode=any")
            return (*self.program, *apt_options(*only_from(self.repository_file(repository)), *options), "update")
        if self.program[0] == "zypper":
            return (*self.program, "refresh", *sections)
        strict = "--setopt=*.skip_if_unavailable=False"
        return (*self.program, "makecache", "--assumeyes", "--refresh", strict, f"--repo={','.join(sections)}")

    def has_candidate(self, name: str, simulation: str) -> bool:
        """Whether a simulated installation of `name` lists it. apt takes a virtual name for its provider,
        which would never count as installed."""
        return bool(self.touched(simulation, {name}))

    def touched(self, simulation: str, names: set[str]) -> set[str]:
        words = " ".join(re.findall(self.transaction, simulation)).split()
        return names & {re.sub(r"(\.x86_64|\.noarch|:amd64)$", "", word) for word in words}


def _rpm_digests(machine: Machine) -> dict[str, str]:
    rows = machine.capture(["rpm", "--query", "--all", "--queryformat", r"%{NAME} %{SHA256HEADER}\n"]).text
    return dict(re.findall(r"(?m)^(\S+) ([0-9a-f]{64})$", rows))


def _dpkg_digest(machine: Machine, name: str) -> str:
    """Empty for a package that has no files of its own."""
    for stem in (f"{name}:amd64", name):
        checksums = machine.path(Path(f"/var/lib/dpkg/info/{stem}.md5sums"))
        if checksums.exists() and checksums.stat().st_size:
            return sha256_of(checksums)
    return ""


def _apt_progress(output: str) -> tuple[int, int]:
    """Each package is fetched, unpacked and set up."""
    counts = re.search(r"(\d+) upgraded, (\d+) newly installed", output)
    if counts is None:
        return 0, 0
    packages = int(counts[1]) + int(counts[2])
    fetched, unpacked, set_up = (output.count(f"\n{start}") for start in ("Get:", "Unpacking ", "Setting up "))
    if unpacked:
        fetched = packages  # Some may have been in apt's cache.
    return min(fetched + unpacked + set_up, 3 * packages), 3 * packages


MANAGERS = {
    "apt": Manager(
        "apt",
        _APT,
        ("dpkg-query", "--show", "--showformat", r"${Package} ${Version} ${db:Status-Status}\n"),
        ("update",),
        ("install", "--yes", "--no-install-recommends", "--no-remove"),
        ("install", "--simulate", "--no-install-recommends"),
        "/etc/apt/sources.list.d",
        r"(?m)^(?:Inst|Remv) (\S+)",
    ),
    "dnf": Manager(
        "rpm",
        ("dnf",),
        _RPM_LIST,
        ("makecache", "--assumeyes"),
        # EPEL has packages that conflict with Intel's.
        ("install", "--assumeyes", "--setopt=install_weak_deps=False", "--disablerepo=epel*"),
        ("install", "--assumeno", "--setopt=install_weak_deps=False", "--disablerepo=epel*"),
        "/etc/yum.repos.d",
        r"(?m)^ +(?:replacing +)?(\S+)",
    ),
    "zypper": Manager(
        "rpm",
        ("zypper", "--non-interactive"),
        _RPM_LIST,
        ("refresh",),
        ("install", "--auto-agree-with-licenses", "--no-recommends"),
        ("install", "--auto-agree-with-licenses", "--no-recommends", "--dry-run"),
        "/etc/zypp/repos.d",
        r"(?m)^ {2}(\S.*)",
        (0, 102, 103, 106),
    ),
}


def apt_options(*options: str) -> list[str]:
    return [word for option in options for word in ("-o", option)]


def only_from(source_list: PurePath) -> tuple[str, ...]:
    return f"Dir::Etc::sourcelist={source_list}", "Dir::Etc::sourceparts=-"


def apt_source(repository: PackageRepository, url: str, key: PurePosixPath) -> str:
    return f"deb [arch=amd64 signed-by={key}] {url} {repository.suite} {repository.component}\n"


def rpm_source(
    repository: PackageRepository, published: str | None, key: PurePosixPath, mirror: Callable[[str], str]
) -> tuple[str, list[str]]:
    """A .repo file and its sections: Intel's own if there is one, but with the checked key and the mirrors."""
    parser = configparser.ConfigParser(interpolation=None)
    if published is None:
        ours = {"name": repository.name, "baseurl": repository.url, "enabled": "1", "repo_gpgcheck": "1"}
        parser[repository.name] = ours
    else:
        try:
            parser.read_string(published)
        except configparser.Error:
            parser.clear()
        if not parser.sections() or not all("baseurl" in parser[name] for name in parser.sections()):
            raise XpubuildError(f"{repository.url} is not a repository file.", "Check your proxy and [mirrors].")
    for name in parser.sections():
        parser[name].update(baseurl=mirror(parser[name]["baseurl"]), gpgcheck="1", gpgkey=f"file://{key}")
    text = io.StringIO()
    parser.write(text, space_around_delimiters=False)
    return text.getvalue(), parser.sections()
