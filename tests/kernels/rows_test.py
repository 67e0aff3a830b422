"""The kernels that work on elements or on rows."""

from typing import Any

import numpy as np
import pytest

import tilec
from bench import references
from tests.kernels.conftest import Library
from tests.kernels.library import ACTIVATIONS, LONG_OFF_THE_CPU, Data, dtypes

pytestmark = [LONG_OFF_THE_CPU, dtypes("fp32", "fp16", "bf16")]

SHAPES = ((0, 5), (1, 1), (7, 197), (4, 1024), (3, 2049))


def test_elementwise(library: Library, data: Data) -> None:
    ops = library("elementwise")
    for shape in SHAPES:
        x, y = data.normal(*shape, scale=3), data.normal(*shape)
        data.check(data.call(ops.add, x, y), x + y)
        for kind in ("relu", "silu", "gelu"):
            data.check(data.call(ops.activate, x, kind), ACTIVATIONS[kind](x))
            data.check(data.call(ops.activate, x, kind, y), ACTIVATIONS[kind](x) * y)


def test_transpose(library: Library, data: Data) -> None:
    ops = library("transpose")
    for shape in (*SHAPES, (130, 67), (128, 64), (1030, 3)):
        x = data.normal(*shape)
        np.testing.assert_array_equal(data.call(ops.transpose, x).numpy(), x.T)
    for shape in ((0, 3, 2, 2), (2, 3, 33, 35), (3, 70, 9, 8)):
        x = data.normal(*shape)
        last = x.transpose(0, 2, 3, 1)
        np.testing.assert_array_equal(data.call(ops.nchw_to_nhwc, x).numpy(), last)
        np.testing.assert_array_equal(data.call(ops.nhwc_to_nchw, last).numpy(), x)


def test_softmax(library: Library, data: Data) -> None:
    ops = library("softmax")
    for shape in (*SHAPES, (2, 0), (2, 16384), (2, 20011)):
        x, dy = data.normal(*shape, scale=3), data.normal(*shape)
        x[:1, : shape[1] // 2] = -np.inf
        result = data.call(ops.softmax, x)
        data.check(result, references.softmax(x))
        y = result.numpy(np.float64)
        data.check(data.call(ops.softmax_backward, dy, y), y * (dy - (dy * y).sum(axis=1, keepdims=True)))


def normalised(x: Any, centre: bool) -> Any:
    x = x - centre * x.mean(axis=1, keepdims=True)
    return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-3)


def norm_gradient(dunit: Any, x: Any, centre: bool) -> Any:
    """By complex steps, which differentiate the reference itself to full precision."""
    rows = [
        (normalised(row + 1e-30j * np.eye(len(row)), centre).imag * 1e30) @ d for row, d in zip(x, dunit, strict=True)
    ]
    return np.reshape(rows, x.shape)


def test_norms(library: Library, data: Data) -> None:
    ops = library("norm")
    for rows, cols in (*SHAPES, (2, 16384)):
        x, scale, shift = data.normal(rows, cols), data.normal(cols), data.normal(cols)
        data.check(data.call(ops.layer_norm, x, scale, shift, 1e-3), normalised(x, True) * scale + shift)
        data.check(data.call(ops.rms_norm, x, scale, 1e-3), normalised(x, False) * scale)
    with pytest.raises(tilec.Error, match="a row may have 16384 elements"):
        data.call(ops.rms_norm, data.normal(1, 16385), data.normal(16385))


def test_gradients_of_norms(library: Library, data: Data) -> None:
    ops = library("norm")
    for rows, cols in ((0, 5), (1, 3), (7, 197), (601, 16), (2, 512)):
        dy, x, scale = data.normal(rows, cols), data.normal(rows, cols), data.normal(cols)
        for launcher, centre in ((ops.layer_norm_backward, True), (ops.rms_norm_backward, False)):
            dx, dscale, *dshift = data.call(launcher, dy, x, scale, 1e-3)
            data.check(dx, norm_gradient(dy * scale, x, centre))
            data.check(dscale, (dy * normalised(x, centre)).sum(axis=0), "fp32")
            assert len(dshift) == centre
            if centre:
                data.check(dshift[0], dy.sum(axis=0), "fp32")


