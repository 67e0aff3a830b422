"""`python -m tilec --record NAME.tile`: writes down what a program launches, for compiling and tuning it later.

NAME.tile gets an annotated launcher for each kernel and signature, which imports the kernel from its own file and
allows the constexprs that were seen. NAME.calls gets the calls, and NAME.data/ their integers and small float arrays.
"""

import ast
import contextlib
import dataclasses
import functools
import itertools
import keyword
import linecache
import math
import numbers
import operator
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

from . import _tuning, _values
from ._handover import Launcher, Program, is_dtype
from ._kernels import Grid, KernelInterface, cdiv, kernel_beneath, next_power_of_2, settings
from ._native import Error

_HEAD = '"""Recorded by `python -m tilec --record`'
_MOST_CALLS = 64  # of one launcher with the same constexprs
_MOST_FLOAT_BYTES = 1 << 20
_GRID_FUNCTIONS = {
    cdiv: "triton.cdiv", next_power_of_2: "triton.next_power_of_2", min: "min", max: "max", int: "int",
    math.ceil: "math.ceil",
}  # fmt: skip
# What a recording uses, and no launcher or its kernel's alias may hide.
_USED_NAMES = {"address", "bool", "float", "int", "Literal", "math", "max", "min", "tl", "triton"}


class _Unrecordable(Exception):
    """With the reason."""


def _plain(value: Any) -> Any:
    value = value.value if type(value).__name__ == "constexpr" else value
    if isinstance(value, bool) or type(value).__name__ == "bool":
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return value


def _constant(value: Any) -> str:
    value = _plain(value)
    if value is None or type(value) in (bool, int, str):
        return repr(value)
    if isinstance(value, float):
        return repr(value) if math.isfinite(value) else f"float('{value}')"
    if type(value) in (tuple, list):
        return f"({''.join(f'{_constant(item)}, ' for item in value)})"
    if is_dtype(value):
        return f"tl.dtype({str(_values.dtype(value))!r})"
    raise _Unrecordable(f"it is given a {type(value).__name__}")


@functools.cache
def _grid_syntax(path: str, line: int, positions: tuple[tuple[Any, Any], ...]) -> tuple[str, ast.expr]:
    """The parameter and the expression of the function that starts on this line and has code at these places."""
    for node in reversed(list(ast.walk(ast.parse("".join(linecache.getlines(path)))))):
        if not isinstance(node, ast.Lambda | ast.FunctionDef) or node.lineno != line or len(node.args.args) != 1:
            continue
        last = node.body if isinstance(node, ast.Lambda) else getattr(node.body[0], "value", None)
        is_simple = isinstance(node, ast.Lambda) or isinstance(node.body[0], ast.Return)
        if last and is_simple and (last.lineno, last.col_offset) in positions:
            return node.args.args[0].arg, last
    raise _Unrecordable("its grid is a function that is more than one expression in a file")


class _GridWriter(ast.NodeTransformer):
    """A grid's text. What does not depend on the config is the kernel's argument of that name, or one of `sizes`."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments, self.sizes = arguments, dict[str, int]()
        self._meta, self._scope = "", dict[str, Any]()

    def write(self, grid: Grid) -> str:
        if not callable(grid):
            return ast.unparse(self._parameter(grid))
        if not isinstance(grid, FunctionType):
            raise _Unrecordable(f"its grid is a {type(grid).__name__}")
        code = grid.__code__
        positions = tuple((line, column) for line, _, column, _ in code.co_positions())
        self._meta, body = _grid_syntax(code.co_filename, code.co_firstlineno, positions)
        cells = zip(code.co_freevars, grid.__closure__ or (), strict=True)
        self._scope = grid.__globals__ | {name: cell.cell_contents for name, cell in cells}
        return f"lambda meta_: {ast.unparse(self.visit(ast.parse(ast.unparse(body), mode='eval').body))}"

    def _parameter(self, value: Any) -> ast.expr:
        if isinstance(value, tuple | list):
            return ast.Tuple([self._parameter(item) for item in value])
        if callable(value) and value in _GRID_FUNCTIONS:
            return ast.Name(_GRID_FUNCTIONS[value])
        if not hasattr(value, "__index__"):
            raise _Unrecordable(f"its grid uses a {type(value).__name__}")
        name = next(n for i in itertools.count() if (n := f"grid_{i}") not in self.sizes | self.arguments)
        self.sizes[name] = operator.index(value)
        return ast.Name(name)

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.expr) or isinstance(node, ast.Constant):
            return node
        if isinstance(node, ast.Name) and node.id == self._meta:
            return ast.Name("meta_")
        depends = any(isinstance(part, ast.Name) and part.id == self._meta for part in ast.walk(node))
        if depends or isinstance(node, ast.Tuple | ast.Starred):
            return self.generic_visit(node)
        try:
            value = eval(ast.unparse(node), self._scope)
        except Exception as error:
            raise _Unrecordable(f"a part of its grid raises {error!r}") from None
        is_argument = isinstance(node, ast.Name) and type(value) is int and type(self.arguments.get(node.id)) is int
        return node if is_argument and self.arguments[ast.unparse(node)] == value else self._parameter(value)


@dataclasses.dataclass(frozen=True)
class _Signature:
    kernel: KernelInterface[Any]
    annotations: tuple[tuple[str, str], ...]  # of what is passed at run time
    constants: tuple[tuple[str, str], ...]
    literal_names: tuple[str, ...]  # the constexprs that are numbers, and may take several values
    grid: str


@dataclasses.dataclass
class _Entry:
    """For each combination of the literals' values, the words of each call by its sizes."""

    origin: tuple[Path, str, str]  # a folder to import from, the module, and the kernel's name in it
    variants: dict[tuple[Any, ...], dict[object, list[str]]] = dataclasses.field(default_factory=dict)

    def varying(self, signature: _Signature) -> dict[str, int]:
        return {n: i for i, n in enumerate(signature.literal_names) if len({each[i] for each in self.variants}) > 1}


