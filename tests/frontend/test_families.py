"""Scaled dots, mapped functions, libdevice's exact functions, and the claims that the interpreter checks."""

import math
from collections.abc import Callable
from fractions import Fraction
from statistics import NormalDist
from typing import Any

import numpy as np
import pytest

import tilec
from tests.conftest import LoadSource
from tests.frontend.test_kernel_language import Array, check, run

type Capture = pytest.CaptureFixture[str]


def arrays_of(dtype: str) -> Callable[[Any], Array]:
    return lambda values: np.array(values, dtype)


f16, f32, f64, i32, i64, u32 = map(arrays_of, ["f2", "f4", "f8", "i4", "i8", "u4"])


def on(load_source: LoadSource, device: str) -> LoadSource:
    return lambda text: load_source(text, device)


E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@pytest.mark.parametrize("packs_k", [True, False])
def test_scaled_dot(load_source: LoadSource, device: str, packs_k: bool) -> None:
    random = np.random.default_rng(0)
    codes = random.integers(0, 16, (4, 64), np.uint8)
    a = codes[:, ::2] | codes[:, 1::2] << 4 if packs_k else codes[::2] | codes[1::2] << 4
    b = random.integers(0x38, 0x44, (64, 8), np.uint8)  # e5m2 is the high byte of fp16
    sa, sb = (random.integers(125, 130, (rows, 2), np.uint8) for rows in (4, 8))
    left = E2M1[codes] * np.repeat(2.0 ** (sa - 127.0), 32, 1)
    right = (b.astype(np.uint16) << 8).view(np.float16) * np.repeat(2.0 ** (sb - 127.0), 32, 1).T
    call = f"tl.dot_scaled(a, sa, 'e2m1', b, sb, 'e5m2', tl.full((4, 8), 1, tl.float32), lhs_k_pack={packs_k})"
    check(on(load_source, device), call, f32(left @ right + 1), a=a, b=b, sa=sa, sb=sb)


def test_scaled_dot_of_wide_elements(load_source: LoadSource) -> None:
    a, b = np.full((2, 32), 1 + 2**-10, np.float16), np.ones((32, 2), np.float16)
    scale = np.array([[255], [128]], np.uint8)
    expected = f32([[np.nan] * 2, [64 + 2**-4] * 2])
    check(load_source, "tl.dot_scaled(a, scale, 'fp16', b, None, 'fp16')", expected, a=a, b=b, scale=scale)


MAPPED = """
    @triton.jit
    def pick(x, limit):
        if x < 0:
            return 0.0, x.to(tl.int32)
        elif x > limit:
            x = limit
        return x * 2, tl.program_id(0)

    @triton.jit
    def pairs(a0, a1, b0, b1):
        return a0 - b0, a1 - b1
"""


def test_map_elementwise(load_source: LoadSource, device: str) -> None:
    x, load = f32([-3, 0.5, 1, 7]), on(load_source, device)
    check(load, "sum(tl.map_elementwise(pick, x, 2.0))", f32([-3, 1, 2, 4]), MAPPED, x=x)
    check(load, "tl.map_elementwise(pairs, x[:, None], x, pack=2)", x[:, None] - x, MAPPED, x=x)


INTEGERS = [0, 1, -1, 7, -(2**31), 2**31 - 1, 0x12345678, -16777217]


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("mulhi(x, y)", lambda x, y: x * y >> 32),
        ("hadd(x, y)", lambda x, y: (x + y) >> 1),
        ("rhadd(x, y)", lambda x, y: (x + y + 1) >> 1),
        ("sad(x, y, 3)", lambda x, y: abs(x - y) + 3),
        ("mul24(x, y)", lambda x, y: ((x + 2**23) % 2**24 - 2**23) * ((y + 2**23) % 2**24 - 2**23)),
        ("brev(x ^ y)", lambda x, y: int(f"{(x ^ y) % 2**32:032b}"[::-1], 2)),
        ("byte_perm(x, y, 0x5410)", lambda x, y: x % 2**16 | y % 2**16 << 16),
        ("double2hiint(libdevice.hiloint2double(x, y))", lambda x, y: x),
        ("double2loint(libdevice.hiloint2double(x, y))", lambda x, y: y),
    ],
)
def test_integer_functions(load_source: LoadSource, name: str, exact: Any) -> None:
    expected = u32([[exact(x, y) % 2**32 for y in INTEGERS] for x in INTEGERS]).view(np.int32)
    check(load_source, f"libdevice.{name}", expected, x=i32(INTEGERS)[:, None], y=i32(INTEGERS))


