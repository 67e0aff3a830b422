"""`python -m tilec`, and the package `triton` that it supplies."""

from pathlib import Path

import pytest

from tests.stand_ins.conftest import Python

KERNELS = """
    import triton
    import triton.language as tl
    from triton.language.extra.libdevice import tanh
    from triton.runtime.autotuner import Autotuner

    class Announcing(Autotuner):
        def run(self, *args, **kwargs):
            print("launching", self.base_fn.__name__)
            return super().run(*args, **kwargs)

    @triton.jit
    def squash(source, y, ROWS: tl.constexpr):
        tile = tanh(source.load([ROWS, 0]))
        tl.store(y + tl.arange(0, 2)[:, None] * 4 + tl.arange(0, 4), tile)

    squash = Announcing(squash, squash.arg_names, [triton.Config({"ROWS": 1})], [], None, None)
"""
PROGRAM = """
    import sys
    import numpy as np
    import triton
    from triton.tools.tensor_descriptor import TensorDescriptor
    from kernels import squash

    triton.set_allocator(lambda size, alignment, stream: None)
    x, y = np.arange(12, dtype=np.float32).reshape(3, 4) / 9, np.zeros((2, 4), np.float32)
    squash[(1,)](TensorDescriptor.from_tensor(x, [2, 4]), y)
    triton.testing.assert_close(y, np.tanh(x[1:]), atol=1e-6)
    print(__name__, sys.argv[1:], triton.__version__, triton.runtime.driver.active.get_current_target().backend)
    sys.exit(7)
"""


@pytest.mark.parametrize("words", [("program.py",), ("--device", "interp", "-m", "program")])
def test_a_program_runs_with_its_arguments(python: Python, words: tuple[str, ...]) -> None:
    result = python("--count", *words, "--count", "-m", kernels=KERNELS, program=PROGRAM)
    assert result.stderr == "tilec: 1 launches of 1 kernels\n       1  squash\n"
    assert (result.returncode, result.stdout) == (7, "launching squash\n__main__ ['--count', '-m'] 3.6.0 cpu\n")


def test_an_installed_triton_is_hidden(python: Python, tmp_path: Path) -> None:
    program = """
        import importlib.util, triton
        from triton.runtime import driver
        print(driver.active.utils.get_device_properties(0)["multiprocessor_count"] > 0)
        print(*(importlib.util.find_spec(name) is None for name in ("triton", "triton.language.nothing", "triton._C")))

        @triton.testing.perf_report(triton.testing.Benchmark(["n"], [1, 20], "by", [2, 3], ["a", "b"], "table", {}))
        def table(n, by):
            low, high = triton.testing.do_bench(lambda: None, 1, 1, quantiles=[0.2, 0.8])
            return n * by * (0 <= low <= high)
        table.run(print_data=True, save_path="saved")
    """
    result = python("program.py", program=program, triton="raise SystemExit('the installed one')")
    assert result.stdout == "True\nFalse True True\ntable:\n n   a   b\n 1   2   3\n20  40  60\n", result.stderr
    assert (tmp_path / "saved" / "table.csv").read_text() == "n,a,b\n1,2,3\n20,40,60\n"


def test_a_hook_shapes_the_blocks_of_each_config(python: Python) -> None:
    program = """
        import numpy as np, triton, triton.language as tl
        from triton.tools.tensor_descriptor import TensorDescriptor

        def shape(named):
            named["source"].block_shape = named["others"][1].block_shape = [named["ROWS"], 16]

        @triton.autotune([triton.Config({"ROWS": rows}, pre_hook=shape) for rows in (2, 8)], ["n"])
        @triton.jit
        def add_rows(source, n, others, ROWS: tl.constexpr):
            row = tl.program_id(0) * ROWS
            others[1].store([row, 0], source.load([row, 0]) + others[0] * (row + tl.arange(0, ROWS)[:, None]))

        x, y = np.ones((21, 16), np.float32), np.zeros((21, 16), np.float32)
        source, target = (TensorDescriptor.from_tensor(one, [1, 1]) for one in (x, y))
        add_rows[lambda meta: (triton.cdiv(21, meta["source"].block_shape[0]),)](source, 21, others=(2, target))
        print((y == 1 + 2 * np.arange(21)[:, None]).all())
    """
    result = python("program.py", program=program)
    assert result.stdout == "True\n", result.stderr


