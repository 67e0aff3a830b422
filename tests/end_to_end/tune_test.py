"""tilec tune: what it tries, what it drops, and how it goes through many calls. No test depends on what is fastest."""

import os
import pty
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tilec
from tests.conftest import Command, native_environment
from tests.end_to_end import SAMPLES, SOFTMAX
from tests.end_to_end.tuning import CANDIDATES, configs, stored, tune


@pytest.fixture(autouse=True)
def _sources(tmp_path: Path) -> None:
    for source in (SAMPLES, SOFTMAX, CANDIDATES):
        shutil.copy(source, tmp_path)


def verdicts(report: Any, name: str = "BLOCK") -> dict[Any, str]:
    return {each["config"][name]: each.get("reason", "ok") for each in report["candidates"]}


@pytest.mark.wide(on=("vulkan",))
@pytest.mark.long(on=("level-zero",))
def test_every_device_is_tuned_and_its_winner_runs(command: Command, tmp_path: Path, device: str) -> None:
    report = tune(command, f"candidates.tile accumulate x=randn:fp32:300 --knobs none --device {device}")
    assert verdicts(report) == {16: "ok", 32: "ok", 64: "ok"}
    assert report["best"] in configs(report)
    (winner,) = stored(tmp_path / "candidates.tuned.json")
    assert winner == report["results"][0]["winner"]
    place = (tilec.device(device).target, tilec.device(device).model, "accumulate_kernel", "fp32", {"n": 300})
    assert tuple(winner[name] for name in ("target", "device", "kernel", "types", "key")) == place
    x = np.ones(300, np.float32)
    tilec.load(tmp_path / "candidates.tile", device=device).accumulate(x)
    assert (x == 2).all()
    assert not list(tmp_path.glob("*.progress"))


def test_a_wrong_candidate_is_dropped_even_if_first(command: Command) -> None:
    report = tune(command, "samples.tile fixed_grid x=randn:fp32:300 --sweep BLOCK=16,3,64,32 --device cpu")
    assert report["best"] == {"BLOCK": 64}
    assert [each["ok"] for each in report["candidates"]] == [False, False, True, False]
    assert "result0 has nan at element 80 where the reference has" in report["candidates"][0]["reason"]


def test_with_no_right_candidate_nothing_is_stored(command: Command, tmp_path: Path) -> None:
    done = command("tune", "samples.tile", "fixed_grid", "x=randn:fp32:300", "--sweep", "BLOCK=16,32", "-d", "interp")
    assert done.returncode == 1
    assert "every config of affine_kernel was dropped" in done.stderr
    assert not list(tmp_path.glob("samples.tuned.json*"))


@pytest.mark.parametrize(
    ("device", "faults"),
    [
        ("cpu", {"stray": "it ends its process", "overrun": "it writes past the end of y"}),
        ("interp", {"stray": "out of bounds", "overrun": "out of bounds"}),
    ],
)
def test_the_sweep_outlives_its_candidates(command: Command, device: str, faults: dict[str, str]) -> None:
    faults = faults | {"spoils": "x has 7 at element 0", "broken": "this mode is broken", "fine": "ok"}
    words = f"candidates.tile risky x=ones:fp32:8 y=zeros:fp32:8 --sweep MODE={','.join(faults)} -d {device}"
    found = verdicts(tune(command, words), "MODE")
    assert all(reason in found[mode] for mode, reason in faults.items()), found


@pytest.mark.wide
def test_a_candidate_that_hangs_is_stopped(command: Command) -> None:
    words = "candidates.tile risky x=ones:fp32:8 y=zeros:fp32:8 --sweep MODE=hangs,fine --timeout 2 -d cpu"
    found = verdicts(tune(command, words), "MODE")
    assert found == {"hangs": "it hangs, or takes more than 2 s (see --timeout)", "fine": "ok"}


def test_the_winner_may_not_touch_a_large_input(command: Command, tmp_path: Path) -> None:
    """The shard has only that candidate, so it would win."""
    words = "candidates.tile risky_kernel x=ones:fp32:2000000 y=zeros:fp32:8 --grid 1 --sweep MODE=fine,spoils"
    done = command("tune", *words.split(), "--shard", "2/2", "-d", "interp")
    assert done.returncode == 0, done.stderr
    assert done.stderr.startswith("tilec: warning: in this shard, every config of risky_kernel was dropped; of ")
    assert "x has 7 at element 0" in done.stderr
    assert not (tmp_path / "candidates.tuned.json").exists()


