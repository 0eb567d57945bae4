"""One HTTP transfer into a partial file: resumed where that is safe, retried where that can help.

requests, urllib3, ssl and email are slow to load, so they are imported where they are used.
"""

import itertools
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from xpubuild.errors import XpubuildError
from xpubuild.files import short_digest
from xpubuild.redact import without_credentials
from xpubuild.store import read_stored, write_stored
from xpubuild.system import cancel

if TYPE_CHECKING:
    import requests
    from urllib3 import Retry

STALL_SECONDS = 30.0
# After so many further attempts that get no further than those before them, the transfer fails.
RETRIES = 5
BACK_OFF_SECONDS = 1.0
LONGEST_RETRY_AFTER_SECONDS = 120
POLL_SECONDS = 0.05
CHUNK_BYTES = 128 << 10

_NO_ANSWER = "the server did not answer in time"
_PROXY_LOGIN = "the proxy wants a login (HTTP 407)"
_NETWORK_FIX = "Check the network and HTTPS_PROXY, or name another source under [mirrors]. Then run again."
_PROXY_FIX = "Check HTTPS_PROXY, HTTP_PROXY and NO_PROXY. A login goes in as http://user:password@proxy:port."
_TRUST_FIX = "If your company inspects TLS, put its certificate in the system store or in REQUESTS_CA_BUNDLE."


class Setback(XpubuildError):
    """A failure that another attempt may not meet."""

    def __init__(self, reason: str, fix: str = _NETWORK_FIX, retry_after: float = 0) -> None:
        super().__init__(reason, fix)
        self.retry_after = retry_after


def _retry() -> "Retry":
    """Only the policy. Inside an adapter it would not cover a body that breaks off, nor hear Ctrl-C while it waits."""
    from urllib3 import Retry

    return Retry(
        RETRIES,
        status_forcelist=(408, 425, 429, 500, 502, 503, 504),
        backoff_factor=BACK_OFF_SECONDS,
        retry_after_max=LONGEST_RETRY_AFTER_SECONDS,
    )


def _session() -> "requests.Session":
    import ssl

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
    import ssl

    from requests.exceptions import ProxyError

    cause = _first_cause(error)
    reason = without_credentials(getattr(cause, "strerror", None) or str(cause))
    if isinstance(cause, ssl.SSLCertVerificationError):
        return XpubuildError(f"the server's certificate is not trusted ({cause.verify_message})", _TRUST_FIX)
    if isinstance(error, ProxyError):
        # http.client gives the status of a refused tunnel only in its message.
        if re.search(r"failed: 40[37]", reason):
            return XpubuildError(f"the proxy failed ({reason})", _PROXY_FIX)
        return Setback(f"the proxy failed ({reason})", _PROXY_FIX)
    if isinstance(cause, TimeoutError):
        return Setback(_NO_ANSWER)
    if isinstance(error, ValueError):
        return XpubuildError(
            "the address, or that of the proxy, is not valid",
            "Check [mirrors] and HTTPS_PROXY. Special characters in a password need percent-encoding.",
        )
    if type(error) is OSError:  # How requests reports a missing certificate bundle.
        return XpubuildError(reason, "Check REQUESTS_CA_BUNDLE and CURL_CA_BUNDLE.")
    return Setback(f"the connection failed ({reason})")


def _first_cause(error: BaseException) -> BaseException:
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return error


