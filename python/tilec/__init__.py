"""Calls Triton-language kernels that tilec compiles, on numpy arrays, PyTorch tensors and arrays of its own.

ops = tilec.load("softmax.tile")
y = ops.softmax(x)
"""

from ._autotuning import Config, autotune
from ._kernels import cdiv, heuristics, jit, launches, next_power_of_2
from ._loading import Launcher, Module, load
from ._native import Array, Device, Error
from ._native import version as __version__
from ._tuning import tune
from ._values import array, device, dtype

__all__ = [
    "Array", "Config", "Device", "Error", "Launcher", "Module", "__version__", "array", "autotune", "cdiv", "device",
    "dtype", "heuristics", "jit", "launches", "load", "next_power_of_2", "tune",
]  # fmt: skip
