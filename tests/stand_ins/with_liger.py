"""Liger-Kernel's autograd functions, unchanged, against PyTorch's own operations."""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from tests.stand_ins.gradients import Case, comparing, leaf, randn

ROWS, WIDTH, WORDS, EPS = 6, 40, 50, 1e-5


def liger(path: str, options: tuple[Any, ...], reference: Callable[..., Any], *inputs: Any, **more: Any) -> Case:
    module, _, name = path.rpartition(".")
    function = getattr(importlib.import_module(f"liger_kernel.ops.{module}"), name)
    return Case(name, lambda *tensors: function.apply(*tensors, *options), reference, inputs, **more)


def rows() -> Any:
    return randn(ROWS, WIDTH)


def labels() -> Any:
    return torch.tensor([3, 49, -100, 0, 17, 20])


def distribution() -> Any:
    return torch.randn(ROWS, WORDS).softmax(-1)


def rms(x: Any, weight: Any = None) -> Any:
    return functional.rms_norm(x, x.shape[-1:], weight, EPS)


def rotate(x: Any, cos: Any, sin: Any) -> Any:
    first, second = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat((-second, first), -1) * sin[:, None]


def rope_inputs(*leading: int) -> tuple[Any, ...]:
    angles = torch.randn(*leading, 5, 8).repeat(*[1] * len(leading), 1, 2)
    return randn(2, 4, 5, 16), randn(2, 2, 5, 16), angles.cos(), angles.sin()


def multimodal_rope(q: Any, k: Any, *tables: Any) -> Any:
    cos, sin = (torch.cat([part[i % 3] for i, part in enumerate(t.split([2, 3, 3] * 2, -1))], -1) for t in tables)
    return rotate(q, cos, sin), rotate(k, cos, sin)


def complex_rope(q: Any, k: Any, turns: Any) -> Any:
    return tuple(
        torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns[:, None]).flatten(-2) for x in (q, k)
    )


def jensen_shannon(log_q: Any, log_p: Any) -> Any:
    log_mean = ((log_p.exp() + log_q.exp()) / 2).log()
    return sum((one.exp() * (one - log_mean)).sum() for one in (log_p, log_q)) / 2 / ROWS


def sparsemax(x: Any) -> Any:
    ranks = torch.arange(1, x.shape[-1] + 1)
    threshold = ((x.sort(-1, descending=True).values.cumsum(-1) - 1) / ranks).amax(-1, keepdim=True)
    return (x - threshold).relu()


def neighbourhood_attention(q: Any, k: Any, v: Any) -> Any:
    places = torch.arange(q.shape[2])
    return functional.scaled_dot_product_attention(q, k, v, (places[:, None] - places).abs() <= 3)


def multi_token_attention(scores: Any, weight: Any, bias: Any) -> Any:
    future = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return functional.conv2d(scores.masked_fill(future, -1e9).softmax(-1), weight, bias, padding=1).masked_fill(
        future, 0
    )


def experts(x: Any, gate_up: Any, down: Any, chosen: Any, weights: Any) -> Any:
    gate, up = torch.einsum("th,tkih->tki", x, gate_up[chosen.long()]).chunk(2, -1)
    return torch.einsum("tki,tkhi,tk->th", functional.silu(gate) * up, down[chosen.long()], weights)


def policy_loss(logits: Any, old: Any, base: Any, tokens: Any, advantages: Any) -> Any:
    log_p = (logits[:, :-1] / 0.9).log_softmax(-1).gather(-1, tokens[..., None])[..., 0]
    ratio, gain = (log_p - old).exp(), advantages[:, None]
    divergence = (base - log_p).exp() - (base - log_p) - 1
    return (0.04 * divergence - torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain)).mean()


def hyper_connection_weights(x: Any, projection: Any, bias: Any, *scales: Any) -> Any:
    parts = zip((rms(x.flatten(-2)) @ projection).split([4, 4, 16], -1), scales, bias.split([4, 4, 16]), strict=True)
    before, after, mixing = (part * scale + shift for part, scale, shift in parts)
    mixing = mixing.unflatten(-1, (4, 4)).exp()
    for _ in range(20):
        mixing = functional.normalize(functional.normalize(mixing, 1, -1), 1, -2)
    return before.sigmoid(), 2 * after.sigmoid(), mixing