@pytest.mark.parametrize("rounding", ["rn", "rz", "rd", "ru"])
def test_conversions(load_source: LoadSource, rounding: str) -> None:
    whole: Any = {"rn": round, "rz": math.trunc, "rd": math.floor, "ru": math.ceil}[rounding]

    def rounded(value: float) -> int:
        unit = Fraction(2) ** (math.frexp(value)[1] - 24)
        return int(f32(float(whole(Fraction(value) / unit) * unit)).view(np.int32))

    x = f64([0.1, -0.1, 2.5, -3.5, 1, 1e9 + 0.7])
    check(load_source, f"libdevice.double2ll_{rounding}(x)", i64([whole(one) for one in x]), x=x)
    for source, values in (("double", x), ("int", i32(INTEGERS))):
        call = f"libdevice.float_as_int(libdevice.{source}2float_{rounding}(x))"
        check(load_source, call, i32([rounded(one) for one in values.tolist()]), x=values)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_are_exact(load_source: LoadSource, device: str, dtype: Any) -> None:
    x = np.array([[5.5], [-7], [1e30], [0.1], [-0.0], [np.inf], [9], [3]], dtype)
    y = np.array([2, -0.3, 1e-9, np.inf], dtype)
    results = np.zeros((3, 8, 4), dtype)
    body = """
        a, b = tl.load(x + places((8, 1))), tl.load(y + places((4,)))
        tl.store(results + places((8, 4)), libdevice.fmod(a, b))
        tl.store(results + 32 + places((8, 4)), libdevice.remainder(a, b))
        tl.store(results + 64 + places((8, 4)), libdevice.nextafter(a, b))
    """
    run(on(load_source, device), body, x=x, y=y, results=results)
    nearest = [[math.remainder(a, b) if a < np.inf else np.nan for b in y] for a in x[:, 0]]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(results, np.array([np.fmod(x, y), nearest, np.nextafter(x, y)], dtype))


def test_wide_philox(load_source: LoadSource, device: str) -> None:
    out = np.zeros(4, np.uint64)
    body = "for i, word in enumerate(tl.philox(7, tl.cast(5, tl.uint64), 0, 0, 0)): tl.store(out + i, word)"
    run(on(load_source, device), body, out=out)
    assert out.tolist() == np.random.Philox(key=7, counter=4).random_raw(4).tolist()  # it counts up first


def test_composed_functions(load_source: LoadSource) -> None:
    x = f32([0.5, 3, 1e30])
    for call, expected in {
        "norm3d(x, x, x)": x * 3**0.5,
        "norm4d(x, x, x, x)": x * 2,
        "rnorm3d(x, x, x)": 1 / (x * 3**0.5),
        "rnorm4d(x, x, x, x)": 0.5 / x,
        "rhypot(x, x)": 1 / (x * 2**0.5),
        "rcbrt(x)": 1 / np.cbrt(x),
        "fdim(x, 1.0)": np.maximum(x - 1, 0),
        "ilogb(x)": i32([-1, 1, 99]),
    }.items():
        check(load_source, f"libdevice.{call}", expected, x=x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["tgamma", "lgamma", "normcdfinv"])
