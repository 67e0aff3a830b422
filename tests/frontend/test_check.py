"""tilec check: which kernels it finds, its verdicts, and its two reports."""

import json
import textwrap
from pathlib import Path
from typing import Any

import pytest

from tests.conftest import Command

MIXED = """\
import yaml_configs

@triton.jit
def helper(p):
    tl.store(p, 1)

@triton.jit
def value(x):
    return x.to(tl.float32)

@triton.jit
def good(p, B: tl.constexpr):
    helper(p)
    tl.store(p, value(tl.sum(tl.arange(0, B))))

@triton.jit
def misspelt(p, RARE: tl.constexpr):
    if RARE:
        helper(q)

def native(p):
    if torch.xpu.is_available():
        tl.inline_asm_elementwise("", "", [], tl.int32, True, 1)

native = triton.jit(native)

@triton.autotune(yaml_configs.load(), key=[])
@triton.jit
def tuned(p, B: tl.constexpr = 2):
    tl.store(p + tl.arange(0, B), 1)

def launch():
    tuned[(1,)](torch.empty(8))

import another_language

@another_language.jit
def foreign(p): pass

@triton.jit
def shadowed(p): pass

def shadowed(): pass
"""


def report(command: Command, *words: str) -> Any:
    return json.loads(command("check", "--json", *words).stdout)


def test_verdicts_for_each_target(command: Command, tmp_path: Path) -> None:
    (tmp_path / "mixed.py").write_text(MIXED)
    found = report(command, "mixed.py", "--target", "cpu,level-zero")
    assert [(kernel["name"], kernel["target"], kernel["verdict"]) for kernel in found["kernels"]] == [
        ("good", "cpu", "accepted"),
        ("misspelt", "cpu", "needs_change"),
        ("native", "cpu", "accepted"),
        ("tuned", "cpu", "accepted"),
        ("shadowed", "cpu", "accepted"),
        ("good", "level-zero", "accepted"),
        ("misspelt", "level-zero", "needs_change"),
        ("native", "level-zero", "cannot"),
        ("tuned", "level-zero", "accepted"),
        ("shadowed", "level-zero", "accepted"),
    ]
    misspelt = found["kernels"][1]
    assert (misspelt["file"], misspelt["ok"], misspelt["where"]) == ("mixed.py", False, "mixed.py:19:16")
    assert found["totals"][0]["causes"] == [{"reason": "the name 'q' is not defined", "count": 1}]


