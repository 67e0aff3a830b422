"""Launchers, compiled from an example call and from annotations."""

import importlib.util
import json
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tilec
from tests.conftest import Command, LoadSource

KERNELS = """
@triton.jit
def copy_rows(x, y, cols, stride, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    tl.store(y + tl.program_id(0) * cols + col, tl.load(x + tl.program_id(0) * stride + col, col < cols), col < cols)

@triton.jit
def put(out, VALUE: tl.constexpr):
    tl.store(out, VALUE)

def constant(value):
    out = torch.empty(1, dtype=torch.int64)
    put[(1,)](out, value)
    return out
"""
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture(params=["example", "annotations"])
def build(request: pytest.FixtureRequest, load_source: LoadSource, command: Command, tmp_path: Path) -> LoadSource:
    def build_from(text: str) -> tilec.Module:
        module = load_source(KERNELS + textwrap.dedent(text))
        if request.param == "example":
            return module
        done = command("source.tile", "--target", "interp", "-o", "built.tilebin")
        assert done.returncode == 0, done.stderr
        return tilec.load(tmp_path / "built.tilebin", device="interp")

    return build_from


def test_arithmetic_is_pythons(build: LoadSource) -> None:
    function = """
        import math
        def f(x: "fp32[n]", a: int, b: int, r: float):
            return (a // b, a % b, a / b, a**2, r // b, r % b, -a, ~a, a >> 1, a << 2, a & b, abs(a), min(a, b, 3),
                    a < b, not a, int(r), round(r), math.ceil(r), abs(r) ** 0.5, abs(a).bit_length(), (a, 1) == (b, 1),
                    a if r > 0 else b, 0 < a < 9 or b, 2 ** len(x), math.sqrt(len(x)))
    """
    names: dict[str, Any] = {}
    exec(textwrap.dedent(function), names)
    ops = build(function)
    for numbers in [(7, 2, 2.5), (-7, 2, -3.5), (7, -2, 0.25), (0, -3, -0.25), (-6, -6, 9.0)]:
        assert ops.f(X[0, 0], *numbers) == pytest.approx(names["f"](X[0, 0], *numbers))
    with pytest.raises(tilec.Error, match="the launcher divides by zero"):
        ops.f(X[0, 0], 1, 0, 1.0)


