"""What compiles, bundles and Python do with stored winners."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tilec
from tests.conftest import Command, native_environment
from tests.end_to_end import SAMPLES
from tests.end_to_end.tuning import CANDIDATES, configs, store, stored, tune

FIRST_RELEASE = Path(__file__).with_name("tuned_version_1")


@pytest.fixture(autouse=True)
def _sources(tmp_path: Path) -> None:
    for source in (SAMPLES, CANDIDATES):
        shutil.copy(source, tmp_path)


def winner(n: int, block: int, target: str = "interp", **more: Any) -> Any:
    """For the kernel that shows which config was compiled."""
    config = {"BLOCK": block, "num_warps": 4, "num_stages": 3}
    return {
        "target": tilec.device(target).target,
        "kernel": "block_size_kernel",
        "key": {"n": n},
        "config": config,
    } | more


def blocks(path: Path, *sizes: int, device: str = "interp", **options: Any) -> list[int]:
    block_size = tilec.load(path, device=device, **options).block_size
    arrays = [np.zeros(n, np.int32) for n in sizes]
    for x in arrays:
        block_size(x)
    return [int(x[0]) for x in arrays]


@pytest.mark.parametrize("device", ["interp", "cpu"])
def test_sizes_take_the_nearest_winner(command: Command, tmp_path: Path, device: str) -> None:
    (untuned,) = blocks(tmp_path / "samples.tile", 100_000, device=device)
    assert untuned == 128
    store(
        tmp_path / "samples.tuned.json", [winner(n, block, device) for n, block in ((64, 32), (1024, 64), (2048, 32))]
    )
    assert command("samples.tile", "--target", tilec.device(device).target, "-n", "block_size").returncode == 0
    for file in ("samples.tile", "samples.tilebin"):
        found = blocks(tmp_path / file, 64, 100, 800, 1024, 1800, 100_000, 1, device=device)
        assert found == [32, 32, 64, 64, 32, untuned, untuned]
    store(tmp_path / "other.json", [winner(64, 64, device)])
    assert blocks(tmp_path / "samples.tile", 64, device=device, tuned=tmp_path / "other.json") == [64]


def test_a_block_that_covered_a_size_serves_none_past_it(command: Command, tmp_path: Path) -> None:
    store(tmp_path / "samples.tuned.json", [winner(20, 32), winner(200, 64)])
    assert command("samples.tile", "--target", "interp", "-n", "block_size").returncode == 0
    for file in ("samples.tile", "samples.tilebin"):
        assert blocks(tmp_path / file, 10, 32, 33, 60, 400) == [32, 32, 128, 64, 64]


@pytest.mark.parametrize(("n", "knobs"), [(1000, "split=2 grow=3"), (800, "grow=3"), (1200, "")])
def test_what_a_neighbour_inherits(command: Command, tmp_path: Path, n: int, knobs: str) -> None:
    store(tmp_path / "samples.tuned.json", [winner(1000, 32, knobs={"warps": 2, "split": 2, "grow": 3})])
    done = command("run", "samples.tile", "block_size", f"x=zeros:i32:{n}", "-dinterp", "--print-after", "parse")
    assert re.findall('"(warps=.*?)"', done.stderr) == [f"warps=2 {knobs}".strip()]


def test_a_winner_keeps_the_tile_that_it_was_timed_with(command: Command, tmp_path: Path) -> None:
    (tmp_path / "square.tile").write_text("""
@triton.jit
def square(x, y, SIDE: tl.constexpr):
    at = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    tl.store(y + at, tl.dot(tl.load(x + at), tl.load(x + at)))
