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
