"""The rows named `start`: a whole C program that makes one call on the CPU, from its start to its end."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench import WORKLOADS

ROOT = Path(__file__).parents[1]
RUNS = 201

# The options that its bundle is compiled with, or None for a program that does nothing.
PROGRAMS = {"start/nothing": None, "start/softmax-cpu": ["--target", "cpu"], "start/softmax-every-target": []}


def _build(options: list[str] | None, folder: Path) -> Path:
    libraries = Path(shutil.which("tilec") or "").parents[1] / "lib"
    inputs: list[str | Path] = ["nothing.c"]
    if options is None:
        (folder / "nothing.c").write_text("int main(void) { return 0; }\n")
    else:
        tilec: list[str | Path] = ["tilec", WORKLOADS / "softmax.tile", *options, "-o", "softmax.o"]
        subprocess.run(tilec, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        inputs = [ROOT / "examples/softmax_cpu.c", "softmax.o", f"-L{libraries}", "-ltile", f"-Wl,-rpath,{libraries}"]
    headers = ["-I.", f"-I{ROOT}/runtime/include", f"-I{libraries.parent}/include"]
    subprocess.run(["cc", "-O2", *headers, *inputs, "-o", "program"], cwd=folder, check=True)
    return folder / "program"


def measure(name: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        program = _build(PROGRAMS[name], Path(folder))
        quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        times = []
        for _ in range(RUNS):
            start = time.perf_counter()
            _, status = os.waitpid(os.posix_spawn(program, [str(program)], {}, file_actions=quiet), 0)
            times.append(time.perf_counter() - start)
            if status:
                sys.exit(f"bench: {name} failed")
        return statistics.median(times)