def _origin(kernel: KernelInterface[Any]) -> tuple[Path, str, str]:
    source = kernel_beneath(kernel).source
    scope, path = source.function.__globals__, Path(source.path).resolve()
    name = next((name for name, value in scope.items() if value is kernel), None)
    module = getattr(scope.get("__spec__"), "name", path.stem)
    if not name or not all(part.isidentifier() for part in module.split(".")):
        raise _Unrecordable("it is no global of a module that can be imported")
    return path.parents[module.count(".") + (path.stem == "__init__")], module, name


def _annotation(value: Any) -> str:
    if type(value) in (bool, int, float):
        return type(value).__name__
    return repr(f"{_values.dtype(value.dtype)}[...]")


def _write_launcher(name: str, signature: _Signature, entry: _Entry) -> str:
    varying, first = entry.varying(signature), next(iter(entry.variants))
    parameters = [f"{parameter}: {annotation}" for parameter, annotation in signature.annotations]
    for parameter, place in varying.items():
        parameters.append(f"{parameter}: Literal{sorted({each[place] for each in entry.variants})}")
    lines = [f"def {name}(", *(f"    {parameter}," for parameter in parameters), "):"]
    if len(varying) > 1:
        cases = (" and ".join(f"{n} == {each[place]!r}" for n, place in varying.items()) for each in entry.variants)
        lines.append(f"    assert {' or '.join(f'({case})' for case in cases)}, 'these constexprs were not recorded'")
    fixed = [(n, repr(value)) for n, value in zip(signature.literal_names, first, strict=True) if n not in varying]
    lines += [f"    {n} = {text}" for n, text in fixed]
    arg_names = kernel_beneath(signature.kernel).arg_names
    passed = {n: f"_address({n})" if "[" in text else n for n, text in signature.annotations if n in arg_names}
    passed |= dict(signature.constants) | {n: n for n in signature.literal_names}
    lines += [f"    _{name}[{signature.grid}](", *(f"        {n}={text}," for n, text in passed.items()), "    )"]
    return "\n".join(lines)


