"""What is too large is refused in little time and memory, and what is merely large is not."""

import resource
import textwrap
from pathlib import Path

import pytest

from tests.conftest import Command

pytestmark = pytest.mark.wide  # the sanitizers reserve more address space than the cap

STEPS = "compile-time evaluation passes the limit of 10000000 steps here"
LAUNCHER = 'def f(x: "fp32[a, b]"):\n    k[(1,)](x, 1, {constants})\n'


def source(body: str = "pass", before: str = "", constants: str = "1, 1") -> str:
    kernel = "@triton.jit\ndef k(p, n, A: tl.constexpr, B: tl.constexpr):\n    x = tl.load(p) + A + B\n"
    return (
        f"{before}\n{kernel}{textwrap.indent(body, '    ')}\n    tl.store(p, x)\n{LAUNCHER.format(constants=constants)}"
    )


def constant(before: str) -> str:
    return source("x += len(G)", before)


def cap() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))


def compiled(command: Command, path: Path, text: str) -> tuple[int, str]:
    (path / "large.tile").write_text(text)
    done = command("large.tile", "--target", "interp", "-j1", preexec_fn=cap)
    return done.returncode, done.stderr.partition("\n")[0]


LONG = pytest.mark.long
DOUBLING = "@triton.jit\ndef h(x, d: tl.constexpr):\n    return h(h(x, d - 1), d - 1) if d else x"
TOO_LARGE = {
    "size": ("#" * (5 << 20), "larger than the limit of 4 MiB"),
    "brackets": ("a = " + "(" * 10**6, "brackets nest deeper than the limit of 200"),
    "operations": ("a = " + "1 + " * 10**5 + "1", "operations nest or chain deeper than the limit of 1000"),
    "blocks": ("".join(" " * n + "if a:\n" for n in range(2000)), "blocks nest deeper than the limit of 100"),
    "parameters": (f"def f({', '.join(f'a{n}' for n in range(10**5))}): pass", "1000"),
    "tile": (source("tl.zeros((2**30, 2**30), tl.int8)"), "passes the limit of 1048576"),
    "unrolling": (source("for i in tl.static_range(10**6): x += 1"), "past the limit of 4096"),
    "nested unrolling": (
        source("for i in tl.static_range(4096):\n  for j in tl.static_range(4096): x *= x"),
        "the kernel passes the limit of 100000 operations here",
    ),
    "recursion": (constant("def g(): return g()\nG = g()"), "nest deeper than the limit of 2500"),
    "integer": (constant("G = [3 ** 10**15]"), "passes the limit of 127 bits"),
    "format": (constant("G = f'{1:999999999999}'"), "the format '999999999999' is not known to tilec"),
    "text": (constant("G = 'ab'\nfor i in range(60): G += G"), STEPS),
    "values": (source(constants="*x.shape"), "could take more than the limit of 256"),
    "variants": (source(constants="*[size % 200 for size in x.shape]"), "paths through the launcher; narrow"),
    "calls": (source("x = h(x, 40)", DOUBLING), STEPS, LONG),
    "sharing": (constant("G = ()\nfor i in range(60): G = (G, G)\nG = repr(G)"), STEPS, LONG),
    "products": (constant("import itertools\nG = list(itertools.product(range(100), repeat=10))"), STEPS, LONG),
    "rebinding": (source(before="x = g(x)\nx.a = 1\n" * 20000), STEPS, LONG),
    "launches": (source() + "    for i in range(10**6): k[(1,)](x, i, 1, 1)", STEPS, LONG),
}


@pytest.mark.parametrize(
    ("text", "message"), [pytest.param(*row[:2], id=name, marks=row[2:]) for name, row in TOO_LARGE.items()]
)
def test_too_large(command: Command, tmp_path: Path, text: str, message: str) -> None:
    status, error = compiled(command, tmp_path, text)
    assert status == 1
    assert "large.tile" in error
    assert message in error


LARGE = {
    "table": source("x += sum([T[key] for key in T])", "T = {str(n): n for n in range(50000)}"),
    "tables": source(
        "\n".join(f"x += T{n}[1]" for n in range(1000)), "".join(f"T{n} = [1]\nT{n}.append(2)\n" for n in range(1000))
    ),
    "reads": constant("T, U = [0], [[n] for n in range(999)]\nU.append(0)\nG = [T[0] for n in range(10**5)]"),
    "branches": source("\n".join(f"y{n} = x + 1\nif n > {n}: x = y{n} * 2" for n in range(1000))),
}


@pytest.mark.long
@pytest.mark.parametrize("name", LARGE)
def test_merely_large(command: Command, tmp_path: Path, name: str) -> None:
    assert compiled(command, tmp_path, LARGE[name]) == (0, "")
