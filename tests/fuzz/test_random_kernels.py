"""Random kernels give the same results on every device, schedule and -O level."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import count, islice

import numpy as np
import pytest

from tests.fuzz.campaign import check_seed, schedules, settings_for
from tests.fuzz.generator import generate
from tests.fuzz.program import Program, walk
from tests.fuzz.runner import Runner, difference
from tests.fuzz.shrink import shrink


@pytest.fixture(scope="module")
def runner() -> Iterator[Runner]:
    with closing(Runner()) as opened:
        yield opened


def check(runner: Runner, seeds: Iterable[int], devices: list[str]) -> None:
    for seed in seeds:
        if failure := check_seed(runner, seed, settings_for(seed, devices)):
            pytest.fail(f"seed {seed} {failure.setting}: {failure.message}\n{failure.source}", pytrace=False)


def is_small(seed: int) -> bool:
    shapes = [line.defines.shape for _, line in walk(generate(seed).lines) if line.defines]
    return 5 <= len(shapes) <= 15 and max(map(math.prod, shapes)) <= 256


@pytest.mark.wide
def test_devices(runner: Runner, device: str) -> None:
    """Small kernels only, since the software GPUs take seconds to compile a large one."""
    check(runner, islice(filter(is_small, count()), 8), [device])


@pytest.mark.parametrize("seeds", [range(100, 112), pytest.param(range(112, 160), marks=pytest.mark.wide)], ids=str)
def test_schedules(runner: Runner, seeds: range) -> None:
    check(runner, seeds, schedules())


@pytest.mark.long
@pytest.mark.parametrize("first", range(1000, 1500, 100))
def test_many_schedules(runner: Runner, first: int) -> None:
    check(runner, range(first, first + 100), [])


@pytest.mark.long
def test_many_on_devices(runner: Runner, device: str) -> None:
    check(runner, islice(filter(is_small, count(2000)), 30), [device])


def test_a_seed_fixes_the_kernel() -> None:
    assert generate(7).source() == generate(7).source() != generate(8).source()


def test_a_difference_is_seen() -> None:
    assert difference({"b": np.array([0.0, np.nan])}, {"b": np.array([-0.0, -np.nan])}) is None
    message = difference({"b": np.array([0.0, 1.0])}, {"b": np.array([0.0, np.nan])})
    assert message == "wrong result\n1 of 2 elements differ: b[1] is nan, not 1.0"


def test_shrinking_keeps_only_the_cause() -> None:
    def has_scan(program: Program) -> bool:
        return "cumsum" in program.source()

    program = next(p for p in map(generate, range(1000)) if has_scan(p) and len(list(walk(p.lines))) > 30)
    small = shrink(program, has_scan)
    assert has_scan(small)
    assert len(list(walk(small.lines))) < 12
