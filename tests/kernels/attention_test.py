"""Attention over sequences that lie end to end, and over pages."""

import itertools
from typing import Any

import numpy as np
import pytest

from tests.kernels.conftest import Library
from tests.kernels.library import LONG_OFF_THE_CPU, Data, dtypes, starts_of

pytestmark = [LONG_OFF_THE_CPU, pytest.mark.wide, pytest.mark.costly(on=["level-zero"])]


def weights(q: Any, k: Any, scale: float, causal: bool = False) -> Any:
    """[heads, queries, keys], for one sequence whose keys have a head for each of q's."""
    queries, keys = len(q), len(k)
    weight = np.exp(np.einsum("qhd,khd->hqk", q, k) * scale) * np.tri(queries, keys, keys - queries * causal)
    return weight / np.maximum(weight.sum(axis=2, keepdims=True), 1e-300)


def attend(dout: Any, q: Any, k: Any, v: Any, causal: bool) -> tuple[Any, ...]:
    """One sequence's result, and the gradients of q, k and v."""
    (keys, kv_heads, d), group = k.shape, q.shape[1] // k.shape[1]
    k, v = k.repeat(group, axis=1), v.repeat(group, axis=1)
    weight = weights(q, k, d**-0.5, causal)
    dweight = np.einsum("qhd,khd->hqk", dout, v)
    dscore = weight * (dweight - (weight * dweight).sum(axis=2, keepdims=True)) * d**-0.5
    dk, dv = (
        np.einsum("hqk,qhd->khd", *pair).reshape(keys, kv_heads, group, d).sum(axis=2)
        for pair in ((dscore, q), (weight, dout))
    )
    return np.einsum("hqk,khd->qhd", weight, v), np.einsum("hqk,khd->qhd", dscore, k), dk, dv


@dtypes("fp16", "bf16")
@pytest.mark.parametrize("causal", [False, True])
def test_attention(library: Library, data: Data, causal: bool) -> None:
    ops = library("attention")
    for queries, keys, heads, kv_heads, d in (
        ([], [], 1, 1, 64),
        ([3, 0, 70, 2], [0, 5, 9, 150], 4, 2, 64),
        ([259], [259], 1, 1, 64),
        ([128, 1], [128, 1], 3, 1, 128),
    ):
        q, dout = data.normal(sum(queries), heads, d), data.normal(sum(queries), heads, d)
        k, v = data.normal(sum(keys), kv_heads, d), data.normal(sum(keys), kv_heads, d)
        q_starts, k_starts = starts_of(queries), starts_of(keys)
        expected = [np.zeros_like(each) for each in (q, q, k, v)]
        for a, b in zip(*(itertools.starmap(slice, itertools.pairwise(s)) for s in (q_starts, k_starts)), strict=True):
            expected[0][a], expected[1][a], expected[2][b], expected[3][b] = attend(dout[a], q[a], k[b], v[b], causal)

        shape = (q_starts, k_starts, max([0, *queries, *keys]), causal)
        out, log_total = data.call(ops.attention, q, k, v, *shape)
        data.check(out, expected[0])
        gradients = data.call(ops.attention_backward, dout, q, k, v, out, log_total, *shape)
        for gradient, wanted in zip(gradients, expected[1:], strict=True):
            data.check(gradient, wanted, slack=8)  # differences of sums of rounded terms


def paged(data: Data, lengths: list[int], page: int, *shape: int) -> tuple[Any, Any, list[Any]]:
    """A cache whose unused slots are NaN, a table of shuffled pages, and each sequence's slots."""
    most = -(-max([0, *lengths]) // page)
    table = data.random.permutation(len(lengths) * most).reshape(len(lengths), most).astype(np.int32)
    slots = [(row[:, None] * page + np.arange(page)).ravel()[:n] for row, n in zip(table, lengths, strict=True)]
    cache = np.full((table.size * page, *shape), np.nan)
    for own in slots:
        cache[own] = data.normal(len(own), *shape)
    return cache, table, slots


@dtypes("fp16", "fp32", "bf16")
def test_paged_attention(library: Library, data: Data) -> None:
    ops = library("decode")
    for lengths, page, heads, kv_heads, d in (
        ([], 16, 1, 1, 64),
        ([0, 0], 16, 1, 1, 64),
        ([1, 0, 700, 64, 0, 65], 16, 6, 2, 64),
        ([1500], 5, 18, 1, 128),
        ([2, 0, 1] * 44, 1, 1, 1, 64),
    ):
        cache, table, slots = paged(data, lengths, page, 2, kv_heads, d)
        q = data.normal(len(lengths), heads, d)
        expected = np.zeros_like(q)
        for sequence, own in enumerate(slots):
            k, v = cache[own].repeat(heads // kv_heads, axis=2).swapaxes(0, 1)
            expected[sequence] = np.einsum("hqk,khd->hd", weights(q[sequence, None], k, d**-0.5), v)

        caches = [data.array(np.full((table.size, page, kv_heads, d), np.nan)) for _ in range(2)]
        used = np.concatenate([[-1, len(cache)], *slots]).astype(np.int32)
        new = np.concatenate([np.ones((2, 2, kv_heads, d)), cache[used[2:]]])
        data.call(ops.append_to_cache, new[:, 0], new[:, 1], *caches, used)
        np.testing.assert_array_equal(caches[1].numpy().ravel(), cache[:, 1].ravel())
        data.check(data.call(ops.paged_attention, q, *caches, table, np.array(lengths, np.int32)), expected)


@dtypes("fp16", "bf16")
def test_mla_attention(library: Library, data: Data) -> None:
    for lengths, page, heads in (([1], 1, 1), ([300, 0, 7, 64], 64, 16), ([90, 3], 16, 20)):
        cache, table, slots = paged(data, lengths, page, 576)
        q = data.normal(len(lengths), heads, 576)
        expected = [
            weights(query[None], cache[own, None].repeat(heads, axis=1), 0.05)[:, 0] @ cache[own, :512]
            for query, own in zip(q, slots, strict=True)
        ]
        arguments = (q, cache.reshape(-1, page, 576), table, np.array(lengths, np.int32), 0.05)
        data.check(data.call(library("decode").mla_attention, *arguments), expected)
