"""Libraries made with the real gcc, around images made with the real ocloc."""

import functools
import struct
from pathlib import Path

import pytest
import zstandard
from harness import require, sh, unavailable

from xpubuild.config.user_options import UserOptions
from xpubuild.environment.runner import Runner
from xpubuild.errors import XpubuildError
from xpubuild.pipeline.prepare import prepare
from xpubuild.system.machine import Machine
from xpubuild.system.ocloc import ip_versions, known_targets
from xpubuild.wheels import gpu_images
from xpubuild.wheels.contents import holds_any, missing_aot_targets, needed_libraries, wants_executable_stack
from xpubuild.wheels.inspection import Inspection

PRODUCT_CONFIG_NOTE = struct.pack("<III", 8, 4, 6) + b"IntelGT\0"


def count_aot_images(libraries):
    """Kernels that were compiled for three GPUs count as three images."""
    return sum(len(list(gpu_images.native_images(library.read_bytes()))) for library in libraries)


def empty_kernel():
    """SPIR-V for `kernel void pvc() {}`: the ocloc that xpubuild unpacks has no front end for OpenCL C."""
    void, signature, function, label, bound = range(1, 6)
    name = int.from_bytes(b"pvc\0", "little")
    instructions = [
        (17, 4),  # OpCapability Addresses
        (17, 6),  # OpCapability Kernel
        (14, 2, 2),  # OpMemoryModel Physical64 OpenCL
        (15, 6, function, name),  # OpEntryPoint Kernel
        (19, void),  # OpTypeVoid
        (33, signature, void),  # OpTypeFunction
        (54, void, function, 0, signature),  # OpFunction
        (248, label),  # OpLabel
        (253,),  # OpReturn
        (56,),  # OpFunctionEnd
    ]
    words = [0x07230203, 0x00010000, 0, bound, 0]
    for opcode, *operands in instructions:
        words += [(len(operands) + 1) << 16 | opcode, *operands]
    return struct.pack(f"<{len(words)}I", *words)


def compile_image(ocloc, directory, devices, *options):
    (directory / "kernel.spv").write_bytes(empty_kernel())
    arguments = ["-output", "image.out", "-file", "kernel.spv", "-output_no_suffix", "-spirv_input"]
    sh(ocloc, *arguments, "-device", devices, *options, cwd=directory)
    return (directory / "image.out").read_bytes()


@pytest.fixture(scope="module")
def image(ocloc, tmp_path_factory):
    return functools.cache(lambda devices: compile_image(ocloc, tmp_path_factory.mktemp("image"), devices))


@pytest.fixture(scope="module")
def targets(ocloc):
    machine = Machine()
    versions = functools.cache(lambda name: ip_versions(machine, ocloc, name, machine.environment()))
    return lambda *names: {name: versions(name) for name in names}


@pytest.fixture
def old_ocloc():
    path = Path("/usr/bin/ocloc")
    if not path.exists() or "patchtokens" not in sh(path, "compile", "--help", check=False).stdout:
        unavailable("this needs an ocloc that still writes patch tokens, as Debian 12's intel-opencl-icd has")
    return path


@pytest.fixture
def library(tmp_path_factory):
    require("gcc")

    def make(*blobs, flags=("-Wl,-z,noexecstack",)):
        directory = tmp_path_factory.mktemp("library")
        lines = [".section .rodata"]
        for number, blob in enumerate(blobs):
            (directory / f"{number}.bin").write_bytes(blob)
            lines += [".balign 16", f'.incbin "{number}.bin"']
        (directory / "images.s").write_text("\n".join(lines) + "\n")
        sh("gcc", "-shared", "-nostdlib", "-s", "images.s", "-o", "lib.so", *flags, cwd=directory)
        return directory / "lib.so"

    return make


def compressed(blob):
    """As --offload-compress does it: one frame, with its size and without a checksum."""
    return zstandard.ZstdCompressor(level=10).compress(blob)


plain_and_compressed = pytest.mark.parametrize("pack", [bytes, compressed])


