"""Dots on matrix units, with their copies, producers and stores. Inputs are small integers, so results are exact."""

import functools
import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import bench
import tilec
from bench import rows
from tests.conftest import Command
from tests.end_to_end.workloads import assert_close, check

PRODUCTS, FORMS = Path(__file__).with_name("products.tile"), bench.WORKLOADS.parent / "forms.tile"
WIDE, LONG = pytest.mark.wide, pytest.mark.long
HOPPER, AMPERE = "interp:cuda:sm_90a", "interp:cuda:sm_80"


@pytest.fixture(params=[pytest.param(HOPPER, marks=WIDE), pytest.param(AMPERE, marks=LONG)])
def where(request: pytest.FixtureRequest) -> str:
    """Each chip's schedule in the interpreter, or on the GPU if --devices has it."""
    on_gpu = "cuda" in request.config.getoption("--devices").split(",")
    return str(request.param.removeprefix("interp:") if on_gpu else request.param)


@functools.cache
def load(device: str, path: Path = PRODUCTS, **knobs: int) -> tilec.Module:
    as_written = {"split": 1, "grow": 1, "narrow": 1, "repack": 1, "pack": 1}
    return tilec.load(path, device=device, verify_ir=True, knobs=as_written | knobs)


def integers(*shape: int, dtype: Any = np.float16) -> Any:
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def exact(a: Any, b: Any) -> Any:
    return a.astype(np.float64) @ b.astype(np.float64)


