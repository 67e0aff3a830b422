"""Bad input gets one clear error and the right status, and leaves no file behind."""

import json
import resource
import shlex
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import Command
from tests.end_to_end import ADD, SAMPLES


@pytest.fixture(autouse=True)
def _sources(tmp_path: Path) -> None:
    shutil.copy(ADD, tmp_path)
    shutil.copy(SAMPLES, tmp_path)


def assert_refused(command: Command, folder: Path, words: str, message: str, status: int = 1) -> str:
    def contents() -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = contents()
    done = command(*shlex.split(words))
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert message in done.stderr
    assert done.stderr.count("error:") == 1
    assert contents() == before
    return done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "expected one FILE; see tilec --help"),
        ("add.tile samples.tile", "expected one FILE"),
        ("add.tile --fast", "there is no option --fast"),
        ("add.tile --time", "there is no option --time"),
        ("add.tile -o", "-o needs a value"),
        ("add.tile -o ''", "--output needs a value"),
        ("add.tile -O4", "--optimise takes a number from 0 to 3, not '4'"),
        ("add.tile -D N", "--define takes NAME=VALUE, not 'N'"),
        ("add.tile -o add.tile", "the output's name must end in .tilebin, .o, .ptx, .spv, .ll or .s"),
        ("add.tile --target cpu -o add.spv", "the cpu target has no .spv form"),
        ("add.tile --target vulkan,level-zero -o add.spv", "a .spv file holds code for one target"),
        ("add.tile -o add.s --variant 999", "--variant must be below"),
        ("add.tile --print-after lunch", "there is no pass 'lunch'"),
        ("add.tile --grid 4", "--signature and --grid need --kernel-name"),
        ("run add.tile", "expected FILE NAME ARG...; see tilec run --help"),
        ("run add.tile add x", "an argument is name=VALUE, not 'x'"),
        ("tune add.tile add --sweep BLOCK=", "--sweep BLOCK= lists no values"),
        ("devices all", "expected no operands"),
    ],
)
def test_wrong_command_line(command: Command, tmp_path: Path, words: str, message: str) -> None:
    assert_refused(command, tmp_path, words, message, status=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("absent.tile", "absent.tile"),
        ("add.tilebin", "add.tilebin is compiled already"),
        ("add.tile --target tpu", "'tpu' is no target or device; there are cpu, cuda, vulkan, level-zero and interp"),
        ("add.tile --target cpu:z80", "cpu has no chip 'z80'; it has x86-64-v4"),
        ("add.tile --target cuda:sm_70", "cuda has no chip 'sm_70'; it has sm_90a, sm_80"),
        ("add.tile --target interp -o absent/add.o", "cannot write absent/add.o: No such file or directory"),
        ("add.tile --target interp -D BLOK=4", "BLOK"),
        ("add.tile --tuned absent.json", "cannot read absent.json: No such file or directory"),
        ("add.tile --tuned .", "cannot read .: it is not a file"),
        ("run add.tile add --device vulkan:7", "vulkan"),
        ("run add.tile add --device cuda:99", "cannot open device cuda:99: "),
        ("run add.tile add --device gpu", "'gpu' is no target or device"),
        ("run add.tile subtract", "subtract"),
        ("run add.tile add x=zeros:fp32:3", "add(x, y) needs the argument 'y'"),
        ("run add.tile add z=1", "add(x, y) has no parameter 'z'"),
        ("run add.tile add x=1 x=2", "the argument 'x' is given twice"),
        ("run add.tile add x=zeros:fp32:3 y=zeros:fp32:4 --save out", "4"),
        ("run add.tile add x=zeros:fp32:3 y=zeros:i32:3", "'y' must have the dtype of 'x'"),
        ("run add.tile add x=zeros:fp32:3 y=3", "y"),
        ("run add.tile add_kernel x_ptr=1 y_ptr=1 out_ptr=1 n=1 BLOCK=1", "grid"),
        ("run samples.tile echo x=ones:fp32:3 --save add.tile/out", "cannot make the folder add.tile/out"),
    ],
)
def test_fault_in_the_input(command: Command, tmp_path: Path, words: str, message: str) -> None:
    assert_refused(command, tmp_path, words, message)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("", "the value is not a number"),
        ("(1,2)", "the value is not a number"),
        ("true", "write True, False or None with a capital"),
        ("9223372036854775808", "the integer does not fit"),
        ("'open", "the string does not end with its closing quote"),
        ("'\\q'", "a string's escapes are"),
        ("randm:fp32:3", "a seeded array is randn:TYPE:SHAPE"),
        ("randint:i32:3", "a seeded array is randn:TYPE:SHAPE"),
        ("randn:fp31:3", "'fp31' is not one of the types"),
        ("randn:i32:3", "the type must be a float"),
        ("randn:fp32:3x-1", "the shape is not up to 8 sizes"),
        ("zeros:fp32:" + "1x" * 8 + "1", "the shape is not up to 8 sizes"),
        ("zeros:fp32:4294967296x4294967296", "an array of fp32[4294967296, 4294967296] is too large"),
        ("randint:u8:3:0:257", "the type must hold"),
        ("randint:i32:3:5:5", "LOW must be below HIGH"),
        ("absent.npy", "cannot read absent.npy: No such file or directory"),
        ("w.safetensors", "name one of the file's arrays"),
    ],
)
def test_wrong_value(command: Command, tmp_path: Path, value: str, message: str) -> None:
    assert_refused(command, tmp_path, f"run samples.tile echo {shlex.quote('x=' + value)}", message)


