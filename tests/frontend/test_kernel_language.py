"""The kernel language's types, functions and control flow, against numpy and plain Python."""

import textwrap
from typing import Any

import numpy as np
import numpy.typing as npt
import pytest

from tests.conftest import LoadSource

type Array = npt.NDArray[Any]

PRELUDE = """
from triton.language.extra import libdevice

@triton.jit
def places(shape):
    return tl.arange(0, shape.numel()).reshape(shape) if shape else 0

@triton.jit
def one(dtype):
    return tl.full((), 1, dtype)
"""


def run(load_source: LoadSource, body: str, helpers: str = "", grid: int = 1, /, **arguments: Any) -> None:
    body = textwrap.indent(textwrap.dedent(body), "    ")
    text = f"{PRELUDE}\n{textwrap.dedent(helpers)}\n@triton.jit\ndef kernel({', '.join(arguments)}):\n{body}"
    load_source(text).kernel[(grid,)](*arguments.values())


def check(load_source: LoadSource, expression: str, expected: Any, helpers: str = "", **tiles: Array) -> None:
    """The expression must have the value, shape and type of `expected`."""
    expected = np.asarray(expected)
    out = np.zeros(expected.shape or 1, expected.dtype)
    lines = [f"{name} = tl.load({name} + places({tile.shape}))" for name, tile in tiles.items()]
    lines += [
        f"result = {expression}",
        f"tl.static_assert(result.shape == {expected.shape} and result.dtype == out.dtype.element_ty, result)",
        "tl.store(out + places(result.shape), result)",
    ]
    run(load_source, "\n".join(lines), helpers, out=out, **tiles)
    np.testing.assert_allclose(out.reshape(expected.shape), expected, rtol=1e-5 if out.dtype.kind == "f" else 0)


TYPES = """
    int8 + int16 = int16; int32 + uint32 = uint32; int64 + uint32 = int64; int1 + int1 = int1; int8 << int32 = int32
    int64 + float16 = fp16; bfloat16 + float16 = fp16; int32 + bfloat16 = fp32; bfloat16 * bfloat16 = bf16
    float16 / float16 = fp32; bfloat16 % bfloat16 = fp32; int64 / int64 = fp32; float32 + float64 = fp64
    float8e4nv + float8e5 = fp16; bfloat16 * 2.0 = bf16; float16 / 2 = fp32; int64 * 0.5 = fp32; int1 + 1 = int32
    int1 * 2.0 = fp32; uint8 + 255 = uint8; int8 < 300 = int1; tl.maximum( float16 , 0.0) = fp32
    tl.maximum( bfloat16 , bfloat16 ) = fp32; tl.where( int1 , float16 , 0.0) = fp16; tl.where( int1 , 1, 2.0) = fp32
    tl.fma( float16 , float16 , 1.0) = fp32; 2 ** 31 = uint32; 2 ** 32 = int64; 2 ** 63 = uint64; 1e-40 = fp64
    tl.sum( int1 [None]) = uint32; tl.sum( int8 [None]) = int32; tl.sum( bfloat16 [None]) = bf16; tl.cdiv(7, 2) = int32
    tl.cumsum( bfloat16 [None]) = fp32; tl.max( uint8 [None]) = int32; tl.max( float16 [None]) = fp32
    tl.max( float16 [None], 0, return_indices=True)[0] = fp16; min( int8 , 1) = int32; tl.randint(1, 2) = uint32
"""


def test_types(load_source: LoadSource) -> None:
    lines = []
    for rule in TYPES.strip().replace("\n", ";").split(";"):
        expression, wanted = rule.strip().rsplit(" = ", 1)
        words = [
            f"one(tl.{word})" if word.startswith(("int", "uint", "float", "bfloat")) else word
            for word in expression.split()
        ]
        lines += [f"x = {' '.join(words)}", f"tl.static_assert(str(x.dtype) == '{wanted}', f'{rule.strip()}: {{x}}')"]
    out = np.zeros(1, np.int32)
    run(load_source, "\n".join([*lines, "tl.store(out, 1)"]), out=out)
    assert out[0] == 1


i32, u32, f32 = np.int32, np.uint32, np.float32
N = np.array([-7, 7, 0, 100, -1, 3], i32)
X = np.random.default_rng(0).normal(size=(3, 5)).astype(f32)
GAPS = np.array([np.nan, 2, 5, np.nan, 5, -np.inf], f32)
AT = np.array([[4, 0], [1, 1], [3, 2]], i32)

