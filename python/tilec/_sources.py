"""The text of a Python function as the front end is given it, and the names that it reads from outside."""

import ast
import builtins
import functools
import inspect
import linecache
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from ._native import Error

# For each name, the attributes that are read of it, and theirs.
type Uses = dict[str, Uses]

MISSING = object()


def annotation_name(annotation: object) -> str | None:
    """How the front end would want an evaluated annotation spelt, if it is constexpr or a dtype."""
    if isinstance(annotation, str):
        return annotation.rpartition(".")[2] if annotation.replace(".", "_").isidentifier() else None
    if getattr(annotation, "__name__", None) == "constexpr":
        return "constexpr"
    return str(annotation) if type(annotation).__name__ == "dtype" else None


def _note_uses(node: ast.AST, uses: Uses) -> Uses:
    """Returns where the attributes of this expression are noted."""
    if isinstance(node, ast.Name):
        return uses.setdefault(node.id, {})
    if isinstance(node, ast.Attribute):
        return _note_uses(node.value, uses).setdefault(node.attr, {})
    for child in ast.iter_child_nodes(node):
        _note_uses(child, uses)
    return {}


def _is_literal(node: ast.expr) -> bool:
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


class Source:
    """Holds the file's lines from the time of the definition, and parses them only when they are needed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        unwrapped = inspect.unwrap(function)
        if not isinstance(unwrapped, FunctionType):
            raise TypeError(f"a kernel is made from a Python function, not from a {type(function).__name__}")
        self.function = unwrapped
        self.path, self.name = unwrapped.__code__.co_filename, unwrapped.__code__.co_name
        linecache.checkcache(self.path)
        self._lines = linecache.getlines(self.path, unwrapped.__globals__)

    @functools.cached_property
    def _parsed(self) -> tuple[list[str], ast.FunctionDef]:
        """The lines from the first decorator on, after one that makes their indentation valid, and the syntax."""
        block = list(inspect.getblock(self._lines[self.function.__code__.co_firstlineno - 1 :]))
        lines = ["if True:\n" if block and block[0][:1].isspace() else "\n", *block]
        nodes = ast.walk(ast.parse("".join(lines))) if self.name.isidentifier() else ()
        for node in nodes:
            if isinstance(node, ast.FunctionDef) and node.name == self.name:
                return lines, node
        raise Error(f"cannot find the source of {self.name} in {self.path}; a kernel needs a `def` in a file")

    @property
    def line(self) -> int:
        """Of the `def`."""
        return self.function.__code__.co_firstlineno + self._parsed[1].lineno - 2

    @property
    def original(self) -> str:
        """From the `def` on."""
        lines, node = self._parsed
        return "".join(lines[node.lineno - 1 :])

    def _replacements(self, defaults: dict[str, object]) -> Iterator[tuple[ast.expr, str]]:
        """Python has evaluated the annotations and defaults, in a scope that may be gone. In source order."""
        arguments = self._parsed[1].args
        positional = [*arguments.posonlyargs, *arguments.args]
        written = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults, *arguments.kw_defaults]
        parameters = inspect.signature(self.function).parameters
        for argument, default in zip([*positional, *arguments.kwonlyargs], written, strict=True):
            parameter = parameters[argument.arg]
            name = annotation_name(parameter.annotation)
            if argument.annotation and name and not ast.unparse(argument.annotation).endswith(f".{name}"):
                yield argument.annotation, f"tl.{name}"
            if default and not _is_literal(default):
                defaults[f"_default_{argument.arg}"] = parameter.default
                yield default, f"_default_{argument.arg}"

    @functools.cached_property
    def definition(self) -> tuple[str, dict[str, object]]:
        """The text, whose second line is the `def`, and the values of the names that now stand for its defaults."""
        lines, node = self._parsed
        encoded = [line.encode() for line in lines]
        text = b"".join(encoded)
        defaults: dict[str, object] = {}

        def offset(line: int | None, column: int | None) -> int:
            return sum(map(len, encoded[: (line or 1) - 1])) + (column or 0)

        for old, new in reversed(list(self._replacements(defaults))):
            start, end = offset(old.lineno, old.col_offset), offset(old.end_lineno, old.end_col_offset)
            text = text[:start] + new.encode() + b"\n" * text.count(b"\n", start, end) + text[end:]
        return lines[0] + text[offset(node.lineno, 0) :].decode(), defaults

    @functools.cached_property
    def uses(self) -> Uses:
        """The names that the body reads from outside the function."""
        uses: Uses = {}
        for statement in self._parsed[1].body:
            _note_uses(statement, uses)
        own = {*self.function.__code__.co_varnames, *self.function.__code__.co_cellvars}
        return {name: attributes for name, attributes in uses.items() if name not in own}

    def reader(self, name: str) -> Callable[[], object]:
        """What reads the name's present value, or MISSING."""
        cells = dict(zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True))
        if name in cells:
            return functools.partial(getattr, cells[name], "cell_contents", MISSING)
        return functools.partial(self.function.__globals__.get, name, MISSING)


def is_builtin(value: object) -> bool:
    return getattr(builtins, getattr(value, "__name__", ""), MISSING) is value
