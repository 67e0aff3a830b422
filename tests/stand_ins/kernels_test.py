"""tilec.jit, heuristics and autotune, on numpy's arrays."""

import collections
import copy
import gc
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tilec
import tilec.language as tl
from tests.conftest import Command
from tests.stand_ins.conftest import Define

SCALE = """
    @tilec.jit
    def scale(x, y, n, stride=1, factor=2.0, BLOCK: tl.constexpr = 8):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + at, tl.load(x + at * stride, at < n) * factor, at < n)
"""
MARK = """
    @tilec.autotune([tilec.Config({"BLOCK": size}, pre_hook=lambda named: named["y"].fill(0))
                     for size in (4, 4096, 16)], key=["n"], prune_configs_by={"early_config_prune": PRUNE})
    @tilec.heuristics({"TWICE": lambda named: 2 * named["BLOCK"]})
    @tilec.jit
    def mark(y, n, BLOCK: tl.constexpr, TWICE: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + at, tl.load(y + at, at < n) + TWICE, at < n)
"""


def written(kernel: Any, *args: Any, **kwargs: Any) -> list[float]:
    """What one program leaves in its first argument."""
    y = np.zeros(4)
    kernel[(1,)](y, *args, **kwargs)
    return list(y)


def marked(kernel: Any, n: int) -> set[int]:
    y = np.full(n, 7, np.int32)
    kernel[lambda meta: (tilec.cdiv(n, meta["BLOCK"]),)](y, n)
    return set(y)


def test_the_arrays_choose_the_device(define: Define, device: str) -> None:
    x = np.arange(20, dtype=np.float32)
    y = tilec.array(np.zeros_like(x), device)
    define(SCALE).scale[lambda meta: (tilec.cdiv(meta["n"], meta["BLOCK"]),)](tilec.array(x, device), y, 20)
    assert np.array_equal(y.numpy(), 2 * x)


def test_launches_are_counted_and_compiled_once(
    define: Define, monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    folder = tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr("tilec._folders._root", lambda _: tmp_path / "temporary")
    scale, before = define(SCALE).scale, tilec.launches["scale"]
    for n, dtype in ((5, np.float32), (30, np.float32), (17, np.int32), (0, np.float32)):
        x, y = np.arange(3 * n).astype(dtype)[::3], np.zeros(n, dtype)
        scale[(tilec.cdiv(n, 8),)](x, y, n, stride=3, factor=3)
        assert np.array_equal(y, 3 * x)
    scale.warmup(x, y, 1, grid=(1,))
    assert tilec.launches["scale"] == before + 4
    assert len(list(folder.iterdir())) == 1
    del scale
    gc.collect()
    assert not list(folder.iterdir())


def test_threads_share_a_kernel(define: Define) -> None:
    scale = define(SCALE).scale

    def run(block: int) -> list[float]:
        y = np.zeros(4)
        scale[(2,)](np.ones(4), y, 4, factor=block, BLOCK=block)
        return list(y)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, [2, 4] * 4)) == [[2] * 4, [4] * 4] * 4


def test_globals_are_what_python_resolved(define: Define) -> None:
    user = define("""
        import enum, math, random, types
        from tilec.language import sqrt
        DRAWN = tl.constexpr(random.randrange(1000))
        class Mode(enum.Enum):
            ADD, MULTIPLY = 1, 2
        def make(offset, default):
            @tilec.jit
            def sqrt_plus(x, extra=default): return sqrt(x) + offset + extra
            return sqrt_plus
        helpers = types.SimpleNamespace(first=make(10, 100), second=make(20, 200), unused=object())
        @tilec.jit
        def kernel(y, MODE: "tl.constexpr", FINISH: tl.constexpr):
            tl.store(y, DRAWN)
            tl.store(y + 1, helpers.first(4.0) + helpers.second(9.0))
            tl.store(y + 2, math.floor(math.pi) if MODE == Mode.ADD else Mode.MULTIPLY.value)
            tl.store(y + 3, FINISH(16.0))
    """)
    assert written(user.kernel, user.Mode.ADD, tl.sqrt) == [user.DRAWN.value, 335, 3, 4]
    user.DRAWN, user.helpers.first = -1, user.helpers.second
    assert written(user.kernel, user.Mode.ADD, tl.sqrt) == [-1, 445, 3, 4]
    assert written(user.kernel, user.Mode.MULTIPLY, user.helpers.first)[2:] == [2, 224]


