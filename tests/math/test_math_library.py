"""The math library's accuracy and special values, on every device."""

import ast
from collections.abc import Callable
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
    module = ast.parse((Path(__file__).parents[2] / "frontend/library/math.tile").read_text())
    written = {ast.unparse(node.targets[0]): node.value for node in module.body if isinstance(node, ast.Assign)}
    for name, rows in exact.tables().items():
        assert ast.literal_eval(written[name]) == rows