def test_every_timed_run_has_fresh_data(command: Command) -> None:
    """The kernel faults if it finds what an earlier run left."""
    report = tune(command, "candidates.tile once flag=zeros:i32:1 --sweep BLOCK=1,2 -d interp")
    assert verdicts(report) == {1: "ok", 2: "ok"}


@pytest.mark.parametrize(
    ("given", "right"), [("BLOCK=32", 32), ("BLOCK=64", 64), ("-D BLOCK=128 --sweep BLOCK=32,64,128", 128)]
)
def test_the_reference_is_the_given_config(command: Command, given: str, right: int) -> None:
    report = tune(command, f"samples.tile block_size x=zeros:i32:4 {given} --knobs none -d interp")
    assert [block for block, verdict in verdicts(report).items() if verdict == "ok"] == [right]
    assert report["best"]["BLOCK"] == right


def test_a_default_that_disagrees_with_the_first_config_stores_nothing(command: Command, tmp_path: Path) -> None:
    done = command("tune", "samples.tile", "block_size", "x=zeros:i32:4", "--knobs", "none", "-d", "interp")
    assert done.returncode == 1
    assert "the configs of block_size_kernel disagree" in done.stderr and "as NAME=VALUE" in done.stderr
    assert "x has 128 at element 0 where the reference has 32" in done.stderr
    assert not list(tmp_path.glob("samples.tuned.json*"))


def test_a_first_config_that_cannot_run_is_no_reference(command: Command) -> None:
    words = (
        "candidates.tile risky_kernel x=ones:fp32:8 y=zeros:fp32:8 --grid 1 --sweep MODE=broken,stray,fine -d interp"
    )
    assert tune(command, words)["best"] == {"MODE": "fine"}


def test_pruning_and_hooks_are_honoured(command: Command) -> None:
    report = tune(command, "candidates.tile pruned x=randn:fp32:100 --knobs none -d interp")
    assert verdicts(report) == {64: "ok", 32: "ok"}
    report = tune(command, "candidates.tile pruned x=randn:fp32:100 --sweep BLOCK=4,8,1024 -d interp")
    assert list(verdicts(report)) == [4, 8]


@pytest.mark.wide
def test_knobs_are_varied_and_duplicates_are_not_run(command: Command) -> None:
    words = "softmax.tile softmax x=randn:fp32:2x256"
    report = tune(command, f"{words} -d interp")
    assert [each["config"]["num_warps"] for each in report["candidates"]] == [1, 4, 8, 16, 32]
    assert len({each["seconds"] for each in report["candidates"]}) == 1
    report = tune(command, "samples.tile affine x=randn:fp32:2000 -D BLOCK=1024 --knobs warps -d interp:vulkan:generic")
    assert len(report["candidates"]) > 1
    assert all(each["ok"] and set(each["knobs"]) <= {"warps"} for each in report["candidates"])


def test_each_kernel_of_a_call_is_tuned(command: Command, tmp_path: Path) -> None:
    report = tune(command, "candidates.tile twice x=randn:fp32:100 --sweep risky_kernel.MODE=spoils,fine -d interp")
    assert report["best"]["risky_kernel.MODE"] == "fine"
    assert report["best"]["accumulate_kernel.BLOCK"] in (16, 32, 64)
    places = [(winner["kernel"], winner["key"].get("n")) for winner in stored(tmp_path / "candidates.tuned.json")]
    assert places == [("accumulate_kernel", 50), ("accumulate_kernel", 100), ("risky_kernel", None)]