""")
    report = tune(command, "square.tile square x=ones:fp16:256 y=zeros:fp32:256 --grid 1 --sweep SIDE=16 -d cpu")
    assert report["results"][0]["winner"]["knobs"]["grow"] == 1


@pytest.mark.wide
def test_winners_that_agree_share_a_variant(command: Command, tmp_path: Path) -> None:
    def variants(winners: list[Any]) -> int:
        store(tmp_path / "samples.tuned.json", winners)
        return int(json.loads(command("samples.tile", "-t", "interp", "-n", "block_size", "--json").stdout)["variants"])

    assert variants([winner(n, 32) for n in range(1, 500)]) == variants([winner(1, 32)]) > variants([])


def test_a_winner_holds_only_where_it_was_won(tmp_path: Path) -> None:
    others = [
        winner(10, 32, types="fp32"),
        winner(1000, 32, "cpu"),
        winner(100_000, 512),  # which is none of the kernel's configs
    ]
    store(tmp_path / "samples.tuned.json", others)
    assert blocks(tmp_path / "samples.tile", 10, 1000, 100_000) == [128] * 3
    store(tmp_path / "samples.tuned.json", [winner(10, 32, device="another")])
    assert blocks(tmp_path / "samples.tile", 10) == [32]
    own = winner(12, 64, device=tilec.device("interp").model)
    store(tmp_path / "samples.tuned.json", [winner(10, 32, device="another"), own])
    assert blocks(tmp_path / "samples.tile", 10) == [64]


def test_a_swept_value_holds_for_its_call_and_launcher_alone(command: Command, tmp_path: Path) -> None:
    source = tmp_path / "samples.tile"
    report = tune(command, "samples.tile block_size x=zeros:i32:40 BLOCK=512 --sweep BLOCK=512 -d interp")
    assert report["results"][0]["winner"]["only"]
    assert blocks(source, 40, 41) == [512, 128]
    source.write_text(source.read_text().replace("block_size_kernel[(1,)]", "block_size_kernel[(2,)]"))
    assert blocks(source, 40) == [128]


def test_a_swept_value_depends_on_sizes_that_the_kernel_never_sees(command: Command, tmp_path: Path) -> None:
    (tmp_path / "rows.tile").write_text("""
@triton.jit
def mark(x, BLOCK: tl.constexpr):
    tl.store(x, BLOCK)

def block_size(x: "i32[...]"):
    mark[(1,)](x, BLOCK=4)
""")
    tune(command, "rows.tile block_size x=zeros:i32:40 BLOCK=8 --sweep BLOCK=8 -d interp")
    assert command("rows.tile", "--target", "interp").returncode == 0
    for file in ("rows.tile", "rows.tilebin"):
        assert blocks(tmp_path / file, 40, 41) == [8, 4]


def test_a_neighbour_that_the_kernel_refuses_is_passed_over(tmp_path: Path) -> None:
    source = tmp_path / "samples.tile"
    line = "    tl.store(x_ptr, BLOCK)"
    source.write_text(source.read_text().replace(line, f"    tl.static_assert(BLOCK > 32)\n{line}"))
    store(tmp_path / "samples.tuned.json", [winner(10, 32)])
    assert blocks(source, 11) == [128]


def test_a_bare_kernel_then_runs_with_its_winner(command: Command, tmp_path: Path) -> None:
    call = "samples.tile affine_kernel x_ptr=ones:fp32:{n} bias_ptr=None y_ptr=zeros:fp32:{n} n={n} scale=4.0"
    call += " --grid cdiv(n,BLOCK) --device interp"
    assert tune(command, f"{call} --size n=99 --sweep affine_kernel.BLOCK=16,32")["best"]["BLOCK"] in (16, 32)
    for n, more in ((99, []), (1000, ["BLOCK=64"])):
        done = command("run", *call.replace("{n}", str(n)).split(), *more, "--save", "out")
        assert done.returncode == 0, done.stderr
        assert (np.load(tmp_path / "out/y_ptr.npy") == 4).all()


ROW_SUMS = """
@triton.jit
def row_sum(x, out, n, A: tl.constexpr, B: tl.constexpr):
    at = tl.arange(0, A * B)
    tl.store(out, tl.sum(tl.load(x + at, mask=at < n, other=0)))

def launcher(x: "i32[n]", out: "i32[1]"):
    row_sum[(1,)](x, out, x.numel())
