"""Elementary functions in decimal arithmetic, and the tables of math.tile and bessel.tile derived from them.

`python -m tests.math.exact` prints the tables.
"""

import math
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


EULER = Decimal("0.57721566490153286060651209008240243104215933593992359880576723488486772677766467")
HANKEL_FROM = 45  # where the asymptotic series have more digits than a long double


def bessel(order: int, x: Decimal, sign: int = -1) -> Decimal:
    """J, or with a sign of 1 I, by its power series (DLMF 10.2.2)."""
    return series((x / 2) ** order / math.factorial(order), lambda k: sign * x * x / (4 * k * (k + order)))


def bessel_y_rest(order: int, x: Decimal) -> Decimal:
    """What Y of order 0 or 1 has beside its logarithm and its pole (DLMF 10.8.1)."""
    total, term, harmonics = ZERO, (x / 2) ** order, Decimal(order)
    for k in range(1, 30 + 3 * int(x)):
        total += term * harmonics
        term, harmonics = term * -x * x / (4 * k * (k + order)), harmonics + ONE / k + ONE / (k + order)
    return (2 * (EULER - Decimal(2).ln()) * bessel(order, x) - total) / pi()


def hankel_terms(order: int, x: Decimal) -> list[Decimal]:
    """DLMF 10.17.1."""
    terms = [ONE]
    for k in range(1, HANKEL_FROM):
        terms.append(terms[-1] * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k * x))
    return terms


def turned(angle: Decimal, a: Decimal, b: Decimal) -> tuple[Decimal, Decimal]:
    return a * cos(angle) - b * sin(angle), a * sin(angle) + b * cos(angle)


def phase(order: int, x: Decimal) -> Decimal:
    with localcontext(prec=450):
        return (x - (2 * order + 1) * pi() / 4).remainder_near(2 * pi())


def hankel(order: int, x: Decimal) -> tuple[Decimal, Decimal]:
    """P and Q (DLMF 10.17.3)."""
    if x < HANKEL_FROM:
        size = (pi() * x / 2).sqrt()
        return turned(-phase(order, x), *(size * value for value in bessel_pair(order, x)))
    terms = [term * (-1) ** (k // 2) for k, term in enumerate(hankel_terms(order, x))]
    return sum(terms[::2], ZERO), sum(terms[1::2], ZERO)


def bessel_pair(order: int, x: Decimal) -> tuple[Decimal, Decimal]:
    """J and Y, of order 0 or 1."""
    if x >= HANKEL_FROM:
        size = (pi() * x / 2).sqrt()
        return turned(phase(order, x), *(value / size for value in hankel(order, x)))
    first = bessel(order, x)
    return first, 2 / pi() * (x.ln() * first - order / x) + bessel_y_rest(order, x)


def scaled_bessel_i(order: int, x: Decimal) -> Decimal:
    """I times the root of x, over the exponential (DLMF 10.40.1)."""
    if x < HANKEL_FROM:
        return bessel(order, x, 1) * x.sqrt() / x.exp()
    return sum((term * (-1) ** k for k, term in enumerate(hankel_terms(order, x))), ZERO) / (2 * pi()).sqrt()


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
    "_TANH": (odd_tail(lambda x: 1 - 2 / ((2 * x).exp() + 1)), 0, 0.391, 5, 0),
    "_LOG2_ERFC": (lambda t: (1 - erf(t + 1)).ln() / Decimal(2).ln(), 0, 1.75, 7, 0),
    "_ERFCX": (scaled_erfcx, -1, 1, 12, 26),
}


def bessel_polynomials(order: int) -> dict[str, tuple[Function, float, float, int, int]]:
    def near(function: Callable[[int, Decimal], Decimal]) -> Function:
        """Of x^2 / 32 - 1."""
        return lambda t: function(order, (32 * (t + 1)).sqrt()) / (32 * (t + 1)).sqrt() ** order

    return {
        f"_J{order}": (near(bessel), -1, 1, 10, 16),
        f"_Y{order}": (near(bessel_y_rest), -1, 1, 11, 16),
        f"_P{order}": (lambda w: hankel(order, 8 / w.sqrt())[0], 0, 1, 4, 13),
        f"_Q{order}": (lambda w: hankel(order, 8 / w.sqrt())[1] * 8 / w.sqrt(), 0, 1, 4, 13),
        f"_I{order}_NEAR": (lambda z: bessel(order, 2 * z.sqrt(), 1) / (2 * z.sqrt()) ** order, 0, 16, 11, 16),
        f"_I{order}_FAR": (lambda t: scaled_bessel_i(order, 16 / (t + 1)), -1, 1, 6, 25),
    }


POLYNOMIALS |= bessel_polynomials(0) | bessel_polynomials(1)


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
