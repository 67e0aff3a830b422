"""Kernels as torch.compile writes them, and the helpers that they call."""

import numpy as np

from tests.conftest import LoadSource

HEAD = """
from torch._inductor.runtime import triton_helpers, triton_heuristics
from torch._inductor.runtime.hints import AutotuneHint, DeviceProperties, ReductionHint, TileHint
from torch._inductor.runtime.triton_helpers import libdevice, math as tl_math
triton_helpers.set_driver_to_gpu()

@triton_heuristics.reduction(
    size_hints={"x": 4}, reduction_hint=ReductionHint.INNER, filename=__file__,
    triton_meta={"device": DeviceProperties(type="cuda", index=0)}, inductor_meta={"autotune_hints": set()},
)
@triton.jit
"""


def test_reductions(load_source: LoadSource) -> None:
    body = """def reduced(x, out, n):
    row, column = tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    v = mean = squares = count = total = tl.zeros([4, 8], tl.float32)
    peak = best = tl.full([4, 8], float("-inf"), tl.float32)
    best_at = tl.full([4, 8], 2147483647, tl.int32)
    for start in range(0, n, 8):
        v = tl.load(x + row * n + start + column)
        mean, squares, count = triton_helpers.welford_reduce(v, mean, squares, count, start == 0)
        peak, total = triton_helpers.online_softmax_combine(peak, total, v, False)
        best, best_at = triton_helpers.maximum_with_index(best, best_at, v, start + column)
    results = (
        triton_helpers.welford(mean, squares, count, 1)
        + triton_helpers.online_softmax_reduce(peak, total, 1, False)
        + triton_helpers.max_with_index(best, best_at, 1)
        + (triton_helpers.min2(v, 1), triton_helpers.min_with_index(v, column, 1)[1], triton_helpers.prod(v, 1))
        + (triton_helpers.any(v > 1, 1), triton_helpers.select_one(tl_math.abs(v), column == 3, 1))
    )
    for i in tl.static_range(len(results)):
        tl.store(out + 4 * i + row, results[i][:, None])
"""
    x, out = np.random.default_rng(0).standard_normal((4, 24), np.float32), np.zeros((12, 4), np.float32)
    x[1, [9, 18]], x[2, [19, 21]] = 7, np.nan
    load_source(HEAD + body).reduced[(1,)](x, out, 24)
    last, peak = x[:, 16:], x.max(1)
    expected = [x.mean(1), 24 * x.var(1), [24] * 4, peak, np.exp(x - peak[:, None]).sum(1), peak, x.argmax(1)]
    expected += [last.min(1), last.argmin(1), last.prod(1), (last > 1).any(1), abs(last[:, 3])]
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-6)


def test_integers(load_source: LoadSource) -> None:
    body = """def divided(a, b, out, seed):
    at = tl.arange(0, 8)
    x, y = tl.load(a + at), tl.load(b + at)
    x = triton_helpers.device_assert_then(y != 0, "zero", x)
    tl.store(out + at, triton_helpers.div_floor_integer(x, y))
    tl.store(out + 8 + at, triton_helpers.remainder_integer(x, y))
    tl.store(out + 16 + at, triton_helpers.maximum(triton_helpers.promote_to_tensor(0), x))
    tl.store(out + 24 + at, triton_helpers.randint64(seed, at, -5, 1000))
    low, high, _, _ = tl.randint4x(seed, at)
    tl.store(out + 32 + at, low.to(tl.uint64) + (high.to(tl.uint64) << 32))
"""
    a, b, out = np.array([7, -7, 7, -7, 6, -6, 0, 1]), np.array([2, 2, -2, -2, -3, 3, -4, -9]), np.zeros((5, 8), int)
    load_source(HEAD + body).divided[(1,)](a, b, out, 3)
    drawn = (out[4].view(np.uint64) % 1005).astype(int) - 5
    np.testing.assert_array_equal(out[:4], [a // b, a % b, np.maximum(a, 0), drawn])
