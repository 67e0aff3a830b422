"""Calls the library's launchers from bundles, and compares their results with numpy's in fp64."""

import math
import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tilec
from tests.conftest import SOFTWARE_DRIVERS, Command, native_environment
from tests.end_to_end import ROOT
from tests.end_to_end.workloads import TOLERANCES

KERNELS = ROOT / "kernels"


class _AllButTheCpu:
    def __contains__(self, device: object) -> bool:
        return device != "cpu"


LONG_OFF_THE_CPU = pytest.mark.long(on=_AllButTheCpu())


def dtypes(first: str, *others: str) -> pytest.MarkDecorator:
    """The types that a test runs with; all but the first only with --long."""
    marks = [pytest.mark.long, pytest.mark.costly(on=SOFTWARE_DRIVERS)]
    return pytest.mark.parametrize("dtype", [first, *(pytest.param(other, marks=marks) for other in others)])


def compile_bundle(name: str, dtype: str, device: str, folder: Path, is_brief: bool) -> tilec.Module:
    """One bundle for all sizes. Annotations that offer the type are narrowed to it, and a brief one has one config."""
    offer = rf'(?<=")(\w+\|)*{dtype}(\|\w+)*(?=\[)'
    source = folder / f"{name}.tile"
    text = re.sub(offer, dtype, (KERNELS / source.name).read_text())
    source.write_text(text.replace("(CONFIGS,", "(CONFIGS[-1:],") if is_brief else text)
    words = ["tilec", source, "--target", tilec.device(device).target]
    done = subprocess.run(words, cwd=folder, env=native_environment(), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return tilec.load(source.with_suffix(".tilebin"), device=device)


class Data:
    """Seeded arguments. Floats are given as fp64 values that the type holds exactly, for the reference to use."""

    def __init__(self, dtype: str) -> None:
        self.dtype, self.random = dtype, np.random.default_rng(1)

    def normal(self, *shape: int, scale: float = 1) -> Any:
        return self.array(self.random.standard_normal(shape) * scale).numpy(np.float64)

    def array(self, value: Any) -> Any:
        """An argument: fp64 arrays take the type under test, and all else stays as it is."""
        if not isinstance(value, np.ndarray):
            return value
        return tilec.array(value, dtype=self.dtype if value.dtype == np.float64 else None)

    def call(self, launcher: Any, *arguments: Any) -> Any:
        return launcher(*map(self.array, arguments))

    def check(self, result: Any, expected: Any, dtype: str | None = None, slack: float = 1) -> None:
        """The result must be of the type under test, or of `dtype`, and within `slack` times that type's tolerance."""
        expected = np.asarray(expected)
        assert (result.dtype, result.shape) == (dtype or self.dtype, expected.shape)
        tolerance = slack * TOLERANCES[result.dtype]
        floor = tolerance * np.abs(expected).sum() / max(expected.size, 1) + 2.0**-24 * (result.dtype == "fp16")
        np.testing.assert_allclose(result.numpy(np.float64), expected, rtol=tolerance, atol=floor, equal_nan=False)


def starts_of(lengths: Any) -> Any:
    return np.cumsum([0, *lengths]).astype(np.int32)


def gelu(x: Any) -> Any:
    return x * (0.5 + 0.5 * np.vectorize(math.erf, otypes=[float])(x / math.sqrt(2)))


ACTIVATIONS = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": gelu,
}


def generated_ids(generate: Command, folder: Path, prompt: str, tokens: int, *options: str) -> list[list[int]]:
    """The prompt's tokens, and those that follow."""
    done = generate("--ids", "--tokens", str(tokens), *options, "--", folder, prompt)
    assert done.returncode == 0, done.stderr
    return [list(map(int, line.split())) for line in done.stdout.splitlines()]
