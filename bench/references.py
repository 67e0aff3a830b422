"""What each workload computes, in numpy and in the precision of its arguments."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


def add(x: Array, y: Array) -> Array:
    return np.asarray(x + y)


def softmax(x: Array) -> Array:
    weight = np.exp(x - x.max(axis=-1, keepdims=True, initial=-np.inf))
    return np.asarray(weight / weight.sum(axis=-1, keepdims=True))


def layer_norm(x: Array, scale: Array, shift: Array, eps: float = 1e-5) -> Array:
    cols = max(x.shape[1], 1)
    centred = x - x.sum(axis=1, keepdims=True) / cols
    return np.asarray(centred / np.sqrt((centred * centred).sum(axis=1, keepdims=True) / cols + eps) * scale + shift)


def cross_entropy(logits: Array, labels: Array) -> Array:
    peak = logits.max(axis=1)
    return np.asarray(
        peak + np.log(np.exp(logits - peak[:, None]).sum(axis=1)) - logits[np.arange(len(labels)), labels]
    )


def embedding(table: Array, ids: Array) -> Array:
    return table[ids]


def matmul(a: Array, b: Array) -> Array:
    return a @ b


def attention(q: Array, k: Array, v: Array, causal: bool = False) -> Array:
    score = q @ k.swapaxes(2, 3) * q.shape[3] ** -0.5
    if causal:
        score = np.where(np.tri(q.shape[2], k.shape[2], dtype=bool), score, -np.inf)
    return softmax(score) @ v


def conv2d(x: Array, w: Array, step: int = 1, pad: int = 0) -> Array:
    padded = np.pad(x, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[1:3], axis=(1, 2))[:, ::step, ::step]
    return np.tensordot(windows, w, axes=((4, 5, 3), (1, 2, 3)))
