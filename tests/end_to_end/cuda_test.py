"""The cuda target with no GPU: what ptxas makes of its code, and what libtile asks of tests/cuda_driver."""

import os
import re
import shutil
import subprocess
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import bench
from bench import rows
from bench.rows import GPU_ROWS, Row
from tests.conftest import Command
from tests.end_to_end.c_api_test import Builder

WIDE, LONG = pytest.mark.wide, pytest.mark.long
ADD, COPIES = bench.WORKLOADS / "add.tile", bench.WORKLOADS.parent / "copies.tile"

type Launch = Callable[..., list[str]]


def script(path: Path, text: str) -> str:
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def assembled(command: Command, folder: Path, row: Row, chip: str) -> str:
    """What ptxas says of all the kernels that the row's call takes."""
    (folder / "row.tile").write_text(row.caller())
    ptxas = script(folder / "verbose", f'exec ptxas --verbose "$@" 2>>{folder}/report')
    done = command("row.tile", "-I", row.path.parent, "-n", "call", "-t", f"cuda:{chip}", env={"TILEC_PTXAS": ptxas})
    assert done.returncode == 0, done.stderr + (folder / "report").read_text()
    return (folder / "report").read_text()


def row_cases() -> list[Any]:
    """Without --long, each workload's first row and the attention rows, which are the nearest to spilling."""
    cases, seen = [], set()
    for kind, kind_rows in GPU_ROWS.items():
        for row in kind_rows:
            is_usual = kind == "round" and (row.workload not in seen or row.workload == "attention")
            seen.add(row.workload)
            cases.append(pytest.param(row, "sm_90a", id=f"{row.name}-sm_90a", marks=WIDE if is_usual else LONG))
            if is_usual:
                cases.append(pytest.param(row, "sm_80", id=f"{row.name}-sm_80", marks=LONG))
    return cases


@pytest.mark.parametrize(("row", "chip"), row_cases())
def test_nothing_spills_or_is_serialised(row: Row, chip: str, command: Command, tmp_path: Path) -> None:
    report = assembled(command, tmp_path, row, chip)
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill stores)", report)) == {"0"}, report
    assert not re.search(r"C75\d\d|warning", report), report


ONE_LINE = """
import torch
import triton
import triton.language as tl

@triton.jit
def kernel(x, y):
    i = tl.arange(0, 1024)
    {body}

def call():
    kernel[(1,)](torch.empty(1024, dtype=torch.{x}), torch.empty(1024, dtype=torch.{y}))
"""
COPY = "tl.store(y + i, tl.load(x + i))"


@pytest.mark.parametrize(
    ("x", "y", "body", "wanted", "unwanted"),
    [
        ("float32", "bfloat16", COPY, "cvt.rn.bf16x2.f32", "cvt.rn.bf16.f32"),
        ("float32", "float16", COPY, "cvt.rn.f16x2.f32", "cvt.rn.f16.f32"),
        ("float16", "float8_e4m3fn", COPY, "cvt.rn.satfinite.e4m3x2.f32", "selp"),
        ("float8_e5m2", "float16", COPY, "cvt.rn.f16x2.e5m2x2", "selp"),
        ("uint8", "float32", COPY, "ld.global.nc", "cvt.rn.f32.u"),
        ("int32", "float16", "tl.store(y + i, (tl.load(x + i) >> 20 & 15) - 8)", "lop3.b32", "cvt.rn.f16.s"),
        ("uint8", "float16", "tl.store(y + i, (tl.load(x + i) >> 4).to(tl.int32) - 8)", "f16x2", "cvt.rn.f16x2.f32"),
        (
            "int8",
            "float16",
            "tl.store(y + i, tl.load(x + i) * tl.load(y + i).to(tl.float32))",
            "mul.rn.f16x2",
            "cvt.f32",
        ),
        ("bfloat16", "bfloat16", "tl.store(y + i, tl.load(x + i) - tl.load(y + i))", "sub.rn.bf16x2", "cvt.rn.bf16x2"),
        ("float32", "float32", "tl.store(x + i, 3.5 / tl.load(x + i))", "div.full.f32", "ld.global.nc"),
        ("float32", "float32", "tl.store(y + i, tl.exp2(tl.load(x + i) * 3 + 1))", "fma.rn.f32", "ex2.approx.f32"),
        ("int64", "int32", "tl.store(y + i, (tl.load(x + i) * i >> 32).to(tl.int32) * i)", "shr.u64", "{_,"),
        ("bfloat16", "bfloat16", "tl.atomic_add(y + i, tl.load(x + i), sem='relaxed')", "red.relaxed.gpu", "atom."),
        ("float32", "float32", "tl.atomic_add(y + i, tl.load(x + i))", "atom.acq_rel.gpu", "red."),
    ],
)
def test_instructions(x: str, y: str, body: str, wanted: str, unwanted: str, command: Command, tmp_path: Path) -> None:
    (tmp_path / "k.tile").write_text(ONE_LINE.format(x=x, y=y, body=body))
    done = command("k.tile", "-n", "call", "-o", "k.ptx")
    assert done.returncode == 0, done.stderr
    subprocess.run(["ptxas", "--gpu-name", "sm_90a", "k.ptx"], cwd=tmp_path, check=True)
    ptx = (tmp_path / "k.ptx").read_text()
    assert wanted in ptx
    assert not re.search(rf"\s{re.escape(unwanted)}", ptx)