def test_equal_constexprs_that_differ_in_meaning(define: Define) -> None:
    user = define("""
        @tilec.jit
        def kernel(y, VALUE: tl.constexpr):
            value = VALUE
            tl.store(y, value.dtype.primitive_bitwidth + value.dtype.is_floating())
            tl.store(y + 1, 1.0 / value.to(tl.float32))
    """)
    found = [written(user.kernel, value)[:2] for value in (1, True, 1.0, 0.0, -0.0, float("-inf"))]
    assert found == [[32, 1], [1, 1], [33, 1], [33, np.inf], [33, -np.inf], [33, 0]]


@pytest.mark.parametrize("text", ["0.0", "-0.0", "nan", "1.5"])
def test_a_float_constexpr_is_handed_over_once(define: Define, monkeypatch: pytest.MonkeyPatch, text: str) -> None:
    user = define("""
        @tilec.jit
        def kernel(y, VALUE: tl.constexpr):
            tl.store(y, VALUE)
    """)
    first = written(user.kernel, float(text))
    monkeypatch.delattr(type(user.kernel), "_prepare")
    np.testing.assert_array_equal(written(user.kernel, float(text)), first)


def test_structured_arguments(define: Define) -> None:
    user = define("""
        @tilec.jit
        def kernel(y, pair, absent, wide, TEXT: tl.constexpr, DTYPE: tl.constexpr):
            tl.store(y, tl.load(pair.data + pair.places[1]))
            tl.store(y + 1, 1 if absent is None else absent)
            tl.store(y + 2, wide >> 60)
            tl.store(y + 3, tl.full((), 300 + len(TEXT), tl.int32).to(DTYPE))
    """)
    pair = collections.namedtuple("pair", "data places")
    x = np.arange(5.0)
    assert written(user.kernel, pair(x, (0, 3)), None, 2**61, "'\n\\", tl.int8) == [3, 1, 2, 47]
    assert written(user.kernel, pair(x, (0, 4)), np.int64(5), 2**63, "", np.dtype("int32")) == [4, 5, 8, 300]


def test_a_copied_kernel_makes_a_named_tuple(define: Define) -> None:
    user = define("""
        import collections
        Pair = collections.namedtuple("Pair", "first second", defaults=[5])
        @tilec.jit
        def kernel(y):
            tl.store(y, Pair(1).first + Pair(2).second)
    """)
    assert written(user.kernel)[0] == written(copy.deepcopy(user.kernel))[0] == 6


def test_errors_are_at_the_users_lines(define: Define, tmp_path: Path) -> None:
    user = define("""
        TABLE = object()
        def make():
            @tilec.jit
            def helper(x):
                return x + TABLE
            return helper
        helper = make()
        @tilec.jit
        def kernel(y, WRONG: tl.constexpr):
            tl.store(y, helper(1) if WRONG else tl.nothing(1))
    """)
    path = tmp_path / "user.py"
    with pytest.raises(tilec.Error) as raised:
        written(user.kernel, True)
    message = str(raised.value)
    assert message.startswith(f"{path}:6:20: error: ")
    assert "\n        return x + TABLE\n                   ^" in message
    assert "note: 'TABLE' was left out: kernels have no constants of type object" in message
    assert "launch.py" not in message
    user.TABLE = 4
    assert written(user.kernel, True)[0] == 5
    with pytest.raises(tilec.Error, match=rf"^{path}:11:\d+: error: .*nothing"):
        written(user.kernel, False)
    with pytest.raises(tilec.Error, match=rf"^{path}:10: error: kernel has no parameter 'BLOCK'$"):
        written(user.kernel, False, BLOCK=1)


def test_wrong_launches(define: Define) -> None:
    scale, x = define(SCALE).scale, np.ones(4)
    with pytest.raises(TypeError, match="scale: missing a required argument: 'n'"):
        scale[(1,)](x, x)
    with pytest.raises(TypeError, match="scale: multiple values for argument 'x'"):
        scale[(1,)](x, x, 4, x=x)
    with pytest.raises(TypeError, match=r"a grid is a tuple of one to three integers, not \(1.5,\)"):
        scale[(1.5,)](x, x, 4)
    with pytest.raises(TypeError, match="scale cannot take 'BLOCK': kernels have no constants of type ndarray"):
        scale[(1,)](x, x, 4, BLOCK=x)
    with pytest.raises(tilec.Error, match="a grid's size is from 0"):
        scale[(-1,)](x, x, 4)
    with pytest.raises(tilec.Error, match=r"launch it with scale\[grid\]"):
        scale(x, x, 4)
    with pytest.raises(tilec.Error, match="cannot find the source of <lambda>"):
        tilec.jit(lambda y: None)[(1,)](x)
    with pytest.raises(TypeError, match=r"put @tilec\.jit below this decorator"):
        tilec.heuristics({})(print)


