"""What tilec is compared with: each workload in PyTorch's library, and the same file under Triton."""

import functools
import importlib.machinery
import importlib.util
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
    for kernel in vars(module).values():
        if tuning_milliseconds and isinstance(kernel, triton.runtime.Autotuner):
            kernel.do_bench = functools.partial(
                triton.testing.do_bench, warmup=tuning_milliseconds / 3, rep=tuning_milliseconds
            )
    return getattr(module, workload)