@pytest.mark.wide
def test_sizes_and_files_make_many_calls(command: Command, tmp_path: Path) -> None:
    def sizes(words: str) -> list[int]:
        report = tune(command, f"candidates.tile {words} --knobs none --sweep BLOCK=64 -d interp")
        return [result["winner"]["key"]["n"] for result in report["results"]]

    assert sizes("accumulate x=ones:fp32:{n} --size n=3,8..32,5..11+3,1..9*3") == [3, 8, 16, 32, 5, 11, 1, 9]
    assert sizes("accumulate x=ones:fp32:{a}x{b}x{c} --size a,b=1x2,3x5 --size c=1,10") == [2, 20, 15, 150]
    (tmp_path / "more").mkdir()
    np.save(tmp_path / "more/x.npy", np.ones(7, np.float32))
    lines = "# a comment\naccumulate x=x.npy\n\naccumulate @0=zeros:u8:64 x=@0:fp32:6:1:8 # a view\nonce flag=0\n"
    for saved in (lines, "\ufeff" + lines.replace("\n", "\r\n"), lines.replace("\n", "\r")):
        (tmp_path / "more/calls").write_bytes(saved.encode())
        assert sizes("accumulate --calls more/calls") == [7, 6]


@pytest.mark.wide
def test_one_call_that_fails_does_not_stop_the_rest(command: Command, tmp_path: Path) -> None:
    done = command("tune", "softmax.tile", "softmax", "x=ones:fp32:{s}", "--size", "s=2x3,7,2x5", "-d", "interp")
    assert done.returncode == 1
    assert "in softmax x=ones:fp32:7:\nsoftmax.tile:" in done.stderr
    assert done.stderr.endswith("tilec: error: 1 of 3 calls could not be tuned\n")
    assert len(stored(tmp_path / "softmax.tuned.json")) == 2


def test_an_interrupted_sweep_goes_on_where_it_was(command: Command, tmp_path: Path) -> None:
    """The second call's one candidate spins for as long as its first element is not zero."""
    for name, value in (("a", 0), ("b", 1)):
        np.save(tmp_path / f"{name}.npy", np.full(8 + value, value, np.int32))
    words = "candidates.tile waits x={name}.npy --size name=a,b --sweep BLOCK=1,2 --timeout 1h -d cpu"
    path = tmp_path / "candidates.tuned.json"
    with subprocess.Popen(["tilec", "tune", *words.split()], cwd=tmp_path, env=native_environment()) as process:
        while not list(tmp_path.glob("*.progress")) or "winner" not in next(tmp_path.glob("*.progress")).read_text():
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    (first,) = stored(path)
    with next(tmp_path.glob("*.progress")).open("a") as journal:
        journal.write('\n{"cut short')
    np.save(tmp_path / "a.npy", np.ones(8, np.int32))  # which would hang, were it run again
    np.save(tmp_path / "b.npy", np.zeros(9, np.int32))
    assert tune(command, words)["complete"]
    assert [winner["key"]["n"] for winner in stored(path)] == [8, 9]
    assert stored(path)[0] == first
    assert not list(tmp_path.glob("*.progress"))


def test_a_budget_stops_the_sweep_with_a_right_winner(command: Command, tmp_path: Path) -> None:
    words = "candidates.tile accumulate x=ones:fp32:{n} --size n=9,99 --sweep BLOCK=1,2,4,8,16,32 -j1 -d interp"
    report = tune(command, f"{words} --budget 0.000001")
    assert not report["complete"]
    assert {each["status"] for each in report["candidates"]} == {"timed", "untried"}
    assert len(stored(tmp_path / "candidates.tuned.json")) == 1
    assert tune(command, words)["complete"]
    assert not list(tmp_path.glob("*.progress"))


@pytest.mark.wide
def test_tuning_again_starts_afresh_unless_asked(command: Command, tmp_path: Path) -> None:
    words = "candidates.tile accumulate x=ones:fp32:9 -d interp"
    for blocks in ([16], [32, 128], [32, 128]):
        report = tune(command, f"{words} --sweep BLOCK={','.join(map(str, blocks))}")
        assert list(verdicts(report)) == blocks
    assert stored(tmp_path / "candidates.tuned.json") == [report["results"][0]["winner"]]
    assert tune(command, f"{words} --missing")["results"] == []


@pytest.mark.wide
def test_shards_share_the_work_and_merge(command: Command, tmp_path: Path) -> None:
    words = "candidates.tile accumulate x=ones:fp32:{n} --knobs none -d interp"
    by_config = [tune(command, f"{words} --size n=9 --shard {i}/2 -o {i}.json") for i in (1, 2)]
    assert [list(verdicts(report)) for report in by_config] == [[16, 64], [32]]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda i: tune(command, f"{words} --size n=8,3,5 --shard {i}/2 -o both.json"), (1, 2)))
    assert command("merge", "1.json", "2.json", "both.json", "-o", "all.json").returncode == 0
    assert [winner["key"]["n"] for winner in stored(tmp_path / "all.json")] == [3, 5, 8, 9]


