"""flash-linear-attention's autograd functions, unchanged, against its naive ones or PyTorch's own operations."""

import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from tests.stand_ins.gradients import Case, comparing, leaf, randn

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


def squared_attention(q: Any, k: Any, v: Any) -> Any:
    scores = torch.einsum("bshd,bthd->bhst", q, k).square().tril()
    return torch.einsum("bhst,bthd->bshd", scores / (scores.sum(-1, keepdim=True) + EPS), v)


def wall_attention(q: Any, k: Any, v: Any, g: Any) -> Any:
    """The package's naive one launches a kernel."""
    decayed = (q * g.cumsum(1).exp(), k / g.cumsum(1).exp(), v)
    return functional.scaled_dot_product_attention(*(x.transpose(1, 2) for x in decayed), is_causal=True).transpose(
        1, 2
    )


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
    "sigmoid_glu_linear": lambda: activation(
        "SigmoidGLULinearFunction", lambda x, y, w, b: functional.linear(x.sigmoid() * y, w, b),
        rows(), rows(), randn(8, 40), randn(8)),
    "gated_rms_norm": lambda: Case(
        "LayerNormFn", find("modules.norm.layernorm_gated.rmsnorm_fn"),
        find("modules.norm.layernorm_gated.rms_norm_ref"), [rows(), randn(40), randn(40), rows()]),
    "kl_divergence": lambda: Case(
        "FusedKLDivLossFunction", find("modules.fused_kl_div.ops.fused_kl_div_loss"),
        lambda x, y, w, v: functional.kl_div((x @ w.T).log_softmax(-1), (y @ v.T).softmax(-1), reduction="batchmean"),
        [randn(6, 40), torch.randn(6, 40), randn(WORDS, 40), torch.randn(WORDS, 40)]),
    "policy_loss": lambda: Case(
        "GrpoLoss", find("modules.grpo.ops.fused_grpo_loss"), find("modules.grpo.ops.grpo_loss_torch"),
        [randn(2, 6, WORDS), torch.randn(2, 5) - 4, torch.randint(WORDS, (2, 5)), torch.randn(2)]),
    "kda_gate": lambda: sequence(
        "KDAGateFunction", "kda.gate.fused_kda_gate", "kda.gate.naive_kda_gate",
        tokens(), randn(HEADS), randn(HEADS * WIDTH)),
    "gdn_gate": lambda: sequence(
        "GDNGateFunction", "gated_delta_rule.gate.fused_gdn_gate", "gated_delta_rule.gate.naive_gdn_gate",
        share(), randn(HEADS), randn(HEADS)),
    "beta_sigmoid": lambda: sequence("BetaSigmoidFunction", "common.gate.fused_beta_sigmoid", torch.sigmoid, rows()),
    "rwkv7_key_update": lambda: sequence(
        "KUpdateFunction", "rwkv7.fused_k_update.fused_k_rwkv7", "rwkv7.fused_k_update.k_update_ref",
        rows(), rows(), randn(40)),
    "rwkv7_correction": lambda: sequence(
        "GateOutputCorrectionFunction", "rwkv7.gate_output_correction.gate_output_correction",
        "rwkv7.naive.naive_gate_output_correction",
        randn(1, LENGTH, 32), tokens(), tokens(), randn(HEADS, WIDTH), tokens(), randn(1, LENGTH, 32)),
    "hyper_connection_in": lambda: sequence(
        "FusedHCPreFunction", "hc.fused.fused_hc_pre", "hc.naive.naive_hc_pre", randn(2, 3, 4, 40), randn(2, 3, 4)),
    "hyper_connection_out": lambda: sequence(
        "FusedHCPostFunction", "hc.fused.fused_hc_post", "hc.naive.naive_hc_post",
        randn(2, 3, 4, 40), randn(2, 3, 40), randn(2, 3, 4), randn(2, 3, 4, 4)),
    "chunk_abc": lambda: sequence(
        "ChunkABCFunction", "abc.chunk_abc", heads_first("abc.naive.naive_recurrent_abc"), *qkv(), tokens()),
    "chunk_gdn2": lambda: sequence(
        "ChunkGDN2Function", "gdn2.chunk_gdn2", "gdn2.naive.naive_recurrent_gdn2",
        *qkv(), decay(WIDTH), share(WIDTH), share(WIDTH)),
    "chunk_oja2": lambda: sequence(
        "ChunkOja2Function", "gated_oja_rule2.chunk_gated_oja_rule2",
        "gated_oja_rule2.naive.naive_recurrent_gated_oja_rule2",
        tokens(), tokens(), qkv()[1], decay(WIDTH), share(WIDTH), share(WIDTH)),
    "chunk_dplr": lambda: sequence(
        "ChunkDPLRDeltaRuleFunction", "generalized_delta_rule.dplr.chunk_dplr_delta_rule",
        heads_first("generalized_delta_rule.dplr.naive.dplr_recurrence"), *qkv(), qkv()[1], qkv()[1], decay(WIDTH)),
    "chunk_preconditioned_gdn": lambda: sequence(
        "ChunkPrecondGatedDeltaRuleFunction", "precond_gated_delta_rule.chunk_precond_gated_delta_rule",
        "precond_gated_delta_rule.naive.naive_recurrent_precond_gated_delta_rule",
        *qkv(), decay(), decay(), share(), share()),
    "chunk_ttt": lambda: sequence(
        "ChunkTTTLinearFunction", "ttt.chunk_ttt_linear", "ttt.naive.chunk_ttt_linear_ref",
        *qkv(), randn(HEADS, WIDTH), randn(HEADS, WIDTH), leaf(share(1) / 200)),
    "parallax": lambda: sequence(
        "ParallaxFunction", "parallax.parallel_parallax", "parallax.naive.naive_parallax",
        *(leaf(one.half()) for one in (tokens(), *qkv())), tolerance=5e-3),
    "mesa_net": lambda: sequence(
        "ChunkMesaNetFunction", "mesa_net.chunk_mesa_net", swapped("mesa_net.naive.naive_mesa_net_exact"),
        *qkv(), decay(), share(), leaf(torch.rand(HEADS, WIDTH) + 0.5), tolerance=5e-3),  # its kernels use fp16
    "rebased": lambda: sequence(
        "ParallelBasedFunction", "rebased.parallel_rebased", lambda q, k, v: squared_attention(q / 4, k, v), *qkv()),
    "slstm": lambda: sequence(
        "FusedRecurrentSLSTMFunction", "slstm.fused_recurrent_slstm", "slstm.naive.naive_recurrent_slstm",
        randn(1, 20, 4, HEADS, WIDTH), leaf(randn(HEADS, 4, WIDTH, WIDTH) / 8)),
    "rwkv7_mixing": lambda: Case(
        "FusedAddcmulRWKV7Function", find("ops.rwkv7.fused_addcmul.fused_addcmul_rwkv7"),
        find("ops.rwkv7.fused_addcmul.naive_addcmul_rwkv7"), [rows(), rows(), *(randn(1, 1, 40) for _ in range(6))]),
    "recurrent_iplr": lambda: sequence(
        "FusedRecurrentIPLRDeltaRuleFunction", "generalized_delta_rule.iplr.fused_recurrent_iplr_delta_rule",
        heads_first("generalized_delta_rule.iplr.naive.iplr_recurrence"),
        *qkv(), leaf(qkv()[1] / 4), qkv()[1]),
    "fused_chunk_ttt": lambda: sequence(
        "FusedChunkTTTLinearFunction", "ttt.fused_chunk_ttt_linear", "ttt.naive.chunk_ttt_linear_ref",
        *qkv(), randn(HEADS, WIDTH), randn(HEADS, WIDTH), leaf(share(1) / 200)),
    "chunk_preconditioned_kda": lambda: sequence(
        "ChunkPrecondKDAFunction", "precond_kda.chunk_precond_kda",
        lambda q, k, *more: find("ops.precond_kda.naive.naive_recurrent_precond_kda")(
            functional.normalize(q, dim=-1), functional.normalize(k, dim=-1), *more),
        *qkv(), decay(WIDTH), decay(), share(), share()),
    "chunk_triadic_gdn": lambda: sequence(
        "ChunkTriadicGDNFunction", "triadic_gdn.chunk_triadic_gdn", "triadic_gdn.naive.naive_recurrent_triadic_gdn",
        *qkv(), leaf(share(4) / 2), share(4), decay(4), share()),
    "chunk_delta_product": lambda: Case(
        "ChunkGatedDeltaProductFunction", find("ops.gated_delta_product.chunk_gated_delta_product", num_householder=1),
        lambda *inputs: find("ops.gated_delta_rule.naive.naive_recurrent_gated_delta_rule")(
            *inputs[:3], inputs[4], inputs[3]),
        [leaf(one.half()) for one in (*qkv(), decay(), share())], 5e-3),
    "wall_attention": lambda: sequence(
        "WallParallelAttentionFunction", "wall_attn.parallel_wall_attn", wall_attention,
        *qkv(), leaf(decay(WIDTH) / 10)),
    "path_attention": lambda: sequence(
        "ParallelPATHAttentionFunction", "path_attn.parallel_path_attn",
        find("ops.path_attn.naive.naive_path_attn", scale=0.25),
        *(leaf(one.half()) for one in qkv()), qkv()[1], share(), decay(), tolerance=5e-3),
    "log_linear_attention": lambda: sequence(
        "ChunkLogLinearAttentionFunction", "log_linear_attn.chunk_log_linear_attn",
        "log_linear_attn.naive.naive_log_linear_attn",
        randn(1, LENGTH, 1, 64), randn(1, LENGTH, 1, 64), tokens(), decay(), share(15)),
    "chunk_gla_of_packed_sequences": lambda: Case(
        "ChunkGLAFunction", find("ops.gla.chunk_gla", cu_seqlens=torch.tensor([0, 7, LENGTH])),
        lambda *inputs: torch.cat([
            find("ops.gla.naive.naive_recurrent_gla")(*(one[:, part] for one in inputs))[0]
            for part in (slice(7), slice(7, LENGTH))], 1),
        [*qkv(), decay(WIDTH)]),
}
# fmt: on

test_outputs_and_gradients = comparing("fla", CASES)
