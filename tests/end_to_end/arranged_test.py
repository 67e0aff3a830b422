"""Dots on matrices of a known arrangement: Intel's, with and without patches, and NVIDIA's through Vulkan.

The inputs are small integers, so results are exact.
"""

import functools
import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import bench
import tilec
from bench import rows
from tests.conftest import Command, LoadSource
from tests.end_to_end.products_test import exact, integers
from tests.end_to_end.workloads import check

SOURCE = Path(__file__).with_name("arranged.tile")
WIDE, LONG = pytest.mark.wide, pytest.mark.long
FRAGMENTS, BMG, DG2 = "interp:vulkan:fragments", "interp:level-zero:bmg", "interp:level-zero:dg2"
# The test driver's two GPUs, which run the emitted code with software versions of Intel's functions.
DRIVEN = ("level-zero:0:bmg", "level-zero:1:dg2")
AS_WRITTEN = {"split": 1, "grow": 1, "narrow": 1, "repack": 1, "pack": 1}


@pytest.fixture(params=[FRAGMENTS, BMG, DG2, *(pytest.param(device, marks=LONG) for device in DRIVEN)])
def where(request: pytest.FixtureRequest) -> str:
    """The schedule for NVIDIA runs on the GPU, if --devices names its chip."""
    on_gpu = request.param == FRAGMENTS and "vulkan:fragments" in request.config.getoption("--devices").split(",")
    return "vulkan:fragments" if on_gpu else str(request.param)


@functools.cache
def load(device: str, path: Path = SOURCE, **knobs: int) -> tilec.Module:
    return tilec.load(path, device=device, verify_ir=True, knobs=AS_WRITTEN | knobs)


def multiply(device: str, a: Any, b: Any, dtype: str, tile: tuple[int, int, int], **knobs: int) -> None:
    product = load(device, **knobs).product(a, b, *tile, tilec.dtype(dtype))
    np.testing.assert_array_equal(np.asarray(product), exact(a, b))


def operand(height: int, width: int, dtype: str, turned: bool = False, skip: int = 0) -> Any:
    """A view into a wider array, so that what lies beside it is not zero and its pitch suits patches."""
    shape = (width, height) if turned else (height, width)
    whole = integers(shape[0], 208, dtype=np.int8 if dtype == "i8" else np.float16)
    view = whole[:, skip : skip + shape[1]]
    return view.T if turned else view


@pytest.mark.parametrize("dtype", ["fp16", pytest.param("i8", marks=WIDE)])
@pytest.mark.parametrize(("turn_a", "turn_b"), [(False, False), pytest.param(True, True, marks=WIDE)])
def test_types_and_orders(where: str, dtype: str, turn_a: bool, turn_b: bool) -> None:
    multiply(where, operand(48, 80, dtype, turn_a), operand(80, 144, dtype, turn_b), dtype, (32, 128, 64))


@WIDE
def test_bfloats(where: str) -> None:
    multiply(where, operand(40, 48, "fp16"), operand(48, 80, "fp16"), "bf16", (32, 64, 32))


def test_sums_in_halves(where: str, load_source: LoadSource) -> None:
    """Such a dot reaches the matrix unit only after a rewrite, which decides the subgroup's size too."""
    text = SOURCE.read_text().replace("b.to(TYPE))", "b.to(TYPE), out_dtype=tl.float16)")
    a, b = operand(16, 32, "fp16"), operand(32, 32, "fp16")
    product = load_source(text, where).product(a, b, 16, 32, 32, tilec.dtype("fp16"))
    np.testing.assert_array_equal(np.asarray(product), exact(a, b))


@pytest.mark.parametrize("skip", [8, 24])
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("tile", [(8, 16, 16), (32, 64, 32), (24, 48, 48)])
@pytest.mark.parametrize("device", [pytest.param(BMG, marks=WIDE), pytest.param(DRIVEN[0], marks=LONG)])
def test_patches_off_the_line(device: str, tile: tuple[int, int, int], turned: bool, skip: int) -> None:
    """Each edge is cut to less than a line, and no row starts on one."""
    multiply(device, operand(33, 56, "fp16", skip=skip), operand(56, 72, "fp16", turned, skip), "fp16", tile)


