"""./dev bench sweep: times each workload at random sizes, looks for cliffs, and plots speed as a share of the limit.

A cliff is a call of over 30 us that takes 1.5 times as long as the next size whose extents are multiples of 16.
"""

import argparse
import dataclasses
import functools
import itertools
import json
import math
import multiprocessing
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from threading import Barrier, Lock
from typing import Any

import torch

import tilec
from bench import peers, rows
from bench.plot import Point, write_plot
from bench.rows import Row
from bench.running import TOLERANCES, make_tensors
from bench.timers import CudaTimer

CLIFF_SECONDS, ALIGNMENT = 30e-6, 16
MOST_ELEMENTS, MOST_FLOPS = 1 << 27, 4e11
BYTES_PER_SECOND, FLOPS_PER_SECOND = 3.05e12, 800e12  # an H100's
MOST_PROCESSES = 16
WIDEST_TILE, TUNING_MILLISECONDS = 16384, 1
FILTERS = [(3, 1), (1, 1), (3, 2), (5, 1), (7, 2)]  # side and step

# A workload's row from its sizes, the largest of each size, and how many of the last are not rounded up to align it.
SHAPES: dict[str, tuple[Callable[..., Row], tuple[int, ...], int]] = {
    "add": (rows.add, (1 << 26,), 0),
    "softmax": (rows.softmax, (1 << 21, 1 << 17), 0),
    "layer_norm": (rows.layer_norm, (1 << 21, 1 << 15), 0),
    "cross_entropy": (rows.cross_entropy, (1 << 18, 1 << 18), 0),
    "embedding": (lambda tokens, width: rows.embedding(tokens, (1 << 26) // width, width), (1 << 21, 1 << 14), 0),
    "matmul": (rows.matmul, (1 << 16, 1 << 16, 1 << 16), 0),
    "attention": (
        lambda q, k, heads, kind: rows.attention(1, heads, q, q if kind > 2 else k, 64 << kind % 2, kind > 2),
        (1 << 14, 1 << 16, 512, 4),
        2,
    ),
    "conv2d": (
        lambda channels, filters, images, size, kind: rows.conv2d(images, size, channels, filters, *FILTERS[kind - 1]),
        (1024, 1024, 256, 256, 5),
        3,
    ),
}


def draw(workload: str, seed: int) -> Iterator[tuple[Row, Row]]:
    """Rows whose sizes are uniform in their logarithms, each with the next aligned one."""
    make, largest, kept = SHAPES[workload]
    chance = random.Random(f"{workload} {seed}")
    while True:
        sizes = [int((most + 1) ** chance.random()) for most in largest]
        rounded = len(sizes) - kept
        aligned = [-(-size // ALIGNMENT) * ALIGNMENT for size in sizes[:rounded]] + sizes[rounded:]
        row, twin = make(*sizes), make(*aligned)
        # Most of so wide a range is too small to time, so the small are kept less often.
        wanted = chance.random() < (limit_seconds(row) / CLIFF_SECONDS) ** 0.5
        if wanted and twin.elements_moved <= 2 * MOST_ELEMENTS and twin.flops <= MOST_FLOPS:
            yield row, twin


def limit_seconds(row: Row) -> float:
    return max(row.bytes_moved(2) / BYTES_PER_SECOND, row.flops / FLOPS_PER_SECOND)


@functools.cache
def launcher(path: Path, workload: str) -> Any:
    return getattr(tilec.load(path, device="cuda"), workload)


@functools.cache
def peer(path: Path, workload: str) -> Any:
    return peers.under_triton(path, workload, TUNING_MILLISECONDS)


def compile_for(row: Row, function: Callable[[Path, str], Any]) -> None:
    function(row.path, row.workload)(*make_tensors(row, "fp16", "cuda"), **row.scalars)


def suits_triton(row: Row) -> bool:
    """It takes minutes to compile a kernel that holds a wider row in one tile."""
    first = row.arrays[0]
    return row.workload not in ("softmax", "layer_norm") or (isinstance(first, tuple) and first[-1] <= WIDEST_TILE)


def triton_runs(row: Row) -> bool:
    from triton.errors import TritonError

    try:
        compile_for(row, peer)
    except (TritonError, RuntimeError) as error:
        print(f"{row.name}: Triton is left out: {type(error).__name__}", flush=True)
        return False
    return True


def measure(row: Row, twin: Row, with_triton: bool, timer: CudaTimer) -> Point:
    tensors = make_tensors(row, "fp16", "cuda")
    expected = peers.LIBRARY[row.workload](*(t.float() if t.is_floating_point() else t for t in tensors), **row.scalars)
    size = expected.abs()
    got = torch.as_tensor(launcher(row.path, row.workload)(*tensors, **row.scalars)).float()
    is_right = bool(((got - expected).abs_() <= TOLERANCES["fp16"] * (size + size.mean()) + 1e-6).all())
    functions = {"tilec": launcher(row.path, row.workload)}
    if with_triton:
        functions["Triton"] = peer(row.path, row.workload)
        for tuner in peers.autotuners(functions["Triton"]):  # what it timed before shared the device
            tuner.cache.clear()
    seconds = {name: timer(functools.partial(each, *tensors, **row.scalars)) for name, each in functions.items()}
    aligned = math.nan
    if seconds["tilec"] > CLIFF_SECONDS:
        tensors = make_tensors(twin, "fp16", "cuda")
        aligned = timer(functools.partial(launcher(twin.path, twin.workload), *tensors, **twin.scalars))
    return Point(row.workload, row.label, limit_seconds(row), seconds, aligned, is_right)


def sweep_share(pairs: list[tuple[Row, Row]], patience: float, compiled: Barrier, turn: "Lock") -> list[Point]:
    """All processes compile at once, and then they time one after another."""
    torch.backends.cudnn.allow_tf32 = False
    with_triton = []
    try:
        for row in itertools.chain(*pairs):
            compile_for(row, launcher)
        deadline = time.monotonic() + patience
        for row, _ in pairs:
            if suits_triton(row) and time.monotonic() < deadline and triton_runs(row):
                with_triton.append(row)
        torch.cuda.empty_cache()
        timer = CudaTimer(budget_seconds=0, warm_up_seconds=0)
    finally:
        compiled.wait()
    points = []
    with turn:
        for row, twin in pairs:
            points.append(point := measure(row, twin, row in with_triton, timer))
            if point.is_fault:
                times = (
                    f"{point.seconds['tilec'] * 1e6:.0f} us, but {twin.label} takes {point.aligned_seconds * 1e6:.0f}"
                )
                print(f"{row.name}: {times if point.is_right else 'wrong result'}", flush=True)
        torch.cuda.empty_cache()
    return points


def main() -> bool:
    parser = argparse.ArgumentParser(prog="./dev bench sweep", description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=SHAPES, help="default: all")
    parser.add_argument("--count", type=int, default=200, help="sizes of each workload")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--patience", type=float, default=math.inf, help="seconds that Triton may spend compiling")
    parser.add_argument(
        "-o", dest="output", type=Path, default=Path("sweep.svg"), help="the plot; a .json goes beside it"
    )
    options = parser.parse_args()
    pairs = [
        pair
        for workload in options.workloads or SHAPES
        for pair in itertools.islice(draw(workload, options.seed), options.count)
    ]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["bench.running"])
    count = min(len(os.sched_getaffinity(0)), MOST_PROCESSES, len(pairs))
    random.Random(options.seed).shuffle(pairs)
    shares = [pairs[i::count] for i in range(count)]
    with context.Manager() as manager, context.Pool(count) as pool:
        common = options.patience, manager.Barrier(count), manager.Lock()
        points = list(itertools.chain(*pool.starmap(sweep_share, [(share, *common) for share in shares], 1)))
    points.sort(key=lambda point: list(SHAPES).index(point.workload))
    faults = sum(point.is_fault for point in points)
    print(f"{faults} of {len(points)} sizes are cliffs or wrong")
    options.output.with_suffix(".json").write_text(json.dumps([dataclasses.asdict(point) for point in points]))
    write_plot(options.output, points)
    return not faults


if __name__ == "__main__":
    sys.exit(not main())
