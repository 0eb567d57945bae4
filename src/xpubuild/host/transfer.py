"""One HTTP transfer into a partial file: resumed where that is safe, retried where that can help.

Only `download` imports this, and only once it needs the network, because the imports here are slow.
"""

import email.utils
import itertools
import json
import os
import queue
import re
import ssl
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xpubuild.errors import XpubuildError
from xpubuild.files import short_digest, write_atomically
from xpubuild.host import cancel
from xpubuild.redact import without_credentials

if TYPE_CHECKING:
    import requests

STALL_SECONDS = 30.0
# The waits between attempts that get no further. After the last one, the transfer fails.
BACK_OFF_SECONDS: tuple[float, ...] = (1, 2, 4, 8, 16)
LONGEST_RETRY_AFTER_SECONDS = 120.0
POLL_SECONDS = 0.05
CHUNK_BYTES = 128 << 10

_RESUME_FORMAT = 1
_PASSING_STATUSES = {408, 425, 429, 500, 502, 503, 504}
_NETWORK_FIX = "Check the network and HTTPS_PROXY, or name another source under [mirrors]. Then run again."
_PROXY_FIX = "Check HTTPS_PROXY, HTTP_PROXY and NO_PROXY. A login goes in as http://user:password@proxy:port."
_TRUST_FIX = "If your company inspects TLS, put its certificate in the system store or in REQUESTS_CA_BUNDLE."


class Setback(XpubuildError):
    """A failure that another attempt may not meet."""

    def __init__(self, reason: str, fix: str = _NETWORK_FIX, retry_after: float = 0) -> None:
        super().__init__(reason, fix)
        self.retry_after = retry_after


def _session() -> "requests.Session":
    import requests
    from requests.adapters import HTTPAdapter

    class SystemTrust(HTTPAdapter):
        """Trusts the system store and SSL_CERT_FILE. requests adds certifi or REQUESTS_CA_BUNDLE to them."""

        def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
            host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
            # Not create_default_context: from Python 3.13 its strict mode rejects many company certificates.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_default_certs()
            return host, {**pool, "ssl_context": context}

    session = requests.Session()
    session.mount("https://", SystemTrust())
    session.headers["Accept-Encoding"] = "identity"
    return session


def _explain(error: Exception) -> XpubuildError:
    """A short reason, in place of the nested texts of requests, which can quote a password."""
    from requests import exceptions

    cause: BaseException = error
    while deeper := cause.__cause__ or cause.__context__:
        cause = deeper
    reason = without_credentials(getattr(cause, "strerror", None) or str(cause))
    if isinstance(cause, ssl.SSLCertVerificationError):
        return XpubuildError(f"the server's certificate is not trusted ({cause.verify_message})", _TRUST_FIX)
    if isinstance(error, exceptions.ProxyError):
        kind = XpubuildError if re.search(r"failed: 40[37]", reason) else Setback
        return kind(f"the proxy failed ({reason})", _PROXY_FIX)
    if isinstance(cause, TimeoutError):
        return Setback("the server did not answer in time")
    if isinstance(error, ValueError):
        return XpubuildError(
            "the address, or that of the proxy, is not valid",
            "Check [mirrors] and HTTPS_PROXY. Special characters in a password need percent-encoding.",
        )
    if type(error) is OSError:  # How requests reports a missing certificate bundle.
        return XpubuildError(reason, "Check REQUESTS_CA_BUNDLE and CURL_CA_BUNDLE.")
    return Setback(f"the connection failed ({reason})")


