"""What counts as installed, from the real dpkg-query."""

from dataclasses import replace

from harness import require, script

from xpubuild.provision.package_managers import MANAGERS
from xpubuild.system.machine import Machine


def test_a_package_whose_trigger_is_pending_is_installed(tmp_path):
    require("dpkg-query")
    states = {
        "whole": "installed",
        "triggered": "triggers-pending\nTriggers-Pending: /usr/lib/gcc",
        "half": "unpacked",
        "removed": "config-files",
    }
    fields = "Version: 1\nArchitecture: all\nMaintainer: xpubuild\nDescription: none"
    entries = [f"Package: {name}\n{fields}\nStatus: install ok {state}\n" for name, state in states.items()]
    script(tmp_path / "status", "\n".join(entries))
    program, *arguments = MANAGERS["apt"].listing
    apt = replace(MANAGERS["apt"], listing=(program, f"--admindir={tmp_path}", *arguments))
    assert apt.installed(Machine()) == {"whole", "triggered"}
