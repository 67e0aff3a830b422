"""Elementary functions in decimal arithmetic, and the tables of frontend/library/math.tile derived from them.

`python -m tests.math.exact` prints the tables.
"""

from collections.abc import Callable
from decimal import Decimal, getcontext, localcontext
from functools import cache

import numpy as np

DIGITS = 80
getcontext().prec = DIGITS
ZERO, HALF, ONE = Decimal(0), Decimal("0.5"), Decimal(1)
Function = Callable[[Decimal], Decimal]


def series(first: Decimal, ratio: Callable[[int], Decimal]) -> Decimal:
    """The sum of the terms that start with `first`, where term n is term n - 1 times ratio(n)."""
    total, term, n = first, first, 1
    while total + (term := term * ratio(n)) != total:
        total, n = total + term, n + 1
    return total


def atan(x: Decimal) -> Decimal:
    if abs(x) > HALF / 2:
        return 2 * atan(x / (1 + (1 + x * x).sqrt()))
    return series(x, lambda n: -x * x * (2 * n - 1) / (2 * n + 1))


@cache
def pi() -> Decimal:
    """With enough digits to reduce the largest double."""
    with localcontext(prec=450):
        return 4 * atan(ONE)


def sin(x: Decimal) -> Decimal:
    with localcontext(prec=450):
        r = x.remainder_near(2 * pi())
    return series(+r, lambda n: -r * r / (2 * n * (2 * n + 1)))


def cos(x: Decimal) -> Decimal:
    return 1 - 2 * sin(x / 2) ** 2


def asin(x: Decimal) -> Decimal:
    return 2 * atan(x / (1 + (1 - x * x).sqrt()))


def erf(x: Decimal) -> Decimal:
    return 2 / pi().sqrt() * (-x * x).exp() * series(x, lambda n: 2 * x * x / (2 * n + 1))


def erfcx(x: Decimal) -> Decimal:
    if x < 6:
        return (1 - erf(x)) * (x * x).exp()
    tail = x  # Laplace's continued fraction
    for n in range(200, 0, -1):
        tail = x + n * HALF / tail
    return 1 / (tail * pi().sqrt())


def fit(function: Function, low: float, high: float, count: int) -> list[Decimal]:
    """The polynomial through the function at Chebyshev's nodes, highest power first."""
    middle, radius = (Decimal(low) + Decimal(high)) / 2, (Decimal(high) - Decimal(low)) / 2
    nodes = [middle + radius * cos(pi() * (i + HALF) / count) + Decimal("1e-12") for i in range(count)]  # never zero
    differences = [function(node) for node in nodes]
    for order in range(1, count):
        for i in range(count - 1, order - 1, -1):
            differences[i] = (differences[i] - differences[i - 1]) / (nodes[i] - nodes[i - order])
    result: list[Decimal] = []
    for node, difference in zip(reversed(nodes), reversed(differences), strict=True):
        result = [a - node * b for a, b in zip([*result, difference], [ZERO, *result], strict=True)]
    return result


def odd_tail(function: Function) -> Function:
    """For f(x) = x + x^3 p(x^2), gives p."""
    return lambda z: (function(z.sqrt()) / z.sqrt() - 1) / z


def atanh(x: Decimal) -> Decimal:
    return ((1 + x) / (1 - x)).ln() / 2


def scaled_erfcx(q: Decimal) -> Decimal:
    x = 3 * (1 + q) / (1 - q)
    return erfcx(x) * (x + 3)


# The function, its interval, and the number of coefficients for fp32 and for fp64.
POLYNOMIALS: dict[str, tuple[Function, float, float, int, int]] = {
    "_EXP": (lambda r: (r.exp() - 1 - r) / (r * r), -0.347, 0.347, 6, 11),
    "_LOG": (lambda z: (2 * odd_tail(atanh)(z) - Decimal(2) / 3) / z, 0, 0.0295, 3, 8),
    "_SIN": (odd_tail(sin), 0, 0.617, 4, 7),
    "_COS": (lambda z: (cos(z.sqrt()) - 1 + z / 2) / (z * z), 0, 0.617, 3, 6),
    "_ATAN": (odd_tail(atan), 0, 1, 9, 21),
    "_ASIN": (odd_tail(asin), 0, 0.25, 6, 13),
    "_ERF": (lambda z: erf(z.sqrt()) / z.sqrt() - 1, 0, 1, 7, 13),
    "_ERFCX": (scaled_erfcx, -1, 1, 12, 26),
}


def two_over_pi(word_bits: int, count: int) -> tuple[int, ...]:
    """The words of 2 / pi, from the one before the point."""
    with localcontext(prec=450):
        return tuple(int(2 / pi() * 2 ** (word_bits * i)) % 2**word_bits for i in range(count))


def tables() -> dict[str, tuple[tuple[float, ...], tuple[float, ...]]]:
    result: dict[str, tuple[tuple[float, ...], tuple[float, ...]]] = {}
    for name, (function, low, high, single, double) in POLYNOMIALS.items():
        result[name] = (
            tuple(float(str(np.float32(float(c)))) for c in fit(function, low, high, single)),
            tuple(float(c) for c in fit(function, low, high, double)),
        )
    result["_TWO_OVER_PI"] = (two_over_pi(32, 8), two_over_pi(64, 20))
    return result


if __name__ == "__main__":
    for table_name, rows in tables().items():
        texts = [", ".join(hex(c) if isinstance(c, int) else repr(c) for c in row) for row in rows]
        print(f"{table_name} = (\n    ({texts[0]}),\n    ({texts[1]}),\n)")