"""


@pytest.mark.parametrize("name", ["row_sum", "launcher"])
def test_a_kernel_that_needs_swept_values_refuses_other_calls(command: Command, tmp_path: Path, name: str) -> None:
    """Nothing but the kernel's author knows that A * B must cover the row."""
    (tmp_path / "sums.tile").write_text(ROW_SUMS)
    call = f"sums.tile {name} x=ones:i32:{{n}} out=zeros:i32:1 -d interp" + " n={n} --grid 1" * (name == "row_sum")
    sweep = ["--sweep", "A=4", "--sweep", "B=8"]
    assert command("tune", *call.split(), "--size", "n=30", *sweep).returncode == 0
    calls = [call]
    if name == "launcher":
        assert command("sums.tile", "-t", "interp").returncode == 0
        calls.append(call.replace(".tile", ".tilebin"))
    for words in calls:
        assert command("run", *words.format(n=30).split()).stdout.endswith("i32[1] 30\n")
        for n in (33, 5000):
            done = command("run", *words.format(n=n).split())
            assert done.returncode == 1
            assert "error: row_sum needs A, and a swept value holds only for the call that it was" in done.stderr


def test_a_file_of_the_first_release_opens(command: Command, tmp_path: Path) -> None:
    """Its winners must also stay fresh, so the hashes of meanings cannot change either. Never regenerate it."""
    shutil.copytree(FIRST_RELEASE, tmp_path, dirs_exist_ok=True)
    assert blocks(tmp_path / "marks.tile", 40, 50, 1000, 1001, 100_000) == [32, 32, 8, 16, 16]
    done = command("merge", "marks.tuned.json", "-o", "again.json")
    assert (done.returncode, stored(tmp_path / "again.json")) == (0, stored(tmp_path / "marks.tuned.json"))


@pytest.mark.parametrize(
    ("old", "new", "is_stale"),
    [
        ("    at = tl.program_id(0)", '    """Adds."""\n\n    # one block\n    at =  tl.program_id( 0 )', False),
        ("def risky(", "def daring(", False),
        ("+ step()", "- step()", True),
        ("return STEP", "return -STEP", True),
        ("STEP = 1", "STEP = 2", True),
    ],
)
def test_editing_the_kernel_makes_its_winners_stale(
    command: Command, tmp_path: Path, old: str, new: str, is_stale: bool
) -> None:
    source, call = tmp_path / "candidates.tile", "candidates.tile accumulate x=ones:fp32:9 -d interp"
    tune(command, f"{call} --knobs none")
    source.write_text(source.read_text().replace(old, new))
    warning = "tilec: warning: the tuning results of accumulate_kernel are stale, since it has changed; they are not "
    warning += "used until it is tuned again\n"
    done = command("candidates.tile", "--target", "interp", "--json")
    assert (done.stderr, len(json.loads(done.stdout)["untuned"])) == (warning * is_stale, is_stale)
    assert command("run", *call.split()).stderr == warning * is_stale
    assert len(tune(command, f"{call} --knobs none --missing")["results"]) == is_stale
    assert command("run", *call.split()).stderr == ""


def test_winners_whose_configs_have_left_the_list_are_stale(command: Command, tmp_path: Path) -> None:
    record = {"target": tilec.device("interp").target, "kernel": "accumulate_kernel"}
    record |= {"key": {"n": 9}, "config": {"BLOCK": 8}}
    store(tmp_path / "candidates.tuned.json", [record])
    done = command("candidates.tile", "--target", "interp", "--json")
    assert "accumulate_kernel are stale, since their configs have left its list" in done.stderr
    assert json.loads(done.stdout)["untuned"]


MARK = """
@triton.autotune([triton.Config({"BLOCK": 8})], key=[])
@triton.jit
def mark(x, BLOCK: tl.constexpr):
    tl.store(x, BLOCK)

def block_size(x: "i32[...]"):
    mark[(1,)](x)
"""


@pytest.mark.parametrize(
    ("old", "new", "options", "block"),
    [(": 8}", ": 4}", "--knobs none", 4), ("(1,)", "(2,)", "BLOCK=16 --sweep BLOCK=16", 16)],
)
def test_a_winner_that_no_longer_holds_is_missing(
    command: Command, tmp_path: Path, old: str, new: str, options: str, block: int
) -> None:
    words = f"mark.tile block_size x=zeros:i32:{{n}} --size n=40,41 {options} --missing -d interp"
    for text in (MARK, MARK.replace(old, new)):
        (tmp_path / "mark.tile").write_text(text)
        assert [len(tune(command, words)["results"]) for _ in range(2)] == [1, 0]
    assert blocks(tmp_path / "mark.tile", 40) == [block]


