"""Times the rows of kernels/. A result is checked against the library's, in the same type, before it is timed."""

import fnmatch
import functools
import importlib.util
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import tilec
from bench import peers
from bench.library_rows import ROWS, Call, Maker
from bench.running import TORCH_TYPES, Bench, Contender, Measurement

KERNELS = Path(__file__).parents[1] / "kernels"


def first_of(results: Any) -> Any:
    return results[0] if isinstance(results, tuple) else results


@dataclass(frozen=True)
class LibraryRow:
    key: str

    @property
    def name(self) -> str:
        return f"kernels/{self.key}"

    def make(self, dtype: str, place: str, is_gpu: bool) -> tuple[Call, Path, str]:
        """The call, and its launcher's file and name."""
        torch.manual_seed(0)
        call = ROWS[self.key](Maker(place, TORCH_TYPES[dtype], is_gpu))
        file, launcher = call.launcher.split(".")
        return call, KERNELS / f"{file}.tile", launcher


def precompile(row: LibraryRow, dtype: str, device: str, with_triton: bool) -> None:
    call, path, launcher = row.make(dtype, "cuda", is_gpu=True)
    if with_triton:
        peers.under_triton(path, launcher, 0)(*call.arguments)
    getattr(tilec.load(path, device=device), launcher)(*call.arguments)


class LibraryBench(Bench):
    def _launching(self, launcher: tilec.Launcher, arguments: list[Any]) -> Contender:
        def result() -> Any:
            first = first_of(launcher(*arguments))
            return first if self.shares_tensors else torch.from_dlpack(tilec.array(first))

        return Contender(result, self._own(launcher, arguments, {}).time)

    def _rivals(self, row: LibraryRow, call: Call, path: Path, name: str) -> dict[str, Contender]:
        arguments = [self._for_tilec([each])[0] if torch.is_tensor(each) else each for each in call.arguments]
        rivals = {"tilec": self._launching(getattr(tilec.load(path, device=self.device), name), arguments)}
        if self.options.tune and "autotune" in path.read_text():
            launcher = getattr(tilec.load(shutil.copy(path, self._folder.name), device=self.device), name)
            rivals["tilec tuned"] = self._launching(launcher, arguments)
            rivals["tilec tuned"].prepare = functools.partial(launcher.tune, *arguments)
        functions = {"PyTorch": call.library}
        if self.place == "cuda" and importlib.util.find_spec("triton"):
            under_triton = peers.under_triton(path, name)
            functions["Triton"] = lambda: first_of(under_triton(*call.arguments))
        for peer, function in functions.items():
            is_skipped = any(fnmatch.fnmatchcase(f"{peer}:{row.name}", pattern) for pattern in self.options.skip)
            if function and self.has_peers and not is_skipped:
                rivals[peer] = self._peer(function, [], {})
        return rivals

    def measure_library(self, row: LibraryRow, dtype: str) -> Measurement:
        call, path, name = row.make(dtype, self.place, self.device.is_gpu)
        rivals = self._rivals(row, call, path, name)
        expected = (call.library or rivals["tilec"].result)().to(self.place)
        tensors = [each for each in (*call.arguments, expected) if torch.is_tensor(each)]
        moved = call.bytes or sum(each.nbytes for each in tensors)
        measurement = self._start(row.name, "library", dtype, moved, call.flops)
        precision = "bf16" if call.is_rough or expected.dtype == torch.bfloat16 else dtype
        return self._finish(measurement, rivals, expected.float(), precision)
