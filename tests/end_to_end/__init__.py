"""Tests of the whole product, as its users meet it."""

from pathlib import Path

import bench

ROOT = Path(__file__).parents[2]
SAMPLES = Path(__file__).parent / "samples.tile"
ADD = bench.WORKLOADS / "add.tile"
SOFTMAX = bench.WORKLOADS / "softmax.tile"
