"""What a bug report must not tell about its author."""

import getpass
import socket

from xpubuild.redact import Anonymizer


def test_a_home_directory_is_removed_from_compiler_options_too(monkeypatch):
    monkeypatch.setenv("HOME", "/nfs/team/mine")
    text = "-I/nfs/team/mine/a -L/home/other/b -isystem/nfs/team/mine/c /srv/home/kept"
    assert Anonymizer({}, []).text(text) == "-I~/a -L/home/<user>/b -isystem~/c /srv/home/kept"


def test_names_of_user_and_host_are_removed(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "builder7.corp.example")
    monkeypatch.setattr(getpass, "getuser", lambda: "jroe")
    text = r"jroe@builder7: /home/someone/x C:\Users\Other\y proxy.corp.example builder7.corp.example"
    assert (
        Anonymizer({}, ["http://proxy.corp.example/"]).text(text)
        == r"<user>@<host>: /home/<user>/x C:\Users\<user>\y <host> <host>"
    )


def test_any_variable_or_label_that_may_be_a_secret_is_removed():
    anonymizer = Anonymizer({"my_token": "abcdef"}, [])
    document = {"said": ["abcdef", "password: letmein", "signature=abcd"], "third_party/tokenizers": "0123abc"}
    hidden = {"said": ["***", "password: ***", "signature=***"], "third_party/tokenizers": "0123abc"}
    assert anonymizer.document(document) == hidden


def test_code_keeps_what_only_reads_like_a_secret():
    code = b"token = next(words)\nMAX_TOKENS=4096\n\xff"
    assert Anonymizer({}, []).code(code) == code