@pytest.mark.wide
def test_a_large_array_is_sampled_but_the_winners_is_compared_whole(command: Command, tmp_path: Path) -> None:
    """Every value but the first writes one wrong element, and skips a slow loop."""
    (tmp_path / "large.tile").write_text("""
@triton.jit
def spoil(x, steps, AT: tl.constexpr):
    if AT >= 0:
        tl.store(x + AT, 1.0)
    else:
        for _ in range(steps):
            tl.atomic_add(x + 1, 0.0)
""")
    call = "large.tile spoil x=zeros:fp32:3000000 steps=20000 --grid 1 -d interp --sweep AT=-1,10000,2999999"
    report = tune(command, call)
    assert report["best"] == {"AT": -1}
    assert verdicts(report, "AT") == {-1: "ok"} | {
        at: f"x has 1 at element {at} where the reference has 0" for at in (10000, 2999999)
    }


def test_a_terminal_gets_a_bar_and_a_ranked_table(tmp_path: Path) -> None:
    ours, theirs = pty.openpty()
    words = ["tilec", "tune", "samples.tile", "fixed_grid", "x=ones:fp32:99", "--sweep", "BLOCK=16,64,128", "-dinterp"]
    done = subprocess.run(
        words, cwd=tmp_path, env=native_environment(), stdout=subprocess.PIPE, stderr=theirs, check=True
    )
    assert b"] call 1/1  affine_kernel " in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    head, *rows, best, last = done.stdout.decode().splitlines()
    assert head == "affine_kernel (fp32 fp32) n=99 bias_ptr=null BLOCK=64"
    assert [row.split()[0] for row in rows] == ["1", "2", "dropped"]
    assert best.startswith("best: ")
    assert last.startswith("stored in samples.tuned.json for interp:")


CALL = "candidates.tile accumulate x=ones:fp32:9 -d interp"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (f"{CALL} --sweep BLOK=1", 1, "the sweep of BLOK names no constexpr of a kernel that is launched"),
        (f"{CALL} BLOK=1", 1, "accumulate has no parameter 'BLOK', and no config sets it"),
        (f"{CALL} --size n=1", 2, "no argument has {n}, for --size n=1"),
        (f"{CALL} --size n", 2, "--size takes NAME=VALUES"),
        (f"{CALL} --size n=9..1", 2, "a range is like 64..4096"),
        (f"{CALL} --size n=0..8", 2, "a range is like 64..4096"),
        (f"{CALL} --size n=1..999999999+1", 2, "more than the limit of 100000 calls"),
        (f"{CALL} --size n,m=1", 2, "'1' is not 2 values joined by x"),
        (f"{CALL} --shard 3/2", 2, "--shard takes a number from 1 to 2, not '3'"),
        (f"{CALL} --shard 3", 2, "--shard takes I/N"),
        (f"{CALL} --budget soon", 2, "--budget takes a time such as 30, 90s, 5m or 1h, not 'soon'"),
        (f"{CALL} --knobs wraps", 2, "there is no knob 'wraps'"),
        (f"{CALL} -o a.tilebin", 2, "only a bundle that is tuned in one piece gives a .tilebin"),
        (f"{CALL} -o absent/a.json", 1, "cannot write absent/a.json: No such file or directory"),
        (f"{CALL} -d gpu", 1, "'gpu' is no target or device"),
        (f"{CALL} --calls bad.calls", 1, "bad.calls:2:16: error: an argument is name=VALUE, not 'y'"),
        ("candidates.tile --calls bad.calls", 1, "bad.calls:1:1: error: start the line with the name of a launcher"),
        ("candidates.tile", 2, "or a file of calls such as candidates.calls"),
        ("candidates.tile once @0=zeros:u8:4 flag=@0:i32:2:1:0", 1, "the view reaches outside its array"),
        ("candidates.tile once flag=@0:i32:2:1:0", 1, "a view is @NAME:TYPE:SHAPE:STRIDES:OFFSET"),
        ("candidates.tile once @0=1", 1, "a name that starts with @ is for an array"),
        ("candidates.tile hooked x=ones:fp32:9 -d interp", 1, "tuning cannot run the post_hook of hooked_kernel's"),
        ("candidates.tile risky x=ones:fp32:8 y=zeros:fp32:1 -d cpu", 1, "the reference does not run: it writes past"),
        ("samples.tile echo x=ones:fp32:9 -d interp", 1, "echo launches no kernel that has candidates"),
    ],
)
def test_refusals(command: Command, tmp_path: Path, words: str, status: int, message: str) -> None:
    (tmp_path / "bad.calls").write_text("x=1\naccumulate x=1 y\n")
    done = command("tune", *words.split())
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr
    assert not list(tmp_path.glob("*.tuned.json*"))


