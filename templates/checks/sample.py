"""Run by `verify` in the wheel's venv: `sample.py RESULT.json [xpu] [device]`. An exception fails the stage."""

import json
import math
import sys

import minitorch

wanted = sys.argv[2:]
values = [-2.0, -1.0, 0.0, 3.0]
# One whole work-group, so that the device's vector code runs.
many = [number / 16 for number in range(-32, 32)]
expected = {
    "add_one": [value + 1 for value in many],
    "negate": [-value for value in many],
    "relu": [max(value, 0) for value in many],
    "reverse": many[::-1],
    "scale": [value * 2 for value in many],
    "softmax": [math.exp(value) / sum(map(math.exp, many)) for value in many],
    "square": [value * value for value in many],
}

if "xpu" in wanted and not minitorch.xpu_is_compiled():
    raise AssertionError("Torch not compiled with XPU enabled")
if minitorch.host_sum([1, 2, 4]) != 7:
    raise AssertionError("host_sum gives a wrong result")
passed = ["host_sum"]
if "xpu" in wanted:
    if minitorch.prefix_sum(values) != [-2, -3, -3, 0]:
        raise AssertionError("prefix_sum gives a wrong result")
    passed.append("prefix_sum")

device = minitorch.device_name() if "device" in wanted else ""
if device:
    for name, results in expected.items():
        for index, found in enumerate(minitorch.run(name, many)):
            if not math.isclose(found, results[index], rel_tol=1e-5):
                raise AssertionError(f"The kernel {name} gives {found} for {many[index]}, not {results[index]}")
    passed.append(f"{len(expected)} SYCL kernels")

with open(sys.argv[1], "w") as file:
    json.dump({"module": minitorch.__file__, "passed": passed, "device": device}, file)