def test_gamma_and_quantiles(load_source: LoadSource, name: str, dtype: Any) -> None:
    """The bounds are those of docs/math.md."""
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    exact: Any = {"tgamma": math.gamma, "lgamma": math.lgamma, "normcdfinv": NormalDist().inv_cdf}[name]
    small = np.geomspace(limits.tiny * 4, 0.4, 1000)
    if name == "normcdfinv":
        values, edges = [small, random.random(3000)], {0: -np.inf, 1: np.inf, 0.5: 0, -1e-30: np.nan, 2: np.nan}
    else:
        values = [small, random.uniform(-4, 4, 1000), random.uniform(-1, 1, 2000) * (34 if limits.bits == 32 else 170)]
        edges = {0: np.inf, np.inf: np.inf, np.nan: np.nan, -3: np.nan if name == "tgamma" else np.inf}
    x = np.concatenate([*values, [*edges]]).astype(dtype)
    y = np.zeros_like(x)
    body = f"i = tl.arange(0, {len(x)})\ntl.store(y + i, libdevice.{name}(tl.load(x + i)))"
    run(on(load_source, "cpu"), body, x=x, y=y)
    np.testing.assert_array_equal(y[4000:], [*edges.values()])
    expected = f64([exact(one) for one in x[:4000].tolist()])
    error = np.max(abs(y[:4000] - expected) / np.maximum(abs(expected), name == "lgamma")) / limits.eps
    assert error < (8 if name == "normcdfinv" else 32)


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ("assert n == 8", "failed: assert n == 8"),
        ("assert tl.arange(0, 8) < n, 'too few'", "too few"),
        ("tl.device_assert(tl.arange(0, 16) < n, 'short', tl.arange(0, 16) < 8)", "assertion failed: short"),
        ("tl.assume(n > 7)", "this is assumed to be true, and is not"),
        ("tl.multiple_of(n + tl.arange(0, 8), 4)", "each run of these values is assumed to start at a multiple of 4"),
        ("tl.max_contiguous(tl.arange(0, 16) % n, 4)", "each group of 4 of these values is assumed to be consecutive"),
        ("tl.max_constancy(tl.arange(0, 16) // n, [4])", "each group of 4 of these values is assumed to be equal"),
    ],
)
def test_only_the_interpreter_checks_claims(load_source: LoadSource, claim: str, message: str) -> None:
    text, out = f"@triton.jit\ndef k(out, n):\n    {claim}\n    tl.store(out, n)", np.zeros(1, np.int32)
    load_source(text).k[(1,)](out, 8)
    with pytest.raises(tilec.Error, match=f"(?s)source.tile:3:5.*{message}"):
        load_source(text).k[(1,)](out, 6)
    load_source(text, "cpu").k[(1,)](out, 6)
    assert out[0] == 6


@pytest.mark.long(on=("level-zero",))
@pytest.mark.wide(on=("vulkan",))
def test_printing(load_source: LoadSource, device: str, capfd: Capture) -> None:
    body = """
        x = tl.load(p + tl.arange(0, 2))
        tl.static_print("compiling", x, 2 + 3)
        tl.device_print("100% {x}", x / 4)
        print("both: ", n, -n, hex=True)
        if tl.program_id(0) == 0:
            print("done")
        tl.store(p, n)
    """
    p = i32([1, -2])
    run(on(load_source, device), body, p=p, n=10)
    printed = capfd.readouterr()
    assert p[0] == 10
    assert "compiling a run-time int32[2] 5\n" in printed.err
    assert printed.out.splitlines() == [
        "pid (0, 0, 0) idx [0] 100% {x}: 0.25",
        "pid (0, 0, 0) idx [1] 100% {x}: -0.5",
        "pid (0, 0, 0) both: (operand 0) 0x0000000a",
        "pid (0, 0, 0) both: (operand 1) 0xfffffff6",
        "pid (0, 0, 0) done",
    ]


