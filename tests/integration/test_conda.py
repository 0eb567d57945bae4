"""Solving and installing conda packages: small ones made here, and Python from conda-forge."""

import base64
import hashlib
import io
import json
import os
import signal
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from faulty_server import Fault, FaultyServer, File, Proxy, make_certificate
from harness import conda_create, require, sh, wait_for

from xpubuild.errors import XpubuildError
from xpubuild.provision import conda_client
from xpubuild.system.download import Download, Downloader
from xpubuild.system.inherited import CERTIFICATES, PROXIES

PLACEHOLDER = "/opt/anaconda1anaconda2anaconda3"


class Channel:
    """A channel in a directory. Each package holds share/NAME.txt, which names its version and its prefix."""

    def __init__(self, directory):
        self.directory = directory
        self.url = directory.as_uri()
        self.records = {"linux-64": {}, "win-64": {}, "noarch": {}}

    def add(self, name, version, number=0, depends=(), subdir="linux-64", extra_files=None):
        build = f"h_{number}"
        record = {"name": name, "version": version, "build": build, "build_number": number}
        record |= {"depends": list(depends), "subdir": subdir}
        files = {f"share/{name}.txt": f"{version} in {PLACEHOLDER}".encode(), **(extra_files or {})}
        paths = []
        for path, content in files.items():
            entry = {"_path": path, "path_type": "hardlink", "size_in_bytes": len(content)}
            entry["sha256"] = hashlib.sha256(content).hexdigest()
            if PLACEHOLDER.encode() in content:
                entry |= {"prefix_placeholder": PLACEHOLDER, "file_mode": "text"}
            paths.append(entry)
        info = {
            "info/index.json": json.dumps(record).encode(),
            "info/paths.json": json.dumps({"paths_version": 1, "paths": paths}).encode(),
        }

        archive = self.directory / subdir / f"{name}-{version}-{build}.tar.bz2"
        write_archive(archive, info | files)
        self.records[subdir][archive.name] = {**record, "sha256": hashlib.sha256(archive.read_bytes()).hexdigest()}
        self.write_index()
        return archive

    def write_index(self):
        for subdir, records in self.records.items():
            (self.directory / subdir).mkdir(exist_ok=True)
            index = {"info": {"subdir": subdir}, "packages": records}
            (self.directory / subdir / "repodata.json").write_text(json.dumps(index))

    def serve(self, server):
        for file in self.directory.glob("*/*"):
            server.add(f"channel/{file.parent.name}/{file.name}", File(file.read_bytes()))
        return f"{server.address}/channel"