def test_loads_of_several_rows_start_together(command: Command, tmp_path: Path) -> None:
    body = "at = tl.arange(0, 16)[:, None] * 64 + tl.arange(0, 64); tl.store(y + at, tl.load(x + at * 3))"
    (tmp_path / "k.tile").write_text(ONE_LINE.format(x="float32", y="float32", body=body))
    assert command("k.tile", "-n", "call", "-o", "k.ptx").returncode == 0
    before, after = (tmp_path / "k.ptx").read_text().split("pmevent.mask 0;")
    assert re.search(r"@%p\d+ griddepcontrol.launch_dependents", before)
    assert "ld.global" in before
    assert "ld.global" not in after


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "echo 'ptxas fatal : no' >&2; exit 1",
            r"add\.tile:\d+:\d+: error: .*/broken cannot assemble this kernel: ptxas fatal : no",
        ),
        (None, r"cannot run .*/broken: No such file or directory; an empty TILEC_PTXAS leaves PTX to the driver"),
    ],
)
def test_a_failing_assembler(text: str | None, message: str, command: Command, tmp_path: Path) -> None:
    ptxas = script(tmp_path / "broken", text) if text else str(tmp_path / "broken")
    done = command(ADD, "--target", "cuda:sm_90a", env={"TILEC_PTXAS": ptxas})
    assert done.returncode == 1
    assert re.search(message, done.stderr), done.stderr
    assert not (tmp_path / "add.tilebin").exists()


