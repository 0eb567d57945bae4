"""A few SYCL kernels behind ctypes."""

import ctypes
import os
from pathlib import Path

from .version import __version__  # noqa: F401


def _load(name):
    # An editable install by scikit-build-core has two folders: the checkout's, and one with the libraries.
    for folder in __path__:
        path = Path(folder, "lib", f"{name}.dll" if os.name == "nt" else f"lib{name}.so")
        if path.exists():
            # winmode=0 lets Windows find the SYCL runtime on PATH.
            return ctypes.CDLL(str(path), winmode=0)
    return None


_host, _devices, _xpu = _load("c10"), _load("c10_xpu"), _load("minitorch_xpu")
_host.minitorch_host_sum.restype = ctypes.c_float
if _devices:
    _devices.minitorch_device_name.restype = ctypes.c_char_p


def _floats(values):
    return (ctypes.c_float * len(values))(*values)


def host_sum(values):
    return _host.minitorch_host_sum(_floats(values), len(values))


def xpu_is_compiled():
    return _xpu is not None


def device_name():
    """Empty if there is no GPU."""
    return _devices.minitorch_device_name().decode().strip()


def prefix_sum(values):
    """From the nested project."""
    result = _floats(values)
    _xpu.minitorch_prefix_sum(result, len(values))
    return list(result)


def run(kernel, values):
    if not device_name():
        raise RuntimeError("No XPU devices are available.")
    result = _floats(values)
    if not _xpu.minitorch_run(kernel.encode(), result, len(values)):
        raise KeyError(kernel)
    return list(result)
