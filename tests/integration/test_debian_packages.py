"""The real apt against a small signed repository on loopback."""

import base64
import os
import shutil
from pathlib import Path

import pytest
from faulty_server import FaultyServer, File, Proxy
from harness import free_port, require, script, sh

from xpubuild.cache.identity import offline_compiler
from xpubuild.errors import XpubuildError
from xpubuild.files import sha256_of
from xpubuild.provision.debian_packages import archive_address, offered_packages, unpack_program
from xpubuild.system.machine import Machine

LIBRARIES = "usr/lib/x86_64-linux-gnu"


class System(Machine):
    """This host, but with apt's settings, sources and state in a directory of the test's."""

    def __init__(self, directory):
        self.directory = directory
        self.commands = []
        for name in ("etc/apt/apt.conf.d", "etc/apt/sources.list.d", "var/lib/apt/lists", "var/cache/apt"):
            (directory / name).mkdir(parents=True)
        (directory / "status").touch()
        (directory / "apt.conf").write_text(f'Dir "{directory}/";\nDir::State::status "{directory}/status";\n')

    def set(self, settings):
        (self.directory / "etc/apt/apt.conf.d/50local").write_text(settings)

    def use_sources(self, *sources):
        (self.directory / "etc/apt/sources.list").write_text("".join(f"deb {source}\n" for source in sources))

    def environment(self):
        return {"PATH": os.environ["PATH"], "APT_CONFIG": str(self.directory / "apt.conf")}

    def enter(self, argv, cwd=None):
        self.commands.append(" ".join(argv))
        return super().enter(argv, cwd)


@pytest.fixture
def system(tmp_path):
    require("apt-get")
    return System(tmp_path / "system")