VALUES = [
    ("n // 2 * 100 + n % 2", np.trunc(N / 2).astype(i32) * 100 + np.fmod(N, 2)),
    ("n + -7 // 2", N - 4),
    ("n >> tl.full((), 1, tl.uint32)", (N >> 1).astype(u32)),
    ("n.to(tl.uint8) >> one(tl.int32)", (N.astype(np.uint8) >> 1).astype(i32)),
    ("n.to(tl.uint32) > -1", np.zeros(6, bool)),
    ("(n > 0) + (n > 5)", (N > 0) ^ (N > 5)),
    ("n > 0 and not n > 5 or False", (N > 0) & (N <= 5)),
    ("0 <= n < 7", (N >= 0) & (N < 7)),
    ("1 / -(n * 0).to(tl.float32) < 0", np.ones(6, bool)),
    ("(one(tl.float64) * 0.1 == 0.1) & (one(tl.float32) * 0.1 != one(tl.float64) * 0.1)", True),
    ("x.to(tl.float16, fp_downcast_rounding='rtz').to(tl.float32).abs() <= x.abs()", np.ones((3, 5), bool)),
    ("x.to(tl.int32, bitcast=True)", X.view(i32)),
    ("tl.clamp(x, -0.5, 0.5)", X.clip(-0.5, 0.5)),
    ("tl.maximum(gaps, 3.0)", np.fmax(GAPS, 3)),
    ("tl.minimum(gaps, 3.0, tl.PropagateNan.ALL)", np.minimum(GAPS, 3)),
    ("tl.sigmoid(x) + libdevice.pow(tl.abs(x), 3) + tl.math.tanh(x)", 1 / (1 + np.exp(-X)) + abs(X) ** 3 + np.tanh(X)),
    ("libdevice.round(n * 0.5)", np.array([-4, 4, 0, 50, -1, 2], f32)),
    ("libdevice.popc(n) * 100 + libdevice.ffs(n)", np.array([3001, 301, 0, 303, 3201, 201], i32)),
    ("tl.umulhi(n, n)", (N.astype(u32).astype(np.uint64) ** 2 >> 32).astype(i32)),
    ("x.T", X.T),
    ("x[:, None, :].permute(2, 0, 1)", X[:, None, :].transpose(2, 0, 1)),
    ("x.reshape(5, 3)[1:4, -1]", X.reshape(5, 3)[1:4, -1]),
    ("x[n[5] - 1][..., None]", X[2][..., None]),
    ("tl.broadcast_to(n, 2, 6)", np.broadcast_to(N, (2, 6))),
    ("tl.interleave(x, -x)", np.stack([X, -X], -1).reshape(3, 10)),
    ("tl.split(tl.join(x, -x))[1]", -X),
    ("tl.cat(n[None], n[None, :2], dim=1)", np.concatenate([N, N[:2]])[None]),
    ("tl.float64(n)", N.astype(np.float64)),
    ("tl.cat(n, n[:2], True)", np.concatenate([N, N[:2]])),
    ("tl.flip(x, 1)", X[:, ::-1]),
    ("tl.gather(x, at, 1)", np.take_along_axis(X, AT, 1)),
    ("tl.sum(x)", X.sum()),
    ("x.sum(0, keep_dims=True)", X.sum(0, keepdims=True)),
    ("tl.sum(tl.full((4096,), 1, tl.float16) + 0.5)", np.float16(6144)),
    ("tl.max(gaps)", f32(5)),
    ("tl.argmax(gaps, 0) * 10 + tl.argmin(gaps, 0)", i32(25)),
    ("tl.argmax(gaps * float('nan'), 0)", i32(0)),
    ("tl.argmin(x, -1)", X.argmin(1).astype(i32)),
    ("tl.xor_sum(n)", np.bitwise_xor.reduce(N)),
    ("tl.cumsum(x, 1, reverse=True)", X[:, ::-1].cumsum(1)[:, ::-1]),
    ("tl.cumprod(x)", X.cumprod(0)),
    ("tl.softmax(x, 1)", np.exp(X) / np.exp(X).sum(1, keepdims=True)),
    ("tl.sort(x)", np.sort(X)),
    ("tl.sort(gaps)", np.sort(GAPS)),
    ("tl.topk(n, 3)", np.array([100, 7, 3], i32)),
    ("tl.histogram(n, 8, mask=n != 3)", np.array([1, 0, 0, 0, 0, 0, 0, 1], i32)),
    ("tl.dot(x, x.T, tl.full((3, 3), 1, tl.float32))", X @ X.T + 1),
    ("tl.dot(at.to(tl.int8).T[None], at.to(tl.int8)[None])", (AT.T @ AT)[None]),
    ("tl.join(tl.join(*tl.randint4x(0, 0)[::2]), tl.join(*tl.randint4x(0, 0)[1::2])).ravel()",
     np.array([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8], u32)),
    ("tl.rand(0, 0).to(tl.uint32, bitcast=True)", u32(0x3F4C4FD1)),
    ("tl.randint(-one(tl.int32), 5)", u32(0x6E5F04E2)),
    ("tl.abs(tl.sum(tl.randn(1, tl.arange(0, 4096)) * tl.randn(1, tl.arange(0, 4096))) / 4096 - 1) < 0.1", True),
]  # fmt: skip


