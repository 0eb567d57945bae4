"""A file server and a proxy on loopback, which misbehave on request."""

import select
import socket
import ssl
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

_Server = TypeVar("_Server", bound="_LoopbackServer")
_BLOCK = 1 << 20


@dataclass(frozen=True)
class File:
    content: bytes
    etag: str | None = '"1"'
    modified: str | None = None
    repeats: int = 1  # Serves gigabytes without holding them.

    @property
    def size(self) -> int:
        return len(self.content) * self.repeats

    def blocks(self, start: int, end: int) -> Iterator[memoryview]:
        while start < end:
            within = start % len(self.content)
            block = memoryview(self.content)[within : within + min(_BLOCK, end - start)]
            yield block
            start += len(block)


@dataclass(frozen=True)
class Fault:
    """What goes wrong with one request."""

    status: int | None = None  # Answer with this and `body`, in place of the file.
    body: bytes = b""
    headers: Mapping[str, str | None] = field(default_factory=dict)  # None leaves a header out.
    drop_after: int | None = None
    stall_after: int | None = None  # Until the server's `release` is set. Then it sends the rest.
    silent: bool = False  # Stall before the status line.
    ignore_range: bool = False
    ignore_if_range: bool = False
    shift_range: int = 0
    chunked: bool = False
    replace_with: File | None = None  # The file changes, for good, before this request is answered.


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    sent: int = 0


class _LoopbackServer(ThreadingHTTPServer):
    def __init__(self, handler: type[BaseHTTPRequestHandler]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.requests: list[Request] = []
        self.release = threading.Event()

    def __enter__(self: _Server) -> _Server:
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *details: object) -> None:
        self.release.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Clients that hang up, or reject the certificate, are what the tests are about.
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)


class _QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def answer(self, status: int, headers: Mapping[str, str | None]) -> None:
        self.send_response(status)
        for name, value in {"Connection": "close", **headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()


class FaultyServer(_LoopbackServer):
    """Serves `files`. Each request uses up one of `faults`; when none is left, `always` applies."""

    def __init__(self, certificate: tuple[Path, Path] | None = None) -> None:
        super().__init__(_FileHandler)
        self.files: dict[str, File] = {}
        self.faults: list[Fault] = []
        self.always = Fault()
        self.stalled = threading.Event()
        self.address = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def add(self, name: str, file: File) -> str:
        self.files[f"/{name}"] = file
        return f"{self.address}/{name}"


class _FileHandler(_QuietHandler):
    server: FaultyServer

    def do_GET(self) -> None:
        request = Request(self.path, dict(self.headers))
        self.server.requests.append(request)
        fault = self.server.faults.pop(0) if self.server.faults else self.server.always
        if fault.replace_with:
            self.server.files[self.path] = fault.replace_with
        if fault.silent:
            self._stall()
        file = self.server.files.get(self.path)
        if fault.status or not file:
            self.answer(fault.status or 404, {"Content-Length": str(len(fault.body)), **fault.headers})
            self.wfile.write(fault.body)
            return

        status, start = 200, 0
        headers = {"ETag": file.etag, "Last-Modified": file.modified}
        unchanged = fault.ignore_if_range or self.headers["If-Range"] in (None, file.etag, file.modified)
        if self.headers["Range"] and unchanged and not fault.ignore_range:
            start = int(self.headers["Range"].removeprefix("bytes=").split("-")[0]) + fault.shift_range
            if start >= file.size:
                self.answer(416, {**headers, "Content-Range": f"bytes */{file.size}", "Content-Length": "0"})
                return
            status, headers["Content-Range"] = 206, f"bytes {start}-{file.size - 1}/{file.size}"
        if fault.chunked:
            headers["Transfer-Encoding"] = "chunked"
        else:
            headers["Content-Length"] = str(file.size - start)
        self.answer(status, {**headers, **fault.headers})

        def send(begin: int, end: int) -> None:
            for block in file.blocks(begin, min(end, file.size)):
                request.sent += len(block)
                self.wfile.write(b"%x\r\n%b\r\n" % (len(block), bytes(block)) if fault.chunked else block)

        if fault.drop_after is not None:
            send(start, start + fault.drop_after)
            return
        if fault.stall_after is not None:
            send(start, start + fault.stall_after)
            self._stall()
        send(start + request.sent, file.size)
        if fault.chunked:
            self.wfile.write(b"0\r\n\r\n")

    def _stall(self) -> None:
        self.server.stalled.set()
        self.server.release.wait()


class Proxy(_LoopbackServer):
    """Forwards GET and CONNECT to loopback, and nowhere else."""

    def __init__(self) -> None:
        super().__init__(_ProxyHandler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.authorization: str | None = None  # The Proxy-Authorization header that it demands.


class _ProxyHandler(_QuietHandler):
    server: Proxy

    def do_CONNECT(self) -> None:
        self.server.requests.append(Request(self.path, dict(self.headers)))
        self.close_connection = True
        tunnel = self.command == "CONNECT"
        target = urlsplit(f"//{self.path}" if tunnel else self.path)
        if self.server.authorization not in (None, self.headers["Proxy-Authorization"]):
            self.answer(407, {"Content-Length": "0"})
            return
        with socket.create_connection(("127.0.0.1", target.port)) as upstream:
            if tunnel:
                self.answer(200, {"Connection": None})
            else:
                lines = [f"GET {target.path} HTTP/1.1", *(f"{k}: {v}" for k, v in self.headers.items())]
                upstream.sendall("\r\n".join([*lines, "", ""]).encode())
            other_end = {upstream: self.connection, self.connection: upstream}
            while True:
                for end in select.select(list(other_end), [], [])[0]:
                    if not (data := end.recv(_BLOCK)):
                        return
                    other_end[end].sendall(data)

    do_GET = do_CONNECT


def make_certificate(directory: Path, subject: str = "IP:127.0.0.1") -> tuple[Path, Path]:
    """A self-signed certificate and its key."""
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    names = ["-subj", f"/CN={subject}", "-addext", f"subjectAltName={subject}"]
    outputs = ["-out", str(certificate), "-keyout", str(key)]
    subprocess.run([*command.split(), *names, *outputs], check=True, capture_output=True)
    return certificate, key
