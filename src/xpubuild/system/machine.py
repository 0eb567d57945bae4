"""Where a build's commands run: on this host, or in a root file system entered with bubblewrap."""

import functools
import os
import struct
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from xpubuild.system import inherited, process
from xpubuild.system.facts import is_root

_HOST_FILES = ("/etc/resolv.conf", "/etc/hosts", "/etc/pip.conf", "/sys", "/usr/lib/wsl")
_MOST_LINKS = 40  # as in Linux
_CERTIFICATES = "/run/host-certificates.pem"
# The package manager must outlive a Ctrl-C that the terminal sends to sudo's whole group.
_UNINTERRUPTED = ("sh", "-c", 'trap "" INT HUP; exec "$@"', "sh")


class Machine:
    """This host."""

    root = Path("/")

    def path(self, path: Path) -> Path:
        """Where this program finds the file that the build's commands know as `path`."""
        return Path(os.path.realpath(path))

    def locate(self, path: str) -> str:
        """Like `path`, but fast enough for every header of a build. It keeps the links that this host can follow."""
        return path

    def which(self, name: str, search: str | None = None) -> Path | None:
        """A program on `search`, or else wherever the user has it."""
        if search is None:
            return inherited.find_program(name)
        return inherited.which(name, search)

    def environment(self) -> dict[str, str]:
        return inherited.clean_environment()

    def needs_sudo(self) -> bool:
        return sys.platform != "win32" and not is_root()

    def enter(self, argv: Sequence[str], cwd: Path | None = None, *, options: Sequence[str] = ()) -> list[str]:
        """`options` are bubblewrap's."""
        if not options:
            return list(argv)
        bwrap = str(inherited.find_program("bwrap") or "bwrap")
        return [bwrap, "--dev-bind", "/", "/", *options, "--chdir", str(cwd or "/"), "--", *argv]

    def can_mount(self) -> bool:
        argv = self.enter(["true"], options=["--die-with-parent"])
        return bool(inherited.find_program("bwrap")) and process.capture(argv, self.environment()).code == 0

    def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        output: IO[bytes],
        *,
        cwd: Path | None = None,
        privileged: bool = False,
        watch: Callable[[int], None] | None = None,
    ) -> int:
        if not privileged:
            return process.run(self.enter(argv, cwd), env, output, cwd=cwd, watch=watch)
        if self.needs_sudo():
            return process.run(self._through_sudo(argv, env), env, output, cwd=cwd, mode="foreground", watch=watch)
        return process.run(self.enter(argv, cwd), env, output, cwd=cwd, mode="finish", watch=watch)

    def capture(
        self, argv: Sequence[str], env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> process.Captured:
        return process.capture(self.enter(argv, cwd), env or self.environment(), cwd=cwd)

    @staticmethod
    def _through_sudo(argv: Sequence[str], env: Mapping[str, str]) -> list[str]:
        # sudo drops the environment. Passing on by name keeps a proxy's password out of `ps`.
        wanted = (*inherited.PROXIES, "DEBIAN_FRONTEND", "LC_ALL")
        names = [name for name in env if name.upper() in wanted]
        sudo = ["sudo"]
        if names:
            sudo.append(f"--preserve-env={','.join(names)}")
        return [*sudo, *_UNINTERRUPTED, *argv]


class Sandbox(Machine):
    """`shared` directories have the same path inside and outside; nothing else of the host can be written."""

    def __init__(self, root: Path, home: Path, shared: Sequence[Path], read_only: Sequence[Path]) -> None:
        self.root, self.home, self.shared, self.read_only = root, home, shared, read_only
        self._bound = tuple(f"{directory}/" for directory in (*shared, *read_only))
        self._directory = functools.cache(lambda directory: str(self.path(Path(directory))))

    def locate(self, path: str) -> str:
        if path.startswith(self._bound):
            return path
        directory, name = os.path.split(path)
        outside = os.path.join(self._directory(directory), name)
        return str(self.path(Path(path))) if os.path.islink(outside) else outside

    def path(self, path: Path) -> Path:
        """Follows links as the sandbox sees them: an absolute one starts at its root."""
        inside, remaining = Path("/"), list(path.parts[1:])
        links_followed = 0
        while remaining and links_followed < _MOST_LINKS:
            inside = Path(os.path.normpath(inside / remaining.pop(0)))
            outside = self._outside(inside)
            if outside.is_symlink():
                target = inside.parent / os.readlink(outside)
                inside, remaining = Path("/"), [*target.parts[1:], *remaining]
                links_followed += 1
        return self._outside(inside)

    def _outside(self, inside: Path) -> Path:
        if any(inside.is_relative_to(directory) for directory in (*self.shared, *self.read_only)):
            return inside
        return self.root / inside.relative_to("/")

    def which(self, name: str, search: str | None = None) -> Path | None:
        for directory in (search or inherited.LINUX_PATH).split(":"):
            program = Path(directory, name)
            if program.is_absolute() and self.path(program).is_file():
                return program
        return None

    def environment(self) -> dict[str, str]:
        dropped = ("TMP", "TEMP", "XDG_", "LC_", "LANG", "SSL_CERT_DIR", "SSH_")
        variables = {name: value for name, value in super().environment().items() if not name.startswith(dropped)}
        if _host_certificates():
            variables |= dict.fromkeys(inherited.CERTIFICATES, _CERTIFICATES)
        return {**variables, "HOME": str(self.home), "LANG": "C.UTF-8"}

    def needs_sudo(self) -> bool:
        return False

    def enter(self, argv: Sequence[str], cwd: Path | None = None, *, options: Sequence[str] = ()) -> list[str]:
        words: list[object] = [inherited.find_program("bwrap") or "bwrap"]
        words += ["--bind", self.root, "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/run"]
        for device in ("/dev/dri", "/dev/dxg"):
            words += ["--dev-bind-try", device, device]
        for path in (*_HOST_FILES, *self.read_only):
            words += ["--ro-bind-try", path, path]
        for path in self.shared:
            words += ["--bind-try", path, path]
        words += ["--ro-bind-try", Path.home() / ".config/pip", self.home / ".config/pip"]
        certificates = _host_certificates()
        if certificates:
            words += ["--ro-bind", certificates, _CERTIFICATES]
        words += [*options, "--chdir", cwd or "/", "--", *argv]
        return [str(word) for word in words]

    def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        output: IO[bytes],
        *,
        cwd: Path | None = None,
        privileged: bool = False,
        watch: Callable[[int], None] | None = None,
    ) -> int:
        if not privileged or is_root():
            return super().run(argv, env, output, cwd=cwd, privileged=privileged, watch=watch)
        with tempfile.TemporaryFile() as program:
            program.write(_pretend_to_own_everything())
            program.seek(0)
            as_root = ("--unshare-user", "--uid", "0", "--gid", "0", "--cap-add", "ALL", "--seccomp", "0")
            command = self.enter(argv, cwd, options=as_root)
            return process.run(command, env, output, stdin=program, mode="finish", watch=watch)


def _host_certificates() -> str | None:
    """The bundle that the host trusts, company certificates included."""
    import ssl

    named = (os.environ.get(name) for name in inherited.CERTIFICATES)
    return next((path for path in named if path and os.path.isfile(path)), ssl.get_default_verify_paths().cafile)


def _pretend_to_own_everything() -> bytes:
    """A seccomp filter under which changing owner, user or group succeeds and does nothing.

    An ordinary user's namespace has one user id, and packages' scripts fail when they name another.
    """
    chown_calls, set_id_calls = (92, 93, 94, 260), (105, 106, 113, 114, 116, 117, 119)  # on x86-64
    calls = chown_calls + set_id_calls
    load_number, jump_if_equal, give, allow, succeed = 0x20, 0x15, 0x06, 0x7FFF0000, 0x00050000
    program = [(load_number, 0, 0, 0)]
    program += [(jump_if_equal, len(calls) - index, 0, call) for index, call in enumerate(calls)]
    program += [(give, 0, 0, allow), (give, 0, 0, succeed)]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
