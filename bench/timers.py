"""Timers for the peers. Like a launcher's `time`, each flushes the caches before every run and gives a median."""

import statistics
import time
from collections.abc import Callable

import torch

BUDGET_SECONDS = 0.1
WARM_UP_SECONDS = 0.4  # an idle GPU takes that long to raise its clock
FLUSH_BYTES = 256 << 20


def _runs_within(seconds: float, each: float) -> int:
    return max(3, min(201, int(seconds / each)))


class HostTimer:
    def __init__(self) -> None:
        self._flush = torch.empty(FLUSH_BYTES // 2, dtype=torch.uint8).numpy()  # numpy wakes no pool of threads

    def _once(self, run: Callable[[], object]) -> float:
        self._flush += 1  # a plain fill would bypass the caches
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    def __call__(self, run: Callable[[], object]) -> float:
        start = time.perf_counter()
        self._once(run)
        count = _runs_within(BUDGET_SECONDS, time.perf_counter() - start)
        return statistics.median(self._once(run) for _ in range(count))


class CudaTimer:
    def __init__(self) -> None:
        self._flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")

    def _several(self, run: Callable[[], object], count: int) -> float:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        for start, end in events:
            self._flush.zero_()
            start.record()
            run()
            end.record()
        torch.cuda.synchronize()
        return float(statistics.median(start.elapsed_time(end) for start, end in events)) / 1e3

    def __call__(self, run: Callable[[], object]) -> float:
        each = self._several(run, 1)
        end = time.perf_counter() + WARM_UP_SECONDS
        while time.perf_counter() < end:
            each = self._several(run, _runs_within(BUDGET_SECONDS, each))
        return self._several(run, _runs_within(BUDGET_SECONDS, each))
