"""Each rewrite of docs/retiling.md happens where it should, is refused where it must be, and keeps the results."""

import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from tests.conftest import DEFAULT_DEVICES, Command
from tests.fuzz.campaign import REWRITES

SAMPLES = Path(__file__).with_name("retiling.tile")
WORKLOADS = Path(__file__).parents[2] / "bench" / "workloads"
MAPPED = "interp:cuda:sm_90a:mapped"
OFF = dict.fromkeys(("split", "grow", "narrow", "repack", "pack", "chunk", "slice", "tail", "merge"), 1)


@dataclass
class Plan:
    """The variants of a call, as text."""

    kernels: list[str]

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, kernel)) for kernel in self.kernels)

    @property
    def splits(self) -> bool:
        return self.count(r"rem .* small=1") > 0 and any(" = for " not in kernel for kernel in self.kernels)


COSTLY_ON_A_GPU = pytest.mark.costly(on=["gpu"])

type Compare = Callable[..., Plan]


@pytest.fixture(
    params=[MAPPED, pytest.param("cpu", marks=pytest.mark.long), pytest.param("gpu", marks=pytest.mark.long)]
)
def where(request: pytest.FixtureRequest) -> str:
    """The interpreter, the CPU, and the last of --devices; by default Vulkan, whose software driver is the quicker."""
    devices = str(request.config.getoption("--devices"))
    gpu = "vulkan" if devices == DEFAULT_DEVICES else devices.split(",")[-1]
    return gpu if request.param == "gpu" else str(request.param)


@pytest.fixture
def compare(command: Command, tmp_path: Path, where: str) -> Compare:
    """Runs a call with these knobs and all other rewrites off, and holds it to what the source means."""

    def run(name: str, knobs: dict[str, int], grid: str = "", tolerance: float = 0, **arguments: Any) -> Plan:
        workload = WORKLOADS / f"{name}.tile"
        words = [workload if workload.exists() else SAMPLES, name, *(["--grid", grid] if grid else [])]
        for key, value in arguments.items():
            if isinstance(value, np.ndarray):
                np.save(tmp_path / f"{key}.npy", value)
            words.append(f"{key}={key}.npy" if isinstance(value, np.ndarray) else f"{key}={value!r}")
        meant = command("run", *words, "--device", "interp", "--save", "meant")
        forced = [word for key, value in (OFF | knobs).items() for word in ("--knob", f"{key}={value}")]
        done = command(
            "run", *words, *forced, "--device", where, "--save", "got", "--verify-ir", "--print-after", "plan"
        )
        assert meant.returncode == 0, meant.stderr
        assert done.returncode == 0, done.stderr[-2000:]
        for file in (tmp_path / "meant").iterdir():
            np.testing.assert_allclose(np.load(tmp_path / "got" / file.name), np.load(file), tolerance, tolerance)
        return Plan([text for text in done.stderr.split("# after plan\n") if text.startswith("function tile")])

    return run


