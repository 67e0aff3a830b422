"""A CPU's short cuts: loops cut at masks, unneeded rows, gathered and kept operands, words of several elements, and
streaming. The inputs are small integers, so results are exact."""

import functools
import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import bench
import tilec
from bench import references
from tests.conftest import Command
from tests.end_to_end.products_test import PRODUCTS, exact, integers, load, multiply

KERNELS = Path(__file__).with_name("cpu.tile")
WIDE, LONG = pytest.mark.wide, pytest.mark.long
AMX, PAIRS = "interp:cpu:x86-64-v4-amx", "interp:cpu:x86-64-v4-bf16"
floats = functools.partial(integers, dtype=np.float32)
everywhere = pytest.mark.parametrize(
    "where", ["cpu", pytest.param(AMX, marks=WIDE), pytest.param("cpu:x86-64-v2", marks=LONG)]
)


@everywhere
def test_loops_are_cut_at_every_bound(where: str) -> None:
    x = floats(128)
    for first, n, m in itertools.product([0, -7], [-9, 0, 31, 32, 33, 128, 2**31 - 1], [-(2**31), 1, 63, 64, 200]):
        y, sums, at = np.full(128, 9, np.float32), np.zeros(2, np.float32), first + np.arange(128)
        load(where, KERNELS).two_bounds[(1,)](x, y, sums, first, n, m, 128)
        value = np.where(at < n, x, 3) + np.where(at <= m, 10, 20)
        np.testing.assert_array_equal(y, np.where(at < m, value, 9))
        np.testing.assert_array_equal(sums, [value.sum(), -value.min()])


@everywhere
def test_a_bound_for_each_row(where: str) -> None:
    for shift in (-20, 0, 33):
        y, below = np.zeros((64, 64), np.int32), np.tri(64, k=shift - 1, dtype=np.int32)
        load(where, KERNELS).triangle[(1,)](y, shift, 64)
        np.testing.assert_array_equal(y, below + 2 * below.T)


@everywhere
def test_rows_that_only_some_readers_drop(where: str) -> None:
    a, b, c, sums = floats(3, 32, 32), floats(32, 32), np.zeros((32, 32), np.float32), np.zeros(32, np.float32)
    load(where, KERNELS).masked_and_summed[(1,)](a, b, c, sums, 5, 13, 3)
    np.testing.assert_array_equal(c[:5, :13], exact(a.sum(0), b)[:5, :13])
    np.testing.assert_array_equal(sums[:13], exact(a.sum(0), b).sum(0)[:13])
    load(where, KERNELS).growing_mask[(1,)](b, c, 4)
    np.testing.assert_array_equal(c[:27], 4 * b[:27])


@everywhere
@pytest.mark.parametrize("orders", ["CCC", "FFF", *(pytest.param(o, marks=LONG) for o in ("CFC", "FCC"))])
def test_ragged_products(where: str, orders: str) -> None:
    for m, n, k in [(33, 70, 3), (61, 33, 150), (2, 2, 0), (95, 17, 129)]:
        arrays = floats(m, k), floats(k, n), np.ones((m, n), np.float32)
        a, b, c = (np.asarray(array, order=order) for array, order in zip(arrays, orders, strict=True))
        multiply(load(where), a, b, c, (32, 64, 32))


