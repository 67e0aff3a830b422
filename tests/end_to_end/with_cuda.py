"""PyTorch's CUDA tensors, streams and graphs. It needs an NVIDIA GPU, so it runs only when it is named."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import bench
import tilec
from tests.conftest import LoadSource
from tests.end_to_end import SAMPLES, SOFTMAX

ADD = bench.WORKLOADS / "add.tile"
SLOW_CYCLES = 100_000_000

CHAIN = """
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def reverse_and_add(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
        i = (tl.num_programs(0) - 1 - tl.program_id(0)) * BLOCK + tl.arange(0, BLOCK)
        j = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y_ptr + j, tl.load(x_ptr + i) + 1)

    def chain(x):
        n = x.numel()
        a, b = torch.empty_like(x), torch.empty_like(x)
        reverse_and_add[(n // 1024,)](x, a, n, 1024)
        for _ in range(4):
            reverse_and_add[(n // 1024,)](a, b, n, 1024)
            reverse_and_add[(n // 1024,)](b, a, n, 1024)
        reverse_and_add[(n // 1024,)](a, b, n, 1024)
        return b
"""


@pytest.mark.parametrize("chosen", [None, "cuda", "cuda:sm_80"])
def test_tensors_in_and_out(chosen: str | None) -> None:
    x = torch.randn(5, 80, device="cuda").bfloat16()[:, 3:70]
    y = tilec.load(SOFTMAX, device=chosen).softmax(x)
    assert (type(y), y.device) == (torch.Tensor, x.device)
    torch.testing.assert_close(y, torch.softmax(x.float(), dim=1).bfloat16())


def test_results_come_from_pytorchs_allocator_and_go_back() -> None:
    add, x = tilec.load(ADD).add, torch.ones(1 << 20, device="cuda")
    before = torch.cuda.memory_allocated()
    y = add(x, x)
    assert torch.cuda.memory_allocated() == before + x.nbytes
    del y
    assert torch.cuda.memory_allocated() == before


def test_views_share_memory() -> None:
    ops, x = tilec.load(SAMPLES), torch.ones(2, 3, device="cuda")
    assert ops.scale_in_place(x) is x
    flat, y, flat_y = ops.views(x)
    assert (flat.data_ptr(), flat_y.data_ptr()) == (x.data_ptr(), y.data_ptr())
    del x, y
    assert (flat.tolist(), flat_y.tolist()) == ([2] * 6, [0] * 6)


@pytest.mark.parametrize("other", ["tensor", "array", "host"])
def test_calls_are_ordered_on_the_current_stream(other: str) -> None:
    add, x = tilec.load(ADD).add, torch.zeros(4096, device="cuda")
    ones = torch.ones_like(x)
    y = {"tensor": ones, "array": tilec.array(ones, "cuda"), "host": ones.cpu()}[other]
    add(x, y)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW_CYCLES)
        x.fill_(2)
        assert add(x, y).tolist() == [3] * 4096


def test_arrays_cross_by_dlpack() -> None:
    x = torch.randn(3, 4, device="cuda")
    assert torch.equal(torch.from_dlpack(tilec.array(x, "cuda")), x)
    assert (tilec.array(x).numpy() == x.cpu().numpy()).all()


def test_a_tensor_on_another_device_is_refused() -> None:
    with pytest.raises(tilec.Error, match=r"the call is on cpu:0 .* but an array is on cuda:0"):
        tilec.load(SOFTMAX, device="cpu").softmax(torch.ones(2, 2, device="cuda"))


def test_a_thread_without_a_context_may_call() -> None:
    add, x = tilec.load(ADD).add, torch.ones(100, device="cuda")
    with ThreadPoolExecutor(4) as pool:
        assert [y.sum().item() for y in pool.map(add, [x] * 8, [x] * 8)] == [200] * 8


@pytest.mark.parametrize("count", [1 << 12, 1 << 17, 1 << 24])
def test_each_kernel_of_a_launcher_sees_the_last(load_source: LoadSource, count: int) -> None:
    chain = load_source(CHAIN, None).chain
    for _ in range(50):
        x = torch.randint(1000, (count,), device="cuda")
        assert torch.equal(chain(x), x + 10)


def test_a_first_call_is_captured_in_a_graph(load_source: LoadSource) -> None:
    chain, x = load_source(CHAIN, None).chain, torch.zeros(1 << 16, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = chain(x)
        tilec.Device("cuda")  # and closed again
    for value in (1, 2):
        x.fill_(value)
        graph.replay()
        assert torch.equal(y, x + 10)


def test_a_high_half_is_not_taken_for_a_low_one(load_source: LoadSource) -> None:
    """ptxas has miscompiled this loop."""
    source = """
        import triton
        import triton.language as tl

        @triton.jit
        def remainders(out, inverse, n, count):
            for step in range(count):
                i = step * 32 + tl.arange(0, 32)
                quotient = (i.to(tl.uint32).to(tl.uint64) * inverse.to(tl.uint64) >> 32).to(tl.int32)
                tl.store(out + i, i - quotient * n)
    """
    out = torch.zeros(1024, dtype=torch.int32, device="cuda")
    load_source(source, None).remainders[1](out, 2**32 // 179 + 1, 179, 32)
    assert out.tolist() == [i % 179 for i in range(1024)]


def test_grids_may_exceed_the_devices(load_source: LoadSource) -> None:
    source = """
        import triton
        import triton.language as tl

        @triton.jit
        def number(out):
            i = tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)
            tl.store(out + i, i)
    """
    number, wanted = load_source(source, None).number, torch.arange(140_000, dtype=torch.int32, device="cuda")
    for grid in ((1, 70_000, 2), (1, 2, 70_000)):
        out = torch.zeros_like(wanted)
        number[grid](out)
        assert torch.equal(out, wanted)
