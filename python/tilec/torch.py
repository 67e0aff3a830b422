"""Launchers as PyTorch's custom operators, which torch.compile and torch.export keep in their graphs.

@tilec.torch.operator("demo::softmax", ops.softmax)
def softmax(x: torch.Tensor) -> torch.Tensor: ...
"""

import functools
import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from . import _native, _values
from ._loading import Launcher

__all__ = ["operator"]

_ALIGNMENT = 16  # that Inductor takes an operator's results to have
_STORAGE_SPACING = 1 << 40

_DTYPES = {
    _values.dtype(each): each
    for each in vars(torch).values()
    if isinstance(each, torch.dtype) and _native.dtype_name(str(each))
}


def operator(
    name: str, launcher: Callable[..., Any], *, mutates_args: Iterable[str] = ()
) -> Callable[[Callable[..., Any]], Any]:
    """Turns an annotated function, whose body is never run, into a `torch.library.custom_op` that calls the launcher.

    The function's parameters are passed by name. If it is annotated to return None, the launcher's results are
    dropped, and the launcher may be a kernel with its grid. `mutates_args` must name each tensor that is written.
    """

    def define(stub: Callable[..., Any]) -> Any:
        signature = inspect.signature(stub, eval_str=True)
        returns = signature.return_annotation is not None
        if returns and not isinstance(launcher, Launcher):
            raise TypeError(f"{name} returns something, so it needs a launcher from tilec.load, not {launcher!r}")

        def by_name(arguments: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
            bound = signature.bind(*arguments, **named)
            bound.apply_defaults()
            return bound.arguments

        @functools.wraps(stub)
        def run(*arguments: Any, **named: Any) -> Any:
            values = by_name(arguments, named)
            results = launcher(**values)
            return _made_fresh(results, values.values()) if returns else None

        def trace(*arguments: Any, **named: Any) -> Any:
            return _described(launcher, by_name(arguments, named)) if returns else None

        mutated = tuple(mutates_args)
        schema = torch.library.infer_schema(stub, mutates_args=mutated)
        defined = torch.library.custom_op(name, run, mutates_args=mutated, schema=schema)
        defined.register_fake(trace)
        return defined

    return define


def _made_fresh(results: Any, arguments: Iterable[Any]) -> Any:
    """An operator's results share no memory with its arguments or each other, and have their fakes' strides."""
    taken = [each.untyped_storage() for each in arguments if isinstance(each, torch.Tensor)]

    def fresh(result: Any) -> Any:
        if not isinstance(result, torch.Tensor):
            return result
        own = result.untyped_storage()
        start, end = own.data_ptr(), own.data_ptr() + own.nbytes()
        overlaps = any(start < each.data_ptr() + each.nbytes() and each.data_ptr() < end for each in taken)
        if overlaps or own.nbytes() != result.nbytes or start % _ALIGNMENT or not result.numel():
            return result.clone()
        taken.append(own)
        return result

    return tuple(map(fresh, results)) if isinstance(results, tuple) else fresh(results)


def _described(launcher: Any, values: Mapping[str, Any]) -> Any:
    """The results of a call on fake tensors. The plan needs numbers, so symbolic sizes are fixed to their values."""
    place = next((each.device for each in values.values() if isinstance(each, torch.Tensor)), torch.device("cpu"))
    device = launcher._function.device or _values.device(f"cuda:{place.index}" if place.type == "cuda" else "cpu")

    def outline(index: int, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            address = (index + 1) * _STORAGE_SPACING + int(value.storage_offset()) * value.element_size()
            shape, strides = tuple(map(int, value.shape)), tuple(map(int, value.stride()))
            return _native.outline(device, str(value.dtype), shape, strides, address)
        return int(value) if isinstance(value, torch.SymInt) else value

    def fake(result: Any) -> Any:
        if not isinstance(result, list):
            return result
        dtype, shape, strides = result
        return torch.empty_like(torch.empty_strided(shape, strides, dtype=_DTYPES[dtype], device=place))

    outlines = {name: outline(index, value) for index, (name, value) in enumerate(values.items())}
    is_tuple, results = json.loads(launcher._describe(**outlines))
    return tuple(map(fake, results)) if is_tuple else fake(results[0] if results else None)