@pytest.mark.parametrize(("expression", "expected"), VALUES, ids=[row[0][:40] for row in VALUES])
def test_values(load_source: LoadSource, expression: str, expected: Any) -> None:
    check(load_source, expression, expected, n=N, x=X, gaps=GAPS, at=AT)


def test_combining_functions(load_source: LoadSource) -> None:
    helpers = """
        @triton.jit
        def affine(a, b, c, d):
            return a * c, b * c + d

        @triton.jit
        def larger(a, b):
            if (a + tl.zeros((1,), tl.int1)).dtype.is_floating() and a * a > b * b:
                return a
            return b
    """
    state, expected = f32(0), []
    for scale, shift in zip(X[0], X[1], strict=True):
        state = state * scale + shift
        expected.append(state)
    check(load_source, "tl.associative_scan((x[0], x[1]), 0, affine)[1]", expected, helpers, x=X)
    check(load_source, "tl.reduce(x, None, larger)", X.flat[abs(X).argmax()], helpers, x=X)


def test_loads_and_stores(load_source: LoadSource) -> None:
    source, out, flags = np.arange(6, dtype=f32), np.full((3, 4), -1, f32), np.zeros(4, bool)
    body = """
        at = tl.arange(0, 4)
        tl.store(out + at, tl.load(source + at, mask=at < 2))
        tl.store(4 + out + at, tl.load(source + 5 - at.to(tl.uint32), mask=at != 1, other=9))
        tl.store(tl.where(at < 2, out + 8, source) + at, tl.load(source + 5, mask=at > 0))
        tl.store(flags + at, at * 256)
    """
    run(load_source, body, source=source, out=out, flags=flags)
    assert out.tolist() == [[0, 1, 0, 0], [5, 9, 3, 2], [0, 5, -1, -1]]
    assert source.tolist() == [0, 1, 5, 5, 4, 5]
    assert flags.tolist() == [False, True, True, True]


def test_atomics(load_source: LoadSource) -> None:
    integers, floats = np.array([0, 2, 2, 7, 8, 0, 3, 0], i32), np.array([0, -9, 9, -9], f32)
    body = """
        me = tl.program_id(0)
        tl.atomic_add(integers + tl.zeros((2,), tl.int32), me, sem="relaxed")
        tl.atomic_min(integers + 1, me + 1)
        tl.atomic_max(integers + 2, me)
        tl.atomic_and(integers + 3, 6)
        tl.atomic_or(integers + 4, me, mask=me != 1 and me != 3)
        tl.atomic_xor(integers + 5, 1 << me)
        if tl.atomic_cas(integers + 6, 3, 4) == 3:
            tl.atomic_add(integers + 7, tl.atomic_xchg(integers + 6, 5))
        tl.atomic_add(floats, 0.5)
        tl.atomic_max(floats + 1, me - 1.5)
        tl.atomic_min(floats + 2, me - 1.5)
        tl.atomic_max(floats + 3, me - 5.5)
    """
    run(load_source, body, "", 4, integers=integers, floats=floats)
    assert integers.tolist() == [12, 1, 3, 6, 10, 15, 5, 4]
    assert floats.tolist() == [2, 1.5, -1.5, -2.5]


