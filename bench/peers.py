"""What tilec is compared with: each workload in PyTorch's library, and the same file under Triton."""

import ctypes
import functools
import importlib.machinery
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional


def _conv2d(x: Any, w: Any, step: int, pad: int) -> Any:
    return functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), stride=step, padding=pad).permute(0, 2, 3, 1)


LIBRARY: dict[str, Callable[..., Any]] = {
    "add": lambda x, y: x + y,
    "softmax": lambda x: torch.softmax(x, dim=1),
    "layer_norm": lambda x, scale, shift: functional.layer_norm(x, x.shape[1:], scale, shift),
    "cross_entropy": lambda logits, labels: functional.cross_entropy(logits, labels, reduction="none"),
    "embedding": lambda table, ids: functional.embedding(ids, table),
    **dict.fromkeys(("matmul", "masks", "block_pointers", "descriptors"), lambda a, b: a @ b),
    "linear": lambda x, w, bias: functional.leaky_relu_(functional.linear(x, w, bias)),
    "attention": lambda q, k, v, causal: functional.scaled_dot_product_attention(q, k, v, is_causal=causal),
    "conv2d": _conv2d,
}

# For the others, torch.compile calls the same library.
COMPILABLE = ("add", "softmax", "layer_norm", "cross_entropy", "embedding")


def compiled(workload: str) -> Any:
    torch.compiler.reset()
    return torch.compile(LIBRARY[workload], dynamic=False)


def _through_fp32(function: Callable[..., Any], *tensors: Any, **scalars: int) -> Any:
    return function(*(each.float() for each in tensors), **scalars).to(tensors[0].dtype)


def _openblas_matmul(library: ctypes.CDLL, a: Any, b: Any) -> Any:
    row_major, as_it_is = 101, 111  # of cblas.h
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n)
    at = [ctypes.c_void_p(each.data_ptr()) for each in (a, b, c)]
    one, zero = ctypes.c_float(1), ctypes.c_float(0)
    library.cblas_sgemm(row_major, as_it_is, as_it_is, m, n, k, one, at[0], k, at[1], n, zero, at[2], n)
    return c


def on_cpu(workload: str, dtype: str, threads: int) -> dict[str, Callable[..., Any]]:
    """More peers, and better ones. PyTorch's own matmul is MKL's in fp32, and oneDNN's in bf16."""
    if workload in ("matmul", "conv2d") and dtype == "bf16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return {"PyTorch": functools.partial(_through_fp32, LIBRARY[workload])}  # its own is 50 times slower
    if workload != "matmul" or dtype != "fp32":
        return {}
    found: dict[str, Callable[..., Any]] = {
        "oneDNN": lambda a, b: torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")
    }
    if path := os.environ.get("BENCH_OPENBLAS"):  # ./dev sets it, since its numpy uses MKL
        library = ctypes.CDLL(path)
        library.openblas_set_num_threads(threads)
        found["OpenBLAS"] = functools.partial(_openblas_matmul, library)
    return found


def cudnn_attention(q: Any, k: Any, v: Any, causal: bool) -> Any:
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
        return LIBRARY["attention"](q, k, v, causal)


@functools.cache
def under_triton(path: Path, workload: str, tuning_milliseconds: int | None = 30) -> Any:
    """Its autotuner times each config for that long, or with None for as long as it likes."""
    import triton

    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))  # for descriptors
    loader = importlib.machinery.SourceFileLoader(f"workload_{workload}", str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path))
    loader.exec_module(module)
    launcher = getattr(module, workload)
    for tuner in autotuners(launcher):
        if tuning_milliseconds:
            tuner.do_bench = functools.partial(
                triton.testing.do_bench, warmup=tuning_milliseconds / 3, rep=tuning_milliseconds
            )
    return launcher


def autotuners(launcher: Any) -> list[Any]:
    """Triton's, in the launcher's file."""
    import triton

    return [each for each in launcher.__globals__.values() if isinstance(each, triton.runtime.Autotuner)]