def test_cross_entropy(library: Library, data: Data) -> None:
    ops = library("cross_entropy")
    for rows, classes in ((0, 5), (3, 2), (7, 197), (4, 8192), (3, 9001)):
        logits, dloss = data.normal(rows, classes, scale=3), data.normal(rows).astype(np.float32)
        labels = data.random.integers(classes, size=rows)
        labels[1:3] = (-100, classes)[: len(labels[1:3])]
        is_label = labels[:, None] == np.arange(classes)
        chance = references.softmax(logits)
        loss, log_total = data.call(ops.cross_entropy, logits, labels)
        data.check(loss, -(np.log(chance) * is_label).sum(axis=1), "fp32")
        dlogits = data.call(ops.cross_entropy_backward, dloss, logits, labels, log_total)
        data.check(dlogits, (chance - is_label) * (dloss * is_label.any(axis=1))[:, None])


@pytest.mark.wide
def test_rotary(library: Library, data: Data) -> None:
    for tokens, heads, half in ((0, 2, 4), (1, 1, 1), (5, 9, 32), (3, 17, 40), (2, 2, 128)):
        x = data.normal(tokens, heads, 2 * half)
        positions = data.random.integers(100_000, size=tokens, dtype=np.int32)
        frequencies = (1e4 ** -(np.arange(half) / half)).astype(np.float32)
        turn = np.exp(1j * (positions.astype(np.float32)[:, None, None] * frequencies).astype(np.float64))
        for interleaved, a, b in (
            (False, np.s_[..., :half], np.s_[..., half:]),
            (True, np.s_[..., ::2], np.s_[..., 1::2]),
        ):
            expected, turned = np.empty_like(x), (x[a] + 1j * x[b]) * turn
            expected[a], expected[b] = turned.real, turned.imag
            data.check(data.call(library("rotary").rotary, x, positions, frequencies, interleaved), expected)


def test_top_k(library: Library, data: Data) -> None:
    ops = library("top_k")
    for rows, cols, k in ((0, 5, 2), (2, 3, 0), (1, 1, 1), (3, 70, 70), (4, 1000, 40), (2, 140_001, 9)):
        x = np.round(data.normal(rows, cols, scale=4)) / 2  # many ties, and zeros of both signs
        if cols > 60:
            x[0, [3, 17, 29, 41]] = np.inf, np.nan, -np.inf, -np.nan
            x[1, cols % 2048 - 1 :: 2048] = 99  # all in one lane
        order = np.lexsort((-np.nan_to_num(x, nan=0), ~np.isnan(x)))
        values, indices = data.call(ops.top_k, x, k)
        np.testing.assert_array_equal(indices.numpy(), order[:, :k])
        np.testing.assert_array_equal(values.numpy(), np.take_along_axis(x, order[:, :k], axis=1))
        np.testing.assert_array_equal(data.call(ops.argmax, x).numpy(), x.argmax(axis=1))
    with pytest.raises(tilec.Error, match="k must be from 0 to the length of a row"):
        data.call(ops.top_k, data.normal(2, 3), 4)


def test_stencil(library: Library, data: Data) -> None:
    for height, width in ((0, 4), (1, 1), (19, 259), (16, 512)):
        for side in (3, 5):
            x, weights = data.normal(height, width), data.normal(side, side).astype(np.float32)
            padded = np.pad(x, side // 2)
            taps = (weights[i, j] * padded[i : i + height, j : j + width] for i, j in np.ndindex(side, side))
            data.check(data.call(library("stencil").stencil, x, weights), sum(taps))
