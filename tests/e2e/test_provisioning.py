"""Real apt, dnf and zypper, run by an ordinary user with sudo, in throw-away Debian roots.

Only the host's identity, the addresses and the key fingerprints are overridden.
"""

import functools
import http.server
import json
import shlex
import shutil
import ssl
import threading
from pathlib import Path

import pytest
import tomli_w
from harness import (
    FAR_SERVERS,
    STAGES,
    Tool,
    commit,
    conda_create,
    copy_of_project,
    git,
    ran,
    require,
    require_root,
    script,
    sh,
    snapshot,
)
from intel_mock import LIBRARIES, TRACING_HEADER, Repositories, write_installers

from xpubuild.config import recipes
from xpubuild.system.facts import identity

PACKAGES = "sudo,ca-certificates,build-essential,git,python3-dev,python3-venv,gpg,ccache,dnf,zypper,rpm,bubblewrap"
IDENTITIES = {"ubuntu22": ("ubuntu", "22.04"), "rhel9": ("rhel", "9.2"), "sles15": ("sles", "15.5")}


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def intel(toolchain, tmp_path_factory):
    require("reprepro", "rpmbuild", "rpmsign", "createrepo_c", "gpg")
    repositories = Repositories(tmp_path_factory.mktemp("intel"), toolchain)
    write_installers(repositories.top, toolchain)
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Quiet, directory=repositories.top)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        repositories.url = f"http://127.0.0.1:{server.server_port}/"
        yield repositories
        server.shutdown()


class Root:
    """Entered with chroot, since under bubblewrap sudo cannot work."""

    def __init__(self, directory, binds=()):
        self.directory, self.binds, self.home = directory, list(binds), directory / "home/dev"

    def run(self, line, user="dev", code=0):
        mounts = [(path, path) for path in ("/dev", "/proc", "/sys")] + list(self.binds)
        lines = [
            f"mkdir -p {self.directory}{inside}; mount --rbind {outside} {self.directory}{inside}"
            for outside, inside in mounts
        ]
        path = "/home/dev/own/bin:/opt/xpubuild/bin:/usr/sbin:/usr/bin"
        environment = f"env -i HOME=/home/{user} PATH={path} LANG=C.UTF-8 PIP_CERT=/etc/host.pem"
        lines.append(
            f"exec chroot --userspec={user} {self.directory} {environment} "
            f"bash -c {shlex.quote('cd /home/dev; ' + line)}"
        )
        done = sh("unshare", "--mount", "sh", "-ec", "\n".join(lines), check=False, input="")
        assert done.returncode == code, done.stdout[-2000:] + done.stderr[-6000:]
        return done

    def build(self, flags="", code=0):
        return json.loads(self.run(f"xpubuild build --source sample --fresh --yes --json {flags}", code=code).stdout)

    def settings(self, intel, fingerprint=None, **mirrors):
        fingerprints = dict.fromkeys(("intel-graphics", "intel-sw-products"), fingerprint or intel.fingerprint)
        table = {
            "cache-dir": "/cache",
            "mirrors": dict.fromkeys(FAR_SERVERS, intel.url) | mirrors,
            "fingerprints": fingerprints,
        }
        (self.home / "xpubuild.toml").write_text(tomli_w.dumps(table))

    def install(self, python, origin):
        """xpubuild, by the user and for the user alone. `python` is an interpreter's prefix."""
        self.binds.append((python, python))
        git(copy_of_project(self.home / "clone"), "init", "--quiet")
        commit(self.home / "clone")
        sh("chown", "-R", "1000:1000", self.home)
        project = {"wheel": "/opt/*.whl", "git": "git+file:///home/dev/clone"}[origin]
        self.run(f"{python}/bin/python -m venv own && pip install --quiet --no-compile {project} && rm -rf clone")
        assert self.run("command -v xpubuild").stdout == "/home/dev/own/bin/xpubuild\n"

    def repository_files(self):
        return sorted(path.name for path in self.directory.glob("etc/**/*intel*") if path.suffix in (".list", ".repo"))


