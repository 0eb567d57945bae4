"""What apt, dnf and zypper each call the same few operations."""

import configparser
import io
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from typing import Literal

from xpubuild.errors import XpubuildError
from xpubuild.files import sha256_of
from xpubuild.host.machine import Machine
from xpubuild.spec.model import Repository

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

    def versions(self, machine: Machine, names: Collection[str] | None = None) -> dict[str, str]:
        rows = re.findall(r"(?m)^(\S+) (\S+) installed$", machine.capture(self.listing).text)
        return {name: version for name, version in sorted(rows) if names is None or name in names}

    def described(self, machine: Machine, names: Collection[str]) -> dict[str, dict[str, str]]:
        """Each installed one's version, and a SHA-256 that covers its files: the package itself is long gone."""
        versions = self.versions(machine, names)
        if self.kind == "rpm":
            rows = machine.capture(["rpm", "--query", "--all", "--queryformat", r"%{NAME} %{SHA256HEADER}\n"]).text
            digests = dict(re.findall(r"(?m)^(\S+) ([0-9a-f]{64})$", rows))
        else:
            info = machine.path(Path("/var/lib/dpkg/info"))
            lists = {
                name: info / f"{name}{arch}.md5sums"
                for name in versions
                for arch in ("", ":amd64")
                if (info / f"{name}{arch}.md5sums").exists()
            }
            digests = {name: sha256_of(path) for name, path in lists.items()}
        return {name: {"version": version, "sha256": digests.get(name, "")} for name, version in versions.items()}

    def repository_file(self, repository: Repository) -> PurePosixPath:
        return PurePosixPath(self.repositories, repository.name + (".list" if self.kind == "apt" else ".repo"))

    def key_file(self, repository: Repository) -> PurePosixPath:
        if self.kind == "apt":
            return PurePosixPath(f"/usr/share/keyrings/{repository.key}.gpg")
        return PurePosixPath(f"/etc/pki/rpm-gpg/RPM-GPG-KEY-{repository.key}")

    def refresh_only(self, repository: Repository, sections: Sequence[str]) -> tuple[str, ...]:
        """Fails if this repository's signature is wrong, whatever state the others are in."""
        if self.kind == "apt":
            options = ("APT::Get::List-Cleanup=0", "APT::Update::Error-Mode=any")
            return (*self.program, *apt_options(*only_from(self.repository_file(repository)), *options), "update")
        if self.program[0] == "zypper":
            return (*self.program, "refresh", *sections)
        strict = "--setopt=*.skip_if_unavailable=False"
        return (*self.program, "makecache", "--assumeyes", "--refresh", strict, f"--repo={','.join(sections)}")

    def has_candidate(self, simulation: str) -> bool:
        unknown = (
            "Unable to locate package|no installation candidate|No match "
            "for argument|No provider of|not found in package"
        )
        return not re.search(unknown, simulation)

    def touched(self, simulation: str, names: set[str]) -> set[str]:
        lines = re.findall(self.transaction, simulation)
        words = {re.sub(r"(\.x86_64|\.noarch|:amd64)$", "", word) for line in lines for word in line.split()}
        return words & names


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


def apt_source(repository: Repository, url: str, key: PurePosixPath) -> str:
    return f"deb [arch=amd64 signed-by={key}] {url} {repository.suite} {repository.component}\n"


def rpm_source(
    repository: Repository, published: str | None, key: PurePosixPath, mirror: Callable[[str], str]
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
