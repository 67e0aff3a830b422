"""./dev bench: picks rows, measures them, and reports."""

import argparse
import dataclasses
import fnmatch
import json
import math
import os
import statistics
import sys
import tempfile
import timeit
from typing import TYPE_CHECKING, Any

import tilec
from bench import WORKLOADS, compiling, precompiling, starting
from bench.rows import CPU_ROWS, GPU_ROWS, Row

if TYPE_CHECKING:
    from bench.library import LibraryRow
    from bench.running import Measurement


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description="Times tilec beside Triton and PyTorch.")
    parser.add_argument(
        "rows",
        nargs="*",
        help="a workload, a row's name or a pattern; or round, ragged, forms, kernels, runtime, compile, start or call",
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype", action="append", choices=["fp32", "fp16", "bf16"], help="may repeat")
    parser.add_argument("--no-tune", dest="tune", action="store_false", help="time tilec untuned only")
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="time tilec only")
    parser.add_argument("--torch-compile", action="store_true", help="also time torch.compile, which is slow to start")
    parser.add_argument(
        "--skip", action="append", default=[], metavar="PEER:ROW", help="leave out a peer, as in 'Triton:softmax/*'"
    )
    parser.add_argument(
        "--patience", type=float, default=600, help="on CUDA, leave out Triton where it compiles for more seconds"
    )
    parser.add_argument("--rounds", type=int, default=3, help="how many times each contender is timed")
    parser.add_argument("--seconds", type=float, default=0.03, help="on an NVIDIA GPU, the length of one timing")
    parser.add_argument(
        "--peak-tflops", type=float, help="the device's limit (default: 800 for an H100; measured on a CPU)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, and the table on standard error")
    return parser.parse_args()


def is_picked(options: argparse.Namespace, name: str, kind: str = "") -> bool:
    names = (name, name.partition("/")[0], kind)
    return not options.rows or any(fnmatch.fnmatchcase(each, pattern) for pattern in options.rows for each in names)


def say(options: argparse.Namespace, line: str) -> None:
    print(line, file=sys.stderr if options.json else sys.stdout, flush=True)


def best_of(measurement: "Measurement", own: bool) -> float:
    return min((s for name, s in measurement.seconds.items() if name.startswith("tilec") == own), default=math.nan)


def describe(measurement: "Measurement") -> str:
    best = best_of(measurement, own=True)
    is_arithmetic = measurement.flops > 0
    rate = (
        f"{measurement.flops / best / 1e12:7.3g} TFLOP/s"
        if is_arithmetic
        else f"{measurement.bytes / best / 1e9:7.1f} GB/s   "
    )
    times = [f"{name} {seconds * 1e6:.{1 if seconds < 1e-4 else 0}f}" for name, seconds in measurement.seconds.items()]
    failures = [f"{name} FAILED ({reason})" for name, reason in measurement.failures.items()]
    share = measurement.limit_seconds / best
    return f"{measurement.name:42} {measurement.dtype} {rate} {share:4.0%} of limit   us: {', '.join(times + failures)}"


def speed_ups(measurements: list["Measurement"]) -> dict[str, dict[str, float]]:
    """Geometric means of a peer's time over tilec's, by comparison and kind of row."""
    ratios: dict[str, dict[str, list[float]]] = {}
    for row in measurements:
        rivals = {"Triton": row.seconds.get("Triton", math.nan), "the fastest peer": best_of(row, own=False)}
        for own in ("tilec", "tilec tuned"):
            for rival, seconds in rivals.items():
                if own in row.seconds and not math.isnan(seconds):
                    for kind in (row.kind, "all") if row.kind in ("round", "ragged") else (row.kind,):
                        ratios.setdefault(f"{own} over {rival}", {}).setdefault(kind, []).append(
                            seconds / row.seconds[own]
                        )
    return {
        name: {kind: statistics.geometric_mean(each) for kind, each in kinds.items()} for name, kinds in ratios.items()
    }