@WIDE
def test_a_prefetched_line_that_starts_before_its_buffer(load_source: LoadSource) -> None:
    source = """
        @triton.jit
        def k(a, out, n):
            i = tl.arange(0, 64)
            at = i[:, None] * 64 + i[None, :]
            total = tl.zeros((64, 64), tl.float32)
            for step in range(n):
                x = tl.load(a + (n - 1 - step) * 4096 + at)
                total = tl.dot(x, tl.load(a + step * 4096 + at), total)
            tl.store(out + at, total)
    """
    room, out = np.ones(4 * 4096, np.float16), np.zeros((64, 64), np.float32)
    load_source(source, BMG).k[(1,)](room[-room.ctypes.data % 64 // 2 + 8 :][: 3 * 4096], out, 3)
    np.testing.assert_array_equal(out, 192)


@pytest.mark.parametrize("depth", [0, 8, 56])
def test_pitches_too_short_for_patches(depth: int) -> None:
    multiply(BMG, integers(16, depth), integers(depth, 24), "fp16", (16, 32, 32))


def test_a_call_with_short_pitches_keeps_its_vectors(command: Command) -> None:
    words = ["a=randn:fp16:64x32", "b=randn:fp16:32x32", "--device", BMG, "--print-after", "raise"]
    result = command("run", bench.WORKLOADS / "matmul.tile", "matmul", *words)
    assert result.returncode == 0 and re.findall(r"= load .* run=(\d+)", result.stderr) == ["8", "8"], result.stderr


def test_blocks_on_squares_leave_room_for_each_other(command: Command) -> None:
    signature = "*fp16:16, *fp16:16, *fp32:16, " + "i32:16, " * 3 + "i32:16, i32:1, " * 2 + "128, 128, 32, fp16"
    knobs = [word for name in AS_WRITTEN for word in ("--knob", f"{name}=1")]
    words = ["-n", "product_kernel", "-s", signature, "-g", "64, 64", "-t", "vulkan:fragments", *knobs, "-o", "k.spv"]
    text = command(SOURCE, *words, "--print-after", "synchronise").stderr
    first = re.search(r"threads=(\d+) .*?shared_bytes=(\d+)", text)
    assert first and int(first[1]) == 128 and int(first[2]) <= 24 << 10 and "strips=1" in text


@pytest.mark.parametrize("device", DRIVEN)
@WIDE
def test_the_emitted_code(device: str) -> None:
    multiply(device, operand(20, 40, "fp16"), operand(40, 72, "fp16"), "fp16", (16, 64, 32))


@LONG
@pytest.mark.costly(on=DRIVEN[:1])
@pytest.mark.parametrize(
    "knobs", [{"warps": 1}, {"warps": 32}, {"stages": 1}, {"stages": 5}, {"registers": 1}], ids=str
)
def test_knobs(where: str, knobs: dict[str, int]) -> None:
    multiply(where, operand(70, 160, "fp16"), operand(160, 136, "fp16"), "fp16", (64, 128, 32), **knobs)


@WIDE
@pytest.mark.parametrize(
    "row",
    [
        rows.attention(1, 1, 40, 90, 64),
        pytest.param(rows.attention(1, 2, 150, 150, 128, causal=True), marks=[LONG, pytest.mark.costly(on=DRIVEN[:1])]),
        pytest.param(rows.conv2d(2, 9, 64, 72, 3, 1), marks=LONG),
    ],
    ids=lambda row: row.name,
)
def test_workloads(where: str, row: rows.Row) -> None:
    check(load(where, bench.WORKLOADS / f"{row.workload}.tile"), row, "fp16")


@pytest.mark.parametrize("lanes", [8, 16, 32])
def test_the_subgroup_size_is_a_knob(command: Command, lanes: int) -> None:
    words = ["--target", "level-zero:dg2", "--knob", f"lanes={lanes}", "--print-after", "lay-out", "-o", "add.spv"]
    assert f" subgroup_size={lanes} " in command(bench.WORKLOADS / "add.tile", *words).stderr
    check(load(DG2, bench.WORKLOADS / "softmax.tile", lanes=lanes), rows.softmax(5, 300), "fp16")


@pytest.mark.parametrize(
    ("target", "present", "absent"),
    [
        ("level-zero:bmg", "doubles_registers patch_read patch_prefetch patch_write matrix_multiply", "matrix_read"),
        ("level-zero:dg2", "doubles_registers packed matrix_multiply", "patch_read"),
        ("vulkan:fragments", "matrix_of matrix_multiply", "matrix_write"),
    ],
)
def test_the_tuned_path_is_taken(command: Command, target: str, present: str, absent: str) -> None:
    signature = "*fp16:16, *fp16:16, *fp32:16, " + "i32:16, " * 3 + "i32:16, i32:1, " * 2 + "64, 128, 32, fp16"
    knobs = [word for name in AS_WRITTEN for word in ("--knob", f"{name}=1")]
    words = ["-n", "product_kernel", "-s", signature, "-g", "64, 64", "-t", target, *knobs, "-o", "k.spv"]
    result = command(SOURCE, *words, "--print-after", "legalise")
    found = set(re.findall(r"\w+", result.stderr))
    assert result.returncode == 0 and found >= set(present.split()) and absent not in found, result.stderr[-400:]


def test_an_npu_is_listed_and_refused(command: Command) -> None:
    assert "; an NPU, which takes whole graphs and no kernels\n" in command("devices").stdout
    with pytest.raises(tilec.Error, match="is an NPU, which takes whole graphs and no kernels"):
        tilec.device("level-zero:2")


@WIDE
@pytest.mark.parametrize("device", ["vulkan", "level-zero"])
def test_native_code_is_kept_and_damage_is_survived(command: Command, tmp_path: Path, device: str) -> None:
    def run() -> str:
        words = ["run", bench.WORKLOADS / "add.tile", "add", "x=rand:fp32:9", "y=rand:fp32:9", "--device", device]
        result = command(*words, env={"TILE_CACHE": str(tmp_path / "cache")})
        assert result.returncode == 0, result.stderr
        return result.stdout

    first = run()
    (kept,) = (tmp_path / "cache").glob("*/*")
    whole, inode = kept.read_bytes(), kept.stat().st_ino
    assert run() == first and kept.stat().st_ino == inode
    damaged = whole[:-1] + bytes([whole[-1] ^ 1])
    kept.write_bytes(damaged)
    assert run() == first and kept.read_bytes() != damaged
