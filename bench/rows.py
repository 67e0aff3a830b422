"""The benchmark's rows, and the arguments, memory traffic and arithmetic that follow from each."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench import WORKLOADS


@dataclass(frozen=True)
class Indices:
    """An argument of random i64 below a bound. A plain shape stands for normally distributed floats."""

    count: int
    bound: int


@dataclass(frozen=True)
class Row:
    workload: str
    label: str
    arrays: tuple[tuple[int, ...] | Indices, ...]
    elements_moved: int  # floats that must be read or written
    flops: int = 0
    scalars: dict[str, int] = field(default_factory=dict)
    file: Path | None = None  # of a launcher that is not one of the workloads

    @property
    def path(self) -> Path:
        return self.file or WORKLOADS / f"{self.workload}.tile"

    @property
    def name(self) -> str:
        return f"{self.workload}/{self.label}"

    def caller(self) -> str:
        """A source whose launcher `call` makes this row's call, and so compiles only to the variants that it takes."""
        arrays = [
            f"torch.empty({array.count}, dtype=torch.int64)"
            if isinstance(array, Indices)
            else f"torch.empty({array}, dtype=torch.float16)"
            for array in self.arrays
        ]
        arguments = ", ".join(arrays + [f"{name}={value}" for name, value in self.scalars.items()])
        module = self.path.stem
        return f"import torch\nimport {module}\n\ndef call():\n    return {module}.{self.workload}({arguments})\n"

    def bytes_moved(self, element_bytes: int) -> int:
        indices = sum(array.count for array in self.arrays if isinstance(array, Indices))
        return self.elements_moved * element_bytes + indices * 8


def _label(*sizes: int) -> str:
    return "x".join(map(str, sizes))


def add(n: int) -> Row:
    return Row("add", _label(n), ((n,), (n,)), 3 * n)


def softmax(rows: int, cols: int) -> Row:
    return Row("softmax", _label(rows, cols), ((rows, cols),), 2 * rows * cols)


def layer_norm(rows: int, cols: int) -> Row:
    return Row("layer_norm", _label(rows, cols), ((rows, cols), (cols,), (cols,)), 2 * rows * cols)


def cross_entropy(rows: int, classes: int) -> Row:
    return Row("cross_entropy", _label(rows, classes), ((rows, classes), Indices(rows, classes)), rows * classes)


def embedding(tokens: int, entries: int, width: int) -> Row:
    label = f"{tokens}-of-{_label(entries, width)}"
    return Row("embedding", label, ((entries, width), Indices(tokens, entries)), 2 * tokens * width)


def matmul(m: int, n: int, k: int) -> Row:
    return Row("matmul", _label(m, n, k), ((m, k), (k, n)), m * k + k * n + m * n, 2 * m * n * k)


def matmul_form(form: str, m: int, n: int, k: int) -> Row:
    """The same product, written in another of Triton's habits."""
    row = replace(matmul(m, n, k), workload=form, file=WORKLOADS.parent / "forms.tile")
    return replace(row, arrays=((m, k), (n, k), (n,))) if form == "linear" else row


def attention(batch: int, heads: int, queries: int, keys: int, d: int, causal: bool = False) -> Row:
    q, k = (batch, heads, queries, d), (batch, heads, keys, d)
    label = _label(batch, heads, queries, keys, d) + "-causal" * causal
    flops = (2 if causal else 4) * math.prod(q) * keys
    return Row("attention", label, (q, k, k), 2 * math.prod(q) + 2 * math.prod(k), flops, {"causal": causal})


def conv2d(images: int, size: int, channels: int, filters: int, side: int, step: int) -> Row:
    x, w = (images, size, size, channels), (filters, side, side, channels)
    pixels = images * ((size + 2 * (side // 2) - side) // step + 1) ** 2
    label = f"{_label(*x)}-{filters}-of-{_label(side, side)}-step-{step}"
    moved = math.prod(x) + math.prod(w) + pixels * filters
    return Row("conv2d", label, (x, w), moved, 2 * pixels * math.prod(w), {"step": step, "pad": side // 2})


# Ragged rows are odd, narrow, very wide or short of parallelism, most of them as real models have them.
GPU_ROWS = {
    "round": [
        add(268435456),
        softmax(32768, 4096),
        layer_norm(32768, 4096),
        layer_norm(65536, 768),
        cross_entropy(4096, 32768),
        embedding(32768, 128256, 4096),
        matmul(2048, 2048, 2048),
        matmul(4096, 4096, 4096),
        matmul(8192, 8192, 8192),
        matmul(4096, 14336, 4096),
        attention(4, 32, 4096, 4096, 64),
        attention(4, 32, 4096, 4096, 128),
        attention(4, 32, 4096, 4096, 128, causal=True),
        conv2d(128, 28, 128, 128, 3, 1),
        conv2d(16, 64, 512, 512, 3, 1),
    ],
    "ragged": [
        add(268435453),
        softmax(1048576, 64),
        softmax(151296, 197),
        softmax(2048, 50257),
        softmax(1024, 128256),
        layer_norm(1048576, 72),
        cross_entropy(4096, 50257),
        cross_entropy(16, 262144),
        embedding(1048576, 4000000, 50),
        matmul(4096, 50257, 768),
        matmul(12608, 1000, 768),
        matmul(4095, 4097, 4099),
        matmul(16, 4096, 14336),
        matmul(128, 128, 65536),
        attention(64, 12, 197, 197, 64),
        attention(16, 20, 1500, 1500, 64),
        attention(1, 32, 1, 32768, 128),
        conv2d(128, 224, 3, 64, 7, 2),
    ],
    "forms": [matmul_form(form, 4096, 4096, 4096) for form in ("masks", "block_pointers", "descriptors", "linear")],
}

CPU_ROWS = {
    "round": [
        add(33554432),
        softmax(8192, 4096),
        layer_norm(8192, 4096),
        layer_norm(32768, 768),
        cross_entropy(1024, 32768),
        embedding(8192, 16384, 4096),
        matmul(1024, 1024, 1024),
        matmul(2048, 2048, 2048),
        attention(1, 16, 1024, 1024, 64),
        attention(1, 16, 1024, 1024, 128, causal=True),
        conv2d(16, 28, 128, 128, 3, 1),
    ],
    "ragged": [
        add(33554429),
        softmax(262144, 64),
        softmax(151296, 197),
        softmax(512, 50257),
        layer_norm(262144, 72),
        cross_entropy(512, 50257),
        cross_entropy(16, 262144),
        embedding(262144, 1000000, 50),
        matmul(1023, 1025, 1027),
        matmul(3152, 1000, 768),
        matmul(16, 4096, 4096),
        matmul(128, 128, 65536),
        attention(8, 12, 197, 197, 64),
        attention(1, 32, 1, 8192, 128),
        conv2d(8, 224, 3, 64, 7, 2),
    ],
}
