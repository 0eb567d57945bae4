"""Run by `verify` in the wheel's venv: `sample.py RESULT.json [xpu] [aot-only]`. An exception fails the stage."""

import json
import sys

import minitorch

wanted = sys.argv[2:]
values = [-2.0, -1.0, 0.0, 3.0]
expected = {
    "add_one": [value + 1 for value in values],
    "negate": [-value for value in values],
    "relu": [max(value, 0) for value in values],
    "reverse": values[::-1],
    "scale": [value * 2 for value in values],
    "square": [value * value for value in values],
}

if "xpu" in wanted and not minitorch.xpu_is_compiled():
    raise AssertionError("Torch not compiled with XPU enabled")
if minitorch.host_sum(values) != 0:
    raise AssertionError("host_sum gives a wrong result")
passed = ["host_sum"]
if "xpu" in wanted:
    if minitorch.prefix_sum(values) != [-2, -3, -3, 0]:
        raise AssertionError("prefix_sum gives a wrong result")
    passed.append("prefix_sum")

device = minitorch.device_name() if "xpu" in wanted else ""
if device and "aot-only" in wanted and not minitorch.device_is_gpu():
    device = ""
for name, result in expected.items() if device else ():
    if (found := minitorch.run(name, values)) != result:
        raise AssertionError(f"The kernel {name} gives {found}, not {result}")
if device:
    passed.append(f"{len(expected)} SYCL kernels on {device}")

with open(sys.argv[1], "w") as file:
    gpu = device if device and minitorch.device_is_gpu() else ""
    json.dump({"module": minitorch.__file__, "version": minitorch.__version__, "passed": passed, "gpu": gpu}, file)
