"""./dev intel: compiles the workloads for Intel's GPUs with Intel's own compiler, and reports on the code.

No GPU is needed. `ocloc` must be on the PATH, or be named by the variable OCLOC.
"""

import argparse
import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench import WORKLOADS

CHIPS = ("dg2", "pvc", "bmg", "lnl")
_HALVES = "*fp16:16, "
_SIZE = "i32:16, "

# Each kernel's signature for a large, aligned problem, with the config that the cost model gives such a problem.
KERNELS = {
    "matmul": _HALVES * 3 + _SIZE * 3 + "i32:16, i32:1, " * 3 + "128, 256, 64, 8",
    "attention-64": _HALVES * 4 + "i32, i32, fp32, 64, False, 128, 64",
    "attention-128": _HALVES * 4 + "i32, i32, fp32, 128, False, 128, 64",
    "conv2d": _HALVES * 3 + "i32, i32, i32, i32:16, i32, i32, i32:16, i32, i32, i32, 128, 128, 64",
    "add": _HALVES * 3 + _SIZE + "1024",
    "softmax": _HALVES * 2 + _SIZE * 3 + "4096",
    "layer_norm": _HALVES * 4 + _SIZE + "fp32, 4096",
    "cross_entropy": _HALVES + "*i64:16, *fp32:16, " + _SIZE * 2 + "4096",
    "embedding": _HALVES + "*i64:16, " + _HALVES + _SIZE + "4096",
}
# Where a chip gets another config.
EXCEPTIONS = {("attention-128", "dg2"): _HALVES * 4 + "i32, i32, fp32, 128, False, 64, 64"}
# The first variant is then the one for a problem that fills the device.
UNCUT = ["split=1", "repack=1", "narrow=1", "pack=1", "merge=1", "chunk=1"]
# On dg2 the compiler starts each run of products with one that takes its own result for both factors.
FILLER = r"\bdpas\S* \(\S+\) +(r\d+):\w+ +null:\w+ +\1:\w+ +\1\."


@dataclass
class Report:
    """The counts are those of the main loop: the shortest with the most products, or else the whole kernel."""

    kernel: str
    chip: str
    lanes: int
    registers: int
    spill_bytes: int
    instructions: int
    products: int
    block_loads: int
    prefetches: int
    widest_load_bytes: int  # of one lane, among the other loads from device memory


def run(*words: str | Path) -> None:
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"intel: {words[0]} failed:\n{done.stdout}{done.stderr}")


def count(lines: list[str], pattern: str) -> int:
    return sum(re.search(pattern, line) is not None for line in lines)


def main_loop(assembly: str) -> list[str]:
    """A loop runs from a label to a later jump to it."""
    lines: list[str] = []
    labels: dict[str, int] = {}
    loops = []
    for line in map(str.strip, assembly.splitlines()):
        if label := re.fullmatch(r"(\w+):", line):
            labels[label[1]] = len(lines)
        elif line and not line.startswith(("//", "illegal")):
            lines.append(line)
            loops += [lines[labels[name] :] for name in re.findall(r"\bL\d+\b", line) if name in labels]
    loops = [loop for loop in loops if count(loop, r"\bdpas")]
    return min(loops, key=lambda loop: (-count(loop, r"\bdpas"), len(loop)), default=lines)


def widest_load(lines: list[str]) -> int:
    loads = re.findall(r"\bload\.ugm\.d(\d+)(?:u32)?(?:x(\d+))?\.a64", "\n".join(lines))
    return max((int(bits) // 8 * int(items or 1) for bits, items in loads), default=0)


def examine(ocloc: str, kernel: str, chip: str, knobs: list[str], folder: Path) -> Report:
    workload = kernel.partition("-")[0]
    folder.mkdir(parents=True, exist_ok=True)
    code, source = folder / "kernel.spv", folder / "kernel.tile"
    unwrap = ".fn" * ("@triton.autotune" in (WORKLOADS / f"{workload}.tile").read_text())
    source.write_text(f"import {workload}\nkernel = {workload}.{workload}_kernel{unwrap}\n")
    chosen = [
        "-I",
        str(WORKLOADS),
        "--kernel-name",
        "kernel",
        "--signature",
        EXCEPTIONS.get((kernel, chip), KERNELS[kernel]),
        "--grid",
        "4096, 1",
    ]
    chosen += [word for knob in [*UNCUT, *knobs] for word in ("--knob", knob)]
    run("tilec", source, "--target", f"level-zero:{chip}", *chosen, "-o", code)
    output: list[str | Path] = ["-out_dir", folder, "-output", "kernel", "-output_no_suffix"]
    flags = ["-options", "-ze-opt-greater-than-4GB-buffer-required"]  # as the driver builds it
    run(ocloc, "compile", "-file", code, "-spirv_input", "-device", chip, *flags, *output)
    run(ocloc, "disasm", "-file", folder / "kernel.bin", "-dump", folder)
    facts = dict(re.findall(r"(\w+): +(\d+)", (folder / ".ze_info").read_text()))
    (listing,) = [path for path in folder.glob(".text.*.asm") if "Intel_Symbol_Table" not in path.name]
    loop = main_loop(listing.read_text())
    return Report(
        kernel,
        chip,
        lanes=int(facts["simd_size"]),
        registers=int(facts["grf_count"]),
        spill_bytes=int(facts.get("spill_size", 0)) + int(facts.get("private_size", 0)),
        instructions=len(loop),
        products=count(loop, r"\bdpas") - count(loop, FILLER),
        block_loads=count(loop, r"rd:[1-9]\d*; load_block2d"),
        prefetches=count(loop, r"rd:0; load_block2d"),
        widest_load_bytes=widest_load(loop),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev intel", description=__doc__)
    parser.add_argument("kernels", nargs="*", help=f"some of {', '.join(KERNELS)} (default: all)")
    parser.add_argument("--chip", action="append", help=f"may repeat (default: {', '.join(CHIPS)})")
    parser.add_argument("--knob", action="append", default=[], metavar="NAME=N", help="may repeat")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to leave the SPIR-V and the assembly")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if unknown := [kernel for kernel in options.kernels if kernel not in KERNELS]:
        parser.error(f"there is no kernel {unknown[0]}; there are {', '.join(KERNELS)}")
    ocloc = shutil.which(os.environ.get("OCLOC", "ocloc"))
    if not ocloc:
        sys.exit("intel: ocloc was not found; install Intel's offline compiler, or set OCLOC to its path")
    titles = [field.name for field in dataclasses.fields(Report)]
    reports = []
    if not options.json:
        print(f"{titles[0]:14}", *titles[1:], sep="  ")
    with tempfile.TemporaryDirectory() as scratch:
        for kernel in options.kernels or KERNELS:
            for chip in options.chip or CHIPS:
                report = examine(ocloc, kernel, chip, options.knob, Path(options.keep or scratch) / f"{kernel}.{chip}")
                reports.append(dataclasses.asdict(report))
                if not options.json:
                    cells = (f"{reports[-1][title]:>{len(title)}}" for title in titles[1:])
                    print(f"{kernel:14}", *cells, sep="  ", flush=True)
    if options.json:
        print(json.dumps(reports, indent=2))


if __name__ == "__main__":
    main()
