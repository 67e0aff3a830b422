"""./dev bench cpu: every row in fp32 and bf16 beside all of a CPU's peers, and then the figures that sum them up."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from typing import Any

LARGE = "matmul/2048x2048x2048"
# If set, these keep OpenBLAS from choosing for the processor.
HINDRANCES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")

type Row = dict[str, Any]


def run(*words: str, **settings: str) -> Any:
    environment = {name: value for name, value in os.environ.items() if name not in HINDRANCES} | settings
    command = [sys.executable, "-m", "bench", "--device", "cpu", "--no-tune", "--json", *words]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def best_peer(row: Row) -> float:
    return float(min(seconds for name, seconds in row["seconds"].items() if name != "tilec"))


def mean_over(rows: list[Row], *peers: str) -> float:
    """Of the first of the peers that each row has."""
    return statistics.geometric_mean(
        next(row["seconds"][peer] for peer in peers if peer in row["seconds"]) / row["seconds"]["tilec"] for row in rows
    )


def show(title: str, rows: list[Row], figures: list[str]) -> None:
    print(f"  {title}: " + ", ".join(f"{row['name']} {figure}" for row, figure in zip(rows, figures, strict=True)))


def sum_up(rows: list[Row], alone: Row) -> None:
    products = [row for row in rows if row["name"].startswith("matmul/")]
    moves = [row for row in rows if not row["flops"]]
    show("over the best peer", products, [f"{best_peer(row) / row['seconds']['tilec']:.2f}" for row in products])
    show("share of a copy", moves, [f"{row['limit_seconds'] / row['seconds']['tilec']:.0%}" for row in moves])
    print(f"  geometric mean over PyTorch: {mean_over(rows, 'PyTorch'):.2f}")
    if "torch.compile" in moves[0]["seconds"]:
        print(f"  over torch.compile: {mean_over(rows, 'torch.compile', 'PyTorch'):.2f}", end="")
        print(f", and on the rows that it generates code for {mean_over(moves, 'torch.compile'):.2f}")
    together = next(row for row in rows if row["name"] == LARGE)["seconds"]
    gains = (f"{name} {alone['seconds'][name] / seconds:.1f}" for name, seconds in together.items())
    print(f"  gain over one thread on {LARGE}: {', '.join(gains)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench cpu", description=__doc__)
    parser.add_argument("--rounds", default="1", help="how many times each contender is timed")
    parser.add_argument("--no-torch-compile", action="store_true", help="leave out the peer that is slow to start")
    options = parser.parse_args()
    alone = run(LARGE, "--rounds", "1", TILE_THREADS="1", OPENBLAS_NUM_THREADS="1")
    report = run(
        "round", "ragged", "runtime", "--rounds", options.rounds, *["--torch-compile"] * (not options.no_torch_compile)
    )
    for row in alone["rows"]:
        print(row["dtype"])
        sum_up([each for each in report["rows"] if each["dtype"] == row["dtype"]], row)
    print(f"a tiny launch from C: {report['runtime_seconds']['launch/c'] * 1e6:.2f} us")


if __name__ == "__main__":
    main()
