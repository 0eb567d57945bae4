import base64
import email.utils
import errno
import gzip
import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest
from faulty_server import Fault, FaultyServer, File, Proxy, make_certificate

from xpubuild.errors import Interrupted, XpubuildError
from xpubuild.system import cancel, transfer
from xpubuild.system.download import Download, Downloader, reachable

PART = transfer.CHUNK_BYTES
CONTENT = b"#!" + random.Random(1).randbytes(4 * PART)
OTHER = b"#!" + random.Random(2).randbytes(4 * PART)
SHA256 = hashlib.sha256(CONTENT).hexdigest()
PAGE = b"\n<!DOCTYPE html><html><body>Please log in</body></html>"
DROP = Fault(drop_after=PART)
NO_LENGTH = {"Content-Length": None}
LONG_AGO = "Tue, 01 Oct 2024 00:00:00 GMT"

CHILD = """
import sys
from pathlib import Path
from xpubuild.system.download import Download, Downloader

def progress(download, done, total):
    print(done, flush=True)

Downloader(Path(sys.argv[1]), progress=progress).fetch(Download(sys.argv[2], sys.argv[2]))
"""


@pytest.fixture(autouse=True)
def quick_and_isolated(monkeypatch, tmp_path, stranger):
    monkeypatch.setattr(transfer, "RETRIES", 2)
    monkeypatch.setattr(transfer, "BACK_OFF_SECONDS", 0)
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")):
            monkeypatch.delenv(name)
    # Stores of one certificate load far faster than the real ones.
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(stranger[0]))
    monkeypatch.setenv("SSL_CERT_FILE", str(stranger[0]))
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("company"))


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("stranger"), "DNS:other.invalid")


@pytest.fixture
def server():
    with FaultyServer() as server:
        yield server


@pytest.fixture
def tls_server(certificate):
    with FaultyServer(certificate) as server:
        yield server


@pytest.fixture
def proxy():
    with Proxy() as proxy:
        yield proxy


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def notes():
    return []


@pytest.fixture
def downloader(cache, notes):
    return Downloader(cache, note=notes.append)


@pytest.fixture
def installer(server):
    return offer(server)


def offer(server, file=None, name="setup.sh", **options):
    url = server.add(name, file or File(CONTENT))
    return Download(url, url, **options)


def failure(downloader, download):
    with pytest.raises(XpubuildError) as caught:
        downloader.fetch(download)
    assert not downloader.path_of(download).exists()
    assert caught.value.fix
    return caught.value


def ranges(server):
    return [request.headers.get("Range") for request in server.requests]


def start_child(cache, download):
    """Another process, once it has written the first part."""
    child = subprocess.Popen([sys.executable, "-c", CHILD, cache, download.url], stdout=subprocess.PIPE)
    assert any(int(line) == PART for line in child.stdout)
    return child


def test_fetches_once_and_records_the_checksum(server, installer, cache):
    seen = []
    downloader = Downloader(cache, progress=lambda *report: seen.append(report))
    assert downloader.recorded_sha256(installer) is None
    assert not cache.exists()
    path = downloader.fetch(installer)
    assert downloader.fetch(installer) == downloader.path_of(installer) == path
    assert path.read_bytes() == CONTENT
    assert len(server.requests) == 1
    assert seen[-1] == (installer, len(CONTENT), len(CONTENT))
    record = json.loads(path.with_name(".checksum.json").read_text())
    assert record == {"format": 2, "url": installer.url, "sha256": SHA256}


@pytest.mark.parametrize(
    ("tail", "name"),
    [("a%20b.exe?x=/y", "a_b.exe"), ("..", "download"), ("", "download"), (".lock", "lock"), ("NUL", "_NUL")],
)
def test_names_are_safe(downloader, cache, tail, name):
    path = downloader.path_of(Download(f"https://example.invalid/{tail}", ""))
    assert (path.parent.parent, path.name) == (cache, name)


@pytest.mark.parametrize("file", [File(CONTENT), File(CONTENT, etag=None, modified=LONG_AGO)])
def test_resume_fetches_only_the_rest_while_progress_renews_the_retries(server, downloader, file):
    server.always = DROP
    assert downloader.fetch(offer(server, file)).read_bytes() == CONTENT
    assert len(server.requests) == 5
    assert sum(request.sent for request in server.requests) == len(CONTENT)
    assert server.requests[1].headers["If-Range"] == (file.etag or file.modified)


