"""The Python package with PyTorch's tensors. `./dev test --long` runs this file where PyTorch is installed."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

import tilec
from tests.end_to_end import SAMPLES, SOFTMAX


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_in_and_out(device: str, dtype: object) -> None:
    x = torch.randn(5, 80).to(dtype)[:, 3:70]
    y = tilec.load(SOFTMAX, device=device).softmax(x)
    assert type(y) is torch.Tensor
    torch.testing.assert_close(y, torch.softmax(x.float(), dim=1).to(dtype))


def test_nothing_is_copied() -> None:
    ops, x = tilec.load(SAMPLES), torch.nn.Parameter(torch.ones(2, 3))
    assert ops.scale_in_place(x) is x
    flat, y, flat_y = ops.views(x)
    assert (flat.data_ptr(), flat_y.data_ptr()) == (x.data_ptr(), y.data_ptr())
    del x, y
    assert (flat.tolist(), flat_y.tolist()) == ([2] * 6, [0] * 6)


def test_dtypes_and_arrays(device: str) -> None:
    assert tilec.load(SAMPLES).zeros_of(torch.bfloat16).dtype == "bf16"
    x = torch.randn(3, 4).to(torch.bfloat16)
    assert torch.equal(torch.from_dlpack(tilec.array(tilec.array(x, device))), x)


def test_a_tensor_without_memory_is_refused() -> None:
    with pytest.raises((tilec.Error, RuntimeError, BufferError)):
        tilec.load(SOFTMAX).softmax(torch.empty(2, 3, device="meta"))


def test_a_compiled_function_runs_under_the_stand_ins(tmp_path: Path) -> None:
    program = """
        import torch, triton, triton.language as tl

        @triton.jit
        def double(x):
            tl.store(x, tl.load(x) * 2)

        @torch.compile(fullgraph=True)
        def step(x):
            double[(1,)](x)
            return x + 1

        print(step(torch.ones(1)).item(), *torch.compile(torch.nn.Linear(1, 1, bias=False)).state_dict())
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(program))
    printed = subprocess.check_output([sys.executable, "-m", "tilec", "program.py"], cwd=tmp_path, text=True)
    assert printed == "3.0 _orig_mod.weight\n"  # the name that checkpoints have
