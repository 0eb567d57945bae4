"""Packs of the compiler cache, the choice among a server's builds, and lists that are not to be trusted."""

import json
import platform
import tarfile

import pytest

from xpubuild.config.options import Options
from xpubuild.errors import XpubuildError
from xpubuild.prebuilt.catalogue import File, Published, Traits, nearest_to
from xpubuild.prebuilt.packs import MOST_PACKS, pack
from xpubuild.prebuilt.server import Server, name_of
from xpubuild.prebuilt.wheels import candidates, of_version

SHA256 = "a" * 64


def packed(tmp_path, earlier, entries):
    (directory := tmp_path / f"entries-{len(list(tmp_path.iterdir()))}" / "ab").mkdir(parents=True)
    for name, content in entries.items():
        (directory / name).write_text(content)
    packs = pack(directory.parent, earlier, tmp_path / "packs")
    # As ccache reads them: the first that has an entry counts.
    seen = {}
    for archive in reversed(packs):
        with tarfile.open(archive) as tar:
            seen |= {member.name[3:]: tar.extractfile(member).read().decode() for member in tar}
    assert entries.items() <= seen.items()
    return packs


def test_a_pack_stays_while_half_of_it_is_in_use(tmp_path):
    first = packed(tmp_path, [], {"a": "1", "b": "1", "c": "1", "d": "1"})
    assert packed(tmp_path, first, {"a": "1", "b": "1", "c": "1", "d": "1"}) == first
    second = packed(tmp_path, first, {"a": "1", "b": "1", "c": "2", "d": "2"})
    assert second[1:] == first
    assert packed(tmp_path, second, {"a": "1", "b": "3", "c": "2", "d": "2"})[1:] == second[:1]


def test_an_entry_that_changes_back_is_not_hidden_by_a_newer_pack(tmp_path):
    first = packed(tmp_path, [], {"a": "1", "b": "1", "c": "1"})
    second = packed(tmp_path, first, {"a": "2", "b": "1", "c": "1", "d": "2"})
    assert len(packed(tmp_path, second, {"a": "1", "b": "1", "c": "1", "d": "2"})) == 3


def test_small_packs_do_not_pile_up_and_a_damaged_one_is_replaced(tmp_path):
    packs, entries = [], {}
    for night in range(20):
        entries[f"n{night}"] = "x"
        packs = packed(tmp_path, packs, entries)
    assert len(packs) == MOST_PACKS
    packs[-1].write_text("Damaged")
    packed(tmp_path, packs, entries)


def build(cell, commit="1", epoch=0, variables=None, **tools):
    traits = Traits(tools=tools, variables=variables or {}, sources={"the commit": commit}, epoch=epoch)
    return Published(wheel=File("", ""), cell=cell, traits=traits)


def test_the_compiler_counts_before_the_variables_and_those_before_the_commit():
    ours = build("", epoch=100, gcc="12", Python="3.11").traits
    builds = [
        build("the same", gcc="12", Python="3.11", epoch=100),
        build("a day later", "2", gcc="12", Python="3.11", epoch=101),
        build("long before", "3", gcc="12", Python="3.11", epoch=50),
        build("another flag", gcc="12", Python="3.11", variables={"CFLAGS": "-O1"}),
        build("another Python", gcc="12", Python="3.12"),
        build("another gcc", gcc="11", Python="3.11"),
    ]
    assert [nearest_to(ours, builds[place:]) for place in range(len(builds))] == builds


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"path": "../../secret", "sha256": SHA256}, "no file of its own"),
        ({"path": "a.whl", "sha256": ""}, "no file of its own"),
        ({"path": "a.whl", "sha256": "../.."}, "is damaged"),
        ("", "is damaged"),
    ],
)
def test_a_wrong_list_of_builds_is_refused(tmp_path, content, words):
    (tmp_path / "builds.json").write_text(json.dumps({"format": 2, "builds": [{"wheel": content}]}))
    with pytest.raises(XpubuildError, match=words):
        Server(Options(from_nightly=str(tmp_path)), tmp_path / "cache").builds()


def test_a_directory_that_is_no_server_is_named(tmp_path):
    with pytest.raises(XpubuildError, match=r"builds\.json: there is no such file"):
        Server(Options(from_nightly=str(tmp_path)), tmp_path / "cache").builds()


def test_a_pip_index_gives_the_wheel_of_a_version_for_this_system_and_python(tmp_path):
    here = f"manylinux_2_28_{platform.machine()}"
    names = [
        f"torch-2.6.0.dev20241101%2Bxpu-cp310-cp310-{here}.whl",
        f"torch-2.6.0.dev20241101%2Bxpu-cp313-cp313t-{here}.whl",
        f"torch-2.6.0.dev20241102%2Bxpu-cp310-cp310-{here}.whl",
        f"torch-2.6.0.dev20241103%2Bcpu-cp310-cp310-{here}.whl",
        "torch-2.6.0.dev20241104%2Bxpu-cp310-cp310-macosx_11_0_arm64.whl",
        "torch-2.6.0.tar.gz",
    ]
    (tmp_path / "torch").mkdir()
    links = "".join(f'<A HREF="../{name}#sha256={SHA256}">{name}</A>\r\n' for name in names)
    (tmp_path / "torch/index.html").write_text(f"\ufeff<!DOCTYPE html><html>{links}")
    server = Server(Options(from_nightly=str(tmp_path)), tmp_path / "cache")
    found = list(candidates(server.builds(), "xpu"))

    def chosen(version, python):
        wheel = of_version(found, version, python, "It").wheel
        assert wheel.sha256 == SHA256 and wheel.path.startswith(tmp_path.as_uri())
        return names.index(name_of(wheel).replace("+", "%2B"))

    assert [chosen("", "3.10"), chosen("2.6.0.dev20241101+xpu", "3.10"), chosen("2.6.0.*", "3.13t")] == [2, 0, 1]
