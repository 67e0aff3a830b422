"""Liger-Kernel's forward kernels, read unchanged from the installed package by `tilec run`."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import Command
from tests.end_to_end.workloads import assert_close


def liger_file(name: str) -> Path:
    package = importlib.util.find_spec("liger_kernel")
    assert package and package.submodule_search_locations, (
        "liger-kernel is not installed; run the tests with ./dev test"
    )
    return Path(package.submodule_search_locations[0]) / "ops" / name


def run_and_save(command: Command, device: str, *words: object) -> None:
    done = command("run", *words, "--device", device, "--save", "out")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("dtype", "mode", "offset"),
    [("fp16", "llama", 0.0), pytest.param("bf16", "gemma", 1.0, marks=pytest.mark.wide)],
)
def test_rms_norm(dtype: str, mode: str, offset: float, device: str, command: Command, tmp_path: Path) -> None:
    arguments = [f"X=randn:{dtype}:2x3x1031", f"W=randn:{dtype}:1031", "eps=1e-6", f"offset={offset}"]
    arguments += [f"casting_mode='{mode}'", "row_mode=None"]
    run_and_save(command, device, liger_file("rms_norm.py"), "rms_norm_forward", *arguments)
    x, w, y, rstd = (
        np.load(tmp_path / "out" / f"{n}.npy").astype(np.float64) for n in ("X", "W", "result0", "result2")
    )
    expected_rstd = 1 / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6)
    assert_close(rstd, expected_rstd.ravel(), "fp32")
    assert_close(y, x * expected_rstd * (offset + w), dtype)


@pytest.mark.wide
def test_rms_norm_kernel(device: str, command: Command, tmp_path: Path) -> None:
    arguments = """Y_ptr=zeros:fp32:5x97 Y_row_stride=97 X_ptr=randn:fp32:5x97 X_row_stride=97 W_ptr=None W_row_stride=0
        RSTD_ptr=zeros:fp32:5 RSTD_row_stride=1 n_cols=97 eps=1e-6 offset=0.0 casting_mode=-1 elementwise_affine=False
        BLOCK_SIZE=128 --grid 5"""
    run_and_save(command, device, liger_file("rms_norm.py"), "_rms_norm_forward_kernel", *arguments.split())
    x = np.load(tmp_path / "out/X_ptr.npy").astype(np.float64)
    assert_close(np.load(tmp_path / "out/Y_ptr.npy"), x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-6), "fp32")


@pytest.mark.wide
@pytest.mark.parametrize(
    ("name", "more", "output"),
    [
        ("swiglu_forward", "a=randn:fp16:5x1031 b=randn:fp16:5x1031", ("a", "b", "result2")),
        (
            "_swiglu_forward_kernel",
            "a_ptr=randn:fp16:5x97 b_ptr=randn:fp16:5x97 c_ptr=zeros:fp16:5x97 stride=97 gate_multiplier=1.0 n_cols=97 "
            "BLOCK_SIZE=128 --grid 5",
            ("a_ptr", "b_ptr", "c_ptr"),
        ),
    ],
    ids=["launcher", "kernel"],
)
def test_swiglu(name: str, more: str, output: tuple[str, ...], device: str, command: Command, tmp_path: Path) -> None:
    run_and_save(command, device, liger_file("swiglu.py"), name, *more.split())
    a, b, c = (np.load(tmp_path / "out" / f"{each}.npy").astype(np.float64) for each in output)
    assert_close(c, a / (1 + np.exp(-a)) * b, "fp16")
