"""The text and the place of the front end's errors. In each source, § stands just before the place."""

import textwrap
from pathlib import Path

import numpy as np
import pytest

import tilec
from tests.conftest import Command, LoadSource


def located(text: str, message: str) -> str:
    before = text[: text.index("§")]
    return f"source.tile:{before.count('\n') + 1}:{len(before.rsplit('\n', 1)[-1]) + 1}: error: {message}"


def check(load_source: LoadSource, text: str, message: str) -> None:
    with pytest.raises(tilec.Error) as caught:
        load_source(text.replace("§", "")).f(np.zeros((2, 4), np.float32), 3)
    assert located(text, message) in str(caught.value)


def indented(body: str) -> str:
    return textwrap.indent(body, "    ")


def cases(*rows: tuple[str, str]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize(("text", "message"), rows, ids=[message[:40] for _, message in rows])


@cases(
    ("a = §'b", "this string has no closing quote"),
    ("a = '\\x4§'", "this escape needs the 2 hexadecimal digits of a character"),
    ("a = §f'{b!r c}'", "a field of this f-string has no closing '}'"),
    ("a = f'b§}'", "an f-string needs '}}' for a single '}'"),
    ("a = §017", "an integer cannot start with 0; write 0o for an octal one"),
    ("a = §1x", "this is not a number that Python reads"),
    ("é = §“b”", "the character U+201C cannot stand here"),
    ("a = §(b\nc = 1", "this '(' is never closed"),
    ("a = b§)", "this ')' closes nothing"),
    ("a = (\nb§]", "this ']' does not match the '(' on line 1"),
    ("a = " + "(" * 200 + "§(", "brackets nest deeper than the limit of 200"),
    ("a = " + "-" * 999 + "§-1", "operations nest or chain deeper than the limit of 1000"),
    ("".join(" " * n + "if a:\n" for n in range(100)) + " " * 100 + "§b", "blocks nest deeper than the limit of 100"),
    ("def g(" + "".join(f"a{n}, " for n in range(1000)) + "§b): pass", "a function has at most 1000 parameters"),
    ("if a:\n    b\n  §c", "this line's indentation matches no enclosing block"),
    ("if a:\n        b\n\t§c", "this line's indentation mixes tabs and spaces unlike its block"),
    ("a\n  §b", "expected an expression, found a line that is indented further"),
    ("if a:\n§b", "expected an indented block, found 'b'"),
    ("if a§\n    b", "expected ':', found the end of the line"),
    ("g(a §'b')", "expected ',' or ')', found a string"),
    ("try: a\n§b", "expected 'except' or 'finally', found 'b'"),
    ("@a\n§b = 1", "expected 'def' or 'class', found 'b'"),
    ("§g() = 1", "only a name, an attribute, a subscript or a tuple of these can be assigned to"),
    ("§a, b += 1", "this assignment needs one name, attribute or subscript"),
    ("a = {1: 2, §3}", "braces hold either 'key: value' pairs or values, not both"),
    ("g(a=1, §b)", "an argument without a name cannot follow one with a name"),
    ("def g(a, §a): pass", "there is already a parameter named 'a'"),
    ("def g(a=1, §b): pass", "a parameter that follows one with a default needs one too"),
    ("§return", "'return' belongs in a function"),
    ("while a:\n    def g(): §break", "'break' belongs in a loop"),
)
def test_syntax(load_source: LoadSource, text: str, message: str) -> None:
    check(load_source, text, message)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a = 1\n# caf\xe9", "source.tile:2:6: error: byte 0xE9 is not UTF-8 text; save the file as UTF-8"),
        ("a = 1".encode("utf-16"), "source.tile:1:1: error: byte 0xFF is not UTF-8 text"),
        ("a = 1".encode("utf-16-le"), "source.tile:1:2: error: byte 0x00 is not UTF-8 text"),
        (b"#" * (4 << 20) + b"\n", "source.tile is larger than the limit of 4 MiB"),
        (None, "cannot read source.tile: No such file or directory"),
    ],
    ids=["latin-1", "utf-16", "utf-16-le", "large", "absent"],
)
def test_files(command: Command, tmp_path: Path, data: bytes | None, message: str) -> None:
    if data:
        (tmp_path / "source.tile").write_bytes(data)
    done = command("source.tile")
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


KERNEL = "@triton.jit\ndef k(p, n, B: tl.constexpr):\n"