def test_floats_divide_and_truncate_as_pythons(build: LoadSource) -> None:
    ops = build("""
        def f(x: "fp32[n]", a: float, b: float):
            return a // b, a % b, int(a)
    """)
    for a, b in [(1.0, 0.1), (-1.0, 0.1), (1.0, -0.1), (-1.0, -0.1), (6.0, -2.0), (2.5, np.inf), (-2.5, np.inf)]:
        assert ops.f(X[0, 0], a, b) == (a // b, a % b, int(a))
    for a in (2.0**63, -np.inf, np.nan):
        with pytest.raises(tilec.Error, match="a float in the launcher cannot become a 64-bit integer"):
            ops.f(X[0, 0], a, 1.0)


def test_constexprs_follow_sizes(build: LoadSource) -> None:
    ops = build("""
        def f(x: "fp32[n]", mode: Literal["a", "b", 3] = "a", flag: bool = False):
            n = x.numel()
            if triton.next_power_of_2(n) > 64:
                raise ValueError(f"{n} is more than {{}} allows")
            return (constant(triton.next_power_of_2(n)), constant(max(4, min(triton.next_power_of_2(n), 16)) // 2),
                    constant(n % 3), constant({"a": 1, "b": 2}.get(mode, mode)), constant(flag))
    """)
    for n, mode in [(0, "a"), (1, "b"), (5, 3), (16, "a"), (17, "b"), (64, "a")]:
        block = 1 << max(n - 1, 0).bit_length()
        expected = [block, max(4, min(block, 16)) // 2, n % 3, {"a": 1, "b": 2, 3: 3}[mode], n > 8]
        assert [one[0] for one in ops.f(np.zeros(n, np.float32), mode, n > 8)] == expected
    with pytest.raises(tilec.Error, match=r"65 is more than \{ ?\} allows"):
        ops.f(np.zeros(65, np.float32))


def test_annotations_are_checked(build: LoadSource) -> None:
    ops = build("""
        def f(x: "fp32|fp16[m, n=4|8]", y: "fp32|fp16[n]?", k: Literal[1, 2] = 1, step: int = 1):
            assert step > 0, f"step is {step}"
            return constant(x.shape[1] * k + (y is None))
    """)
    x, y = X[0], X[0, 0]
    assert (ops.f(x, y, 2)[0], ops.f(x.astype(np.float16), None)[0]) == (8, 5)
    for arguments, message in [
        ((1, y), r"'x' must be an array of fp32\|fp16\[m, n=4\|8\]"),
        ((x.astype(np.int32), y), "the dtype of 'x' must be fp32 or fp16"),
        ((x, y.astype(np.float16)), "'y' must have the dtype of 'x', fp32"),
        ((X, y), "'x' must have rank 2, not 3"),
        ((x[:, :3], y), r"x.shape\[1\] must be 4 or 8, not 3"),
        ((x, y[:3]), r"y.shape\[0\] is 3 and x.shape\[1\] is 4, but both are 'n'"),
        ((x, y, 3), "'k' must be 1 or 2"),
        ((x, y, 1, 0.5), "'step' must be an int"),
        ((x, y, 1, -2), "step is -2"),
    ]:
        with pytest.raises(tilec.Error, match=message):
            ops.f(*arguments)


def test_unstrided_axes_must_be_packed(build: LoadSource) -> None:
    ops = build("""
        def f(x: "fp32[...]"):
            y = torch.empty_like(x)
            rows = x.view(-1, x.shape[-1])
            copy_rows[(rows.shape[0],)](rows, y, rows.shape[1], rows.stride(0), 4)
            return y
    """)
    for x in (X, X[0, 0], X[0, ::2], X[:, :, :3], X[:, :, ::4], X[:0]):
        np.testing.assert_array_equal(ops.f(x), x)
    with pytest.raises(
        tilec.Error, match=r"axis 1 of 'x' must be packed, for its stride \(2\) reaches no address in copy_"
    ):
        ops.f(X[0, :, ::2])
    with pytest.raises(tilec.Error, match="the strides of 'x' do not allow this view; use reshape"):
        ops.f(X[:, :2])


def test_a_transposed_model_is_refused(build: LoadSource) -> None:
    ops = build("""
        @triton.jit
        def both(x, y, row, col):
            at = tl.program_id(0) * row + tl.program_id(1) * col
            tl.store(y + at, tl.load(x + at))

        def f(x: "fp32[m, n]"):
            y = torch.empty_like(x)
            both[x.shape](x, y, *x.stride())
            return y
    """)
    np.testing.assert_array_equal(ops.f(X[0]), X[0])
    with pytest.raises(tilec.Error, match="'x' must not be transposed, for both is not given the strides"):
        ops.f(X[0].T)


def test_a_transposed_temporary_is_a_model_too_until_contiguous(load_source: LoadSource) -> None:
    ops = load_source(
        KERNELS
        + """
def flat(x, y):
    copy_rows[(1,)](x, y, x.numel(), 0, 16)
    return y

def turned(x):
    return flat(x.clone().t(), torch.empty_like(x.clone().t()))

def packed(x):
    return flat(x.t().double().contiguous(), x.new_empty(x.shape[::-1]))
"""
    )
    with pytest.raises(tilec.Error, match="a tensor must not be transposed, for copy_rows is not given the strides"):
        ops.turned(X[0])
    np.testing.assert_array_equal(ops.packed(X[0]), X[0].T)


@pytest.mark.parametrize(
    ("sizes", "made", "block"),
    [
        ("m, n", "x.clone()", "1"),
        ("m, n", "torch.empty_like(torch.empty_like(x))", "1"),
        ("m, n", "torch.empty_like(x.double()[:, :].detach()[0:]).float()", "1"),
        ("m, n", "torch.empty_like(x)[None][0]", "1"),
        ("m, n", "torch.empty_like(x).view(-1, x.shape[1])", "1"),
        ("m, n", "torch.empty_like(x).reshape(x.shape)", "1"),
        ("m, n", "torch.empty_like(x).reshape(-1, 1, x.numel() // len(x))[:, 0]", "1"),
        ("m, n", "torch.empty_like(x)", "min(triton.next_power_of_2(x.shape[1]), 2)"),
        ("m, n=3|4", "torch.empty_like(x)", "1"),
    ],
)
def test_a_model_is_remembered(build: LoadSource, sizes: str, made: str, block: str) -> None:
    ops = build(f"""
        @triton.jit
        def both(x, y, x_row, x_col, y_row, y_col, UNUSED: tl.constexpr):
            row, col = tl.program_id(0), tl.program_id(1)
            tl.store(y + row * y_row + col * y_col, tl.load(x + row * x_row + col * x_col))

        def f(x: "fp32[{sizes}]", own: bool):
            y = {made}
            both[x.shape](x, y, *x.stride(), *(y if own else x).stride(), {block})
            return y
    """)
    np.testing.assert_array_equal(ops.f(X[0], False), X[0])
    np.testing.assert_array_equal(ops.f(X[0].T, True), X[0].T)
    with pytest.raises(tilec.Error, match="'x' must not be transposed, for both is not given the strides"):
        ops.f(X[0].T, False)


def test_what_torch_would_pack_has_no_model(build: LoadSource) -> None:
    ops = build("""
        def flat(x):
            y = x.new_empty(x.numel())
            copy_rows[(1,)](x, y, x.numel(), 0, 32)
            return y

        def f(x: "fp32[a, b, c]"):
            return (flat(x.contiguous()), flat(x.clone(memory_format=torch.contiguous_format)),
                    flat(x.to(torch.int32, memory_format=torch.contiguous_format)), flat(x.clone()[0:].contiguous()),
                    flat(x.half().reshape(-1, x.shape[2])))
    """)
    for result in ops.f(X.T):
        np.testing.assert_array_equal(result, X.T.ravel())


def test_views_of_another_width_and_other_spellings(build: LoadSource) -> None:
    ops = build("""
        def f(x: "fp32[m, n]"):
            torch._check(x.size(0) > 1, lambda: "too few rows")
            with torch.profiler.record_function("f"):
                turned = x.cuda()[None, None].movedim(0, -1).squeeze((0, 3)).swapaxes(0, 1)
            return x[1:].view(torch.uint8), x[1:, 2:].view(torch.int64), turned, x.sum(dim=[]), x.sum(axis=0)
    """)
    x = X[1]
    expected = (x[1:].view(np.uint8), x[1:, 2:].view(np.int64), x.T, x.sum(), x.sum(0))
    for actual, wanted in zip(ops.f(x), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)
    for bad in (x[:, :3], x[:, ::2], X.ravel()[1:13].reshape(3, 4)):
        with pytest.raises(tilec.Error, match=r"'x' cannot be viewed as torch\.u?int\d+; its rows must be packed"):
            ops.f(bad)
    with pytest.raises(tilec.Error, match="too few rows"):
        ops.f(x[:1])


def test_warming_up_launches_nothing_and_autograd_functions_run_forward(build: LoadSource) -> None:
    ops = build("""
        @triton.jit
        def bump(x, STEP: tl.constexpr):
            tl.store(x + tl.program_id(0), tl.load(x + tl.program_id(0)) + STEP)

        class Bump(torch.autograd.Function):
            @staticmethod
            @torch.amp.custom_fwd(device_type="cuda")
            def forward(ctx, x):
                ctx.save_for_backward(x)
                ctx.step = 2 + ctx.needs_input_grad[0]
                bump.run(x, 100, grid=(1,), warmup=True)
                kernel = bump.warmup(x, STEP=ctx.step, grid=(1,))
                kernel._init_handles()
                kernel[(min(x.numel(), kernel.n_regs * kernel.metadata.shared),)](x)
                return x

        def f(x: "fp32[n]"):
            return Bump.apply(x)
    """)
    assert ops.f(np.ones(3, np.float32)).tolist() == [3, 3, 3]


def test_tensor_operations(build: LoadSource) -> None:
    ops = build("""
        def f(x: "fp32[a, b, c]"):
            filled = x.new_ones(2, x.size(-1))
            filled[1, 1:] = x[0, -1, :-1]
            return (x.permute(2, 0, 1).contiguous(), x.reshape(-1), x[..., ::2].to(torch.int32), x.sum(1), x.sum(),
                    x.sum(-1, keepdim=True), filled, torch.full((2,), 2**40), torch.zeros_like(x, dtype=torch.bool),
                    x[0, :, None].expand(-1, 2, -1).clone(), x.chunk(2, -1)[1].half(), None)
    """)
    for x in (X, X[:, ::2]):
        expected = [x.transpose(2, 0, 1), x.reshape(-1), x[..., ::2].astype(np.int32), x.sum(1), x.sum(),
                    x.sum(-1, keepdims=True), np.array([[1] * 4, [1, *x[0, -1, :-1]]], np.float32), np.full(2, 2**40),
                    np.zeros(x.shape, bool), x[0, :, None].repeat(2, 1), x[..., 2:].astype(np.float16),
                    None]  # fmt: skip
        for result, wanted in zip(ops.f(x), expected, strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)


def test_reshape_copies_only_where_it_must(build: LoadSource) -> None:
    ops = build("""
        def f(x: "fp32[a, b, c]", rows: int, cols: int):
            return x.reshape(-1, rows, cols)

        def heads(qkv: "fp32[m, n]"):
            qkv[:, :4].view(-1, 2, 2)[:, 1].zero_()
    """)
    whole = np.arange(4 * 6 * 8, dtype=np.float32).reshape(4, 6, 8)
    for x in (whole, whole[:, :, :4], whole[:, :2], whole[::2, :1, ::2], whole[:, :, 3:4], whole[::-1], whole.T):
        for rows, cols in ((1, 1), (2, 2), (1, 4), (4, 1), (2, 4), (4, 2), (3, 4), (6, 2), (2, 12)):
            if x.size % (rows * cols) == 0:
                result, wanted = ops.f(x, rows, cols), x.reshape(-1, rows, cols)
                np.testing.assert_array_equal(result, wanted)
                assert np.shares_memory(result, x) == np.shares_memory(wanted, x)
    qkv = np.ones((3, 6), np.float32)
    ops.heads(qkv)
    assert qkv.tolist() == [[1, 1, 0, 0, 1, 1]] * 3


def test_a_tensor_fills_with_its_one_element(build: LoadSource) -> None:
    ops = build("""
        def f(x: "fp32[m, n]", wrongly: bool = False):
            value = x[0] if wrongly else x[0, 1]
            return torch.full((3,), value), torch.full_like(x, value), x.new_empty(2).fill_(value)

        def g(x: "i32[n]"):
            return torch.full((1,), x[0])
    """)
    assert [one.tolist() for one in ops.f(X[0, :2, :2])] == [[1] * 3, [[1, 1]] * 2, [1] * 2]
    assert ops.g(np.array([2**30 + 1], np.int32)).tolist() == [2**30 + 1]
    with pytest.raises(tilec.Error, match="a tensor is filled with a number or a tensor of rank 0, not of rank 1"):
        ops.f(X[0], True)


def test_a_copy_reads_all_before_it_writes(build: LoadSource) -> None:
    ops = build("""
        def shift(x: "fp32[n]"):
            x[1:] = x[:-1]

        def turn(x: "fp32[n, n]"):
            y = x.clone()
            return y.copy_(y.t())

        def copy(out: "fp32[n]", x: "fp32[n]"):
            out.copy_(x)
    """)
    start = np.arange(3000, dtype=np.float32)
    x, y, z = start.copy(), start.copy(), start.copy()
    ops.shift(x)
    ops.copy(y[1:], y[:-1])
    ops.copy(z[1:], start[:-1])
    for result in (x, y, z):
        np.testing.assert_array_equal(result[1:], start[:-1])
    square = np.arange(70 * 70, dtype=np.float32).reshape(70, 70)
    np.testing.assert_array_equal(ops.turn(square), square.T)


def test_a_copy_into_an_expanded_tensor_is_refused(build: LoadSource) -> None:
    ops = build("""
        def f(x: "fp32[m, n]"):
            return x.new_empty(x.shape[1]).expand_as(x).copy_(x)
    """)
    np.testing.assert_array_equal(ops.f(X[0, :1]), X[0, :1])
    with pytest.raises(tilec.Error, match="a tensor is expanded along axis 0, so it cannot be copied into"):
        ops.f(X[0])


def test_corners_of_tensor_operations(build: LoadSource) -> None:
    ops = build("""
        def f(x: "i32[n]"):
            total = x[1].sum()
            x.zero_()
            return total, x.to(float), x.to(bool), x.to(dtype=int), x.to("cuda", x.dtype), *x[:0].split(2)
    """)
    expected = (np.int64(1), np.zeros(2), np.zeros(2, bool), np.zeros(2, np.int64), np.zeros(2, np.int32))
    for result, wanted in zip(ops.f(np.ones(2, np.int32)), (*expected, np.zeros(0, np.int32)), strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("x.type('torch.IntTensor')", "type takes a dtype such as torch.float32, not"),
        ("x.expand(-1, 3, 4).shape", r"a tensor of sizes \(3, 4\) cannot be expanded to \(-1, 3, 4\)"),
        ("x[:1].expand(-2, 4).shape", r"a tensor of sizes \(1, 4\) cannot be expanded to \(-2, 4\)"),
        ("torch.zeros(3, 4, out=x)", "a new tensor takes no out=; use fill_"),
    ],
)
def test_refused_tensor_operations(load_source: LoadSource, call: str, message: str) -> None:
    with pytest.raises(tilec.Error, match=message):
        load_source(f"def f(x):\n    return {call}").f(X[0])


def test_a_large_tensor_changes_its_order(build: LoadSource) -> None:
    ops = build("""
        def f(x: "fp32[a, b, c]"):
            return x.permute(0, 2, 1).contiguous(), x.permute(2, 1, 0).half()
    """)
    x = np.arange(16 * 17 * 66, dtype=np.float32).reshape(16, 17, 66) % 1001
    for result, wanted in zip(ops.f(x), (x.transpose(0, 2, 1), x.T), strict=True):
        np.testing.assert_array_equal(result, wanted)


def test_heuristics_and_configs(build: LoadSource) -> None:
    ops = build("""
        @triton.heuristics({"HAS": lambda args: args["extra"] is not None})
        @triton.autotune([triton.Config({"B": 1 << 21}), {"B": 4, "num_warps": 2}, triton.Config({"B": 8})], key=["n"])
        @triton.heuristics({"EVEN": lambda args: args["n"] % args["B"] == 0})
        @triton.jit
        def count(out, extra, n, CORES: tl.constexpr, B: tl.constexpr, EVEN: tl.constexpr, HAS: tl.constexpr):
            at = tl.program_id(0) * B + tl.arange(0, B)
            tl.store(out + at, at + HAS + (CORES > 0), mask=None if EVEN else at < n)

        def f(n: int, extra: "fp32[n]?"):
            out = torch.empty(n, dtype=torch.int32, device="cuda")
            cores = torch.cuda.get_device_properties(0).multi_processor_count
            with torch.cuda.device(out.device):
                count[lambda meta: (triton.cdiv(n, meta["B"]),)](out, extra, n, cores, waves_per_eu=2)
            return out
    """)
    for n in (8, 7, 0, 12):
        assert ops.f(n, None).tolist() == list(range(1, n + 1))
    assert ops.f(2, X[0, 0]).tolist() == [2, 3]


def test_integers_never_wrap(build: LoadSource, request: pytest.FixtureRequest) -> None:
    ops = build("""
        @triton.jit
        def store(out, n, wide: tl.int64):
            tl.store(out, n + wide)

        def f(n: int, wide: int):
            out = torch.empty(1, dtype=torch.int64)
            store[(1,)](out, n, wide)
            return out
    """)
    assert ops.f(1, 2**40)[0] == 2**40 + 1
    if request.node.callspec.id == "example":
        assert ops.f(2**31, 0)[0] == 2**31
    else:
        with pytest.raises(tilec.Error, match="'n' is 2147483648, which does not fit int32; annotate it with tl"):
            ops.f(2**31, 0)


def test_a_float_constexpr_follows_listed_sizes(build: LoadSource) -> None:
    ops = build("""
        def f(x: "fp32[n=1|4]"):
            put[(1,)](x, len(x) ** -0.5)
            return constant(int(len(x) / 2))
    """)
    for size, value in ((1, 1.0), (4, 0.5)):
        x = np.zeros(size, np.float32)
        assert (ops.f(x)[0], x[0]) == (size // 2, value)


def test_wrappers_records_and_descriptors(build: LoadSource) -> None:
    ops = build("""
        from typing import NamedTuple
        from not_installed import libentry, libtuner
        from triton.tools.tensor_descriptor import TensorDescriptor

        class Out(NamedTuple):
            pointer: torch.Tensor
            scale: float

        def shape_block(arguments):
            arguments["source"].block_shape = [1, arguments["B"]]

        @libentry()
        @libtuner(configs=[triton.Config({"B": 8}, pre_hook=shape_block)], key=[], policy="any")
        @triton.jit
        def total(source, out, B: tl.constexpr):
            tl.store(out.pointer, tl.sum(source.load([1, 0])) * out.scale)

        def f(x: "fp32[m, n]"):
            out = x.new_empty(())
            total[(1,)](TensorDescriptor.from_tensor(x, [1, 1]), Out(out, 2.0))
            return out
    """)
    assert ops.f(X[:, 1]) == 2 * X[1, 1].sum()


def test_subclasses_of_the_wrappers(build: LoadSource) -> None:
    ops = build("""
        class Tuner(triton.runtime.Autotuner):
            def __init__(self, fn, configs):
                super().__init__(fn, fn.arg_names, configs, [], None, None, None, None, None, 5, 20, False)

        @triton.jit
        def product(out, A: tl.constexpr, B: tl.constexpr):
            tl.store(out, A * B)

        guided = triton.runtime.Heuristics(product, product.arg_names, {"B": lambda named: named["A"] + 1})
        tuned = Tuner(guided, [triton.Config({"A": 2 + torch.are_deterministic_algorithms_enabled()})])

        def f(x: "fp32[m, n]"):
            out = x.new_empty(())
            tuned[(1,)](out)
            return out
    """)
    assert ops.f(X[:, 1]) == 6


def test_a_swept_constexpr_serves_only_the_tuned_call(command: Command, tmp_path: Path) -> None:
    launcher = """
def f(x):
    y = torch.empty_like(x)
    copy_rows[(len(x),)](x, y, x.shape[1], x.stride(0), triton.next_power_of_2(x.shape[1]))
    return y
"""
    (tmp_path / "k.tile").write_text(KERNELS + launcher)
    tune = ["tune", "k.tile", "f", "x=randn:fp32:2x4", "--device", "interp", "--json", "--sweep"]
    done = command(*tune, "copy_rows.BLOCK=2,5")
    assert json.loads(done.stdout)["best"] == {"BLOCK": 5}, done.stderr
    ops = tilec.load(tmp_path / "k.tile", device="interp")
    for x in (X[0, :2], X.reshape(2, 12)):
        np.testing.assert_array_equal(ops.f(x), x)
    assert (
        "the sweep of put.BLOCK names no constexpr of a kernel that is launched" in command(*tune, "put.BLOCK=1").stderr
    )


def test_a_signature_and_a_grid(command: Command, tmp_path: Path) -> None:
    (tmp_path / "k.tile").write_text(KERNELS)
    done = command("k.tile", "--kernel-name", "copy_rows", "--signature", "*kfp32:16, *fp16, i32, i64, 4",
                   "--grid", "(stride + 3) / 2", "--target", "interp")  # fmt: skip
    assert done.returncode == 0, done.stderr
    out = np.zeros((3, 3), np.float16)
    tilec.load(tmp_path / "k.tilebin", device="interp").copy_rows(X, out, 3, 4)
    np.testing.assert_array_equal(out, X[0, :, :3])


def test_a_define_replaces_a_constexpr(load_source: LoadSource) -> None:
    assert load_source(KERNELS, defines={"VALUE": "9"}).constant(1)[0] == 9


def liger(name: str) -> tilec.Module:
    spec = importlib.util.find_spec("liger_kernel")
    assert spec and spec.origin
    return tilec.load(Path(spec.origin).parent / "ops" / name, device="interp", verify_ir=True)


def test_ligers_launchers() -> None:
    x, w = np.sin(X), np.cos(X[0, 0])
    scale = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)
    y, rows, scales, block, warps, mode = liger("rms_norm.py").rms_norm_forward(x, w, 1e-6, 1.0, "gemma", None)
    np.testing.assert_allclose(y, x * scale * (1 + w), rtol=1e-5)
    dx, dw = liger("rms_norm.py").rms_norm_backward(x, rows, w, scales, 1.0, mode, block, warps, False, None)
    np.testing.assert_allclose(dw, (x * x * scale).sum((0, 1)), rtol=1e-5)
    assert dx.shape == x.shape
    np.testing.assert_allclose(liger("swiglu.py").swiglu_forward(x, X)[2], x / (1 + np.exp(-x)) * X, rtol=1e-5)


def test_what_packages_put_around_kernels(load_source: LoadSource) -> None:
    text = """
        from absent.triton_utils import tl, tldevice, triton
        from torch.library import triton_op, wrap_triton
        from torch.utils._triton import has_triton

        if has_triton():
            @triton.jit
            def negate(p):
                tl.store(p, tldevice.copysign(tl.load(p), -1.0))

        kernel = negate

        @triton_op("own::negate", mutates_args={"x"})
        def negate(x):
            assert x.is_cuda
            wrap_triton(kernel)[(1,)](x)

        @negate.register_fake
        def _(x): ...
    """
    x, y = np.ones((2, 1), np.float32)
    module = load_source(text)
    module.negate(x)
    assert x[0] == -1
    load_source(text.replace("wrap_triton(kernel)", "absent")).negate[(1,)](y)
    assert y[0] == -1
