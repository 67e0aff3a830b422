"""flash-linear-attention's autograd functions, unchanged, against its naive ones or PyTorch's own operations."""

import importlib
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch.nn import functional

from tests.stand_ins.gradients import Case, check, leaf, randn

# The length is more than one chunk of 64, and no multiple of it.
LENGTH, HEADS, WIDTH, WORDS, EPS = 80, 2, 16, 50, 1e-5


def find(path: str, **options: Any) -> Callable[..., Any]:
    module, _, name = path.rpartition(".")
    function = getattr(importlib.import_module(f"fla.{module}"), name)
    return lambda *inputs: function(*inputs, **options)


def activation(name: str, reference: Callable[..., Any], *inputs: Any) -> Case:
    function = getattr(importlib.import_module("fla.modules.activations.ops"), name)
    return Case(name, function.apply, reference, inputs)


def sequence(function: str, path: str, reference: Callable[..., Any] | str, *inputs: Any, **more: Any) -> Case:
    """Compares the sequence that comes out, which is the first result."""

    def first(call: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *tensors: result[0] if isinstance(result := call(*tensors), tuple) else result

    naive = find(f"ops.{reference}") if isinstance(reference, str) else reference
    return Case(function, first(find(f"ops.{path}")), first(naive), inputs, **more)


def heads_first(path: str) -> Callable[..., Any]:
    def call(*inputs: Any) -> Any:
        result = find(f"ops.{path}")(*(one.transpose(1, 2) if one.ndim > 2 else one for one in inputs))
        return (result[0] if isinstance(result, tuple) else result).transpose(1, 2)

    return call


def swapped(path: str) -> Callable[..., Any]:
    """For a reference that takes its last two inputs in the other order."""
    return lambda *inputs: find(f"ops.{path}")(*inputs[:-2], inputs[-1], inputs[-2])


def rows() -> Any:
    return randn(2, 5, 40)


def tokens() -> Any:
    return randn(1, LENGTH, HEADS, WIDTH)


def qkv() -> tuple[Any, Any, Any]:
    return tokens(), leaf(functional.normalize(tokens(), dim=-1)), tokens()


def decay(*last: int) -> Any:
    return leaf(functional.logsigmoid(torch.randn(1, LENGTH, HEADS, *last) + 2))


def share(*last: int) -> Any:
    return leaf(torch.rand(1, LENGTH, HEADS, *last))


def norm(x: Any, weight: Any, bias: Any) -> Any:
    return functional.layer_norm(x, x.shape[-1:], weight, bias, EPS)


def labels() -> Any:
    return torch.tensor([3, 49, -100, 0, 17, 20])


def causal_convolution(x: Any, weight: Any, bias: Any) -> Any:
    return functional.silu(functional.conv1d(functional.pad(x.mT, (3, 0)), weight[:, None], bias, groups=40)).mT


# fmt: off
CASES: dict[str, Callable[[], Case]] = {
    "sigmoid": lambda: activation("SigmoidFunction", torch.sigmoid, rows()),
    "elu_plus_one": lambda: activation("ELUPlusOneFunction", lambda x: functional.elu(x) + 1, rows()),
    "log_sigmoid": lambda: Case(
        "LogSigmoidFunction", find("modules.activations.logsigmoid"), functional.logsigmoid, [rows()]),
    "swish": lambda: activation("SwishFunction", functional.silu, rows()),
    "swiglu": lambda: activation("SwiGLUFunction", lambda x, y: functional.silu(x) * y, rows(), rows()),
    "swiglu_linear": lambda: activation(
        "SwiGLULinearFunction", lambda x, y, w, b: functional.linear(functional.silu(x) * y, w, b),
        rows(), rows(), randn(8, 40), randn(8)),
    "sigmoid_glu": lambda: activation("SigmoidGLUFunction", lambda x, y: x.sigmoid() * y, rows(), rows()),
    "l2_norm": lambda: Case(
        "L2NormFunction", find("modules.norm.l2norm.l2norm"), lambda x: functional.normalize(x, dim=-1), [rows()]),
    "layer_norm": lambda: Case(
        "LayerNormFunction", find("modules.norm.layernorm.layer_norm"), norm, [rows(), randn(40), randn(40)]),
    "layer_norm_linear": lambda: Case(
        "LayerNormLinearFunction", find("modules.norm.layernorm.layer_norm_linear"),
        lambda x, w, b, *linear: functional.linear(norm(x, w, b), *linear),
        [rows(), randn(40), randn(40), randn(8, 40), randn(8)]),
    "gated_layer_norm": lambda: Case(
        "LayerNormGatedFunction", find("modules.norm.fused_norm_gate.layer_norm_gated", eps=EPS),
        lambda x, g, w, b: norm(x, w, b) * functional.silu(g), [rows(), rows(), randn(40), randn(40)]),
    "rotary": lambda: Case(
        "RotaryEmbeddingFunction", find("modules.rotary.ops.rotary_embedding"),
        find("modules.rotary.ops.rotary_embedding_ref"), [tokens(), torch.randn(LENGTH, 8), torch.randn(LENGTH, 8)]),
    "token_shift": lambda: Case(
        "TokenShift", find("modules.token_shift.ops.token_shift"), lambda x: functional.pad(x, (0, 0, 1, -1)) - x,
        [rows()]),
    "causal_convolution": lambda: Case(
        "CausalConv1dFunction", find("modules.causal_conv1d.ops.causal_conv1d", activation="silu"), causal_convolution,
        [rows(), randn(40, 4), randn(40)]),
    "cross_entropy": lambda: Case(
        "FusedCrossEntropyFunction", lambda x, y: find("modules.fused_cross_entropy.ops.cross_entropy_loss")(x, y)[0],
        lambda x, y: functional.cross_entropy(x, y, reduction="none"), [randn(6, WORDS), labels()]),
    "linear_cross_entropy": lambda: Case(
        "FusedLinearCrossEntropyFunction",
        find("modules.fused_linear_cross_entropy.ops.fused_linear_cross_entropy_loss"),
        lambda x, y, w, b: functional.cross_entropy(x @ w.T + b, y),
        [randn(6, 40), labels(), randn(WORDS, 40), randn(WORDS)]),
    "mean_pooling": lambda: Case(
        "MeanPoolingFunction", find("ops.utils.pooling.mean_pooling", chunk_size=32),
        lambda x: torch.stack([part.mean(1) for part in x.split(32, 1)], 1), [tokens()]),
    "attention": lambda: sequence(
        "ParallelAttentionFunction", "attn.parallel_attn", "attn.naive.naive_parallel_attn", *qkv()),
    "stick_breaking": lambda: sequence(
        "ParallelStickBreakingAttentionFunction", "stickbreaking_attn.parallel_stickbreaking_attn",
        "stickbreaking_attn.naive.naive_stickbreaking_attn", *qkv()),
    "recurrent_hgrn": lambda: sequence(
        "FusedRecurrentHGRNFunction", "hgrn.fused_recurrent_hgrn", "hgrn.naive.naive_recurrent_hgrn",
        randn(1, LENGTH, 32), leaf(decay(WIDTH).flatten(2))),
    "chunk_hgrn": lambda: sequence(
        "ChunkHGRNFunction", "hgrn.chunk_hgrn", "hgrn.naive.naive_recurrent_hgrn",
        randn(1, LENGTH, 32), leaf(decay(WIDTH).flatten(2))),
    "recurrent_gla": lambda: sequence(
        "FusedRecurrentFunction", "gla.fused_recurrent_gla", "gla.naive.naive_recurrent_gla", *qkv(), decay(WIDTH)),
    "chunk_gla": lambda: sequence(
        "ChunkGLAFunction", "gla.chunk_gla", "gla.naive.naive_recurrent_gla", *qkv(), decay(WIDTH)),
    "chunk_simple_gla": lambda: sequence(
        "ChunkSimpleGLAFunction", "simple_gla.chunk_simple_gla", "simple_gla.naive.naive_recurrent_simple_gla",
        *qkv(), decay()),
    "fused_chunk_simple_gla": lambda: sequence(
        "FusedChunkFunction", "simple_gla.fused_chunk_simple_gla", "simple_gla.naive.naive_recurrent_simple_gla",
        *qkv(), decay()),
    "parallel_simple_gla": lambda: sequence(
        "ParallelSimpleGLAFunction", "simple_gla.parallel_simple_gla", "simple_gla.naive.naive_recurrent_simple_gla",
        *qkv(), decay()),
    "recurrent_delta_rule": lambda: sequence(
        "FusedRecurrentFunction", "delta_rule.fused_recurrent_delta_rule",
        heads_first("delta_rule.naive.delta_rule_recurrence"), *qkv(), share()),
    "chunk_delta_rule": lambda: sequence(
        "ChunkDeltaRuleFunction", "delta_rule.chunk_delta_rule", heads_first("delta_rule.naive.delta_rule_recurrence"),
        *(leaf(one.bfloat16()) for one in (*qkv(), share())), tolerance=2e-2),
    "chunk_gated_delta_rule": lambda: sequence(
        "ChunkGatedDeltaRuleFunction", "gated_delta_rule.chunk_gated_delta_rule",
        swapped("gated_delta_rule.naive.naive_recurrent_gated_delta_rule"), *qkv(), decay(), share()),
    "chunk_kda": lambda: sequence(
        "ChunkKDAFunction", "kda.chunk_kda", "kda.naive.naive_recurrent_kda", *qkv(), decay(WIDTH), share()),
    "chunk_comba": lambda: sequence(
        "ChunkCombaFunction", "comba.chunk_comba", swapped("comba.naive.naive_recurrent_comba"),
        *qkv(), qkv()[1], decay(), share()),
    "parallel_based": lambda: sequence(
        "ParallelBasedFunction", "based.parallel_based", heads_first("based.naive.naive_parallel_based"), *qkv()),
    "fused_chunk_based": lambda: sequence(
        "FusedChunkBasedFunction", "based.fused_chunk_based", heads_first("based.naive.naive_parallel_based"), *qkv()),
    "recurrent_rwkv6": lambda: sequence(
        "FusedRecurrentRWKV6Function", "rwkv6.fused_recurrent_rwkv6",
        heads_first("rwkv6.recurrent_naive.naive_recurrent_rwkv6"), *qkv(), decay(WIDTH), randn(HEADS, WIDTH)),
    "chunk_rwkv6": lambda: sequence(
        "ChunkRWKV6Function", "rwkv6.chunk_rwkv6", heads_first("rwkv6.recurrent_naive.naive_recurrent_rwkv6"),
        *qkv(), decay(WIDTH), randn(HEADS, WIDTH)),
    "recurrent_gsa": lambda: sequence(
        "FusedRecurrentGSAFunction", "gsa.fused_recurrent_gsa", "gsa.naive.naive_recurrent_gsa",
        *qkv(), tokens(), decay(WIDTH)),
    "chunk_gsa": lambda: sequence(
        "ChunkGSAFunction", "gsa.chunk_gsa", "gsa.naive.naive_recurrent_gsa", *qkv(), tokens(), decay(WIDTH)),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients(name: str) -> None:
    torch.manual_seed(0)
    launches = check(CASES[name]())
    print(f"fla {name}: {launches} launches")
    assert launches > 0