@pytest.fixture(scope="module")
def base(once, own_wheel, tmp_path_factory):
    require_root()
    require("mmdebstrap", "unshare")
    directory = tmp_path_factory.mktemp("base") / "root"
    sh(
        "cp",
        "-a",
        once(
            "debian-root",
            lambda directory: sh("mmdebstrap", "--variant=apt", f"--include={PACKAGES}", "bookworm", directory),
        ),
        directory,
    )
    shutil.copy(
        ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt", directory / "etc/host.pem"
    )
    shutil.copy("/etc/hosts", directory / "etc/hosts")
    shutil.copy(own_wheel, directory / "opt")
    # Debian's own GPU packages would stand in for the mocks.
    (directory / "etc/apt/sources.list").write_text("")
    (directory / "etc/sudoers.d/dev").write_text("dev ALL=(ALL) NOPASSWD: ALL\n")
    script(directory / "etc/rpm/macros", "%_dbpath /var/lib/rpm\n")
    script(directory / "etc/dnf/vars/releasever", "9\n")
    sh("chroot", directory, "useradd", "--create-home", "--uid", "1000", "dev")
    Root(directory).run("python3 -m venv /opt/xpubuild && pip install --quiet /opt/*.whl", "root")
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="module")
def users_cache(cache, tmp_path_factory):
    """Shared by the roots, and warm if the sample was built before."""
    directory = tmp_path_factory.mktemp("cache")
    (directory / ".xpubuild").touch()
    if (cache / "ccache").exists():
        sh("cp", "-a", cache / "ccache", directory, check=False)
    sh("chown", "-R", "1000:1000", directory)
    return directory


@pytest.fixture
def make_root(base, intel, toolchain, users_cache, tmp_path):
    def make(distro):
        # Hard links: package managers replace files, and the tests unlink before they write.
        sh("cp", "-al", base, tmp_path / "root")
        sh("cp", "-a", "--remove-destination", base / "var", base / "etc", tmp_path / "root")
        root = Root(tmp_path / "root", [(toolchain, toolchain), (users_cache, "/cache")])
        (root.directory / "etc/os-release").unlink()
        (root.directory / "etc/os-release").write_text('ID={}\nVERSION_ID="{}"\n'.format(*IDENTITIES[distro]))
        for place in ("etc/yum.repos.d", "etc/zypp/repos.d"):
            script(
                root.directory / place / "base.repo",
                f"[base]\nname=Base\nbaseurl={intel.url}base\nenabled=1\ngpgcheck=0\n",
            )
        if distro == "sles15":
            for name in ("g++", "gcc", "c++", "cc"):
                (root.directory / "usr/bin" / name).unlink()
                script(root.directory / "usr/bin" / name, "#!/bin/sh\necho 'This is gcc 7.' >&2; exit 1\n")
        root.settings(intel)
        return root

    yield make
    shutil.rmtree(tmp_path / "root")


# Each builds the sample, so the ways of installing xpubuild ride along.
@pytest.mark.parametrize(
    ("distro", "python", "origin"),
    [
        ("ubuntu22", "3.10", "wheel"),
        pytest.param("rhel9", "newest", "git", marks=pytest.mark.long),
        pytest.param("sles15", "", "", marks=pytest.mark.long),
    ],
)
def test_from_a_bare_system_to_a_verified_wheel(make_root, intel, once, distro, python, origin):
    root = make_root(distro)
    if python:
        wanted = "python>=3.13" if python == "newest" else f"python={python}"
        root.install(once(f"python-{python}", lambda directory: conda_create(directory, wanted)), origin)
    assert "--yes" in root.run("xpubuild build --source sample", code=3).stderr
    assert not (root.home / "work").exists()

    root.settings(intel, intel.other_fingerprint)
    assert "not the expected one" in root.build(code=1)["error"]
    # The right fingerprint, of a key that did not sign the repository.
    root.settings(
        intel,
        intel.other_fingerprint,
        **{"https://repositories.intel.com/gpu/intel-graphics.key": f"{intel.url}other.key"},
    )
    assert root.build(code=1)["failed_stage"] == "system"
    assert root.repository_files() == []
    root.run("sudo rm -rf /var/cache/dnf /var/cache/zypp")

    root.settings(intel)
    result = root.build()
    assert ran(result) == STAGES and len(root.repository_files()) == 2
    assert result["ran_on"] == "emulated"
    lock = json.loads((root.home / "work/xpubuild.lock.json").read_text())
    assert lock["options"]["distro"] == distro and lock["system_packages"]["intel-ocloc"]["version"].startswith("2")
    assert ("intel-pti-dev-0.9" in lock["toolchain"]["packages"]) == lock["options"]["pti"] == (distro != "rhel9")

    before = snapshot(root.directory / "etc") | snapshot(root.directory / "opt/intel")
    assert ran(root.build()) == []
    # Another workdir finds it all installed, and so needs neither consent nor sudo.
    root.run(
        "xpubuild build --source sample --workdir other --until system && xpubuild "
        "plan --source sample --workdir other | (! grep sudo)"
    )
    assert snapshot(root.directory / "etc") | snapshot(root.directory / "opt/intel") == before


