"""Beside an installed Triton: its compiler gives expressions the same types, and the stand-ins take its objects."""

import itertools
import re
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

import tilec
from tests.stand_ins.conftest import Define

DTYPES = (
    "int1", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float8e4nv", "float8e5", "float16", "bfloat16", "float32", "float64",
)  # fmt: skip
CONSTANTS = (True, 3, -3, 2**31, 2**40, 1.5, 1e300)
OPERATORS = ("+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>", "<", "<=", ">", ">=", "==", "!=", "and", "or")
BINARY = (*(f"a {one} b" for one in OPERATORS), "tl.maximum(a, b)", "tl.where(tl.arange(0, 2) > 0, a, b)")
UNARY = ("-a", "~a", "not a", "tl.abs(a)", "tl.sum(a)", "tl.max(a)", "tl.cumsum(a)", "tl.argmax(a, 0)")

# Either compiler stops at the assertion, whose message is the answer.
PROBE = """
import triton
import triton.language as tl

@triton.jit
def probe(A: tl.constexpr, B: tl.constexpr, A_IS_TYPE: tl.constexpr, B_IS_TYPE: tl.constexpr):
    if A_IS_TYPE and B_IS_TYPE:
        result = apply(tl.zeros((2,), getattr(tl, A)), tl.zeros((2,), getattr(tl, B)))
    elif A_IS_TYPE:
        result = apply(tl.zeros((2,), getattr(tl, A)), B)
    else:
        result = apply(A, tl.zeros((2,), getattr(tl, B)))
    tl.static_assert(False, "the type is <" + result.dtype.name + ">")

@triton.jit
def apply(a, b):
    return EXPRESSION
"""


def type_from(compile_probe: Callable[..., object], *arguments: object) -> str | None:
    """None if the expression is refused."""
    with pytest.raises((tilec.Error, triton.CompilationError)) as raised:
        compile_probe(*arguments)
    found = re.search(r"the type is <(\w+)>", str(raised.value))
    return found[1] if found else None


def triton_compiler(kernel: Any) -> Callable[..., object]:
    """Triton's front end, for an H100 that need not be there."""
    target = GPUTarget("cuda", 90, 32)
    backend = make_backend(target)
    options, context = backend.parse_options({}), triton._C.libtriton.ir.context()
    triton._C.libtriton.ir.load_dialects(context)
    backend.load_dialects(context)
    helpers = backend.get_codegen_implementation(options), backend.get_module_map()

    def compile_kernel(*arguments: object) -> object:
        constants = dict(zip(kernel.arg_names, arguments, strict=True))
        source = ASTSource(kernel, dict.fromkeys(constants, "constexpr"), constants)
        return source.make_ir(target, options, *helpers, context)

    return compile_kernel


@pytest.mark.parametrize("expression", [*BINARY, *UNARY])
def test_expressions_have_tritons_types(expression: str, tmp_path: Path) -> None:
    path = tmp_path / "probe.py"
    path.write_text(PROBE.replace("EXPRESSION", expression), encoding="utf-8")
    theirs, ours = triton_compiler(runpy.run_path(str(path))["probe"]), tilec.load(path).probe[1]
    operands = (*DTYPES, *CONSTANTS)
    compared, refused, differences = 0, [], []
    for a, b in itertools.product(operands, operands) if expression in BINARY else itertools.product(DTYPES, [0]):
        arguments = (a, b, a in DTYPES, b in DTYPES)
        expected = type_from(theirs, *arguments) if a in DTYPES or b in DTYPES else None
        actual = expected and type_from(ours, *arguments)
        compared += bool(actual)
        if expected and not actual:
            refused.append((a, b))
        if actual and actual != expected:
            differences.append(f"a = {a}, b = {b}: {actual}, and in Triton {expected}")
    print(f"{expression}: {compared} compared; only Triton accepts {len(refused)}", *refused[:4])
    assert compared
    assert not differences


def test_the_stand_ins_take_tritons_objects(define: Define) -> None:
    user = define("""
        import triton, triton.language as tl
        from triton.language import cumsum, exp
        from triton.language.extra.libdevice import tanh
        SHIFT = tl.constexpr(2)
        @triton.jit
        def helper(x):
            return cumsum(tanh(exp(x))) + SHIFT
        @tilec.autotune([triton.Config({"BLOCK": 4}, num_warps=warps) for warps in (1, 2)], key=[])
        @tilec.jit
        def kernel(y, DTYPE: tl.constexpr, BLOCK: tl.constexpr):
            tl.store(y + tl.arange(0, BLOCK), helper(tl.zeros((BLOCK,), DTYPE)))
    """)
    y = np.zeros(4)
    user.kernel[(1,)](y, triton.language.float32)
    np.testing.assert_allclose(y, np.tanh(1) * np.arange(1, 5) + 2, 1e-6)