def test_a_size_for_which_pruning_leaves_no_config_fails_when_it_is_run(command: Command, tmp_path: Path) -> None:
    source = tmp_path / "candidates.tile"
    source.write_text(source.read_text().replace("def pruned(x):", 'def pruned(x: "fp32[n]"):'))
    done = command("candidates.tile", "-n", "pruned", "--target", "interp")
    assert done.returncode == 0, done.stderr
    for file in (source, tmp_path / "candidates.tilebin"):
        pruned = tilec.load(file, device="interp").pruned
        assert np.asarray(pruned(np.ones(20, np.float32))).tolist() == [20]
        with pytest.raises(tilec.Error, match="early_config_prune leaves pruned_kernel no config"):
            pruned(np.ones(15, np.float32))


def test_a_compile_names_its_untuned_targets(command: Command) -> None:
    tune(command, "candidates.tile accumulate x=ones:fp32:9 --knobs none -d interp")
    done = command("candidates.tile", "--target", "interp,vulkan:generic")
    assert done.stdout.startswith("untuned: vulkan:generic; ")


def test_merging_keeps_the_better_and_is_stable(command: Command, tmp_path: Path) -> None:
    slower = winner(8, 32, seconds=1.0, default_seconds=1.25)
    faster = winner(8, 64, seconds=2.0, default_seconds=4.0)
    store(tmp_path / "a.json", [winner(100, 32), slower])
    store(tmp_path / "b.json", [faster, winner(20, 32)])
    for order, output in (("ab", "1.json"), ("ba", "2.json")):
        assert command("merge", *(f"{name}.json" for name in order), "-o", output).returncode == 0
    assert stored(tmp_path / "1.json") == [faster, winner(20, 32), winner(100, 32)]
    assert (tmp_path / "1.json").read_text() == (tmp_path / "2.json").read_text()
    assert len((tmp_path / "1.json").read_text().splitlines()) == 5 + 3


def test_an_editor_may_save_the_file_in_its_own_way(tmp_path: Path) -> None:
    text = json.dumps({"version": 1, "winners": [winner(40, 32)]}, indent=2, sort_keys=True)
    (tmp_path / "samples.tuned.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert blocks(tmp_path / "samples.tile", 40) == [32]


def test_a_key_is_the_same_in_any_order_of_its_names(command: Command, tmp_path: Path) -> None:
    earlier = [winner(0, 32, key={"m": m, "n": 8}) for m in (1, 2, 3)]
    later = winner(0, 64, key={"n": 8, "m": 2})
    store(tmp_path / "all.json", earlier)
    store(tmp_path / "later.json", [later])
    assert command("merge", "later.json", "-o", "all.json").returncode == 0
    assert stored(tmp_path / "all.json") == [earlier[0], later, earlier[2]]


@pytest.mark.long(on=("vulkan", "level-zero", "cuda"))
def test_a_bundle_is_tuned_where_it_runs(command: Command, tmp_path: Path, device: str) -> None:
    def without_llvm(words: str) -> Any:
        line = ["tilec-lite", *words.split(), "--json"]
        return json.loads(subprocess.check_output(line, cwd=tmp_path, env=native_environment()))

    target, bundle = tilec.device(device).target, tmp_path / "samples.tilebin"
    assert command("samples.tile", "-n", "block_size", "--target", target, "--keep-candidates").returncode == 0
    (tmp_path / "samples.tile").unlink()
    assert blocks(bundle, 40, device=device) == [128]
    report = without_llvm(f"tune samples.tilebin block_size x=zeros:i32:40 BLOCK=32 -d {device}")
    assert [(each["config"]["BLOCK"], each["ok"]) for each in report["candidates"][:3]] == [
        (32, True), (64, False), (128, False),
    ]  # fmt: skip
    assert blocks(bundle, 40, 50, 4000, device=device) == [32, 32, 128]

    without_llvm("merge samples.tilebin samples.tuned.json -o one.tilebin")
    without_llvm(f"tune one.tilebin block_size x=zeros:i32:4000 BLOCK=64 -d {device} -o two.tilebin")
    assert blocks(tmp_path / "one.tilebin", 40, 4000, device=device) == [32, 128]
    assert blocks(tmp_path / "two.tilebin", 40, 4000, device=device) == [32, 64]


def test_winners_in_a_bundle_are_not_missing(command: Command, tmp_path: Path) -> None:
    def tuned(bundle: str, n: int, block: int, output: str) -> int:
        words = f"{bundle}.tilebin block_size x=zeros:i32:{n} BLOCK={block} -o {output}.tilebin --missing -d interp"
        return len(tune(command, words)["results"])

    assert command("samples.tile", "-n", "block_size", "-t", "interp", "--keep-candidates").returncode == 0
    assert tuned("samples", 40, 32, "one") == tuned("samples", 4000, 64, "one") == 1
    assert tuned("samples", 40, 64, "one") == tuned("one", 40, 64, "two") == 0
    assert blocks(tmp_path / "two.tilebin", 40, 4000) == [32, 64]


def test_a_bundle_keeps_swept_candidates(command: Command) -> None:
    done = command("candidates.tile", "--target", "interp", "--keep-candidates", "--sweep", "BLOCK=4,8")
    assert done.returncode == 0, done.stderr
    report = tune(command, "candidates.tilebin accumulate x=ones:fp32:40 -d interp")
    assert [config["BLOCK"] for config in configs(report)] == [4, 8]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("tune plain.tilebin block_size x=zeros:i32:4", 1, "tune its source, or compile it with --keep-candidates"),
        ("tune plain.tilebin block_size --sweep BLOCK=1", 2, "a bundle's candidates and grids are compiled in"),
        ("merge plain.tilebin -o a.tilebin", 1, "plain.tilebin has no candidates to choose from"),
        ("merge plain.tilebin -o a.json", 2, "-o must name the output"),
        ("samples.tile --sweep BLOCK=1", 2, "need --keep-candidates"),
        ("samples.tile -t interp --keep-candidates --sweep BLOK=1", 1, "the sweep of BLOK names no constexpr"),
    ],
)
def test_refusals(command: Command, words: str, status: int, message: str) -> None:
    assert command("samples.tile", "-n", "block_size", "-t", "interp", "-o", "plain.tilebin").returncode == 0
    done = command(*words.split())
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr


