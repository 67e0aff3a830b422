"""The eight workloads' test calls, and the check of one against numpy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import tilec
from bench import references, rows
from bench.rows import Indices, Row

FLOATS = ("fp32", "fp16", "bf16")

# Relative to an element's size plus the mean size. The workloads round once or twice to their arguments' type.
TOLERANCES = {"fp32": 2e-5, "fp16": 3e-3, "bf16": 2.4e-2}


@dataclass(frozen=True)
class Workload:
    """Sizes include 0, 1, primes and one past a tile. `ragged` has edges everywhere, and `aligned` has none."""

    ragged: Row
    aligned: Row
    edges: tuple[Row, ...]
    dtypes: tuple[str, ...] = FLOATS


WORKLOADS = {
    "add": Workload(rows.add(4099), rows.add(4096), (rows.add(0), rows.add(1), rows.add(1025))),
    "softmax": Workload(
        rows.softmax(7, 197),
        rows.softmax(4, 1024),
        (rows.softmax(0, 5), rows.softmax(1, 1), rows.softmax(3, 1025), rows.softmax(2, 50257)),
    ),
    "layer_norm": Workload(
        rows.layer_norm(7, 197),
        rows.layer_norm(4, 768),
        (rows.layer_norm(0, 5), rows.layer_norm(1, 1), rows.layer_norm(3, 1025), rows.layer_norm(2, 20011)),
    ),
    "cross_entropy": Workload(
        rows.cross_entropy(5, 4099),
        rows.cross_entropy(4, 8192),
        (rows.cross_entropy(0, 5), rows.cross_entropy(1, 1), rows.cross_entropy(2, 32769)),
    ),
    "embedding": Workload(
        rows.embedding(13, 31, 50),
        rows.embedding(8, 16, 1024),
        (rows.embedding(0, 3, 5), rows.embedding(1, 1, 1), rows.embedding(3, 5, 1025)),
    ),
    "matmul": Workload(
        rows.matmul(37, 41, 67),
        rows.matmul(128, 256, 128),
        (rows.matmul(0, 3, 5), rows.matmul(3, 5, 0), rows.matmul(1, 1, 1), rows.matmul(129, 257, 65)),
    ),
    "attention": Workload(
        rows.attention(1, 2, 37, 131, 64),
        rows.attention(1, 1, 128, 128, 128, causal=True),
        (rows.attention(0, 2, 3, 3, 64), rows.attention(1, 1, 1, 1, 64), rows.attention(1, 1, 129, 129, 64, True)),
        ("fp16", "bf16"),
    ),
    "conv2d": Workload(
        rows.conv2d(1, 7, 3, 5, 3, 2),
        rows.conv2d(2, 8, 64, 64, 3, 1),
        (rows.conv2d(0, 5, 3, 5, 3, 1), rows.conv2d(1, 1, 1, 1, 1, 1), rows.conv2d(129, 1, 65, 129, 1, 1)),
    ),
}


def make_arrays(row: Row, dtype: str) -> list[tilec.Array]:
    random = np.random.default_rng(1)
    return [
        tilec.array(random.integers(array.bound, size=array.count))
        if isinstance(array, Indices)
        else tilec.array(random.standard_normal(array), dtype=dtype)
        for array in row.arrays
    ]


def exact(array: tilec.Array) -> Any:
    return array.numpy(np.int64 if array.dtype == "i64" else np.float64)


def assert_close(actual: Any, expected: Any, dtype: str) -> None:
    assert actual.shape == expected.shape
    tolerance = TOLERANCES[dtype]
    mean = np.abs(expected).mean() if expected.size else 0
    smallest = 2.0**-24 if dtype == "fp16" else 0
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * mean + smallest, equal_nan=False)


def check(module: tilec.Module, row: Row, dtype: str) -> None:
    """Calls the module's launcher, and checks its result and that it left its arguments alone."""
    arrays = make_arrays(row, dtype)
    originals = [exact(array).copy() for array in arrays]
    result = getattr(module, row.workload)(*arrays, **row.scalars)

    assert result.dtype == ("fp32" if row.workload == "cross_entropy" else dtype)
    assert_close(result.numpy(), getattr(references, row.workload)(*originals, **row.scalars), result.dtype)
    for array, original in zip(arrays, originals, strict=True):
        np.testing.assert_array_equal(exact(array), original)