def test_block_pointers_and_descriptors(load_source: LoadSource) -> None:
    sums, copy = np.zeros(3, f32), np.zeros((3, 5), f32)
    body = """
        block = tl.make_block_ptr(x, (3, 5), (5, 1), (0, -1), (4, 2), (1, 0))
        total = tl.zeros((4,), tl.float32)
        for _ in range(n):
            total += tl.sum(tl.load(block, boundary_check=(0, 1)), 1)
            block = tl.advance(block, (0, 2))
        tl.store(tl.make_block_ptr(sums, (3,), (1,), (0,), (4,), (0,)), total, boundary_check=(0,))
        source = tl.make_tensor_descriptor(x, [3, 5], [5, 1], [2, 8], padding_option="nan")
        tl.make_tensor_descriptor(copy, [3, 5], [5, 1], [2, 8]).store([0, 0], source.load([2, 0]))
    """
    run(load_source, body, x=X, sums=sums, copy=copy, n=4)
    np.testing.assert_allclose(sums, X.sum(1), rtol=1e-5)
    np.testing.assert_array_equal(copy, [X[2], [np.nan] * 5, [0] * 5])


def test_descriptors_gather_and_scatter_rows(load_source: LoadSource) -> None:
    copy = np.ones((3, 5), f32)
    body = """
        rows = tl.make_tensor_descriptor(x, [3, 5], [5, 1], [1, 4]).gather(3 - tl.arange(0, 4), 2)
        tl.make_tensor_descriptor(copy, [3, 5], [5, 1], [1, 4]).scatter(rows, tl.arange(0, 4), -1)
    """
    run(load_source, body, x=X, copy=copy)
    np.testing.assert_array_equal(copy, [[0, 0, 0, 1, 1], [*X[2, 3:], 0, 1, 1], [*X[1, 3:], 0, 1, 1]])


def test_what_kernels_take_from_tritons_insides(load_source: LoadSource) -> None:
    helpers = """
        from triton.language.core import _aggregate

        @_aggregate
        class Total:
            value: tl.tensor
            SCALE: tl.constexpr

            @triton.constexpr_function
            def __init__(self, value, SCALE):
                self.value, self.SCALE = value, tl.constexpr(SCALE)

            @triton.must_use_result
            @triton.jit
            def plus(self, x):
                return Total(self.value + x * self.SCALE, self.SCALE)
    """
    body = """
        total = Total(tl.core.to_tensor(0), 10)
        for i in range(n):
            total = total.plus(i)
        at = tl.arange(1, 5)
        tl.store(out, total.value + tl.reduce(at, 0, tl.standard._prod_combine))
        tl.store(out + at, (at > 1).logical_and(at < 4).logical_or(at == 1).to(tl.str_to_ty("i32")))
    """
    out = np.zeros(5, np.int32)
    run(load_source, body, helpers, out=out, n=4)
    assert out.tolist() == [84, 1, 1, 1, 0]


LIMIT = 2**31 - 1
RANGES = [(0, 5, 1), (2, 9, 3), (9, 2, -3), (5, 5, 1), (5, 0, 1), (-4, 3, 2), (0, 5, -1), (LIMIT - 5, LIMIT, 4),
          (-LIMIT, LIMIT, 2**30), (LIMIT, -LIMIT - 1, -LIMIT - 1), (LIMIT, -LIMIT, 1), (0, 2**33, 2**32)]  # fmt: skip


@pytest.mark.parametrize("form", ["a, b, c", "a, b, {2}", "{0}, b, {2}"])
def test_ranges_count_as_pythons(load_source: LoadSource, form: str) -> None:
    for bounds in RANGES + ([(0, 5, 0)] if form == "a, b, c" else []):
        out = np.zeros(8, np.int64)
        body = f"""
            count = 0
            for value in range({form.format(*bounds)}):
                count += 1
                tl.store(out + count, value)
            tl.store(out, count)
        """
        run(load_source, body, out=out, a=bounds[0], b=bounds[1], c=bounds[2])
        expected = list(range(*bounds)) if bounds[2] else []
        assert out[1 : 1 + out[0]].tolist() == expected