NOISY = """
@triton.jit
def noisy(x, error, BLOCK: tl.constexpr):
    at = x + tl.arange(0, 2048)
    tl.store(at, tl.where(tl.arange(0, 2048) == 2000, tl.load(at) * (1 + error * BLOCK), tl.load(at)))
"""


@pytest.mark.parametrize(
    ("dtype", "rounding"), [("fp64", 1e-12), ("fp32", 1e-4), ("fp16", 2e-3), ("bf16", 1e-2), ("i32", 0.01)]
)
@pytest.mark.wide
def test_rounding_is_allowed_and_no_more(command: Command, tmp_path: Path, dtype: str, rounding: float) -> None:
    (tmp_path / "noisy.tile").write_text(NOISY)
    report = tune(
        command, f"noisy.tile noisy x=ones:{dtype}:2048 error={rounding} --grid 1 --sweep BLOCK=0,1,1000000 -d interp"
    )
    assert [each["ok"] for each in report["candidates"]] == [True, True, False]
    assert "at element 2000" in report["candidates"][2]["reason"]


def test_eight_bit_floats_are_stored_by_their_short_names(command: Command, tmp_path: Path) -> None:
    (tmp_path / "cast.tile").write_text(
        "@triton.jit\ndef cast(x, TYPE: tl.constexpr):\n    tl.store(x, tl.load(x).to(TYPE))\n"
    )
    report = tune(command, "cast.tile cast x=ones:fp8e4nv:1 --grid 1 --sweep TYPE=torch.float8_e5m2 -d interp")
    assert (report["results"][0]["winner"]["types"], report["best"]) == ("fp8e4nv", {"TYPE": "fp8e5"})


def test_a_tolerance_holds_for_quantised_arrays(command: Command, tmp_path: Path) -> None:
    (tmp_path / "noisy.tile").write_text(NOISY)
    np.save(tmp_path / "x.npy", np.full(2048, 64, np.int8))
    words = "noisy.tile noisy x=x.npy error=0.02 --grid 1 --sweep BLOCK=0,1,9 -d interp"
    assert "has 65 at element 2000 where the reference has 64 (if these are" in verdicts(tune(command, words))[1]
    assert [each["ok"] for each in tune(command, f"{words} --tolerance 0.02")["candidates"]] == [True, True, False]


def test_a_subnormal_result_may_be_one_step_off(command: Command, tmp_path: Path) -> None:
    (tmp_path / "noisy.tile").write_text(NOISY)
    np.save(tmp_path / "x.npy", np.full(2048, 5 * 2.0**-24, np.float16))
    words = "noisy.tile noisy x=x.npy error=0.2 --grid 1 --sweep BLOCK=0,1,2 -d interp"
    assert [each["ok"] for each in tune(command, words)["candidates"]] == [True, True, False]
    assert [each["ok"] for each in tune(command, f"{words} --tolerance 0")["candidates"]] == [True, False, False]


@pytest.mark.wide
def test_the_tolerance_can_be_widened(command: Command, tmp_path: Path) -> None:
    (tmp_path / "noisy.tile").write_text(NOISY)
    words = "noisy.tile noisy x=ones:fp32:2048 error=0.1 --grid 1 --sweep BLOCK=0,1,9 --tolerance 0.1 -d interp"
    assert [each["ok"] for each in tune(command, words)["candidates"]] == [True, True, False]
