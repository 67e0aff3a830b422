"""The tilec command: compiling, running and listing."""

import json
import shutil
import struct
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tilec
from bench import references
from tests.conftest import Command, native_environment
from tests.end_to_end import ADD, SAMPLES, SOFTMAX

ADD_KERNEL = ("--kernel-name", "add_kernel", "--signature", "*fp32, *fp32, *fp32, i32, 1024", "--grid", "cdiv(n, 1024)")


def succeed(command: Command, *words: object) -> str:
    done = command(*words)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def echo(command: Command, folder: Path, value: str, *more: object) -> Any:
    succeed(command, "run", SAMPLES, "echo", f"x={value}", "--device", "interp", "--save", "out", *more)
    return np.load(folder / "out/result0.npy")


def test_a_bundle_holds_every_target_and_runs(command: Command, tmp_path: Path, device: str) -> None:
    more = ("--target", "interp") if device == "interp" else ()
    report = json.loads(succeed(command, "-O3", ADD, "--json", *more))
    assert report["outputs"] == ["add.tilebin"]
    assert report["entries"] == ["add"]
    assert {name.split(":")[0] for name in report["targets"]} == (
        {"interp"} if more else {"cpu", "cuda", "vulkan", "level-zero"}
    )

    succeed(
        command, "run", "add.tilebin", "add", "x=randn:fp32:1025", "y=rand:fp32:1025", "-d", device, "--save", "a/b"
    )
    x, y, total = (np.load(tmp_path / f"a/b/{name}.npy") for name in ("x", "y", "result0"))
    np.testing.assert_array_equal(total, x + y)


@pytest.mark.parametrize(
    ("source", "targets"),
    [
        (SOFTMAX, "vulkan:generic"),
        pytest.param(ADD, "cpu,cuda,vulkan,level-zero", marks=pytest.mark.long),
    ],
)
def test_the_same_input_gives_the_same_bytes(command: Command, tmp_path: Path, source: Path, targets: str) -> None:
    """Whatever the threads, the cache, the source's folder and the contents of fresh memory."""
    (tmp_path / "far/away").mkdir(parents=True)
    for jobs, folder in ((1, "."), (5, "far/away")):
        shutil.copy(source, tmp_path / folder)
        variables = {"MALLOC_PERTURB_": str(jobs), "TILEC_CACHE": str(tmp_path / "cache")}
        words = ["tilec", source.name, "-t", targets, f"-j{jobs}", "-o", "out.o"]
        subprocess.run(words, cwd=tmp_path / folder, env=native_environment() | variables, check=True)
    for name in ("out.o", "out.h"):
        assert (tmp_path / name).read_bytes() == (tmp_path / "far/away" / name).read_bytes()


@pytest.mark.parametrize(("target", "environment"), [("vulkan", "vulkan1.3"), ("level-zero", "spv1.6")])
def test_spirv(command: Command, tmp_path: Path, target: str, environment: str) -> None:
    succeed(command, ADD, "--target", target, "-o", "add.spv")
    subprocess.run(["spirv-val", "--target-env", environment, tmp_path / "add.spv"], check=True)


@pytest.mark.parametrize(("name", "mark"), [("add.ll", "fadd"), ("add.s", "vaddps")])
def test_cpu_code_as_text(command: Command, tmp_path: Path, name: str, mark: str) -> None:
    succeed(command, ADD, *ADD_KERNEL, "--target", "cpu:x86-64-v3", "-o", name)
    assert mark in (tmp_path / name).read_text()


def test_a_kernel_with_a_signature(command: Command, tmp_path: Path) -> None:
    succeed(command, ADD, *ADD_KERNEL, "--target", "cpu")
    x, out = np.arange(2000, dtype=np.float32), np.zeros(2000, np.float32)
    tilec.load(tmp_path / "add.tilebin").add_kernel(x, x, out, 2000)
    np.testing.assert_array_equal(out, x + x)


def test_a_kernel_with_a_grid_leaves_its_input_file_alone(command: Command, tmp_path: Path, device: str) -> None:
    np.save(tmp_path / "in.npy", np.ones(100, np.float32))
    arguments = ["x_ptr=in.npy", "y_ptr=ones:fp32:100", "out_ptr=in.npy", "n=100", "BLOCK=32"]
    succeed(command, "run", ADD, "add_kernel", *arguments, "--grid", "cdiv(n, BLOCK)", "-d", device, "--save", "out")
    assert (np.load(tmp_path / "out/out_ptr.npy") == 2).all()
    assert (np.load(tmp_path / "in.npy") == 1).all()


def test_timing_does_not_disturb_what_is_saved(command: Command, tmp_path: Path, device: str) -> None:
    words = ("run", SAMPLES, "scale_in_place", "x=ones:fp32:70", "-d", device, "--time", "--json", "--save", "out")
    report = json.loads(succeed(command, *words))
    assert report["seconds"] > 0
    assert report["results"] == [{"dtype": "fp32", "shape": [70]}]
    assert (np.load(tmp_path / "out/x.npy") == 2).all()


def test_results_are_shown_and_saved(command: Command, tmp_path: Path) -> None:
    shown = succeed(command, "run", SAMPLES, "affine", "x=ones:fp32:7", "scale=1.5", "sign=minus", "--save", "out")
    assert shown == "result0 = fp32[7] " + "-1.5, " * 6 + "...\nresult1 = 7\nresult2 = -1.5\nresult3 = True\n"
    assert [np.load(tmp_path / f"out/result{i}.npy").item() for i in (1, 2, 3)] == [7, -1.5, True]


