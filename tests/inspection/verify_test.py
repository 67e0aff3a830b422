"""`tilec verify`: planted bugs get their line and cause, and sound kernels pass."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tilec
from tests.conftest import Command
from tests.end_to_end.tuning import store

HERE = Path(__file__).parent
BUGS, SOUND = HERE / "bugs.tile", HERE / "sound.tile"
WORKLOADS = HERE.parents[1] / "bench" / "workloads"
X = "x=randn:fp32:1000"


def planted(path: Path) -> dict[str, tuple[int, str]]:
    lines = enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
    return {found[1]: (number, found[2]) for number, line in lines if (found := re.search(r"# (\w+): (\S+)$", line))}


def verify(command: Command, *words: object, status: int = 0) -> dict[str, Any]:
    done = command("verify", *words, "--json")
    assert done.returncode == status, done.stderr + done.stdout
    report: dict[str, Any] = json.loads(done.stdout)
    assert report["ok"] == (status == 0)
    return report


DETAILS: dict[str, dict[str, object]] = {
    "no_mask": {"buffer": "x", "index": [1000], "program": [7, 0, 0], "element": [104]},
    "one_too_far": {"buffer": "result0", "index": [1000], "program": [7, 0, 0]},
    "lost_update": {"buffer": "result0", "index": [0], "program": [1, 0, 0]},
    "late_zero": {"buffer": "result0", "index": [0], "program": [1, 0, 0]},
    "shared_zero": {"buffer": "zero_ptr", "index": [0], "program": [1, 0, 0]},
    "reset_flag": {"buffer": "result0", "index": [0], "program": [3, 0, 0]},
    "shift_in_place": {"buffer": "x", "index": [128], "program": [1, 0, 0], "count": 7},
    "clashing_scatter": {"buffer": "x", "index": [0]},
    "empty_accumulator": {"buffer": "result0", "index": [0], "program": [0, 0, 0]},
    "short_grid": {"buffer": "result0", "index": [896]},
    "false_multiple": {"program": [1, 0, 0]},
    "false_assume": {"program": [0, 0, 0]},
    "overflow": {"buffer": "result0", "kernel": "overflow_kernel"},
    "narrow_total": {"buffer": "result0", "program": [2, 0, 0]},
    "masked_row": {"buffer": "result0", "index": [0], "program": [0, 0, 0]},
    "log_of_zero": {"buffer": "result0", "kernel": "logarithm_kernel"},
    "waits_for_later": {"program": [0, 0, 0]},
}


@pytest.mark.parametrize("name", DETAILS)
def test_planted_bugs(command: Command, name: str) -> None:
    line, kind = planted(BUGS)[name]
    findings = verify(command, BUGS, name, X, "--device", "interp", status=1)["findings"]
    assert {(finding["line"], finding["kind"]) for finding in findings} == {(line, kind)}
    assert DETAILS[name].items() <= findings[0].items()


@pytest.mark.long
def test_a_loop_that_never_ends_is_cut_off(command: Command) -> None:
    (finding,) = verify(command, BUGS, "counts_its_tries", X, status=1)["findings"]
    assert (finding["line"], finding["kind"]) == planted(BUGS)["counts_its_tries"]
    assert "has not ended within the limit on a program's steps" in finding["message"]


HINTED = """
@triton.jit
def hinted(x, pitch):
    row, column = tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
    {hint}
