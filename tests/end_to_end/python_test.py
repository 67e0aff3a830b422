"""The Python package, with numpy. with_pytorch.py has the tests that need PyTorch."""

import gc
import shutil
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tilec
from bench import references
from tests.end_to_end import ADD, SAMPLES, SOFTMAX


def ramp(count: int) -> Any:
    return np.arange(count, dtype=np.float32)


def test_numpy_in_and_out(device: str) -> None:
    y, count, factor, is_long = tilec.load(SAMPLES, device=device).affine(
        ramp(70), sign="minus", scale=2, bias=ramp(70)
    )
    np.testing.assert_array_equal(y, -ramp(70), strict=True)
    assert y.flags.writeable
    assert (count, factor, is_long) == (70, -2.0, True)


def test_arguments_are_changed_in_place(device: str) -> None:
    memory = ramp(100)
    part = memory[3:73]
    assert tilec.load(SAMPLES, device=device).scale_in_place(part) is part
    np.testing.assert_array_equal(memory, np.concatenate([ramp(3), 2 * ramp(73)[3:], ramp(100)[73:]]))


def test_overlapping_arguments_stay_so(device: str) -> None:
    memory = ramp(12)
    tilec.load(SAMPLES, device=device).affine_kernel[1](memory[:8], None, memory[4:], 4, 10.0, BLOCK=4)
    np.testing.assert_array_equal(memory, [0, 1, 2, 3, 0, 10, 20, 30, 8, 9, 10, 11])


def test_views_share_memory_and_keep_it_alive(device: str) -> None:
    x = ramp(6).reshape(2, 3).copy()
    flat, y, flat_y = tilec.load(SAMPLES, device=device).views(x)
    assert np.shares_memory(flat, x)
    assert np.shares_memory(flat_y, y)
    watcher = weakref.ref(x)
    del x, y
    gc.collect()
    assert watcher() is not None
    assert (flat.tolist(), flat_y.tolist()) == ([0, 1, 2, 3, 4, 5], [0] * 6)
    del flat
    assert watcher() is None


def test_arrays_choose_the_device(device: str) -> None:
    add = tilec.load(ADD).add
    x = tilec.array(ramp(50), device)
    total = add(add(x, x), ramp(50))
    assert total.device is tilec.device("cpu" if device == "interp" else device)
    assert (total.shape, total.strides, total.dtype) == ((50,), (1,), "fp32")
    np.testing.assert_array_equal(np.asarray(total), 3 * ramp(50))


def test_an_array_on_another_device_is_refused(device: str) -> None:
    x = tilec.array(ramp(5), device)
    on_interpreter = tilec.load(ADD, device="interp").add
    if device in ("cpu", "interp"):
        np.testing.assert_array_equal(np.from_dlpack(on_interpreter(x, x)), 2 * ramp(5))
        return
    with pytest.raises(tilec.Error, match=f"the call is on interp .* but an array is on {device}"):
        on_interpreter(x, x)
    with pytest.raises((BufferError, RuntimeError), match=r"only shares the host's memory|Unsupported device"):
        np.from_dlpack(x)


def test_arrays_are_packed_and_converted_copies(device: str) -> None:
    x = ramp(24).reshape(4, 6)[::-1, ::2].T + np.float32(1 / 1024)
    np.testing.assert_array_equal(tilec.array(x[::-1], device).numpy(), x[::-1], strict=True)
    narrow = tilec.array(x, device, dtype="bf16")
    assert (narrow.dtype, narrow.strides) == (tilec.dtype("bfloat16"), (4, 1))
    np.testing.assert_array_equal(narrow.numpy(), np.where(x < 1, x, np.floor(x)), strict=True)
    assert tilec.array(np.zeros((0, 3)), device).numpy().shape == (0, 3)


def test_other_libraries_scalars_and_dtypes() -> None:
    ops = tilec.load(SAMPLES)
    results = [ops.echo(value) for value in (np.int32(3), np.float32(0.5), np.True_, None)]
    assert [(value, type(value)) for value in results] == [(3, int), (0.5, float), (True, bool), (None, type(None))]
    for dtype in (np.float16, np.dtype("float16"), tilec.dtype("fp16")):
        assert ops.zeros_of(dtype).dtype == np.float16
    assert isinstance(ops.zeros_of(tilec.dtype("bf16")), tilec.Array)
    assert ops.single(4) == (4,)
    assert (ops.is_mean("mean"), ops.is_mean("sum")) == (True, False)


def test_read_only_arrays(device: str) -> None:
    x = np.frombuffer(ramp(9).tobytes(), np.float32)
    np.testing.assert_array_equal(tilec.load(ADD, device=device).add(x, x), 2 * x)