def _exchange(
    url: str, headers: dict[str, str], timeout: float, check: Callable[[], None], follow: bool = True
) -> Generator[Any, None, None]:
    """The response, then the chunks of its body as they were sent.

    No signal interrupts a DNS lookup or a socket, so a thread does that work.
    When `check` raises, the thread is left behind.
    """
    from requests.utils import DEFAULT_CA_BUNDLE_PATH

    bundle = os.getenv("REQUESTS_CA_BUNDLE") or os.getenv("CURL_CA_BUNDLE") or DEFAULT_CA_BUNDLE_PATH
    arrivals: queue.Queue[Any] = queue.Queue(maxsize=16)
    unwanted = threading.Event()

    def hand_over(item: object) -> None:
        while not unwanted.is_set():
            with suppress(queue.Full):
                arrivals.put(item, timeout=POLL_SECONDS)
                return

    def receive() -> None:
        """Hands over the response, each chunk, and None for the end. An error is handed over in their place."""
        options: dict[str, Any] = {"headers": headers, "timeout": timeout, "allow_redirects": follow}
        try:
            with _session() as session, session.get(url, stream=True, verify=bundle, **options) as response:
                body = response.raw.stream(CHUNK_BYTES, decode_content=False)
                for item in itertools.chain([response], body, [None]):
                    hand_over(item)
                    if unwanted.is_set():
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
            raise Setback(_NO_ANSWER)

    try:
        with closing(_exchange(url, {"Range": "bytes=0-0"}, timeout, check, follow=False)) as exchange:
            status = next(exchange).status_code
    except XpubuildError as error:
        return error.message
    if status == 407:
        return _PROXY_LOGIN
    return None


def _timestamp(date: str) -> float | None:
    """None if the text is no HTTP date."""
    import email.utils

    try:
        parts = email.utils.parsedate_tz(date)
        if parts is None:
            return None
        return email.utils.mktime_tz(parts)
    except (ValueError, OverflowError):
        return None


def _refusal(response: "requests.Response") -> XpubuildError:
    from urllib3.exceptions import InvalidHeader

    status, retry = response.status_code, _retry()
    reason = f"the server answered HTTP {status} {response.reason}".strip()
    if retry.is_retry("GET", status):
        with suppress(InvalidHeader):
            return Setback(reason, retry_after=retry.get_retry_after(response.raw) or 0)
        return Setback(reason)
    if status == 407:
        return XpubuildError(_PROXY_LOGIN, _PROXY_FIX)
    if status in (401, 403):
        return XpubuildError(reason, "Check the login in the address, and that your network allows the site.")
    return XpubuildError(reason, "Check the address. If the file has moved, say where to under [mirrors].")


def _validator(response: "requests.Response") -> str:
    """The tag or date by which If-Range can name this version of the file. Empty if two versions could share it."""
    tag = response.headers.get("ETag", "")
    if tag.startswith("W/"):
        return ""
    if tag:
        return tag
    modified = response.headers.get("Last-Modified", "")
    changed_at = _timestamp(modified)
    sent_at = _timestamp(response.headers.get("Date", ""))
    # A file that is sent in the second of its last change may change again under the same date.
    if changed_at is None or sent_at is None or changed_at >= sent_at:
        return ""
    return modified


def _stated_length(response: "requests.Response") -> int | None:
    length = response.headers.get("Content-Length", "")
    if length.isdecimal() and not response.raw.chunked:
        return int(length)
    return None


def _total_if_continued(response: "requests.Response", offset: int) -> int | None:
    """The whole file's size, if this answer to a Range request goes on at `offset`, or says that it ends there."""
    content_range = response.headers.get("Content-Range", "")
    if response.status_code == 206:
        if match := re.fullmatch(rf"bytes {offset}-\d+/(\d+)", content_range):
            return int(match[1])
        return None
    match = re.fullmatch(r"bytes \*/(\d+)", content_range)
    if match and int(match[1]) == offset:
        return offset
    return None


class _Resume(msgspec.Struct):
    origin: str
    validator: str
    total: int | None


