"""Seeded random programs, run by Python and by tilec: control flow in kernels, and the paths through launchers."""

import itertools
import random
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tilec
from tests.conftest import Command, LoadSource

SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(4, 60))]


def indented(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]


def random_block(choose: random.Random, depth: int, in_loop: bool) -> list[str]:
    lines = []
    for _ in range(choose.randint(1, 3)):
        a, b, number = choose.choice("nab"), choose.choice("ab"), choose.randint(1, 4)
        test = choose.choice([f"({a} + {b}) % {number + 1} == 0", f"{a} > {number}", "True", "False"])
        kind = choose.choice(["set", "leave"] + ["if", "if", "else", "for", "unrolled", "while"] * (depth > 0))
        if kind == "set":
            lines += [f"{b} = ({b} * 3 + {a} + {number}) % 101"]
        elif kind == "leave":
            way = choose.choice([f"return a * 101 + {a}"] + ["break", "continue"] * in_loop)
            lines += [f"if {test}:", f"    {way}"]
        elif kind in ("if", "else"):
            lines += [f"if {test}:", *indented(random_block(choose, depth - 1, in_loop))]
            lines += ["else:", *indented(random_block(choose, depth - 1, in_loop))] * (kind == "else")
        else:
            i = f"i{depth}"
            lines += {
                "for": [f"for {i} in range({a} % 4):"],
                "unrolled": [f"for {i} in (1, 2):"],
                "while": [f"{i} = 0", f"while {i} < {number}:", f"    {i} += 1"],
            }[kind]
            lines += indented([f"{b} += {i}", *random_block(choose, depth - 1, True)])
    return lines


@pytest.mark.parametrize("seed", SEEDS)
def test_control_flow(load_source: LoadSource, seed: int) -> None:
    choose = random.Random(seed)
    for _ in range(25):
        body = ["a, b = n, 1", *random_block(choose, 3, False), "return -a * 101 - b"]
        function = "\n".join(["def flow(n):", *indented(body)])
        names: dict[str, Any] = {}
        exec(function, names)
        kernel = "def kernel(out): tl.store(out + tl.program_id(0), flow(tl.program_id(0)))"
        out = np.zeros(12, np.int32)
        load_source(f"@triton.jit\n{function}\n@triton.jit\n{kernel}").kernel[(12,)](out)
        assert out.tolist() == list(map(names["flow"], range(12))), function


def random_number(choose: random.Random, depth: int) -> str:
    if not depth:
        return choose.choice(["m", "n", str(choose.randint(-3, 9))])
    a, b, number = random_number(choose, depth - 1), random_number(choose, depth - 1), choose.choice([-3, 2, 3, 4])
    forms = ["{a} + {b}", "{a} - {b}", "{a} * {k}", "{a} // {k}", "{a} % {k}", "min({a}, {b})", "max({a}, {k})",
             "abs({a})", "power({a})", "{a} & 6", "{a} | {b}", "{a} >> 1", "int({a} == {k})",
             "{a} if {b} < {k} else {k}", "{a} if not {a} >= {b} else {b}", "{a} or {k}"]  # fmt: skip
    return "(" + choose.choice(forms).format(a=a, b=b, k=number) + ")"


@pytest.mark.parametrize("seed", SEEDS)
def test_paths(command: Command, tmp_path: Path, seed: int) -> None:
    choose = random.Random(seed)
    numbers = [random_number(choose, choose.randint(1, 3)) for _ in range(12)]
    text = """
        @triton.jit
        def put(out, VALUE: tl.constexpr):
            tl.store(out, VALUE)

        power = triton.next_power_of_2
    """
    for i, number in enumerate(numbers):
        text += f"""
        def f{i}(out: "i64[1]", m: int, n: int):
            assert -2 <= m < 3 and 0 <= n <= 8
            put[(1,)](out, {number})
        """
    (tmp_path / "paths.tile").write_text(textwrap.dedent(text))
    done = command("paths.tile", "--target", "interp", "-O0")
    assert done.returncode == 0, done.stderr
    out = np.zeros(1, np.int64)
    ops = tilec.load(tmp_path / "paths.tilebin", device="interp")
    for (i, number), m, n in itertools.product(enumerate(numbers), range(-2, 3), range(9)):
        getattr(ops, f"f{i}")(out, m, n)
        names = {"m": m, "n": n, "power": lambda value: 1 << (max(value, 1) - 1).bit_length()}
        assert out[0] == eval(number, names), (number, m, n)
