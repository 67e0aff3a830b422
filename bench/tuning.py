"""./dev bench tuning: how long `tilec tune` takes from cold, and how near its winners come to the best."""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tilec
from bench import WORKLOADS, rows
from bench.rows import CPU_ROWS, GPU_ROWS, Row

PARTS = ("cold", "search", "between")
# Sizes to tune, and those between them.
GPU_LADDERS = [
    ([rows.matmul(n, n, n) for n in (1024, 2048, 4096)], [rows.matmul(n, n, n) for n in (1536, 3072)]),
    (
        [rows.matmul(m, 4096, 4096) for m in (16, 64, 256, 1024)],
        [rows.matmul(m, 4096, 4096) for m in (40, 144, 384, 640)],
    ),
    ([rows.attention(4, 16, n, n, 64) for n in (512, 2048)], [rows.attention(4, 16, 1152, 1152, 64)]),
]
CPU_LADDERS = [([rows.matmul(m, 512, 512) for m in (16, 64, 256)], [rows.matmul(m, 512, 512) for m in (40, 144)])]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench tuning", description=__doc__)
    parser.add_argument("rows", nargs="*", help="patterns of matmul and attention rows (default: all of them)")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--part", action="append", choices=PARTS, help="may repeat (default: all)")
    parser.add_argument("--knobs", default="warps,stages", help="those that `search` and `between` vary")
    parser.add_argument("--under-triton", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def picked_rows(patterns: list[str], is_gpu: bool) -> list[Row]:
    table = [row for kind in (GPU_ROWS if is_gpu else CPU_ROWS).values() for row in kind]
    wanted = [row for row in table if row.workload in ("matmul", "attention")]
    return [row for row in wanted if not patterns or any(fnmatch.fnmatchcase(row.name, each) for each in patterns)]


def shapes_of(row: Row) -> dict[str, tuple[int, ...]]:
    names = "ab" if row.workload == "matmul" else "qkv"
    return {name: shape for name, shape in zip(names, row.arrays, strict=True) if isinstance(shape, tuple)}


def time_triton(chosen: list[Row]) -> float:
    """Its autotuner with its own settings, in this process. Imports, starting CUDA and making the data do not count."""
    import torch

    from bench import peers

    seconds = 0.0
    for row in chosen:
        launcher = peers.under_triton(WORKLOADS / f"{row.workload}.tile", row.workload, None)
        arrays = [torch.randn(shape, dtype=torch.float16, device="cuda") for shape in shapes_of(row).values()]
        torch.cuda.synchronize()
        start = time.perf_counter()
        launcher(*arrays, **row.scalars)
        torch.cuda.synchronize()
        seconds += time.perf_counter() - start
    return seconds


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.device = options, folder, tilec.device(options.device)
        self.count = 0

    def fresh_path(self, suffix: str) -> Path:
        self.count += 1
        return self.folder / f"{self.count}{suffix}"

    def empty_caches(self) -> dict[str, str]:
        names = ("TILEC_CACHE", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "__GL_SHADER_DISK_CACHE_PATH")
        return os.environ | {name: tempfile.mkdtemp(dir=self.folder) for name in names}

    def tune(self, chosen: list[Row], *words: str, env: dict[str, str] | None = None) -> tuple[Path, float, int]:
        """The whole command, once for each workload. Returns the winners, the time, and how many candidates ran."""
        output, start, count = self.fresh_path(".json"), time.perf_counter(), 0
        for workload in sorted({row.workload for row in chosen}):
            calls = self.fresh_path(".calls")
            calls.write_text("\n".join(self.call_text(row) for row in chosen if row.workload == workload))
            command = ["tilec", "tune", f"{WORKLOADS / workload}.tile", f"--calls={calls}", f"--output={output}"]
            command += [f"--device={self.options.device}", "--json", *words]
            report = json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)
            count += sum(each["status"] == "timed" for each in report["candidates"])
            for each in report["candidates"]:
                if each["status"] == "dropped":
                    print(f"  dropped {each['config']} {each['knobs']}: {each['reason']}", flush=True)
        return output, time.perf_counter() - start, count

    def call_text(self, row: Row) -> str:
        arrays = [f"{name}=randn:fp16:{'x'.join(map(str, shape))}" for name, shape in shapes_of(row).items()]
        return " ".join([row.workload, *arrays, *(f"{name}={value}" for name, value in row.scalars.items())])

    def compare(self, row: Row, first: Path, second: Path) -> str:
        """Times the row with each file's winners, in turn."""
        pool = np.random.default_rng(0).standard_normal(1_000_003).astype(np.float16)
        arrays = [tilec.array(np.resize(pool, shape), self.device) for shape in shapes_of(row).values()]
        source = WORKLOADS / f"{row.workload}.tile"
        launchers = [
            getattr(tilec.load(source, device=self.device, tuned=path), row.workload) for path in (first, second)
        ]
        rounds = [[launcher.time(*arrays, **row.scalars) for launcher in launchers] for _ in range(2)]
        ours, best = map(min, zip(*rounds, strict=True))
        return f"{ours * 1e6:9.1f} us against {best * 1e6:9.1f} us: {ours / best - 1:+6.1%}"

    def cold(self, chosen: list[Row]) -> Iterator[str]:
        _, seconds, count = self.tune(chosen, "--knobs=none", env=self.empty_caches())
        yield f"cold: tilec takes {seconds:.1f} s for {len(chosen)} rows, and times {count} candidates"
        if self.device.name.startswith("cuda"):
            command = [sys.executable, "-m", "bench.tuning", "--under-triton", *(row.name for row in chosen)]
            theirs = float(subprocess.run(command, env=self.empty_caches(), stdout=subprocess.PIPE, check=True).stdout)
            yield f"cold: Triton takes {theirs:.1f} s, which is {theirs / seconds:.1f} times as long"

    def search(self, chosen: list[Row]) -> Iterator[str]:
        quick = self.tune(chosen, f"--knobs={self.options.knobs}")
        whole = self.tune(chosen, f"--knobs={self.options.knobs}", "--exhaustive")
        yield f"search: {quick[2]} candidates in {quick[1]:.1f} s; exhaustive: {whole[2]} in {whole[1]:.1f} s"
        for row in chosen:
            yield f"search:  {row.name:40} {self.compare(row, quick[0], whole[0])}"

    def between(self, chosen: list[Row]) -> Iterator[str]:
        workloads = {row.workload for row in chosen}
        ladders = [
            each for each in (GPU_LADDERS if self.device.is_gpu else CPU_LADDERS) if each[0][0].workload in workloads
        ]
        steps, gaps = ([row for ladder in ladders for row in ladder[side]] for side in (0, 1))
        neighbours, own = (self.tune(part, f"--knobs={self.options.knobs}")[0] for part in (steps, gaps))
        for row in gaps:
            yield f"between: {row.name:40} {self.compare(row, neighbours, own)}"


def main() -> None:
    options = parse_options()
    if options.under_triton:
        print(time_triton(picked_rows(options.rows, is_gpu=True)))
        return
    with tempfile.TemporaryDirectory() as folder:
        bench: Any = Bench(options, Path(folder))
        chosen = picked_rows(options.rows, bench.device.is_gpu)
        if not chosen:
            sys.exit("bench: no matmul or attention row has such a name")
        print(f"device: {bench.device.name}, {bench.device.model}", flush=True)
        for part in options.part or PARTS:
            for line in getattr(bench, part)(chosen):
                print(line, flush=True)


if __name__ == "__main__":
    main()
