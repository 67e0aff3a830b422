"""Programs in C and C++, built against a generated header and object, and libtile."""

import shutil
import subprocess
from pathlib import Path

import pytest

import tilec
from tests.conftest import Command, native_environment
from tests.end_to_end import ROOT, SAMPLES, SOFTMAX


class Builder:
    def __init__(self, command: Command, folder: Path, is_sanitized: bool) -> None:
        self.command, self.folder = command, folder
        prefix = Path(shutil.which("tilec") or "").parents[1]
        self.flags = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror", "-Wl,--fatal-warnings", "-I."]
        self.flags += [f"-I{prefix}/include", f"-I{ROOT}/runtime/include", f"-Wl,-rpath,{prefix}/lib"]
        self.flags += ["-fsanitize=address,undefined"] * is_sanitized
        self.libraries = {"shared": f"{prefix}/lib/libtile.so", "static": f"{prefix}/lib/libtile.a"}

    def tilec(self, *words: object) -> None:
        done = self.command(*words)
        assert done.returncode == 0, done.stderr

    def run(self, *words: str | Path) -> str:
        done = subprocess.run(
            words, cwd=self.folder, env=native_environment(), capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def build(self, compiler: str, source: Path, objects: str, library: str) -> None:
        self.run(
            *compiler.split(), source, "-xnone", objects, self.libraries[library], *self.flags, "-lm", "-o", "program"
        )


@pytest.fixture
def builder(command: Command, tmp_path: Path, pytestconfig: pytest.Config) -> Builder:
    return Builder(command, tmp_path, pytestconfig.getoption("--sanitized"))


@pytest.mark.wide
def test_the_example(builder: Builder, pytestconfig: pytest.Config) -> None:
    devices = [device for device in pytestconfig.getoption("--devices").split(",") if device != "interp"] or ["cpu"]
    builder.tilec(SOFTMAX, "--target", ",".join(tilec.device(device).target for device in devices), "-o", "softmax.o")
    builder.build("cc -std=c11", ROOT / "examples/softmax.c", "softmax.o", "shared")
    for device in devices:
        assert builder.run("./program", device) == "0.0900 0.2447 0.6652\n0.3333 0.3333 0.3333\n"


@pytest.mark.wide
def test_the_example_for_the_cpu(builder: Builder) -> None:
    builder.tilec(ROOT / "kernels/softmax.tile", "--target", tilec.device("cpu").target, "-o", "softmax.o")
    builder.build("cc -std=c11", ROOT / "examples/softmax_cpu.c", "softmax.o", "static")
    assert builder.run("./program") == "0.0900 0.2447 0.6652\n"


@pytest.mark.parametrize(("compiler", "library"), [("cc -std=c11", "static"), ("c++ -std=c++17 -xc++", "shared")])
def test_scalars_none_and_failures(builder: Builder, compiler: str, library: str) -> None:
    builder.tilec(SAMPLES, "--target", "cpu:x86-64-v2", "-o", "my kernels.o")
    builder.build(compiler, Path(__file__).with_name("affine_caller.c"), "my kernels.o", library)
    assert builder.run("./program") == "done\n"


def test_the_sources_text_stays_text(builder: Builder, tmp_path: Path) -> None:
    source = """
from typing import Literal
def été(int: "fp32[n]", stream: int, status: float, _Bool: bool, é: int, NULL: Literal["*/ oops /*", "??/"]):
    return stream, int
"""
    (tmp_path / "odd.tile").write_text(source, encoding="utf-8")
    (tmp_path / "main.c").write_text('#include "odd.h"\nint main(void) { return k_tilebin[0] == 0; }\n')
    builder.tilec("odd.tile", "-o", "odd.o", "--out-name", "k")
    builder.build("cc -std=c11", tmp_path / "main.c", "odd.o", "shared")
    assert builder.run("./program") == ""


def test_a_kernel_as_tritons_tool_spells_it(builder: Builder, tmp_path: Path) -> None:
    source = """
import a_module_that_is_not_installed
raise SystemExit("the file was executed")

@triton.heuristics({"IS_LONG": lambda arguments: arguments["n"] > 2})
@triton.jit
def scale(x, y, factor, n, stride, bias, BLOCK: tl.constexpr, IS_LONG: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i * stride, i < n) * factor + IS_LONG + (bias is None), i < n)
"""
    (tmp_path / "scale.py").write_text(source)
    signature = "*kfp32:16, *fp32:16, fp32, i32:16, i32:1, None, 16"
    flags = ["-n", "scale", "-s", signature, "-g", "(n + 15) / 16, 1, 1", "-w", "4", "-ns", "3", "-on", "stretch"]
    builder.tilec("scale.py", *flags, "-t", "cpu:x86-64-v2")
    builder.build("cc -std=c11", Path(__file__).with_name("kernel_caller.c"), "stretch.o", "static")
    assert builder.run("./program") == "done\n"


def test_a_depfile_names_all_that_was_read(builder: Builder, tmp_path: Path) -> None:
    (tmp_path / "a $#").mkdir()
    (tmp_path / "a $#/amount.py").write_text("AMOUNT = 1\n")
    (tmp_path / "k.tile").write_text('from amount import AMOUNT\ndef get(x: "fp32[n]"):\n    return AMOUNT\n')
    (tmp_path / "k.tuned.json").write_text('{"version": 1, "winners": []}')
    words = ["k.tile", "-I", "a $#", "-t", "cpu:aarch64", "-o", "my k.o", "--depfile"]
    builder.tilec(*words, "k.d")
    imported = rf"{tmp_path}/a\ $$\#/amount.py"
    rules = f"my\\ k.o: \\\n  k.tile \\\n  {imported} \\\n  k.tuned.json\n{imported}:\nk.tuned.json:\n"
    assert (tmp_path / "k.d").read_text() == rules
    assert (tmp_path / "my k.o").read_bytes()[18] == 183  # EM_AARCH64

    for depfile, message in [
        ("a $#/amount.py", "writing a $#/amount.py would replace the source"),
        ("my k.h", "my k.h would be written twice"),
    ]:
        done = builder.command(*words, depfile)
        assert (done.returncode, done.stderr) == (1, f"tilec: error: {message}\n")
    done = builder.command(*words, "k.d", "-o", "a\tb.o")
    assert done.stderr == "tilec: error: a depfile cannot name a\tb.o, for its line break, tab or backslash\n"


@pytest.mark.parametrize(("name", "shown"), [("add_one", "add_one"), ("A7", "kernel_A7"), ("d\u00e9j\u00e0", "d__j__")])
def test_gpu_kernels_have_their_sources_names(builder: Builder, tmp_path: Path, name: str, shown: str) -> None:
    (tmp_path / "k.py").write_text(f"@triton.jit\ndef {name}(x):\n    tl.store(x, 1)\n", encoding="utf-8")
    for output, wanted in [("k.ptx", f".entry {shown}("), ("k.spv", f"{shown}\0")]:
        builder.tilec("k.py", "-n", name, "-s", "*fp32", "-g", "1", "-o", output)
        assert wanted.encode() in (tmp_path / output).read_bytes()


@pytest.mark.wide
@pytest.mark.parametrize("knob", ["split=4", "repack=2"])
def test_without_a_workspace_the_plain_variant_runs(builder: Builder, tmp_path: Path, knob: str) -> None:
    source = """
@triton.jit
def kernel(a, b, c, k, N: tl.constexpr):
    i, total = tl.arange(0, N), tl.zeros((N, N), tl.float32)
    for start in range(0, k, N):
        j = start + i
        total += tl.dot(tl.load(a + i[:, None] * k + j, j < k, 0), tl.load(b + j[:, None] * N + i, j[:, None] < k, 0))
    tl.store(c + i[:, None] * N + i, total)

def multiply(a: "fp32[16, k]", b: "fp32[k, 16]"):
    c = a.new_empty(16, 16)
    kernel[(1,)](a, b, c, a.shape[1], 16)
    return c
"""
    (tmp_path / "product.tile").write_text(source)
    knobs = [word for each in ("split=1", "repack=1", knob) for word in ("--knob", each)]
    builder.tilec("product.tile", "-t", "cpu:x86-64-v2", *knobs, "-o", "product.o")
    builder.build("cc -std=c11", Path(__file__).with_name("frugal_caller.c"), "product.o", "static")
    assert builder.run("./program") == "done\n"
