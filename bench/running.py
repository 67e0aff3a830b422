"""Times rows: tilec and its peers in one process and in alternation, each checked against fp32 first."""

import argparse
import ctypes
import fnmatch
import functools
import importlib.util
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

import tilec
from bench import peers, references
from bench.rows import Indices, Row
from bench.timers import CudaTimer, HostTimer

HERE = Path(__file__).parent
ROUNDS = 3
TORCH_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# The largest error allowed, relative to an element's size plus the mean size.
TOLERANCES = {"fp32": 1e-3, "fp16": 2e-2, "bf16": 1e-1}


@dataclass
class Measurement:
    name: str
    kind: str
    dtype: str
    bytes: int
    flops: int
    limit_seconds: float
    seconds: dict[str, float] = field(default_factory=dict)  # by contender
    failures: dict[str, str] = field(default_factory=dict)


@dataclass
class Contender:
    result: Callable[[], Any]
    time: Callable[[], float]
    prepare: Callable[[], object] = lambda: None


def _keep_freed_memory() -> None:
    """Otherwise each large result is mapped afresh, and every contender's time is mostly page faults."""
    m_trim_threshold, m_mmap_max = -1, -4  # of malloc.h
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(m_mmap_max, 0)
    mallopt(m_trim_threshold, -1)


def make_tensors(row: Row, dtype: str, place: str) -> list[Any]:
    return [
        torch.randint(array.bound, (array.count,), device=place)
        if isinstance(array, Indices)
        else torch.randn(array, device=place).to(TORCH_TYPES[dtype])
        for array in row.arrays
    ]


def make_blank_tensors(row: Row, dtype: str) -> list[Any]:
    return [
        torch.zeros(array.count, dtype=torch.int64)
        if isinstance(array, Indices)
        else torch.zeros(array, dtype=TORCH_TYPES[dtype])
        for array in row.arrays
    ]


