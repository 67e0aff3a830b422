"""`triton.testing`: timing by the host's clock, tables of benchmarks, and comparing arrays."""

import csv
import dataclasses
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from . import _values
from ._native import Error

_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min, "max": max, "mean": statistics.fmean, "median": statistics.median, "all": list,
}  # fmt: skip


def _milliseconds(fn: Callable[[], object], budget: float, grad_to_none: Iterable[Any]) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + budget / 1e3
    while not times or time.perf_counter() < end:
        for tensor in grad_to_none:
            tensor.grad = None
        start = time.perf_counter()
        fn()
        for device in set(_values._devices.values()):
            device.synchronize()
        times.append((time.perf_counter() - start) * 1e3)
    return times


def do_bench(
    fn: Callable[[], object], warmup: float = 25, rep: float = 100, grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None, return_mode: str = "mean",
) -> Any:  # fmt: skip
    """The milliseconds that a call takes. `warmup` and `rep` are milliseconds too. No cache is flushed."""
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode is one of {', '.join(_SUMMARIES)}, not {return_mode!r}")
    _milliseconds(fn, warmup, grad_to_none or ())
    times = _milliseconds(fn, rep, grad_to_none or ())
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    times.sort()
    found = [times[round(quantile * (len(times) - 1))] for quantile in quantiles]
    return found[0] if len(found) == 1 else found


def do_bench_cudagraph(fn: Callable[[], object], rep: float = 20, *args: Any, **kwargs: Any) -> Any:
    """As do_bench: there is no graph."""
    return do_bench(fn, 0, rep, *args, **kwargs)


def assert_close(x: Any, y: Any, atol: float | None = None, rtol: float | None = None, err_msg: str = "") -> None:
    import numpy

    x, y = (_values.array(one, dtype="fp64").numpy() if hasattr(one, "__dlpack__") else one for one in (x, y))
    numpy.testing.assert_allclose(x, y, rtol or 0, 1e-2 if atol is None else atol, err_msg=err_msg)


def _read_peaks(*args: Any, **kwargs: Any) -> NoReturn:
    raise Error("triton.testing has no clocks or peak speeds under tilec; `tilec profile` measures a device's peaks")


# Kernels' performance models import these. The stand-ins' autotuner never runs a model.
nvsmi = get_dram_gbps = get_max_simd_tflops = get_max_tensorcore_tflops = _read_peaks


@dataclasses.dataclass
class Benchmark:
    x_names: list[str]
    x_vals: list[Any]
    line_arg: str
    line_vals: list[Any]
    line_names: list[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Any = None


@dataclasses.dataclass
class Mark:
    fn: Callable[..., Any]
    benchmarks: Benchmark | list[Benchmark]

    def _table(self, benchmark: Benchmark, options: dict[str, Any]) -> list[list[str]]:
        rows = [[*benchmark.x_names, *benchmark.line_names]]
        for x in benchmark.x_vals:
            xs = x if isinstance(x, tuple | list) else [x] * len(benchmark.x_names)
            given = dict(zip(benchmark.x_names, xs, strict=True)) | benchmark.args | options
            results = [self.fn(**given, **{benchmark.line_arg: line}) for line in benchmark.line_vals]
            rows.append([*map(str, xs), *(f"{y[0] if isinstance(y, tuple | list) else y:.6g}" for y in results)])
        return rows

    def run(self, show_plots: bool = False, print_data: bool = False, save_path: str = "", **options: Any) -> None:
        """Prints each table, or saves it as CSV. Nothing is plotted."""
        for benchmark in self.benchmarks if isinstance(self.benchmarks, list) else [self.benchmarks]:
            rows = self._table(benchmark, options)
            if print_data:
                widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
                print(f"{benchmark.plot_name}:", *("  ".join(map(str.rjust, row, widths)) for row in rows), sep="\n")
            if save_path:
                Path(save_path).mkdir(parents=True, exist_ok=True)
                with Path(save_path, f"{benchmark.plot_name}.csv").open("w", newline="", encoding="utf-8") as file:
                    csv.writer(file).writerows(rows)


def perf_report(benchmarks: Benchmark | list[Benchmark]) -> Callable[[Callable[..., Any]], Mark]:
    return lambda fn: Mark(fn, benchmarks)
