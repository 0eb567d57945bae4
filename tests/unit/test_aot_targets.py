"""How one run of ocloc is split, on the arguments that DPC++ 2024.2.1 gives it."""

from xpubuild.cache.aot_targets import for_one_target

FOR_PVC = ["-device_options", "pvc", "-ze-intel-enable-auto-large-GRF-mode"]


def arguments(devices, *device_options, output="all.out"):
    files = ["-output", output, "-file", "a.spv", "-output_no_suffix", "-spirv_input"]
    return [*files, *device_options, "-device", devices, "-options", "-cl-poison-unsupported-fp64-kernels"]


def test_a_gpus_command_is_the_same_whatever_else_is_in_the_list():
    both = arguments("bmg,pvc", *FOR_PVC)
    assert for_one_target(both, "bmg", "0.out") == arguments("bmg,", output="0.out")
    assert for_one_target(both, "pvc", "0.out") == arguments("pvc,", *FOR_PVC, output="0.out")


def test_an_option_for_another_name_of_the_same_gpu_stays():
    assert for_one_target(arguments("12.60.7,bmg", *FOR_PVC), "12.60.7", "all.out") == arguments("12.60.7,", *FOR_PVC)