def _exchange(
    url: str, headers: dict[str, str], timeout: float, check: Callable[[], None], follow: bool = True
) -> Generator[Any, None, None]:
    """The response, then the chunks of its body as they were sent.

    DNS and sockets block where no signal reaches them, so they get a thread that can be left behind.
    """
    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    bundle = os.getenv("REQUESTS_CA_BUNDLE") or os.getenv("CURL_CA_BUNDLE") or DEFAULT_CA_BUNDLE_PATH
    arrivals: queue.Queue[Any] = queue.Queue(maxsize=16)
    unwanted = threading.Event()

    def hand_over(item: object) -> bool:
        while not unwanted.is_set():
            with suppress(queue.Full):
                arrivals.put(item, timeout=POLL_SECONDS)
                return True
        return False

    def receive() -> None:
        options: dict[str, Any] = {"headers": headers, "timeout": timeout, "allow_redirects": follow}
        try:
            with _session() as session, session.get(url, stream=True, verify=bundle, **options) as response:
                body = response.raw.stream(CHUNK_BYTES, decode_content=False)
                for item in itertools.chain([response], body, [None]):
                    if not hand_over(item):
                        return
        except Exception as error:
            hand_over(_explain(error))

    threading.Thread(target=receive, daemon=True).start()
    try:
        while True:
            check()
            try:
                item = arrivals.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if item is None:
                return
            if isinstance(item, XpubuildError):
                raise item
            yield item
    finally:
        unwanted.set()


def why_unreachable(url: str, timeout: float) -> str | None:
    deadline = time.monotonic() + timeout

    def check() -> None:
        cancel.check()
        if time.monotonic() > deadline:
            raise Setback("the server did not answer in time")

    try:
        with closing(_exchange(url, {"Range": "bytes=0-0"}, timeout, check, follow=False)) as exchange:
            return "the proxy wants a login (HTTP 407)" if next(exchange).status_code == 407 else None
    except XpubuildError as error:
        return error.message


def _moment(date: str) -> float | None:
    try:
        parts = email.utils.parsedate_tz(date)
        return email.utils.mktime_tz(parts) if parts else None
    except (ValueError, OverflowError):
        return None


def _refusal(response: "requests.Response") -> XpubuildError:
    status = response.status_code
    reason = f"the server answered HTTP {status} {response.reason}".strip()
    if status in _PASSING_STATUSES:
        asked = response.headers.get("Retry-After", "").strip()
        seconds = float(asked) if asked.isdecimal() else (_moment(asked) or 0) - time.time()
        return Setback(reason, retry_after=min(seconds, LONGEST_RETRY_AFTER_SECONDS))
    if status == 407:
        return XpubuildError("the proxy wants a login (HTTP 407)", _PROXY_FIX)
    if status in (401, 403):
        return XpubuildError(reason, "Check the login in the address, and that your network allows the site.")
    return XpubuildError(reason, "Check the address. If the file has moved, say where to under [mirrors].")


def _validator(response: "requests.Response") -> str:
    """What If-Range can name this version of the file by. Nothing, if two versions could share it."""
    if tag := response.headers.get("ETag"):
        return "" if tag.startswith("W/") else tag
    modified = response.headers.get("Last-Modified", "")
    changed, sent = _moment(modified), _moment(response.headers.get("Date", ""))
    return modified if changed is not None and sent is not None and changed < sent else ""