@pytest.fixture
def driver_log(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Gives the programs that the test starts the test driver, which writes to this file."""
    folder = Path(shutil.which("tilec") or "").parents[1] / "tests/cuda_driver"
    assert (folder / "libcuda.so.1").exists()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_DRIVER_LOG", str(tmp_path / "driver.log"))
    return tmp_path / "driver.log"


@pytest.fixture
def launch(command: Command, tmp_path: Path, driver_log: Path) -> Launch:
    """Runs the launcher `call` of a source on the test driver, and returns what that was asked."""

    def run(source: str, device: str = "cuda", **variables: str) -> list[str]:
        (tmp_path / "source.tile").write_text(textwrap.dedent(source))
        folders = ["-I", bench.WORKLOADS, "-I", COPIES.parent]
        done = command("run", "source.tile", "call", *folders, "--device", device, env=variables)
        assert done.returncode == 0, done.stderr
        return driver_log.read_text().splitlines()

    return run


@pytest.mark.parametrize(
    ("ptxas", "variables", "loaded"),
    [
        ('exec ptxas "$@"', {}, "cubin"),
        ('exec ptxas "$@"', {"CUDA_DRIVER_IS_OLD": "1"}, "PTX"),
        ("echo 'Unsupported .version 8.4' >&2; exit 255", {}, "PTX"),
        (None, {}, "PTX"),
    ],
)
def test_ptx_backs_the_cubin(
    ptxas: str | None, variables: dict[str, str], loaded: str, launch: Launch, tmp_path: Path
) -> None:
    path = script(tmp_path / "assembler", ptxas) if ptxas else ""
    assert launch(rows.add(100).caller(), TILEC_PTXAS=path, **variables)[0] == f"load {loaded}"


@pytest.mark.parametrize(("device", "setting", "later"), [("cuda", "1", 1), ("cuda", "0", 0), ("cuda:sm_80", "1", 0)])
def test_only_a_calls_later_kernels_overlap(device: str, setting: str, later: int, launch: Launch) -> None:
    source = "import torch, copies\ndef call():\n    copies.chain(torch.empty(64), torch.empty(64))\n"
    overlaps = re.findall(r"overlaps=(\d)", "\n".join(launch(source, device, TILE_CUDA_OVERLAP=setting)))
    assert overlaps == ["0"] + [str(later)] * 7


def test_a_tall_grid_is_cut(launch: Launch) -> None:
    source = """
        import torch, triton
        import triton.language as tl

        @triton.jit
        def mark(out):
            tl.store(out + tl.program_id(1) * 1024 + tl.arange(0, 1024), 1)

        def call():
            mark[(1, 70000)](torch.empty(70000 * 1024, dtype=torch.int8))
    """
    assert re.findall(r"launch (\S+)", "\n".join(launch(source))) == ["1,65535,1", "1,4465,1"]


@WIDE
def test_persistent_blocks_fill_the_device_and_maps_are_kept(launch: Launch) -> None:
    row = rows.matmul_form("masks", 4096, 2048, 512)
    lines = launch(row.caller().replace("def call", "def once") + "\ndef call():\n    once()\n    once()\n")
    launches = [at for at, line in enumerate(lines) if line.startswith("launch")]
    assert [lines[at].split()[1] for at in launches] == ["132,1,1"] * 2
    assert launches[1] == launches[0] + 1
    assert set(re.findall(r"pitch=(\d+)", "\n".join(lines))) == {"1024", "4096"}


def test_streams_and_memory_from_c(
    command: Command, tmp_path: Path, pytestconfig: pytest.Config, driver_log: Path
) -> None:
    builder = Builder(command, tmp_path, pytestconfig.getoption("--sanitized"))
    builder.tilec(COPIES, "-n", "copy_into", "--target", "cuda:sm_90a")
    builder.build("cc -std=c11", Path(__file__).with_name("cuda_caller.c"), "-lm", "shared")
    builder.run("./program")
    assert driver_log.read_text().splitlines() == [
        "map pages 2097152",
        "set aside 12",
        "load PTX",
        "launch 1,1,1 cluster=1 overlaps=0 window=12",
        "set aside 0",
        "launch 1,1,1 cluster=1 overlaps=0 window=0",
        "unmap pages 2097152",
    ]


@LONG
@pytest.mark.usefixtures("driver_log")
def test_tuning_compiles_for_the_next_call_meanwhile_and_only_once(command: Command, tmp_path: Path) -> None:
    """Those compiles are known by their niceness."""
    ptxas = script(tmp_path / "counting", f'nice >>{tmp_path}/runs; exec ptxas "$@"')
    (tmp_path / "calls").write_text(
        "".join(f"add x=ones:{kind}:4096 y=ones:{kind}:4096\n" for kind in ("fp32", "fp16"))
    )
    words = ("tune", ADD, "--calls=calls", "--knobs=none", "-dcuda", "-j4", "-o", "add.json")
    done = command(*words, env={"TILEC_PTXAS": ptxas, "TILEC_CACHE": str(tmp_path / "cache")})
    assert done.returncode == 0, done.stderr
    runs = list(map(int, (tmp_path / "runs").read_text().split()))
    assert min(os.nice(0) + 4, 19) in runs
    (tmp_path / "runs").unlink()
    assert command(*words, env={"TILEC_PTXAS": ptxas, "TILEC_CACHE": str(tmp_path / "cache")}).returncode == 0
    assert not (tmp_path / "runs").exists()
