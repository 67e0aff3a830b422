"""tilec tune, and what later commands do with its results."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tilec
from tests.conftest import Command
from tests.end_to_end import SAMPLES, SOFTMAX

I32 = 3  # a key ends with the tile_dtype of each tensor


@pytest.fixture(autouse=True)
def _sources(tmp_path: Path) -> None:
    shutil.copy(SAMPLES, tmp_path)
    shutil.copy(SOFTMAX, tmp_path)


def tune(command: Command, words: str) -> Any:
    done = command("tune", *words.split(), "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def stored(path: Path) -> Any:
    contents = json.loads(path.read_text())
    assert contents["version"] == 1
    return contents["winners"]


def test_the_fastest_is_stored(command: Command, tmp_path: Path, device: str) -> None:
    report = tune(command, f"samples.tile scale_in_place x=randn:fp32:300 --sweep BLOCK=32,128 --device {device}")
    assert [(each["config"]["BLOCK"], each["ok"]) for each in report["candidates"]] == [(32, True), (128, True)]
    assert report["best"] == min(report["candidates"], key=lambda each: each["seconds"])["config"]
    (winner,) = stored(tmp_path / "samples.tuned.json")
    assert (winner["target"], winner["kernel"]) == (tilec.device(device).target, "affine_kernel")
    assert winner["config"] == report["best"]


def test_a_wrong_candidate_is_dropped_even_if_first(command: Command) -> None:
    report = tune(command, "samples.tile fixed_grid x=randn:fp32:300 --sweep BLOCK=16,3,64,32 --device cpu")
    assert report["best"]["BLOCK"] == 64
    assert [each["ok"] for each in report["candidates"]] == [False, False, True, False]
    assert "at element 80 where the reference has" in report["candidates"][0]["reason"]


def test_tuning_again_starts_afresh(command: Command, tmp_path: Path) -> None:
    for blocks in ([16], [32, 128]):
        report = tune(command, f"samples.tile scale_in_place x=ones:fp32:9 --sweep BLOCK={','.join(map(str, blocks))}")
        assert [each["config"]["BLOCK"] for each in report["candidates"]] == blocks
    assert [winner["config"] for winner in stored(tmp_path / "samples.tuned.json")] == [report["best"]]


def test_a_winner_that_overrides_the_launcher_holds_for_its_call_alone(command: Command, tmp_path: Path) -> None:
    assert tune(command, "samples.tile fixed_grid x=ones:fp32:9 --sweep BLOCK=16")["best"]["BLOCK"] == 16
    for count in (9, 300):
        assert (tilec.load(tmp_path / "samples.tile").fixed_grid(np.ones(count, np.float32)) == 3).all()


def test_with_no_right_candidate_nothing_is_stored(command: Command, tmp_path: Path) -> None:
    done = command("tune", "samples.tile", "fixed_grid", "x=randn:fp32:300", "--sweep", "BLOCK=16,32")
    assert done.returncode == 1
    assert "every config of affine_kernel was dropped" in done.stderr
    assert not (tmp_path / "samples.tuned.json").exists()


def test_a_bare_kernel_then_runs_with_its_winner(command: Command, tmp_path: Path) -> None:
    call = "samples.tile affine_kernel x_ptr=ones:fp32:99 bias_ptr=None y_ptr=zeros:fp32:99 n=99 scale=4.0"
    call += " --grid cdiv(n,BLOCK) --device cpu"
    assert tune(command, f"{call} --sweep affine_kernel.BLOCK=16,32")["best"]["BLOCK"] in (16, 32)
    for more in ([], ["BLOCK=64"]):
        done = command("run", *call.split(), *more, "--save", "out")
        assert done.returncode == 0, done.stderr
        assert (np.load(tmp_path / "out/y_ptr.npy") == 4).all()


def test_results_merge_by_target_kernel_and_key(command: Command, tmp_path: Path) -> None:
    calls = [(9, "interp"), (5, "interp"), (5, "cpu"), (9, "interp")]
    words = [f"softmax.tile softmax x=randn:fp32:2x{cols} --device {device} -o all.json" for cols, device in calls]
    with ThreadPoolExecutor(len(calls)) as pool:
        reports = list(pool.map(lambda each: tune(command, each), words))
    assert [each["config"]["num_warps"] for each in reports[0]["candidates"]] == [1, 4, 8, 16, 32]
    places = [(winner["target"].split(":")[0], winner["key"][0]) for winner in stored(tmp_path / "all.json")]
    assert places == [("cpu", 5), ("interp", 5), ("interp", 9)]


def test_later_compiles_use_the_winners(command: Command, tmp_path: Path) -> None:
    def write(path: str, blocks: dict[int, int]) -> None:
        place = {"target": tilec.device("interp").target, "kernel": "block_size_kernel"}
        winners = [place | {"key": [n, I32], "config": {"BLOCK": block}} for n, block in blocks.items()]
        (tmp_path / path).write_text(json.dumps({"version": 1, "winners": winners}))

    def block_for(n: int, *words: str) -> int:
        done = command("run", words[0], "block_size", f"x=zeros:i32:{n}", "-d", "interp", "--save", "out", *words[1:])
        assert done.returncode == 0, done.stderr
        return int(np.load(tmp_path / "out/x.npy")[0])

    write("samples.tuned.json", {5: 128, 7: 32, 9: 512})
    write("other.json", {5: 64})
    assert command("samples.tile", "--target", "interp").returncode == 0
    for file in ("samples.tile", "samples.tilebin"):
        assert [block_for(n, file) for n in (5, 7, 9)] == [128, 32, 512]
    assert block_for(5, "samples.tile", "--tuned", "other.json") == 64


def test_tuning_from_python(tmp_path: Path) -> None:
    softmax = tilec.load(tmp_path / "softmax.tile", tune=True, device="interp").softmax
    for cols in (3, 3, 6):
        np.testing.assert_allclose(softmax(np.ones((2, cols), np.float32)), 1 / cols, rtol=1e-6)
    first = stored(tmp_path / "softmax.tuned.json")
    assert [winner["key"][0] for winner in first] == [3, 6]
    tilec.load(tmp_path / "softmax.tile", tune=True, device="interp").softmax(np.ones((2, 3), np.float32))
    assert stored(tmp_path / "softmax.tuned.json") == first


NOISY = """
@triton.jit
def noisy(x, error, BLOCK: tl.constexpr):
    at = x + tl.arange(0, 2048)
    tl.store(at, tl.where(tl.arange(0, 2048) == 2000, tl.load(at) * (1 + error * BLOCK), tl.load(at)))
"""


@pytest.mark.parametrize(
    ("dtype", "rounding"), [("fp64", 1e-12), ("fp32", 1e-4), ("fp16", 2e-3), ("bf16", 1e-2), ("i32", 0.01)]
)
def test_rounding_is_allowed_and_no_more(command: Command, tmp_path: Path, dtype: str, rounding: float) -> None:
    (tmp_path / "noisy.tile").write_text(NOISY)
    report = tune(command, f"noisy.tile noisy x=ones:{dtype}:2048 error={rounding} --grid 1 --sweep BLOCK=0,1,1000000")
    assert [each["ok"] for each in report["candidates"]] == [True, True, False]
    assert "at element 2000" in report["candidates"][2]["reason"]
