"""What a bug report must not tell about its author."""

import getpass
import socket

from xpubuild.reproduce.scrub import Scrubber


def test_a_home_folder_is_removed_from_compiler_options_too(monkeypatch):
    monkeypatch.setenv("HOME", "/nfs/team/mine")
    text = "-I/nfs/team/mine/a -L/home/other/b -isystem/nfs/team/mine/c /srv/home/kept"
    assert Scrubber({}, []).text(text) == "-I~/a -L/home/<user>/b -isystem~/c /srv/home/kept"


def test_names_of_user_and_host_are_removed(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "builder7.corp.example")
    monkeypatch.setattr(getpass, "getuser", lambda: "jroe")
    text = r"jroe@builder7: /home/someone/x C:\Users\Other\y proxy.corp.example builder7.corp.example"
    assert (
        Scrubber({}, ["http://proxy.corp.example/"]).text(text)
        == r"<user>@<host>: /home/<user>/x C:\Users\<user>\y <host> <host>"
    )
