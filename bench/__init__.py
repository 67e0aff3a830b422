"""tilec's benchmarks and demo. docs/performance.md describes the method."""

from pathlib import Path

WORKLOADS = Path(__file__).parent / "workloads"