def test_defines_imports_and_environment(command: Command, tmp_path: Path) -> None:
    (tmp_path / "library").mkdir()
    (tmp_path / "library/numbers_.py").write_text("TEN = 10\n")
    source = "import os\nfrom numbers_ import TEN\nN = 1\ndef f():\n    return N + TEN + int(os.environ['MORE'])\n"
    (tmp_path / "a.py").write_text(source)
    assert succeed(command, "run", "a.py", "f", "-D", "N=3", "-I", "library", "--env", "MORE=200") == "result0 = 213\n"


@pytest.mark.parametrize(
    ("text", "value"),
    [("-5", -5), ("0x1_0", 16), ("0b101", 5), ("-9223372036854775808", -(2**63)), ("1e-3", 1e-3), ("False", False)],
)
def test_literals(command: Command, text: str, value: object) -> None:
    (result,) = json.loads(succeed(command, "run", SAMPLES, "echo", f"x={text}", "--json"))["results"]
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize("text", ["mean", "'mean'", '"mean"'])
def test_strings(command: Command, text: str) -> None:
    assert succeed(command, "run", SAMPLES, "is_mean", f"mode={text}") == "result0 = True\n"


@pytest.mark.parametrize("text", ["bf16", "torch.bfloat16", "tl.bfloat16"])
def test_dtypes(command: Command, text: str) -> None:
    assert succeed(command, "run", SAMPLES, "zeros_of", f"dtype={text}") == "result0 = bf16[3] 0, 0, 0\n"


@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16"])
def test_normal_arrays(command: Command, tmp_path: Path, dtype: str) -> None:
    x = echo(command, tmp_path, f"randn:{dtype}:500x401").astype(np.float64)
    assert x.shape == (500, 401)
    np.testing.assert_allclose(
        [x.mean(), x.var(), (x**4).mean() / 3, (x[:, 1:] * x[:, :-1]).mean()], [0, 1, 1, 0], atol=0.04
    )


def test_seeded_arrays(command: Command, tmp_path: Path) -> None:
    first = echo(command, tmp_path, "randint:i8:1000:-3:4")
    assert (first.dtype, set(first.tolist())) == (np.int8, set(range(-3, 4)))
    assert (first == echo(command, tmp_path, "randint:i8:1000:-3:4")).all()
    assert (first != echo(command, tmp_path, "randint:i8:1000:-3:4", "--seed", 1)).any()
    uniform = echo(command, tmp_path, "rand:bf16:5000")
    assert 0 <= uniform.min() < 0.01 < 0.99 < uniform.max() < 1
    assert echo(command, tmp_path, "zeros:fp64:0x3").shape == (0, 3)
    assert echo(command, tmp_path, "ones:i32:").shape == ()


@pytest.mark.parametrize("dtype", ["?", "u1", "<i2", ">i4", "u8", "f2", ">f8"])
def test_npy_types(command: Command, tmp_path: Path, dtype: str) -> None:
    x = np.arange(24).reshape(2, 3, 4).astype(dtype)
    np.save(tmp_path / "x.npy", x)
    np.testing.assert_array_equal(echo(command, tmp_path, "x.npy"), x.astype(x.dtype.newbyteorder("=")), strict=True)


def test_npy_order_version_and_conversion(command: Command, tmp_path: Path) -> None:
    x = np.asfortranarray(np.arange(6.0).reshape(2, 3) + 1 / 1024)
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, x, version=(2, 0))
    np.testing.assert_array_equal(echo(command, tmp_path, "x.npy"), x)
    np.testing.assert_array_equal(echo(command, tmp_path, "x.npy:bf16"), [[1 / 1024, 1, 2], [3, 4, 5]])


def test_safetensors(command: Command, tmp_path: Path) -> None:
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    arrays = {"pad": {"dtype": "U8", "shape": [3], "data_offsets": [0, 3]}}
    arrays["layer.0:w"] = {"dtype": "F32", "shape": [2, 3], "data_offsets": [3, 27]}
    header = json.dumps(arrays).encode()
    (tmp_path / "w.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"abc" + x.tobytes())
    succeed(command, "run", SOFTMAX, "softmax", "x=w.safetensors:layer.0:w", "--save", ".")
    np.testing.assert_allclose(np.load(tmp_path / "result0.npy"), references.softmax(x), rtol=1e-5)


def test_printing_the_ir(command: Command) -> None:
    done = command(ADD, *ADD_KERNEL, "--target", "vulkan:generic", "--print-after", "all")
    assert done.returncode == 0
    assert "function tile" in done.stderr
    assert "function lane" in done.stderr


def test_devices(command: Command, pytestconfig: pytest.Config) -> None:
    devices = json.loads(succeed(command, "devices", "--json"))["devices"]
    assert {each["target"] for each in devices} >= set(pytestconfig.getoption("--devices").split(","))
    assert [line.split()[0] for line in succeed(command, "devices").splitlines()] == [
        each["device"] for each in devices
    ]


def test_a_missing_driver_is_only_a_missing_device(command: Command) -> None:
    absent = {"VK_DRIVER_FILES": "absent.json", "ZE_ENABLE_ALT_DRIVERS": "absent.so"}
    done = command("devices", "--json", env=absent)
    assert [each["target"] for each in json.loads(done.stdout)["devices"]] == ["cpu", "interp"]
    done = command("run", SAMPLES, "echo", "x=1", "--json", env=absent)
    assert json.loads(done.stdout)["device"] == "cpu:0"


@pytest.mark.parametrize("words", [(), ("run",), ("tune",), ("devices",)])
def test_help(command: Command, words: tuple[str, ...]) -> None:
    assert succeed(command, *words, "--help").startswith(" ".join(("usage: tilec", *words)))


def test_version(command: Command) -> None:
    assert succeed(command, "--version") == f"tilec {tilec.__version__}\n"