@pytest.mark.parametrize("where", ["cpu", pytest.param(AMX, marks=WIDE), pytest.param(PAIRS, marks=LONG)])
@pytest.mark.parametrize("dtype", ["bf16", "i8"])
@pytest.mark.parametrize(
    ("tile", "transposed"),
    [((48, 32, 64), False), ((16, 16, 64), True), pytest.param((32, 64, 16), True, marks=WIDE)],
    ids=str,
)
def test_words_of_several_elements(where: str, dtype: str, tile: tuple[int, int, int], transposed: bool) -> None:
    m, n, k = 53, 37, 131
    a, b = floats(m, k) * 60, floats(k, n) * 60
    c = np.zeros((m, n), np.int32 if dtype == "i8" else np.float32)
    stored = (a.T, b.T) if transposed else (a, b)
    operands = [tilec.array(x.astype(c.dtype), dtype=dtype) for x in stored]
    steps = (1, m, 1, k) if transposed else (k, 1, n, 1)
    load(where).product[(-(-m // tile[0]), -(-n // tile[1]))](*operands, c, m, n, k, *steps, n, 1, *tile)
    np.testing.assert_array_equal(c, exact(a, b))


@everywhere
@pytest.mark.parametrize(("m", "n"), [(32, 1), (31, 81), (2, 97), (33, 112)])
def test_last_columns_go_to_narrow_blocks(where: str, m: int, n: int) -> None:
    multiply(load(where), floats(m, 35), floats(35, n), np.ones((m, n), np.float32), (32, 128, 16))


@everywhere
def test_a_split_product_keeps_only_what_lies_within_its_edges(where: str) -> None:
    a, b = floats(5, 300), floats(300, 19)
    product = load(where, bench.WORKLOADS / "matmul.tile", split=3).matmul(a, b)
    np.testing.assert_array_equal(product, exact(a, b))


@everywhere
def test_kept_operands_follow_their_tags(where: str) -> None:
    choices = np.array([0, 0, 0, 1, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0], np.int32)
    lengths = np.array([96, 96, 96, 96, 96, 96, 96, 96, 96, 96, 70, 90, 0, 90, 90, 96], np.int32)
    a, c = floats(16, 16, 96), np.zeros((16, 16, 16), np.float32)
    b = floats(2, 96, 16)
    for _ in range(2):
        load(where, KERNELS).chosen_panels[(16,)](a, b, c, choices, lengths, 32)
        for p, length in enumerate(lengths):
            np.testing.assert_array_equal(c[p], exact(a[p, :, :length], b[choices[p], :length]))
        b += 1  # the next launch starts with the tag that this one ended with


@everywhere
def test_an_operand_that_is_written_is_not_kept(where: str) -> None:
    a, b = floats(2, 16, 16), floats(2, 16, 16)
    wanted = b.copy()
    for _ in range(3):
        wanted[0] = (a @ wanted).sum(0)
    load(where, KERNELS).repeated_power[(1,)](a, b, 3, 2)
    np.testing.assert_array_equal(b, wanted)


@WIDE
def test_a_loop_too_long_to_keep_its_operands() -> None:
    steps = 64
    a, b, c = floats(16, 16), floats(steps + 15, 1024), np.zeros((16, 1024), np.float32)
    load(AMX, KERNELS).alternating_products[(2,)](a, b, c, steps)
    np.testing.assert_array_equal(c, sum(exact(a, b[step : step + 16]) * -((-1) ** step) for step in range(steps)))


def test_gathered_rows_whose_starts_are_also_summed() -> None:
    x, picks, y = floats(128), np.arange(128, dtype=np.int32), np.zeros((128, 32), np.float32)
    load("cpu", KERNELS).gather_then_sum[(1,)](x, picks, y, 3)
    np.testing.assert_array_equal(y, x[picks[:, None] // 3 + np.arange(32)] + (picks // 3).sum())


def test_zero_times_infinity_is_not_skipped() -> None:
    a, b, c = floats(16, 16), floats(16, 16), np.zeros((16, 16), np.float32)
    b[12, 3] = np.inf
    load("cpu", KERNELS).one_mask[(1,)](a, b, c, 4)
    np.testing.assert_array_equal(np.isnan(c), np.broadcast_to(np.arange(16) == 3, c.shape))


@pytest.mark.parametrize("width", [1024, 1021])
def test_a_result_large_enough_to_stream(width: int) -> None:
    table, ids = floats(50, width), np.arange(4200) % 50
    np.testing.assert_array_equal(load("cpu", bench.WORKLOADS / "embedding.tile").embedding(table, ids), table[ids])


@pytest.mark.parametrize(
    ("dtype", "n", "gap"),
    [
        (np.float32, 51, 0),
        pytest.param(np.float32, 1021, 2, marks=WIDE),
        *(pytest.param(*case, marks=LONG) for case in [(np.float32, 72, 1), (np.int16, 197, 0), (np.uint8, 2001, 0)]),
    ],
)
def test_streamed_rows_that_start_anywhere(dtype: Any, n: int, gap: int) -> None:
    x = np.random.default_rng(0).integers(100, size=(61, n)).astype(dtype)
    rows = (17 << 20) // x[0].nbytes | 1
    memory = np.full(3 + rows * (n + gap) + 64, 111, dtype)
    wanted = memory.copy()
    wanted[3:-64].reshape(rows, -1)[:, :n] = np.resize(x - x.min(1, keepdims=True), (rows, n))
    load("cpu", KERNELS).above_least[(rows,)](x, memory[3:], n, n + gap, 1 << n.bit_length())
    assert np.array_equal(memory, wanted)


@everywhere
def test_extremes_of_long_rows_skip_nans(where: str) -> None:
    odd_nans = np.array([0x7FC00001, 0xFFA00000], np.uint32).view(np.float32)
    values = [*odd_nans, -np.inf, np.inf, -2.0]
    x = np.array([[a] * 200 + [b] + [a] * 99 for a in values for b in values], np.float32)
    y = np.zeros((len(x), 2), np.float32)
    load(where, KERNELS).extremes[(len(x),)](x, y, 300, 1024)
    numbers = [row[~np.isnan(row)] for row in x]
    np.testing.assert_array_equal(y, [(row.max(), row.min()) if len(row) else (np.nan, np.nan) for row in numbers])


@everywhere
@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.int64, marks=WIDE)])
def test_rows_are_folded_together(where: str, dtype: Any) -> None:
    for rows in (1, 17, 32):
        x, y = np.random.default_rng(rows).integers(1000, size=(rows, 50)).astype(dtype), np.zeros((2, rows), dtype)
        load(where, KERNELS).row_totals[(1,)](x, y, rows, 50)
        np.testing.assert_array_equal(y, [x.sum(1), x.max(1)])


@everywhere
def test_short_rows_of_a_loop_are_merged(where: str) -> None:
    x, labels = floats(1100, 35), np.arange(1100) % 35
    loss = load(where, bench.WORKLOADS / "cross_entropy.tile").cross_entropy(x, labels)
    np.testing.assert_allclose(loss, references.cross_entropy(x, labels), 1e-6)


@everywhere
def test_exp2_of_whole_registers_is_that_of_a_few_elements(where: str) -> None:
    edges = [np.nan, np.inf, -np.inf, -0.0, -1e-30, -126, -126.001, -127, -150, -3e38, 127.999, 128, 3e38]
    x = np.concatenate([edges, np.linspace(-130, 130, 128 - len(edges))]).astype(np.float32)
    few, many = np.zeros((2, 128), np.float32)
    load(where, KERNELS).powers[(64,)](x, few, 2)
    load(where, KERNELS).powers[(2,)](x, many, 64)
    np.testing.assert_array_equal(many, few)


def test_a_plain_load_can_poll(command: Command, tmp_path: Path) -> None:
    done = command(KERNELS, "-n", "await_flag", "-s", "*i32", "-g", "2", "-t", "cpu:x86-64-v3", "-o", "k.s")
    assert done.returncode == 0, done.stderr
    assert re.search(r"(\.L\w+):\n.*\(%\w+\).*\n(?:\t.*\n)?\tje\t\1\n", (tmp_path / "k.s").read_text())


@everywhere
def test_atomic_sums_of_runs_that_overlap(where: str) -> None:
    programs = 2000 if where == "cpu" else 4
    x, starts = floats(4 * programs, 64), np.resize(np.array([0, 4, 5, 16, 2, 0, 32], np.int32), 4 * programs)
    y, wanted = np.zeros(96, np.float32), np.zeros(96, np.float32)
    load(where, KERNELS).add_rows[(programs,)](x, starts, y, 50)
    np.add.at(wanted, starts[:, None] + np.arange(50), x[:, :50])
    np.testing.assert_array_equal(y, wanted)


@everywhere
@pytest.mark.parametrize(
    ("axis", "reverse"), [(1, False), pytest.param(1, True, marks=WIDE), pytest.param(0, True, marks=WIDE)]
)
def test_scans_read_whole_vectors(where: str, axis: int, reverse: bool) -> None:
    x, y, flipped = floats(4, 128), np.zeros((4, 128), np.float32), axis if reverse else ()
    load(where, KERNELS).running_sums[(1,)](x, y, axis, reverse)
    np.testing.assert_array_equal(y, np.flip(np.flip(x, flipped).cumsum(axis), flipped))


@pytest.mark.parametrize("where", ["cpu", pytest.param(AMX, marks=WIDE)])
def test_gathered_rows_of_few_elements(where: str) -> None:
    x, w = floats(1, 6, 6, 3), floats(20, 3, 3, 3)
    y = load(where, bench.WORKLOADS / "conv2d.tile").conv2d(*(tilec.array(a, dtype="bf16") for a in (x, w)), 1, 1)
    np.testing.assert_array_equal(np.asarray(tilec.array(y, dtype="fp32")), references.conv2d(x, w, 1, 1))


@pytest.mark.parametrize(
    ("chip", "pointer", "instructions"),
    [
        ("x86-64-v4-amx", "*bf16", ["ldtilecfg", "tdpbf16ps", "tilerelease"]),
        pytest.param("x86-64-v4-amx", "*i8", ["tdpbssd"], marks=LONG),
        pytest.param("x86-64-v4-bf16", "*bf16", ["vdpbf16ps"], marks=WIDE),
        pytest.param("x86-64-v4-bf16", "*i8", ["vpdpwssd"], marks=LONG),
        pytest.param("x86-64-v3", "*fp32", ["prefetcht1", "vmovnt", "sfence"], marks=WIDE),
    ],
)
def test_instructions(chip: str, pointer: str, instructions: list[Any], command: Command, tmp_path: Path) -> None:
    signature = f"{pointer}, {pointer}, *fp32, i32, i32, i32, i32, 1, i32, 1, i32, 1, 64, 64, 64, None"
    done = command(PRODUCTS, "-n", "product", "-s", signature, "-g", "8, 8", "-t", f"cpu:{chip}", "-o", "k.s")
    assert done.returncode == 0, done.stderr
    assert [name for name in instructions if name not in (tmp_path / "k.s").read_text()] == []


@pytest.mark.parametrize("where", ["cpu", pytest.param(PAIRS, marks=WIDE)])
def test_rounding_to_bf16_keeps_subnormals(where: str) -> None:
    low = np.array([0, 0x7FFF, 0x8000, 0x8001], np.uint32)
    bits = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | low).ravel()
    y, is_nan = np.zeros(bits.size, np.uint16), np.isnan(bits.view(np.float32))
    load(where, KERNELS).to_bfloat[(bits.size // 1024,)](bits.view(np.float32), y, 1024)
    np.testing.assert_array_equal(y[~is_nan], ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16)[~is_nan])
    assert (y[is_nan] & 0x7FFF > 0x7F80).all()


def test_rounding_to_bf16_takes_whole_registers(command: Command, tmp_path: Path) -> None:
    done = command(
        KERNELS, "-n", "to_bfloat", "-s", "*fp32, *u16, 64", "-g", "1", "-t", "cpu:x86-64-v4-amx", "-o", "k.s"
    )
    assert done.returncode == 0, done.stderr
    assert "vcvtne2ps2bf16" in (tmp_path / "k.s").read_text()