@dataclass
class Transfer:
    """Its errors hold only the reason: the caller says which download it was."""

    url: str
    partial: Path
    resume_file: Path  # Tells a later process which version of the file `partial` is a part of.
    pinned: bool  # A checksum will catch whatever goes wrong here.
    inspect: Callable[[bytes, str], None]  # Raises if the first bytes and media type are not the file's.
    progress: Callable[[int, int | None], None]
    note: Callable[[str], None]
    pause: Callable[[float], None]  # Raises once the work is to stop.

    def __post_init__(self) -> None:
        self.resumed = False
        self._unconfirmed_size: int | None = None
        self._origin = short_digest(without_credentials(self.url))
        self._validator = ""
        self._total: int | None = None
        with suppress(OSError, ValueError, LookupError, TypeError):
            saved = json.loads(self.resume_file.read_bytes())
            # One server's validator means nothing to another.
            if saved["format"] == _RESUME_FORMAT and saved["origin"] == self._origin:
                self._validator, self._total = saved["validator"], saved["total"]

    def run(self) -> None:
        furthest, waits = self._resumable_size(), iter(BACK_OFF_SECONDS)
        while True:
            try:
                self._attempt()
                self.resume_file.unlink(missing_ok=True)
                return
            except Setback as setback:
                # Fetching the same first part over and over is no progress.
                if self._size() > furthest:
                    furthest, waits = self._size(), iter(BACK_OFF_SECONDS)
                if (wait := next(waits, None)) is None:
                    raise
                wait = max(wait, setback.retry_after)
                self.note(f"{setback.message}; trying again in {wait:.3g} s")
                self.pause(wait)

    def _size(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def _resumable_size(self) -> int:
        return self._size() if self._validator or self.pinned else 0

    def _attempt(self) -> None:
        offset = self._resumable_size()
        headers = {"Range": f"bytes={offset}-"} if offset else {}
        if offset and self._validator:
            headers["If-Range"] = self._validator
        with closing(_exchange(self.url, headers, STALL_SECONDS, lambda: self.pause(0))) as exchange:
            response: requests.Response = next(exchange)
            if response.status_code not in ((200, 206, 416) if offset else (200,)):
                raise _refusal(response)
            if not self.pinned:
                self._refuse_unverifiable(response)
            if response.status_code == 200:
                first = next(exchange, b"")
                # Before the partial file is given up: a login page must not cost the gigabytes it holds.
                self.inspect(first, response.headers.get("Content-Type", ""))
                self._start_over(response)
                self._append(itertools.chain([first], exchange))
            else:
                self._continue_at(offset, response)
                self._append(exchange if response.status_code == 206 else iter(()))
        self._confirm_end(response)

    def _refuse_unverifiable(self, response: "requests.Response") -> None:
        fix = "Name another source under [mirrors], or pin the file's SHA-256."
        # Either a .gz file is mislabelled or something compressed the file on its way. Nothing tells which.
        if (encoding := response.headers.get("Content-Encoding", "").lower()) not in ("", "identity"):
            raise XpubuildError(f"the server sent it with Content-Encoding {encoding}, unasked", fix)
        secure = [step.url.lower().startswith("https:") for step in (*response.history, response)]
        if secure[0] and not all(secure):
            raise XpubuildError("the server redirected from HTTPS to plain HTTP", fix)

    def _start_over(self, response: "requests.Response") -> None:
        length = response.headers.get("Content-Length", "")
        self._total = int(length) if length.isdecimal() and not response.raw.chunked else None
        self._validator, self.resumed = _validator(response), False
        # In this order, so that a kill never leaves old bytes under the new validator.
        self.partial.unlink(missing_ok=True)
        state = {"origin": self._origin, "validator": self._validator, "total": self._total}
        write_atomically(self.resume_file, json.dumps({"format": _RESUME_FORMAT, **state}))

    def _continue_at(self, offset: int, response: "requests.Response") -> None:
        """Check that the answer continues this very file. Some servers honour Range but not If-Range."""
        span = rf"{offset}-\d+" if response.status_code == 206 else r"\*"
        match = re.fullmatch(rf"bytes {span}/(\d+)", response.headers.get("Content-Range", ""))
        total = int(match[1]) if match else None
        version = response.headers.get("Last-Modified" if _moment(self._validator) else "ETag")
        if (
            total is None
            or self._total not in (None, total)
            or (response.status_code == 416 and total != offset)
            or (self._validator and version not in (None, self._validator))
        ):
            self.partial.unlink()
            raise Setback("the server's answer does not continue the part already fetched")
        self._total, self.resumed = total, True

    def _append(self, chunks: Iterator[bytes]) -> None:
        with self.partial.open("ab") as file:
            done = self._size()
            self.progress(done, self._total)
            for chunk in chunks:
                done += file.write(chunk)
                file.flush()
                self.progress(done, self._total)

    def _confirm_end(self, response: "requests.Response") -> None:
        size = self._size()
        if self._total is not None:
            if size > self._total:
                self.partial.unlink()
            if size != self._total:
                raise Setback(f"the server sent {size} bytes of {self._total}")
        # With no length, a dropped connection looks like the end. A second answer has to agree.
        elif not response.raw.chunked and size != self._unconfirmed_size:
            self._unconfirmed_size = size
            raise Setback("the server gave no length, so the file may be cut short")
