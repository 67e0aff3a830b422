"""Measures the compiler itself: the whole command's time and peak memory, and the size of what it writes."""

import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench import WORKLOADS


@dataclass
class Build:
    name: str
    seconds: float
    peak_bytes: int
    output_bytes: int


def _variant(workload: str, signature: str, grid: str, target: str = "vulkan:matrix16") -> list[str]:
    kernel = ["--kernel-name", f"{workload}_kernel", "--signature", signature, "--grid", grid]
    output = "variant.spv" if target.startswith("vulkan") else "variant.tilebin"
    return [str(WORKLOADS / f"{workload}.tile"), "--target", target, *kernel, "-o", output]


_MATMUL = "*fp16:16, " * 3 + "i32:16, " * 3 + "i32:16, i32:1, " * 3 + "128, 128, 32, 8"

BUILDS = {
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
        quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        times: list[float] = []
        while len(times) < 9 and sum(times) < 1:
            start = time.perf_counter()
            _, status, usage = os.wait4(os.posix_spawnp(words[0], words, os.environ, file_actions=quiet), 0)
            times.append(time.perf_counter() - start)
            if status:
                sys.exit(f"bench: {name} failed")
        return Build(name, statistics.median(times), usage.ru_maxrss * 1024, output.stat().st_size)
