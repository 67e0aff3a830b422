"""`tilec profile`: planted slowdowns get their line and cause, counts are right, and the page shows what was found.

Nothing here depends on how long anything takes. Most tests look at a GPU's schedule in the interpreter.
"""

import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from tests.conftest import Command, native_environment
from tests.end_to_end.tuning import store
from tests.inspection.verify_test import BUGS, HERE, WORKLOADS, planted

SLOW = HERE / "slow.tile"
DOCS = HERE.parents[1] / "docs"
HOPPER = ("--device", "interp:cuda:sm_90a")


def profile(command: Command, *words: object, ptxas: str = "") -> dict[str, Any]:
    done = command("profile", *words, "--json", env={"TILEC_PTXAS": ptxas})
    assert done.returncode == 0, done.stderr
    report: dict[str, Any] = json.loads(done.stdout)
    return report


@pytest.mark.parametrize(
    ("name", "array", "argument"),
    [
        ("scalar_sum", "fp32:132x256", None),
        ("column_sums", "fp32:256x256", "row_stride"),
        ("odd_pitch", "fp16:2112x257", "pitch"),
        ("atomic_sum", "fp32:264x512", None),
        ("one_program", "fp32:256x512", None),
        ("huge_block", "fp32:132x100", None),
        ("doubles", "fp32:132x512", None),
        pytest.param("small_dot", "fp16:768x64", None, marks=pytest.mark.wide),
        ("last_row", "fp32:264x256", None),
        ("tiny_blocks", "fp32:4096", None),
        pytest.param("wide_scan", "fp32:132x131072", None, marks=pytest.mark.long),
    ],
)
def test_planted_slowdowns(command: Command, name: str, array: str, argument: str | None) -> None:
    (advice,) = profile(command, SLOW, name, f"x=zeros:{array}", *HOPPER)["advice"]
    assert (advice["line"], advice["kind"], advice["argument"]) == (*planted(SLOW)[name], argument)
    assert advice["gain"] >= 1.1


@pytest.mark.parametrize("device", ["interp", "interp:cuda:sm_90a:tile"])
def test_the_tile_level_is_profiled_with_its_checks(command: Command, tmp_path: Path, device: str) -> None:
    (tmp_path / "fill.tile").write_text("""
@triton.jit
def fill_kernel(x, n):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.device_assert(at >= 0)
    tl.store(x + at, 1, at < n)

def fill(x):
    fill_kernel[(1,)](x, x.numel())
""")
    report = profile(command, "fill.tile", "fill", "x=zeros:fp32:64", "--device", device)
    assert (report["written_bytes"], report["kernels"][0]["stages"]) == (256, 1)


def test_a_long_line_is_cut_between_characters(command: Command, tmp_path: Path) -> None:
    (tmp_path / "put.tile").write_text(f"@triton.jit\ndef put(x):\n    tl.store(x, 1)  #{'é' * 50}\n", encoding="utf-8")
    done = command("profile", "put.tile", "put", "x=zeros:fp32:1", "--grid", 1, "-dinterp")
    assert f"  #{'é' * 36}\n" in done.stdout


def test_counts_that_a_fault_cuts_short_say_so(command: Command, tmp_path: Path) -> None:
    done = command("profile", BUGS, "no_mask", "x=zeros:fp32:100", *HOPPER, "--html", "page.html")
    message = "a program stops here in the interpreter, so the counts are too low: "
    assert done.returncode == 0 and done.stderr.startswith(f"{BUGS}:11:9: warning: {message}")
    assert message in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "fault" not in profile(command, BUGS, "no_mask", "x=zeros:fp32:128", *HOPPER)


def test_a_stream_s_bytes(command: Command) -> None:
    report = profile(command, WORKLOADS / "add.tile", "add", "x=zeros:fp16:270336", "y=zeros:fp16:270336", *HOPPER)
    assert (report["read_bytes"], report["written_bytes"], report["flops"]) == (4 * 270336, 2 * 270336, 270336)
    assert [(access["mechanism"], access["width_bytes"]) for access in report["accesses"]] == [("vector", 16)] * 3
    assert not report["advice"] and report["seconds"] is None
    assert sum(line["share"] for line in report["lines"]) == pytest.approx(1)


