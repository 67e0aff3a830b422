"""Kernels that sit on the edge of what a pass may do: each must keep the meaning that numpy gives it."""

import numpy as np
import pytest

from tests.conftest import Command, LoadSource

SCHEDULES = ["cpu", "interp:vulkan:matrix16", "interp:cuda:sm_80"]


@pytest.fixture(params=[*SCHEDULES, pytest.param("gpu", marks=pytest.mark.wide)])
def where(request: pytest.FixtureRequest) -> str:
    """The schedules, and the last of --devices."""
    return str(request.config.getoption("--devices").split(",")[-1] if request.param == "gpu" else request.param)


def test_an_inner_loop_starts_from_the_outer_tile(load_source: LoadSource, where: str) -> None:
    source = """
        @triton.jit
        def k(p, n):
            i = tl.arange(0, 256)
            x = tl.load(p + i)
            for _ in range(n):
                a = x + 1
                b = x
                for _j in range(n):
                    a, b = a + b, b * 2
                x = a
            tl.store(p + i, x)
    """
    x = np.arange(256, dtype=np.float32)
    expected = 4 * (4 * x + 1) + 1
    load_source(source, where).k[(1,)](x, 2)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("loop", ["for _ in range(n)", "while i < n"])
def test_a_loop_carries_a_truth_value_from_outside(load_source: LoadSource, where: str, loop: str) -> None:
    source = f"""
        @triton.jit
        def k(p, n):
            flag, i = (tl.program_id(0) % 5).to(tl.int1), 0
            {loop}:
                tl.store(p + i, 2, mask=flag)
                flag = ((tl.program_id(0) + 1) % 5).to(tl.int1)
                i += 1
            tl.store(p + 4 + tl.arange(0, 2048), 1, mask=flag)
    """
    kernel = load_source(source, where).k
    for n, expected in ((0, [0, 0, 0, 0, 0]), (3, [0, 2, 2, 0, 1])):
        x = np.zeros(2052, np.int32)
        kernel[(1,)](x, n)
        assert x[:5].tolist() == expected


def test_several_wide_divisions_in_a_loop_stay_apart(load_source: LoadSource, where: str) -> None:
    source = """
        @triton.jit
        def k(p, out, n):
            row, column, depth = tl.arange(0, 8), tl.arange(0, 16), tl.arange(0, 8)
            least = tl.zeros((8, 16), tl.int32)
            i = 0
            while i < n:
                turn = (i * 8 + depth[None, None, :]) % 9
                least = tl.min(tl.load(p + 3 + row[:, None, None] * 144 + column[None, :, None] + turn * 16), 2)
                i += 1
            tl.store(out + row[:, None] * 16 + column[None, :], least)
    """
    x = np.random.default_rng(0).integers(-(2**31), 2**31, 3 + 8 * 144, dtype=np.int32)
    out = np.zeros((8, 16), np.int32)
    load_source(source, where).k[(1,)](x, out, 2)
    np.testing.assert_array_equal(out, x[3:].reshape(8, 9, 16)[:, np.arange(8, 16) % 9].min(1))


def test_merged_programs_that_do_not_exist_touch_nothing(load_source: LoadSource, where: str) -> None:
    source = """
        @triton.jit
        def k(counter, p, out):
            ticket = tl.atomic_add(counter, 1) - 1
            tl.store(out + ticket, tl.load(p + ticket))
    """
    counter, x, out = np.ones(1, np.int32), np.arange(1, 6, dtype=np.float32), np.zeros(5, np.float32)
    load_source(source, where).k[(5,)](counter, x, out)
    assert counter[0] == 6
    np.testing.assert_array_equal(out, x)


@pytest.mark.parametrize("rows", [1, 131])
def test_merged_programs_branch_each_their_own_way(load_source: LoadSource, where: str, rows: int) -> None:
    source = """
        @triton.jit
        def k(p, cols):
            row, i = tl.program_id(0), tl.arange(0, 32)
            if row % 3 == 1:
                return
            x = tl.load(p + row * cols + i, mask=i < cols)
            if row % 3 == 2:
                x = tl.cumsum(x, 0)
            tl.store(p + row * cols + i, x + tl.num_programs(0), mask=i < cols)
    """
    x = np.arange(rows * 19, dtype=np.int32).reshape(rows, 19)
    kind = np.arange(rows)[:, None] % 3
    expected = np.where(kind == 1, x, np.where(kind == 2, x.cumsum(1), x) + rows)
    load_source(source, where).k[(rows,)](x, 19)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("cols", [1021, 1023])