@pytest.mark.parametrize("device", ["cpu", "interp:cuda:sm_90a"])
def test_every_type_prints_as_on_the_interpreter(load_source: LoadSource, device: str, capfd: Capture) -> None:
    text = """
        @triton.jit
        def k(p):
            x = tl.load(p + tl.arange(0, 2)[:, None] * 3 + tl.arange(0, 3)) * (tl.program_id(1) + 1)
            for dtype in (tl.int1, tl.int8, tl.uint16, tl.int64, tl.float8e4nv, tl.bfloat16, tl.float64):
                print("x", x.to(dtype))
                print("bits", x.to(dtype), hex=True)
            print("address", p + 1)
    """
    p, outputs = f32([0, -1.1, 300, 1e-3, 2**40, -0.0]), []
    for one in ("interp", device):
        load_source(text, one).k[(1, 2)](p)
        outputs.append(sorted(capfd.readouterr().out.splitlines()))
    assert outputs[0] == outputs[1]
    assert "pid (0, 1, 0) idx [0, 2] x: 600" in outputs[1]


@pytest.mark.long
def test_too_much_output_is_cut(load_source: LoadSource, capfd: Capture) -> None:
    load_source("@triton.jit\ndef k(): print('', tl.arange(0, 2**20))", "cpu").k[(1,)]()
    *_, last, note = capfd.readouterr().out.splitlines()
    assert (last, note[:40]) == ("pid (0, 0, 0) idx [524270] : 524270", "the rest of this launch's output is lost")


GUARDED = """
    @triton.jit{options}
    def k(out, indices, n):
        for i in range(n):
            at = tl.load(indices + tl.program_id(0) * 6 + i * 2 + tl.arange(0, 2)[None, :])
            if i < 100:
                tl.device_assert(at < 8, "too far")
            tl.store(out + at, 1)
        tl.store(out + 8 + tl.program_id(0), 1)

    def twice(out, indices):
        k[(2,)](out, indices, 3{launch})
        k[(1,)](out[10:], indices, 3{launch})
"""


@pytest.mark.long(on=("vulkan", "level-zero"))
@pytest.mark.parametrize(
    ("options", "launch", "env"),
    [
        ("(debug=True)", "", {}),
        ("", ", debug=True", {}),
        ("", "", {"TRITON_DEBUG": "1"}),
    ],
)
def test_a_failed_assertion_ends_its_program_and_the_call(
    load_source: LoadSource, device: str, options: str, launch: str, env: dict[str, str]
) -> None:
    twice = load_source(GUARDED.format(options=options, launch=launch), device, env=env).twice
    out = np.zeros(20, np.int32)
    twice(out, i32([0, 1] * 6))
    assert np.flatnonzero(out).tolist() == [0, 1, 8, 9, 10, 11, 18]
    out[:] = 0
    with pytest.raises(tilec.Error, match=r"source.tile:7:13: error: assertion failed: too far \(in k, program \(1, 0"):
        twice(out, i32([0, 0, 0, 0, 0, 0, 1, 1, 2, 2**30, 3, 3]))
    assert set(np.flatnonzero(out)) <= {0, 1, 8}


def test_a_dot_of_fp32_ignores_out_dtype(load_source: LoadSource) -> None:
    a = f32([[2, -0.5], [1, 3]])
    check(load_source, "tl.dot(a, a, out_dtype=tl.float64)", a @ a, a=a)


def test_fdiv_keeps_a_narrow_type(load_source: LoadSource) -> None:
    a, b = np.array([1, 2], np.float16), np.array([3, 7], np.float16)
    check(load_source, "tl.fdiv(a, b).to(tl.float32)", f32(a / b), a=a, b=b)


def test_kinds_of_dtypes(load_source: LoadSource) -> None:
    is_integral, is_unsigned = "t.kind() == tl.dtype.KIND.INTEGRAL", "t.int_signedness == tl.dtype.SIGNEDNESS.UNSIGNED"
    for dtype, expected in (("int1", 2), ("int8", 1), ("uint16", 3)):
        call = f"a * (({is_integral}) + 2 * ({is_unsigned}))".replace("(t.", f"(tl.{dtype}.")
        check(load_source, call, f32([expected]), a=f32([1]))


def test_dots_of_amd_fp8(load_source: LoadSource) -> None:
    a = f32([[240, -0.5], [2**-10, 3]])
    check(load_source, "tl.dot(a.to(tl.float8e4b8), tl.trans(a.to(tl.float8e4b8)))", a @ a.T, a=a)