@pytest.mark.parametrize(
    "faults",
    [
        [Fault(drop_after=0)],
        [Fault(stall_after=PART)],
        [Fault(silent=True)],
        [Fault(drop_after=PART, chunked=True), Fault(chunked=True)],
        [Fault(drop_after=PART, headers=NO_LENGTH)],
        [Fault(headers=NO_LENGTH)],
        [Fault(drop_after=PART, headers=NO_LENGTH), *[Fault(ignore_range=True, headers=NO_LENGTH)] * 2],
        [DROP, Fault(ignore_range=True)],
        [DROP, Fault(shift_range=-5)],
        [DROP, Fault(shift_range=5)],
        [DROP, Fault(headers={"Content-Range": None})],
        [DROP, Fault(status=416)],
        [Fault(status=429), Fault(status=503, body=PAGE)],
    ],
)
def test_faults_never_damage_the_file(server, installer, downloader, monkeypatch, faults):
    if faults[0].silent or faults[0].stall_after:
        monkeypatch.setattr(transfer, "STALL_SECONDS", 0.3)
    server.faults = list(faults)
    assert downloader.fetch(installer).read_bytes() == CONTENT
    assert len(server.requests) > 1


@pytest.mark.parametrize("ignore_if_range", [False, True])
def test_a_file_changed_midway_is_not_mixed(server, installer, downloader, ignore_if_range):
    server.faults = [DROP, Fault(replace_with=File(OTHER, '"2"'), ignore_if_range=ignore_if_range)]
    assert downloader.fetch(installer).read_bytes() == OTHER


@pytest.mark.parametrize("etag", [None, 'W/"1"'])
def test_no_resume_without_a_strong_validator(server, downloader, etag):
    server.faults = [DROP, Fault(replace_with=File(OTHER, etag))]
    assert downloader.fetch(offer(server, File(CONTENT, etag))).read_bytes() == OTHER
    assert ranges(server) == [None, None]


def test_a_pinned_checksum_allows_resume_and_catches_a_mix(server, downloader):
    server.faults = [DROP, Fault(replace_with=File(CONTENT, None))]
    assert downloader.fetch(offer(server, File(OTHER, None), sha256=SHA256.upper())).read_bytes() == CONTENT
    assert ranges(server) == [None, f"bytes={PART}-", None]


def test_a_part_from_another_mirror_is_not_resumed(server, installer, downloader):
    server.faults = [DROP, Fault(status=404)]
    failure(downloader, installer)
    assert downloader.fetch(replace(installer, source=server.add("b", File(OTHER)))).read_bytes() == OTHER


def test_the_same_first_part_over_and_over_is_no_progress(server, installer, downloader):
    server.always = Fault(drop_after=PART, ignore_range=True)
    assert "connection failed" in failure(downloader, installer).message
    assert len(server.requests) == 3


@pytest.mark.parametrize(("status", "attempts"), [(404, 1), (403, 1), (206, 1), (503, 3)])
def test_only_passing_statuses_are_retried(server, installer, downloader, status, attempts):
    server.always = Fault(status=status)
    assert f"HTTP {status}" in failure(downloader, installer).message
    assert len(server.requests) == attempts


def test_the_wait_grows_with_each_failure(server, installer, downloader, notes, monkeypatch):
    monkeypatch.setattr(transfer, "RETRIES", 3)
    monkeypatch.setattr(transfer, "BACK_OFF_SECONDS", 0.01)
    server.always = Fault(status=503)
    failure(downloader, installer)
    assert [note.split()[-2] for note in notes] == ["0", "0.02", "0.04"]


@pytest.mark.parametrize(
    ("asked", "wait"),
    [("3600", "0.02"), (email.utils.formatdate(time.time() + 86400), "0.02"), (LONG_AGO, "0"), ("soon", "0")],
    ids=["seconds", "date", "past", "nonsense"],
)
def test_retry_after_is_honoured_up_to_a_cap(server, installer, downloader, notes, monkeypatch, asked, wait):
    monkeypatch.setattr(transfer, "LONGEST_RETRY_AFTER_SECONDS", 0.02)
    server.faults = [Fault(status=429, headers={"Retry-After": asked})]
    downloader.fetch(installer)
    assert notes[0].endswith(f"trying again in {wait} s.")


@pytest.mark.parametrize(
    ("fault", "options", "reason"),
    [
        (Fault(200, PAGE), {}, "HTML page"),
        (Fault(200, b"Denied", {"Content-Type": "text/html"}), {}, "HTML page"),
        (Fault(200, b""), {}, "0 bytes"),
        (Fault(), {"magic": (b"MZ",)}, "another kind"),
        (Fault(200, gzip.compress(b"#!"), {"Content-Encoding": "gzip"}), {}, "Content-Encoding"),
        (Fault(), {"sha256": "0" * 64}, "is pinned"),
    ],
)
def test_a_wrong_body_is_refused_and_not_recorded(server, downloader, fault, options, reason):
    server.always = fault
    download = offer(server, **options)
    assert reason in failure(downloader, download).message
    assert downloader.recorded_sha256(download) is None