def integers(*shape: int, dtype: type = np.float16) -> np.ndarray:
    """Small enough that sums of their products are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def normal(*shape: int, dtype: type = np.float16) -> np.ndarray:
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def banded(compare: Compare, knobs: dict[str, int], m: int, n: int, k: int, extra: int = 0) -> Plan:
    grid = f"cdiv(m, BM) * cdiv(n, BN) - {extra}"
    arrays = {"a": integers(m, k), "b": integers(k, n), "c": np.zeros((m, n), np.float32), "bias": integers(n)}
    return compare("banded", knobs, grid, **arrays, m=m, n=n, k=k, BM=32, BN=32, BK=16)


def batched(compare: Compare, knobs: dict[str, int], m: int, n: int, k: int, **more: Any) -> Plan:
    arrays = {"a": integers(2, m, k), "b": integers(2, n, k), "c": integers(2, m, n, dtype=np.float32)}
    grid = more.pop("grid", "cdiv(m, BM), cdiv(n, BN), 2")
    return compare("batched", knobs, grid, **arrays, m=m, n=n, k=k, BM=32, BN=32, BK=16, **more)


@pytest.mark.parametrize(("parts", "k"), [(2, 100), (5, 100), (9, 40)])
def test_a_split_product_runs_its_epilogue_once(compare: Compare, parts: int, k: int) -> None:
    assert banded(compare, {"split": parts}, 40, 33, k).splits
    assert batched(compare, {"split": parts}, 40, 33, k).splits


def test_only_the_last_programs_are_split(compare: Compare) -> None:
    for plan in (
        banded(compare, {"tail": 2, "split": 2}, 70, 65, 48),
        batched(compare, {"tail": 2, "split": 2}, 70, 33, 48),
    ):
        assert plan.splits
        assert plan.count(" = dot ") >= 2  # whole, and in parts


@pytest.mark.parametrize(("shift", "sums", "slices"), [(0, False, True), (1, False, False), (0, True, False)])
def test_a_row_is_sliced_if_its_parts_are_independent(compare: Compare, shift: int, sums: bool, slices: bool) -> None:
    plan = compare(
        "in_place", {"slice": 4}, "3", x=integers(3, 500, dtype=np.float32), cols=500, SHIFT=shift, SUMS=sums
    )
    assert plan.count(r"f32\[128\] = load") == slices


@pytest.mark.parametrize(
    ("how", "step", "slices"),
    [("stride", 1, True), ("stride", 0, False), ("wrap", 300, False), ("loop", 512, True), ("loop", 100, False)],
)
def test_slices_never_share_a_place(compare: Compare, how: str, step: int, slices: bool) -> None:
    arrays = {"x": integers(3, 512, dtype=np.float32), "out": np.zeros(3 * 512, np.float32)}
    plan = compare("revisits", {"slice": 4}, "1", **arrays, step=step, count=3, HOW=how)
    assert plan.count(r"f32\[128\] = load") == slices


@pytest.mark.parametrize("step", [0, 2])
def test_chunks_never_share_a_place(compare: Compare, step: int) -> None:
    plan = compare("add_total", {"chunk": 2}, "1", x=np.ones(6000, np.float32), step=step, cols=3000)
    assert plan.count(" = for ") == (step > 0)


@pytest.mark.parametrize(("how", "loops"), [("plain", 1), ("scaled", 0), ("squeezed", 0), ("copied", 0)])
def test_chunks_follow_from_the_row_alone(compare: Compare, how: str, loops: int) -> None:
    x, other = integers(2, 3001, dtype=np.float32)
    plan = compare("double_row", {"chunk": 2}, "1", x=x, other=other, total=np.zeros(1), cols=3000, HOW=how)
    assert plan.count(" = for ") == loops


@pytest.mark.parametrize("knob", [{"split": 4}, {"grow": 9}])
@pytest.mark.parametrize("pitch", [0, 64])
def test_a_result_whose_rows_overlap_is_not_cut(compare: Compare, knob: dict[str, int], pitch: int) -> None:
    plan = compare("square", knob, a=np.ones((64, 128), np.float16), pitch=pitch)
    assert (plan.count(r"rem .* small=1" if "split" in knob else r"f32\[32,32\] = dot") > 0) == (pitch > 0)


@pytest.mark.parametrize(
    ("how", "splits"),
    [
        *((how, True) for how in ("sum", "first", "least")),
        *((how, False) for how in ("last", "decay", "prefix", "guarded", "stores")),
    ],
)
def test_only_loops_with_a_merge_rule_are_split(compare: Compare, how: str, splits: bool) -> None:
    arrays = {"x": integers(11, 40, dtype=np.float32), "out": np.ones(42, np.float32)}
    assert compare("columns", {"split": 4}, "2, 2", **arrays, rows=11, cols=40, HOW=how).splits == splits


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("cols", [0, 500])
def test_a_split_softmax_survives_parts_that_are_all_masked(compare: Compare, guard: bool, cols: int) -> None:
    x = normal(5, 500, dtype=np.float32) * 30
    x[1, 64:] = -np.inf
    x[2, 100:400] = -np.inf
    x[3] = np.finfo(np.float32).min
    x[4, 0 if guard else 1 :] = -np.inf
    assert compare("log_sum", {"split": 3}, "5", 1e-5, x=x, out=np.zeros(10, np.float32), cols=cols, GUARD=guard).splits


@pytest.mark.parametrize("selects", [False, True])
def test_a_softmax_is_not_split_if_a_masked_part_could_overflow(compare: Compare, selects: bool) -> None:
    arrays = {"x": normal(256, dtype=np.float32), "out": np.zeros(1, np.float32)}
    assert (
        compare("masked_sum", {"split": 2}, "1", 1e-5, **arrays, cols=256, live=70, SELECTS=selects).splits == selects
    )


@pytest.mark.parametrize(("queries", "keys", "causal"), [(1, 300, False), (150, 150, True)])
def test_attention_is_split_with_its_ragged_end(compare: Compare, queries: int, keys: int, causal: bool) -> None:
    q, k, v = normal(1, 2, queries, 64), normal(1, 2, keys, 64) * 2, normal(2, 1, keys, 64).reshape(1, 2, keys, 64)
    plan = compare("attention", {"split": 3, "narrow": 2}, tolerance=3e-3, q=q, k=k, v=v, causal=causal)
    assert plan.splits
    assert plan.count(" = dot ") == 1


@pytest.mark.parametrize(
    ("knob", "tile"),
    [(2, "64,32"), (3, "32,64"), (4, "64,64"), (5, "48,32"), (6, "64,128"), (7, "32,16"), (8, "16,32"), (9, "16,16")],
)
def test_tiles_change_size_in_bands_and_in_plain_grids(compare: Compare, knob: int, tile: str) -> None:
    """Tiles are cut only if the arguments are known not to overlap."""
    plan = batched(compare, {"grow": knob}, 70, 90, 32)
    assert len(plan.kernels) - plan.count(rf"f32\[{tile}\] = dot") == (knob in (5, 7, 8, 9))
    a, b, bias = integers(290, 24), integers(24, 70), integers(70)
    assert compare("biased", {"grow": knob}, a=a, b=b, bias=bias).count(rf"f32\[{tile}\] = dot")


def test_tiles_keep_their_size_where_programs_can_be_told_apart(compare: Compare) -> None:
    same = r"f32\[32,32\] = dot"
    assert batched(compare, {"grow": 2}, 70, 40, 32, SHIFT=1).count(same)
    assert batched(compare, {"grow": 2}, 128, 40, 32, grid="3, 2, 2").count(same)
    assert banded(compare, {"grow": 2}, 128, 64, 16, extra=1).count(same)


def test_operands_are_repacked(compare: Compare) -> None:
    assert banded(compare, {"repack": 2}, 45, 37, 51).count('"repack"') == 1
    assert batched(compare, {"repack": 2}, 45, 37, 51).count('"repack"') == 1
    a, b = integers(70, 45, dtype=np.float32), np.asfortranarray(integers(45, 67, dtype=np.float32))
    assert compare("matmul", {"repack": 2}, a=np.asfortranarray(a), b=b).count('"repack"')


def test_launches_of_one_size_share_their_workspace(compare: Compare, command: Command) -> None:
    compare("power", {"repack": 2, "split": 2}, a=integers(19, 19, dtype=np.float32), bias=integers(19), times=3)
    words = ["a=a.npy", "bias=bias.npy", "times=10", "--knob", "repack=2", "--knob", "split=2", "--device", MAPPED]
    done = command("run", SAMPLES, "power", *words, "--print-after", "plan")
    assert 10 < done.stderr.count(" = allocate ") < 20


@pytest.mark.parametrize("channels", [7, 70])
def test_gathered_rows_are_repacked(compare: Compare, channels: int) -> None:
    x, w = integers(2, 9, 11, channels), integers(20, 3, 3, channels)
    plan = compare("conv2d", {"repack": 2}, x=x, w=w, step=2, pad=1)
    assert plan.count('"repack"') == 1


def test_a_repacking_copy_stays_inside_its_argument(compare: Compare) -> None:
    arrays = {"a": integers(32, 17), "b": integers(16, 16), "c": np.zeros((32, 16), np.float32)}
    assert compare("corner", {"repack": 2}, "2", **arrays, claimed=1000, k=17).count('"repack"')


@pytest.mark.parametrize(("channels", "side", "k"), [(3, 3, 32), (3, 7, 32), (8, 3, 64), (11, 5, 64)])
def test_a_convolution_over_few_channels_is_packed(compare: Compare, channels: int, side: int, k: int) -> None:
    x, w = integers(2, 9, 11, channels), integers(20, side, side, channels)
    assert compare("conv2d", {"pack": 2}, x=x, w=w, step=2, pad=side // 2).count(rf"f16\[\d+,{k}\] = load")


def test_packed_weights_of_one_channel_may_be_a_box(compare: Compare) -> None:
    arrays = {"x": integers(72), "w": integers(9, 64), "y": np.zeros((64, 64), np.float32)}
    assert compare("taps", {"pack": 2}, "1", **arrays, count=9, channels=1).count(r"f16\[32,64\] = load")


def row(compare: Compare, knobs: dict[str, int], how: str, cols: int, block: int, **more: Any) -> Plan:
    x = integers(3, cols, dtype=np.float32)
    if how == "softmax":
        x[1, : cols - 5] = x[2] = -np.inf
    return compare("row", knobs, "3", 1e-5, x=x, y=np.zeros_like(x), cols=cols, BLOCK=block, HOW=how, **more)


@pytest.mark.parametrize(("how", "narrows"), [("softmax", True), ("padded", True), ("counted", False), ("scan", False)])
def test_rows_are_narrowed_if_their_padding_is_known(compare: Compare, how: str, narrows: bool) -> None:
    assert bool(row(compare, {"narrow": 2}, how, 72, 256).count(r"f32\[96\] = load")) == narrows


def test_a_product_is_narrowed_along_each_axis(compare: Compare) -> None:
    assert banded(compare, {"narrow": 2}, 5, 9, 70).count(r"f32\[16,16\] = dot")


@pytest.mark.parametrize(("how", "loops"), [("softmax", 2), ("padded", 3), ("counted", 0), ("scan", 0)])
@pytest.mark.parametrize("cols", [4099, 8192])
def test_wide_rows_are_walked_in_chunks(compare: Compare, how: str, loops: int, cols: int) -> None:
    plan = row(compare, {"chunk": 2}, how, cols, 8192, IN_PLACE=True)
    assert len(re.findall(r"\bfor %", plan.kernels[0])) == loops


def test_the_cost_model_rewrites_only_awkward_sizes(command: Command) -> None:
    def variants(m: int, n: int, k: int) -> Plan:
        shapes = [f"a=zeros:fp16:{m}x{k}", f"b=zeros:fp16:{k}x{n}"]
        done = command("run", WORKLOADS / "matmul.tile", "matmul", *shapes, "--device", MAPPED, "--print-after", "plan")
        assert done.returncode == 0, done.stderr
        return Plan([text for text in done.stderr.split("# after plan\n") if text.startswith("function tile")])

    assert len(variants(64, 64, 64).kernels) == 1
    assert len(variants(3, 65, 33).kernels) == 1
    assert variants(16, 32, 16384).splits


def test_a_product_runs_in_bands(compare: Compare, where: str) -> None:
    plan = batched(compare, {"band": 2}, 130, 70, 32)
    # A CPU has a second variant, for arguments that overlap.
    assert plan.count("program_count axis=1") == len(plan.kernels) == (2 if where == "cpu" else 1)
    assert batched(compare, {"band": 2}, 130, 30, 32).count("program_count axis=1") == 0


@pytest.mark.wide
def test_a_bundle_adds_few_variants_for_its_rewrites(command: Command, tmp_path: Path) -> None:
    def variants(knobs: dict[str, int]) -> int:
        forced = [word for key, value in knobs.items() for word in ("--knob", f"{key}={value}")]
        done = command(WORKLOADS / "matmul.tile", "-t", MAPPED, "-o", "m.tilebin", "--json", *forced)
        assert done.returncode == 0, done.stderr
        return int(json.loads(done.stdout)["variants"])

    plain = variants(OFF)
    assert plain < variants({}) < 2 * plain
    for m, n, k in ((16, 32, 4096), (3, 5, 4099)):  # split; repacked
        a, b = integers(m, k), integers(k, n)
        np.save(tmp_path / "a.npy", a)
        np.save(tmp_path / "b.npy", b)
        done = command("run", "m.tilebin", "matmul", "a=a.npy", "b=b.npy", "--device", MAPPED, "--save", "got")
        assert done.returncode == 0, done.stderr
        np.testing.assert_array_equal(np.load(tmp_path / "got" / "result0.npy"), a.astype(np.float32) @ b)


@pytest.mark.long
@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(n, marks=COSTLY_ON_A_GPU) for n in range(6, 25))])
def test_rewrites_combine_at_random_sizes(compare: Compare, seed: int) -> None:
    chance = random.Random(seed)
    knobs = {name: chance.choice((0, 1, *on)) for name, on in REWRITES.items()}
    m, n, k = (int(200 ** chance.random()) for _ in range(3))
    compare("biased", knobs, a=integers(m, k), b=integers(k, n), bias=integers(n))
    batched(compare, knobs, m, n, k)
    compare("matmul", knobs, a=np.asfortranarray(integers(m, k)), b=integers(k, n))
    side, channels = chance.choice((1, 3)), k % 40 + 1
    compare("conv2d", knobs, x=integers(2, 5, 7, channels), w=integers(n, side, side, channels), pad=side // 2)
    compare("attention", knobs, tolerance=3e-3, q=normal(1, 2, m, 64), k=normal(1, 2, n, 64), v=normal(1, 2, n, 64))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("splat=2", "there is no knob 'splat'; the knobs are warps, "),
        ("pack=3", "'pack' takes a number from 0 to 2, not '3'"),
    ],
)
def test_a_wrong_knob_is_refused(command: Command, setting: str, message: str) -> None:
    done = command(WORKLOADS / "add.tile", "--knob", setting)
    assert done.returncode == 2
    assert message in done.stderr