def strides(*arrays: Any) -> list[int]:
    return [stride // array.itemsize for array in arrays for stride in array.strides]


def multiply(module: tilec.Module, a: Any, b: Any, c: Any, tile: tuple[int, int, int], *more: object) -> None:
    (m, k), n = a.shape, b.shape[1]
    grid = (-(-m // tile[0]), -(-n // tile[1]))
    module.product[grid](a, b, c, m, n, k, *strides(a, b, c), *tile, *more)
    np.testing.assert_array_equal(c, exact(a, b).astype(c.dtype))


@pytest.mark.parametrize(
    "tile",
    [(128, 256, 64), (16, 64, 128)]
    + [
        pytest.param(tile, marks=LONG)
        for tile in [(256, 128, 32), (64, 512, 16), (512, 16, 64), (64, 64, 256), (32, 32, 32), (128, 16, 16)]
    ],
    ids=str,
)
def test_tiles(where: str, tile: tuple[int, int, int]) -> None:
    m, n, k = tile[0] + 9, tile[1] + 8, 2 * tile[2] + 8
    multiply(load(where), integers(m, k), integers(k, n), np.zeros((m, n), np.float16), tile)


@pytest.mark.parametrize("orders", ["FFC", *(pytest.param(o, marks=LONG) for o in ("CFC", "FCC", "CCF"))])
@pytest.mark.parametrize("tile", [(128, 64, 32), pytest.param((32, 32, 32), marks=LONG)], ids=str)
def test_orders_in_memory(where: str, orders: str, tile: tuple[int, int, int]) -> None:
    arrays = integers(136, 72), integers(72, 88), np.zeros((136, 88), np.float32)
    a, b, c = (np.asarray(array, order=order) for array, order in zip(arrays, orders, strict=True))
    multiply(load(where), a, b, c, tile)


def test_extents_that_end_within_16_bytes(where: str) -> None:
    a, b, c = integers(70, 72), integers(72, 72), np.full((70, 72), 7, np.float16)
    a[:, 67:] = b[67:] = b[:, 69:] = np.nan
    multiply(load(where), a[:, :67], b[:67, :69], c[:, :69], (64, 64, 32))
    assert (c[:, 69:] == 7).all()


@pytest.mark.parametrize("k", [pytest.param(0, marks=LONG), pytest.param(34, marks=LONG), 35])
def test_odd_pitches(where: str, k: int) -> None:
    multiply(load(where), integers(65, k), integers(k, 37), np.ones((65, 37), np.float16), (64, 64, 32))


@pytest.mark.parametrize(
    ("tile", "n", "dtype", "k"),
    [
        ((64, 256, 32), 301, np.float16, 32),
        pytest.param((128, 256, 64), 258, np.float16, 128, marks=LONG),
        pytest.param((64, 128, 32), 131, np.float32, 32, marks=LONG),
        pytest.param((32, 128, 32), 130, np.float16, 32, marks=LONG),
    ],
)
def test_a_result_whose_rows_start_anywhere(where: str, tile: tuple[int, int, int], n: int, dtype: Any, k: int) -> None:
    multiply(load(where), integers(70, k), integers(n, k).T, np.ones((70, n), dtype), tile)


def test_a_negative_pitch(where: str) -> None:
    multiply(load(where), integers(64, 64)[::-1], integers(64, 32), np.zeros((64, 32), np.float32), (64, 32, 32))


@pytest.mark.parametrize("order", ["F", pytest.param("C", marks=LONG)])
@pytest.mark.parametrize("rows", [64, pytest.param(16, marks=LONG)])
@pytest.mark.parametrize(("dtype", "sums", "precision"), [(np.int8, np.int32, None), (np.float32, np.float32, "tf32")])
def test_other_types(where: str, dtype: Any, sums: Any, precision: str | None, order: str, rows: int) -> None:
    a, b = integers(70, 144, dtype=dtype), np.asarray(integers(144, 48, dtype=dtype), order=order)
    multiply(load(where), a, b, np.zeros((70, 48), sums), (rows, 32, 64), precision)


@pytest.mark.parametrize("dtype", ["fp8e4nv", pytest.param("fp8e5", marks=LONG), pytest.param("bf16", marks=LONG)])
def test_types_that_numpy_lacks(where: str, dtype: str) -> None:
    a, b, c = integers(64, 128), integers(32, 128), np.zeros((64, 32), np.float32)
    operands = tilec.array(a, dtype=dtype), tilec.array(b, dtype=dtype)
    load(where).product[(1,)](*operands, c, 64, 32, 128, 128, 1, 1, 128, 32, 1, 64, 32, 64)
    np.testing.assert_array_equal(c, exact(a, b.T))


@pytest.mark.parametrize(
    "knobs",
    [{"cluster": 2}]
    + [pytest.param({name: n}, marks=LONG) for name, n in [("cluster", 1), ("specialise", 1), ("warps", 4)]],
    ids=str,
)
def test_a_block_runs_several_programs(where: str, knobs: dict[str, int]) -> None:
    """There is an odd number of them, and neighbours share one operand, the other, or neither."""
    multiply(load(where, **knobs), integers(384, 96), integers(96, 48), np.zeros((384, 48), np.float16), (128, 16, 32))


BLOCKS = pytest.mark.parametrize(
    ("bm", "bn"), [(64, 32), *(pytest.param(*b, marks=LONG) for b in [(128, 64), (16, 32)])]
)


@BLOCKS
def test_gathered_rows(where: str, bm: int, bn: int) -> None:
    a, b, c = integers(2 * bm, 192), integers(192, bn), np.zeros((2 * bm, bn), np.float32)
    load(where).gathered_rows[(2,)](a, b, np.random.default_rng(0).permutation(2 * bm), c, 192, bm, bn)
    np.testing.assert_array_equal(c, exact(a, b))


@BLOCKS
def test_several_sums_in_one_loop(where: str, bm: int, bn: int) -> None:
    a, b, g, c = integers(bm, 96), integers(96, bn), integers(97, bn)[1:], np.zeros((bm, bn), np.float32)
    load(where).gated[(1,)](a, b, g, c, 96, bm, bn)
    np.testing.assert_array_equal(c, exact(a, b) * (exact(a, g) + 2 * exact(a, b)))


@BLOCKS
def test_a_loop_over_tiles(where: str, bm: int, bn: int) -> None:
    a, b, c = integers(3 * bm, 96), integers(96, bn), integers(3 * bm, bn, dtype=np.float32)
    expected = c + exact(a, b)
    load(where).own_loop[(2,)](a, b, c, 3, 96, bm, bn)
    np.testing.assert_array_equal(c, expected)


@BLOCKS
def test_sums_added_atomically(where: str, bm: int, bn: int) -> None:
    a, b, c = integers(bm, 224), integers(224, bn), np.zeros((bm, bn), np.float32)
    load(where).split_k[(3,)](a, b, c, 224, bm, bn)
    np.testing.assert_array_equal(c, exact(a, b))


@pytest.mark.parametrize(
    ("bm", "knobs"),
    [(128, {})]
    + [pytest.param(*case, marks=LONG) for case in [(128, {"skew": 1}), (128, {"turns": 1}), (64, {}), (16, {})]],
    ids=str,
)
def test_one_dot_feeds_another(where: str, bm: int, knobs: dict[str, int]) -> None:
    lengths = np.array([100, 0, 7, 64], np.int32)
    q, keys, values = integers(4 * bm, 32), integers(100, 32), integers(101, 32)
    out, totals = np.ones((4 * bm, 32), np.float32), np.ones(4 * bm, np.float32)
    load(where, **knobs).chained[(4,)](q, keys, values, out, totals, lengths, bm, 32)
    weights = np.fmod(exact(q, keys.T), 3) * (np.arange(100) < lengths.repeat(bm)[:, None])
    np.testing.assert_array_equal(out, exact(weights, values[:100]))
    np.testing.assert_array_equal(totals, weights.sum(1))


@pytest.mark.parametrize("bm", [16, pytest.param(64, marks=LONG), pytest.param(128, marks=LONG)])
def test_a_tile_that_is_searched_for_and_read_both_ways(where: str, bm: int) -> None:
    starts, table = np.array([0, 1, 3, 4], np.int32), np.random.default_rng(0).permutation(256)
    q, cache, out = integers(4, bm, 64), integers(256, 64), np.zeros((4, bm, 64), np.float32)
    load(where).both_ways[(4,)](q, cache, table, starts, out, bm)
    for program, run in enumerate([0, 1, 1, 2]):
        k = cache[table[run * 32 : (run + (starts <= run).sum() + 2) * 32]]
        np.testing.assert_array_equal(out[program], exact(np.fmod(exact(q[program], k.T), 3), k))


def test_split_products_are_as_accurate_as_fp32(where: str) -> None:
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(np.float32) for shape in [(64, 256), (256, 64)])
    a[1], a[1, 7], a[2, 0], a[3, 1], b[5, 9] = 0, 1, np.inf, np.nan, 3e38
    c = np.zeros((64, 64), np.float32)
    load(where).product[(1, 1)](a, b, c, 64, 64, 256, *strides(a, b, c), 64, 64, 32)
    with np.errstate(all="ignore"):
        expected, size = exact(a, b).astype(np.float32), exact(abs(a), abs(b))
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(c[~finite], expected[~finite])
    np.testing.assert_array_equal(c[1], b[7])
    assert (abs(c[finite] - expected[finite]) <= 4e-7 * size[finite]).all()


def test_a_load_stays_behind_the_store_that_feeds_it(where: str) -> None:
    state, step = integers(4, 64, 32), integers(32, 32)
    expected = [state[0].copy()]
    for _ in range(3):
        expected.append(np.fmod(exact(expected[-1], step), 5))
    load(where).recurrence[(1,)](state, step, 3, 64)
    np.testing.assert_array_equal(state, expected)


def compare_with_source_order(device: str, name: str) -> None:
    a, b = integers(1 << 16), integers(1 << 16)
    expected, c = np.zeros((2, 1 << 14), np.float32)
    getattr(load("interp"), name)[(1,)](a, b, expected, 3)
    getattr(load(device), name)[(1,)](a, b, c, 3)
    assert expected.any()
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("name", ["tall_and_wide", "small_between_large", "count_is_updated", "strided_update"])
def test_producers_keep_step(where: str, name: str) -> None:
    compare_with_source_order(where, name)


@WIDE
@pytest.mark.parametrize("name", ["kept_above_a_ring", "ring_above_a_gap"])
def test_rings_leave_room_for_other_operands(name: str) -> None:
    compare_with_source_order(AMPERE, name)


@pytest.mark.parametrize("tile", [(64, 24, 32), pytest.param((128, 128, 496), marks=LONG)], ids=str)
def test_sizes_with_odd_factors(where: str, tile: tuple[int, int, int]) -> None:
    m, n, k = tile[0], tile[1], 2 * tile[2]
    multiply(load(where), integers(m, k), integers(k, n), np.zeros((m, n), np.float32), tile)


@LONG
@pytest.mark.parametrize(
    "row",
    [
        rows.attention(1, 70, 200, 200, 64),
        rows.attention(1, 50, 330, 330, 64, True),
        rows.attention(1, 1, 900, 900, 64, True),
        rows.attention(2, 1, 300, 300, 64, True),
        rows.conv2d(80, 15, 64, 128, 3, 1),
    ],
    ids=lambda row: row.name,
)
def test_workloads_that_fill_the_device(where: str, row: rows.Row) -> None:
    check(load(where, bench.WORKLOADS / f"{row.workload}.tile"), row, "fp16")


@LONG
@pytest.mark.parametrize("form", ["masks", "block_pointers", "descriptors", "linear"])
def test_forms(where: str, form: str) -> None:
    a, b, bias = integers(130, 136), integers(136, 264), integers(264)
    launcher, expected = getattr(load(where, FORMS), form), exact(a, b)
    if form == "linear":
        expected = np.maximum(expected + bias, 0.01 * (expected + bias))
    assert_close(launcher(a, b.T.copy(), bias) if form == "linear" else launcher(a, b), expected, "fp16")


@pytest.mark.parametrize("form", ["masks", "block_pointers", "descriptors", "linear", "matmul"])
def test_every_form_is_copied_as_boxes(command: Command, form: str) -> None:
    path = bench.WORKLOADS / "matmul.tile" if form == "matmul" else FORMS
    names = ["x", "w"] if form == "linear" else ["a", "b"]
    arguments = [f"{name}=zeros:fp16:8x8" for name in names] + ["bias=zeros:fp16:8"] * (form == "linear")

    done = command("run", path, form, *arguments, "--device", f"{HOPPER}:mapped", "--print-after", "specialise")
    assert re.search(r"= receive %\d+, %\d+, %\d+ boxes=3\n", done.stderr), done.stderr
    # For so small a product, matmul's config has too few rows for strips.
    assert form == "matmul" or re.search(r"store (%\d+, ){8}%\d+ .* strips=", done.stderr)