"""


@pytest.mark.parametrize(
    ("hint", "sound", "unsound", "element"),
    [
        ("tl.multiple_of(x + pitch + tl.arange(0, 8), 16)", 4, 2, [0]),
        ("tl.max_contiguous(x + tl.arange(0, 8) * pitch, 8)", 1, 2, [1]),
        ("tl.multiple_of(x + row * pitch + column, [16, 16])", 12, 10, [1, 0]),
        ("tl.multiple_of(row * pitch + column, (1, 8))", 16, 12, [1, 0]),
        ("tl.max_contiguous(x + row * 8 + column % pitch, [1, 4])", 4, 6, [0, 6]),
        ("tl.max_contiguous(row * pitch + column * 4, [4, 1])", 1, 2, [1, 0]),
        ("tl.max_constancy(x + row // pitch + column, [2, 1])", 2, 3, [3, 0]),
        ("tl.max_constancy(column < pitch, [1, 4])", 4, 5, [0, 5]),
    ],
)
def test_hints_on_tiles(
    command: Command, tmp_path: Path, hint: str, sound: int, unsound: int, element: list[int]
) -> None:
    (tmp_path / "hinted.tile").write_text(HINTED.format(hint=hint))
    call = ("hinted.tile", "hinted", X, "--grid", 1, "--device", "interp")
    assert not verify(command, *call, f"pitch={sound}")["findings"]
    (finding,) = verify(command, *call, f"pitch={unsound}", status=1)["findings"]
    assert (finding["kind"], finding["line"], finding["element"]) == ("false-hint", 5, element)


def test_the_first_line_that_differs(command: Command) -> None:
    report = verify(command, BUGS, "cancellation", X, "--device", "cpu", status=1)
    mismatch = report["devices"][0]["mismatch"]
    assert (mismatch["line"], mismatch["diverges"]) == (planted(BUGS)["cancellation"][0], True)
    assert not report["findings"]


def test_the_config_that_the_device_runs_is_checked(command: Command, tmp_path: Path) -> None:
    (tmp_path / "fill.tile").write_text("""
