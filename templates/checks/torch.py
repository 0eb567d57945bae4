"""Run by `verify` in the wheel's venv: `torch.py RESULT.json [xpu] [device] [pti] [stand-in]`.

An exception fails the stage.
"""

import json
import sys
import warnings

import torch

# `verify` judges by itself whether a GPU is missing. In the log, this would pass for the cause of any later failure.
warnings.filterwarnings("ignore", "XPU device count is zero")

wanted = sys.argv[2:]
passed = []

# One or two of each kind of kernel. None uses float64, which some GPUs lack.
OPERATORS = {
    "add": lambda x: x + x.flip(0),
    "exp": lambda x: x.exp(),
    "where": lambda x: torch.where(x > 0, x, x * 0.5),
    "to": lambda x: x.t().to(torch.float16).float(),
    "cat": lambda x: torch.cat([x, x], dim=1),
    "sum": lambda x: x.sum(dim=0),
    "std": lambda x: x.std(dim=1),
    "argmax": lambda x: x.argmax(dim=1),
    "cumsum": lambda x: x.cumsum(dim=1),
    "softmax": lambda x: x.softmax(dim=1),
    "layer_norm": lambda x: torch.nn.functional.layer_norm(x, x.shape[1:]),
    "sort": lambda x: x.sort(dim=1).values,
    "index_select": lambda x: x.index_select(0, torch.tensor([5, 0, 5], device=x.device)),
    "max_pool2d": lambda x: torch.nn.functional.max_pool2d(x[None, None], 2),
}


def check(name, holds):
    if not holds:
        raise AssertionError(f"{name} gives a wrong result")
    passed.append(name)


def compare_with_cpu(name, function, tensor):
    found, expected = function(tensor.to("xpu")).cpu(), function(tensor.clone())
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3, msg=lambda how: f"{name} on XPU is wrong. {how}")


def gradient_of_square(matrix):
    weights = matrix.clone().requires_grad_()
    (weights @ weights).sum().backward()
    return weights.grad


def gradient_of_network(matrix):
    weights = (matrix / 8).requires_grad_()
    scores = (matrix @ weights.t()).relu()
    labels = torch.arange(len(matrix) - 1, -1, -1, device=matrix.device)
    torch.nn.functional.cross_entropy(scores, labels, reduction="sum").backward()
    return weights.grad


if "xpu" in wanted and not torch.xpu._is_compiled():
    raise AssertionError("Torch not compiled with XPU enabled")

torch.manual_seed(0)
square = torch.rand(64, 64) + 64 * torch.eye(64)
# These two need LAPACK and an FFT library; without them a build still passes a matmul.
check("linalg.inv", torch.allclose(torch.linalg.inv(square) @ square, torch.eye(64), atol=1e-4))
check("fft.fft", torch.allclose(torch.fft.fft(torch.ones(4)).real, torch.tensor([4.0, 0, 0, 0])))
check(
    "backward", torch.allclose(gradient_of_square(square), square.sum(1)[None, :] + square.sum(0)[:, None], rtol=1e-4)
)

device = ""
if "device" in wanted and torch.xpu.is_available():
    device = torch.xpu.get_device_name()
    compare_with_cpu("matmul", lambda x: x @ x, square)
    if "stand-in" in wanted:
        compare_with_cpu("neg", torch.neg, square)
        passed.append("a kernel on XPU")
    else:
        # Its rows are longer than a sub-group, and no multiple of one.
        numbers = torch.randn(48, 100)
        for name, operator in OPERATORS.items():
            compare_with_cpu(name, operator, numbers)
        compare_with_cpu("The backward pass", gradient_of_network, numbers)
        passed.append(f"{len(OPERATORS)} operators and a backward pass on XPU")
    if "pti" in wanted:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.XPU]) as profile:
            square.to("xpu").neg().cpu()
        check("the profiler", any(event.device_type.name != "CPU" for event in profile.events()))

with open(sys.argv[1], "w") as file:
    json.dump({"module": torch.__file__, "passed": passed, "device": device}, file)