def package(tree, name, architecture="amd64"):
    fields = f"Package: {name}\nVersion: 1:2.0-1\nArchitecture: {architecture}\nSection: devel\nPriority: optional\n"
    script(tree / "DEBIAN/control", fields + "Maintainer: xpubuild\nDescription: A mock\n Package: none\n")
    sh("dpkg-deb", "--root-owner-group", "-Znone", "--build", tree, f"{tree}.deb")
    return Path(f"{tree}.deb")


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The suite forky, signed with right.gpg and not with wrong.gpg."""
    require("reprepro", "gpg", "dpkg-deb")
    top = tmp_path_factory.mktemp("debian")
    (top / "gnupg").mkdir(mode=0o700)
    env = {**os.environ, "GNUPGHOME": str(top / "gnupg")}
    try:
        for key in ("right", "wrong"):
            sh("gpg", "--batch", "--passphrase", "", "--quick-generate-key", key, "ed25519", "sign", "never", env=env)
            sh("gpg", "--batch", "--output", top / f"{key}.gpg", "--export", key, env=env)
        fields = "Codename: forky\nArchitectures: arm64 amd64\nComponents: main\nSignWith: right\n"
        script(top / "conf/distributions", fields)
        for name, architecture in [("tool", "amd64"), ("tool", "arm64"), ("libstdc++6", "amd64"), ("other", "arm64")]:
            file = package(top / "trees" / architecture / name, name, architecture)
            sh("reprepro", "--basedir", top, "includedeb", "forky", file, env=env)
    finally:
        sh("gpgconf", "--kill", "all", env=env)
    return top


@pytest.fixture
def server(repository):
    with FaultyServer() as server:
        for path in (repository / "dists").rglob("*"):
            if path.is_file():
                server.add(str(path.relative_to(repository)), File(path.read_bytes()))
        yield server


@pytest.fixture
def offered(system, server, repository, tmp_path):
    def ask(*names, key="right", archive=f"{server.address}/"):
        return offered_packages(system, archive, "forky", str(repository / f"{key}.gpg"), names, tmp_path / "scratch")

    return ask


def refusal(ask, *names, **options):
    with pytest.raises(XpubuildError) as caught:
        ask(*names, **options)
    assert "`debian` key of [mirrors]" in caught.value.fix
    return caught.value


def remove_signatures(server):
    del server.files["/dists/forky/InRelease"], server.files["/dists/forky/Release.gpg"]


def test_a_signed_index_gives_its_amd64_entries_in_the_order_asked(offered, repository):
    tool, library = offered("tool", "libstdc++6")
    assert (tool.name, tool.version, tool.filename) == ("tool", "1:2.0-1", "pool/main/t/tool/tool_2.0-1_amd64.deb")
    assert tool.sha256 == sha256_of(repository / tool.filename)
    assert (library.name, library.sha256) == ("libstdc++6", sha256_of(repository / library.filename))


def test_a_local_directory_serves_as_the_archive(offered, repository):
    assert offered("tool", archive=f"{repository.as_uri()}/") == offered("tool")


def test_another_key_is_refused_even_after_a_good_run(offered):
    offered("tool")
    assert "debian-archive-keyring" in refusal(offered, "tool", key="wrong").fix


@pytest.mark.parametrize("prefix", ["", "Binary::apt-get::"])
def test_an_unsigned_index_is_refused_even_where_the_system_allows_it(offered, server, system, prefix):
    system.set(f'{prefix}Acquire::AllowInsecureRepositories "true";\nAPT::Get::AllowUnauthenticated "true";\n')
    remove_signatures(server)
    assert "debian-archive-keyring" in refusal(offered, "tool").fix


def test_an_index_that_was_changed_after_signing_is_refused(offered, server):
    signed = server.files["/dists/forky/InRelease"].content
    server.add("dists/forky/InRelease", File(signed.replace(b"arm64 amd64", b"amd64 arm64")))
    assert "debian-archive-keyring" in refusal(offered, "tool").fix


def test_an_archive_that_is_down_is_not_taken_for_an_empty_one(offered, system):
    system.set('Acquire::Retries::Delay "false";\n')
    assert "could not fetch" in refusal(offered, "tool", archive=f"http://127.0.0.1:{free_port()}/").message


@pytest.mark.parametrize("names", [["absent"], ["tool", "absent"], ["tool", "other"], ["to.l"]])
def test_a_name_that_the_suite_lacks_is_an_error(offered, names):
    assert refusal(offered, *names).message.endswith(f"has no package {names[-1]}.")


def test_the_systems_proxy_applies_but_not_its_hooks_sources_or_pins(offered, system, tmp_path):
    system.use_sources(f"file:{tmp_path}/nowhere bookworm main")
    (system.directory / "etc/apt/preferences").write_text("Package: *\nPin: release n=forky\nPin-Priority: -1\n")
    with Proxy() as proxy:
        settings = f'Acquire::http::Proxy "{proxy.address}";\nAPT::Default-Release "bookworm";\n'
        for hook in ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"):
            settings += f'APT::Update::{hook} {{ "touch {system.directory}/{hook}"; }};\n'
        system.set(settings)
        before = set(system.directory.rglob("*"))
        assert offered("tool")[0].name == "tool"
    assert proxy.requests
    assert set(system.directory.rglob("*")) == before


def test_a_password_reaches_the_server_and_nothing_else(offered, server, system, tmp_path):
    archive = server.address.replace("://", "://user:s3cret%40%2F@") + "/"
    offered("tool", archive=archive)
    assert server.requests[0].headers["Authorization"] == f"Basic {base64.b64encode(b'user:s3cret@/').decode()}"
    missing = refusal(offered, "absent", archive=archive)
    unverified = refusal(offered, "tool", archive=archive, key="wrong")
    assert "s3cret" not in " ".join([missing.message, unverified.message, *system.commands])
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize(
    "sources",
    [
        ["http://127.0.0.1/ours bookworm main contrib"],
        ["cdrom:[Debian]/ bookworm main", "http://127.0.0.1/ours/ bookworm main"],
        ["http://127.0.0.1/a bookworm-security main", "http://127.0.0.1/ours bookworm main"],
        ["http://127.0.0.1/a bookworm contrib", "http://127.0.0.1/ours bookworm main"],
        [
            "http://127.0.0.1/a/debian bookworm main",
            "http://127.0.0.1/ours bookworm main",
            "http://127.0.0.1/ours bookworm-updates main",
        ],
        [
            "http://127.0.0.1/a stable main",
            "http://127.0.0.1/ours stable main",
            "http://127.0.0.1/ours stable-updates main",
        ],
    ],
)
def test_the_archive_is_found_among_other_sources_with_no_lists_fetched(system, sources):
    system.use_sources(*sources)
    assert archive_address(system, "bookworm") == "http://127.0.0.1/ours/"


def test_the_archives_address_keeps_its_password(system):
    system.use_sources("http://127.0.0.1/a bookworm main", "http://user:s3cret@127.0.0.1/debian bookworm main")
    assert archive_address(system, "bookworm") == "http://user:s3cret@127.0.0.1/debian/"


def test_a_mirror_list_gives_its_first_address(system, tmp_path):
    (tmp_path / "debian.list").write_text("# Ours\nhttp://127.0.0.1/ours\tpriority:1\nhttp://127.0.0.1/other\n")
    system.use_sources(f"mirror+file://{tmp_path}/debian.list bookworm main")
    assert archive_address(system, "bookworm") == "http://127.0.0.1/ours/"


@pytest.mark.parametrize("source", ["http://127.0.0.1/a stable main", "cdrom:[Debian]/ bookworm main", "malformed"])
def test_a_system_without_the_archive_is_told_to_name_a_mirror(system, source):
    system.use_sources(source)
    refusal(archive_address, system, "bookworm")


def answering_library(path, answer):
    path.parent.mkdir(parents=True, exist_ok=True)
    sh("gcc", "-shared", "-fPIC", "-xc", "-", "-o", path, input=f'const char *answer(void) {{ return "{answer}"; }}')


def program_packages(directory, answer):
    """Laid out as Debian's ocloc is. The program's own loader does not exist, so only the package's can run it."""
    require("gcc", "dpkg-deb")
    tool, libc = directory / "tool", directory / "libc6"
    answering_library(tool / LIBRARIES / "libocloc.so", answer)
    script(tool / "usr/share/doc/tool/README", "")
    (tool / "usr/bin").mkdir()
    main = 'char *answer(void);\nint main(int n, char **words) { printf("%s %s", answer(), words[1]); return n; }'
    link = [f"-L{tool / LIBRARIES}", "-locloc", "-Wl,--dynamic-linker=/nonexistent"]
    sh("gcc", "-include", "stdio.h", "-xc", "-", "-o", tool / "usr/bin/ocloc-26.1.1", *link, input=main)
    (libc / LIBRARIES).mkdir(parents=True)
    for name in ("ld-linux-x86-64.so.2", "libc.so.6"):
        shutil.copy(Path("/", LIBRARIES, name), libc / LIBRARIES)
    return [package(tool, "tool"), package(libc, "libc6")]


