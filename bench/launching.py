"""The rows named `runtime`: a launch's host time, and for CUDA what each of the driver's options does."""

import importlib.util
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import tilec
from bench import WORKLOADS, peers

SOURCE = Path(__file__).with_name("copies.tile")
RUNS, LAUNCHES = 51, 200  # too few to fill the driver's queue


def _from_c(device: tilec.Device) -> dict[str, float]:
    prefix = Path(shutil.which("tilec") or "").parents[1]
    flags = [f"-I{prefix}/include", f"-I{SOURCE.parents[1]}/runtime/include", "-O2"]
    with tempfile.TemporaryDirectory() as folder:
        program, bundle = Path(folder, "runtime"), Path(folder, "copies.tilebin")
        subprocess.run(["tilec", SOURCE, "--target", device.target, "-o", bundle], check=True)
        subprocess.run(
            ["cc", *flags, Path(__file__).with_suffix(".c"), prefix / "lib/libtile.a", "-lm", "-o", program], check=True
        )
        lines = subprocess.run([program, device.name, bundle], check=True, stdout=subprocess.PIPE, text=True).stdout
    return {name: float(seconds) for name, seconds in map(str.split, lines.splitlines())}


def _host_time(run: Callable[[], object], count: int = LAUNCHES) -> float:
    def once() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            run()
        return (time.perf_counter() - start) / count

    return statistics.median(once() for _ in range(RUNS))


def measure(device: tilec.Device) -> dict[str, float]:
    if not device.is_gpu:
        return _from_c(device)
    module, add = tilec.load(SOURCE, device=device), tilec.load(WORKLOADS / "add.tile", device=device).add
    x, y = torch.zeros(16, device="cuda"), torch.zeros(16, device="cuda")
    a = torch.zeros(256, 256, dtype=torch.float16, device="cuda")
    matmul = tilec.load(WORKLOADS / "matmul.tile", device=device).matmul
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        module.chain(x, y)
    seconds = _from_c(device) | {
        "launch/python": _host_time(lambda: module.copy_into(x, y)),
        "launch/python-with-result": _host_time(lambda: add(x, y)),
        "launch/python-matmul": _host_time(lambda: matmul(a, a)),
        "launch/pytorch-with-result": _host_time(lambda: x + y),
        "launch/chain": _host_time(lambda: module.chain(x, y), LAUNCHES // 8),
        "launch/chain-in-a-graph": _host_time(graph.replay, LAUNCHES // 8),
    }
    if importlib.util.find_spec("triton"):
        copy_into = peers.under_triton(SOURCE, "copy_into")
        seconds["launch/triton"] = _host_time(lambda: copy_into(x, y))
    return seconds
