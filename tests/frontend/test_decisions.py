"""Where tilec differs from Triton on purpose (docs/language.md), on every device."""

from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tilec
from tests.conftest import Command, LoadSource
from tests.frontend.test_families import f16, f32, f64, i32, on
from tests.frontend.test_kernel_language import check, run

NAN, INF = np.nan, np.inf
STRAY = f32([1, NAN, INF, -2])

# Each is an expression, its value, and the tiles that it reads.
EXPRESSIONS: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "fp32 dots keep their digits": (
        "(tl.dot(a, a) > 16.007).to(tl.int32)",
        np.ones((16, 16), np.int32),
        {"a": np.full((16, 16), 1 + 2**-12, np.float32)},
    ),
    "small and odd dots": (
        "tl.dot(a, a.T)",
        np.full((3, 3), 20, np.float32),
        {"a": np.full((3, 5), 2, np.float32)},
    ),
    "padding never shows": (
        "tl.max(x) + tl.cumsum(x)[4] + tl.sort(x)[0]",
        i32(-21),
        {"x": -i32([1, 2, 3, 4, 5])},
    ),
    "softmax follows dim": (
        "tl.softmax(x, 1)",
        f32([[0.5, 0.5], [1, 0]]),
        {"x": f32([[3, 3], [0, -INF]])},
    ),
    "argmax skips NaN": ("tl.argmax(x, 0) * 10 + tl.argmin(x, 0)", i32(23), {"x": STRAY}),
    "argmax of only NaN": ("tl.argmax(x, 0)", i32(0), {"x": f32([NAN] * 4)}),
    "NaN sorts last": ("tl.sort(x)", f32([-2, 1, INF, NAN]), {"x": STRAY}),
    "NaN is the top": ("tl.topk(x, 2)", f32([NAN, INF]), {"x": STRAY}),
    "stray values miss the bins": ("tl.histogram(x, 4)", i32([1, 0, 0, 1]), {"x": i32([0, 4, -1, 3])}),
    "division spares other lanes": (
        "tl.where(y > 0, x // y + x % y, 0)",
        i32([0, 0, 4, 1]),
        {"x": i32([1, -(2**31), 7, 1]), "y": i32([0, -1, 2, 1])},
    ),
    "oversized shifts": (
        "(x << n) + (x >> n)",
        i32([0, -1]),
        {"x": i32([5, -5]), "n": i32([32, 100])},
    ),
    "casts saturate": ("x.to(tl.int32)", i32([1, 0, 2**31 - 1, -2]), {"x": STRAY}),
    "zero keeps its sign": ("(-x).to(tl.int32, bitcast=True)", i32([-(2**31)]), {"x": f32([0])}),
    "constants keep their digits": ("(x == 0.1).to(tl.int32)", i32([1]), {"x": f64([0.1])}),
    "sums round once": ("tl.sum(x)", f16(2062), {"x": f16([2048, *[1] * 14])}),
    "bf16 sums round once": ("tl.sum(x.to(tl.bfloat16)).to(tl.int32)", i32(270), {"x": i32([256, *[1] * 14])}),
    "fp8 dots add in fp32": (
        "tl.dot(a.to(tl.float8e4nv), a.to(tl.float8e4nv).T)",
        np.full((16, 16), 256**2 + 511 * 2**-6, np.float32),
        {"a": np.tile(f32([256, *[0.125] * 511]), (16, 1))},
    ),
    "scans round once": ("tl.cumsum(x)[14]", f16(2062), {"x": f16([2048, *[1] * 14])}),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_values(load_source: LoadSource, device: str, name: str) -> None:
    expression, expected, tiles = EXPRESSIONS[name]
    check(on(load_source, device), expression, expected, **tiles)


# Each is a kernel's body, its argument n, and what it leaves in an array that held 1 to 8.
BODIES = {
    "masked lanes are zero": (
        """
        i = tl.arange(0, 4)
        block = tl.make_block_ptr(p, (n,), (1,), (0,), (4,), (0,))
        loaded = tl.load(p + i, i < n) + tl.load(block, boundary_check=(0,))
        tl.store(p + 4 + i, loaded + tl.atomic_add(p + i, 0, i < n))
        """,
        2,
        [1, 2, 3, 4, 3, 6, 0, 0],
    ),
    "accesses keep their order": (
        """
        i = tl.arange(0, 8)
        for _ in range(n):
            tl.store(p + i, tl.load(p + 7 - i) + 1)
        """,
        3,
        [11, 10, 9, 8, 7, 6, 5, 4],
    ),
    "alignment is not assumed": (
        "i = tl.arange(0, 4)\ntl.store(p + n + i, tl.load(p + (i - n) // 2 + 1))",
        3,
        [1, 2, 3, 1, 1, 2, 2, 8],
    ),
    "one stays a tensor": ("tl.store(p, n.to(tl.int8) + isinstance(n, tl.tensor))", 1, [2, 2, 3, 4, 5, 6, 7, 8]),
    "offsets do not wrap": ("tl.store(p + n * 2**30 // 2**30, n * 2**30 // 2**30)", 4, [1, 2, 3, 4, 0, 6, 7, 8]),
    "loops can be left": (
        """
        for i in range(8):
            if i == 1: continue
            if i == n: return
            tl.store(p + i, 0)
        """,
        3,
        [0, 2, 0, 4, 5, 6, 7, 8],
    ),
    "a negative step counts down": (
        "for i in range(5, tl.core.CONSTEXPR_0, n, num_stages=2): tl.store(p + i, 0)",
        -2,
        [1, 0, 3, 0, 5, 0, 7, 8],
    ),
    "a zero step runs nothing": ("for i in range(0, 5, n): tl.store(p + i, 0)", 0, [1, 2, 3, 4, 5, 6, 7, 8]),
    "pointers move backward": ("tl.store(p + 4 - n.to(tl.uint32), 0)", 3, [1, 0, 3, 4, 5, 6, 7, 8]),
    "int1 stores test for zero": ("tl.store((p + 7).to(tl.pointer_type(tl.int1)), n)", 256, [1, 2, 3, 4, 5, 6, 7, 1]),
}


