"""The workloads' bundles for 64-bit Arm, run by a cross-compiled libtile under QEMU. It needs environments/arm.yml."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bench
from bench import references
from tests.conftest import Command
from tests.end_to_end.workloads import WORKLOADS, assert_close, exact, make_arrays

ROOT = Path(__file__).parents[2]
COMPILER = "aarch64-conda-linux-gnu-gcc"
STORED = {"fp32": np.float32, "fp16": np.float16, "i64": np.int64}


@pytest.fixture(scope="module")
def caller(tmp_path_factory: pytest.TempPathFactory) -> list[str | Path]:
    program = tmp_path_factory.mktemp("arm") / "caller"
    folders = [f"-I{ROOT}", f"-I{ROOT}/runtime/include", f"-idirafter{sys.prefix}/include"]
    sources = [Path(__file__).with_name("file_caller.c"), *sorted(ROOT.glob("runtime/*.c"))]
    flags = ["-std=c17", "-O1", "-D_GNU_SOURCE", '-DTILEC_VERSION="test"', "-pthread"]
    flags += [f"-Wl,--defsym=lzma_{name}=0" for name in ("alone_decoder", "code", "end")]  # Arm's packs are plain
    subprocess.run([COMPILER, *flags, *folders, *sources, "-ldl", "-lm", "-o", program], check=True)
    system = Path(shutil.which(COMPILER) or "").parents[1] / "aarch64-conda-linux-gnu/sysroot"
    return ["qemu-execve-aarch64", "-L", system, program]


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(name: str, caller: list[str | Path], command: Command, tmp_path: Path) -> None:
    done = command(bench.WORKLOADS / f"{name}.tile", "--target", "cpu:aarch64")
    assert done.returncode == 0, done.stderr
    workload = WORKLOADS[name]
    for row, dtype in ((workload.ragged, "fp16"), (workload.aligned, workload.dtypes[0])):
        arrays = make_arrays(row, dtype)
        words = [f"{name}.tilebin", name]
        for i, array in enumerate(arrays):
            exact(array).astype(STORED[str(array.dtype)]).tofile(tmp_path / str(i))
            words.append(":".join(map(str, (array.dtype, i, *array.shape))))
        words += map(str, row.scalars.values())
        output = subprocess.run([*caller, *words], cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout
        expected = getattr(references, name)(*map(exact, arrays), **row.scalars)
        result = "fp32" if name == "cross_entropy" else dtype
        assert_close(np.frombuffer(output, STORED[result]).reshape(expected.shape), expected, result)