def write_archive(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:bz2") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


@pytest.fixture
def channel(tmp_path):
    channel = Channel(tmp_path / "a channel")
    channel.add("library", "1.9")
    channel.add("library", "1.10")
    channel.add("library", "1.10", number=1)
    channel.add("library", "2.0")
    channel.add("tool", "1.0", depends=["library <2", "__glibc >=2.17"])
    channel.add("tool", "1.1", depends=["__win"], subdir="win-64")
    return channel


@pytest.fixture
def no_network_settings(monkeypatch):
    for name in (*CERTIFICATES, *PROXIES, "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


def chosen(*arguments, **options):
    return [f"{each.name}={each.version}={each.build}" for each in conda_client.solve(*arguments, **options)]


def download(packages, directory):
    return Downloader(directory).fetch_all([Download(each.url, each.url, each.sha256) for each in packages])


def install(files, prefix):
    conda_client.install(files, prefix, prefix.parent / "unpacked", "linux-64", lambda done, total: None)


@pytest.mark.parametrize(
    ("specs", "platform", "expected"),
    [
        (["tool"], "linux-64", ["library=1.10=h_1", "tool=1.0=h_0"]),
        (["tool=1.0=h_0", "library=1.10=h_0"], "linux-64", ["library=1.10=h_0", "tool=1.0=h_0"]),
        (["library>=1.10"], "linux-64", ["library=2.0=h_0"]),
        (["tool"], "win-64", ["tool=1.1=h_0"]),
    ],
)
def test_solving_gives_the_newest_packages_that_fit(channel, specs, platform, expected):
    assert chosen(specs, channel.url, platform) == expected


def test_without_dependencies_each_spec_gives_its_newest_match(channel):
    assert chosen(["tool"], channel.url, "linux-64", with_dependencies=False) == ["tool=1.0=h_0"]
    assert chosen(["library=1"], channel.url, "linux-64", with_dependencies=False) == ["library=1.10=h_1"]


def test_without_dependencies_the_named_packages_still_fit_each_other(channel):
    fitting = chosen(["library", "tool"], channel.url, "linux-64", with_dependencies=False)
    assert fitting == ["library=1.10=h_1", "tool=1.0=h_0"]
    with pytest.raises(XpubuildError, match="fit each other"):
        conda_client.solve(["library=2", "tool"], channel.url, "linux-64", with_dependencies=False)


@pytest.mark.parametrize("with_dependencies", [True, False])
def test_a_missing_version_is_named(channel, with_dependencies):
    with pytest.raises(XpubuildError, match="library=3") as raised:
        conda_client.solve(["library=3"], channel.url, "linux-64", with_dependencies)
    assert "Check the versions" in raised.value.fix


def test_installing_needs_only_the_files(channel, tmp_path, monkeypatch):
    packages = conda_client.solve(["tool"], channel.url, "linux-64")
    files = download(packages, tmp_path / "downloads")
    channel.directory.rename(tmp_path / "gone")
    monkeypatch.setenv("HOME", os.devnull)
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "gone"))
    prefix, steps = tmp_path / "a prefix", []
    with Proxy() as proxy:
        proxy.authorization = "nobody has this"
        monkeypatch.setenv("ALL_PROXY", proxy.address)
        conda_client.install(files, prefix, tmp_path / "unpacked", "linux-64", lambda *step: steps.append(step))

    assert proxy.requests == []
    assert steps[-1] == (2, 2)
    assert (prefix / "share/library.txt").read_text() == f"1.10 in {prefix}"
    for package in packages:
        record = json.loads((prefix / f"conda-meta/{package.name}-{package.version}-{package.build}.json").read_text())
        for field in ("name", "version", "build", "sha256"):
            assert record[field] == getattr(package, field)


def test_a_file_that_is_no_package_is_named(tmp_path):
    broken = tmp_path / "broken-1-0.conda"
    broken.write_text("<html>")
    with pytest.raises(XpubuildError, match=r"broken-1-0\.conda is not a conda package") as raised:
        install([broken], tmp_path / "prefix")
    assert "Delete that file" in raised.value.fix


def test_a_change_in_one_prefix_does_not_reach_the_next(channel, tmp_path):
    archive = channel.add("data", "1", extra_files={"share/linked": b"right"})
    install([archive], tmp_path / "first")
    (tmp_path / "first/share/linked").write_bytes(b"wrong")
    install([archive], tmp_path / "second")
    assert (tmp_path / "second/share/linked").read_bytes() == b"right"


def test_builds_share_the_unpacked_directory_even_after_a_kill(channel, tmp_path):
    many = {f"share/many/{number}": str(number).encode() for number in range(3000)}
    archive = channel.add("large", "1", extra_files=many)
    unpacked = tmp_path / "unpacked"
    with ThreadPoolExecutor() as pool:
        killed = pool.submit(install, [archive], tmp_path / "killed")
        wait_for(lambda: any(unpacked.glob("*/share/many/0")))
        for child in psutil.Process().children():
            if "xpubuild.provision.conda_worker" in child.cmdline():
                child.kill()
        assert isinstance(killed.exception(), XpubuildError)

        prefixes = [tmp_path / "one", tmp_path / "two"]
        list(pool.map(install, [[archive], [archive]], prefixes))
    for prefix in prefixes:
        assert len(list(prefix.glob("share/many/*"))) == len(many)
    assert [path.name for path in unpacked.iterdir() if path.is_dir()] == ["large-1-h_0"]