def test_a_folder_as_text(command: Command, tmp_path: Path) -> None:
    for name in ("a/one.py", "a/b/two.tile", "a/.hidden/three.py", "a/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(MIXED)
    done = command("check", "a")
    assert done.returncode == 1
    assert "a/b/two.tile:17: misspelt: needs a change for cpu\n    a/b/two.tile:19:16: the name 'q'" in done.stdout
    assert "cpu: 8 accepted, 2 need a change, 0 cannot compile\n     2  the name 'q' is not defined\n" in done.stdout
    assert "Checked only names, calls and constructs on every branch; no types" in done.stdout
    assert command("check", "a", "-D", "q=0").returncode == 0


def test_unreadable_files_do_not_stop_it(command: Command, tmp_path: Path) -> None:
    (tmp_path / "broken.py").write_text("a = (")
    (tmp_path / "fine.py").write_text("@triton.jit\ndef k(p): tl.store(p, 1)")
    done = command("check", "--json", "broken.py", "missing.py", "fine.py")
    found = json.loads(done.stdout)
    assert [error["file"] for error in found["errors"]] == ["broken.py", "missing.py"]
    assert ([kernel["ok"] for kernel in found["kernels"]], done.returncode) == ([True], 1)
    assert "broken.py:1:5: error: this '(' is never closed" in done.stderr
    assert command("check").returncode == 2


def test_a_decorator_that_fails_when_it_is_applied(command: Command, tmp_path: Path) -> None:
    (tmp_path / "cached.py").write_text(
        "import triton, elsewhere\ndef cached_autotune(fn):\n    return elsewhere.wrap(fn)\n"
        "def autotune():\n    return cached_autotune\n@autotune()\n@triton.jit\ndef k(x):\n    pass\n"
    )
    assert "k needs its constants in a --signature" in report(command, "cached.py")["kernels"][0]["note"]


def test_unread_configs_need_a_signature(command: Command, tmp_path: Path) -> None:
    (tmp_path / "mixed.py").write_text(MIXED)
    note = "tuned needs its constants in a --signature, for its @autotune fails at mixed.py:1:8: there is no module"
    assert note in report(command, "mixed.py")["kernels"][3]["note"]
    assert f"mixed.py:33:5: error: {note}" in command("run", "mixed.py", "launch", "--device", "interp").stderr
    assert command("mixed.py", "-n", "tuned", "-s", "*fp32, 8", "-g", "1", "--target", "interp").returncode == 0


@pytest.mark.parametrize(
    ("body", "column", "verdict", "reason"),
    [
        ("tl.laod(p)", 5, "cannot", "triton.language.laod is not known to tilec (did you mean 'load'?)"),
        ("tl.load(p, mark=None)", 5, "needs_change", "load() has no parameter 'mark' (did you mean 'mask'?)"),
        ("tl.store(p)", 5, "needs_change", "store() needs the argument 'value'"),
        ("tl.load(p).too(tl.int8)", 5, "needs_change", "a tensor has no attribute 'too'"),
        ("tl.CONSTEXPR_0(0)", 5, "needs_change", "the int 0 cannot be called"),
        ("p[0] = 1", 5, "needs_change", "a kernel's values cannot be changed in place"),
        ("try: pass\nfinally: pass", 5, "needs_change", "a kernel cannot use 'try'"),
        ("p @ p", 7, "needs_change", "tensors have no '@'; use tl.dot"),
        ("p.to(tl.int8, nope=1)", 5, "needs_change", "to() has no parameter 'nope'"),
        ("tl.load(p).sum(axes=0)", 5, "needs_change", "sum() has no parameter 'axes'"),
        ("(p + 1).load(mark=None)", 8, "needs_change", "load() has no parameter 'mark'"),
        ("tl.reshape(p, shapes=(1,))", 5, "needs_change", "reshape() has no parameter 'shapes'"),
        ("for i in range(2, stages=1): pass", 14, "needs_change", "has no parameter 'stages'"),
        ("x = x + 1", 9, "needs_change", "the name 'x' is read before it is assigned"),
        ("for i in range(2): x += i", 24, "needs_change", "the name 'x' is read before it is assigned"),
        ("(x := 1) if p else x", 24, "needs_change", "the name 'x' is read before it is assigned"),
        ("tl.reduce(p, 0, missing)", 21, "needs_change", "the name 'missing' is not defined"),
    ],
)
def test_faults(command: Command, tmp_path: Path, body: str, column: int, verdict: str, reason: str) -> None:
    (tmp_path / "k.py").write_text(f"@triton.jit\ndef k(p):\n{textwrap.indent(body, '    ')}")
    (kernel,) = report(command, "k.py")["kernels"]
    assert (kernel["where"], kernel["verdict"]) == (f"k.py:3:{column}", verdict)
    assert reason in kernel["reason"]


def test_a_decorator_must_leave_a_kernel(command: Command, tmp_path: Path) -> None:
    (tmp_path / "k.py").write_text("@(lambda kernel: 1)\n@triton.jit\ndef k(p): pass")
    assert "k.py:3:5: a decorator turns 'k' into the int 1, which is no kernel" in command("check", "k.py").stdout


def test_where_a_local_may_be_read(command: Command, tmp_path: Path) -> None:
    text = """
        N = 1
        @triton.jit
        def sound(p, A: tl.constexpr):
            N += 1
            if A: x = 1
            for i in tl.static_range(2):
                if i: tl.store(p, y)
                y = x + N + sum([z for z in (1, 2)])
            later = lambda: w
            w = y + i
        @triton.jit
        def late(p):
            for i in tl.range(2): x = i
            tl.store(p, x)
    """
    (tmp_path / "k.py").write_text(textwrap.dedent(text))
    sound, late = report(command, "k.py")["kernels"]
    assert (sound["reason"], late["where"]) == (None, "k.py:15:17")
    assert late["reason"].startswith("'x' cannot be read here: it is set only by a loop that has ended")


def test_kernels_inside_functions_and_classes(command: Command, tmp_path: Path) -> None:
    text = """
        def make(size):
            import triton.language as language
            @triton.jit
            def helper(x, y=size): return language.unheard(x)
            @triton.jit
            def sound(p): language.store(p + language.arange(0, size), 1)
            @triton.jit
            def unsound(p): helper(p)
        class Norm:
            @staticmethod
            @triton.jit
            def forward(p): tl.store(p, size)
            @triton.jit
            def method(self): pass
    """
    (tmp_path / "k.py").write_text(textwrap.dedent(text))
    assert [(kernel["name"], kernel["where"], kernel["reason"]) for kernel in report(command, "k.py")["kernels"]] == [
        ("make.sound", None, None),
        ("make.unsound", "k.py:5:35", "triton.language.unheard is not known to tilec"),
        ("Norm.forward", "k.py:13:33", "the name 'size' is not defined"),
    ]
