import random
import shutil
import subprocess
import zipfile

import pytest
from harness import require

from xpubuild.wheels.compression import compress

MEMBERS = {
    "torch/__init__.py": b"print('torch')\n" * 100,
    "torch/py.typed": b"",
    "torch/lib/libtorch_xpu.so": bytes(range(256)) * 150_000,
    "torch/größe.bin": random.Random(0).randbytes(5 << 20),
}


def packed(path, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in MEMBERS.items():
            member = zipfile.ZipInfo(name, (2024, 10, 29, 12, 0, 0))
            member.external_attr = (0o100755 if name.endswith(".so") else 0o100644) << 16
            archive.writestr(member, content, compression)
    return path


def listing(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return [(each.filename, each.date_time, each.external_attr, archive.read(each)) for each in archive.infolist()]


@pytest.mark.parametrize("zip64_limit", [zipfile.ZIP64_LIMIT, 1000])
def test_a_wheel_shrinks_and_keeps_its_files(tmp_path, monkeypatch, zip64_limit):
    require("unzip")
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_limit)
    wheel = packed(tmp_path / "torch.whl")
    before = listing(wheel)
    compress(wheel, jobs=2)
    assert wheel.stat().st_size < 6 << 20
    assert listing(wheel) == before
    # Unlike zipfile, it compares each member's own header with the directory.
    subprocess.run(["unzip", "-tqq", wheel], check=True)
    assert [path.name for path in tmp_path.iterdir()] == ["torch.whl"]


def test_the_bytes_do_not_depend_on_the_number_of_jobs(tmp_path):
    one = packed(tmp_path / "one.whl")
    many = shutil.copy(one, tmp_path / "many.whl")
    compress(one, jobs=1)
    compress(many, jobs=7)
    assert one.read_bytes() == many.read_bytes()


def test_a_compressed_wheel_stays_as_it_is(tmp_path):
    wheel = packed(tmp_path / "torch.whl", zipfile.ZIP_DEFLATED)
    before = wheel.read_bytes()
    compress(wheel, jobs=2)
    assert wheel.read_bytes() == before