def test_a_pinned_archive_survives_wrong_labels(server, downloader):
    archive = gzip.compress(b"tar")
    server.always = Fault(headers={"Content-Encoding": "gzip", "Content-Type": "text/html"})
    download = offer(server, File(archive), sha256=hashlib.sha256(archive).hexdigest())
    assert downloader.fetch(download).read_bytes() == archive


def test_a_login_page_does_not_cost_the_part_already_fetched(server, installer, downloader):
    server.faults = [DROP, Fault(200, PAGE)]
    failure(downloader, installer)
    assert downloader.fetch(installer).read_bytes() == CONTENT
    assert ranges(server)[-1] == f"bytes={PART}-"


def test_a_damaged_copy_is_fetched_again(installer, downloader, notes):
    downloader.fetch(installer).write_bytes(OTHER)
    assert downloader.fetch(installer).read_bytes() == CONTENT
    assert "damaged" in notes[-1]


def test_a_change_after_first_use_is_refused_until_the_fix_is_applied(server, installer, downloader):
    path = downloader.fetch(installer)
    path.unlink()
    offer(server, File(OTHER))
    assert f"delete {path.parent}" in failure(downloader, installer).fix
    shutil.rmtree(path.parent)
    assert downloader.fetch(installer).read_bytes() == OTHER


@pytest.mark.parametrize("record", ["{", "[]", json.dumps({"format": 2, "url": "", "sha256": "12"})])
def test_an_unreadable_record_is_not_overwritten(installer, downloader, record):
    path = downloader.fetch(installer)
    path.unlink()
    path.with_name(".checksum.json").write_text(record)
    assert "checksum record" in failure(downloader, installer).message


def test_the_checksum_that_an_earlier_release_recorded_still_holds(installer, downloader):
    path = downloader.fetch(installer)
    path.with_name(".checksum.json").write_text(json.dumps({"format": 1, "url": installer.url, "sha256": "0" * 64}))
    assert downloader.recorded_sha256(installer) == "0" * 64


def test_a_mutable_file_is_fetched_each_time_unless_offline(server, downloader, cache):
    key = offer(server, mutable=True)
    downloader.fetch(key)
    offer(server, File(OTHER), mutable=True)
    assert Downloader(cache, offline=True).fetch(key).read_bytes() == CONTENT
    assert downloader.fetch(key).read_bytes() == OTHER
    assert downloader.recorded_sha256(key) is None


def test_offline_never_asks_the_server(server, installer, cache):
    assert "offline" in failure(Downloader(cache, offline=True), installer).message
    assert not server.requests
    assert not cache.exists()


@pytest.mark.parametrize("spell", [str, Path.as_uri])
def test_a_local_source_works_offline(tmp_path, cache, spell):
    local = tmp_path / "my ü 100%.sh"
    download = Download("https://example.invalid/setup.sh", spell(local))
    downloader = Downloader(cache, offline=True)
    assert "no such file" in failure(downloader, download).message
    assert "no such file" in reachable(download.source)
    local.write_bytes(CONTENT)
    assert downloader.fetch(download).read_bytes() == CONTENT
    assert reachable(download.source) is None


def test_a_full_disk_keeps_the_part(server, installer, downloader, cache):
    def fill_disk(download, done, total):
        # Raised from within the write loop, where the real error arises.
        if done:
            raise OSError(errno.ENOSPC, "No space left on device")

    assert "is full" in failure(Downloader(cache, progress=fill_disk), installer).message
    assert downloader.fetch(installer).read_bytes() == CONTENT
    assert ranges(server) == [None, f"bytes={PART}-"]


def test_credentials_reach_the_server_and_nothing_else(server, installer, downloader, notes, cache):
    url = installer.url.replace("://", "://me:secret@")
    server.faults = [DROP, Fault(status=401)]
    texts = [failure(downloader, Download(url, url)).message]
    texts += [path.read_text() for path in cache.glob("*/.*.json")]
    downloader.fetch(Download(url, url))
    texts += [path.read_text() for path in cache.glob("*/.*.json")]
    texts += [failure(downloader, Download("other", url.replace("secret", "secret/secret"))).message]
    assert "secret" not in "".join(texts + notes)
    assert server.requests[0].headers["Authorization"] == f"Basic {base64.b64encode(b'me:secret').decode()}"