def test_a_dot_s_padding_is_no_work(command: Command, tmp_path: Path) -> None:
    (tmp_path / "dot.tile").write_text("""
@triton.jit
def dot_kernel(a, b, c, m, n, k):
    row, column = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    x = tl.load(a + row * k + column, (row < m) & (column < k), 0)
    y = tl.load(b + row * k + column, (row < n) & (column < k), 0)
    tl.store(c + row * n + column, tl.dot(x, tl.trans(y)), (row < m) & (column < n))

def dot(a, b, c):
    dot_kernel[(1,)](a, b, c, *c.shape, a.shape[1])
""")
    report = profile(command, "dot.tile", "dot", "a=ones:fp16:20x3", "b=ones:fp16:7x3", "c=zeros:fp32:20x7", *HOPPER)
    assert report["flops"] == 2 * 20 * 7 * 3


def test_integers_are_work_unless_they_only_make_addresses(command: Command, tmp_path: Path) -> None:
    (tmp_path / "hash.tile").write_text("""
@triton.jit
def hash_kernel(x, words, rounds):
    at = tl.arange(0, 64) ^ rounds
    word = tl.load(x + at, at < 1000)
    for _ in range(rounds):
        word = (word ^ word >> 7) * 31
    tl.store(words + at, word)

def hashed(x, rounds):
    hash_kernel[(1,)](x, torch.zeros_like(x), rounds)
""")
    report = profile(command, "hash.tile", "hashed", "x=ones:i32:64", "rounds=50", *HOPPER)
    assert (report["flops"], report["other_operations"], report["lines"][0]["line"]) == (0, 3 * 50 * 64, 7)
    assert report["accesses"][-1]["buffer"] == report["reuse"][-1]["buffer"] == "words"


@pytest.mark.long
def test_a_matmul_s_counts_and_pipeline(command: Command) -> None:
    operands = (f"{name}=zeros:fp16:2048x2048" for name in "ab")
    report = profile(command, WORKLOADS / "matmul.tile", "matmul", *operands, *HOPPER)
    assert report["sampled"] and report["flops"] == pytest.approx(2 * 2048**3, rel=0.01)
    assert report["bytes"] == pytest.approx(3 * 2 * 2048**2, rel=0.1)
    assert {access["mechanism"] for access in report["accesses"]} == {"box copy"}
    (kernel,) = report["kernels"]
    assert kernel["stages"] > 1 and 0 < kernel["occupancy"] <= 1
    for step, following in zip(kernel["timeline"], kernel["timeline"][1:], strict=False):
        assert step["copy"][1] <= step["compute"][0] < step["compute"][1] <= following["compute"][0]


def test_a_failed_guard_is_named(command: Command) -> None:
    load, _ = profile(command, SLOW, "odd_pitch", "x=zeros:fp16:16x257", *HOPPER)["accesses"]
    assert (load["width_bytes"], load["failed_guard"]) == (2, "`pitch` is 257, not a multiple of 8")
    load, _ = profile(command, SLOW, "odd_pitch", "x=zeros:fp16:16x264", *HOPPER)["accesses"]
    assert (load["width_bytes"], load["failed_guard"]) == (16, None)


def test_registers_and_line_tables(command: Command, tmp_path: Path) -> None:
    ptxas = str(shutil.which("ptxas"))
    (kernel,) = profile(command, SLOW, "odd_pitch", "x=zeros:fp16:16x264", *HOPPER, ptxas=ptxas)["kernels"]
    assert 0 < kernel["registers"] < 256 and kernel["spill_bytes"] == 0
    words = (SLOW, "-n", "scalar_sum_kernel", "-s", "*fp32, *fp32, i32", "-g", "1", "--lines", "-o")
    for output in ("code.ptx", "code.s"):
        assert command(*words, output).returncode == 0
        code = (tmp_path / output).read_text(encoding="utf-8")
        assert "slow.tile" in code and re.search(r"\.loc\s+1 13 ", code)


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.wide), pytest.param("vulkan", marks=pytest.mark.long)]
)
def test_a_device_is_timed_against_its_peaks(command: Command, device: str) -> None:
    report = profile(command, SLOW, "scalar_sum", "x=ones:fp32:64x1024", "--device", device)
    assert report["bound"] in {"memory", "latency"} and 0 < report["share"] <= 1
    assert report["seconds"] > 0 and all(peak > 0 for peak in report["peaks"].values())
    assert report["lines"][0]["line"] in {12, 13}
    assert all(line["measured"] == report["lines_measured"] for line in report["lines"])