def first_output(case: Case) -> Case:
    return Case(case.function, lambda *inputs: case.actual(*inputs)[0], case.reference, case.inputs)


# fmt: off
CASES: dict[str, Callable[[], Case]] = {
    "softmax": lambda: liger("softmax.LigerSoftmaxFunction", (), lambda x: x.softmax(-1), rows()),
    "sparsemax": lambda: liger("sparsemax.LigerSparsemaxFunction", (-1,), sparsemax, rows()),
    "relu_squared": lambda: liger("relu_squared.LigerReLUSquaredFunction", (), lambda x: x.relu() ** 2, rows()),
    "swiglu": lambda: liger("swiglu.LigerSiLUMulFunction", (), lambda a, b: functional.silu(a) * b, rows(), rows()),
    "gate_up_swiglu": lambda: liger(
        "swiglu.LigerFusedGateUpSiLUMulFunction", (), lambda y: functional.silu(y[:, :20]) * y[:, 20:], rows()),
    "geglu": lambda: liger(
        "geglu.LigerGELUMulFunction", (), lambda a, b: functional.gelu(a, approximate="tanh") * b, rows(), rows()),
    "rms_norm": lambda: liger("rms_norm.LigerRMSNormFunction", (EPS,), rms, rows(), randn(WIDTH)),
    "add_rms_norm": lambda: liger(
        "fused_add_rms_norm.LigerFusedAddRMSNormFunction", (EPS,), lambda x, r, w: (rms(x + r, w), x + r),
        rows(), rows(), randn(WIDTH)),
    "modulated_rms_norm": lambda: liger(
        "modulated_rms_norm.LigerModulatedRMSNormFunction", (EPS,), lambda x, w, a, b: rms(x, w) * (1 + a) + b,
        rows(), randn(WIDTH), rows(), rows()),
    "layer_norm": lambda: liger(
        "layer_norm.LigerLayerNormFunction", (EPS,), lambda x, w, b: functional.layer_norm(x, (WIDTH,), w, b, EPS),
        rows(), randn(WIDTH), randn(WIDTH)),
    "group_norm": lambda: liger(
        "group_norm.LigerGroupNormFunction", (6, 3, EPS), lambda x, w, b: functional.group_norm(x, 3, w, b, EPS),
        randn(2, 6, WIDTH), randn(6), randn(6)),
    "poly_norm": lambda: liger(
        "poly_norm.LigerPolyNormFunction", (EPS,),
        lambda x, w, b: w[0] * rms(x**3) + w[1] * rms(x**2) + w[2] * rms(x) + b, rows(), randn(3), randn()),
    "rope": lambda: liger(
        "rope.LigerRopeFunction", (), lambda q, k, *tables: (rotate(q, *tables), rotate(k, *tables)), *rope_inputs(1)),
    "multimodal_rope": lambda: liger(
        "qwen2vl_mrope.LigerQwen2VLMRopeFunction", ([2, 3, 3],), multimodal_rope, *rope_inputs(3, 2)),
    "llama4_rope": lambda: liger(
        "llama4_rope.LigerLlama4RopeFunction", (), complex_rope,
        randn(2, 5, 4, 16), randn(2, 5, 2, 16), torch.polar(torch.ones(5, 8), torch.randn(5, 8))),
    "embedding": lambda: liger(
        "experimental.embedding.LigerEmbeddingFunction", (), lambda table, at: table[at],
        randn(WORDS, WIDTH), torch.tensor([[3, 49, 3], [0, 17, 3]])),
    "cross_entropy": lambda: liger(
        "cross_entropy.LigerCrossEntropyFunction", (None, -100, 0.0, 0.1),
        lambda x, y: functional.cross_entropy(x, y, label_smoothing=0.1), randn(ROWS, WORDS), labels()),
    "linear_cross_entropy": lambda: liger(
        "fused_linear_cross_entropy.LigerFusedLinearCrossEntropyFunction", (),
        lambda x, w, y, b: functional.cross_entropy(x @ w.T + b, y),
        rows(), randn(WORDS, WIDTH), labels(), randn(WORDS)),
    "kl_divergence": lambda: liger(
        "kl_div.LigerKLDivLossFunction", (), lambda x, y: functional.kl_div(x, y, reduction="batchmean"),
        leaf(distribution().log()), distribution()),
    "linear_kl_divergence": lambda: liger(
        "fused_linear_kl_div.LigerFusedLinearKLDivFunction", (),
        lambda x, w, y: functional.kl_div((x @ w.T).log_softmax(-1), y, reduction="batchmean"),
        rows(), randn(WORDS, WIDTH), distribution()),
    "jensen_shannon": lambda: liger(
        "jsd.LigerJSDFunction", (), jensen_shannon, leaf(distribution().log()), distribution().log()),
    "linear_jensen_shannon": lambda: liger(
        "fused_linear_jsd.LigerFusedLinearJSDFunction", (),
        lambda x, w, y, v: jensen_shannon((x @ w.T).log_softmax(-1), (y @ v.T).log_softmax(-1)),
        rows(), leaf(randn(WORDS, WIDTH) / 6), rows().detach(), torch.randn(WORDS, WIDTH) / 6),
    "total_variation": lambda: liger(
        "tvd.LigerTVDLossFunction", (), lambda p, q: (p - q).abs().sum() / 2 / ROWS,
        leaf(distribution()), distribution()),
    "cross_entropy_and_variation": lambda: liger(
        "fused_ce_tvd.LigerFusedCETVDFunction", (),
        lambda x, y, at: (
            functional.cross_entropy(x, at, reduction="none"), (x.softmax(-1) - y.softmax(-1)).abs().sum(-1) / 2),
        randn(ROWS, WORDS), torch.randn(ROWS, WORDS), labels().clamp(min=1)),
    "policy_loss": lambda: first_output(liger(
        "grpo_loss.GrpoLossFunction", (None, 0.9, 0.04, 0.2, 0.2, False), policy_loss,
        randn(2, 6, WORDS), torch.randn(2, 5) - 4, torch.randn(2, 5) - 4, torch.randint(WORDS, (2, 5)),
        torch.randn(2))),
    "attention_residuals": lambda: liger(
        "attn_res.LigerAttnResFunction", (EPS,), lambda v, q, w: ((rms(v, w) @ q).softmax(0)[..., None] * v).sum(0),
        randn(3, 2, 5, WIDTH), leaf(randn(WIDTH) / 6), randn(WIDTH)),
    "neighbourhood_attention": lambda: liger(
        "fused_neighborhood_attention.LigerFusedNeighborhoodAttentionFunction", (), neighbourhood_attention,
        randn(1, 2, 24, 16), randn(1, 2, 24, 16), randn(1, 2, 24, 16)),
    "multi_token_attention": lambda: liger(
        "multi_token_attention.LigerMultiTokenAttentionFunction", (1, 1), multi_token_attention,
        randn(2, 2, 9, 9), randn(2, 2, 3, 3), randn(2)),
    "hyper_connection_in": lambda: liger(
        "mhc.LigerMHCPreFunction", (), lambda x, h: (x * h[..., None]).sum(-2), randn(2, 3, 4, WIDTH), randn(2, 3, 4)),
    "hyper_connection_out": lambda: liger(
        "mhc.LigerMHCPostResFunction", (), lambda x, f, h, mix: mix @ x + h[..., None] * f[..., None, :],
        randn(2, 3, 4, WIDTH), randn(2, 3, WIDTH), randn(2, 3, 4), randn(2, 3, 4, 4)),
    "experts": lambda: liger(
        "fused_moe.LigerFusedMoEFunction", (), experts,
        randn(10, 32), randn(4, 64, 32), randn(4, 32, 32), torch.rand(10, 4).topk(2).indices.int(), randn(10, 2)),
    "hyper_connection_weights": lambda: liger(
        "mhc.LigerMHCCoeffsFunction", (True, 20, EPS, 0.0, 0.0, 2.0), hyper_connection_weights,
        randn(2, 3, 4, 16), leaf(randn(64, 24) / 8), randn(24), randn(), randn(), randn()),
    "parallel_cross_entropy": lambda: liger(
        "vocab_parallel_cross_entropy.LigerVocabParallelCEFunction", (None, -100, 0.0, "pytorch", "global"),
        lambda x, y: functional.cross_entropy(x.mT, y, reduction="none"), randn(2, 3, WORDS), labels().view(2, 3)),
}
# fmt: on

test_outputs_and_gradients = comparing("liger", CASES)
