"""Runs on the CPU those XPU operators that need oneDNN, which cannot use the emulated device.

PyTorch calls `register` at the end of its import, through the entry point beside this file.
"""

import unittest
import warnings

MATRIX_PRODUCTS = [
    *("mm", "mm.out", "bmm", "bmm.out", "tensordot.out"),
    *("addmm", "addmm_", "addmm.out", "_addmm_activation", "_addmm_activation.out"),
    *("addmv", "addmv_", "addmv.out", "baddbmm", "baddbmm_", "baddbmm.out"),
]
# The CPU's take their weights in a form of their own, so these cannot fall back.
SKIPPED = [f"qconv{dimensions}d_pointwise" for dimensions in (1, 2, 3)]

# A registration lasts only as long as its library.
_libraries = []


def _on_cpu(function, schema):
    """`function` with the arguments and results of this schema."""
    import torch
    from torch.utils._pytree import tree_map_only

    names = [argument.name for argument in schema.arguments]
    written = [argument.name for argument in schema.arguments if argument.alias_info and argument.alias_info.is_write]

    def run(*args, **kwargs):
        cpu_args, cpu_kwargs = tree_map_only(torch.Tensor, torch.Tensor.cpu, (args, kwargs))
        result = function(*cpu_args, **cpu_kwargs)
        if not written:
            return tree_map_only(torch.Tensor, lambda tensor: tensor.to("xpu"), result)
        target = kwargs[written[0]] if written[0] in kwargs else args[names.index(written[0])]
        return target.resize_(result.shape).copy_(result)

    return run


def _convolution_backward(grad_output, input, weight, *rest):
    import torch

    return torch.ops.aten.convolution_backward(grad_output, input, weight, [grad_output.shape[1]], *rest)


def _skipping(name):
    def skip(*_args, **_kwargs):
        raise unittest.SkipTest(f"{name} needs oneDNN on a GPU, which the emulated device is not.")

    return skip


def _overload(name):
    import torch

    operator, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, operator), overload or "default")


def register():
    import torch

    functions = {name: _overload(name) for name in MATRIX_PRODUCTS}
    functions["convolution_overrideable"] = torch.ops.aten.convolution
    functions["convolution_backward_overrideable"] = _convolution_backward
    aten, onednn = (torch.library.Library(namespace, "IMPL", "XPU") for namespace in ("aten", "onednn"))
    _libraries.extend([aten, onednn])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns that a kernel is replaced.
        for name, function in functions.items():
            aten.impl(name, _on_cpu(function, _overload(name)._schema))
        for name in SKIPPED:
            onednn.impl(name, _skipping(name))
