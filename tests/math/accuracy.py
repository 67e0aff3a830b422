"""Measures the math library against wider arithmetic. `python -m tests.math.accuracy` prints docs/math.md's table."""

import math
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilec
from tests.math import exact

Array = NDArray[Any]
DTYPES = (np.float32, np.float64)


def decimally(function: exact.Function, limit: float, beyond: Callable[[float], float]) -> Callable[[Array], Array]:
    """Uses `beyond` for zeros, NaNs, and from `limit` on."""
    return np.vectorize(
        lambda x: np.longdouble(str(function(Decimal(float(x)))) if 0 < abs(x) < limit else beyond(float(x))),
        otypes=[np.longdouble],
    )


def erfc(x: Decimal) -> Decimal:
    return exact.erfcx(x) * (-x * x).exp() if x > 0 else 2 - erfc(-x)


def far_erfcx(x: float) -> float:
    return 1 if x == 0 else math.inf if x < 0 else float(exact.erfcx(Decimal(x))) if math.isfinite(x) else 1 / x


def erfinv(y: Decimal) -> Decimal:
    x = y if abs(y) < exact.HALF else (-(1 - abs(y)).ln()).sqrt().copy_sign(y)
    for _ in range(10):
        step = (exact.erf(x) - y) * (x * x).exp() * exact.pi().sqrt() / 2
        x -= step / (1 + x * step)
    return x


def sinpi(x: Array) -> Array:
    whole = np.rint(x)
    result = np.sin((x - whole) * np.longdouble(str(+exact.pi()))) * (1 - 2 * np.abs(np.fmod(whole, 2)))
    return np.where(result == 0, np.copysign(0, x), result)


def cospi(x: Array) -> Array:
    result: Array = sinpi(0.5 - np.abs(np.fmod(x, 2))) + 0
    return result


def bessel(order: int, kind: int) -> Callable[[Array], Array]:
    """J for a kind of 0, and Y for 1."""

    def beyond(x: float) -> float:
        if kind:
            return -math.inf if x == 0 else 0 if x == math.inf else math.nan
        return x if math.isnan(x) else math.copysign(0, x) if order else float(x == 0)

    def value(x: Decimal) -> Decimal:
        return (
            Decimal("nan")
            if kind and x < 0
            else exact.bessel_pair(order, x.copy_abs())[kind] * (-1 if x < 0 else 1) ** order
        )

    return decimally(value, math.inf, beyond)


def bessel_i(order: int) -> Callable[[Array], Array]:
    def beyond(x: float) -> float:
        return (abs(x) * math.inf if x else 1 - order) * math.copysign(1, x) ** order

    return decimally(lambda x: exact.bessel(order, x, 1), 800, beyond)


def wave_height(x: Array) -> Array:
    height: Array = 1 / np.sqrt(np.fmax(np.abs(x), 1))
    return height


@dataclass(frozen=True)
class Case:
    reference: Callable[..., Array]  # in long double
    ulps: tuple[float, float]  # allowed in fp32 and in fp64
    operands: int = 1
    slow: bool = False
    scale: Callable[[Array], Array] = np.zeros_like  # a smaller result has the units of this


CASES = {
    "exp": Case(np.exp, (4, 1.5)),
    "exp2": Case(np.exp2, (3, 1.5)),
    "exp10": Case(lambda x: np.power(np.longdouble(10), x), (1.5, 1.5)),
    "expm1": Case(np.expm1, (2, 2)),
    "log": Case(np.log, (2, 1.5)),
    "log2": Case(np.log2, (2.5, 2)),
    "log10": Case(np.log10, (3, 3)),
    "log1p": Case(np.log1p, (2, 2)),
    "logb": Case(lambda x: np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log(np.abs(x))), (0, 0)),
    "pow": Case(np.power, (2, 2), operands=2),
    "cbrt": Case(np.cbrt, (1.5, 1.5)),
    "hypot": Case(np.hypot, (1.5, 1.5), operands=2),
    "sin": Case(np.sin, (2, 2)),
    "cos": Case(np.cos, (2, 2)),
    "tan": Case(np.tan, (4, 4)),
    "sinpi": Case(sinpi, (2, 2)),
    "cospi": Case(cospi, (2, 2)),
    "asin": Case(np.arcsin, (3, 3)),
    "acos": Case(np.arccos, (2, 2)),
    "atan": Case(np.arctan, (2, 2)),
    "atan2": Case(np.arctan2, (2.5, 2.5), operands=2),
    "sinh": Case(np.sinh, (3, 3)),
    "cosh": Case(np.cosh, (2, 2)),
    "tanh": Case(np.tanh, (3.5, 3)),
    "asinh": Case(np.arcsinh, (3, 3)),
    "acosh": Case(np.arccosh, (3, 3)),
    "atanh": Case(np.arctanh, (3, 3)),
    "erf": Case(decimally(exact.erf, 7, math.erf), (2, 2), slow=True),
    "erfc": Case(decimally(erfc, 30, math.erfc), (5, 5), slow=True),
    "erfcx": Case(decimally(lambda x: erfc(x) * (x * x).exp(), 30, far_erfcx), (5, 5), slow=True),
    "normcdf": Case(
        decimally(lambda x: erfc(-x / Decimal(2).sqrt()) / 2, 40, lambda x: math.erfc(-x) / 2), (6, 6), slow=True
    ),
    "erfinv": Case(
        decimally(erfinv, 1, lambda y: y if y == 0 else y * math.inf if abs(y) == 1 else math.nan), (4, 4), slow=True
    ),
    "j0": Case(bessel(0, 0), (8, 8), slow=True, scale=wave_height),
    "j1": Case(bessel(1, 0), (8, 8), slow=True, scale=lambda x: np.fmin(np.abs(x), wave_height(x))),
    "y0": Case(bessel(0, 1), (12, 12), slow=True, scale=wave_height),
    "y1": Case(bessel(1, 1), (12, 12), slow=True, scale=wave_height),
    "cyl_bessel_i0": Case(bessel_i(0), (5, 5), slow=True),
    "cyl_bessel_i1": Case(bessel_i(1), (5, 5), slow=True),
}