@pytest.mark.parametrize("name", BODIES)
def test_effects(load_source: LoadSource, device: str, name: str) -> None:
    body, n, expected = BODIES[name]
    p = np.arange(1, 9, dtype=np.int32)
    run(on(load_source, device), body, p=p, n=n)
    assert p.tolist() == expected


WRAPS = "32-bit arithmetic overflows; Triton would wrap it, and tilec takes"


@pytest.mark.parametrize(
    ("body", "n", "warning"),
    [
        ("for i in range(3): tl.store(p + n * 2**30 // 2**30, 0)", 4, f"15:35: warning: this offset's {WRAPS} 4"),
        ("tl.store(p, 0, n * 2**30 > 0)", 2, f"15:5: warning: this mask's {WRAPS} 1"),
        (
            "for i in range(0, 5, n - 1): tl.store(p, i)",
            1,
            "15:5: warning: this range has a step of zero, so its loop does not run",
        ),
    ],
)
def test_the_interpreter_warns_once(
    load_source: LoadSource, capfd: pytest.CaptureFixture[str], body: str, n: int, warning: str
) -> None:
    run(load_source, body, "", 2, p=np.zeros(8, np.int32), n=0)
    assert capfd.readouterr().err == ""
    run(load_source, body, "", 2, p=np.zeros(8, np.int32), n=n)
    assert capfd.readouterr().err.partition("source.tile:")[2] == f"{warning} (in kernel, program (0, 0, 0))\n"


@pytest.mark.long(on=["vulkan", "level-zero"])
def test_the_same_call_gives_the_same_bits(load_source: LoadSource, device: str) -> None:
    kernel = load_source(
        """
        @triton.jit
        def k(x, y):
            at = tl.program_id(0) * 1024 + tl.arange(0, 1024).reshape(32, 32)
            tile = tl.load(x + at)
            tl.store(y + at, tl.dot(tile, tile) + tl.sum(tile) + tl.cumsum(tile, 1))
        """,
        device,
    ).k
    x = np.random.default_rng(0).normal(size=(16, 1024)).astype(np.float32)
    y, seen = np.zeros_like(x), set()
    for _ in range(5):
        kernel[(16,)](x, y)
        seen.add(y.tobytes())
    assert len(seen) == 1
    assert y.all()


def test_hints_and_grids_change_nothing(load_source: LoadSource, device: str) -> None:
    kernel = load_source("@triton.jit\ndef k(p): tl.store(p, tl.load(p) + tl.sum(tl.arange(0, 64)))", device).k
    p = np.zeros(1, np.int32)
    kernel[(0,)](p)
    kernel[(1,)](p, num_warps=64, num_stages=64)
    assert p[0] == 2016
    with pytest.raises(tilec.Error, match="a grid's size is from 0 to 2147483647"):
        kernel[(2**31,)](p)


@pytest.mark.wide(on=["vulkan", "level-zero"])
@pytest.mark.wide(on=["cpu"])
@pytest.mark.long(on=["vulkan", "level-zero"])
def test_tuning_leaves_the_callers_buffers_alone(load_source: LoadSource, device: str) -> None:
    text = """
        @triton.autotune([triton.Config({"B": size}) for size in (4, 8)], key=[])
        @triton.jit
        def step(p, B: tl.constexpr):
            at = p + tl.program_id(0) * B + tl.arange(0, B)
            tl.store(at, tl.load(at) + 1)

        def once(p):
            step[lambda meta: (8 // meta["B"],)](p)
    """
    p = np.zeros(8, np.int32)
    load_source(text, device, tune=True).once(p)
    assert p.tolist() == [1] * 8


def test_poison_is_an_error(load_source: LoadSource, device: str) -> None:
    with pytest.raises(tilec.Error, match="'i' cannot be read here"):
        run(on(load_source, device), "for i in range(4): pass\ntl.store(p, i)", p=np.zeros(1, np.int32))


@pytest.mark.parametrize("target", ["cpu", "vulkan", "level-zero"])
def test_code_does_not_grow_with_the_tile(command: Command, tmp_path: Path, target: str) -> None:
    (tmp_path / "k.tile").write_text(
        "@triton.jit\ndef k(p, B: tl.constexpr):\n    x = tl.load(p + tl.arange(0, B))\n"
        "    tl.store(p + tl.arange(0, B), x / tl.sum(x))"
    )
    sizes = []
    for size in (2**16, 2**20):
        assert command("k.tile", "-n", "k", "-s", f"*fp32, {size}", "-g", "1", "--target", target).returncode == 0
        sizes.append((tmp_path / "k.tilebin").stat().st_size)
    assert sizes[1] < 1.5 * sizes[0]


@pytest.mark.wide
def test_more_than_two_billion_elements(load_source: LoadSource) -> None:
    p = np.zeros(2**31 + 2**20, np.int8)  # only the pages that are touched take memory
    run(on(load_source, "cpu"), "tl.store(p + tl.program_id(0) * n + tl.arange(0, 4), 7)", "", 3, p=p, n=2**30 + 8)
    assert p[2**31 + 15 : 2**31 + 21].tolist() == [0, 7, 7, 7, 7, 0]
