"""JAX's arrays, on its default device, and CuPy's if that is an NVIDIA GPU."""

import importlib
from typing import Any

import jax
import numpy as np
import pytest

import tilec
from tests.conftest import LoadSource
from tests.end_to_end import ADD, SAMPLES

LIBRARIES = ["jax.numpy", "cupy"] if jax.default_backend() == "gpu" else ["jax.numpy"]


@pytest.fixture(params=LIBRARIES)
def library(request: pytest.FixtureRequest) -> Any:
    return importlib.import_module(request.param)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_results_are_of_the_same_library_and_device(library: Any, dtype: str) -> None:
    x = library.arange(1000, dtype=dtype)
    y = tilec.load(ADD).add(x, x)
    assert (type(y), y.device, y.dtype) == (type(x), x.device, x.dtype)
    assert y.tolist() == list(range(0, 2000, 2))
    assert tilec.load(SAMPLES).zeros_of(x.dtype).dtype == np.dtype(dtype)


def test_a_call_waits_for_its_arguments(library: Any) -> None:
    add, x = tilec.load(ADD).add, library.ones((1024, 1024), dtype="float32")
    for _ in range(5):
        slow = (x @ x @ x / 2**20).reshape(-1)
        assert float(add(slow, slow).min()) == 2


def test_a_result_may_have_gaps(library: Any, load_source: LoadSource) -> None:
    inner = load_source("def inner(x): return x[:, 1:3]", None).inner
    assert inner(library.arange(8, dtype="int32").reshape(2, 4)).tolist() == [[1, 2], [5, 6]]


def test_arrays_cross_both_ways(library: Any) -> None:
    x = library.arange(5, dtype="float32")
    there = tilec.array(x, "cuda" if "cupy" in LIBRARIES else "cpu")
    assert there.numpy().tolist() == library.from_dlpack(there).tolist() == x.tolist()


def test_jax_has_bf16() -> None:
    x = jax.numpy.ones(100, jax.numpy.bfloat16)
    y = tilec.load(ADD).add(x, x)
    assert (y.dtype, y.tolist()) == (x.dtype, [2] * 100)