def test_rotated_rows_keep_their_coordinates(load_source: LoadSource, where: str, cols: int) -> None:
    source = """
        @triton.jit
        def k(p, out, cols):
            i = tl.arange(0, 1024)
            at = tl.program_id(0) * cols + i
            x = tl.load(p + at, mask=i < cols, other=-1)
            tl.store(out + at, x + i + tl.argmax(x, 0), mask=i < cols)
    """
    x = np.random.default_rng(0).integers(0, 100, (9, cols), dtype=np.int16)
    out = np.zeros_like(x)
    load_source(source, where).k[(9,)](x, out, cols)
    np.testing.assert_array_equal(out, x + np.arange(cols) + x.argmax(1)[:, None])


@pytest.mark.parametrize("start", [0, 24, -24, 2**31 - 40])
def test_a_remainder_is_right_on_both_sides_of_its_guard(load_source: LoadSource, where: str, start: int) -> None:
    source = """
        @triton.jit
        def k(p, out, start, n):
            i = tl.arange(0, 2048)
            tl.store(out + i, tl.load(p + 16 + (start + i) % n))
    """
    x, out = np.arange(32, dtype=np.float32), np.zeros(2048, np.float32)
    load_source(source, where).k[(1,)](x, out, start, 16)
    np.testing.assert_array_equal(out, 16 + np.fmod(start + np.arange(2048, dtype=np.int64), 16))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_wide_division_is_exact(load_source: LoadSource, where: str, dtype: type[np.integer]) -> None:
    source = """
        @triton.jit
        def k(a, b, out):
            i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
            tl.store(out + i, tl.load(a + i) // tl.load(b + i))
    """
    random = np.random.default_rng(0)
    a, b = (
        random.integers(0, 2**64, 4096, np.uint64).view(dtype) >> random.integers(0, 64, 4096).astype(dtype)
        for _ in "ab"
    )
    b[b == 0] = 1
    a[::3] = (a[::3] // b[::3]) * b[::3]  # on the edge between two quotients...
    a[::6] -= (a[::6] > 0).astype(dtype)  # ...and just below it
    out = np.zeros_like(a)
    load_source(source, where).k[(4,)](a, b, out)
    expected = [
        abs(x) // abs(y) * (-1 if (x < 0) != (y < 0) else 1) for x, y in zip(a.tolist(), b.tolist(), strict=True)
    ]
    assert out.tolist() == expected


def test_a_bitwise_operation_that_changes_nothing_still_stops_widening(load_source: LoadSource, where: str) -> None:
    source = """
        @triton.jit
        def k(p, n, SEED: tl.constexpr):
            tl.store(p + ((n * n) ^ SEED) + 1, 7)
    """
    x = np.zeros(2, np.int32)
    load_source(source, where).k[(1,)](x, 65536, 0)
    assert x.tolist() == [0, 7]


@pytest.mark.parametrize("tile", ["tl.load(p + i)", "i % 3"])
def test_a_scan_of_any_width_compiles(command: Command, tmp_path_factory: pytest.TempPathFactory, tile: str) -> None:
    """Each step reads the one before it twice, so a step that is not stored doubles the code."""
    source = tmp_path_factory.mktemp("scan") / "scan.tile"
    source.write_text(
        f"@triton.jit\ndef k(p):\n    i = tl.arange(0, 1 << 20)\n    tl.store(p + i, tl.cumsum({tile}, 0))\n"
    )
    done = command(
        source, "-n", "k", "-s", "*i32", "-g", "1", "-t", "vulkan:matrix16", "-t", "cpu:x86-64-v3", "-o", "k.tilebin"
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("blocks", "length"), [(8, 4099), (2, 700)])
def test_a_row_is_spread_over_a_cluster(
    load_source: LoadSource, pytestconfig: pytest.Config, blocks: int, length: int
) -> None:
    source = """
        @triton.jit
        def k(p, places, n, BLOCK: tl.constexpr):
            row, i = p + tl.program_id(0) * n, tl.arange(0, BLOCK)
            x = tl.load(row + i, i < n, -1)
            if tl.program_id(0) > 0:
                tl.store(places + tl.program_id(0), tl.argmax(x, 0))
            tl.store(row + i, x - tl.max(x) + tl.sum((x + 1).to(tl.int64)), i < n)
    """
    device = "cuda" if "cuda" in pytestconfig.getoption("--devices").split(",") else "interp:cuda:sm_90a"
    x, places = np.random.default_rng(0).integers(1000, size=(3, length), dtype=np.int32), np.zeros(3, np.int32)
    expected = x - x.max(1, keepdims=True) + (x + 1).sum(1, keepdims=True), [0, *x.argmax(1)[1:]]
    load_source(source, device, knobs={"cluster": blocks, "warps": 2}).k[(3,)](x, places, length, 8192)
    np.testing.assert_array_equal(x, expected[0])
    np.testing.assert_array_equal(places, expected[1])


@pytest.mark.parametrize("device", ["interp:generic:mapped", "interp:generic"])
def test_a_warp_of_padding_adds_nothing_to_a_reduction(load_source: LoadSource, device: str) -> None:
    source = """
        @triton.jit
        def least(a, b):
            return tl.where(a < b, a, b)

        @triton.jit
        def k(p):
            i = tl.arange(0, 12)
            at = i[:, None] * 12 + i[None, :]
            x = (at % 7 + 1).to(tl.float16)
            low = tl.broadcast_to(tl.reduce(x, 0, least)[:, None], (12, 12))
            tl.store(p + at, tl.dot(low, x))
    """
    x, p = np.arange(144).reshape(12, 12) % 7 + 1, np.zeros((12, 12), np.float32)
    load_source(source, device, level=0).k[(1,)](p)
    np.testing.assert_array_equal(p, np.outer(x.min(0), x.sum(0)))


def test_a_loop_has_read_its_first_sums_before_their_memory_is_reused(load_source: LoadSource) -> None:
    source = """
        @triton.jit
        def k(p, q, out):
            i = tl.arange(0, 48)
            at = i[:, None] * 48 + i[None, :]
            sums = tl.reshape(tl.load(p + tl.arange(0, 48 * 48)), (48, 48)) + 1
            tl.store(out + at, sums)
            a = (at % 5).to(tl.int8)
            for _ in range(5):
                sums = tl.dot(a, a, sums, out_dtype=tl.int32)
            j = tl.arange(0, 32)
            odd = tl.sum(tl.arange(0, 1024)[:, None] + tl.arange(0, 2)[None, :], 1)
            tl.store(q + j[:, None] * 32 + j[None, :], tl.reshape(odd, (32, 32)))
            tl.store(out + at, sums)
    """
    p, q = np.arange(48 * 48, dtype=np.int32).reshape(48, 48), np.zeros(1024, np.int32)
    out = np.zeros_like(p)
    load_source(source, "interp:vulkan:matrix8x16", level=2).k[(1,)](p, q, out)
    np.testing.assert_array_equal(out, p + 1 + 5 * (p % 5) @ (p % 5))
    np.testing.assert_array_equal(q, 2 * np.arange(1024) + 1)


def test_a_loop_indexes_by_a_difference_of_addresses(load_source: LoadSource) -> None:
    source = """
        @triton.jit
        def k(p, q, n):
            at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
            total = tl.zeros((16, 16), tl.int32)
            for i in range(n):
                total += tl.load(q + ((p + at + i).to(tl.int64) - p.to(tl.int64)))
            tl.store(q + at, total)
    """
    q = np.arange(258, dtype=np.int32)
    load_source(source, "interp:cuda:sm_80").k[(1,)](np.zeros(258, np.int8), q, 3)
    np.testing.assert_array_equal(q[:256], 3 * np.arange(256) + 3)


@pytest.mark.parametrize("device", ["cpu", "interp:level-zero:bmg"])
def test_a_bound_further_off_than_64_bits_can_say(load_source: LoadSource, device: str) -> None:
    source = """
        @triton.jit
        def k(p, out, ends):
            i = tl.arange(0, 64)
            at = i[:, None] * 64 + i[None, :]
            inside = tl.load(ends) + i < tl.load(ends + 1)
            x = tl.load(p + at, inside[:, None], 0.0)
            tl.store(out + at, tl.dot(x, x), inside[:, None])
    """
    kernel, x = load_source(source, device).k, np.ones((64, 64), np.float16)
    for ends, rows in ([-16, 2**63 - 1], 64), ([16, -(2**63)], 0), ([-16, 5], 21):
        out = np.full((64, 64), -1, np.float32)
        kernel[(1,)](x, out, np.array(ends))
        assert out.T.tolist() == [[rows] * rows + [-1] * (64 - rows)] * 64


def test_a_pointer_that_a_stride_chooses_may_overlap_the_result(load_source: LoadSource, where: str) -> None:
    source = """
        @triton.jit
        def k(x, copy, out, stride):
            i = tl.arange(0, 16384)
            tl.store(out + i, tl.load((x if stride == 1 else copy) + i * stride) + 1)
    """
    x = np.zeros(16384 + 64, np.float32)
    load_source(source, where).k[(1,)](x, x.copy(), x[64:], 1)
    np.testing.assert_array_equal(x[64:], 1)


def test_a_paired_block_with_no_program_reads_nothing_that_is_written(load_source: LoadSource) -> None:
    source = """
        @triton.jit
        def k(p, out, n):
            i = tl.arange(0, 64)
            at = i[:, None] * 64 + i[None, :]
            total = tl.load(out + at)
            for step in range(n):
                total = tl.dot(tl.load(p + step * 4096 + at), tl.load(p + at), total)
            tl.store(out + at, total)
    """
    out = np.ones((64, 64), np.float32)
    module = load_source(source, "interp:cuda:sm_90a", knobs={"cluster": 2, "specialise": 2})
    module.k[(1,)](np.ones((2, 64, 64), np.float16), out, 2)
    np.testing.assert_array_equal(out, 129)


def test_a_dot_that_a_guard_rules_out(load_source: LoadSource) -> None:
    source = """
        @triton.jit
        def k(a, out, m, stride):
            i = tl.arange(0, 32)
            row = tl.program_id(0) * 32 + i[:, None]
            total = tl.full((32, 32), 1, tl.float32)
            for step in range(1, stride):
                total += tl.dot(tl.load(a + row * 32 + i, row < m), tl.load(a + (step + i[:, None]) * 32 + i))
            tl.store(out + row * 32 + i * stride, total, row < m)
    """
    out = np.zeros((128, 32), np.float32)
    load_source(source, "interp:cuda:sm_90a").k[(4,)](np.ones((128, 32), np.float16), out, 128, 1)
    np.testing.assert_array_equal(out, 1)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16, np.int32, np.uint32, np.int64])
