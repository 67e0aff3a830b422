"""Runs a kernel on a device, in another process so that a crash or a hang is only one more failure."""

import multiprocessing
import os
import re
import signal
import tempfile
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tilec
from tests.fuzz import program

Outcome = dict[str, NDArray[Any]] | str  # the buffers, or an error
PROCESSOR_SECONDS = 120  # after which SIGPROF ends the worker
TIME_LIMIT_SECONDS = 1200  # for a deadlock, however busy the machine is


@dataclass(frozen=True)
class Setting:
    device: str
    level: int
    knobs: tuple[tuple[str, int], ...] = ()

    def __str__(self) -> str:
        return f"--device {self.device} --level {self.level}" + "".join(f" --knob {k}={v}" for k, v in self.knobs)


REFERENCE = Setting("interp", 0)


def run_here(path: Path, setting: Setting) -> Outcome:
    try:
        module = tilec.load(path, device=setting.device, level=setting.level, knobs=dict(setting.knobs), verify_ir=True)
        return program.run(module.kernel, path.read_text())
    except tilec.Error as error:
        return str(error).replace(str(path), path.name)


def serve(connection: Connection, folder: Path) -> None:
    os.environ["TILEC_CACHE"] = ""
    with (folder / "output").open("a") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    while True:
        source, setting = connection.recv()
        signal.setitimer(signal.ITIMER_PROF, PROCESSOR_SECONDS)
        (folder / "output").write_text("")
        (folder / "random.tile").write_text(source)
        connection.send(run_here(folder / "random.tile", setting))


class Runner:
    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.worker: tuple[BaseProcess, Connection] | None = None

    def stop_worker(self) -> int | None:
        if self.worker is None:
            return None
        (process, connection), self.worker = self.worker, None
        process.kill()
        process.join()
        connection.close()
        return process.exitcode

    def close(self) -> None:
        self.stop_worker()
        self.folder.cleanup()

    def run(self, source: str, setting: Setting) -> Outcome:
        if self.worker is None:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            self.worker = context.Process(target=serve, args=(theirs, Path(self.folder.name)), daemon=True), ours
            self.worker[0].start()
            theirs.close()
        connection = self.worker[1]
        connection.send((source, setting))
        if not connection.poll(TIME_LIMIT_SECONDS):
            self.stop_worker()
            return f"no answer in {TIME_LIMIT_SECONDS} s"
        try:
            outcome: Outcome = connection.recv()
        except EOFError:
            self.worker[0].join()
            return f"crash with status {self.stop_worker()}: {Path(self.folder.name, 'output').read_text().strip()}"
        if isinstance(outcome, str) and setting.device.startswith("cuda"):
            self.stop_worker()  # after a kernel's fault, CUDA refuses all that the process asks
        return outcome


def difference(expected: Outcome, got: Outcome) -> str | None:
    if isinstance(expected, str):
        return f"the reference failed: {expected}"
    if isinstance(got, str):
        return got
    for name, wanted in expected.items():
        wrong = np.flatnonzero((got[name] != wanted) & ((got[name] == got[name]) | (wanted == wanted)))
        if len(wrong):
            first = f"{name}[{wrong[0]}] is {got[name][wrong[0]]}, not {wanted[wrong[0]]}"
            return f"wrong result\n{len(wrong)} of {len(wanted)} elements differ: {first}"
    return None


def kind_of(failure: str) -> str:
    """What stays the same while a kernel shrinks."""
    return re.sub(r"\d+|\[[^]]*\]", "#", failure.partition("\n")[0])