@dataclass
class Transfer:
    """Its errors hold only the reason: the caller says which download it was."""

    url: str
    partial: Path
    resume_file: Path  # Tells a later process which version of the file `partial` is a part of.
    pinned: bool  # The file's checksum is known, and will catch whatever goes wrong here.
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
        saved = read_stored(self.resume_file, _Resume)
        # One server's validator means nothing to another.
        if saved and saved.origin == self._origin:
            self._validator, self._total = saved.validator, saved.total

    def run(self) -> None:
        furthest, retry = self._resumable_size(), _retry()
        while True:
            try:
                self._attempt()
                break
            except Setback as setback:
                # Only bytes beyond the furthest so far count as progress, and renew the attempts.
                if self._size() > furthest:
                    furthest, retry = self._size(), _retry()
                if not retry.total:
                    raise
                retry = retry.increment()
                wait = max(retry.get_backoff_time(), setback.retry_after)
                self.note(f"{setback.message}; trying again in {wait:.3g} s")
                self.pause(wait)
        self.resume_file.unlink(missing_ok=True)

    def _size(self) -> int:
        if not self.partial.exists():
            return 0
        return self.partial.stat().st_size

    def _resumable_size(self) -> int:
        """Resuming is safe only if a validator or a checksum would show that the file has changed meanwhile."""
        if self._validator or self.pinned:
            return self._size()
        return 0

    def _attempt(self) -> None:
        offset = self._resumable_size()
        exchange = _exchange(self.url, self._range_headers(offset), STALL_SECONDS, lambda: self.pause(0))
        with closing(exchange):
            response: requests.Response = next(exchange)
            is_whole_file = response.status_code == 200
            # 206 brings the rest of the file, and 416 says that there is no rest.
            answers_range = offset > 0 and response.status_code in (206, 416)
            if not (is_whole_file or answers_range):
                raise _refusal(response)
            if not self.pinned:
                self._refuse_unverifiable(response)
            if is_whole_file:
                self._take_whole(response, exchange)
            else:
                self._take_rest(response, exchange, offset)
        self._confirm_end(response)

    def _range_headers(self, offset: int) -> dict[str, str]:
        if not offset:
            return {}
        headers = {"Range": f"bytes={offset}-"}
        if self._validator:
            headers["If-Range"] = self._validator
        return headers

    def _refuse_unverifiable(self, response: "requests.Response") -> None:
        fix = "Name another source under [mirrors], or pin the file's SHA-256."
        # Either a .gz file is mislabelled, or something compressed the file on its way. Nothing tells which.
        encoding = response.headers.get("Content-Encoding", "").lower()
        if encoding not in ("", "identity"):
            raise XpubuildError(f"the server sent it with Content-Encoding {encoding}, unasked", fix)
        secure = [step.url.lower().startswith("https:") for step in (*response.history, response)]
        if secure[0] and not all(secure):
            raise XpubuildError("the server redirected from HTTPS to plain HTTP", fix)

    def _take_whole(self, response: "requests.Response", body: Iterator[bytes]) -> None:
        first = next(body, b"")
        # This comes before the partial file is given up, so that a login page does not cost the gigabytes in it.
        self.inspect(first, response.headers.get("Content-Type", ""))
        self._total = _stated_length(response)
        self._validator = _validator(response)
        self.resumed = False
        # The old bytes go first, so that a kill never leaves them under the new validator.
        self.partial.unlink(missing_ok=True)
        write_stored(self.resume_file, _Resume(self._origin, self._validator, self._total))
        self._append(itertools.chain([first], body))

    def _take_rest(self, response: "requests.Response", body: Iterator[bytes], offset: int) -> None:
        total = _total_if_continued(response, offset)
        if total is None or not self._is_same_version(response, total):
            self.partial.unlink()
            raise Setback("the server's answer does not continue the part already fetched")
        self._total = total
        self.resumed = True
        if response.status_code == 416:
            # Its body is an error page, and no part of the file.
            body = iter(())
        self._append(body)

    def _is_same_version(self, response: "requests.Response", total: int) -> bool:
        """Some servers honour Range but not If-Range, and would send the rest of a newer file."""
        if self._total not in (None, total):
            return False
        if not self._validator:
            return True
        header = "ETag"
        if _timestamp(self._validator):
            header = "Last-Modified"
        return response.headers.get(header) in (None, self._validator)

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
        elif not response.raw.chunked and size != self._unconfirmed_size:
            # With no length, a dropped connection looks like the end, so a second answer has to agree on the size.
            self._unconfirmed_size = size
            raise Setback("the server gave no length, so the file may be cut short")
