"""Measures the compiler itself: the whole command's time and peak memory, and the size of what it writes."""

import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench import WORKLOADS, rows


@dataclass
class Build:
    name: str
    seconds: float
    peak_bytes: int
    output_bytes: int


def _variant(workload: str, signature: str, grid: str) -> list[str]:
    kernel = ["--kernel-name", f"{workload}_kernel", "--signature", signature, "--grid", grid]
    return [str(WORKLOADS / f"{workload}.tile"), "--target", "vulkan:matrix16", *kernel, "-o", "variant.spv"]


_MATMUL = "*fp16:16, " * 3 + "i32:16, " * 3 + "i32:16, i32:1, " * 3 + "128, 128, 32, 8"

# What one call compiles, with ptxas if that is on the PATH.
_CALLS = {
    "compile/matmul-cuda": rows.matmul(4096, 4096, 4096),
    "compile/attention-cuda": rows.attention(4, 32, 4096, 4096, 128),
    "compile/attention-causal-cuda": rows.attention(4, 32, 4096, 4096, 128, causal=True),
}

BUILDS = {
    **{name: ["-I", str(WORKLOADS), "-n", "call", "--target", "cuda:sm_90a", "-o", "call.tilebin"] for name in _CALLS},
    "compile/matmul-variant": _variant("matmul", _MATMUL, "cdiv(m, BM) * cdiv(n, BN)"),
    **{
        f"compile/softmax-variant-{width}": _variant(
            "softmax", f"*fp16:16, *fp16:16, i32, i32:16, i32:16, {width}", "64"
        )
        for width in (1024, 131072)
    },
    **{f"compile/{path.stem}": [str(path), "-o", "all.tilebin"] for path in sorted(WORKLOADS.glob("*.tile"))},
}


def measure(name: str) -> Build:
    """A child's peak memory starts from its parent's, so call this before importing anything large."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / BUILDS[name][-1]
        words = ["tilec", "-O3", *BUILDS[name][:-1], str(output)]
        if name in _CALLS:
            words.append(str(Path(folder) / "call.tile"))
            Path(words[-1]).write_text(_CALLS[name].caller())
        quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        times: list[float] = []
        while len(times) < 9 and sum(times) < 1:
            start = time.perf_counter()
            _, status, usage = os.wait4(os.posix_spawnp(words[0], words, os.environ, file_actions=quiet), 0)
            times.append(time.perf_counter() - start)
            if status:
                sys.exit(f"bench: {name} failed")
        return Build(name, statistics.median(times), usage.ru_maxrss * 1024, output.stat().st_size)


def triton_seconds(name: str) -> float | None:
    """Of the same call's first config, with an empty cache but in a process that has compiled before. Needs a GPU."""
    if name not in _CALLS:
        return None
    import triton

    from bench import peers, running

    times: list[float] = []
    with tempfile.TemporaryDirectory() as folder, triton.knobs.cache.scope(), triton.knobs.compilation.scope():
        triton.knobs.cache.dir = folder
        triton.knobs.compilation.listener = lambda **event: times.append(event["times"].total / 1e6)
        for row in (rows.add(1024), _CALLS[name]):
            # Not the cached launcher, whose configs the rows will need.
            launcher = peers.under_triton.__wrapped__(row.path, row.workload)
            for tuner in peers.autotuners(launcher):
                tuner.configs = tuner.configs[:1]
            launcher(*running.make_tensors(row, "fp16", "cuda"), **row.scalars)
    return times[-1]
