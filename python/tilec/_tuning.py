"""Tuning from Python. The command does it, since a candidate that faults or hangs must not end this process."""

import concurrent.futures
import json
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _command
from ._native import Error

# A call's larger arrays of floats are tuned with random values, which spares writing them out.
MOST_FLOAT_BYTES = 16 << 20


def words_of(saved: str, names: Sequence[str] | None = None) -> tuple[str, list[str]]:
    """The device and the command's arguments for what Launcher._save gives, by default under its own names."""
    device, own_names, (memory, values) = json.loads(saved)
    return device, [
        *memory,
        *(f"{name}={value}" for name, value in zip(names or own_names, values, strict=True) if name),
    ]


def _tune_part(words: list[str]) -> tuple[Any, str | None]:
    """Runs wherever the executor sends it. Returns the report, and the text of the winners if there are any."""
    with tempfile.TemporaryDirectory(prefix="tilec-") as folder:
        output = Path(folder, "part.json")
        report = _command.run("tune", *words, "-o", output)
        return report, output.read_text(encoding="utf-8") if output.exists() else None


def tune(
    path: str | os.PathLike[str],
    name: str,
    calls: Iterable[Mapping[str, object]],
    *,
    executor: concurrent.futures.Executor | None = None,
    shards: int = 1,
    sweep: Mapping[str, Iterable[object]] | None = None,
    device: str = "auto",
    output: str | os.PathLike[str] | None = None,
    options: Iterable[str] = (),
) -> list[Any]:
    """Tunes each call, whose values are as the command takes them, and merges the winners into `output` as they come.

    Each call is `shards` tasks for the executor, whose workers need tilec and the file at the same path. `options` are
    more words for `tilec tune`. Returns each task's report, in order. If one fails, the others still finish.
    """
    if shards < 1:
        raise Error(f"a call is at least one shard, not {shards}")
    path = Path(path).absolute()
    output = Path(output or path.with_suffix(".tuned.json")).absolute()
    common = [str(path), name, f"--device={device}", *options]
    common += [f"--sweep={swept}={','.join(map(str, values))}" for swept, values in (sweep or {}).items()]
    tasks = [
        [*common, f"--shard={shard + 1}/{shards}", *(f"{argument}={value}" for argument, value in call.items())]
        for call in calls
        for shard in range(shards)
    ]
    with concurrent.futures.ThreadPoolExecutor(1) as own, tempfile.TemporaryDirectory(prefix="tilec-") as folder:
        futures = {(executor or own).submit(_tune_part, words): index for index, words in enumerate(tasks)}
        parts: dict[int, list[Path]] = {}  # by call
        try:
            for future in concurrent.futures.as_completed(futures):
                if future.exception() or not (winners := future.result()[1]):
                    continue
                part = Path(folder, f"{futures[future]}.json")
                part.write_text(winners, encoding="utf-8")
                parts.setdefault(futures[future] // shards, []).append(part)
                _command.run("merge", *parts[futures[future] // shards], "-o", output)
        finally:
            for future in futures:
                future.cancel()
    return [future.result()[0] for future in futures]