class Recorder:
    def __init__(self, path: Path) -> None:
        self._path, self._shown, self._process = path.absolute(), os.path.relpath(path), os.getpid()
        if path.suffix != ".tile" or not self._path.parent.is_dir() or set(path.stem) & set(" \t'\"#:"):
            raise Error(f"cannot record to {path}: it must be a plain name that ends in .tile, in a folder that exists")
        if not os.access(self._path.parent, os.W_OK | os.X_OK):
            raise Error(f"cannot record to {path}: its folder cannot be written to")
        if path.exists() and not path.read_text(encoding="utf-8", errors="replace").startswith(_HEAD):
            raise Error(f"recording would replace {path}, which is no recording")
        self._entries: dict[_Signature, _Entry] = {}
        self._left_out: dict[str, str] = {}
        self._savers: dict[int, Launcher] = {}
        self._call_count = 0

    def launch(self, kernel: KernelInterface[Any], grid: Grid) -> Callable[..., Any]:
        def record_and_run(*args: Any, **kwargs: Any) -> Any:
            base = kernel_beneath(kernel)
            try:
                if os.getpid() == self._process:
                    self._record(kernel, grid, dict(zip(base.arg_names, args, strict=False)) | kwargs)
            except (_Unrecordable, Error, OSError, OverflowError) as reason:
                self._left_out.setdefault(base.__name__, str(reason))
            return kernel.run(*args, grid=grid, warmup=False, **kwargs)

        return record_and_run

    def _record(self, kernel: KernelInterface[Any], grid: Grid, named: dict[str, Any]) -> None:
        passed, literals, constants = {}, {}, {}
        for parameter in kernel_beneath(kernel).params:
            if parameter.name not in named:
                continue
            value = _plain(named[parameter.name])
            if parameter.is_constexpr and type(value) in (bool, int):
                literals[parameter.name] = value
            elif not parameter.is_constexpr and (type(value) in (bool, int, float) or hasattr(value, "__dlpack__")):
                passed[parameter.name] = value
            else:
                constants[parameter.name] = _constant(value)
        writer = _GridWriter(passed | literals)
        text = writer.write(grid)
        passed |= writer.sizes
        annotations = tuple((name, _annotation(value)) for name, value in passed.items())
        signature = _Signature(kernel, annotations, tuple(constants.items()), tuple(literals), text)
        entry = self._entries.get(signature) or _Entry(_origin(kernel))
        calls = entry.variants.get(tuple(literals.values()), {})
        sizes = tuple(tuple(getattr(value, "shape", [value])) for value in passed.values() if type(value) is not float)
        if sizes not in calls and len(calls) < _MOST_CALLS:
            calls[sizes] = self._save(passed)
        entry.variants[tuple(literals.values())] = calls
        self._entries[signature] = entry

    def _save(self, passed: dict[str, Any]) -> list[str]:
        if len(passed) not in self._savers:
            program = Program()
            program.passed = [None] * len(passed)
            self._savers[len(passed)] = Launcher(program, "None", settings.device)
        stem = f"{self._path.stem}.data/{self._call_count}-"
        (self._path.parent / stem).parent.mkdir(exist_ok=True)
        self._call_count += 1
        where = (os.fsencode(self._path.parent / stem), stem, _MOST_FLOAT_BYTES)
        return _tuning.words_of(self._savers[len(passed)]._save(where, *passed.values()), list(passed))[1]

    def finish(self) -> None:
        """Writes the two files, and says how to use them."""
        if os.getpid() != self._process:
            return
        imports, launchers, calls = [], dict[str, str](), []
        for signature, entry in self._entries.items():
            stem = kernel_beneath(signature.kernel).__name__.lstrip("_")
            if not stem.isidentifier() or keyword.iskeyword(stem) or stem in _USED_NAMES:
                stem = f"kernel_{stem}"
            name = next(n for n in (stem, *(f"{stem}_{i}" for i in range(2, len(launchers) + 2))) if n not in launchers)
            imports.append(f"from {entry.origin[1]} import {entry.origin[2]} as _{name}")
            launchers[name] = _write_launcher(name, signature, entry)
            for values, recorded in entry.variants.items():
                literals = [f"{n}={values[place]}" for n, place in entry.varying(signature).items()]
                calls += [" ".join([name, *words, *literals]) + "\n" for words in recorded.values()]
        head = [f'{_HEAD}."""', "", "import math", "from typing import Literal", ""]
        head += ["from tilec.handover import address as _address", *imports]
        texts = {".tile": "\n\n\n".join(["\n".join(head), *launchers.values()]) + "\n", ".calls": "".join(calls)}
        for suffix, text in texts.items():
            partial = self._path.with_suffix(f"{suffix}.partial")
            try:
                partial.write_text(text, encoding="utf-8")
                partial.replace(self._path.with_suffix(suffix))
            except OSError as error:
                print(f"tilec: error: cannot write {self._path.with_suffix(suffix)}: {error.strerror}", file=sys.stderr)
                with contextlib.suppress(OSError):
                    partial.unlink()
                return

        for name, reason in self._left_out.items():
            print(f"tilec: warning: launches of {name} were not recorded: {reason}", file=sys.stderr)
        folders = sorted({entry.origin[0] for entry in self._entries.values()} - {self._path.resolve().parent})
        words = " ".join([self._shown, *(f"-I {folder}" for folder in folders)])
        print(f"tilec: recorded {len(calls)} calls; next: `tilec tune {words}` or `tilec -O3 {words}`", file=sys.stderr)
