"""Beside an installed Triton: its interpreter gives random kernels the same results as the device `cpu`."""

import runpy
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import triton.language as tl
from numpy.typing import NDArray
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError

from tests.fuzz import program
from tests.fuzz.generator import generate
from tests.fuzz.runner import Setting, difference, run_here


class Pointer:
    """What Triton needs of a tensor."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.dtype = array.dtype
        self.data_ptr = lambda: array.ctypes.data


class Interpreted:
    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def __getitem__(self, grid: tuple[int, ...]) -> Any:
        return lambda *values: self.kernel[grid](*(Pointer(x) if isinstance(x, np.ndarray) else x for x in values))


@pytest.fixture(autouse=True)
def _interpret(monkeypatch: pytest.MonkeyPatch) -> None:
    """The arrays are on the host already, numpy no longer takes an array of one element for an index, and the
    interpreter's atomics read a broadcast operand as if it were packed."""
    patch_tensor, update = interpreter._patch_lang_tensor, interpreter._interpreter.atomic_rmw

    def update_packed(*values: Any) -> Any:
        return update(*(np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x for x in values))

    def patch_with_index(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch_with_index)
    monkeypatch.setattr(interpreter._interpreter, "atomic_rmw", update_packed)
    monkeypatch.setattr(interpreter.GridExecutor, "_init_args_hst", lambda _, values, named: (values, named))
    monkeypatch.setattr(interpreter.GridExecutor, "_restore_args_dev", lambda *_: None)
    assert isinstance(tl.sum, interpreter.InterpretedFunction), "set TRITON_INTERPRET=1"


def test_tritons_interpreter_agrees(tmp_path: Path) -> None:
    """It stops at a few valid kernels, such as those with `~` on an unsigned tile. Those are counted."""
    compared, stopped = 0, []
    while compared < 500:
        seed = compared + len(stopped)
        source, path = generate(seed, portable=True).source(), tmp_path / f"random_{seed}.py"
        path.write_text(source)
        try:
            expected = program.run(Interpreted(runpy.run_path(str(path))["kernel"]), source)
        except InterpreterError:
            stopped.append(seed)
            assert len(stopped) < 50
            continue
        assert difference(expected, run_here(path, Setting("cpu", 3))) is None, f"seed {seed}\n{source}"
        compared += 1
    print(f"{compared} kernels agree; Triton's interpreter stopped at {len(stopped)} more")
