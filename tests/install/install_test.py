"""Installs the build, moves the copy, and builds projects against it with CMake and with pkg-config."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import tilec
from tests.conftest import native_environment
from tests.end_to_end import ROOT
from tests.end_to_end.liger_test import liger_file

pytestmark = pytest.mark.long
BUILD = Path(shutil.which("tilec") or "").parents[1]
TOOLS = Path(shutil.which("cmake") or "").parents[1]
C_LIBRARY = {"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "ld-linux-x86-64.so.2"}


def run(*words: object, folder: Path | None = None, **variables: str) -> str:
    environment = native_environment() | variables
    done = subprocess.run(
        list(map(str, words)), cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first", "--strip")
    return (folder / "first").rename(folder / "moved")


def symbols(*words: object) -> list[str]:
    return [line.split()[-1] for line in run("llvm-nm", "--defined-only", *words).splitlines() if " " in line]


def assert_libtile_stands_alone(prefix: Path) -> None:
    shared, static = prefix / "lib/libtile.so", prefix / "lib/libtile.a"
    assert shared.stat().st_size < 200_000
    assert set(run("llvm-readobj", "--needed-libs", shared).partition("[")[2].split()[:-1]) <= C_LIBRARY
    for names in (symbols("--dynamic", shared), symbols("--extern-only", static)):
        assert "tile_call" in names and all(name.startswith("tile_") for name in names)


def test_libtile_is_small_and_keeps_to_its_prefix(prefix: Path) -> None:
    assert_libtile_stands_alone(prefix)


def test_libtile_builds_alone(tmp_path: Path) -> None:
    run("cmake", "-S", ROOT, "-B", tmp_path, "-GNinja", "-DTILEC_COMPILER=OFF", f"-DCMAKE_PREFIX_PATH={TOOLS}")
    assert "LLVM_CONFIG" not in (tmp_path / "CMakeCache.txt").read_text()
    run("cmake", "--build", tmp_path)
    run("cmake", "--install", tmp_path, "--prefix", tmp_path / "prefix", "--strip")
    assert_libtile_stands_alone(tmp_path / "prefix")
    assert not (tmp_path / "prefix/bin").exists()


def test_the_copy_needs_nothing_of_the_build(prefix: Path) -> None:
    for path in filter(Path.is_file, prefix.rglob("*")):
        contents = path.read_bytes()
        assert bytes(BUILD) not in contents and bytes(TOOLS) not in contents, path
    for program in ("bin/tilec", "bin/tilec-lite", "python/tilec/_native.abi3.so"):
        for line in run("env", "-i", shutil.which("ldd"), prefix / program).splitlines():
            assert " => " not in line or line.split()[2].startswith((str(prefix), "/lib", "/usr/lib")), line


@pytest.mark.parametrize("compiler", ["cc -xc -std=c11", "c++ -xc++ -std=c++11", "c++ -xc++ -std=c++20"])
def test_each_header_stands_alone(prefix: Path, compiler: str) -> None:
    headers = sorted(prefix.glob("include/tile/*.h"))
    assert len(headers) == len(list(ROOT.glob("runtime/include/tile/*.h")))
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror", "-fsyntax-only", f"-I{prefix}/include"]
    run(*compiler.split(), *flags, *headers)
    assert f"{prefix}/include/tile/dlpack/dlpack.h" in run(*compiler.split(), *flags[-1:], "-M", headers[0])


@pytest.mark.parametrize("linking", [[], ["-Wl,-Bstatic", "-ltile", "-Wl,-Bdynamic", "-Wl,--as-needed"]])
def test_pkg_config(prefix: Path, tmp_path: Path, linking: list[str]) -> None:
    words = ["--cflags", "--libs", *["--static"] * bool(linking), "tile"]
    flags = run("pkg-config", *words, PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig")).split()
    (tmp_path / "softmax.tile").write_text('import rows\ndef softmax(x: "fp32[1, 3]"):\n    return rows.softmax(x)\n')
    shutil.copy(ROOT / "bench/workloads/softmax.tile", tmp_path / "rows.tile")
    run("env", "-i", prefix / "bin/tilec", "softmax.tile", "-t", "cpu", "-o", "softmax.o", folder=tmp_path)
    run("cc", "-I.", ROOT / "examples/softmax_cpu.c", "softmax.o", *linking, *flags, folder=tmp_path)
    assert run(tmp_path / "a.out", LD_LIBRARY_PATH="" if linking else str(prefix / "lib")) == "0.0900 0.2447 0.6652\n"


PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.21)
        project(outside LANGUAGES C)
        find_package(tilec 0.1 REQUIRED)
        tilec_add_library(kernels FILES first.tile second.tile TARGETS cpu:x86-64-v2 INCLUDE_DIRECTORIES "my library"
                          DEFINITIONS TENS=20 STATIC_RUNTIME)
        add_executable(program main.c)
        target_link_libraries(program kernels)
    """,
    "first.tile": 'import middle\nTENS = 0\ndef number(x: "fp32[n]?"):\n    return middle.ONES + TENS\n',
    "second.tile": 'TENS = 0\ndef number(x: "fp32[n]?"):\n    return TENS\n',
    "my library/middle.py": "from inner import ONES\n",
    "my library/inner.py": "ONES = 1\n",
    "main.c": """
        #include "first.h"
        #include "second.h"
        #include <stdio.h>
        int main(void) {
            tile_device *device;
            tile_stream *stream;
            int64_t a, b;
            return tile_device_open("cpu", &device) || tile_stream_open(device, &stream) ||
                   first_number(stream, NULL, &a, NULL, 0) || second_number(stream, NULL, &b, NULL, 0) ||
                   printf("%d %d", (int)a, (int)b) < 0;
        }
    """,
}


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_change_rebuilds_what_has_read_it(prefix: Path, tmp_path: Path, generator: str) -> None:
    source, build = tmp_path / "my project", tmp_path / "my build"
    (source / "my library").mkdir(parents=True)
    for name, text in PROJECT.items():
        (source / name).write_text(text)
    run("cmake", "-S", source, "-B", build, "-G", generator, f"-DCMAKE_PREFIX_PATH={prefix}")

    def rebuild() -> tuple[list[str], str]:
        output = run("cmake", "--build", build)
        return [name for name in ("first", "second") if f"Compiling {name}.tile" in output], run(build / "program")

    assert rebuild() == (["first", "second"], "21 20")
    assert rebuild() == ([], "21 20")
    (source / "my library/inner.py").write_text("ONES = 2\n")
    assert rebuild() == (["first"], "22 20")
    (source / "my library/middle.py").write_text("ONES = 3\n")
    (source / "my library/inner.py").unlink()
    assert rebuild() == (["first"], "23 20")
    (source / "second.tuned.json").write_text('{"version": 1, "winners": []}')
    os.utime(source / "second.tuned.json", (1, 1))
    assert rebuild() == (["second"], "23 20")
    (source / "second.tuned.json").unlink()
    assert rebuild() == (["second"], "23 20")
    assert rebuild() == ([], "23 20")