@triton.autotune([triton.Config({"BLOCK": 512}), triton.Config({"BLOCK": 1 << 16})], key=[])
@triton.jit
def fill(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), tl.load(x + tl.arange(0, BLOCK)) + 1)
""")
    call = ("fill.tile", "fill", X, "--grid", 1, "--device", "cpu")
    verify(command, *call)
    config = {"BLOCK": 1 << 16, "num_warps": 4, "num_stages": 3}
    store(tmp_path / "fill.tuned.json", [{"target": tilec.device("cpu").target, "kernel": "fill", "config": config}])
    assert [finding["kind"] for finding in verify(command, *call, status=1)["findings"]] == ["out-of-bounds"]


def test_a_finding_reads_like_an_error(command: Command) -> None:
    done = command("verify", BUGS, "no_mask", X)
    assert done.returncode == 1
    assert done.stderr.startswith(
        f"{BUGS}:11:9: error: out of bounds: this reads x[1000], and `x` has 1000 elements "
        "(in no_mask_kernel, program (7, 0, 0), element [104])\n    x = tl.load(x_ptr + at)"
    )
    assert "no device was run" in done.stdout


@pytest.mark.parametrize("name", ["locked", "padded", "two_stages"])
def test_sound_kernels(command: Command, name: str) -> None:
    report = verify(command, SOUND, name, X, "--device", "cpu")
    assert not report["findings"]
    assert all(output["compared"] == output["elements"] for output in report["devices"][0]["outputs"])


@pytest.mark.long
def test_every_device_is_compared(command: Command) -> None:
    report = verify(command, WORKLOADS / "softmax.tile", "softmax", "x=randn:fp32:4x100")
    assert {device["device"].split(":")[0] for device in report["devices"]} >= {"cpu", "vulkan", "level-zero"}
    for device in report["devices"]:
        (output,) = device["outputs"]
        assert device["ok"] and output["tolerance"] < 2e-5 and output["relative"]["error"] < 1e-5


def test_a_sample_starts_at_the_edges(command: Command) -> None:
    report = verify(command, BUGS, "no_mask", "x=zeros:fp32:100000", "--programs", "2", status=1)
    assert report["sampled"] and report["launches"][0]["checked"] == 2
    assert report["findings"][0]["program"] == [781, 0, 0]


def test_only_what_a_sample_settles_is_compared(command: Command) -> None:
    report = verify(command, SOUND, "two_stages", X, "--device", "cpu", "--programs", "10")
    assert not report["findings"] and 0 < report["devices"][0]["outputs"][0]["compared"] < 10
    report = verify(command, SOUND, "locked", X, "--device", "cpu", "--programs", "10", status=1)
    assert report["devices"][0]["reason"].startswith("inconclusive: ")
    assert not report["findings"] and report["devices"][0]["outputs"][0]["compared"] == 0
    assert "a sample of 10 of its 100" in command("verify", SOUND, "two_stages", X, "-dcpu", "--programs=10").stdout


@pytest.mark.parametrize(
    ("wrong", "by", "options", "status"), [(2, 1, (), 0), (3, 1, (), 1), (1, 2, (), 1), (1, 1, ("--tolerance", 0), 1)]
)
def test_a_few_rounded_floats_may_be_off_by_one(
    command: Command, tmp_path: Path, wrong: int, by: int, options: tuple[object, ...], status: int
) -> None:
    np.save(tmp_path / "y.npy", np.where(np.arange(200) < wrong, 4 + by, 4).astype(np.int8))
    verify(command, SOUND, "quantised", "x=ones:fp32:200", "-dinterp", "--expect", "y.npy", *options, status=status)


@pytest.mark.parametrize(("last", "fits"), [(4.0, True), (4, True), (4.5, False), (260, False), (np.nan, False)])
def test_expected_integers_are_not_cut_to_fit(command: Command, tmp_path: Path, last: float, fits: bool) -> None:
    np.save(tmp_path / "y.npy", np.array([4, last]))
    done = command("verify", SOUND, "quantised", "x=ones:fp32:2", "-dinterp", "--expect", "y.npy")
    assert done.returncode == (0 if fits else 1)
    assert fits or f"result0 is i8[2], which cannot hold the {last} that --expect gives at [1]" in done.stderr


def test_a_mismatch_says_if_the_order_of_programs_counts(command: Command, tmp_path: Path) -> None:
    np.save(tmp_path / "y.npy", np.array([1, 0, *range(2, 200)], np.int32))
    (device,) = verify(command, SOUND, "tickets", "count=200", "-dinterp", "--expect", "y.npy", status=1)["devices"]
    assert "the order of its programs may be the cause" in device["mismatch"]["message"]


def test_a_temporary_has_the_name_that_the_kernel_gives_it(command: Command) -> None:
    (finding, *_) = verify(command, SOUND, "tickets", "count=1", "first=1", "-dinterp", status=1)["findings"]
    assert finding["buffer"] == "next_ptr" and "updates next_ptr[1], and `next_ptr` has 1" in finding["message"]


VIEWS = """
@triton.jit
def root_kernel(x_ptr, y_ptr, n, x_step, y_step, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y_ptr + at * y_step, tl.sqrt(tl.load(x_ptr + at * x_step, mask=at < n)), mask=at < n)

def root(x, y, more=0):
    root_kernel[(triton.cdiv(y.numel(), 128),)](x, y, y.numel() + more, x.stride(0), y.stride(0), BLOCK=128)

def in_place(unused, y, more=0):
    root(y, y, more)

def parts(x):
    y = torch.empty_like(x)
    root(x, y)
    return y[500:], y[:10], y[5:600], y