@cases(
    ("§missing", "the name 'missing' is not defined"),
    ("import §absent", "there is no module 'absent' here; name the folder that holds it with -I"),
    ("from os.nope import §x", "the module 'os' has no submodule 'nope'"),
    ("from math import §absent", "the module 'math' has no 'absent' to import"),
    ("from §math import *", "'import *' is followed only at a module's top level"),
    ("§torch.matmul(x, x)", "torch.matmul is not known to tilec"),
    ("try:\n    §x.item()\nexcept Exception:\n    pass", "Tensor.item is not known to tilec"),
    ("§'a'.b", "the string 'a' has no attribute 'b'"),
    ("§n.b = 1", "the attributes of a run-time int cannot be set"),
    ("§torch.b = 1", "the module 'torch' is built in, and cannot be changed"),
    ("§if x: pass", "a launcher cannot test a tensor's elements, which are on the device"),
    ("x §== x", "a launcher cannot compare a tensor's elements"),
    ("x §+ 1", "'+' cannot combine a Tensor and the int 1"),
    ("§-'a'", "'-' does not apply to the string 'a'"),
    ("1 §// 0", "this divides by zero"),
    ("1 §<< -1", "a shift count cannot be negative"),
    ("1 §<< 21 * n", "a shift in the launcher passes 64 bits"),
    ("2 §** 200", "this constant passes the limit of 127 bits for an integer"),
    ("n §+ 2**64", "the int 18446744073709551616 does not fit the 64 bits of a launcher's run-time integers"),
    ("§int(float('inf'))", "the float inf cannot become an integer"),
    ("§int('a')", "'a' is not an integer"),
    ("§float('a')", "'a' is not a number"),
    ("§float(x)", "a number is needed here, not a Tensor"),
    ("§1j", "a complex number cannot be compiled"),
    ("§x.shape[2]", "the index 2 is outside a tuple of 2"),
    ("§x.shape['a']", "an index must be an integer of at most 64 bits, not the string 'a'"),
    ("§{}['a']", "the dict has no key 'a'"),
    ("§x.shape[0] = 1", "the items of a tuple of 2 cannot be changed"),
    ("§a, b, c = x.shape", "2 values cannot be unpacked into 3 names"),
    ("§*a = 1", "only one name can have a star"),
    ("a = §*b", "a starred value belongs in a tuple, a list or a call"),
    ("§len(n)", "a run-time int has no length"),
    ("§for a in n: pass", "a run-time int has no items to go through"),
    ("§[*range(1, 2, 0)]", "a step cannot be zero"),
    ("§n()", "a run-time int cannot be called"),
    ("§f[(1,)](x)", "the function 'f' cannot be indexed; a kernel needs @triton.jit"),
    ("§f(1)", "f() needs the argument 'n'"),
    ("§f(1, 2, 3)", "f() takes at most 2 arguments by position, not 3"),
    ("§f(1, x=2)", "f() is given 'x' twice"),
    ("§f(y=2)", "f() has no parameter 'y'"),
    ("§f(x=1, **{'x': 2})", "the argument 'x' is given twice"),
    ("§f(**1)", "'**' needs a dict, not the int 1"),
    ("§f(**{1: 2})", "an argument's name is a string, not the int 1"),
    ("§with n: pass", "'with' needs a context manager, not a run-time int"),
    ("§raise 1", "only an exception can be raised, not the int 1"),
    ("§raise NotImplementedError", "NotImplementedError"),
    ("§assert n > 3  # why", "failed: assert n > 3"),
    ("§match n:\n    case int(): pass", "a class or mapping pattern cannot be compiled"),
    ("§match n:\n    case [*a]: pass", "a pattern with a star cannot be compiled"),
    ("class §A(n): pass", "a class can derive only from a class, not from a run-time int"),
    ("§super()", "super() belongs in a method"),
    ("[0] §* 10**9", "compile-time evaluation passes the limit of 10000000 steps"),
    ("§tl.arange(0, 4)", "this belongs in a kernel, a function marked with @triton.jit"),
    ("§k(x, n, 1)", "'k' is a jit function; outside a kernel, launch it as k[grid](...)"),
    ("§k[(1,)](x, n)", "k needs the argument 'B'"),
    ("§k[(1,)](x, n, 1, 2)", "k takes 3 arguments, not 4"),
    ("§k[(1,)](x, n, 1, n=2)", "k is given 'n' twice"),
    ("§k[(1,)](x, n, 1, num_wraps=2)", "k has no parameter 'num_wraps'"),
    ("§k[(1,)](x, n, x)", "'B' is a constexpr, so it cannot be given a tensor"),
    ("§k[1](x, n, 1)", "a grid is a tuple of one to three integers, not the int 1"),
    ("§k[(n / 2,)](x, n, 1)", "a grid's size is an integer, not a run-time float"),
    ("§k[(-n,)](x, n, 1)", "a grid's size is from 0 to 2147483647, not -3"),
    ("§triton.heuristics({})(f)", "the function 'f' is no kernel; put @triton.jit below this decorator"),
    ("§torch.empty(-n)", "a tensor's size cannot be negative, as in (-3,)"),
    ("§torch.empty(n / 2)", "a tensor's size is an integer, not a run-time float"),
    ("§torch.empty(n, 2**40, 2**40)", "a tensor of sizes (3, 1099511627776, 1099511627776) is too large"),
    ("§torch.empty([1] * 9)", "a tensor has at most 8 axes, not 9"),
    ("§torch.empty(1, dtype='f')", "a tensor's dtype is one such as torch.float32, not the string 'f'"),
    ("§torch.empty_like(n)", "a tensor is needed here, not a run-time int"),
    ("§x.fill_(None)", "a tensor is filled with a number, not with None"),
    ("§x.view(n, -1)", "a tensor of 8 elements cannot take the shape (3, -1)"),
    ("§x.view(-1, -1)", "only one size can be -1, in (-1, -1)"),
    ("§x.t().view(torch.int8)", "'x' cannot be viewed as torch.int8; its rows must be packed, aligned and whole"),
    ("§x.transpose(0, 5)", "5 is no axis of a tensor that has 2"),
    ("§x.stride(2)", "2 is no axis of a tensor that has 2"),
    ("§x.permute(0, 0)", "[0, 0] is no order of 2 axes"),
    ("§x.expand(n, 4)", "a tensor of sizes (2, 4) cannot be expanded to (3, 4)"),
    ("§x.split([1, 2])", "the parts [1, 2] do not add up to 2"),
    ("§x[n]", "a tensor's axis of 2 does not hold 1 from 3 on"),
    ("§x[::-1]", "a tensor's slice needs a positive step, not -1"),
    ("§x[x]", "a launcher can index a tensor with integers and slices, not with a Tensor"),
    ("§len(x, x)", "length() takes 1 arguments, by position"),
    ("§issubclass(int, 1)", "a class or a tuple of them is needed here, not the int 1"),
    ("§zip([1], [], strict=True)", "the arguments of zip() differ in length"),
    ("§next(iter(()))", "there is no next item"),
    ("§min([])", "min() and max() need at least one value"),
    ("§dict.values(1)", "a collection is needed here, not the int 1"),
    ("§'a'.split('')", "a separator cannot be empty"),
    ("import math\n§math.sqrt(-n)", "math.sqrt cannot take -3"),
    ("import math\n§math.log(0)", "math.log cannot take 0"),
    ("import collections\n§collections.namedtuple('P', 'a')(1, 2)", "the fields of namedtuple are a, each given once"),
    ("class A:\n    def m(self): §super().m()\nA().m()", "no base class has the attribute 'm'"),
    ("@triton.jit\ndef j(a: tl.int32): pass\n§j[(1,)](0.5)", "'a' is annotated as int32, but is given the float 0.5"),
    (
        "§k[(1,)](triton.tools.tensor_descriptor.TensorDescriptor(x, [2], [4, 1], [2]), n, 1)",
        "a descriptor's shape, strides and block_shape need one length",
    ),
    (
        "kept = []\ndef keep(v): kept.append(v)\n@triton.jit\ndef j(a): keep(a)\nj[(1,)](n)\n§-kept[0]",
        "a kernel's tensor cannot be used outside it",
    ),
)
def test_launchers(load_source: LoadSource, text: str, message: str) -> None:
    check(load_source, f"def f(x, n):\n{indented(text)}\n{KERNEL}    pass", message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(x, n): f(x, n)", r"source.tile:1:\d+: error: calls and values nest deeper than the limit of 2500"),
        ("def f(x, n):\n  while True: pass", r"source.tile:2:\d+: error: compile-time evaluation passes the limit"),
        ("def g(x): pass", "source.tile has no launcher or kernel named 'f'; it has g"),
        ("f = 1", "'f' is the int 1, and not a launcher or a kernel"),
        ("def f(x, n): return {}", "source.tile:1:5: error: a launcher returns tensors, numbers, None or one tuple"),
    ],
)
def test_entries(load_source: LoadSource, text: str, message: str) -> None:
    with pytest.raises(tilec.Error, match=message):
        load_source(text).f(1, 2)