def test_a_grid_of_expressions() -> None:
    y = np.zeros(70, np.float32)
    kernel = tilec.load(SAMPLES).affine_kernel
    kernel[("cdiv(n, BLOCK)", 1)](ramp(70), None, y, 70, 2.0, BLOCK=16, num_warps=1)
    np.testing.assert_array_equal(y, 2 * ramp(70))
    with pytest.raises(tilec.Error, match="a grid here is numbers"):
        kernel[lambda meta: (1,)]  # type: ignore[index]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((ramp(3),), tilec.Error, r"add\(x, y\) needs the argument 'y'"),
        ((1, 2, 3), tilec.Error, r"too many arguments for add\(x, y\)"),
        ((1,) * 300, tilec.Error, "a call has at most 256 arguments"),
        ((ramp(3), ramp(4)), tilec.Error, "4"),
        ((ramp(3), [1, 2, 3]), TypeError, "not a list"),
        ((ramp(3), int), tilec.Error, "is not a type that tilec has"),
        ((ramp(3), 2**70), OverflowError, "too (big|large)"),
        ((ramp(3), "a\0b"), tilec.Error, "zero character"),
        ((ramp(3), np.zeros(3, complex)), tilec.Error, "elements are not booleans, integers or floats"),
        ((ramp(3), np.zeros((1,) * 9)), tilec.Error, "more than 8 axes"),
    ],
)
def test_wrong_calls(arguments: tuple[Any, ...], error: type[Exception], message: str) -> None:
    add = tilec.load(ADD, device="interp").add
    for _ in ("before compiling", "after"):
        with pytest.raises(error, match=message):
            add(*arguments)
        np.testing.assert_array_equal(add(ramp(3), ramp(3)), [0, 2, 4])


def test_wrong_loads(tmp_path: Path) -> None:
    with pytest.raises(tilec.Error, match="there is no such file"):
        tilec.load(tmp_path / "absent.tile")
    with pytest.raises(tilec.Error, match="'gpu' is no target or device"):
        tilec.load(ADD, device="gpu")
    with pytest.raises(tilec.Error, match="the level is 0, 1, 2 or 3"):
        tilec.load(ADD, level=4)
    with pytest.raises(tilec.Error, match="subtract"):
        tilec.load(ADD).subtract()


def test_calls_hold_no_references() -> None:
    ops, x = tilec.load(SAMPLES), ramp(6)
    ops.views(x)
    before = sys.getrefcount(x), sys.getrefcount(tilec.device("cpu"))
    for _ in range(10):
        ops.views(x)
        with pytest.raises(tilec.Error):
            ops.views(x, x)
    assert (sys.getrefcount(x), sys.getrefcount(tilec.device("cpu"))) == before


def test_threads_share_a_launcher_that_compiles_on_each_miss(device: str) -> None:
    softmax = tilec.load(SOFTMAX, device=device).softmax
    inputs = [np.cos(ramp(2 * cols)).reshape(2, cols) for cols in (3, 50, 200) * 6]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(softmax, inputs), strict=True):
            np.testing.assert_allclose(y, references.softmax(x), rtol=1e-5)


def test_timing_runs_on_copies(device: str) -> None:
    x = ramp(70)
    assert tilec.load(SAMPLES, device=device).scale_in_place.time(x) > 0
    np.testing.assert_array_equal(x, ramp(70))


def test_a_source_that_changes_while_loaded(tmp_path: Path) -> None:
    path = Path(shutil.copy(ADD, tmp_path))
    add = tilec.load(path, device="interp").add
    add(ramp(3), ramp(3))
    path.write_text(ADD.read_text().replace(") + tl.load", ") - tl.load"))
    halves = ramp(3).astype(np.float16)
    with pytest.raises(tilec.Error, match="has changed since it was loaded"):
        add(halves, halves)
    assert not tilec.load(path, device="interp").add(halves, halves).any()


def test_the_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    cache = tmp_path / "cache"
    monkeypatch.setenv("TILEC_CACHE", str(cache))
    (tmp_path / "a.tile").write_text(
        "from amount import AMOUNT\n@triton.jit\ndef bump(x):\n    tl.store(x, tl.load(x) + AMOUNT)\n"
    )

    def bump(amount: int) -> dict[Path, int]:
        (tmp_path / "amount.py").write_text(f"AMOUNT = tl.constexpr({amount})\n")
        x = np.zeros(1, np.int32)
        tilec.load(tmp_path / "a.tile").bump[1](x)
        assert x[0] == amount
        return {path: path.stat().st_ino for path in cache.glob("*/*")}

    first = bump(5)
    assert len(first) == 1
    assert cache.stat().st_mode & 0o077 == 0
    assert bump(5) == first
    assert bump(6) != first

    (path,) = first
    whole = path.read_bytes()
    for damaged in (b"", whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1])):
        path.write_bytes(damaged)
        bump(5)
        assert path.read_bytes() == whole
    monkeypatch.setenv("TILEC_CACHE", str(tmp_path / "a.tile" / "not a folder"))
    bump(7)
