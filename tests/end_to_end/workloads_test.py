"""The eight workloads against numpy: on each device, type, level and chip, from sources and from bundles."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import bench
import tilec
from bench import references
from bench.rows import Row
from tests.conftest import DEFAULT_DEVICES, SOFTWARE_DRIVERS, Command
from tests.end_to_end.workloads import WORKLOADS, assert_close, check

WIDE, LONG, COSTLY = pytest.mark.wide, pytest.mark.long, pytest.mark.costly

WITH_PRODUCTS = ("matmul", "attention", "conv2d")
MOST_BUNDLE_BYTES = 3_000_000


@functools.cache
def load(workload: str, device: str, level: int = 3) -> tilec.Module:
    return tilec.load(bench.WORKLOADS / f"{workload}.tile", device=device, level=level, verify_ir=True)


def case(row: Row, dtype: str, *more: object, marks: Any = ()) -> Any:
    return pytest.param(row, dtype, *more, id="-".join(map(str, (row.workload, row.label, dtype, *more))), marks=marks)


def extra(name: str) -> list[pytest.MarkDecorator]:
    return [WIDE, LONG(on=SOFTWARE_DRIVERS)] if name in WITH_PRODUCTS else [WIDE]


def spared(name: str) -> list[pytest.MarkDecorator]:
    """arranged_test.py has these on Intel's chips, with smaller tiles."""
    return [COSTLY(on=["level-zero"])] if name in ("attention", "conv2d") else []


def sizes_and_types() -> Iterator[Any]:
    for name, workload in WORKLOADS.items():
        first = [WIDE(on=SOFTWARE_DRIVERS)] if name in WITH_PRODUCTS else []
        first += [LONG(on=["level-zero"])] if name == "attention" else []
        for dtype in workload.dtypes:
            is_main = dtype == "fp16"
            yield case(workload.ragged, dtype, marks=first if is_main else extra(name) + spared(name))
            for row in (workload.aligned, *workload.edges):
                marks = [WIDE] if name == "matmul" else extra(name)
                others = [LONG, COSTLY(on=SOFTWARE_DRIVERS if name in WITH_PRODUCTS else ["level-zero"])]
                yield case(row, dtype, marks=marks + spared(name) if is_main else others)


@pytest.mark.parametrize(("row", "dtype"), list(sizes_and_types()))
def test_source(row: Row, dtype: str, device: str) -> None:
    check(load(row.workload, device), row, dtype)


@pytest.mark.parametrize(
    ("row", "dtype", "level"),
    [
        case(
            workload.ragged,
            "fp16",
            level,
            marks=extra(name) if name in ("softmax", "matmul") else [LONG, *spared(name)],
        )
        for name, workload in WORKLOADS.items()
        for level in range(3)
    ],
)
def test_levels(row: Row, dtype: str, level: int, device: str) -> None:
    check(load(row.workload, device, level), row, dtype)


SCHEDULES = {
    "interp:vulkan:matrix16": WIDE,
    "interp:cuda:sm_90a": WIDE,
    "interp:vulkan:matrix16:mapped": WIDE,
    "interp:cuda:sm_80": LONG,
    "interp:level-zero:generic": LONG,
    "interp:level-zero:bmg": LONG,
    "interp:level-zero:dg2": LONG,
    "interp:vulkan:fragments": LONG,
    "interp:cpu:x86-64-v4-amx": LONG,
}


@pytest.mark.parametrize(
    ("row", "dtype", "schedule"),
    [
        case(row, "fp16", schedule, marks=mark)
        for workload in WORKLOADS.values()
        for row in (workload.ragged, workload.aligned)
        for schedule, mark in SCHEDULES.items()
    ],
)
def test_schedules_in_the_interpreter(row: Row, dtype: str, schedule: str) -> None:
    check(load(row.workload, schedule), row, dtype)


def plainest_chip(device: str) -> str:
    return {"cpu": "cpu:x86-64-v2", "cuda": "cuda:sm_80", "vulkan": "vulkan:generic", "interp": "interp:generic"}.get(
        device, device
    )


@LONG
@COSTLY(on=["level-zero"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_plainest_chip(name: str, device: str) -> None:
    for row in (WORKLOADS[name].ragged, WORKLOADS[name].aligned):
        check(load(name, plainest_chip(device)), row, "fp16")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "add" else extra(name) + spared(name)) for name in WORKLOADS]
)
def test_bundle(name: str, device: str, command: Command, tmp_path: Path) -> None:
    done = command(bench.WORKLOADS / f"{name}.tile", "--target", tilec.device(device).target)
    assert done.returncode == 0, done.stderr
    module = tilec.load(tmp_path / f"{name}.tilebin", device=device)
    check(module, WORKLOADS[name].ragged, "bf16")
    check(module, WORKLOADS[name].aligned, "fp16")


@LONG
@pytest.mark.parametrize("name", WORKLOADS)
def test_bundle_for_every_target(name: str, command: Command, tmp_path: Path, pytestconfig: pytest.Config) -> None:
    done = command(bench.WORKLOADS / f"{name}.tile", "--verify-ir")
    assert done.returncode == 0, done.stderr

    workload = WORKLOADS[name]
    devices = pytestconfig.getoption("--devices")
    left_out = {"interp", "level-zero"} if spared(name) and devices == DEFAULT_DEVICES else {"interp"}
    for device in set(devices.split(",")) - left_out:
        module = tilec.load(tmp_path / f"{name}.tilebin", device=device)
        for row in (workload.ragged, workload.aligned, *workload.edges):
            check(module, row, workload.dtypes[0])
    assert (tmp_path / f"{name}.tilebin").stat().st_size < MOST_BUNDLE_BYTES


@WIDE
def test_strided_and_misaligned_arguments(device: str) -> None:
    memory = np.random.default_rng(2).standard_normal((70, 90)).astype(np.float16)
    a, b = memory[1:34, 3:68], memory[5:45:2, 1:66].T
    assert_close(load("matmul", device).matmul(a, b), a.astype(np.float64) @ b.astype(np.float64), "fp16")
    assert_close(load("softmax", device).softmax(a), references.softmax(a.astype(np.float64)), "fp16")
    flat = memory.ravel()
    np.testing.assert_array_equal(load("add", device).add(flat[1:2049], flat[3:2051]), flat[1:2049] + flat[3:2051])
