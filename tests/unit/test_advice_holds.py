"""A refusal's advice, followed word for word, gives a build that is accepted."""

import re

import pytest

from xpubuild.config import recipes
from xpubuild.config.options import BY_NAME
from xpubuild.errors import UsageError
from xpubuild.system.pythons import choose_python

WISHES = [
    {},
    *({"toolchain": name} for name in ("conda", "packages", "installer", "2024.2", "2025.3", "2026.9", "0.5", "7.1")),
    {"toolchain": "conda@2026.1"},
    {"toolchain": "installer@2024.2"},
    *({"driver": name} for name in ("lts", "rolling")),
    *({"python": version} for version in ("3.8", "3.14t", "3.17")),
    *({name: True} for name in ("pti", "portable", "pip-runtime", "sandbox", "emulate")),
    {"pti": True, "driver": "lts"},
    {"pti": True, "toolchain": "conda"},
    {"arch": "lunarlake"},
    {"profile": "debug"},
    {"set": ["CXX=icpx"]},
    {"with": "triton"},
]


def followed(fix, flags):
    """The first way out that it names."""
    first = re.split(r";|, or |\. ", fix)[0]
    flags = dict(flags)
    for verb, words in re.findall(r"(?i)\b(drop|use|give) ((?:(?!\b(?:drop|use)\b).)*)", first):
        for name, value in re.findall(r"--([a-z-]+)(?: ([\w.@]*\w))?", words):
            if verb.lower() == "drop":
                flags.pop(name, None)
            elif BY_NAME[name].negates:
                flags[BY_NAME[name].negates] = False
            else:
                flags[name] = True if BY_NAME[name].kind == "switch" else value
    return flags


@pytest.mark.parametrize("distro", recipes.names("distros"))
def test_for_each_release(spec_for, distro):
    def refusal_of(flags):
        try:
            spec = spec_for(identity="darwin", **flags)
            # In a sandbox, a distro without a Python of its own would have ours asked for its version.
            if spec.distro.python or not spec.sandboxed:
                choose_python(spec)
        except UsageError as refusal:
            return refusal
        return None

    circles = []
    for torch in [*recipes.versions(), "3.1"]:
        for wish in WISHES:
            flags = {"distro": distro, "torch": torch, **wish}
            # One that the wish has no part in is followed first.
            if wish and (base := refusal_of({"distro": distro, "torch": torch})):
                flags = followed(base.fix, flags)
            for _ in wish:
                if refusal := refusal_of(flags):
                    flags = followed(refusal.fix, flags)
            if wish and (left := refusal_of(flags)):
                circles.append(f"{torch} {wish}: {left.message} {left.fix}")
    assert not circles, "\n".join(circles)