def test_liger_runs_tuned_from_cpp(prefix: Path, tmp_path: Path, pytestconfig: pytest.Config) -> None:
    devices = [name for name in pytestconfig.getoption("--devices").split(",") if name not in ("interp", "vulkan")]
    chips = [tilec.device(device).target for device in devices]
    source, build, packages = tmp_path / "source", tmp_path / "build", liger_file("rms_norm.py").parents[2]
    shutil.copytree(ROOT / "examples/cmake", source)
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DPACKAGES={packages}", f"-DCHIPS={';'.join(chips)}"]
    run("cmake", "-S", source, "-B", build, "-GNinja", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Wpedantic -Werror", *options)

    call = ["liger.tile", "rms_norm", "x=randn:fp32:256x4096", "weight=randn:fp32:4096", "eps=1e-6", "-I", packages]
    for device in devices:
        tune = [prefix / "bin/tilec", "tune", *call, "--device", device, "--sweep", "num_warps=2,4"]
        run(*tune, folder=source, LD_LIBRARY_PATH=str(TOOLS / "lib"))  # for the driver's loader
    winners = json.loads((source / "liger.tuned.json").read_text())["winners"]
    assert sorted(winner["target"] for winner in winners) == sorted(chips)

    assert "stale" not in run("cmake", "--build", build)
    assert "liger.tuned.json" in (build / "kernels.tilec/liger.d").read_text()
    for device in devices:
        assert run(build / "normalise", device) == "256 x 4096 is right\n3 x 1000 is right\n"