@pytest.fixture
def root_with_driver(make_root):
    root = make_root("ubuntu22")
    package = root.home / "driver"
    for name in ("libze_intel_gpu.so.1", "libze_loader.so.1"):
        script(package / LIBRARIES / name, "")
    script(
        package / "DEBIAN/control",
        "Package: libze-intel-gpu1\nVersion: 1\nArchitecture: amd64\nMaintainer: xpubuild\nDescription: Old\n",
    )
    root.run("dpkg-deb --build driver && dpkg --install driver.deb", "root")
    return root


def test_a_working_driver_is_not_replaced_for_ocloc(root_with_driver):
    root = root_with_driver
    assert "would replace the working GPU driver (libze-intel-gpu1)" in root.build("--arch pvc", code=1)["error"]
    assert root.run("dpkg-query -W libze-intel-gpu1").stdout.split() == ["libze-intel-gpu1", "1"]


def test_pti_gets_the_headers_that_a_working_driver_came_without(root_with_driver):
    root = root_with_driver
    root.build("--no-pti --until toolchain")
    assert not (root.directory / "usr/include" / TRACING_HEADER).exists()
    root.build("--until toolchain")
    assert (root.directory / "usr/include" / TRACING_HEADER).exists()
    assert root.run("dpkg-query -W libze-intel-gpu1").stdout.split() == ["libze-intel-gpu1", "1"]


def test_an_ordinary_user_provisions_a_sandbox_from_a_root_tarball(base, intel, tmp_path):
    require("bwrap", "setpriv")
    # A directory that this user can reach, which pytest's own is not.
    top = Path(sh("mktemp", "-d").stdout.strip())
    sh("tar", "-cf", top / "root.tar", "--exclude=./opt", "--exclude=./usr/share/doc", "-C", base, ".")
    root = Root(base, [(top, "/home/dev/top")])
    root.settings(intel)
    sh("chown", "-R", "1000:1000", top)
    # The kernel gives no user namespace to a process in a chroot, so the base becomes the root instead.
    command = (
        "xpubuild build --source sample --distro ubuntu22 --sandbox-root top/root.tar "
        "--workdir top/work --cache-dir top/cache --yes --until toolchain"
    )
    lines = [
        f"mount --rbind {base} {base}",
        f"mkdir -p {base}/home/dev/top {base}/mnt",
        f"mount --bind {top} {base}/home/dev/top",
    ]
    lines += [f"mount --rbind /{name} {base}/{name}" for name in ("dev", "proc", "sys")]
    lines += [f"cd {base}", "pivot_root . mnt", "cd /home/dev"]
    lines += [
        "exec setpriv --reuid 1000 --regid 1000 --clear-groups env -i "
        f"HOME=/home/dev PATH=/opt/xpubuild/bin:/usr/bin {command}"
    ]
    try:
        sh("unshare", "--mount", "sh", "-ec", "\n".join(lines))
        assert (top / "work/root/opt/intel/oneapi/pti/0.9/env/vars.sh").stat().st_uid == 1000
        assert not (base / "opt/intel").exists()
    finally:
        shutil.rmtree(top)


def test_the_installers_need_no_root_and_are_not_believed(intel, tmp_path):
    # PTI would have Level Zero's headers installed, and tests do not change the host.
    host = recipes.distro_for(identity(), wsl=False).name
    distro = script(tmp_path / "host.toml", f'format = 1\nextends = "{host}"\nlevel_zero_headers = []\n')
    flags = ("--source", "sample", "--distro", distro, "--toolchain", "installer", "--until", "env")
    tool = Tool(tmp_path / "user", tmp_path / "cache", flags)
    tool.env = {"HOME": str(tmp_path / "home")}
    liar = script(tmp_path / "liar.sh", "#!/bin/sh\nexit 0\n")
    compiler_url = recipes.toolchain("pytorch-gpu-dev-0.5").installers["linux"].compiler.url
    tool.settings({"https://registrationcenter-download.intel.com/": intel.url, compiler_url: liar})
    assert "should now exist" in tool.build("--no-pti", code=1)["error"]
    shutil.rmtree(tool.cache / "downloads")
    tool.settings({"https://registrationcenter-download.intel.com/": intel.url})
    tool.build()
    assert (
        "toolchains/intel-for-pytorch-gpu-dev-0.5.3/oneapi/pti/0.9"
        in tool.run("shell", "--command", "echo $CMAKE_PREFIX_PATH").stdout
    )
    assert not (tmp_path / "home/intel").exists()
    twice = (
        f"set -eu; set -- a b; . {tool.work}/env/env.sh; first=$(env); . "
        f'{tool.work}/env/env.sh; [ "$first" = "$(env)" ]; echo $- $*'
    )
    assert sh("bash", "-c", twice).stdout.split()[1:] == ["a", "b"]
    require("shellcheck")
    sh("shellcheck", tool.work / "env/env.sh")