FLOWS = [
    "if n > 3:\n    m = n * 2\nelif n:\n    m = n + 10\nelse:\n    m = -1\nreturn m",
    "if n > 1:\n    if n < 4:\n        return 100\n    n += 1\nn *= 2\nif n > 12:\n    return 200\nreturn n",
    "return (n if n > 2 else -n) + (1 if n % 2 else 2)",
    "a, b = 0, 1\nfor _ in range(n):\n    a, b = b, a + b\nreturn a",
    "pair = (0, 1)\nfor _ in range(n):\n    pair = (pair[1], pair[0] + pair[1])\nreturn pair[0]",
    "t = 0\nfor i in range(9):\n    if i == n:\n        break\n    if i % 2:\n        continue\n    t += i\nreturn t",
    "t = 0\nfor i in (1, 2, 3, 4):\n    if i == n:\n        continue\n    if i + 3 == n:\n        break\n"
    "    t += i\nreturn t",
    "for i in (1, 2, 3):\n    if i == n:\n        return 10 * i\nreturn -1",
    "t = 0\nfor i in range(4):\n    for j in range(4):\n        if j > i:\n            break\n        t += 1\n"
    "        if i * j == n:\n            return t\nreturn -t",
    "steps = 0\nn += 1\nwhile n != 1:\n    n = 3 * n + 1 if n % 2 else n // 2\n    steps += 1\nreturn steps",
    "while True:\n    n += 3\n    if n % 5 == 0:\n        return n",
    "t = 0\nwhile t < 20:\n    t += 2\n    if t < n:\n        continue\n    else:\n        m = t\n"
    "    if m > n:\n        break\nreturn t",
    "for i in range(n):\n    return i + 50\nelse:\n    n -= 1\nreturn n",
    "t = 0\nfor i in range(n):\n    if i == 2:\n        break\n    elif i == n - 1:\n        return 99\n"
    "    t += 1\nreturn t",
]


@pytest.mark.parametrize("flow", FLOWS, ids=range(len(FLOWS)))
def test_control_flow_is_pythons(load_source: LoadSource, flow: str) -> None:
    function = "def flow(n):\n" + textwrap.indent(flow, "    ")
    names: dict[str, Any] = {}
    exec(function, names)
    out = np.full(9, -99, i32)
    body = """
        me = tl.program_id(0)
        if me == 8:
            return
        tl.store(out + me, flow(me))
    """
    run(load_source, body, "@triton.jit\n" + function, 9, out=out)
    assert out.tolist() == [*map(names["flow"], range(8)), -99]


def test_constants_stay_constant(load_source: LoadSource) -> None:
    helpers = """
        WIDTH = tl.constexpr(2)

        @triton.constexpr_function
        def doubled(n):
            return 2 * n

        @triton.jit
        def apply(function, *values, absent=None):
            if absent is not None:
                raise ValueError(tl.load(absent))
            return function(*values)
    """
    out = np.zeros(4, i32)
    body = """
        SIZE: tl.constexpr = doubled(WIDTH.value)
        at = tl.arange(0, SIZE)
        total = at * 0
        for step in tl.static_range(1, SIZE):
            total += tl.sum(tl.full((step,), 1, tl.int32))
        tl.store(out + at, apply(tl.cdiv, total + at, 4))
    """
    run(load_source, body, helpers, out=out)
    assert out.tolist() == [2, 2, 2, 3]


@pytest.mark.parametrize("loop", ["for i in range(4):", "for i in tl.static_range(4):", "while (count < 4):"])
@pytest.mark.parametrize(("stop", "leave", "expected"), [(2, 9, 2), (9, 9, -4), (9, 1, 0), (2, 3, 2)])
def test_a_loop_with_an_else(load_source: LoadSource, loop: str, stop: int, leave: int, expected: int) -> None:
    body = f"""
        count = 0
        {loop}
            if count == stop:
                break
            if count == leave:
                return
            count += 1
        else:
            count = -count
        tl.store(out, count)
    """
    out = np.zeros(1, np.int32)
    run(load_source, body, out=out, stop=stop, leave=leave)
    assert out[0] == expected


def test_a_narrow_integer_as_a_pointer(load_source: LoadSource) -> None:
    out = np.zeros(1, np.int32)
    run(load_source, "tl.store(out, n.to(out.dtype).to(tl.int64).to(tl.int32))", out=out, n=-8)
    assert out[0] == -8
