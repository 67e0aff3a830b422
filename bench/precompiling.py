"""Fills Triton's and tilec's caches from a process for each row, so that the GPU does not wait for one compiler at a
time; and likewise torch.compile's, for a CPU."""

import argparse
import fnmatch
import importlib.util
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING

from bench.rows import Row

if TYPE_CHECKING:
    from bench.library import LibraryRow

MOST_PROCESSES = 16  # each has a CUDA context and a row's tensors


def _compile(row: "Row | LibraryRow", dtype: str, device: str, with_triton: bool) -> None:
    import tilec
    from bench import library, peers, running

    if not isinstance(row, Row):
        library.precompile(row, dtype, device, with_triton)
        return
    if device.startswith("cuda"):
        tensors = running.make_tensors(row, dtype, "cuda")
    else:
        tensors = running.make_blank_tensors(row, dtype)
    if with_triton:
        peers.under_triton(row.path, row.workload, 0)(*tensors, **row.scalars)
    getattr(tilec.load(row.path, device=device), row.workload)(*tensors, **row.scalars)


def run(cases: list[tuple["Row | LibraryRow", str]], device: str, options: argparse.Namespace) -> list[str]:
    """Returns the names of the rows that took longer than options.patience. Other faults show when a row is timed."""
    has_triton = device.startswith("cuda") and options.peers and bool(importlib.util.find_spec("triton"))
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["bench.running"] + ["triton"] * has_triton)
    waiting, slow = list(cases), []
    running: dict[BaseProcess, tuple[str, float]] = {}
    while waiting or running:
        while waiting and len(running) < min(len(os.sched_getaffinity(0)), MOST_PROCESSES):
            row, dtype = waiting.pop()
            is_skipped = any(fnmatch.fnmatchcase(f"Triton:{row.name}", pattern) for pattern in options.skip)
            with_triton = has_triton and not is_skipped
            started = context.Process(target=_compile, args=(row, dtype, device, with_triton), daemon=True)
            started.start()
            running[started] = row.name, time.monotonic() + options.patience
        wait([process.sentinel for process in running], min(end for _, end in running.values()) - time.monotonic())
        for process, (name, end) in list(running.items()):
            if process.is_alive() and time.monotonic() >= end:
                process.kill()
                process.join()
                slow.append(name)
            if not process.is_alive():
                del running[process]
    return slow


def _torch_compile(row: Row, dtype: str, threads: int) -> None:
    import torch

    from bench import peers, running

    if row.workload in peers.COMPILABLE:
        torch.set_num_threads(threads)  # which is part of the code
        peers.compiled(row.workload)(*running.make_tensors(row, dtype, "cpu"), **row.scalars)


def run_torch_compile(cases: list[tuple[Row, str]], threads: int) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # or the compiler starts CUDA, which does not survive a fork
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["bench.running", "torch._inductor.compile_fx"])
    with ProcessPoolExecutor(min(threads, MOST_PROCESSES), context) as pool:
        for job in [pool.submit(_torch_compile, *case, threads) for case in cases]:
            job.result()