"""


@pytest.mark.parametrize(
    "words", ["parts x=ones:fp32:1000", "in_place @0=rand:fp32:1000 unused=@0:fp32:10:1:0 y=@0:fp32:1000:1:0"]
)
def test_overlapping_arrays_are_compared_whole(command: Command, tmp_path: Path, words: str) -> None:
    (tmp_path / "views.tile").write_text(VIEWS)
    report = verify(command, "views.tile", *words.split(), "-dcpu")
    outputs = report["devices"][0]["outputs"]
    assert not report["findings"] and outputs[-1]["elements"] == 1000
    assert all(output["compared"] == output["elements"] for output in outputs)


@pytest.mark.parametrize(
    ("words", "kind", "fragment"),
    [
        ("root x=@0:fp32:500:2:0 y=@0:fp32:500:2:4", "nan", "leaves nan in y["),
        ("root x=@0:fp32:500:1:1536 y=@0:fp32:500:1:0", "race", "this writes y[384], which program (0, 0, 0) reads"),
        ("in_place unused=@0:fp32:10:1:0 y=@0:fp32:1000:1:0 more=1", "out-of-bounds", "y[1000], and `y` has 1000 "),
    ],
)
def test_findings_in_overlapping_arrays(command: Command, tmp_path: Path, words: str, kind: str, fragment: str) -> None:
    (tmp_path / "views.tile").write_text(VIEWS)
    name, *views = words.split()
    findings = verify(command, "views.tile", name, "@0=randn:fp32:1000", *views, "-dinterp", status=1)["findings"]
    assert findings[0]["kind"] == kind and fragment in findings[0]["message"]


def test_expected_files(command: Command, tmp_path: Path) -> None:
    x = np.arange(1000, dtype=np.float32)
    sums = x.reshape(50, 20).sum(axis=1, dtype=np.float64)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "result0.npy", sums)
    call = (SOUND, "two_stages", "x=x.npy", "--device", "cpu")
    for expect in (".", "result0.npy", "result0=result0.npy"):
        assert [device["ok"] for device in verify(command, *call, "--expect", expect)["devices"]] == [True, True]

    sums[49] += 4
    np.save(tmp_path / "result0.npy", sums)
    for device in verify(command, *call, "--expect", ".", status=1)["devices"]:
        (output,) = (one for one in device["outputs"] if one["name"] == "result0")
        assert output["absolute"] == {"error": 4, "index": [49], "actual": 19790, "expected": 19794}
        assert output["ulps"]["error"] == 2048 and output["relative"]["error"] == pytest.approx(4 / 19794)
        assert device["mismatch"]["program"] == [49, 0, 0] and not device["mismatch"]["diverges"]
    verify(command, *call, "--expect", ".", "--tolerance", "1e-3")


def test_an_argument_that_is_partly_written_is_a_warning(command: Command) -> None:
    words = ("x_ptr=ones:fp32:256", "y_ptr=zeros:fp32:256", "n=200", "BLOCK=128", "--grid", "2", "--device", "cpu")
    (finding,) = verify(command, BUGS, "short_grid_kernel", *words)["findings"]
    assert (finding["severity"], finding["buffer"], finding["index"]) == ("warning", "y_ptr", [200])


@pytest.mark.parametrize(
    ("words", "status", "fragment"),
    [
        ((SOUND, "padded", X, "--tolerance", "lots"), 2, "--tolerance takes a number from 0 to 1"),
        ((SOUND, "padded", X, "--programs", "0"), 2, "--programs takes a number from 1"),
        ((SOUND, "padded", X, "-dinterp", "--expect", "y=y.npy"), 1, "is for none of the call's arrays"),
        ((SOUND, "padded", X, "--expect", "x=small.npy"), 1, "x is fp32[1000], and --expect gives fp32[3]"),
        ((SOUND, "padded", X, "--device", "abacus"), 1, "'abacus' is no target or device"),
        ((SOUND, "padded"), 1, "'x'"),
        (("ops.tilebin", "padded", X), 1, "is a bundle, which has no source lines"),
    ],
)
def test_refusals(command: Command, tmp_path: Path, words: tuple[object, ...], status: int, fragment: str) -> None:
    np.save(tmp_path / "small.npy", np.zeros(3))
    done = command("verify", *words)
    assert done.returncode == status and fragment in done.stderr


@pytest.mark.long
def test_a_large_matmul_is_checked_in_full(command: Command) -> None:
    operands = (f"{name}=randn:fp32:1024x1024" for name in "ab")
    report = verify(command, WORKLOADS / "matmul.tile", "matmul", *operands, "--device", "cpu")
    assert not report["sampled"] and report["devices"][0]["outputs"][0]["compared"] == 1024 * 1024
