"""`python -m tilec --record`, and compiling and tuning what it writes."""

import json
from pathlib import Path

import numpy as np
import pytest

import tilec
from tests.conftest import Command
from tests.stand_ins.conftest import Python

PROGRAM = """
    import numpy as np
    import triton
    import triton.language as tl

    @triton.autotune([triton.Config({"BLOCK": size}) for size in (8, 4096)], key=["n"])
    @triton.jit
    def gather(x, ids, y, mark, n, step, scale, NEGATE: tl.constexpr, SHIFT: tl.constexpr, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        value = tl.load(x + tl.load(ids + at, at < n, 0) * step) * scale + SHIFT
        tl.store(y + at, -value if NEGATE else value, at < n)
        tl.store(mark, BLOCK)

    @triton.jit
    def fill(y, WORD: tl.constexpr):
        tl.store(y + tl.program_id(0), 1 if WORD == "a b" else 2)

    def run(x, n, negate, shift):
        ids, y, mark = np.arange(n)[::-1].copy(), np.zeros(n, x.dtype), np.zeros(1, np.int32)
        gather[lambda meta: (triton.cdiv(n, meta["BLOCK"]), mark.size)](x, ids, y, mark, n, 2, 0.5, negate, shift)
        return mark[0]

    if __name__ == "__main__":
        x = np.arange(400_000, dtype=np.float32)[1::2]
        print(run(x, 20, False, 0), run(x, 20, False, 0), run(x[:50], 30, True, 1))
        fill[(3,)](np.zeros(3, np.float16), WORD="a b")
        fill[(3,)](np.zeros(3, np.int8), WORD="a b")
        triton.jit(fill.fn)[(1,)](np.zeros(1), WORD="c")
"""


def test_a_recording_is_compiled_and_tuned(python: Python, command: Command, tmp_path: Path) -> None:
    done = python("--device", "interp", "--record", "run.tile", "program.py", program=PROGRAM)
    assert (done.returncode, done.stdout) == (0, "4096 4096 4096\n"), done.stderr
    assert done.stderr.splitlines() == [
        "tilec: warning: launches of fill were not recorded: it is no global of a module that can be imported",
        "tilec: recorded 4 calls; next: `tilec tune run.tile` or `tilec -O3 run.tile`",
    ]
    assert "=randn:fp32:" in (tmp_path / "run.calls").read_text()

    compiled = command("run.tile", "--target", "interp", "--json")
    assert json.loads(compiled.stdout)["entries"] == ["gather", "fill", "fill_2"], compiled.stderr
    gather = tilec.load(tmp_path / "run.tilebin", device="interp").gather
    x, y, mark = np.arange(9, dtype=np.float32), np.zeros(2, np.float32), np.zeros(1, np.int32)
    gather(x, np.array([3, 1]), y, mark, n=2, step=1, scale=2.0, grid_0=1, NEGATE=True, SHIFT=1)
    assert y.tolist() == [-7, -3]
    with pytest.raises(tilec.Error, match="these constexprs were not recorded"):
        gather(x, np.array([3, 1]), y, mark, n=2, step=1, scale=2.0, grid_0=1, NEGATE=True, SHIFT=0)

    # Only the named config leaves the reference's mark.
    calls = tmp_path / "run.calls"
    calls.write_text(calls.read_text().replace(" NEGATE=", " BLOCK=8 NEGATE="))
    tuned = command("tune", "run.tile", "--device", "interp", "--knobs", "none", "--json")
    assert len(json.loads(tuned.stdout)["results"]) == 4, tuned.stderr
    assert python("--device", "interp", "--tuned", "run.tuned.json", "program.py").stdout == "8 8 8\n"
    assert command("run.tile", "--target", "interp").returncode == 0
    gather = tilec.load(tmp_path / "run.tilebin", device="interp").gather
    gather(x, np.zeros(9, np.int64), x.copy(), mark, n=9, step=1, scale=2.0, grid_0=1, NEGATE=True, SHIFT=1)
    assert mark[0] == 8


@pytest.mark.parametrize(
    ("path", "message"),
    [("run.py", "it must be a plain name that ends in .tile"), ("mine.tile", "which is no recording")],
)
def test_a_recording_replaces_no_source(python: Python, tmp_path: Path, path: str, message: str) -> None:
    (tmp_path / "mine.tile").write_text("x = 1\n")
    done = python("--record", path, "program.py", program="")
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    assert (tmp_path / "mine.tile").read_text() == "x = 1\n"


CLASHING = """
    import numpy as np
    import triton
    import triton.language as tl

    @triton.jit
    def {name}(x, grid_0, BLOCK: tl.constexpr):
        tl.store(x + tl.program_id(0), grid_0)

    {name}[lambda meta: (max(meta["BLOCK"], 1), 1 + 0)](np.zeros(2, np.int32), 7, BLOCK=2)
"""


@pytest.mark.parametrize("name", ["_max", "_int", "address", "_2d", "_lambda"])
def test_a_recording_s_own_names_hide_none(python: Python, command: Command, name: str) -> None:
    done = python("--device", "interp", "--record", "run.tile", "program.py", program=CLASHING.format(name=name))
    assert done.returncode == 0, done.stderr
    done = command("run", "run.tile", f"kernel_{name.lstrip('_')}", "x=zeros:i32:2", "grid_0=7", "grid_1=1", "-dinterp")
    assert done.stdout == "x = i32[2] 7, 7\n", done.stderr


def test_the_next_step_is_for_the_folder_that_the_program_started_in(python: Python) -> None:
    done = python("--record", "run.tile", "program.py", program="import os; os.chdir('..')")
    assert "next: `tilec tune run.tile` or" in done.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("run.data", "tilec: warning: launches of put were not recorded: "),
        ("run.calls/x", "tilec: error: cannot write "),
    ],
)
def test_a_recording_that_cannot_be_written_spares_the_program(
    python: Python, tmp_path: Path, name: str, message: str
) -> None:
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    done = python("--device", "interp", "--record", "run.tile", "program.py", program=CLASHING.format(name="put"))
    assert done.returncode == 0 and done.stderr.startswith(message), done.stderr
    assert not list(tmp_path.glob("*.partial"))
