"""Devices, arrays and dtypes, and what other libraries' objects mean to a call."""

import importlib
import math
import numbers
import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from . import _native
from ._native import Array, Device, Error


class dtype(str):
    """An element type, equal to its short name. Takes that name, or a dtype of numpy, PyTorch or Triton."""

    __slots__ = ()

    def __new__(cls, like: object) -> Self:
        name = _native.dtype_name(like.__name__ if isinstance(like, type) else str(like))
        if name is None:
            raise Error(f"{like!r} is not a type that tilec has, such as 'fp16' or 'i64'")
        return super().__new__(cls, name)

    def __repr__(self) -> str:
        return f"tilec.dtype({str(self)!r})"


_to_dtype = dtype  # for functions that have a parameter of that name

# By each name that a device was asked for, and by what it is.
_devices: dict[str | tuple[str, str], Device] = {}


def device(name: str | Device = "auto") -> Device:
    """The device of this name, which is opened once: "auto", or one that `tilec devices` lists."""
    if isinstance(name, Device):
        return name
    if name not in _devices:
        opened = Device(name)
        _devices[name] = _devices.setdefault((opened.name, opened.target), opened)
    return _devices[name]


_to_device = device


def array(source: Any, device: str | Device = "cpu", dtype: object = None) -> Array:
    """A packed copy of a numpy array, a PyTorch tensor or an Array on the device, converted to `dtype` if given."""
    return _native.copy(source, _to_device(device), None if dtype is None else _to_dtype(dtype))


def _to_numpy(source: Array, held_as: str, dtype: Any, copy: bool | None) -> Any:
    import numpy

    if source.dtype == held_as and source.__dlpack_device__()[0] == 1:  # kDLCPU
        return numpy.array(numpy.from_dlpack(source), dtype, copy=copy)
    if copy is False:
        raise ValueError(f"numpy cannot share the memory of {source!r}")
    return numpy.asarray(numpy.from_dlpack(array(source, "cpu", held_as)), dtype)


def _to_jax(source: Array) -> Any:
    """JAX takes no gaps between elements."""
    return sys.modules["jax"].numpy.from_dlpack(source if _is_packed(source) else array(source, source.device))


def _is_packed(source: Array) -> bool:
    shape = source.shape
    return all(shape[axis] == 1 or stride == math.prod(shape[axis + 1 :]) for axis, stride in enumerate(source.strides))


class _Kind(NamedTuple):
    """How the extension treats objects of one type. native/exchange.c reads these by position."""

    convert: Callable[[Any], bool | int | float | str] | None  # None for a tensor
    exchange: object = None  # DLPack's table of C functions
    from_dlpack: Callable[[Array], Any] | None = None
    is_numpy: bool = False


def _to_dtype_if_one(value: object) -> dtype:
    if isinstance(value, type) or "dtype" in type(value).__name__.lower():
        return dtype(value)
    raise TypeError(f"an argument is an array, a number, a string, a dtype or None, not a {type(value).__name__}")


def _kind_of(cls: type) -> _Kind:
    libraries = [base.__module__.partition(".")[0] for base in cls.__mro__]
    if hasattr(cls, "__dlpack__"):
        library = next((name for name in ("torch", "cupy", "numpy") if name in libraries), None)
        from_dlpack = sys.modules[library].from_dlpack if library else _to_jax if "jaxlib" in libraries else None
        return _Kind(None, getattr(cls, "__dlpack_c_exchange_api__", None), from_dlpack, library == "numpy")
    if issubclass(cls, numbers.Integral):
        return _Kind(operator.index)
    if issubclass(cls, numbers.Real):
        return _Kind(float)
    return _Kind(bool if libraries[0] == "numpy" and cls.__name__ == "bool" else _to_dtype_if_one)


class _Kinds(dict[type | None, _Kind]):
    """Each type's kind, worked out when the type is first seen. None stands for numpy's arrays."""

    def __missing__(self, cls: type | None) -> _Kind:
        return self.setdefault(cls, _kind_of(cls or importlib.import_module("numpy").ndarray))


class _CudaDevices(dict[int, Device]):
    """The device of another library's CUDA tensor, by its index."""

    def __missing__(self, index: int) -> Device:
        return self.setdefault(index, device(f"cuda:{index}"))


_native.connect(dtype, _Kinds(), _to_numpy, _CudaDevices())
