"""Run by `verify` in the wheel's venv: `torch.py RESULT.json [xpu] [pti] [stand-in]`. An exception fails the stage."""

import json
import sys
import warnings

import torch

# `verify` judges by itself whether a GPU is missing. In the log, this would pass for the cause of any later failure.
warnings.filterwarnings("ignore", "XPU device count is zero")

wanted = sys.argv[2:]
passed = []


def check(name, holds):
    if not holds:
        raise AssertionError(f"{name} gives a wrong result")
    passed.append(name)


def matmul_and_gradient(device):
    weights = square.to(device).clone().requires_grad_()
    product = weights @ weights
    product.sum().backward()
    return product.detach().cpu(), weights.grad.cpu()


if "xpu" in wanted and not torch.xpu._is_compiled():
    raise AssertionError("Torch not compiled with XPU enabled")

torch.manual_seed(0)
square = torch.rand(64, 64) + 64 * torch.eye(64)
# These two need LAPACK and an FFT library; without them a build still passes a matmul.
check("linalg.inv", torch.allclose(torch.linalg.inv(square) @ square, torch.eye(64), atol=1e-4))
check("fft.fft", torch.allclose(torch.fft.fft(torch.ones(4)).real, torch.tensor([4.0, 0, 0, 0])))
product, gradient = matmul_and_gradient("cpu")
check("backward", torch.allclose(gradient, square.sum(1)[None, :] + square.sum(0)[:, None], rtol=1e-4))

gpu = ""
if "xpu" in wanted and torch.xpu.is_available():
    gpu = torch.xpu.get_device_name()
    on_gpu = square.to("xpu")
    check("matmul on the GPU", torch.allclose((on_gpu @ on_gpu).cpu(), product, rtol=1e-3, atol=1e-3))
    if "stand-in" in wanted:
        # It lacks the operators of a backward pass.
        check("a kernel on the GPU", torch.equal(on_gpu.neg().cpu(), -square))
    else:
        _, gpu_gradient = matmul_and_gradient("xpu")
        check("backward on the GPU", torch.allclose(gpu_gradient, gradient, rtol=1e-3, atol=1e-3))
    if "pti" in wanted:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.XPU]) as profile:
            (on_gpu @ on_gpu).cpu()
        check("the profiler", len(profile.events()) > 0)

with open(sys.argv[1], "w") as file:
    json.dump({"module": torch.__file__, "version": str(torch.__version__), "passed": passed, "gpu": gpu}, file)