def test_fields_of_words_become_floats(load_source: LoadSource, where: str, dtype: type[np.integer]) -> None:
    top = np.iinfo(dtype).bits
    fields = [f"w >> {shift} & {mask}" for shift in (0, 4, top // 2 + 1, top - 4, top - 1) for mask in (5, 15, 127)]
    fields += [f"w >> {top - 3}", "(w & 15).to(tl.int32) - 8", f"(w >> {top - 7}).to(tl.int32) + 70000"]
    narrow = ("int8", "uint8", "int16", "uint16")
    fields += [f"(w >> {shift}).to(tl.{kind})" for shift in (0, 3, top - 6) for kind in narrow]
    fields += [f"(w >> 1).to(tl.{first}).to(tl.{second})" for first in narrow for second in narrow]
    stores = "".join(
        f"    tl.store(wide + {i * 1024} + at, {field})\n    tl.store(half + {i * 1024} + at, {field})\n"
        for i, field in enumerate(fields)
    )
    source = f"@triton.jit\ndef k(p, wide, half):\n    at = tl.arange(0, 1024)\n    w = tl.load(p + at)\n{stores}"
    words = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 1024, dtype, endpoint=True)
    results = [[np.zeros((len(fields), 1024), kind) for kind in (np.float32, np.float16)] for _ in range(2)]
    for device, outputs in zip(("interp", where), results, strict=True):
        load_source(source, device).k[(1,)](words, *outputs)
    np.testing.assert_array_equal(results[0][0][1], words & 15)
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_what_is_rounded_by_name_is_not_fused(load_source: LoadSource, device: str, dtype: type[np.floating]) -> None:
    source = """
        from triton.language.extra import libdevice

        @triton.jit
        def k(p, out):
            i = tl.arange(0, 256)
            a, b, c = tl.load(p + i), tl.load(p + 256 + i), tl.load(p + 512 + i)
            tl.store(out + i, libdevice.mul_rn(a, b) + c)
            tl.store(out + 256 + i, libdevice.add_rn(a * c, b))
            tl.store(out + 512 + i, libdevice.sub_rn(a, b * c))
            tl.store(out + 768 + i, libdevice.mul_rn(a, 0.0))
    """
    x, out = np.random.default_rng(0).standard_normal((3, 256)).astype(dtype), np.ones((4, 256), dtype)
    load_source(source, device).k[(1,)](x, out)
    a, b, c = x
    assert out.tobytes() == np.array([a * b + c, a * c + b, a - b * c, a * 0]).tobytes()


def test_a_sum_adds_each_element_whole(load_source: LoadSource, where: str) -> None:
    source = """
        @triton.jit
        def k(p, out):
            at = p + tl.arange(0, 64)[:, None] * 32 + tl.arange(0, 32)[None, :]
            a, b, c = tl.load(at), tl.load(at + 2048), tl.load(at + 4096)
            tl.store(out + tl.arange(0, 64), tl.sum(a * c + b * (c * c), 1))
    """
    x, out = np.ones((3, 64, 32), np.float32), np.zeros(64, np.float32)
    x[0, :, 1::2], x[1, :, 1::2] = 1e8, -1e8
    load_source(source, where).k[(1,)](x, out)
    np.testing.assert_array_equal(out, 32)


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_halves_round_at_each_step(load_source: LoadSource, where: str, kind: str) -> None:
    """Every encoding is on the left. Integers of nine or twelve bits are more than one of the types holds."""
    whole = [f"((codes >> {shift} & {mask}) - 8)" for shift, mask in ((0, 15), (4, 15), (8, 255), (3, 511), (0, 4095))]
    products = [f"{left} * b.to(tl.float32)" for left in ("a.to(tl.float32)", "codes.to(tl.int8)", *whole)]
    stores = "".join(
        f"            tl.store(out + {i << 16} + at, ({value}).to(tl.{kind}).to(tl.float32))\n"
        for i, value in enumerate(["a + b", "a - b", "a * b", *products])
    )
    source = f"""
        @triton.jit
        def k(left, right, out):
            at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
            codes = tl.load(left + at).to(tl.int32)
            a, b = tl.load(left + at).to(tl.{kind}, bitcast=True), tl.load(right + at).to(tl.{kind}, bitcast=True)
{stores}"""
    left = np.arange(1 << 16, dtype=np.uint16)
    right, results = np.random.default_rng(0).permutation(left), np.zeros((2, 3 + len(products), 1 << 16), np.float32)
    for device, out in zip(("interp", where), results, strict=True):
        load_source(source, device).k[(64,)](left, right, out)
    assert np.isfinite(results[0]).mean() > 0.7
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(("shape", "axis"), [((2048,), 0), ((64, 16), 0), ((4, 256), 1), ((512, 2), 1)])
@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_scan_keeps_its_order(
    load_source: LoadSource, where: str, shape: tuple[int, ...], axis: int, reverse: bool
) -> None:
    source = f"""
        @triton.jit
        def compose(scale, shift, next_scale, next_shift):
            return scale * next_scale, shift * next_scale + next_shift

        @triton.jit
        def k(scales, shifts, out):
            at = tl.arange(0, {np.prod(shape)}).reshape{shape}
            steps = tl.load(scales + at), tl.load(shifts + at)
            tl.store(out + at, tl.associative_scan(steps, {axis}, compose, {reverse})[1])
    """
    scales, shifts = np.random.default_rng(0).integers(1 << 32, size=(2, *shape), dtype=np.uint32) | 1
    out, expected = np.zeros_like(shifts), shifts.copy()
    load_source(source, where).k[(1,)](scales, shifts, out)
    steps, totals = (np.moveaxis(each, axis, 0)[:: -1 if reverse else 1] for each in (scales, expected))
    for i in range(1, len(totals)):
        totals[i : i + 1] += totals[i - 1 : i] * steps[i : i + 1]
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("mask", ["at < n", "at <= n", "n < at", "n <= at", "at + 4 < n", "at + 1 < n", "at * 2 < n"])
def test_a_mask_changes_at_the_right_element(load_source: LoadSource, where: str, mask: str) -> None:
    source = f"""
        @triton.jit
        def k(p, out, n):
            at = tl.arange(0, 1024)
            tl.store(out + at, tl.where({mask}, tl.load(p + at), 1) + tl.load(p + at * 3, {mask}, 2))
    """
    kernel, at = load_source(source, where).k, np.arange(1024)
    x = np.random.default_rng(0).integers(100, size=3072, dtype=np.int16)
    for n in (0, 496, 500, 501):
        out = np.zeros(1024, np.int16)
        kernel[(1,)](x, out, n)
        np.testing.assert_array_equal(out, np.where(eval(mask, {"at": at, "n": n}), x[:1024] + x[::3], 3))


@pytest.mark.parametrize("copies", [0, 3])
def test_an_unrolled_loop_runs_each_iteration_once(load_source: LoadSource, where: str, copies: int) -> None:
    source = """
        @triton.jit
        def k(p, out, n):
            at = tl.arange(0, 256)
            total, weight = tl.zeros((256,), tl.int32), 1
            for step in range(n):
                total += weight * tl.load(p + step * 256 + at)
                weight *= 3
            tl.store(out + at, total)
    """
    kernel = load_source(source, where, knobs={"unroll": copies}).k
    x = np.random.default_rng(0).integers(-9, 9, (11, 256), np.int32)
    for n in (-5, 0, 2, 4, 11):
        out, count = np.ones(256, np.int32), max(n, 0)
        kernel[(1,)](x, out, n)
        np.testing.assert_array_equal(out, 3 ** np.arange(count) @ x[:count])


@pytest.mark.parametrize(("rows", "columns"), [(3, 2), (4, 5), (9, 3), (5, 1)])
def test_bands_run_each_program_once(load_source: LoadSource, where: str, rows: int, columns: int) -> None:
    source = """
        @triton.jit
        def k(p):
            row = tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)
            tl.atomic_add(p + row * tl.num_programs(0) + tl.program_id(0), 1)
    """
    counts = np.zeros(2 * rows * columns + 1, np.int32)
    load_source(source, where, knobs={"band": 4}).k[rows, columns, 2](counts)
    assert counts.tolist() == [1] * (2 * rows * columns) + [0]


def test_a_column_sum_is_added_atomically(load_source: LoadSource, where: str) -> None:
    source = """
        @triton.jit
        def k(p, out, old):
            at = tl.arange(0, 64)
            sums = tl.sum(tl.load(p + tl.arange(0, 8)[:, None] * 64 + at[None, :]), 0)
            tl.store(old + at, tl.atomic_add(out + at, sums) + sums)
    """
    x = np.arange(512, dtype=np.int32).reshape(8, 64)
    out, old = np.arange(64, dtype=np.int32), np.zeros(64, np.int32)
    load_source(source, where).k[(1,)](x, out, old)
    np.testing.assert_array_equal([out, old], [np.arange(64) + x.sum(0)] * 2)


@pytest.mark.parametrize(("operation", "value", "index"), [("max", np.inf, 1), ("min", -np.inf, 3)])
def test_an_extreme_with_its_index_keeps_an_infinity_of_fp8(
    load_source: LoadSource, where: str, operation: str, value: float, index: int
) -> None:
    source = f"""
        @triton.jit
        def k(p, out):
            x = tl.load(p + tl.arange(0, 4)).to(tl.float8e5, bitcast=True)
            best, at = tl.{operation}(x, 0, return_indices=True)
            tl.store(out, best.to(tl.float32))
            tl.store(out + 1, at)
    """
    out = np.zeros(2, np.float32)
    load_source(source, where).k[(1,)](np.array([0x7F, 0x7C, 1, 0xFC], np.uint8), out)
    assert out.tolist() == [value, index]
