import functools
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import tilec
from bench.models import build_generate
from tests.conftest import Command, native_environment
from tests.kernels.library import Data, compile_bundle

type Bundles = Callable[[str, str, str], tilec.Module]
type Library = Callable[[str], tilec.Module]


@pytest.fixture(scope="session")
def bundles(tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config) -> Bundles:
    is_brief = not pytestconfig.getoption("--long")
    return functools.cache(lambda *key: compile_bundle(*key, tmp_path_factory.mktemp("bundle"), is_brief))


@pytest.fixture
def library(bundles: Bundles, dtype: str, device: str) -> Library:
    """Opens a file of kernels/, compiled for the test's type and device."""
    return lambda name: bundles(name, dtype, device)


@pytest.fixture
def data(dtype: str) -> Data:
    return Data(dtype)


@pytest.fixture(scope="session")
def programs(tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config) -> Callable[[str], Path]:
    flags = "-Wall -Wextra -Wpedantic -Wshadow -Werror"
    flags += " -fsanitize=address,undefined -fno-sanitize-recover=all" * pytestconfig.getoption("--sanitized")
    environment = native_environment() | {"CFLAGS": flags}
    return functools.cache(
        lambda target: build_generate(tmp_path_factory.mktemp("bin") / "generate", target, environment)
    )


@pytest.fixture
def generate(programs: Callable[[str], Path], device: str) -> Command:
    """Runs examples/generate. libtile has no interpreter, so the CPU stands in for that."""
    opened = tilec.device("cpu" if device.startswith("interp") else device)

    def run(*words: Any) -> subprocess.CompletedProcess[str]:
        words = (programs(opened.target), "--device", opened.name, *words)
        return subprocess.run(
            words, env=native_environment(), capture_output=True, text=True, errors="replace", check=False
        )

    return run
