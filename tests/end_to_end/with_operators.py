"""Launchers as PyTorch's custom operators: on its CUDA tensors if it has any, and else on the CPU's."""

from typing import Any

import pytest
import torch

import tilec
import tilec.torch
from tests.end_to_end import SAMPLES, SOFTMAX
from tests.end_to_end.liger_test import liger_file

PLACE = "cuda" if torch.cuda.is_available() else "cpu"
samples = tilec.load(SAMPLES)
liger = tilec.load(liger_file("rms_norm.py"))


@tilec.torch.operator("tests::softmax", tilec.load(SOFTMAX).softmax)
def softmax(x: torch.Tensor) -> torch.Tensor: ...


@tilec.torch.operator("tests::scale", samples.scale_in_place, mutates_args=["x"])
def scale(x: torch.Tensor) -> None: ...


@tilec.torch.operator("tests::views", samples.views)
def views(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]: ...


@tilec.torch.operator("tests::affine", samples.affine_kernel["cdiv(n, BLOCK)"], mutates_args=["y_ptr"])
def affine(
    x_ptr: torch.Tensor, bias_ptr: torch.Tensor | None, y_ptr: torch.Tensor, n: int, scale: float = 3.0, BLOCK: int = 32
) -> None: ...


@tilec.torch.operator("tests::rms_norm", liger.rms_norm_forward)
def rms_norm(
    X: torch.Tensor, W: torch.Tensor, eps: float, offset: float = 0, casting_mode: str = "llama", row_mode: bool = True
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, int, int, int]: ...


def randn(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device=PLACE)


def model(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    y = softmax(x * 2) + 1
    scale(y)
    z = torch.empty_like(y)
    affine(y, None, z, y.numel())
    return rms_norm(z, weights, 1e-6)[0] - 1


def plain_model(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return torch.rms_norm((torch.softmax(x * 2, 1) + 1) * 6, x.shape[1:], weights, 1e-6) - 1


@pytest.mark.parametrize(
    ("operator", "shape"), [(softmax, (5, 70)), (softmax, (0, 70)), (scale, (99,)), (views, (2, 3))], ids=str
)
def test_pytorch_finds_no_fault(operator: Any, shape: tuple[int, ...]) -> None:
    assert set(torch.library.opcheck(operator, (randn(*shape),)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"] if PLACE == "cuda" else ["default"])
def test_a_model_compiles_whole(mode: str) -> None:
    """The second mode replays CUDA graphs."""
    torch.compiler.reset()
    compiled, weights = torch.compile(model, fullgraph=True, mode=mode), randn(70)
    for rows in (5, 5, 5, 9):
        x = randn(rows, 70)
        torch.testing.assert_close(compiled(x, weights), plain_model(x, weights))


def test_a_plain_call_runs_between_graphs() -> None:
    launcher, x = tilec.load(SOFTMAX).softmax, randn(4, 9)
    compiled = torch.compile(lambda x: launcher(x * 2) + 1, backend="aot_eager")
    torch.testing.assert_close(compiled(x), torch.softmax(x * 2, 1) + 1)


def test_a_gradient_can_be_added() -> None:
    def keep(ctx: Any, inputs: object, output: torch.Tensor) -> None:
        ctx.save_for_backward(output)

    def backward(ctx: Any, slope: torch.Tensor) -> torch.Tensor:
        (y,) = ctx.saved_tensors
        return y * (slope - (slope * y).sum(1, keepdim=True))

    softmax.register_autograd(backward, setup_context=keep)
    x, slope = randn(3, 20).requires_grad_(), randn(3, 20)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, slope) for y in (softmax(x), torch.softmax(x, 1))))


def test_a_launchers_checks_hold_while_tracing() -> None:
    with pytest.raises(tilec.Error, match="'x' must have rank 2"):
        softmax(torch.empty(3, device="meta"))
