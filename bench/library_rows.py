"""The rows of kernels/: each launcher's arguments, and the same work in PyTorch."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn import functional


@dataclass
class Call:
    launcher: str  # as FILE.NAME
    arguments: tuple[Any, ...]
    library: Callable[[], Any] | None  # gives the launcher's first result
    flops: int = 0
    bytes: int | None = None  # by default, those of the arguments and the first result
    is_rough: bool = False  # several roundings lie between the two results


@dataclass
class Maker:
    place: str
    dtype: Any
    is_gpu: bool

    def size(self, on_gpu: int, on_cpu: int) -> int:
        return on_gpu if self.is_gpu else on_cpu

    def normal(self, *shape: int) -> Any:
        return torch.randn(shape, device=self.place).to(self.dtype)

    def integers(self, bound: int, *shape: int, dtype: Any = torch.int64) -> Any:
        return torch.randint(bound, shape, device=self.place, dtype=dtype)

    def starts(self, lengths: list[int]) -> Any:
        return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=self.place)

    def rows(self, cols: int) -> Any:
        return self.normal(self.size(1 << 26, 1 << 24) // cols, cols)


def uneven(count: int, mean: int) -> list[int]:
    """Lengths in which the nth longest is 1 / n of the longest, shuffled."""
    shares = 1 / (1 + torch.randperm(count, dtype=torch.float64))
    return list((shares / shares.mean() * mean).round().int().tolist())


def gradient(function: Callable[..., Any], dout: Any, *inputs: Any) -> Callable[[], Any]:
    """The backward pass alone."""
    leaves = [each.detach().requires_grad_() for each in inputs]
    out = function(*leaves)
    return lambda: torch.autograd.grad(out, leaves, dout.to(out.dtype), retain_graph=True)[0]


def plain(launcher: str, library: Callable[..., Any], *arguments: Any, flops: int = 0) -> Call:
    return Call(launcher, arguments, partial(library, *arguments), flops)


def swiglu(make: Maker) -> Call:
    x, y = make.rows(4096), make.rows(4096)
    return Call("elementwise.activate", (x, "silu", y), lambda: functional.silu(x) * y)


def permutation(make: Maker, name: str, shape: tuple[int, ...], order: tuple[int, ...]) -> Call:
    x = make.normal(make.size(shape[0], shape[0] // 8), *shape[1:])
    return plain(f"transpose.{name}", lambda x: x.permute(order).contiguous(), x)


def softmax_backward(make: Maker) -> Call:
    dy, x = make.rows(4096), make.rows(4096)
    return Call("softmax.softmax_backward", (dy, x.softmax(1)), gradient(lambda x: x.softmax(1), dy, x))


def norm(make: Maker, name: str, backward: bool) -> Call:
    x, parameters = make.rows(4096), [make.normal(4096) for _ in range(1 + (name == "layer_norm"))]

    def library(x: Any, *parameters: Any) -> Any:
        return getattr(functional, name)(x, (4096,), *parameters, eps=1e-5)

    if not backward:
        return plain(f"norm.{name}", library, x, *parameters)
    dy = make.rows(4096)
    return Call(f"norm.{name}_backward", (dy, x, parameters[0]), gradient(library, dy, x, *parameters))


def cross_entropy(make: Maker, backward: bool) -> Call:
    logits = make.rows(32000)
    labels, library = make.integers(32000, len(logits)), partial(functional.cross_entropy, reduction="none")
    if not backward:
        return plain("cross_entropy.cross_entropy", library, logits, labels)
    dloss = torch.full_like(labels, 64, dtype=torch.float32)
    arguments = (dloss, logits, labels, logits.float().logsumexp(1))
    return Call(
        "cross_entropy.cross_entropy_backward", arguments, gradient(lambda x: library(x, labels), dloss, logits)
    )


def rotary(make: Maker) -> Call:
    x = make.rows(4096).view(-1, 32, 128)
    positions, frequencies = (
        torch.arange(len(x), device=make.place).int(),
        1e4 ** -(torch.arange(64, device=make.place) / 64),
    )
    angle = (positions[:, None, None] * frequencies).repeat(1, 1, 2)
    cos, sin = angle.cos().to(x.dtype), angle.sin().to(x.dtype)
    return Call(
        "rotary.rotary", (x, positions, frequencies), lambda: x * cos + torch.cat((-x[..., 64:], x[..., :64]), 2) * sin
    )


def linear(make: Maker, m: int, n: int, k: int) -> Call:
    x, w, bias = make.normal(m, k), make.normal(n, k) / 64, make.normal(n)
    flops = 2 * m * n * k if m > 1 else 0
    return Call("matmul.linear", (x, w, bias, "gelu"), lambda: functional.gelu(functional.linear(x, w, bias)), flops)


def batched_matmul(make: Maker) -> Call:
    a, b = (make.normal(make.size(256, 8), 512, 512) for _ in range(2))
    return plain("matmul.batched_matmul", torch.bmm, a, b, flops=2 * a.numel() * 512)


def grouped_linear(make: Maker) -> Call:
    lengths, side = uneven(16, make.size(1024, 128)), make.size(2048, 512)
    x, w = make.normal(sum(lengths), side), make.normal(16, side, side)
    out = torch.empty_like(x)

    def library() -> Any:
        for part, each, place in zip(x.split(lengths), w, out.split(lengths), strict=True):
            torch.mm(part, each.T, out=place)
        return out

    return Call("matmul.grouped_linear", (x, w, make.starts(lengths)), library, 2 * x.numel() * side)


def scaled_linear(make: Maker, dtype: Any) -> Call:
    side = make.size(4096, 1024)
    x, w = ((make.normal(side, side) * 20).to(dtype) for _ in range(2))
    x_scale, w_scale = (torch.rand(side, device=make.place) for _ in range(2))

    def library() -> Any:
        if dtype != torch.int8 and make.is_gpu:
            return torch._scaled_mm(x, w.T, x_scale[:, None], w_scale[None], out_dtype=torch.bfloat16)
        total = torch._int_mm(x, w.T) if dtype == torch.int8 and make.is_gpu else x.float() @ w.float().T
        return (total * x_scale[:, None] * w_scale).bfloat16()

    return Call("matmul.scaled_linear", (x, x_scale, w, w_scale), library, 2 * side**3)


def quantised(make: Maker, name: str, m: int) -> Call:
    """The library multiplies by the same weights, unpacked beforehand."""
    group, bits = 128 if name == "int4" else 32, 8 if name == "q8_0" else 4
    n = make.size(14336, 4096)
    x, codes = make.normal(m, 4096), make.integers(256, n, 4096 // group, group * bits // 8, dtype=torch.uint8)
    scales = make.normal(n, 4096 // group, 1).half() / 64
    integers = torch.cat((codes & 15, codes >> 4), 2).float() - 8 if bits == 4 else codes.view(torch.int8)
    w = (integers * scales.float()).flatten(1).to(x.dtype)
    packed = (codes, scales[..., 0]) if name == "int4" else (torch.cat((scales.view(torch.uint8), codes), 2),)
    return Call(f"quantised.{name}_linear", (x, *packed), lambda: functional.linear(x, w))


def sparse(make: Maker, name: str, *across: int) -> Call:
    rows = make.size(1 << 20, 1 << 17) // (4 if across else 1)
    lengths = [min(length, rows) for length in uneven(rows, 16)]
    starts, columns = make.starts(lengths), make.integers(rows, sum(lengths), dtype=torch.int32)
    values, x = make.normal(len(columns)).float(), make.normal(rows, *across).float()
    matrix = torch.sparse_csr_tensor(starts, columns, values, (rows, rows), check_invariants=False)
    return Call(f"sparse.{name}", (starts, columns, values, x), lambda: matrix @ x)


def conv2d(make: Maker, layout: str, groups: int) -> Call:
    x, w = make.normal(make.size(128, 8), 128, 28, 28), make.normal(128, 128 // groups, 3, 3)
    flops = 2 * x.numel() * w[0].numel() if groups == 1 else 0
    order = (0, 2, 3, 1) if layout == "nhwc" else (0, 1, 2, 3)
    x, w = (each.to(memory_format=torch.channels_last) if layout == "nhwc" else each for each in (x, w))
    arguments = (x.permute(order), w.permute(order).contiguous(), None, 1, 1, 1, groups)
    return Call(
        f"conv2d.conv2d_{layout}",
        arguments,
        lambda: functional.conv2d(x, w, None, 1, 1, 1, groups).permute(order),
        flops,
    )


def attention(make: Maker, backward: bool) -> Call:
    """Causal, over sequences of equal length, since the library needs that."""
    batch, length, heads = make.size(4, 1), make.size(4096, 512), make.size(32, 8)
    dtype = torch.bfloat16 if make.dtype == torch.float32 else make.dtype
    dout, q, k, v = (make.normal(batch * length, heads // group, 128).to(dtype) for group in (1, 1, 4, 4))
    starts, flops = make.starts([length] * batch), 2 * q.numel() * length

    def library(*inputs: Any) -> Any:
        split = (each.unflatten(0, (batch, length)).transpose(1, 2) for each in inputs)
        out = functional.scaled_dot_product_attention(*split, is_causal=True, enable_gqa=True)
        return out.transpose(1, 2).flatten(0, 1)

    if not backward:
        return Call("attention.attention", (q, k, v, starts, starts, length, True), partial(library, q, k, v), flops)
    log_total = torch.empty(q.shape[:2], device=make.place)
    mask = torch.full((length, length), -torch.inf, device=make.place).triu(1)
    for first, head in itertools.product(range(0, len(q), length), range(heads)):
        rows = slice(first, first + length)
        log_total[rows, head] = (q[rows, head].float() @ k[rows, head // 4].float().T / 128**0.5 + mask).logsumexp(1)
    arguments = (dout, q, k, v, library(q, k, v), log_total, starts, starts, length, True)
    return Call(
        "attention.attention_backward", arguments, gradient(library, dout, q, k, v), flops * 5 // 2, is_rough=True
    )


def paged(make: Maker, batch: int, length: int, page: int, *caches: Any) -> tuple[Any, ...]:
    """Shuffles the pages of caches [batch, length, ...]. Gives those caches, and their table."""
    order = torch.randperm(batch * length // page, device=make.place)
    pages = (cache.view(len(order), page, *cache.shape[2:])[order] for cache in caches)
    return *pages, order.argsort().int().view(batch, -1)


def paged_attention(make: Maker, heads: int, kv_heads: int) -> Call:
    """The library reads the same keys without pages."""
    batch, length = make.size(256, 16) // kv_heads, 4096
    q, (k, v) = make.normal(batch, heads, 128), (make.normal(batch, length, kv_heads, 128) for _ in range(2))
    lengths = torch.full((batch,), length, dtype=torch.int32, device=make.place)
    flat = (q.view(batch, kv_heads, -1, 128), k.transpose(1, 2), v.transpose(1, 2))
    arguments = (q, *paged(make, batch, length, 16, k, v), lengths)
    return Call(
        "decode.paged_attention", arguments, lambda: functional.scaled_dot_product_attention(*flat).flatten(1, 2)
    )


def mla_attention(make: Maker) -> Call:
    """The lengths are uneven. The library has no such kernel, and takes matrix products over a padded cache."""
    batch, longest = make.size(128, 8), 8192
    dtype = torch.bfloat16 if make.dtype == torch.float32 else make.dtype
    q, cache = make.normal(batch, 16, 576).to(dtype), make.normal(batch, longest, 576).to(dtype)
    lengths = 1 + make.integers(longest, batch, dtype=torch.int32)
    hidden = torch.arange(longest, device=make.place) >= lengths[:, None, None]

    def library() -> Any:
        return ((q @ cache.mT).float() * 0.04).masked_fill_(hidden, -torch.inf).softmax(2).to(dtype) @ cache[..., :512]

    arguments = (q, *paged(make, batch, longest, 64, cache), lengths, 0.04)
    return Call("decode.mla_attention", arguments, library, bytes=int(lengths.sum()) * 576 * 2)


def embedding(make: Maker, is_bag: bool, backward: bool) -> Call:
    table = make.normal(make.size(1 << 17, 1 << 15), 256)
    lengths = [min(length, 256) for length in uneven(len(table) // 8, 32)]
    ids, starts = make.integers(len(table), sum(lengths)), make.starts(lengths)
    offsets, name = starts[:-1].long(), "embedding.embedding" + "_bag" * is_bag
    moved = len(ids) * table[0].nbytes * (2 - is_bag)

    def library(table: Any) -> Any:
        return functional.embedding_bag(ids, table, offsets, mode="sum") if is_bag else functional.embedding(ids, table)

    indices = (ids, starts) if is_bag else (ids,)
    if not backward:
        return Call(name, (table, *indices), partial(library, table), bytes=moved)
    dout = make.normal(len(lengths if is_bag else ids), 256)
    return Call(f"{name}_backward", (dout, *indices, len(table)), gradient(library, dout, table))


def nms(make: Maker, name: str, n: int, parameter: float) -> Call:
    """PyTorch has none."""
    corner, size, scores = (torch.rand(shape, device=make.place) for shape in ((n, 2), (n, 2), (n,)))
    return Call(f"nms.{name}", (torch.cat((corner, corner + 0.05 + size / 5), 1), scores, parameter), None)


def stencil(make: Maker) -> Call:
    x, weights = make.rows(8192), make.normal(3, 3)
    return Call(
        "stencil.stencil", (x, weights.float()), lambda: functional.conv2d(x[None], weights[None, None], padding=1)[0]
    )


ROWS: dict[str, Callable[[Maker], Call]] = {
    "add": lambda make: plain("elementwise.add", torch.add, make.rows(4096), make.rows(4096)),
    "swiglu": swiglu,
    "transpose": lambda make: permutation(make, "transpose", (8192, 8192), (1, 0)),
    "nchw_to_nhwc": lambda make: permutation(make, "nchw_to_nhwc", (256, 3, 224, 224), (0, 2, 3, 1)),
    "nhwc_to_nchw": lambda make: permutation(make, "nhwc_to_nchw", (64, 56, 56, 256), (0, 3, 1, 2)),
    "softmax": lambda make: plain("softmax.softmax", lambda x: x.softmax(1), make.rows(4096)),
    "softmax-long": lambda make: plain("softmax.softmax", lambda x: x.softmax(1), make.rows(50257)),
    "softmax_backward": softmax_backward,
    "layer_norm": lambda make: norm(make, "layer_norm", backward=False),
    "layer_norm_backward": lambda make: norm(make, "layer_norm", backward=True),
    "rms_norm": lambda make: norm(make, "rms_norm", backward=False),
    "rms_norm_backward": lambda make: norm(make, "rms_norm", backward=True),
    "cross_entropy": lambda make: cross_entropy(make, backward=False),
    "cross_entropy_backward": lambda make: cross_entropy(make, backward=True),
    "rotary": rotary,
    "argmax": lambda make: plain("top_k.argmax", lambda x: x.argmax(1), make.rows(128256)),
    "top_k": lambda make: plain("top_k.top_k", lambda x, k: x.topk(k)[0], make.rows(128256), 50),
    "linear": lambda make: linear(make, *[make.size(4096, 1024)] * 3),
    "linear-1": lambda make: linear(make, 1, make.size(14336, 4096), 4096),
    "batched_matmul": batched_matmul,
    "grouped_linear": grouped_linear,
    "scaled_linear-fp8": lambda make: scaled_linear(make, torch.float8_e4m3fn),
    "scaled_linear-i8": lambda make: scaled_linear(make, torch.int8),
    "int4_linear-1": lambda make: quantised(make, "int4", 1),
    "int4_linear-16": lambda make: quantised(make, "int4", 16),
    "q4_0_linear-1": lambda make: quantised(make, "q4_0", 1),
    "q8_0_linear-1": lambda make: quantised(make, "q8_0", 1),
    "csr_matvec": lambda make: sparse(make, "csr_matvec"),
    "csr_matmul": lambda make: sparse(make, "csr_matmul", 64),
    "conv2d_nchw": lambda make: conv2d(make, "nchw", 1),
    "conv2d_nhwc": lambda make: conv2d(make, "nhwc", 1),
    "conv2d_nhwc-depthwise": lambda make: conv2d(make, "nhwc", 128),
    "attention": lambda make: attention(make, backward=False),
    "attention_backward": lambda make: attention(make, backward=True),
    "paged_attention-16-2": lambda make: paged_attention(make, 16, 2),
    "paged_attention-32-8": lambda make: paged_attention(make, 32, 8),
    "mla_attention": mla_attention,
    "embedding": lambda make: embedding(make, is_bag=False, backward=False),
    "embedding_backward": lambda make: embedding(make, is_bag=False, backward=True),
    "embedding_bag": lambda make: embedding(make, is_bag=True, backward=False),
    "embedding_bag_backward": lambda make: embedding(make, is_bag=True, backward=True),
    "nms": lambda make: nms(make, "nms", 4096, 0.5),
    "soft_nms": lambda make: nms(make, "soft_nms", 1000, 0.5),
    "stencil": stencil,
}