def run_rows(
    options: argparse.Namespace, device: tilec.Device, rows: list[tuple[str, "Row | LibraryRow"]]
) -> dict[str, Any]:
    dtypes = options.dtype or (["fp16"] if device.is_gpu else ["fp32", "bf16"])
    # Attention's annotations allow only 16-bit floats.
    cases = [
        (kind, row, dtype)
        for dtype in dtypes
        for kind, row in rows
        if dtype != "fp32" or not row.name.startswith("attention/")
    ]
    on_cuda = device.name.startswith("cuda")
    if device.is_gpu:
        early = [case[1:] for case in cases if on_cuda or isinstance(case[1], Row)]
        for name in precompiling.run(early, device.name, options):
            say(options, f"{name}: Triton is left out, as it compiles for over {options.patience:g} s")
            options.skip.append(f"Triton:{name}")
    elif options.torch_compile:
        precompiling.run_torch_compile([(row, dtype) for _, row, dtype in cases if isinstance(row, Row)], device.cores)

    from bench.library import LibraryBench

    bench = LibraryBench(device, options)
    limits = {"copy_bytes_per_second": bench.copy_bytes_per_second, "peak_flops": bench.peak_flops}
    peak = f"{bench.peak_flops / 1e12:.3g} TFLOP/s" if bench.peak_flops else "arithmetic unknown (see --peak-tflops)"
    say(options, f"limits: {bench.copy_bytes_per_second / 1e9:.1f} GB/s, {peak}")
    measurements = []
    for kind, row, dtype in cases:
        measurements.append(
            bench.measure(row, kind, dtype) if isinstance(row, Row) else bench.measure_library(row, dtype)
        )
        say(options, describe(measurements[-1]))
    means = speed_ups(measurements)
    for name, kinds in means.items():
        say(options, f"speed-up of {name}: " + ", ".join(f"{kind} {mean:.2f}" for kind, mean in sorted(kinds.items())))
    return {"limits": limits, "rows": [dataclasses.asdict(row) for row in measurements], "speed_ups": means}


def library_rows(options: argparse.Namespace) -> list[tuple[str, "LibraryRow"]]:
    if options.rows and not any(pattern.startswith("kernels") for pattern in options.rows):
        return []
    from bench.library import LibraryRow
    from bench.library_rows import ROWS

    return [("library", row) for row in map(LibraryRow, ROWS) if is_picked(options, row.name)]


def time_call(device: tilec.Device) -> float:
    """The host's time for one call from Python, on arrays so small that the kernel's own time is nothing."""
    import numpy

    x: Any = numpy.ones(16, numpy.float32)
    x = x if device.name == "cpu:0" else tilec.array(x, device)
    add = tilec.load(WORKLOADS / "add.tile", device=device).add
    return min(timeit.repeat(lambda: add(x, x), number=1000, repeat=7)) / 1000


def main() -> int:
    options = parse_options()
    builds = []
    for name in filter(lambda name: is_picked(options, name), compiling.BUILDS):
        build = compiling.measure(name)
        builds.append(dataclasses.asdict(build))
        sizes = f"{build.peak_bytes / 1e6:5.0f} MB of memory {build.output_bytes / 1e3:7.0f} KB written"
        say(options, f"{name:42} {build.seconds * 1e3:7.0f} ms {sizes}")

    if builds and options.peers and options.device == "cuda":
        for each in builds:
            if seconds := compiling.triton_seconds(each["name"]):
                each["triton_seconds"] = seconds
                say(options, f"{each['name']:42} {seconds * 1e3:7.0f} ms under Triton")

    starts = {name: starting.measure(name) for name in starting.PROGRAMS if is_picked(options, name)}
    for name, seconds in starts.items():
        say(options, f"{name:42} {seconds * 1e3:7.2f} ms from starting a C program to its end")

    device = tilec.device(options.device)
    say(options, f"device: {device.name}, {device.model}, {device.cores} cores, running {device.target}")
    report: dict[str, Any] = {"device": device.model, "target": device.target, "builds": builds, "rows": []}
    if starts:
        report["start_seconds"] = starts
    if is_picked(options, "call"):
        report["call_seconds"] = time_call(device)
        say(options, f"{'call':42} {report['call_seconds'] * 1e6:7.2f} us from Python")
    if device.name.startswith(("cuda", "cpu")) and is_picked(options, "runtime"):
        from bench import launching

        report["runtime_seconds"] = launching.measure(device)
        for name, seconds in sorted(report["runtime_seconds"].items()):
            say(options, f"{'runtime/' + name:42} {seconds * 1e6:7.2f} us")
    table = GPU_ROWS if device.is_gpu else CPU_ROWS
    rows = [(kind, row) for kind in table for row in table[kind] if is_picked(options, row.name, kind)]
    rows.sort(key=lambda picked: picked[1].workload)
    every: list[tuple[str, Row | LibraryRow]] = [*rows, *library_rows(options)]
    if every:
        report |= run_rows(options, device, every)
    elif not builds and not report.keys() & {"call_seconds", "runtime_seconds", "start_seconds"}:
        sys.exit("bench: no row has such a name; there are\n" + "\n".join(r.name for rs in table.values() for r in rs))
    if options.json:
        print(json.dumps(report, indent=2))
    return any(name.startswith("tilec") for row in report["rows"] for name in row["failures"])


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory() as native_code:
            os.environ.setdefault("TILE_CACHE", native_code)  # through which precompiling hands it over
            sys.exit(main())
    except tilec.Error as error:
        sys.exit(f"bench: {error}")
