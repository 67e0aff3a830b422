"""Directed roundings, fused multiply-adds and 8-bit floats, against exact fractions."""

import itertools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import pytest

from tests.conftest import LoadSource
from tests.math.accuracy import DTYPES, Array, special_values

KERNEL = """
@triton.jit
def kernel(xs, ys, zs, out, n):
    at = tl.program_id(0) * 8 + tl.arange(0, 8)
    x, y, z = [tl.load(operands + at, at < n) for operands in (xs, ys, zs)]
    tl.store(out + at, {}, at < n)

def apply(x, y, z):
    out = torch.empty_like(x)
    kernel[(triton.cdiv(x.numel(), 8),)](x, y, z, out, x.numel())
    return out
"""


def computed(load_source: LoadSource, device: str, expression: str, *operands: Array) -> Array:
    result: Array = load_source(KERNEL.format(expression), device).apply(*(operands * 3)[:3])
    return result


def assert_same(got: Array, wanted: Array, *operands: Array) -> None:
    wrong = ~((got == wanted) & (np.signbit(got) == np.signbit(wanted)) | np.isnan(got) & np.isnan(wanted))
    assert not wrong.any(), [float(values[wrong][0]).hex() for values in (*operands, got, wanted)]


def hard_operands(dtype: Any, count: int) -> tuple[Array, ...]:
    """Special values, and short numbers whose products lie near the ends of the range and nearly cancel the addend."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    grain = 2.0 ** random.choice([2, info.nmant // 2 + 1, info.nmant], (3, count))
    digits = np.round(random.uniform(1, 2, (3, count)) * grain) / grain * random.choice([-1, 1], (3, count))
    product = random.choice([info.minexp - info.nmant // 2, 0, info.maxexp], count) + random.integers(
        -30, 2, count
    ) // random.choice([1, 15], count)
    first = random.integers(info.minexp - info.nmant, info.maxexp, count) // random.choice([1, 2, 100], count)
    gap = random.choice([0, 0, 1, -info.nmant, -2 * info.nmant, info.nmant, -2 * info.maxexp + 20], count)
    with np.errstate(all="ignore"):
        x, y, z = np.ldexp(digits, [first, product - first, product + gap]).astype(dtype)
        z[::5] = -(x * y)[::5]
        y[::7] = z[::7]
    special = special_values(dtype)[[0, 1, 3, 8, 10, 11, 12, 14, 21, 22]]
    return tuple(np.concatenate([np.transpose(list(itertools.product(special, repeat=3))), [x, y, z]], 1))


def rounded(exact: Fraction, dtype: Any, mode: str) -> float:
    info, size = np.finfo(dtype), abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    unit = Fraction(2) ** (max(exponent - (size < Fraction(2) ** exponent), info.minexp) - info.nmant)
    is_away = mode == ("ru" if exact > 0 else "rd")
    size = (round if mode == "rn" else math.ceil if is_away else math.floor)(size / unit) * unit
    beyond = math.inf if is_away or mode == "rn" else float(info.max)
    return (beyond if size > float(info.max) else float(size)) * (1 if exact > 0 else -1)


def root(x: Any) -> Any:
    """Of a fraction, with enough digits, of which the last is set unless it is exact."""
    if not isinstance(x, Fraction):
        return np.sqrt(x)
    whole = math.isqrt(int(x * 4**700))
    return Fraction(2 * whole + (whole * whole != x * 4**700), 2**701)


# Each takes fractions or long doubles.
OPERATIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "add": (operator.add, 2), "sub": (operator.sub, 2), "mul": (operator.mul, 2), "div": (operator.truediv, 2),
    "rcp": (lambda x: 1 / x, 1), "sqrt": (root, 1), "fma": (lambda x, y, z: x * y + z, 3),
}  # fmt: skip


def expected(name: str, mode: str, *operands: Any) -> float:
    function = OPERATIONS[name][0]
    with np.errstate(all="ignore"):
        wide = function(*map(np.longdouble, operands))
    if not np.isfinite([wide, *operands]).all():
        return float(wide)
    exact = function(*(Fraction(float(operand)) for operand in operands))
    if exact == 0 and mode == "rd" and name in ("add", "sub", "fma"):  # it is negative unless both terms are positive
        negated = [np.longdouble(x if (name, i) == ("fma", 1) else -x) for i, x in enumerate(operands)]
        return -float(function(*negated))
    return rounded(exact, operands[0].dtype, mode) if exact else float(wide)


def check(load_source: LoadSource, device: str, name: str, mode: str, dtype: Any, count: int) -> None:
    operands = hard_operands(dtype, count)[: OPERATIONS[name][1]]
    operands = tuple(np.ascontiguousarray(values[:: 1 if len(operands) == 3 else 3]) for values in operands)
    wanted = np.array([expected(name, mode, *row) for row in zip(*operands, strict=True)], dtype)
    got = computed(load_source, device, f"tl.math.{name}_{mode}({', '.join('xyz'[: len(operands)])})", *operands)
    if device == "vulkan":  # which may take a subnormal number for zero
        got = np.where(
            np.any([(x != 0) & (abs(x) < np.finfo(dtype).tiny) for x in (*operands, wanted)], 0), wanted, got
        )
    assert_same(got, wanted, *operands)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", ["rz", "ru", "rd"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_directed_rounding(load_source: LoadSource, name: str, mode: str, dtype: Any) -> None:
    check(load_source, "interp", name, mode, dtype, 600)


@pytest.mark.long(on=["vulkan", "level-zero"])
@pytest.mark.wide
@pytest.mark.parametrize("name", ["fma", "div"])
def test_directed_rounding_on_devices(load_source: LoadSource, device: str, name: str) -> None:
    check(load_source, device, name, "rz", np.float32, 2000)


@pytest.mark.parametrize("dtype", DTYPES)
def test_fma_without_the_instruction(load_source: LoadSource, dtype: Any) -> None:
    check(load_source, "cpu:x86-64-v2", "fma", "rn", dtype, 10000)


def test_rcp64h(load_source: LoadSource) -> None:
    x = np.array([3, 1 + 2**-30, -5e-324, np.inf, 1.5 * 2.0**1022, np.nan])
    wanted = np.array([float.fromhex("0x1.55555p-2"), 1, -np.inf, 0, 0, np.nan])
    assert_same(computed(load_source, "interp", "tl.math.rcp64h(x)", x), wanted, x)


# The bits of mantissa, the exponent's bias, the largest code that a cast gives, and the codes of NaN.
FP8 = {
    "float8e4b8": (3, 8, 0x7F, [0x80]), "float8e5b16": (2, 16, 0x7F, [0x80]), "float8e4b15": (3, 15, 0x7E, []),
    "float8e4nv": (3, 7, 0x7E, [0x7F, 0xFF]),
}  # fmt: skip


def fp8_values(name: str) -> Array:
    width, bias, _, nans = FP8[name]
    field, fraction = np.divmod(np.arange(128), 2**width)
    sizes = np.ldexp((fraction + (field > 0) * 2**width).astype(np.float32), np.maximum(field, 1) - bias - width)
    return np.where(np.isin(np.arange(256), nans), np.float32("nan"), np.concatenate([sizes, -sizes]))


def nearest_fp8(name: str, x: Array) -> Array:
    """An even code wins a tie."""
    sizes = fp8_values(name)[: FP8[name][2] + 1]
    sizes = np.concatenate([sizes[::2], sizes[1::2]])
    size = sizes[np.abs(np.minimum(abs(x), sizes.max())[:, None] - sizes.astype(np.float64)).argmin(1)]
    result: Array = np.where(np.isnan(x), x, np.copysign(size, x) + (0 if FP8[name][3] == [0x80] else -0.0))
    return result


@pytest.mark.wide(on=["vulkan", "level-zero"])
@pytest.mark.parametrize("name", FP8)
def test_fp8_casts(load_source: LoadSource, device: str, name: str) -> None:
    values = fp8_values(name)
    loaded = f"tl.load(ys.to(tl.pointer_type(tl.{name})) + at).to(tl.float32)"
    between = np.nan_to_num(values[:-1] + values[1:]) / 2
    x = np.concatenate(
        [values, between, np.nextafter(between, 0), np.nextafter(between, 1e9), [np.inf, -1e30, -1e-30]],
        dtype=np.float32,
    )
    got = computed(
        load_source,
        device,
        f"tl.where(at < 256, {loaded}, x.to(tl.{name}))",
        x,
        np.resize(np.arange(256, dtype=np.uint8), 4 * len(x)),
    )
    assert_same(got, np.concatenate([values, nearest_fp8(name, x[256:])]), x)


@pytest.mark.parametrize("name", FP8)
def test_fp8_arithmetic(load_source: LoadSource, name: str) -> None:
    a, b = np.random.default_rng(0).choice(fp8_values(name)[np.r_[1:0x7E, 0x81:0xFE]], (2, 500))
    for expression, wanted in {
        "{a} + {b}": a + b,
        "{a} * {b}": a * b,
        "{a} / {b}": a / b,
        "{a} * 0.5": a / 2,
        "-{a}": -a,
        "tl.abs({a})": abs(a),
        "tl.maximum({a}, {b})": np.maximum(a, b),
        "tl.where({a} < {b}, {a}, {b})": np.minimum(a, b),
    }.items():
        got = computed(load_source, "interp", expression.format(a=f"x.to(tl.{name})", b=f"y.to(tl.{name})"), a, b)
        assert_same(got, nearest_fp8(name, wanted), a, b)


def test_fp8_keeps_its_infinities(load_source: LoadSource) -> None:
    infinity = "tl.full((), 0x7C, tl.uint8).to(tl.float8e5, bitcast=True)"
    x = np.ones(1, np.float32)
    assert computed(load_source, "interp", f"tl.minimum(-{infinity}, x.to(tl.float8e5))", x) == -np.inf
