"""Dense, quantised and convolutional products."""

import itertools
from typing import Any

import numpy as np
import pytest

import tilec
from tests.kernels.conftest import Library
from tests.kernels.library import ACTIVATIONS, LONG_OFF_THE_CPU, Data, dtypes, starts_of

pytestmark = [LONG_OFF_THE_CPU, pytest.mark.wide, pytest.mark.costly(on=["level-zero"])]

FLOATS = dtypes("fp16", "fp32", "bf16")
SIZES = ((0, 3, 5), (3, 5, 0), (1, 1, 1), (2, 70, 1100), (37, 41, 67), (130, 264, 128))


@FLOATS
def test_linear(library: Library, data: Data) -> None:
    linear = library("matmul").linear
    for m, n, k in SIZES:
        x, w, bias = data.normal(m, k), data.normal(n, k, scale=0.2), data.normal(n)
        data.check(data.call(linear, x, w), x @ w.T)
        for kind in ("relu", "gelu"):
            data.check(data.call(linear, x, w, bias, kind), ACTIVATIONS[kind](x @ w.T + bias))


@FLOATS
def test_batched_matmul(library: Library, data: Data) -> None:
    batched_matmul = library("matmul").batched_matmul
    for batch, (m, n, k) in zip(itertools.cycle((3, 2)), SIZES):
        a, b = data.normal(batch, m, k), data.normal(batch, k, n)
        data.check(data.call(batched_matmul, a, b), a @ b)
    a, b = (data.normal(2, 40, 72).astype(np.float16) for _ in range(2))
    if data.dtype == "fp16":  # the only 16-bit type of which numpy makes views
        result = batched_matmul(a, b.swapaxes(1, 2))
        data.check(tilec.array(result), a.astype(np.float64) @ b.swapaxes(1, 2))


@FLOATS
def test_grouped_linear(library: Library, data: Data) -> None:
    for lengths, n, k in (([0], 3, 5), ([1], 1, 1), ([0, 131, 0, 0, 5, 128, 1, 0], 72, 40), ([0, 1] * 70, 8, 16)):
        x, w, starts = data.normal(sum(lengths), k), data.normal(len(lengths), n, k), starts_of(lengths)
        expected = np.concatenate([part @ each.T for part, each in zip(np.split(x, starts[1:-1]), w, strict=True)])
        data.check(data.call(library("matmul").grouped_linear, x, w, starts), expected)


@dtypes("fp16")  # which picks the bundle of the other tests; this launcher has types of its own
@pytest.mark.parametrize("operand", ["fp8e4nv", "i8"])
def test_scaled_linear(library: Library, data: Data, operand: str) -> None:
    for m, n, k in SIZES:
        x, w = (tilec.array(data.normal(rows, k, scale=40).clip(-127, 127), dtype=operand) for rows in (m, n))
        x_scale, w_scale = data.normal(m).astype(np.float32), data.normal(n).astype(np.float32)
        expected = (x.numpy(np.float64) * x_scale[:, None]) @ (w.numpy(np.float64) * w_scale[:, None]).T
        data.check(data.call(library("matmul").scaled_linear, x, x_scale, w, w_scale), expected, "bf16")


@FLOATS
@pytest.mark.parametrize(("name", "group", "bits"), [("int4", 128, 4), ("q4_0", 32, 4), ("q8_0", 32, 8)])
def test_quantised(library: Library, data: Data, name: str, group: int, bits: int) -> None:
    launcher = getattr(library("quantised"), f"{name}_linear")
    for m, n, groups in ((0, 3, 1), (3, 5, 0), (1, 1, 1), (2, 19, 67), (5, 70, 7), (130, 64, 4)):
        x = data.normal(m, groups * group)
        codes = data.random.integers(256, size=(n, groups, group * bits // 8), dtype=np.uint8)
        scales = (data.random.standard_normal((n, groups, 1)) / 64).astype(np.float16)
        integers = np.concatenate([codes & 15, codes >> 4], axis=2) - 8.0 if bits == 4 else codes.view(np.int8)
        w = (integers * scales.astype(np.float64)).reshape(n, groups * group)
        blocks = np.concatenate([scales.view(np.uint8), codes], axis=2)
        data.check(data.call(launcher, x, *((codes, scales[..., 0]) if name == "int4" else (blocks,))), x @ w.T)


def conv2d(x: Any, w: Any, stride: int, padding: int, dilation: int, groups: int) -> Any:
    padded = np.pad(x, ((0, 0), (0, 0), (padding, padding), (padding, padding)))
    reach = [(side - 1) * dilation + 1 for side in w.shape[2:]]
    windows = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=(2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    parts = zip(np.split(windows, groups, axis=1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("ncyxij,fcij->nfyx", *part, optimize=True) for part in parts], axis=1)


CONVOLUTIONS = (  # x, w, stride, padding, dilation, groups
    ((0, 3, 5, 5), (4, 3, 3, 3), 1, 1, 1, 1),
    ((1, 1, 1, 1), (1, 1, 1, 1), 1, 0, 1, 1),
    ((2, 3, 13, 11), (5, 3, 3, 2), 2, 3, 1, 1),
    ((1, 64, 12, 12), (72, 64, 3, 3), 1, 1, 1, 1),
    ((2, 12, 9, 10), (6, 4, 2, 3), 1, 2, 3, 3),
    ((2, 70, 9, 8), (70, 1, 3, 3), 2, 2, 2, 70),
    ((1, 4, 6, 6), (8, 1, 3, 3), 1, 0, 1, 4),
)


@FLOATS
def test_conv2d(library: Library, data: Data) -> None:
    ops = library("conv2d")
    for (x_shape, w_shape, *options), has_bias in zip(CONVOLUTIONS, itertools.cycle((False, True))):
        x, w = data.normal(*x_shape), data.normal(*w_shape)
        bias = data.normal(len(w)) if has_bias else None
        expected = conv2d(x, w, *options) + (bias[:, None, None] if has_bias else 0)
        data.check(data.call(ops.conv2d_nchw, x, w, bias, *options), expected)
        x, w, expected = (each.transpose(0, 2, 3, 1) for each in (x, w, expected))
        data.check(data.call(ops.conv2d_nhwc, x, w, bias, *options), expected)
    with pytest.raises(tilec.Error, match="the filter must fit the padded image"):
        data.call(ops.conv2d_nchw, data.normal(1, 1, 2, 2), data.normal(1, 1, 3, 3))
