"""Calls Triton-language kernels that tilec compiles, on numpy arrays, PyTorch tensors and arrays of its own.

ops = tilec.load("softmax.tile")
y = ops.softmax(x)
"""

from ._loading import Launcher, Module, load
from ._native import Array, Device, Error
from ._native import version as __version__
from ._values import array, device, dtype

__all__ = ["Array", "Device", "Error", "Launcher", "Module", "__version__", "array", "device", "dtype", "load"]
