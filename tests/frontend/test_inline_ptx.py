"""Inline PTX, as far as the text that the cuda target writes."""

import re
from pathlib import Path

import pytest

from tests.conftest import Command


def compiled(command: Command, tmp_path: Path, signature: str, call: str) -> str:
    """The PTX, or the error."""
    (tmp_path / "k.tile").write_text(
        "asm = tl.inline_asm_elementwise\n@triton.jit\ndef k(p):\n    at = p + tl.arange(0, 256)\n"
        f"    x = tl.load(at)\n    y = {call}\n    tl.store(at, y)"
    )
    done = command("k.tile", "-n", "k", "-s", signature, "-g", "1", "-t", "cuda:sm_90a", "--verify-ir", "-o", "k.ptx")
    return done.stderr if done.returncode else (tmp_path / "k.ptx").read_text()


@pytest.mark.parametrize(
    ("signature", "call", "wanted"),
    [
        ("*fp32", "asm('tanh.approx.f32 $0, $1;', '=f,f', [x], tl.float32, True, 1)", r"tanh.approx.f32 %\w+, %\w+;"),
        (
            "*fp16",
            "asm('ex2.approx.f16x2 $0, $1;', '=r, r', [x], tl.float16, True, 2)",
            r"ex2.approx.f16x2 %r\d+, %r\d+;",
        ),
        (
            "*u8",
            "asm('mov.b32 $0, $2; not.b32 $1, $2;', '=&r,=&r,r', [x], tl.float16, True, 4)",
            r"not.b32 %r\d+, %r\d+;",
        ),
        ("*i32", "asm('neg.s32 $0, $2; not.b32 $1, $2;', '=&r,=r,r', [x], (tl.int32,) * 2, True, 1)[1]", "not.b32"),
        ("*i32", "asm('add.s32 $0, $0, $2;', '=r,0,r', [x, 3], tl.int32, True, 1)", r"add.s32 (%r\d+), \1, %r\d+;"),
        (
            "*i32",
            "x; asm('st.global.u32 [$1], $2;', '=r,l,r,~{memory}', [at, x], tl.int32, False, 1)",
            r"(?s)bar.*st.global.u32 \[%rd.*bar",
        ),
        ("*i64", "tl.extra.cuda.globaltimer()", "%globaltimer"),
    ],
)
def test_the_code_is_emitted(command: Command, tmp_path: Path, signature: str, call: str, wanted: str) -> None:
    text = compiled(command, tmp_path, signature, call)
    assert ".entry" in text, text
    assert re.search(wanted, text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'', '=v,v', [x], tl.int64, True, 1", "'=v' is no constraint here; outputs such as '=r' come first"),
        ("'$2', '=l,l', [x], tl.int64, True, 1", "this PTX has a '$' that names none of its 2 operands"),
        ("'', '=l,l', [x], tl.int64, True, 2", "with a pack of 2 these arguments take 2 registers, and 1 are named"),
        (
            "'', '=l,r', [x], tl.int64, True, 1",
            "a run-time int64[256], with a pack of 1, does not fit a register of uint32",
        ),
        ("'', '=l,l', [x], tl.int64, True, 0", "tl.inline_asm_elementwise needs a pack of at least 1"),
        ("'', '=l,=l', [], (tl.int64,) * 2, False, 1", "inline PTX with side effects can give only one result"),
    ],
)
def test_faults(command: Command, tmp_path: Path, arguments: str, message: str) -> None:
    assert f"k.tile:6:9: error: {message}" in compiled(command, tmp_path, "*i64", f"asm({arguments})")