def write_page(command: Command, tmp_path: Path) -> Path:
    """From a source and other runs whose texts look like markup."""
    source = tmp_path / "<b>&.tile"
    source.write_text(
        SLOW.read_text(encoding="utf-8").replace("# odd_pitch: misaligned", "# <script>alert(1)</script>")
    )
    earlier = {"name": "<img src=x>", "seconds": 2e-3, "lines": []}
    sweep = {"candidates": [{"kernel": "<i>", "config": {"<u>": 64}, "seconds": 1e-3}, {"reason": "</table>"}]}
    (tmp_path / "earlier.json").write_text(json.dumps(earlier))
    (tmp_path / "sweep.json").write_text(json.dumps(sweep), encoding="utf-8-sig")
    others = ("--compare", "earlier.json", "--compare", "sweep.json")
    profile(command, source, "odd_pitch", "x=zeros:fp16:2112x257", *HOPPER, *others, "--html", "page.html")
    return tmp_path / "page.html"


def test_the_page_holds_texts_as_texts(command: Command, tmp_path: Path) -> None:
    page = write_page(command, tmp_path).read_text(encoding="utf-8")
    assert not re.search(r"<(script|img|u|link)\b|<b>&\.|\bhref=", page)
    shown = html.unescape(page)
    for text in ("<script>alert(1)</script>", "<img src=x>", "<u>=64", "2.00 ms", "pad it to 264", "Memory reuse"):
        assert text in shown


@pytest.mark.parametrize(
    ("words", "fragment"),
    [
        (("--compare", "broken.json"), "broken.json is not JSON"),
        (("--compare", "other.json"), "other.json is not what `tilec profile --json` or"),
        (("--compare", "missing.json"), "missing.json"),
        (("--html", "slow.tile"), "--html would replace the input"),
        (("--html", "slow.tuned.json"), "--html would replace the input"),
        (("--tuned", "own.json", "--html", "own.json"), "--html would replace the input"),
    ],
)
def test_refusals(command: Command, tmp_path: Path, words: tuple[str, ...], fragment: str) -> None:
    shutil.copy(SLOW, tmp_path)
    for name in ("slow.tuned.json", "own.json"):
        store(tmp_path / name, [])
    (tmp_path / "broken.json").write_text("{")
    (tmp_path / "other.json").write_text("[]")
    done = command("profile", "slow.tile", "scalar_sum", "x=zeros:fp32:4x4", *words)
    assert done.returncode == 1 and fragment in done.stderr


PROGRAM = """
import numpy as np
import triton
import triton.language as tl

@triton.jit
def fill(x_ptr, value):
    tl.store(x_ptr + tl.arange(0, 8), value)

@triton.jit
def double(x_ptr):
    tl.store(x_ptr + tl.arange(0, 8), 2 * tl.load(x_ptr + tl.arange(0, 8)))

x = np.zeros(8, np.float32)
fill[(1,)](x, 1.0)
for _ in range(3):
    double[(1,)](x)
print(x[0])
"""


@pytest.mark.wide
def test_a_whole_program(tmp_path: Path) -> None:
    (tmp_path / "program.py").write_text(PROGRAM)
    words = [sys.executable, "-m", "tilec", "--profile", "program.py"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "8.0\n"
    rows = re.findall(r"^ *[\d.]+% +([\d.]+) +(\d+) +[\d.]+ +(\w+)$", done.stderr, re.MULTILINE)
    assert {(name, count) for _, count, name in rows} == {("fill", "1"), ("double", "3")}
    assert float(rows[0][0]) >= float(rows[1][0])
    events = json.loads((tmp_path / "tilec-trace.json").read_text())["traceEvents"]
    kernels = [event for event in events if event["cat"] == "kernel"]
    assert [event["name"] for event in kernels] == ["fill", "double", "double", "double"]
    assert all(event["ph"] == "X" and event["dur"] > 0 for event in kernels)


@pytest.mark.wide
def test_the_tutorial(tmp_path: Path) -> None:
    """Runs its commands. Of what they print, the lines that hold no measurement must be as it shows them."""
    shutil.copy(DOCS / "loss.tile", tmp_path)
    blocks = re.findall(r"```console\n(.*?)```", (DOCS / "tutorial.md").read_text(encoding="utf-8"), re.DOTALL)
    settings = ""
    for step in re.split(r"^\$ ", "".join(blocks), flags=re.MULTILINE)[1:]:
        line, *shown = step.splitlines()
        settings += f"{line}; " if line.startswith("ARGS=") else ""
        done = subprocess.run(
            ["sh", "-c", f"{settings}{line} 2>&1"],
            cwd=tmp_path,
            env=native_environment(),
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == any("error:" in one for one in shown), done.stdout
        for one in shown:
            if not re.search(r"\d%|/s|times as fast|measured|-byte", one):
                assert one in done.stdout
    assert "Roofline" in (tmp_path / "report.html").read_text(encoding="utf-8")