@pytest.mark.long(on=("cpu", "vulkan", "level-zero", "cuda"))
@pytest.mark.wide
def test_python_tunes_a_call_once_and_leaves_its_arrays(tmp_path: Path, device: str) -> None:
    x = np.zeros(40, np.float32)
    tilec.load(tmp_path / "candidates.tile", tune=True, device=device, level=0).accumulate(x[3:23])
    assert x.tolist() == [0] * 3 + [1] * 20 + [0] * 17
    (first,) = stored(tmp_path / "candidates.tuned.json")
    assert first["key"] == {"n": 20}
    tilec.load(tmp_path / "candidates.tile", tune=True, device=device).accumulate(x[:20])
    assert stored(tmp_path / "candidates.tuned.json") == [first]


def test_python_uses_its_new_winner(tmp_path: Path) -> None:
    source = tmp_path / "samples.tile"
    source.write_text(source.read_text().replace("tl.store(x_ptr, BLOCK)", "tl.store(x_ptr + (BLOCK - 32), BLOCK)"))
    assert blocks(source, 5, tune=True) == [32]  # the others write out of bounds


@pytest.mark.wide
def test_python_sweeps_over_an_executor(tmp_path: Path) -> None:
    calls = [{"x": "ones:fp32:9"}, {"x": "ones:fp32:99"}]
    given: Any = {"shards": 2, "sweep": {"BLOCK": [16, 32]}, "device": "interp"}
    with ThreadPoolExecutor(2) as executor:
        reports = tilec.tune(tmp_path / "candidates.tile", "accumulate", calls, executor=executor, **given)
    assert [config["BLOCK"] for report in reports for config in configs(report)] == [16, 32, 16, 32]
    with pytest.raises(tilec.Error, match="'x' must be an array"):
        tilec.tune(tmp_path / "candidates.tile", "accumulate", [{"x": 1}, {"x": "ones:fp32:5"}], device="interp")
    assert [each["key"]["n"] for each in stored(tmp_path / "candidates.tuned.json")] == [5, 9, 99]
