import functools
from collections.abc import Callable

import pytest

import tilec
from tests.kernels.library import Data, compile_bundle

type Bundles = Callable[[str, str, str], tilec.Module]
type Library = Callable[[str], tilec.Module]


@pytest.fixture(scope="session")
def bundles(tmp_path_factory: pytest.TempPathFactory) -> Bundles:
    return functools.cache(lambda *key: compile_bundle(*key, tmp_path_factory.mktemp("bundle")))


@pytest.fixture
def library(bundles: Bundles, dtype: str, device: str) -> Library:
    """Opens a file of kernels/, compiled for the test's type and device."""
    return lambda name: bundles(name, dtype, device)


@pytest.fixture
def data(dtype: str) -> Data:
    return Data(dtype)