class Bench:
    def __init__(self, device: tilec.Device, options: argparse.Namespace) -> None:
        self.device, self.options = device, options
        self.on_cpu = device.name == "cpu:0"
        self.place = "cuda" if device.is_gpu and "NVIDIA" in device.model and torch.cuda.is_available() else "cpu"
        self.shares_tensors = self.on_cpu or (self.place == "cuda" and device.name.startswith("cuda"))
        self.has_peers = options.peers and (self.on_cpu or self.place == "cuda")
        self.timer = CudaTimer(options.seconds) if self.place == "cuda" else HostTimer()
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        if self.on_cpu:
            torch.set_num_threads(device.cores)
            _keep_freed_memory()
        self._folder = tempfile.TemporaryDirectory()
        self._copied_bytes, self._copies = self._make_copies()
        self.copy_bytes_per_second = max(self._copy_speed() for _ in range(ROUNDS))
        if not self.on_cpu:
            self._copies.clear()  # only a CPU's are timed again, and they hold 2 GiB of a GPU's memory
        self.peak_flops = self._peak_flops()

    def _for_tilec(self, tensors: list[Any]) -> list[Any]:
        return tensors if self.shares_tensors else [tilec.array(tensor.cpu(), self.device) for tensor in tensors]

    def _peer(self, function: Callable[..., Any], arguments: list[Any], scalars: dict[str, int]) -> Contender:
        run = functools.partial(function, *arguments, **scalars)
        return Contender(run, lambda: self.timer(run))

    def _own(self, launcher: tilec.Launcher, arguments: list[Any], scalars: dict[str, int]) -> Contender:
        if self.shares_tensors:
            return self._peer(launcher, arguments, scalars)
        return Contender(
            lambda: torch.from_dlpack(tilec.array(launcher(*arguments, **scalars))),
            lambda: launcher.time(*arguments, **scalars),
        )

    def _make_copies(self) -> tuple[int, list[Contender]]:
        x = torch.randn(1 << (28 if self.device.is_gpu else 25), device=self.place)
        copies = [self._own(tilec.load(HERE / "copy.tile", device=self.device).copy, self._for_tilec([x]), {})]
        if self.on_cpu or self.place == "cuda":
            copies.append(self._peer(torch.empty_like(x).copy_, [x], {}))
        return 2 * x.nbytes, copies

    def _copy_speed(self) -> float:
        return self._copied_bytes / min(copy.time() for copy in self._copies)

    def _peak_flops(self) -> float | None:
        if self.options.peak_tflops or "H100" in self.device.model or "H200" in self.device.model:
            return float(self.options.peak_tflops or 800) * 1e12
        if not self.on_cpu:
            return None
        library = Path(self._folder.name) / "multiply_add.so"
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, HERE / "multiply_add.c", "-o", library], check=True)
        loop = ctypes.CDLL(str(library)).multiply_add
        loop.restype = ctypes.c_int64
        rates = []
        with ThreadPoolExecutor(self.device.cores) as pool:
            for _ in range(ROUNDS):
                seeds = [ctypes.byref(ctypes.c_float(0.5)) for _ in range(self.device.cores)]
                start = time.perf_counter()
                flops = sum(pool.map(functools.partial(loop, ctypes.c_int64(50_000_000)), seeds))
                rates.append(flops / (time.perf_counter() - start))
        return float(max(rates))

    def _contenders(self, row: Row, tensors: list[Any], dtype: str) -> dict[str, Contender]:
        arguments = self._for_tilec(tensors)
        contenders = {}
        copy = Path(shutil.copy(row.path, self._folder.name))  # winners are stored beside it, out of the other's sight
        for name, path in [("tilec", row.path)] + [("tilec tuned", copy)] * self.options.tune:
            launcher = getattr(tilec.load(path, device=self.device), row.workload)
            contenders[name] = self._own(launcher, arguments, row.scalars)
            if path == copy:
                contenders[name].prepare = functools.partial(launcher.tune, *arguments, **row.scalars)
        if not self.has_peers:
            return contenders

        functions = {"PyTorch": peers.LIBRARY[row.workload]}
        if self.place == "cuda" and importlib.util.find_spec("triton"):
            functions["Triton"] = peers.under_triton(row.path, row.workload)
        if self.place == "cuda" and row.workload == "attention":
            functions["cuDNN"] = peers.cudnn_attention
        if self.on_cpu:
            functions |= peers.on_cpu(row.workload, dtype, self.device.cores)
        if self.options.torch_compile and row.workload in peers.COMPILABLE:
            functions["torch.compile"] = peers.compiled(row.workload)
        for name, function in functions.items():
            if not any(fnmatch.fnmatchcase(f"{name}:{row.name}", pattern) for pattern in self.options.skip):
                contenders[name] = self._peer(function, tensors, row.scalars)
        if self.on_cpu and dtype == "fp32" and row.workload in ("add", "embedding", "matmul"):
            arrays = [tensor.numpy() for tensor in tensors]
            contenders["numpy"] = self._peer(getattr(references, row.workload), arrays, row.scalars)
        return contenders

    def _fault(self, contender: Contender, expected: Any, dtype: str) -> str | None:
        try:
            contender.prepare()
            actual = torch.as_tensor(contender.result()).to(self.place).float()
        except (tilec.Error, RuntimeError) as error:
            return str(error).splitlines()[0]
        size = expected.abs()
        worst = float(((actual - expected).abs_() / (size + size.mean())).max())
        return None if worst <= TOLERANCES[dtype] else f"wrong result: a relative error of {worst:.3g}"

    def measure(self, row: Row, kind: str, dtype: str) -> Measurement:
        torch.manual_seed(0)
        tensors = make_tensors(row, dtype, self.place)
        expected = peers.LIBRARY[row.workload](
            *(t.float() if t.is_floating_point() else t for t in tensors), **row.scalars
        )
        moved = row.bytes_moved(TORCH_TYPES[dtype].itemsize)
        measurement = self._start(row.name, kind, dtype, moved, row.flops)
        return self._finish(measurement, self._contenders(row, tensors, dtype), expected, dtype)

    def _start(self, name: str, kind: str, dtype: str, moved: int, flops: int) -> Measurement:
        limit = max(moved / self.copy_bytes_per_second, flops / self.peak_flops if self.peak_flops else 0)
        return Measurement(name, kind, dtype, moved, flops, limit)

    def _finish(
        self, measurement: Measurement, contenders: dict[str, Contender], expected: Any, dtype: str
    ) -> Measurement:
        for name, contender in contenders.items():
            if fault := self._fault(contender, expected, dtype):
                measurement.failures[name] = fault
        names = [name for name in contenders if name not in measurement.failures]
        # A launcher's own `time` warms up and takes a median, so alone it needs no more.
        count = self.options.rounds if self.shares_tensors or len(names) > 1 else 1
        rounds, copy_speeds = [], []
        for _ in range(count):
            # A virtual machine's memory may change its speed twofold from one minute to the next.
            if self._copies and not measurement.flops:
                copy_speeds.append(self._copy_speed())
            rounds.append([contenders[name].time() for name in names])
        if copy_speeds:
            measurement.limit_seconds = measurement.bytes / statistics.median(copy_speeds)
        measurement.seconds = dict(zip(names, map(statistics.median, zip(*rounds, strict=True)), strict=True))
        return measurement
