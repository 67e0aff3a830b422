"""Runs this folder's programs on the CPU, the software devices and tests/cuda_driver."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from bench import rows
from tests.conftest import Command, native_environment

LONG, WIDE = pytest.mark.long, pytest.mark.wide
HERE = Path(__file__).parent
PROGRAMS = Path(shutil.which("tilec") or "").parents[1] / "tests"
CHIPS = {"cpu": "cpu:x86-64-v2", "cuda": "cuda:sm_80", "vulkan": "vulkan:generic", "level-zero": "level-zero:generic"}
NO_MEMORY = 6


def run(program: str, *words: object, **variables: str) -> str:
    folders = os.pathsep.join(filter(None, [str(PROGRAMS / "cuda_driver"), os.environ.get("LD_LIBRARY_PATH")]))
    environment = native_environment() | {"LD_LIBRARY_PATH": folders, "TILE_THREADS": "3"} | variables
    done = subprocess.run(
        [PROGRAMS / program, *map(str, words)], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


@pytest.fixture
def bundle(driver: str, command: Command, tmp_path: Path) -> Path:
    done = command(HERE / "work.tile", "--target", CHIPS[driver])
    assert done.returncode == 0, done.stderr
    return tmp_path / "work.tilebin"


def may_be_survived(step: str, function: str) -> bool:
    if step.startswith("drain") and function.startswith("cu"):
        return True  # CUDA repeats the errors of kernels itself
    return function in {
        "malloc",  # for a cache
        "pthread_create",  # fewer threads do the work
        "cuThreadExchangeStreamCaptureMode",  # on the way out
        "vkCreatePipelineCache",
        "vkGetPipelineCacheData",
        "zeModuleGetNativeBinary",
        "zeModuleCreate",  # of cached code
    }


@pytest.mark.parametrize(
    ("driver", "reached"),
    [
        ("cpu", {"realloc", "mmap", "mprotect", "posix_memalign", "pthread_create"}),
        ("cuda", {"cuCtxPushCurrent_v2", "cuLaunchKernelEx", "cuTensorMapEncodeTiled", "cuMemMap", "aligned_alloc"}),
        ("vulkan", {"vkCreateDevice", "vkCreateComputePipelines", "vkQueueSubmit", "vkWaitSemaphores", "tsearch"}),
        pytest.param("level-zero", {"zeKernelCreate", "zeCommandListAppendBarrier", "zeEventHostReset"}, marks=LONG),
    ],
)
def test_every_fault_is_a_status(
    driver: str, reached: set[str], bundle: Path, command: Command, tmp_path: Path
) -> None:
    more = []
    if driver == "cuda":
        matmul = rows.matmul(1024, 1024, 1024)
        (tmp_path / "call.tile").write_text(matmul.caller())
        assert command("call.tile", "-I", matmul.path.parent, "-n", "call", "-t", "cuda:sm_90a").returncode == 0
        more = [tmp_path / "call.tilebin"]
    lines = run("faults", driver, bundle, *more, TILE_CACHE=str(tmp_path / "cache")).splitlines()
    faults = [line.split("\t") for line in lines]
    assert {function for _, function, _, _ in faults} >= reached
    for step, function, status, message in faults:
        if status == "0":
            assert may_be_survived(step, function), f"{step} hid the failure of {function}"
        elif function in ("cuInit", "zeInit", "vkEnumeratePhysicalDevices", "mprotect"):
            assert message.startswith(("cannot open device", "cannot load kernel"))
        else:
            name = function.removesuffix("_v2") if function[:2] in ("cu", "ze", "vk") else "out of memory"
            assert int(status) == NO_MEMORY and name in message, (step, function, status, message)


@WIDE
@pytest.mark.parametrize(
    ("driver", "rounds"),
    [("cpu", 3), ("cuda", 3), pytest.param("vulkan", 3, marks=LONG), pytest.param("level-zero", 1, marks=LONG)],
)
def test_threads_do_not_race(driver: str, rounds: int, bundle: Path, tmp_path: Path) -> None:
    variables = {"TSAN_OPTIONS": f"suppressions='{HERE}/tsan.supp'", "VK_INSTANCE_LAYERS": ""}
    assert run("threads", driver, bundle, rounds, TILE_CACHE=str(tmp_path / "cache"), **variables) == ""


@WIDE
@pytest.mark.parametrize(
    ("driver", "loads"),
    [("cpu", 1000), pytest.param("cpu", 10_000, marks=LONG), pytest.param("cuda", 10_000, marks=LONG)],
)
def test_nothing_grows(driver: str, loads: int, bundle: Path) -> None:
    # Without its per-thread cache, malloc counts only what is in use.
    output = run("endurance", driver, bundle, 100 * loads, loads, GLIBC_TUNABLES="glibc.malloc.tcache_count=0")
    heap, mapped, files = map(int, output.split())
    assert heap <= 1024 and mapped <= 256 << 10 and files == 0