def test_ocloc_gives_the_versions_of_products_and_families(targets, ocloc):
    assert targets("pvc", "12.55.8", "nonsense") == {"pvc": ["12.60.7"], "12.55.8": ["12.55.8"], "nonsense": []}
    assert {"12.70.4", "12.71.4"} < set(targets("xe-lpg")["xe-lpg"])
    assert {"pvc", "xe-lpg", "bmg"} < known_targets(Machine(), ocloc, Machine().environment())


@plain_and_compressed
@pytest.mark.parametrize(
    ("devices", "images", "absent"),
    [
        ("pvc", 1, ["bmg", "xe-lpg", "pvc-vg"]),
        ("bmg", 1, ["pvc", "lnl-m"]),
        ("12.55.8", 1, ["12.60.7", "ats-m75"]),
        ("xe-lpg", 2, ["pvc", "arl-h"]),
        ("pvc,dg2,mtl,bmg", 4, ["lnl-m", "mtl-h"]),
    ],
)
def test_only_the_targets_that_were_compiled_are_found(library, image, targets, pack, devices, images, absent):
    libraries = [library(pack(image(devices)), pack(empty_kernel()))]
    assert missing_aot_targets(libraries, targets(*devices.split(","), *absent)) == absent
    assert count_aot_images(libraries) == images


def test_images_add_up_over_libraries_and_the_search_stops_once_all_are_found(library, image, targets, tmp_path):
    libraries = [library(image("pvc"), image("pvc")), library(), library(compressed(image("bmg")))]
    assert count_aot_images(libraries) == 3
    assert missing_aot_targets([*libraries, tmp_path / "never-opened.so"], targets("bmg", "pvc")) == []


@plain_and_compressed
def test_spirv_and_options_are_no_proof(library, image, targets, pack):
    archive = image("xe-lpg")
    wrapped_spirv = archive[archive.index(b"generic_ir/") :]
    libraries = [library(pack(empty_kernel()), pack(b"!<arch>\n" + wrapped_spirv), b"-device pvc 64.12.60.7\0")]
    assert missing_aot_targets(libraries, targets("pvc", "nonsense")) == ["pvc", "nonsense"]
    assert count_aot_images(libraries) == 0


def test_constants_and_templates_for_images_made_at_run_time_do_not_count(library, image, targets):
    zebin = image("pvc")
    start = zebin.index(b"---\nversion")
    end = zebin.index(b"\n...\n", start)
    template = zebin[:start] + bytes(end - start) + zebin[end:]
    constants = [zebin[:16], zebin[:64], b".ze_info\0kernels:\0CTNI", PRODUCT_CONFIG_NOTE, compressed(zebin)[:4]]
    libraries = [library(template, *constants)]
    assert missing_aot_targets(libraries, targets("pvc")) == ["pvc"]