def test_a_mirror_gets_its_login_and_so_do_the_downloads(channel, tmp_path, no_network_settings, monkeypatch):
    monkeypatch.setenv("HOME", os.devnull)
    with FaultyServer() as server:
        mirror = channel.serve(server).replace("://", "://ada:s3%40cret@")
        files = download(conda_client.solve(["tool"], mirror, "linux-64"), tmp_path / "downloads")
    assert len(files) == 2
    for request in server.requests:
        headers = {name.lower(): value for name, value in request.headers.items()}
        assert headers["authorization"] == "Basic " + base64.b64encode(b"ada:s3@cret").decode()


@pytest.mark.parametrize("password", ["s3cret", "s3cret/s3cret", "s3cret s3cret"])
@pytest.mark.parametrize("status", [401, 404])
def test_no_failure_shows_the_password(no_network_settings, password, status):
    with FaultyServer() as server, pytest.raises(XpubuildError) as raised:
        server.always = Fault(status=status)
        conda_client.solve(["tool"], server.address.replace("://", f"://ada:{password}@"), "linux-64")
    assert "127.0.0.1" in raised.value.message
    assert "s3cret" not in raised.value.message
    assert "[mirrors]" in raised.value.fix


def server_certificate(directory):
    """An authority, and a certificate and key under it: rattler refuses a server that shows an authority's own."""
    authority, authority_key = make_certificate(directory, "DNS:authority.invalid")
    certificate, key = directory / "server.pem", directory / "server-key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=server"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    sh(*command.split(), *extensions, "-CA", authority, "-CAkey", authority_key, "-out", certificate, "-keyout", key)
    return authority, (certificate, key)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_company_proxy_and_certificate_are_used(channel, tmp_path, no_network_settings, monkeypatch, variable):
    require("openssl")
    authority, certificate = server_certificate(tmp_path)
    with FaultyServer(certificate) as server, Proxy() as proxy:
        mirror = channel.serve(server)
        monkeypatch.setenv("HTTPS_PROXY", proxy.address)
        with pytest.raises(XpubuildError, match="certificate"):
            conda_client.solve(["library"], mirror, "linux-64")
        proxy.requests.clear()
        monkeypatch.setenv(variable, str(authority))
        assert chosen(["library"], mirror, "linux-64") == ["library=2.0=h_0"]
    assert proxy.requests


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_solve_that_waits_for_a_server(tmp_path, no_network_settings, number):
    program = (
        "import sys\n"
        "from xpubuild.provision import conda_client\n"
        "from xpubuild.system import cancel\n"
        "with cancel.deferred_signals():\n"
        "    conda_client.solve(['tool'], sys.stdin.read(), 'linux-64')\n"
    )
    with FaultyServer() as server:
        server.always = Fault(silent=True)
        env = {**os.environ, "TMPDIR": str(tmp_path)}
        with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, text=True, env=env) as parent:
            parent.stdin.write(server.address.replace("://", "://ada:s3cret@"))
            parent.stdin.close()
            wait_for(server.stalled.is_set)
            (worker,) = psutil.Process(parent.pid).children()
            assert "s3cret" not in " ".join(worker.cmdline())
            assert not any("rattler" in each.path for each in psutil.Process(parent.pid).memory_maps())
            parent.send_signal(number)
            parent.wait(60)
    assert not worker.is_running()
    assert list(tmp_path.iterdir()) == []


def test_the_channel_is_the_mirror_or_conda_forge(channel):
    assert conda_client.channel_address(channel.url) == channel.url
    address = conda_client.channel_address("")
    assert address.startswith("https://") and address.endswith("/conda-forge/")


def test_python_from_conda_forge_has_pip_and_venv(tmp_path):
    conda_create(tmp_path / "python", "python=3.11")
    python = tmp_path / "python/bin/python"
    assert str(tmp_path / "python") in sh(python, "-m", "pip", "--version").stdout
    sh(python, "-m", "venv", tmp_path / "venv")
    assert "python 3.11" in sh(tmp_path / "venv/bin/pip", "--version").stdout


def test_python_for_windows_installs_on_linux(tmp_path):
    conda_create(tmp_path / "python", "python=3.11", platform="win-64")
    assert (tmp_path / "python/python.exe").read_bytes().startswith(b"MZ")
    assert (tmp_path / "python/Lib/site-packages/pip").is_dir()