def test_the_program_runs_after_a_move_through_a_link_and_with_its_own_libraries(tmp_path):
    unpack_program(Machine(), program_packages(tmp_path, "own"), tmp_path / "partial", "ocloc")
    directory = (tmp_path / "partial").rename(tmp_path / "it's moved")
    (tmp_path / "link").symlink_to(directory / "bin/ocloc")
    answering_library(tmp_path / "callers/libocloc.so", "the caller's")
    env = {"PATH": "/nonexistent", "LD_LIBRARY_PATH": str(tmp_path / "callers")}
    done = sh(tmp_path / "link", "two words", "more", env=env, check=False)
    assert (done.stdout, done.returncode) == ("own two words", 3)
    assert not (directory / "usr/share").exists()


def test_the_libraries_behind_the_script_decide_the_cache_key(tmp_path):
    def identity(name, files):
        unpack_program(Machine(), files, tmp_path / name, "ocloc")
        return offline_compiler(Machine(), tmp_path / name / "bin/ocloc", {}).identity

    old, new = program_packages(tmp_path / "old", "old"), program_packages(tmp_path / "new", "new")
    assert identity("here", old) == identity("there", old) != identity("updated", new)


def test_packages_that_are_broken_or_lack_the_program_are_errors(tmp_path):
    require("dpkg-deb")
    with pytest.raises(XpubuildError, match="Cannot unpack"):
        unpack_program(Machine(), [script(tmp_path / "broken.deb", "text")], tmp_path / "a", "ocloc")
    with pytest.raises(XpubuildError, match="no program ocloc"):
        unpack_program(Machine(), [package(tmp_path / "empty", "empty")], tmp_path / "b", "ocloc")