KERNEL = """
from triton.language.extra import libdevice

@triton.jit
def kernel(x_ptr, y_ptr, out_ptr, n):
    at = tl.program_id(0) * 16 + tl.arange(0, 16)
    x, y = tl.load(x_ptr + at, at < n), tl.load(y_ptr + at, at < n)
    tl.store(out_ptr + at, libdevice.{call}, at < n)

def apply(x, y):
    out = torch.empty_like(x)
    kernel[(triton.cdiv(x.numel(), 16),)](x, y, out, x.numel())
    return out
"""


def source(name: str) -> str:
    return KERNEL.format(call=f"{name}(x, y)" if CASES[name].operands == 2 else f"{name}(x)")


def special_values(dtype: Any) -> Array:
    info = np.finfo(dtype)
    values = [0, 0.5, 1, 2, 3, 1 - info.epsneg, 1 + info.eps, info.smallest_subnormal, info.tiny, info.max, np.inf]
    return np.array([np.nan, *values, *(-float(value) for value in values)], dtype)


def samples(dtype: Any, count: int, seed: int) -> Array:
    """Numbers of every magnitude, of moderate ones, near 1, and near multiples of pi / 2."""
    random = np.random.default_rng(seed)
    share = count // 8
    largest = np.log(np.finfo(dtype).max)
    magnitudes = [
        np.exp(random.uniform(-1.16 * largest, largest, share)),
        np.exp(random.uniform(-20, 20, share)),
        *(random.uniform(0, limit, share) for limit in (1, 4, 30, 1.2 * largest)),
        1 + random.uniform(-0.5, 0.5, share) * np.exp(random.uniform(-16, 0, share)),
        np.rint(np.exp(random.uniform(0, 20, share))) * (np.pi / 2),
    ]
    return random.permutation(np.concatenate(magnitudes) * random.choice([-1, 1], 8 * share)).astype(dtype)


def inputs(name: str, dtype: Any, count: int) -> tuple[Array, Array]:
    special = special_values(dtype)
    x, y = samples(dtype, count, 1), samples(dtype, count, 2)
    if name == "pow":  # half of the results then spread over the whole range, and some bases take whole powers
        spread = np.random.default_rng(3).uniform(-1, 1, len(x)) * np.log(np.finfo(dtype).max) / np.log(np.abs(x))
        y[::2] = spread[::2]
        y[::3] = np.rint(y[::3])
    copies = len(special) if CASES[name].operands == 2 else 1
    return np.concatenate([np.repeat(special, copies), x]), np.concatenate([np.tile(special, copies), y])


def errors_in_ulps(got: Array, wanted: Array, scale: Array) -> Array:
    """Infinite where a NaN or the sign of a zero is wrong. An infinity counts as the next number after the largest."""
    info = np.finfo(got.dtype)
    beyond = np.ldexp(np.longdouble(1), info.maxexp)
    a, b = np.clip(got.astype(np.longdouble), -beyond, beyond), np.clip(wanted, -beyond, beyond)
    exponents = np.clip(np.frexp(np.maximum(np.fmax(np.abs(b), scale), info.tiny))[1], None, info.maxexp)
    errors = np.abs(a - b) / np.ldexp(np.longdouble(1), exponents - info.nmant - 1)
    wrong = np.isnan(errors) | (np.isinf(wanted) & ~np.isinf(got)) | ((wanted == 0) & (np.signbit(a) != np.signbit(b)))
    return np.where(np.isnan(got) & np.isnan(wanted), 0, np.where(wrong, np.inf, errors))


def measure(
    name: str, apply: Callable[[Array, Array], Array], dtype: Any, count: int, device: str
) -> tuple[float, str]:
    """The largest error, and the call that has it."""
    case = CASES[name]
    with np.errstate(all="ignore"):
        x, y = inputs(name, dtype, count // 16 if case.slow else count)
        got = apply(x, y)
        wanted = case.reference(*(operand.astype(np.longdouble) for operand in (x, y)[: case.operands]))
        errors = errors_in_ulps(got, wanted, case.scale(x))
        if device == "vulkan":  # which may take a subnormal number for zero
            for values in (wanted, x, y)[: 1 + case.operands]:
                errors = np.where((values != 0) & (np.abs(values) < np.finfo(dtype).tiny), 0, errors)
        if dtype == np.float32 and name in ("exp", "exp2"):  # see docs/math.md
            errors = np.where((wanted < np.finfo(dtype).tiny) & (got == 0), 0, errors)
            errors = errors - (1.25 * np.minimum(np.abs(np.nan_to_num(x)), 104) if name == "exp" else 0)
    worst = int(np.argmax(errors))
    operands = ", ".join(repr(float(operand[worst])) for operand in (x, y)[: case.operands])
    return float(errors[worst]), f"{name}({operands}) gave {got[worst]!r}, not {wanted[worst]!r}"


def main(device: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name in CASES:
            path = Path(folder, f"{name}.tile")
            path.write_text(source(name))
            apply = tilec.load(path, device=device).apply
            single, double = (measure(name, apply, dtype, 1 << 18, device)[0] for dtype in DTYPES)
            print(f"| `{name}` | {single:.1f} | {double:.1f} |")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "cpu")