def test_fetch_all_runs_in_parallel_and_keeps_the_order(server, cache):
    first, second = offer(server), offer(server, File(OTHER), "other.sh")
    both_started = threading.Barrier(2, timeout=60)

    def wait_for_the_other(download, done, total):
        if done == 0:
            both_started.wait()

    downloader = Downloader(cache, progress=wait_for_the_other)
    paths = downloader.fetch_all([first, second, first])
    assert [path.read_bytes() for path in paths] == [CONTENT, OTHER, CONTENT]


def test_one_failure_stops_the_batch(server, installer, downloader):
    server.always = Fault(stall_after=PART)
    missing = f"{server.address}/missing"
    with pytest.raises(XpubuildError, match="404"):
        downloader.fetch_all([installer, Download(missing, missing)])
    assert not downloader.path_of(installer).exists()


@pytest.mark.parametrize("fault", [Fault(silent=True), Fault(stall_after=PART)])
def test_a_signal_ends_a_stall(server, installer, downloader, notes, monkeypatch, fault):
    received = []
    monkeypatch.setattr(cancel, "_received", received)
    server.always = fault

    def interrupt_once_stalled():
        if server.stalled.wait(60):
            received.append(signal.SIGINT)

    threading.Thread(target=interrupt_once_stalled).start()
    with pytest.raises(Interrupted):
        downloader.fetch(installer)
    assert not notes


def test_a_second_process_waits_and_shares_the_file(server, installer, cache):
    server.faults = [Fault(stall_after=PART)]
    with start_child(cache, installer) as child:
        # The only note is the one about waiting, so the child goes on only once this process waits.
        path = Downloader(cache, note=lambda text: server.release.set()).fetch(installer)
        child.communicate()
    assert (child.returncode, len(server.requests)) == (0, 1)
    assert path.read_bytes() == CONTENT


def test_a_killed_process_frees_the_lock_and_leaves_its_part(server, installer, downloader, cache):
    server.faults = [Fault(stall_after=PART)]
    with start_child(cache, installer) as child:
        child.kill()
    assert downloader.fetch(installer).read_bytes() == CONTENT
    assert ranges(server) == [None, f"bytes={PART}-"]


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_a_company_certificate_must_be_trusted_first(
    tls_server, certificate, downloader, notes, monkeypatch, tmp_path, variable
):
    download = offer(tls_server)
    assert "not trusted" in failure(downloader, download).message
    assert "not trusted" in reachable(download.url, timeout=60)
    assert not notes
    if variable == "SSL_CERT_DIR":  # A directory laid out as the system store is.
        command = ["openssl", "x509", "-noout", "-hash", "-in", certificate[0]]
        shutil.copy(certificate[0], tmp_path / f"{subprocess.check_output(command, text=True).strip()}.0")
    else:
        monkeypatch.setenv(variable, str(certificate[0]))
    assert downloader.fetch(download).read_bytes() == CONTENT


def test_a_trusted_certificate_for_another_name_is_refused(stranger, downloader):
    with FaultyServer(stranger) as server:
        assert "mismatch" in failure(downloader, offer(server)).message


def test_a_missing_bundle_is_named(tls_server, downloader, monkeypatch, tmp_path):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "gone.pem"))
    assert "gone.pem" in failure(downloader, offer(tls_server)).message


def test_a_redirect_out_of_tls_needs_a_pin(tls_server, installer, certificate, downloader, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    tls_server.always = Fault(status=302, headers={"Location": installer.url})
    assert "plain HTTP" in failure(downloader, offer(tls_server)).message
    assert downloader.fetch(offer(tls_server, sha256=SHA256)).read_bytes() == CONTENT


@pytest.mark.parametrize(("origin", "variable"), [("server", "HTTP_PROXY"), ("tls_server", "HTTPS_PROXY")])
def test_proxies(request, proxy, certificate, downloader, monkeypatch, origin, variable):
    download = offer(request.getfixturevalue(origin), mutable=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate[0]))
    proxy.authorization = f"Basic {base64.b64encode(b'me:secret').decode()}"
    monkeypatch.setenv(variable, proxy.address)
    assert "407" in failure(downloader, download).message
    assert "407" in reachable(download.url, timeout=60)
    monkeypatch.setenv(variable, proxy.address.replace("://", "://me:secret@"))
    assert downloader.fetch(download).read_bytes() == CONTENT
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert downloader.fetch(download).read_bytes() == CONTENT
    assert len(proxy.requests) == 3


def test_any_answer_is_reachable_and_silence_is_not(server):
    assert reachable(f"{server.address}/missing", timeout=60) is None
    server.always = Fault(silent=True)
    assert reachable(server.address, timeout=0.1) == "the server did not answer in time"


def test_importing_loads_no_slow_library():
    slow = {"requests", "filelock", "ssl", "email.utils"}
    code = f"import sys, xpubuild.system.download; print(*{slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == []
