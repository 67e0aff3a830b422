"""`triton.language`, for a Python without Triton: `import tilec.language as tl`.

Kernels are never run by Python, so most names here only stand for the front end's, which is asked whether they exist.
Dtypes and constexprs also work outside kernels.
"""

import functools
import operator
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import _handover, _native, _values


class dtype:
    def __init__(self, name: str) -> None:
        short = name.replace("float8", "fp8") if name.startswith(("float8", "fp8")) else _values.dtype(name)
        self.name = {"i": "int", "u": "uint"}.get(short[0], short[0]) + short[1:]

    def __getattr__(self, name: str) -> Any:
        """Such as primitive_bitwidth and is_floating(), which the front end answers."""
        own = f"_tl.dtype({self.name!r})" if name.isidentifier() and not name.startswith("_") else None
        if own is None or not _handover.ask(f"hasattr({own}, {name!r})"):
            raise AttributeError(f"a dtype has no attribute {name!r}")
        if name == "scalar":
            return self
        is_method = _handover.ask(f"callable({own}.{name})")
        return (lambda: _handover.ask(f"{own}.{name}()")) if is_method else _handover.ask(f"{own}.{name}")

    def __eq__(self, other: object) -> bool:
        other = other.value if isinstance(other, constexpr) else other
        return isinstance(other, dtype) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"tl.dtype({self.name!r})"


class pointer_type:
    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        self.element_ty = element_ty


class constexpr:
    """A constant, which in Python behaves as its value does."""

    def __init__(self, value: Any) -> None:
        self.value: Any = value.value if isinstance(value, constexpr) else value

    def __repr__(self) -> str:
        return f"constexpr[{self.value!r}]"


def _forward(name: str, action: Callable[..., Any], wraps: bool = False) -> None:
    def method(*operands: Any) -> Any:
        result = action(*(constexpr(operand).value for operand in operands))
        return constexpr(result) if wraps else result

    setattr(constexpr, f"__{name}__", method)


def _reflected(action: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda right, left: action(left, right)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor"):
    _forward(_name, getattr(operator, f"__{_name}__"), wraps=True)
    _forward(f"r{_name}", _reflected(getattr(operator, f"__{_name}__")), wraps=True)
for _name in ("neg", "pos", "invert", "abs"):
    _forward(_name, getattr(operator, _name), wraps=True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "index", "getitem"):
    _forward(_name, getattr(operator, _name))
for _action in (bool, int, float, hash, iter):
    _forward(_action.__name__, _action)


CONSTEXPR_0, CONSTEXPR_1 = constexpr(0), constexpr(1)


class _Name(ModuleType):
    """A function, a class or a submodule of the front end's `tl`, by its dotted path there."""

    def __init__(self, path: str) -> None:
        super().__init__(f"triton.language.{path}")
        self.__path__: list[str] = []
        self.__spec__ = ModuleSpec(self.__name__, None, is_package=True)
        self._path = path

    def __getattr__(self, name: str) -> Any:
        if self._path in ("core", "standard"):
            return getattr(sys.modules[__name__], name)
        return _find(f"{self._path}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise _native.Error(f"tl.{self._path} can be called only in a kernel")

    def __or__(self, other: object) -> object:
        """For annotations such as `tl.tensor | None`."""
        return self

    __ror__ = __or__

    def __repr__(self) -> str:
        return f"<tl.{self._path}>"


@functools.cache
def _find(path: str) -> Any:
    if path.rpartition(".")[2].startswith("__") or not _handover.ask(f"_handover.has({path!r})"):
        raise AttributeError(f"triton.language has no '{path}' in tilec")
    if "." not in path and _handover.ask(f"isinstance(_tl.{path}, _tl.dtype)"):
        return dtype(path)
    if _handover.ask(f"isinstance(_tl.{path}, int)"):
        return _handover.ask(f"_tl.{path}")
    return _Name(path)


def __getattr__(name: str) -> Any:
    """Names are kept apart from the globals, where `abs`, `max` and `range` would hide those of Python."""
    return _find(name)
