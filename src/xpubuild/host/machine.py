"""Where a build's commands run: on this host, or in a root file system entered with bubblewrap."""

import os
import shutil
import struct
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from xpubuild.host import inherited as environment
from xpubuild.host import process
from xpubuild.host.facts import is_root

_HOST_FILES = ("/etc/resolv.conf", "/etc/hosts", "/etc/pip.conf", "/sys", "/usr/lib/wsl")
_CERTIFICATES = "/run/host-certificates.pem"
# The package manager must outlive a Ctrl-C that the terminal sends to sudo's whole group.
_UNINTERRUPTED = ("sh", "-c", 'trap "" INT HUP; exec "$@"', "sh")


class Machine:
    """This host."""

    root = Path("/")

    def path(self, path: Path) -> Path:
        """Where this program finds the file that the build's commands know as `path`."""
        return Path(os.path.realpath(path))

    def which(self, name: str, search: str | None = None) -> Path | None:
        """A program on `search`, or else wherever the user has it."""
        if search is None:
            return environment.find_program(name)
        found = shutil.which(name, path=search)
        return Path(found) if found else None

    def environment(self) -> dict[str, str]:
        return environment.clean_environment()

    def needs_sudo(self) -> bool:
        return sys.platform != "win32" and not is_root()

    def enter(self, argv: Sequence[str], cwd: Path | None = None) -> list[str]:
        return list(argv)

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
        if privileged and self.needs_sudo():
            return process.run(["sudo", *self._through_sudo(argv, env)], env, output, cwd=cwd, mode="foreground")
        mode: process.Mode = "finish" if privileged else "group"
        return process.run(self.enter(argv, cwd), env, output, cwd=cwd, mode=mode, watch=watch)

    def capture(
        self, argv: Sequence[str], env: Mapping[str, str] | None = None, cwd: Path | None = None
    ) -> process.Captured:
        return process.capture(self.enter(argv, cwd), env or self.environment(), cwd=cwd)

    @staticmethod
    def _through_sudo(argv: Sequence[str], env: Mapping[str, str]) -> list[str]:
        # sudo drops the environment. Passing on by name keeps a proxy's password out of `ps`.
        wanted = (*environment.PROXIES, "DEBIAN_FRONTEND", "LC_ALL")
        names = [name for name in env if name.upper() in wanted]
        return [*([f"--preserve-env={','.join(names)}"] if names else []), *_UNINTERRUPTED, *argv]


class Sandbox(Machine):
    """`shared` folders have the same path inside and outside; nothing else of the host can be written."""

    def __init__(self, root: Path, home: Path, shared: Sequence[Path], read_only: Sequence[Path]) -> None:
        self.root, self.home, self.shared, self.read_only = root, home, shared, read_only

    def path(self, path: Path) -> Path:
        inside, parts, hops = Path("/"), list(path.parts[1:]), 0
        while parts and hops < 40:
            inside = Path(os.path.normpath(inside / parts.pop(0)))
            if (outside := self._outside(inside)).is_symlink():
                target = inside.parent / os.readlink(outside)
                inside, parts, hops = Path("/"), [*target.parts[1:], *parts], hops + 1
        return self._outside(inside)

    def _outside(self, inside: Path) -> Path:
        bound = any(inside.is_relative_to(folder) for folder in (*self.shared, *self.read_only))
        return inside if bound else self.root / inside.relative_to("/")

    def which(self, name: str, search: str | None = None) -> Path | None:
        candidates = (Path(folder, name) for folder in (search or environment.LINUX_PATH).split(":") if folder)
        return next((path for path in candidates if path.is_absolute() and self.path(path).is_file()), None)

    def environment(self) -> dict[str, str]:
        dropped = ("TMP", "TEMP", "XDG_", "LC_", "LANG", "SSL_CERT_DIR", "SSH_")
        kept = {name: value for name, value in super().environment().items() if not name.startswith(dropped)}
        trust = dict.fromkeys(environment.CERTIFICATES, _CERTIFICATES) if _host_certificates() else {}
        return {**kept, **trust, "HOME": str(self.home), "LANG": "C.UTF-8"}

    def needs_sudo(self) -> bool:
        return False

    def enter(self, argv: Sequence[str], cwd: Path | None = None, *, options: Sequence[str] = ()) -> list[str]:
        binds: list[tuple[str, object, object]] = [("--ro-bind-try", path, path) for path in _HOST_FILES]
        binds += [("--dev-bind-try", path, path) for path in ("/dev/dri", "/dev/dxg")]
        binds += [("--ro-bind-try", path, path) for path in self.read_only]
        binds += [("--bind-try", path, path) for path in self.shared]
        binds += [("--ro-bind-try", Path.home() / ".config/pip", self.home / ".config/pip")]
        binds += [("--ro-bind", bundle, _CERTIFICATES)] if (bundle := _host_certificates()) else []
        return [
            str(environment.find_program("bwrap") or "bwrap"),
            *("--bind", str(self.root), "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/run"),
            *(str(word) for bind in binds for word in bind),
            *options,
            *("--chdir", str(cwd or "/"), "--", *argv),
        ]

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
            return process.run(self.enter(argv, cwd, options=as_root), env, output, stdin=program, mode="finish")


def _host_certificates() -> str | None:
    """The bundle that the host trusts, company certificates included."""
    import ssl

    named = (os.environ.get(name) for name in environment.CERTIFICATES)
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