BLOCK = "tl.make_block_ptr(p, (4,), (1,), (0,), (4,), (0,))"


@cases(
    ("n.to(tl.int8) §+ 300", "the int 300 does not fit the int8 that it meets; cast that to a wider type"),
    ("n §& 0xFFFFFFFF", "the int 4294967295 does not fit the int32 that it meets"),
    ("§a = 2**64", "the int 18446744073709551616 does not fit in 64 bits"),
    ("n §// n.to(tl.uint32)", "'/', '//' and '%' cannot mix the signedness of int32 and uint32"),
    ("n §+ v.to(tl.float8e5)", "int32 and fp8e5 have no common type"),
    ("v §// 2", "'//' needs integers, not fp32"),
    ("v §** 2", "tensors have no '**'; multiply, or use libdevice.pow"),
    ("§~v", "'~' does not apply to a run-time fp32[4]"),
    ("§not n", "'not' needs int1, not a run-time int32; compare it with 0"),
    ("p §< p", "a pointer only takes '+' or '-' with an integer, and tl.where"),
    ("p §+ v", "a pointer moves by an integer, not by a run-time fp32[4]"),
    ("§p.to(tl.int32)", "a run-time pointer<fp32> cannot be cast to int32"),
    ("v §+ tl.arange(0, 2)", "the shapes [4] and [2] do not broadcast; extents must be equal or 1"),
    ("§tl.maximum(v, None)", "a tensor or a number is needed here, not None"),
    ("a = 4\n§tl.arange(0, a)", "tl.arange needs constant integers, not a run-time int32; mark it as tl.constexpr"),
    ("§tl.arange(4, 0)", "tl.arange(4, 0) must count upward, and within int32"),
    ("§tl.arange(0, 0)", "a tile's extent must be at least 1, not 0"),
    ("§tl.zeros((tl.cdiv(7, 2),), tl.int32)", "a tile's extent must be a constant, not a run-time int32"),
    ("§tl.zeros((2048, 1024), tl.int32)", "a tile of 2097152 elements passes the limit of 1048576"),
    ("§tl.zeros((1,) * 7, tl.int32)", "a tile has at most 6 axes, not 7"),
    ("§tl.zeros((4,), 'a')", "a dtype is needed here, not the string 'a'"),
    ("§tl.full((4,), v, v.dtype)", "tl.full needs a scalar, not a run-time fp32[4]; use tl.broadcast_to"),
    ("§tl.program_id(3)", "a grid's axis is 0, 1 or 2, not the int 3"),
    ("§tl.lod(p)", "triton.language.lod is not known to tilec"),
    ("§tl.math.gamma(v)", "libdevice.gamma is not known to tilec"),
    ("§v.size", "a tensor has no attribute 'size'"),
    ("§v.dtype.element_ty", "only a pointer type has an element_ty, and this is fp32"),
    ("§tl.exp(n)", "exp needs fp32 or fp64, not int32; cast with .to(tl.float32)"),
    ("§tl.umulhi(v, v)", "umulhi needs 32-bit or 64-bit integers, not fp32"),
    ("§tl.fdiv(n, n)", "fdiv needs floats, not int32"),
    ("§v.to(tl.int16, bitcast=True)", "a bitcast needs equal widths, but fp32 has 32 bits and int16 16"),
    ("§v.to(tl.float64, 'rtz')", "fp_downcast_rounding is for narrowing a float, not for fp32 to fp64"),
    ("§v.to(tl.float16, 'up')", "fp_downcast_rounding is 'rtne' or 'rtz', not 'up'"),
    ("§tl.where(n > 0, p, 0)", "tl.where selects pointers of one type"),
    ("§v.T", ".T needs two axes, not a run-time fp32[4]"),
    ("§tl.trans(v)", "tl.trans needs two axes or more"),
    ("§v[None].permute(0, 0)", "[0, 0] is no order of the axes of a run-time fp32[1, 4]"),
    ("§v.reshape(3)", "a run-time fp32[4] cannot be reshaped to [3]"),
    ("§v.broadcast_to(8)", "a run-time fp32[4] cannot be broadcast to [8]"),
    ("§v.expand_dims((0, 0))", "tl.expand_dims is given an axis twice"),
    ("§v.sum(1)", "the int 1 is no axis of a tile that has 1"),
    ("§v[4]", "the int 4 is no index along an axis of 4"),
    ("§v[v]", "a tile's index must be an integer scalar, not a run-time fp32[4]; use tl.gather"),
    ("§v[::2]", "a slice of a tile cannot have a step"),
    ("§v[0] = 1", "a kernel's values cannot be changed in place"),
    ("§tl.join(v, n)", "tl.join needs one type, not fp32 and int32"),
    ("§tl.split(v)", "tl.split needs a last axis of 2"),
    ("§tl.cat(v[None], v)", "tl.cat along axis 0 cannot join a run-time fp32[1, 4] and a run-time fp32[4]"),
    ("§tl.gather(v, v, 0)", "tl.gather needs integer indices, not fp32"),
    ("§tl.gather(v, n, 0)", "the shapes [4] and [] may differ only along axis 0"),
    ("§tl.topk(v, 5)", "k must be a constant from 1 to 4, not the int 5"),
    ("§tl.histogram(v, 4)", "tl.histogram needs integers along one axis"),
    ("§tl.argmax(v[None], None)", "the index of a maximum needs an axis"),
    ("§tl.dot(v[None], v[None])", "tl.dot needs [M, K] and [K, N], or a batch of each, not [1, 4] and [1, 4]"),
    ("§tl.dot(v[None], v[:, None].to(tl.float16))", "tl.dot needs two tiles of one float type or of int8"),
    ("§tl.dot(v[None], v[:, None], v)", "this dot's accumulator must be fp32[1, 1], not a run-time fp32[4]"),
    ("§tl.dot(v[None], v[:, None], out_dtype=tl.bfloat16)", "tl.dot's out_dtype is fp32 or fp16, not bf16"),
    ("§tl.dot(v[None], v[:, None], None, 'ieee', True)", "tl.dot takes input_precision or allow_tf32, not both"),
    ("§tl.dot(v[None], v[:, None], None, 'fast')", "input_precision is 'ieee', 'tf32', 'tf32x3'"),
    ("§tl.load(n)", "tl.load needs a pointer, not a run-time int32"),
    ("§tl.load(p, n)", "a mask must be int1, not a run-time int32; compare it with 0"),
    ("§tl.load(p, other=1)", "'other' fills the lanes that a mask turns off, so it needs a mask"),
    ("§tl.load(p, boundary_check=(0,))", "boundary_check and padding_option are for block pointers"),
    ("§tl.store(p, v)", "a value or mask of shape [4] does not fit a run-time pointer<fp32>"),
    ("§tl.atomic_or(p, 1)", "tl.atomic_or does not apply to fp32"),
    ("§tl.atomic_add(p, 1, sem='weak')", "sem is 'acq_rel', 'relaxed', 'acquire' or 'release', not 'weak'"),
    (f"§tl.load({BLOCK}, n > 0)", "a block pointer takes boundary_check and padding_option, not mask or other"),
    (f"§tl.load({BLOCK}, boundary_check=(1,))", "boundary_check names axes from 0 to 0, not (1,)"),
    (f"§tl.load({BLOCK}, padding_option='one')", "padding_option is 'zero', or 'nan' for floats, not 'one'"),
    (f"§tl.store({BLOCK}, n)", "this block pointer stores fp32[4], not a run-time int32"),
    (f"§tl.advance({BLOCK}, (1, 1))", "offsets needs one number for each of the block's 1 axes, not 2"),
    (f"§tl.advance({BLOCK}, (n.to(tl.int64),))", "offsets needs scalars of at most int32, not a run-time int64"),
    ("§tl.advance(p, (1,))", "tl.advance needs a block pointer"),
    ("§" + BLOCK.replace("(p", "(n"), "a block's base must be a scalar pointer, not a run-time int32"),
    ("§tl.reduce(v, 0, lambda a, b: a < b)", "the combining function takes fp32, so it cannot return a run-time int1"),
    ("§tl.reduce(v, 0, lambda a, b: (a, b))", "the combining function must return 1 values, not 2"),
    ("tl.reduce(v, 0, lambda a, b: §tl.load(p))", "a function that combines elements can only compute with scalars"),
    ("tl.reduce(v, 0, lambda a, b: §tl.sum(v))", "a function that combines elements cannot itself reduce or scan"),
    ("§tl.static_assert(B == 1, f'B is {B}')", "static assertion failed: B is 4"),
    ("§tl.static_assert(n > 0)", "a constant is needed here, not a run-time int1"),
    ("§tl.device_print(v)", "printing in a kernel starts with a string, not with a run-time fp32[4]"),
    ("§tl.inline_asm_elementwise('', '=r', [], tl.int32, True, 1)", "inline PTX cannot be compiled for interp"),
    ("§torch.empty(1)", "this belongs in a launcher"),
    ("§try: pass\nfinally: pass", "a kernel cannot use 'try'"),
    ("§if v > 0: pass", "a condition must be a scalar, not a run-time int1[4]; use tl.where, or reduce it"),
    ("§if n: v = n", "'v' is a run-time int32 on one side of this 'if' and a run-time fp32[4] on the other"),
    (
        "if n: B = 2\n§B",
        "'B' cannot be read here: it is a run-time int32 on one run-time path and the int 4 on another",
    ),
    ("if n: a = 1\n§a", "'a' cannot be read here: only one side of the run-time 'if' on line 4 sets it"),
    ("a = None\nif n: a = 1\n§a", "'a' cannot be read here: it is a run-time int32 on one run-time path and None on"),
    ("v §if n else 0", "the two sides of this 'if' need one type and shape, but are a run-time fp32[4] and a"),
    ("a = 0\n§for i in range(n): a += v", "'a' is a run-time int32 before this loop and a run-time fp32[4] after its"),
    ("for i in range(n): §B += 1", "'B' cannot be read here: it is a constexpr, which the run-time loop on line 4"),
    ("for i in range(n): pass\n§i", "'i' cannot be read here: it is the variable of the loop on line 4, which has"),
    ("for i in range(n): a = i\n§a", "'a' cannot be read here: it is set only inside the loop on line 4"),
    ("§for i in range(0, n, 0): pass", "a step cannot be zero"),
    ("§for i in range(v): pass", "a range needs integer scalars, not a run-time fp32[4]"),
    ("§for i, j in range(n): pass", "a loop over a range needs one name for its variable"),
    ("§for i in tl.static_range(5000): pass", "this loop would be unrolled 5000 times, past the limit of 4096"),
    ("§while True: pass", "this loop never ends"),
    ("§while a := n: pass", "a kernel's 'while' cannot have ':=' in its condition"),
    ("sometimes(n)\na = §sometimes(n)", "the result of this call cannot be used: it is a run-time int32 on one"),
    ("§torch.empty(4)", "this belongs in a launcher, a plain function that launches kernels"),
    ("§yield", "'yield' belongs in a plain function"),
    ("§while True: pass", "this loop never ends: its condition is always true, and it has no 'break'"),
    ("§tl.tensor(v, v.type)", "a tensor cannot be made from a handle; use tl.full or .to()"),
    ("§tl.philox(0, n.to(tl.int8), 0, 0, 0)", "tl.philox needs 32-bit or 64-bit counters, not int8"),
    ("§tl.core.get_int_dtype(7, True)", "there is no integer of 7 bits"),
    ("§tl.dtype('fp7')", "there is no dtype 'fp7'"),
    ("§tl.map_elementwise(sometimes)", "tl.map_elementwise needs a function, one tensor or more"),
    ("§tl.map_elementwise(sometimes, v)", "the result of this call cannot be used"),
    ("§tl.dot_scaled(v, None, 'e9', v, None, 'e9')", "a format is 'e2m1', 'e4m3', 'e5m2', 'bf16' or 'fp16', not 'e9'"),
    ("§tl.dot_scaled(v, None, 'e4m3', v, None, 'e4m3')", "e4m3 is held in fp8e4nv or in integers as wide, not in fp32"),
    (
        "w = v.to(tl.uint8)\n§tl.dot_scaled(w, w, 'e4m3', w, w, 'e4m3')",
        "a run-time uint8[4] is not one scale for each 32 along K of [4]",
    ),
    ("§tl.dot_scaled(v, v, '', v, v, '', out_dtype=tl.float16)", "tl.dot_scaled's out_dtype is fp32, not fp16"),
)
def test_kernels(load_source: LoadSource, text: str, message: str) -> None:
    others = "@triton.jit\ndef sometimes(n):\n    if n: return n\ndef f(x, n): k[(1,)](x, n, 4)"
    check(load_source, f"{KERNEL}    v = tl.load(p + tl.arange(0, B))\n{indented(text)}\n{others}", message)