def test_the_source_is_that_of_the_definition(define: Define, tmp_path: Path) -> None:
    scale, y = define(SCALE).scale, np.zeros(4)
    (tmp_path / "user.py").unlink()
    scale[(1,)](np.ones(4), y, 4)
    assert list(y) == [2] * 4


def test_the_cost_model_chooses_among_pruned_configs(define: Define) -> None:
    prune = "lambda configs, named, **more: [one for one in configs if one.kwargs['BLOCK'] <= named['n']]"
    mark = define(MARK.replace("PRUNE", prune)).mark
    assert (marked(mark, 5000), marked(mark, 100), marked(mark, 5)) == ({8192}, {32}, {8})
    assert mark.best_config.kwargs == {"BLOCK": 4}
    with pytest.raises(ValueError, match="mark is given 'BLOCK', which its configs set"):
        mark[(1,)](np.zeros(9), 9, BLOCK=4)
    with pytest.raises(tilec.Error, match="early_config_prune leaves mark no config"):
        marked(mark, 1)


@pytest.mark.parametrize("knobs", [{}, {"warps": 2}])
def test_a_stored_winner_serves_its_key(define: Define, tmp_path: Path, knobs: dict[str, int]) -> None:
    winner = {"target": tilec.device("cpu").target, "kernel": "mark", "key": {"n": 100}, "knobs": knobs}
    winner["config"] = {"BLOCK": 16, "num_warps": 8, "num_stages": 3}
    (tmp_path / "user.tuned.json").write_text(json.dumps({"version": 1, "winners": [winner]}))
    mark = define(MARK.replace("PRUNE", "None")).mark
    assert (marked(mark, 100), marked(mark, 101), marked(mark, 5000)) == ({32}, {32}, {8192})


def test_the_command_tunes_for_the_stand_ins(define: Define, command: Command) -> None:
    """Only the named config gives the reference's result, and the cost model would take the other."""
    user = define("""
        SHIFT = tl.constexpr(1)

        @tilec.jit
        def shifted(value):
            return value + SHIFT

        @tilec.autotune([tilec.Config({"BLOCK": size}) for size in (8, 4096)], key=["n"])
        @tilec.jit
        def fill(y, n, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(y + at, shifted(BLOCK), at < n)
    """)
    arguments = (
        "y=zeros:i32:100",
        "n=100",
        "BLOCK=8",
        "--grid",
        "cdiv(n, BLOCK)",
        "--knobs",
        "none",
        "--device",
        "cpu",
    )
    result = command("tune", "user.py", "fill", *arguments)
    assert result.returncode == 0, result.stderr
    assert (marked(user.fill, 100), marked(user.fill, 1000)) == ({9}, {4097})


def test_the_language_outside_kernels() -> None:
    assert (str(tl.int8), tl.bfloat16.primitive_bitwidth, tl.float16.is_floating()) == ("int8", 16, True)
    assert tl.core.float32 == tl.dtype("fp32") != tl.float16
    size: Any = tl.constexpr(6)
    assert ((2 * size + 1).value, [0, 1, 2, 3, 4, 5, 6][size], size > 5) == (13, 6, True)
    assert hasattr(tl.extra.libdevice, "tanh")
    assert not hasattr(tl, "nothing")
    with pytest.raises(tilec.Error, match=r"tl\.load can be called only in a kernel"):
        tl.load(0)


def test_a_change_inside_a_global_is_seen(define: Define) -> None:
    user = define("""
        TABLE = tl.constexpr(([1, 2], {"a": 3}))
        @tilec.jit
        def kernel(y, DTYPE: tl.constexpr):
            tl.store(y, tl.cast(TABLE[0][1] * TABLE[1]["a"], DTYPE))
    """)
    y, results = np.zeros(1), []
    for holder, key, value in ((0, 0, 1), (0, 1, 5), (1, "a", 100)):
        user.TABLE[holder][key] = value
        user.kernel[(1,)](y, user.tl.float8e4b8)
        results.append(y[0])
    assert results == [6, 15, 240]


def test_a_launch_returns_what_can_be_launched_again(define: Define) -> None:
    user = define("""
        @tilec.jit
        def kernel(y, STEP: tl.constexpr):
            tl.atomic_add(y, STEP)
    """)
    y = np.zeros(1, np.int32)
    warmed = user.kernel.warmup(y, STEP=1, num_warps=8, grid=(1,))
    warmed._init_handles()
    assert (warmed.name, warmed.metadata.num_warps, y[0]) == ("kernel", 8, 0)
    warmed[(min(65536 // (warmed.n_regs * 32 * 8), 32768 // warmed.metadata.shared), 1, 1)](y)
    user.kernel[(1,)](y, 10)[(1,)](y, 100)
    assert y[0] == 118
