"""Timers for the peers. Like a launcher's `time`, each flushes the caches before every run and gives a median."""

import statistics
import time
from collections.abc import Callable

import torch

BUDGET_SECONDS = 0.1
WARM_UP_SECONDS = 0.3  # an idle GPU takes that long to raise its clock
IDLE_SECONDS = 0.1  # a shorter pause does not lower it
FLUSH_BYTES = 256 << 20
FLUSH_SECONDS = 1e-4
NAP_SECONDS, PATIENCE_NAPS = 0.01, 50


def _runs_within(seconds: float, each: float) -> int:
    return max(3, min(201, int(seconds / each)))


def _await_idle_threads() -> None:
    """A library's threads go on spinning after its call, and would take cores from the next contender."""
    for _ in range(PATIENCE_NAPS):
        start = time.process_time()
        time.sleep(NAP_SECONDS)
        if time.process_time() - start < NAP_SECONDS / 4:
            return


class HostTimer:
    def __init__(self) -> None:
        self._flush = torch.empty(FLUSH_BYTES // 2, dtype=torch.uint8).numpy()  # numpy wakes no pool of threads

    def _once(self, run: Callable[[], object]) -> float:
        self._flush += 1  # a plain fill would bypass the caches
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    def __call__(self, run: Callable[[], object]) -> float:
        _await_idle_threads()
        start = time.perf_counter()
        self._once(run)
        count = _runs_within(BUDGET_SECONDS, time.perf_counter() - start)
        return statistics.median(self._once(run) for _ in range(count))


class CudaTimer:
    def __init__(self, budget_seconds: float, warm_up_seconds: float = WARM_UP_SECONDS) -> None:
        self._budget_seconds, self._warm_up_seconds, self._last_busy = budget_seconds, warm_up_seconds, 0.0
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
        each = self._several(run, 3)
        count = _runs_within(self._budget_seconds, each + FLUSH_SECONDS)
        start = time.perf_counter()
        while start - self._last_busy > IDLE_SECONDS and time.perf_counter() < start + self._warm_up_seconds:
            self._several(run, count)
        seconds = self._several(run, count)
        self._last_busy = time.perf_counter()
        return seconds
