"""Times operators of Liger-Kernel and flash-linear-attention at real models' shapes, under Triton and under tilec.

A process can have only one of the two. So each group of operators gets a worker for each, which compile side by side
and then time in turn. The times are the device's alone: it is kept waiting until the whole operator has been enqueued.
"""

import argparse
import gc
import importlib
import json
import os
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

type Operator = Callable[[], Any]

RUNS, SAMPLES, HOLD_CYCLES = 15, 4096, 4_000_000
TOLERANCE = 0.02  # of the root mean square of a result


def _find(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)


def _randn(*shape: int) -> Any:
    return _find("torch.randn")(*shape, device="cuda", dtype=_find("torch.bfloat16"))


def _both_ways(path: str, tensors: list[Any], *more: object) -> Operator:
    """The forward and the backward pass. Some overwrite their arguments, so later runs differ in their values."""
    function, inputs = _find(f"liger_kernel.ops.{path}"), [tensor.requires_grad_() for tensor in tensors]
    gradient = _randn(*inputs[0].shape)
    return lambda: _find("torch.autograd.grad")(function.apply(*inputs, *more), inputs, gradient)[0]


def _forward(path: str, *arguments: object, **options: object) -> Operator:
    return partial(_find(path), *arguments, **options)


def _liger() -> dict[str, Operator]:
    hidden, wide, heads = partial(_randn, 16384, 4096), partial(_randn, 8192, 14336), partial(_randn, 4, 4096)
    logits, labels = _randn(4096, 128256), _find("torch.randint")(128256, (4096,), device="cuda")
    angles = _randn(1, 4096, 128)
    return {
        "rms_norm": _both_ways("rms_norm.LigerRMSNormFunction", [hidden(), _randn(4096)], 1e-6),
        "layer_norm": _both_ways("layer_norm.LigerLayerNormFunction", [hidden(), _randn(4096), _randn(4096)], 1e-6),
        "swiglu": _both_ways("swiglu.LigerSiLUMulFunction", [wide(), wide()]),
        "geglu": _both_ways("geglu.LigerGELUMulFunction", [wide(), wide()]),
        "rope": _forward(
            "liger_kernel.ops.rope.rope_forward",
            heads(32, 128).transpose(1, 2),
            heads(8, 128).transpose(1, 2),
            angles,
            angles,
        ),
        "cross_entropy": partial(
            _find("liger_kernel.ops.cross_entropy.LigerCrossEntropyFunction").apply,
            logits.requires_grad_(),
            labels,
            None,
        ),
    }


def _tokens(count: int, batch: int = 4, length: int = 4096) -> list[Any]:
    return [_randn(batch, length, 16, 128) / 4 for _ in range(count)]


def _decay(like: Any) -> Any:
    return _find("torch.nn.functional.logsigmoid")(like.float() + 3)


def _small_fla() -> dict[str, Operator]:
    q, k, v, g = _tokens(4, batch=256, length=1)
    state = _randn(256, 16, 128, 128).float()
    return {
        "l2norm": _forward("fla.modules.norm.l2norm.l2norm", *_tokens(1, batch=16)),
        "fused_recurrent_gla": _forward(
            "fla.ops.gla.fused_recurrent_gla", q, k, v, _decay(g), initial_state=state, output_final_state=True
        ),
    }


def _one(path: str, *more: Any) -> dict[str, Operator]:
    return {path.rpartition(".")[2]: _forward(f"fla.ops.{path}", *_tokens(3), *more)}


GROUPS: dict[str, Callable[[], dict[str, Operator]]] = {
    "liger": _liger,
    "small": _small_fla,
    "attention": lambda: _one("attn.parallel_attn"),
    "simple_gla": lambda: _one("simple_gla.chunk_simple_gla", _decay(_randn(4, 4096, 16))),
    "gla": lambda: _one("gla.chunk_gla", _decay(*_tokens(1))),
    "delta_rule": lambda: _one("delta_rule.chunk_delta_rule", _randn(4, 4096, 16).sigmoid() / 4),
}


def _sample(result: Any) -> list[float]:
    flat = (result[0] if isinstance(result, tuple) else result).detach().flatten()
    return list(flat[:: max(len(flat) // SAMPLES, 1) | 1].float().tolist())


def _time(operator: Operator, flush: Any) -> float:
    cuda, times = importlib.import_module("torch.cuda"), []
    for _ in range(RUNS):
        start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        cuda._sleep(HOLD_CYCLES)
        flush.zero_()
        start.record()
        operator()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return float(statistics.median(times))


def _retune_triton(milliseconds: int) -> None:
    """What it has timed so far shared the device with the other workers."""
    tuner, timer = _find("triton.runtime.autotuner.Autotuner"), _find("triton.testing.do_bench")
    for each in gc.get_objects():
        if issubclass(type(each), tuner):
            each.cache.clear()
            each.do_bench = partial(timer, warmup=milliseconds / 2, rep=milliseconds)


def work(group: str, is_triton: bool) -> None:
    _find("torch.manual_seed")(0)
    operators = GROUPS[group]()
    if is_triton:
        _retune_triton(1)
    samples = {name: _sample(operator()) for name, operator in operators.items()}
    print(flush=True)
    sys.stdin.readline()
    if is_triton:
        _retune_triton(10)
    flush = _randn(128 << 20)
    print(json.dumps({name: [_time(operator, flush), samples[name]] for name, operator in operators.items()}))


def _start(group: str, compiler: str) -> subprocess.Popen[str]:
    command = [sys.executable, *["-m", "tilec"] * (compiler == "tilec"), "-m", "bench.packages", group]
    return subprocess.Popen(
        [*command, "--worker", compiler],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"FLA_CACHE_RESULTS": "0"},
    )


def _is_ready(worker: subprocess.Popen[str], deadline: float) -> bool:
    assert worker.stdout
    if select.select([worker.stdout], [], [], max(deadline - time.monotonic(), 0))[0] and worker.stdout.readline():
        return True
    worker.kill()
    return False


def _agree(ours: list[float], theirs: list[float]) -> bool:
    return sum((a - b) ** 2 for a, b in zip(ours, theirs, strict=True)) <= TOLERANCE**2 * sum(b * b for b in theirs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=f"of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--patience", type=float, default=600, help="leave out what compiles for more seconds")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        work(options.groups[0], options.worker == "Triton")
        return 0

    deadline, failed = time.monotonic() + options.patience, False
    workers = {(group, name): _start(group, name) for group in options.groups for name in ("tilec", "Triton")}
    ready = {key: worker for key, worker in workers.items() if _is_ready(worker, deadline)}
    for group in options.groups:
        ours, theirs = (
            json.loads(ready[group, name].communicate("\n")[0] or "{}") if (group, name) in ready else {}
            for name in ("tilec", "Triton")
        )
        if not ours:
            failed = True
            print(f"{group:24} failed under tilec")
        for name, (seconds, sample) in ours.items():
            wrong = name in theirs and not _agree(sample, theirs[name][1])
            failed |= wrong
            peer = f"{theirs[name][0] * 1e6:.0f}" if name in theirs else "not timed"
            print(f"{name:24} us: tilec {seconds * 1e6:.0f}, Triton {peer}{', and they differ' * wrong}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