@cases(
    ("def f(x: 'fp32[n]', §y): pass", "'y' needs an annotation to be compiled ahead of time"),
    ("def f(§x: 'fp61[n]'): pass", "'fp61' is no list of dtypes; they are i1, i8"),
    ("def f(§x: 'fp32[n]!'): pass", "'fp32[n]!' is not of the form 'fp16|bf16[rows, cols]'"),
    ("def f(§x: 'fp32[n+1]'): pass", "'n+1' is no size; write a name, a number, or both as in cols=4096|8192"),
    ("def f(x: 'fp32[n]', §y: Literal[[]]): pass", "a Literal lists numbers, strings, dtypes or None"),
    (
        "def f(x: 'fp32[m, n]'): §k[(1,)](x, 1, x.shape[1] + 1)",
        "the constexpr B must be a constant, but depends on x.shape[1] and could take more than the limit of 256 "
        "values; list them, as in `assert x.shape[1] in (64, 128)`, or bound them",
    ),
    ("def f(x: 'fp32[n]', r: float): §k[(1,)](x, 1, r)", "the constexpr B must be a constant, but is a run-time float"),
    (
        "def f(x: 'fp32[n]'): [1] §* torch.cuda.get_device_properties(0).gpu_eu_count",
        "a count of repeats must be a constant, but is known only when the program is loaded on a device",
    ),
    (
        "def f(x: 'fp32[n]'):\n  n = len(x)\n  §while n: n -= 1",
        "this run-time condition passes the limit of 8192 paths",
    ),
    ("def §f(x: 'fp32[n]'): return (x, x) if len(x) else x", "f returns 2 values on one path and 1 on another"),
    ("def f(x: 'fp32|fp16[n]'): §raise ValueError('never')", "never"),
)
def test_ahead_of_time(command: Command, tmp_path: Path, text: str, message: str) -> None:
    (tmp_path / "source.tile").write_text(f"{text.replace('§', '')}\n{KERNEL}    pass")
    done = command("source.tile", "--target", "interp")
    assert (done.returncode, located(text, message) in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--signature", "*fp32"], "source.tile:2:5: error: the signature has 1 items, but k takes 3: p, n, B"),
        (["--signature", "*f, i32, 1"], "source.tile:2:5: error: '*f' in the signature points to no dtype"),
        (["--signature", "*fp32:1, i32, 1"], "source.tile:2:5: error: '*fp32:1' in the signature has no known hint"),
        (["--signature", "*fp32, fp32:16, 1"], "source.tile:2:5: error: 'fp32:16' in the signature has no known hint"),
        (["--signature", "*fp32, fp8e5, 1"], "source.tile:2:5: error: a kernel cannot take a scalar of type fp8e5"),
        (["--signature", "'a, b:c', (1, 2), 1, 1"], "source.tile:2:5: error: the signature has 4 items, but k takes 3"),
        (["--signature", "*fp32, int, 1"], "source.tile:2:5: error: 'int' in the signature is no type and no constant"),
        (["--signature", "*fp32, i32, 1", "--grid", "m"], "<grid>:1:1: error: the name 'm' is not defined"),
        (["--signature", "*fp32, i32, 1", "-D", "C=1"], "-D C names no global and no constexpr of what was compiled"),
    ],
)
def test_bare_kernels(command: Command, tmp_path: Path, words: list[str], message: str) -> None:
    (tmp_path / "source.tile").write_text(f"{KERNEL}    pass")
    grid = [] if "--grid" in words else ["--grid", "1"]
    done = command("source.tile", "--target", "interp", "--kernel-name", "k", *grid, *words)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["source.tile", "-n", "k"], "source.tile:2:5: error: k is a kernel, so compiling it needs a --signature"),
        (["run", "source.tile", "k", "p=0", "n=0", "B=1"], "source.tile:2:5: error: k is a kernel, so it needs a grid"),
        (["run", "source.tile", "f", "--grid", "1"], "source.tile:4:5: error: f is a launcher, so it takes no --grid"),
    ],
)
def test_a_kernel_is_no_launcher(command: Command, tmp_path: Path, words: list[str], message: str) -> None:
    (tmp_path / "source.tile").write_text(f"{KERNEL}    pass\ndef f(): pass")
    done = command(*words)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr
