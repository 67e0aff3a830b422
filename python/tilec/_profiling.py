"""`python -m tilec --profile`: times each launch of a program, ranks the kernels, and writes a trace.

A launch is timed on the host, from an idle device to an idle device. One that may have compiled its kernel is timed
again on copies of its arguments, and the rest of its time is put down to compiling.
"""

import collections
import json
import os
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ._native import Array, Launcher

_SHORTEST_COMPILE_SECONDS = 2e-3
_MOST_TRACED = 1_000_000


class _Span(NamedTuple):
    name: str
    category: str
    start: float
    seconds: float
    thread: int


def _wait_for(arguments: Sequence[Any]) -> None:
    for argument in arguments:
        if isinstance(argument, Array):
            argument.device.synchronize()
            return
        if getattr(argument, "is_cuda", False):
            sys.modules["torch"].cuda.synchronize(argument.device)
            return


def _form(argument: Any) -> object:
    """As much of an argument as could call for other code."""
    if hasattr(argument, "__dlpack__"):
        return str(argument.dtype), tuple(argument.shape)
    return type(argument) if isinstance(argument, float) else argument


class Profiler:
    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        self._lock = threading.Lock()
        self._seen: set[object] = set()
        self._spans: list[_Span] = []
        self._seconds: dict[tuple[str, str], float] = collections.defaultdict(float)
        self._counts: collections.Counter[str] = collections.Counter()
        self._origin = time.perf_counter()
        self._process = os.getpid()

    def launch(self, name: str, launcher: Launcher, arguments: Sequence[Any]) -> None:
        _wait_for(arguments)
        start = time.perf_counter()
        launcher(*arguments)
        _wait_for(arguments)
        end = time.perf_counter()
        seconds, form = end - start, (launcher, *map(_form, arguments))
        if seconds >= _SHORTEST_COMPILE_SECONDS and form not in self._seen:
            self._seen.add(form)
            seconds = min(seconds, launcher.time(*arguments))
            self._add(name, "compile", start, end - start - seconds)
            self._add(name, "profiler", end, time.perf_counter() - end)
        self._add(name, "kernel", end - seconds, seconds)

    def _add(self, name: str, category: str, start: float, seconds: float) -> None:
        with self._lock:
            self._seconds[category, name] += seconds
            self._counts[name] += category == "kernel"
            if len(self._spans) < _MOST_TRACED:
                self._spans.append(_Span(name, category, start - self._origin, seconds, threading.get_native_id()))

    def _write_trace(self) -> None:
        """In Chrome's Trace Event Format, whose times are in microseconds."""
        events = [
            {"name": span.name if span.category == "kernel" else f"{span.category}: {span.name}", "cat": span.category,
             "ph": "X", "ts": span.start * 1e6, "dur": span.seconds * 1e6, "pid": self._process, "tid": span.thread}
            for span in self._spans
        ]  # fmt: skip
        text = json.dumps({"traceEvents": events})
        if self._path.exists() and not self._path.is_file():
            self._path.write_text(text, encoding="utf-8")
            return
        partial = self._path.with_name(f".{self._path.name}.{self._process}")
        try:
            partial.write_text(text, encoding="utf-8")
            partial.replace(self._path)
        finally:
            partial.unlink(missing_ok=True)

    def finish(self) -> None:
        if os.getpid() != self._process:  # a forked child's launches are not its parent's
            return
        kernels = {name: seconds for (category, name), seconds in self._seconds.items() if category == "kernel"}
        total = sum(kernels.values())
        compiling = sum(seconds for (category, _), seconds in self._seconds.items() if category == "compile")
        lines = [
            f"tilec: {total * 1e3:.3f} ms in {self._counts.total()} launches, and {compiling:.2f} s compiling",
            f"{'share':>7} {'total ms':>11} {'launches':>9} {'mean us':>10}  kernel",
        ]
        for name in sorted(kernels, key=kernels.__getitem__, reverse=True):
            seconds, count = kernels[name], self._counts[name]
            lines.append(
                f"{seconds / total:>7.1%} {seconds * 1e3:>11.3f} {count:>9} {seconds / count * 1e6:>10.1f}  {name}"
            )
        try:
            self._write_trace()
            lines.append(f"tilec: wrote {self._path}, which ui.perfetto.dev opens")
        except OSError as error:
            lines.append(f"tilec: error: cannot write {self._path}: {error.strerror}")
        print("\n".join(lines), file=sys.stderr)
