"""Hands Python's functions and values to the front end, which reads only source.

A Program is a temporary folder. Each function is a module there: one line that binds the globals that it reads to their
present values, then its own text. Beside them is a launcher of a few lines. Nothing here knows the kernel language, and
places in errors are mapped back to the user's files.
"""

import enum
import functools
import math
import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from . import _loading, _values
from ._folders import folder_for
from ._native import Device, Error
from ._sources import MISSING, Source, Uses, is_builtin

_IMPORTS = "import triton as _triton, triton.language as _tl, tilec.handover as _handover, collections as _collections"
_LINES_BEFORE_DEF = 2


class Unusable(TypeError):
    """A value that the front end has no counterpart of."""


def _triton_name(value: Any) -> str | None:
    """How the front end spells a module, a class or a function that is Triton's, or a stand-in for one of those."""
    if isinstance(value, ModuleType):
        path = re.sub(r"^tilec\.language", "triton.language", value.__name__)
        return "_triton" if path == "tilec" else f"_{path}" if path.partition(".")[0] == "triton" else None
    module = getattr(value, "__module__", None) or ""
    if not hasattr(value, "__name__") or not re.match(r"triton(\.|$)|tilec\.(language|_triton|_kernels)", module):
        return None
    if "language" not in module:
        return f"_triton.{value.__name__}"
    return f"_tl.math.{value.__name__}" if module.endswith(("libdevice", "math")) else f"_tl.{value.__name__}"


def is_dtype(value: object) -> bool:
    """Of tilec, Triton, PyTorch or numpy."""
    return any(base.__name__ == "dtype" for base in type(value).__mro__)


def _float(value: float) -> str:
    return repr(value) if math.isfinite(value) else f"(1e999 * {0 if math.isnan(value) else 1 if value > 0 else -1})"