def test_broken_source(command: Command, tmp_path: Path) -> None:
    (tmp_path / "add.tile").write_text(ADD.read_text().replace("inside = at < n", "inside = at < m"))
    (tmp_path / "add.tilebin").write_bytes(b"an earlier output")
    lines = assert_refused(command, tmp_path, "add.tile", "'m'").splitlines()
    assert lines[0].startswith("add.tile:11:19: error: ")
    assert lines[1:] == ["    inside = at < m", "                  ^"]


def test_nothing_to_compile(command: Command, tmp_path: Path) -> None:
    (tmp_path / "empty.tile").touch()
    assert_refused(command, tmp_path, "empty.tile", "empty.tile has no annotated launcher")


def test_a_fault_in_a_kernel_names_its_line(command: Command, tmp_path: Path) -> None:
    arrays = " ".join(f"{name}_ptr=zeros:fp32:8" for name in ("x", "y", "out"))
    words = f"run add.tile add_kernel {arrays} n=9 BLOCK=16 --grid 1 --device interp --save out"
    assert assert_refused(command, tmp_path, words, "tl.load(x_ptr").startswith("add.tile:12:")


def test_damaged_bundle(command: Command, tmp_path: Path) -> None:
    assert command("add.tile", "--target", "interp").returncode == 0
    call = "run add.tilebin add x=zeros:fp32:3 y=zeros:fp32:3 --device"
    assert_refused(command, tmp_path, f"{call} cpu", "interp")
    assert_refused(command, tmp_path, f"{call} interp --grid 1", "a bundle's grids are compiled in")
    assert_refused(command, tmp_path, f"{call.replace('run', 'tune')} interp", "tune its source")
    whole = (tmp_path / "add.tilebin").read_bytes()
    altered = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (0, 9, len(whole) // 2, len(whole) - 1)]
    for damaged in (b"", whole[:10], whole[:-1], whole + b"\0", *altered):
        (tmp_path / "add.tilebin").write_bytes(damaged)
        assert_refused(command, tmp_path, f"{call} interp", "add.tilebin")


def test_damaged_npy(command: Command, tmp_path: Path) -> None:
    np.save(tmp_path / "x.npy", np.zeros((3, 4), np.float32))
    whole = (tmp_path / "x.npy").read_bytes()
    for damaged, message in [
        (b"", "it is not a .npy file"),
        (whole[:9], "it is cut short"),
        (whole[:50], "it is cut short"),
        (whole[:-1], "it is cut short"),
        (whole.replace(b"\x01\x00", b"\x09\x00", 1), "its version of the .npy format"),
        (whole.replace(b"(3, 4), }" + b" " * 20, b"(3, 499999999999999999999), }"), "it is cut short"),
        (whole.replace(b"(3, 4)", b"(3,-4)"), "its shape is not a tuple of sizes"),
        (whole.replace(b"<f4", b"<c8"), "its elements are not booleans, integers or floats"),
        (whole.replace(b"shape", b"shope"), "its header has no 'shape'"),
    ]:
        (tmp_path / "x.npy").write_bytes(damaged)
        assert_refused(command, tmp_path, "run samples.tile echo x=x.npy", f"cannot read x.npy: {message}")


def test_damaged_safetensors(command: Command, tmp_path: Path) -> None:
    def file(key: str = "w", **changes: object) -> bytes:
        header = json.dumps({key: {"dtype": "F32", "shape": [2], "data_offsets": [0, 8], **changes}}).encode()
        return struct.pack("<Q", len(header)) + header + bytes(8)

    for damaged, message in [
        (b"abc", "it is cut short, or is not a safetensors file"),
        (file()[:20], "it is cut short, or is not a safetensors file"),
        (file().replace(b"{", b"?", 1), "in its header"),
        (file("v"), "w.safetensors has no array 'w'; it has v"),
        (file()[:-1], "its offsets do not fit"),
        (file(shape=[3]), "its offsets do not fit"),
        (file(shape=[-2]), "its offsets do not fit"),
        (file(shape=2), "its shape is not a list"),
        (file(dtype="C64"), "tilec has no type C64"),
        (file(data_offsets=None), "cannot read 'w' in w.safetensors"),
    ]:
        (tmp_path / "w.safetensors").write_bytes(damaged)
        assert_refused(command, tmp_path, "run samples.tile echo x=w.safetensors:w", message)


def test_saving_never_replaces_an_input(command: Command, tmp_path: Path) -> None:
    np.save(tmp_path / "x.npy", np.ones(3, np.float32))
    words = "run samples.tile scale_in_place x=x.npy --save ."
    assert_refused(command, tmp_path, words, "--save would replace the input ./x.npy")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 1,\n "winners": [}', "add.tuned.json:2:14: error: "),
        ('{"version": 2, "winners": []}', "add.tuned.json does not hold tuning results of version 1"),
        ('{"version": 1, "winners": [{}]}', "add.tuned.json: winner 1: "),
        ('{"version": 1, "winners": [{"target": "", "kernel": "", "key": [""], "config": {}}]}', "must be objects"),
        (
            '{"version": 1, "winners": [{"target": "", "kernel": "", "config": {}, "knobs": {"a": 1}}]}',
            "1: there is no knob",
        ),
    ],
)
def test_damaged_tuning_results(command: Command, tmp_path: Path, text: str, message: str) -> None:
    (tmp_path / "add.tuned.json").write_text(text)
    assert_refused(command, tmp_path, "add.tile", message)
    assert_refused(command, tmp_path, "tune add.tile add x=zeros:fp32:3 y=zeros:fp32:3 --sweep BLOCK=1024", message)


def test_a_full_disk_leaves_no_part_of_a_file(command: Command, tmp_path: Path) -> None:
    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    done = command("add.tile", "--target", "interp", "-o", "add.o", preexec_fn=limit)
    assert (done.returncode, done.stderr) == (1, "tilec: error: cannot write add.o: File too large\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["add.tile", "samples.tile"]


def test_names_that_clash_in_c(command: Command, tmp_path: Path) -> None:
    (tmp_path / "a.tile").write_text('def f(x: "fp32[n]"):\n    pass\ndef f_describe(x: "fp32[n]"):\n    pass\n')
    assert_refused(command, tmp_path, "a.tile -o a.o", "f and f_describe would both be named a_f_describe in C")


def test_a_size_far_beyond_the_arrays(command: Command, tmp_path: Path) -> None:
    (tmp_path / "a.tile").write_text("@triton.jit\ndef k(p, n):\n    tl.store(p + n, 1)\n")
    words = f"run a.tile k p=zeros:fp32:9 n={2**44} --grid 64 --device cpu --save out"
    assert_refused(command, tmp_path, words, "a kernel that reaches outside its arguments")
