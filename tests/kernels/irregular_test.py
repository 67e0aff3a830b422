"""The kernels whose work depends on their data: sparse rows, embeddings and non-maximum suppression."""

from typing import Any

import numpy as np

from tests.kernels.conftest import Library
from tests.kernels.library import LONG_OFF_THE_CPU, Data, dtypes, starts_of

pytestmark = LONG_OFF_THE_CPU


@dtypes("fp32")
def test_sparse_rows(library: Library, data: Data) -> None:
    ops = library("sparse")
    for lengths, cols, n in (
        ([], 3, 2),
        ([0, 0], 3, 2),
        ([1], 1, 1),
        ([512, 512], 40, 64),
        ([0, 0, 3, 1700, 0, 1, *[0] * 300, *range(40), 0], 97, 70),
    ):
        count = sum(lengths)
        columns, values = data.random.integers(cols, size=count, dtype=np.int32), data.normal(count)
        dense = np.zeros((len(lengths), cols))
        np.add.at(dense, (np.arange(len(lengths)).repeat(lengths), columns), values)
        for launcher, x in ((ops.csr_matvec, data.normal(cols)), (ops.csr_matmul, data.normal(cols, n))):
            data.check(data.call(launcher, starts_of(lengths), columns, values, x), dense @ x, slack=4)


@dtypes("fp32", "fp16", "bf16")
def test_embeddings(library: Library, data: Data) -> None:
    ops = library("embedding")
    for lengths, entries, width in (([], 3, 5), ([1], 1, 1), ([3, 0, 21, 8, 0], 11, 50), ([9, 7], 5, 264)):
        table, starts = data.normal(entries, width), starts_of(lengths)
        ids = data.random.integers(-1, entries + 1, size=sum(lengths))  # some are no row
        picks = (ids[:, None] == np.arange(entries)).astype(np.float64)
        dout = data.normal(len(ids), width)
        np.testing.assert_array_equal(data.call(ops.embedding, table, ids).numpy(), picks @ table)
        data.check(data.call(ops.embedding_backward, dout, ids, entries), picks.T @ dout, "fp32")

        for mean in (False, True):
            bags = np.eye(len(lengths)).repeat(lengths, axis=1) @ picks
            bags /= np.maximum(lengths, 1)[:, None] if mean else 1
            dout = data.normal(len(lengths), width)
            data.check(data.call(ops.embedding_bag, table, ids, starts, mean), bags @ table)
            data.check(data.call(ops.embedding_bag_backward, dout, ids, starts, entries, mean), bags.T @ dout, "fp32")


def random_boxes(data: Data, n: int) -> tuple[Any, Any]:
    """Boxes with whole corners, some of them empty, and the overlap of each pair."""
    corner = data.random.integers(60, size=(n, 2))
    boxes = np.concatenate([corner, corner + data.random.integers(25, size=(n, 2))], axis=1).astype(np.float64)
    low, high = boxes[:, :2], boxes[:, 2:]
    shared = (np.minimum(high[:, None], high) - np.maximum(low[:, None], low)).clip(0).prod(axis=2)
    area = (high - low).prod(axis=1)
    return boxes, shared / np.maximum(area[:, None] + area - shared, 1)


def assert_kept(indices: Any, count: Any, kept: list[int]) -> None:
    assert count.numpy().tolist() == [len(kept)]
    assert indices.numpy().tolist() == kept + [-1] * (indices.shape[0] - len(kept))


@dtypes("fp32")
def test_nms(library: Library, data: Data) -> None:
    for n in (0, 1, 64, 65, 700):
        boxes, overlap = random_boxes(data, n)
        scores = np.round(data.normal(n) * 10)  # with ties
        scores[5:6] = np.nan
        kept: list[int] = []
        for box in np.argsort(-scores, kind="stable").tolist():
            kept += [box] * (overlap[box, kept] <= 0.2501).all().item()
        assert_kept(*data.call(library("nms").nms, boxes, scores, 0.2501), kept)


@dtypes("fp32")
def test_nms_of_a_long_chain(library: Library, data: Data) -> None:
    """Each box overlaps only its neighbours in rank, so its fate hangs on all before it."""
    left = np.arange(4200.0)
    boxes = np.stack([left, 0 * left, left + 2, 0 * left + 1], axis=1)
    assert_kept(*data.call(library("nms").nms, boxes, -left, 0.3), list(range(0, 4200, 2)))


@dtypes("fp32")
def test_soft_nms(library: Library, data: Data) -> None:
    for n in (0, 1, 65, 300):
        boxes, overlap = random_boxes(data, n)
        scores = data.random.random(n, np.float32).astype(np.float64)
        indices, taken_scores, count = data.call(library("nms").soft_nms, boxes, scores, 0.3, 0.1)
        kept, expected = [], np.zeros(n)
        while scores.max(initial=0) > 0.1:
            best = int(scores.argmax())
            expected[len(kept)] = scores[best]
            kept.append(best)
            scores = np.where(np.arange(n) == best, 0, scores * np.exp(-(overlap[best] ** 2) / 0.3))
        assert_kept(indices, count, kept)
        data.check(taken_scores, expected)
