"""The Triton kernels that torch.compile writes for a small transformer, each launch repeated under tilec on the same
arguments. It needs an NVIDIA GPU and Triton, so it runs only when it is named."""

import shutil
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import nn
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch.nn import functional

import tilec

WORDS, WIDTH, HEADS, BATCH, LENGTH = 1003, 192, 3, 4, 100

# tilec has a torch of its own, so Inductor's helpers are read from a copy, with these in place of its imports.
NAMES = """
import triton
import triton.language as tl
from math import log2 as _log2
from triton import JITFunction
from triton.language import math, math as tl_math
from triton.language.extra import libdevice

builtins_use_semantic_kwarg = True
"""


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x: Any) -> Any:
        q, k, v = self.qkv(self.first_norm(x)).view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        place = torch.arange(LENGTH, device=x.device)
        scores = (q @ k.mT * 0.125).masked_fill(place[:, None] < place, -torch.inf)
        x = x + functional.dropout(self.mix((scores.softmax(-1) @ v).transpose(1, 2).flatten(2)), 0.1)
        gate, value = self.up(self.second_norm(x)).chunk(2, -1)
        return x + self.down(functional.gelu(gate) * functional.silu(value))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Embedding(WORDS, WIDTH), Block(), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS))

    def forward(self, words: Any) -> Any:
        return functional.cross_entropy(self.layers(words).float().flatten(0, 1), words.roll(-1, 1).flatten())


def write_kernel(folder: Path, name: str, source: str) -> Path:
    if not (folder / "inductor").exists():
        (folder / "inductor").mkdir()
        (folder / "inductor/__init__.py").touch()
        (folder / "inductor/triton_compat.py").write_text(NAMES)
        shutil.copy(triton_helpers.__file__, folder / "inductor")
    path = folder / f"{name}.tile"
    path.write_text(f"{NAMES}\nfrom inductor import triton_helpers\n\n@triton.jit\n{source}")
    return path


def copies_of(arguments: tuple[Any, ...]) -> list[Any]:
    """Whole storages are copied, since a kernel may be given a view and reach beyond it."""
    storages = {a.untyped_storage().data_ptr(): a.untyped_storage().clone() for a in arguments if torch.is_tensor(a)}
    return [
        a.new_empty(0).set_(storages[a.untyped_storage().data_ptr()], a.storage_offset(), a.shape, a.stride())
        if torch.is_tensor(a)
        else a
        for a in arguments
    ]


def test_a_training_step(device: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    launches, run = [], CachingAutotuner.run

    def capture(kernel: Any, *arguments: Any, **named: Any) -> Any:
        before = copies_of(arguments)
        result = run(kernel, *arguments, **named)
        launches.append((kernel, before, copies_of(arguments)))
        return result

    monkeypatch.setattr(CachingAutotuner, "run", capture)
    torch.manual_seed(0)
    model = torch.compile(Transformer().cuda().bfloat16(), options={"triton.autotune_pointwise": False})
    model(torch.randint(WORDS, (BATCH, LENGTH), device="cuda")).backward()
    assert len(launches) > 20

    faults = []
    for number, (kernel, before, wanted) in enumerate(launches):
        name, config = kernel.fn.__name__, kernel.launchers[0].config
        arguments, grid = kernel._interpret_args_grid(tuple(before), config)
        constants = {key: value for key, value in config.kwargs.items() if key in kernel.fn.arg_names}
        try:
            module = tilec.load(
                write_kernel(tmp_path, f"launch_{number}", kernel.fn.src), device=device, verify_ir=True
            )
            getattr(module, name)[grid](*arguments, **constants)
            for ours, theirs in zip(before, wanted, strict=True):
                if torch.is_tensor(ours):
                    size = float(theirs.float().nan_to_num(0, 0, 0).abs().mean())
                    limits = {"rtol": 2e-2, "atol": 2e-2 * size} if ours.is_floating_point() else {}
                    torch.testing.assert_close(ours, theirs, equal_nan=True, **limits)
        except (tilec.Error, AssertionError) as error:
            faults.append(f"launch {number}, {name}: {error}")
    print(f"{len(launches) - len(faults)} of {len(launches)} launches agree")
    assert not faults, "\n".join(faults)
