"""Triton's front end accepts the library. `./dev test --long` runs this file where Triton is installed."""

from types import SimpleNamespace
from typing import Any

import pytest
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from bench import peers
from bench.library import LibraryRow
from bench.library_rows import ROWS

TARGET = GPUTarget("cuda", 90, 32)


def translate(kernel: Any, *arguments: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
    """The first half of a launch, for an H100 that need not be there."""
    backend, context = make_backend(TARGET), triton._C.libtriton.ir.context()
    bound = create_function_from_signature(kernel.signature, kernel.params, backend)(*arguments, **keywords)
    options, *description = kernel._pack_args(backend, keywords, *bound)
    triton._C.libtriton.ir.load_dialects(context)
    backend.load_dialects(context)
    helpers = backend.get_codegen_implementation(options), backend.get_module_map()
    return ASTSource(kernel, *description).make_ir(TARGET, options, *helpers, context)


@pytest.mark.parametrize("key", ROWS)
def test_triton_accepts(key: str, monkeypatch: pytest.MonkeyPatch) -> None:
    modules = []
    monkeypatch.setattr(triton.JITFunction, "run", lambda *given, **named: modules.append(translate(*given, **named)))
    monkeypatch.setattr(triton.testing, "do_bench", lambda launch, **_: [launch() or 0.0] * 3)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(multi_processor_count=132))
    call, path, launcher = LibraryRow(key).make("fp16", "cpu", is_gpu=False)
    peers.under_triton(path, launcher)(*call.arguments)
    assert modules and all(module.verify() for module in modules)