def test_a_subclass_that_times_its_configs(python: Python) -> None:
    program = """
        import numpy as np, triton, triton.language as tl

        class Timing(triton.runtime.Autotuner):
            def run(self, *args, **kwargs):
                self.nargs = dict(zip(self.arg_names, args))
                best = min(self.prune_configs(kwargs), key=lambda one: self._bench(*args, config=one, **kwargs))
                self.pre_hook(self.nargs, reset_only=True)
                return self.fn.run(*args, **kwargs, **best.all_kwargs())

        @triton.jit
        def add_block(x, n, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(x + at, tl.load(x + at, at < n) + BLOCK, at < n)

        for kind in (Timing, triton.runtime.Autotuner):
            x, configs = np.zeros(5000, np.int32), [triton.Config({"BLOCK": size}) for size in (4, 4096, 16)]
            tuned = kind(add_block, add_block.arg_names, configs, ["n"], None, None)
            tuned[lambda meta: (triton.cdiv(5000, meta["BLOCK"]),)](x, 5000)
            print(np.unique(x))
    """
    result = python("program.py", program=program)
    assert result.stdout == "[4096]\n[4096]\n", result.stderr


def test_a_performance_model_is_imported_and_not_run(python: Python) -> None:
    program = """
        import numpy as np, triton, triton.language as tl
        from triton.testing import get_dram_gbps, get_max_simd_tflops, get_max_tensorcore_tflops, nvsmi

        configs = [triton.Config({"N": 2}), triton.Config({"N": 4})]

        @triton.autotune(configs, [], {"perf_model": lambda **_: get_dram_gbps(), "top_k": 1})
        @triton.jit
        def fill(x, N: tl.constexpr):
            tl.store(x + tl.arange(0, N), 3)

        x = np.zeros(4, np.int32)
        fill.warmup(triton.MockTensor(tl.int32), grid=(1,))
        fill[(1,)](x)
        print(x[:2])
        nvsmi(["clocks.max.sm"])
    """
    result = python("program.py", program=program)
    assert result.stdout == "[3 3]\n"
    assert "no clocks or peak speeds" in result.stderr


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ((), 2, "name a script, or a module with -m"),
        (("absent.py",), 2, "there is no file absent.py"),
        (("-m", "absent"), 2, "there is no module absent"),
        (("--device", "abacus", "-m", "this"), 1, "abacus"),
    ],
)
def test_wrong_command_lines(python: Python, words: tuple[str, ...], status: int, message: str) -> None:
    result = python(*words)
    assert result.returncode == status
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_child_processes_stand_in_too(python: Python) -> None:
    program = """
        import multiprocessing, subprocess, sys
        import numpy as np, triton, triton.language as tl

        @triton.jit
        def tell(p):
            print("child", tl.load(p))

        def child():
            tell[(1,)](np.ones(1, np.int32))

        if __name__ == "__main__":
            process = multiprocessing.get_context("spawn").Process(target=child)
            process.start()
            process.join()
            subprocess.run([sys.executable, "-c", "import program; program.child()"], check=True)
    """
    result = python("--device", "interp", "program.py", program=program)
    assert (result.returncode, result.stdout) == (0, "pid (0, 0, 0) child: 1\n" * 2), result.stderr


def test_a_killed_programs_folder_is_swept(python: Python, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    program = """
        import os, pathlib, subprocess, sys, triton.language as tl
        tl.float32
        for folder in pathlib.Path(os.environ["TMPDIR"]).iterdir():
            os.utime(folder, (0, 0))
        if sys.argv[1:]:
            subprocess.run([sys.executable, "program.py"], check=True)
            os.kill(os.getpid(), 9)
    """
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    assert python("program.py", "killed", program=program).returncode == -9
    assert len(list((tmp_path / "temporary").iterdir())) == 1, "the child leaves a living program's folder alone"
    assert python("program.py").returncode == 0
    assert not list((tmp_path / "temporary").iterdir())
