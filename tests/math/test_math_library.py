"""The math library's accuracy and special values, on every device."""

import ast
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.math import accuracy, exact

# Between them these use every primitive that the library rests on.
SPOT_CHECKS = ("exp", "log", "pow", "sin", "tanh", "erf", "asin")


def check(load_source: Callable[..., Any], name: str, device: str) -> None:
    ops = load_source(accuracy.source(name), device=device)
    for dtype, allowed in zip(accuracy.DTYPES, accuracy.CASES[name].ulps, strict=True):
        error, call = accuracy.measure(name, ops.apply, dtype, 4096, device)
        assert error <= allowed, call


@pytest.mark.parametrize("name", accuracy.CASES)
def test_accuracy(load_source: Callable[..., Any], name: str) -> None:
    check(load_source, name, "interp")


@pytest.mark.wide
@pytest.mark.parametrize("name", SPOT_CHECKS)
def test_accuracy_on_devices(load_source: Callable[..., Any], name: str, device: str) -> None:
    check(load_source, name, device)


@pytest.mark.parametrize("dtype", accuracy.DTYPES)
def test_ldexp_rounds_once(load_source: Callable[..., Any], dtype: Any) -> None:
    ops = load_source(accuracy.KERNEL.format(call="ldexp(x, y)"), device="interp")
    with np.errstate(all="ignore"):
        x = np.concatenate([accuracy.special_values(dtype), accuracy.samples(dtype, 4096, 1)])
        n = np.random.default_rng(0).integers(-2, 3, len(x)) * np.arange(len(x)) % (5 * np.finfo(dtype).maxexp)
        n = (n - 2.5 * np.finfo(dtype).maxexp).astype(np.int32)
        n[-2:] = -(2**31), 2**31 - 1
        np.testing.assert_array_equal(ops.apply(x, n), np.ldexp(x, n))


def test_tables_are_the_derived_ones() -> None:
    library = Path(__file__).parents[2] / "frontend/library"
    module = ast.parse((library / "bessel.tile").read_text() + (library / "math.tile").read_text())
    written = {ast.unparse(node.targets[0]): node.value for node in module.body if isinstance(node, ast.Assign)}
    for name, rows in exact.tables().items():
        assert ast.literal_eval(written[name]) == rows


def test_bessel_functions_of_any_order(load_source: Callable[..., Any]) -> None:
    x, n = (grid.ravel() for grid in np.meshgrid([0.01, 0.9, 2.4048, 7.5, 8.5, 29.5, 40], [0, 1, 2, 3, 8, 30, 70]))
    wanted = np.array([float(exact.bessel(int(k), Decimal(a))) for a, k in zip(x, n, strict=True)])
    first = load_source(accuracy.KERNEL.format(call="jn(y, x)"), device="cpu").apply
    assert np.all(np.abs(first(x, n) - wanted) < 1e-14 * np.where(n > x + 1, np.abs(wanted), 1))
    np.testing.assert_array_equal(first(-x, n), first(x, n) * (-1) ** n)
    neighbours = first(x, n), first(x, n + 1)
    edges, orders = np.array([0, 0, np.inf, np.nan, -1, 1]), np.array([0, 3, 3, 3, 0, -1])
    np.testing.assert_array_equal(np.delete(first(edges, orders), 4), [1, 0, 0, np.nan, np.nan])
    second = load_source(accuracy.KERNEL.format(call="yn(y, x)"), device="cpu").apply
    wronskian = neighbours[1] * second(x, n) - neighbours[0] * second(x, n + 1)  # DLMF 10.5.2
    np.testing.assert_allclose(wronskian, 2 / (np.pi * x), 1e-13)
    np.testing.assert_array_equal(second(edges, orders), [-np.inf, -np.inf, 0, np.nan, np.nan, np.nan])
