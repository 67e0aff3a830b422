"""Kernels are written as text here, since they are in Triton's language and not in typed Python."""

import subprocess
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import pytest

type Define = Callable[[str], SimpleNamespace]
type Python = Callable[..., subprocess.CompletedProcess[str]]


@pytest.fixture
def define(tmp_path: Path) -> Define:
    """Runs the text as user.py. Its line 2 is the first after the opening quotes."""

    def run(text: str) -> SimpleNamespace:
        path = tmp_path / "user.py"
        path.write_text("import tilec, tilec.language as tl" + textwrap.dedent(text), encoding="utf-8")
        module = SimpleNamespace()
        exec(compile(path.read_text(encoding="utf-8"), path, "exec", dont_inherit=True), vars(module))
        return module

    return run


@pytest.fixture
def python(tmp_path: Path) -> Python:
    """Writes the files, and runs `python -m tilec` with the words in their folder."""

    def run(*words: str, **files: str) -> subprocess.CompletedProcess[str]:
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text), encoding="utf-8")
        command = [sys.executable, "-m", "tilec", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)

    return run