def tuple_of(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def dict_of(items: Mapping[str, str]) -> str:
    return f"{{{', '.join(f'{name!r}: {text}' for name, text in items.items())}}}"


def _state(value: Any) -> object:
    """What equals its earlier self for as long as the front end would be given the same."""
    if isinstance(value, dict):
        return [(_state(key), _state(item)) for key, item in value.items()]
    if isinstance(value, tuple | list):
        return type(value), [_state(item) for item in value]
    if type(value).__name__ == "constexpr":
        return _state(value.value)
    return repr(value) if type(value) in (int, float, str) else (id(value), value)


class Program:
    """Gathers functions and run-time arguments as values are turned into text. A Launcher then writes it all."""

    def __init__(self) -> None:
        self.functions: list[tuple[Source, bool]] = []  # with whether it is a jit function
        self.passed: list[object] = []
        self._watched: list[tuple[Callable[[], object], object, object]] = []  # a value that cannot change, and a state
        self._unusable: dict[str, str] = {}
        self._has_failed = False

    def function(self, source: Source, is_jit: bool) -> str:
        known = [(other.function, other_is_jit) for other, other_is_jit in self.functions]
        if (source.function, is_jit) not in known:
            known.append((source.function, is_jit))
            self.functions.append((source, is_jit))
        return f"_function_{known.index((source.function, is_jit))}._exported"

    def constant(self, value: Any, uses: Uses | None = None) -> str:
        """An expression for the value. Of a user's module or object it holds the attributes in `uses`."""
        if type(value).__name__ == "constexpr":
            return self.constant(value.value, uses)
        if isinstance(value, enum.Enum) and (uses or not isinstance(value, int | str)):
            return f"_handover.Member({type(value).__qualname__!r}, {value.name!r}, {self.constant(value.value)})"
        if type(value).__name__ == "pointer_type":
            return f"_tl.pointer_type({self.constant(value.element_ty)})"
        if is_dtype(value):
            return f"_tl.dtype({str(value if str(value).startswith('fp8') else _values.dtype(value))!r})"
        if value is None or isinstance(value, bool | str):
            return str.__repr__(value) if isinstance(value, str) else repr(value)
        if isinstance(value, numbers.Real):
            return str(int(value)) if isinstance(value, numbers.Integral) else _float(float(value))
        if isinstance(value, tuple | list):
            return self._sequence(value, [self.constant(item) for item in value])
        if isinstance(value, dict):
            return f"{{{', '.join(f'{self.constant(key)}: {self.constant(item)}' for key, item in value.items())}}}"
        return self._code(value) or self._namespace(value, uses)

    def _sequence(self, value: Any, items: list[str]) -> str:
        if hasattr(value, "_fields"):
            return self.constant(type(value)) + tuple_of(items)
        return f"[{', '.join(items)}]" if isinstance(value, list) else tuple_of(items)

    def _code(self, value: Any) -> str | None:
        if name := _triton_name(value):
            return name
        if value is math or getattr(value, "__self__", None) is math:
            return "_math" if value is math else f"_math.{value.__name__}"
        if isinstance(value, type) and hasattr(value, "_fields"):
            defaults = tuple(getattr(value, "_field_defaults", {}).values())
            return f"_collections.namedtuple{self.constant((value.__name__, value._fields, defaults))}"
        if isinstance(value, FunctionType):
            return self.function(Source(value), False)
        if is_builtin(value):
            return f"_builtins.{value.__name__}"
        is_jit = any(base.__name__ == "JITFunction" for base in type(value).__mro__)
        if is_jit or type(value).__name__ == "ConstexprFunction":
            return self.function(getattr(value, "source", None) or Source(value.fn), is_jit)
        return None

    def _namespace(self, value: object, uses: Uses | None) -> str:
        if not uses or hasattr(value, "__dlpack__"):
            raise Unusable(f"kernels have no constants of type {type(value).__name__}")
        found = {name: self._read(name, functools.partial(getattr, value, name, MISSING), uses[name]) for name in uses}
        return f"_handover.Namespace({dict_of({name: text for name, text in found.items() if text})})"

    def _read(self, name: str, reader: Callable[[], object], uses: Uses) -> str | None:
        """A name that cannot be handed over is left undefined, which is an error only if the kernel reaches it."""
        value = reader()
        if value is MISSING:
            return None
        try:
            text = self.constant(value, uses)
        except (Unusable, Error) as error:
            self._unusable[name] = str(error)
            return None
        if not isinstance(value, ModuleType):
            held = vars(value)["value"] if type(value).__name__ == "constexpr" else value
            self._watched.append((reader, MISSING if isinstance(held, tuple | list | dict) else value, _state(value)))
        return text

    def argument(self, value: Any) -> str:
        """An expression for an argument that is no constexpr. Its numbers and tensors are added to `passed`."""
        if isinstance(value, tuple | list):
            return self._sequence(value, [self.argument(item) for item in value])
        if type(value).__name__ == "TensorDescriptor":
            parts = [self.argument(part) for part in (value.base, tuple(value.shape), tuple(value.strides))]
            parts += [self.constant(value.block_shape), self.constant(getattr(value, "padding", "zero"))]
            return f"_handover.TensorDescriptor{tuple_of(parts)}"
        if type(value).__name__ == "TensorWrapper":
            return f"_handover.address({self.argument(value.base)}, {self.constant(value.dtype)})"
        if hasattr(value, "__dlpack__") and not isinstance(value, numbers.Real):
            return f"_handover.address({self.parameter(value)})"
        is_number = isinstance(value, numbers.Real) and not (isinstance(value, int) and abs(value) >= 2**63)
        return self.parameter(value) if is_number or type(value).__name__ == "bool" else self.constant(value)

    def parameter(self, value: object) -> str:
        self.passed.append(value)
        return f"argument_{len(self.passed) - 1}"

    def is_stale(self) -> bool:
        """Whether a global that was handed over has another value by now, or one that was missed may have come."""
        for reader, value, state in self._watched:
            present = reader()
            if present is MISSING or (present is not value and _state(present) != state):
                return True
        return self._has_failed

    def _imports(self) -> str:
        functions = "".join(f", _function_{index}" for index in range(len(self.functions)))
        return f"{_IMPORTS}, math as _math, builtins as _builtins{functions}"

    def _module(self, source: Source, is_jit: bool) -> str:
        text, defaults = source.definition
        bound = {name: self._read(name, source.reader(name), uses) for name, uses in source.uses.items()}
        bound |= {name: self.constant(value) for name, value in defaults.items()}
        bindings = [f"{name} = {value}" for name, value in bound.items() if value]
        exported = f"_triton.jit({source.name})" if is_jit else source.name
        # The function may read a global of its own name, which is bound last.
        own = [binding for binding in bindings if binding.startswith(f"{source.name} = ")]
        first = "; ".join([self._imports(), *(binding for binding in bindings if binding not in own)])
        return "\n".join([first, text, f"_exported = {exported}", *own, ""])

    def write(self, body: str) -> Path:
        """Writes the functions, and a launcher named `launch` that returns `body`. Returns the launcher's file."""
        self._folder = folder_for(self)
        parameters = ", ".join(f"argument_{index}" for index in range(len(self.passed)))
        path = self._folder / "launch.py"
        path.write_text(f"{self._imports()}\ndef launch({parameters}):\n    return {body}\n", encoding="utf-8")
        self.passed = []
        for index, function in enumerate(self.functions):  # which grows meanwhile
            (self._folder / f"_function_{index}.py").write_text(self._module(*function), encoding="utf-8")
        return path

    def locate(self, error: Error) -> Error:
        """The error with the user's places for the folder's. One in the launcher is put at the first function."""
        self._has_failed = True
        folder = re.escape(str(self._folder))

        def place(match: re.Match[str]) -> str:
            source = self.functions[int(match[1])][0]
            return f"{source.path}:{source.line + max(int(match[2]) - _LINES_BEFORE_DEF - 1, 0)}"

        text = re.sub(rf"{folder}/_function_(\d+)\.py:(\d+)", place, str(error))
        if self.functions:
            first = self.functions[0][0]
            excerpt = r"(?:\n.*\n[ \t]*\^~*)?"
            text = re.sub(rf"\n{folder}/launch\.py:[\d:]+ note: .*{excerpt}", "", text)
            text = re.sub(
                rf"{folder}/launch\.py:[\d:]+(.*){excerpt}", lambda m: f"{first.path}:{first.line}:{m[1]}", text
            )
        notes = [f"\nnote: '{name}' was left out: {why}" for name, why in self._unusable.items() if f"'{name}'" in text]
        return Error(text + "".join(notes))


class Launcher(_loading.Launcher):
    """A program's launcher. `knobs` are a stored winner's, as in "warps=8 split=2"."""

    def __init__(
        self, program: Program, body: str, device: Device | None = None, tuned: Iterable[Path] = (), knobs: str = ""
    ) -> None:
        self.program = program
        values = {name: int(value) for name, value in (knob.split("=") for knob in knobs.split())}
        super().__init__(_loading.load(program.write(body), device=device, tuned=tuned, knobs=values).launch._function)


@functools.cache
def ask(expression: str) -> Any:
    """The front end's value of an expression that gives a number."""
    launcher = Launcher(Program(), expression)
    return launcher()