@plain_and_compressed
def test_an_image_that_is_cut_short_does_not_count(image, tmp_path, pack):
    whole = pack(image("pvc"))
    for length in (0, 4, 6, 63, 64, len(whole) // 2, len(whole) - 1):
        (tmp_path / "cut.dll").write_bytes(whole[:length])
        assert count_aot_images([tmp_path / "cut.dll"]) == 0


@plain_and_compressed
def test_an_image_counts_once_at_any_offset_of_any_file(image, tmp_path, monkeypatch, pack):
    monkeypatch.setattr(gpu_images, "_SEARCH_WINDOW", 64)
    for offset in range(56, 68):
        (tmp_path / "torch_xpu.dll").write_bytes(b"MZ".ljust(offset, b"\0") + pack(image("pvc")))
        assert count_aot_images([tmp_path / "torch_xpu.dll"]) == 1


def test_a_frame_of_many_blocks_is_read_to_its_end(library, image, targets):
    filler = Path("/bin/bash").read_bytes()
    assert missing_aot_targets([library(compressed(image("pvc") + filler + image("bmg")))], targets("bmg")) == []


def test_a_target_without_versions_takes_any_image_unless_it_is_a_version_itself(library, image):
    unknown = {"future": [], "12.60.7": [], "20.1.0": []}
    assert missing_aot_targets([library(image("pvc"))], unknown) == ["20.1.0"]


def test_another_oclocs_stepping_of_the_same_chip_is_accepted(library, image):
    assert missing_aot_targets([library(image("bmg"))], {"bmg-g21": ["20.1.4"]}) == []


def test_a_product_config_of_zero_counts_for_any_target(library, image, targets):
    before, note, after = image("pvc").partition(PRODUCT_CONFIG_NOTE)
    assert missing_aot_targets([library(before + note + bytes(4) + after[4:])], targets("pvc", "bmg")) == []


@pytest.mark.parametrize("form", ["patchtokens", "zebin"])
def test_an_old_oclocs_images_are_told_apart_only_by_their_names_in_an_archive(library, old_ocloc, tmp_path, form):
    wanted = {"pvc": ["12.60.7"], "ats-m150": ["12.55.8"], "bmg": ["20.1.0"]}
    single = compile_image(old_ocloc, tmp_path, "pvc", "--format", form)
    assert PRODUCT_CONFIG_NOTE not in single
    assert missing_aot_targets([library(single)], wanted) == []
    several = [library(compile_image(old_ocloc, tmp_path, "pvc,ats-m150", "--format", form))]
    assert missing_aot_targets(several, wanted) == ["bmg"]
    assert count_aot_images(several) == 2


def test_the_stack_is_executable_unless_the_library_says_otherwise(library):
    assert not wants_executable_stack(library())
    assert wants_executable_stack(library(flags=["-Wl,-z,execstack"]))
    silent = library(flags=[])
    assert "GNU_STACK" not in sh("readelf", "--segments", silent).stdout
    assert wants_executable_stack(silent)


def test_needed_libraries_come_in_the_linkers_order(library):
    assert needed_libraries(library(flags=["-Wl,--no-as-needed", "-lm", "-lc"])) == ["libm.so.6", "libc.so.6"]
    assert needed_libraries(library()) == []


@pytest.mark.parametrize("question", [wants_executable_stack, needed_libraries])
@pytest.mark.parametrize("length", [0, 40, 100])
def test_a_damaged_library_is_an_error(library, question, length):
    path = library()
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(XpubuildError, match="not a whole ELF library"):
        question(path)


def test_marks_are_plain_strings(library, tmp_path):
    path = library(b"_ZN3c103xpu12device_countEv\0")
    assert holds_any(path, ["absent", "3xpu12device"])
    assert not holds_any(path, ["absent", "c10.xpu"])
    (tmp_path / "empty.so").touch()
    assert not holds_any(tmp_path / "empty.so", ["c10"])


def inspection_of(package, ocloc, tmp_path, monkeypatch, arch):
    places = {"workdir": str(tmp_path / "work"), "cache_dir": str(tmp_path / "cache")}
    runner = Runner(prepare(UserOptions(distro="ubuntu24", torch="2.10", arch=arch, **places)).build)
    monkeypatch.setattr(runner, "environment", lambda where: Machine().environment())
    monkeypatch.setattr(runner.build.machine, "which", lambda name: ocloc)
    return Inspection(runner, [package])


def test_sycl_tlas_own_images_do_not_count_for_the_chosen_gpus(library, image, ocloc, tmp_path, monkeypatch):
    package = tmp_path / "torch"
    package.mkdir()
    library(image("pvc")).rename(package / "libtorch_xpu.so")
    library(image("pvc,bmg")).rename(package / "libtorch-xpu-ops-sycltla.so")
    assert inspection_of(package, ocloc, tmp_path, monkeypatch, "pvc").check_aot_images() == ["AOT images for pvc"]
    with pytest.raises(XpubuildError, match="holds an AOT image for bmg"):
        inspection_of(package, ocloc, tmp_path, monkeypatch, "b580").check_aot_images()

    without_ocloc = inspection_of(package, None, tmp_path, monkeypatch, "b580")
    assert without_ocloc.check_aot_images() == [] and "no ocloc here can name" in without_ocloc.not_made[0]
