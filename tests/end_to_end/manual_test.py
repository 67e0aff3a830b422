"""Runs the examples in the README, in docs/ and in --help. The tutorial has a test of its own.

A page's commands run in order, in a folder with the files that examples may name and those that the page lists. To keep
that quick, large sizes are cut down, and the interpreter stands in for devices and for whole targets.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bench
from tests.conftest import Command, native_environment
from tests.end_to_end import ROOT

PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
COMMANDS = ("compile", "list", "run", "verify", "profile", "tune", "merge", "check", "devices")

pytestmark = pytest.mark.wide


def commands_in(text: str) -> list[str]:
    """Indented lines that start tilec, other than those with placeholders such as FILE."""
    pattern = r"^ {2,4}(?:\./dev exec )?((?:python -m )?tilec(?:-lite)? .*?)(?:  .*)?$"
    lines = re.findall(pattern, re.sub(r" \\\n +", " ", text), re.MULTILINE)
    return [line for line in lines if not re.search(r"\b(FILE|BUNDLE|PATH)|\.\.\.", line)]


def programs_in(text: str) -> list[str]:
    """Blocks of Python that stand alone, and need nothing but numpy."""
    blocks = re.findall(r"```python\n(import .*?)```", text, re.DOTALL)
    return [block for block in blocks if "import torch" not in block]


def made_quick(line: str) -> str:
    line = re.sub(r"\d{4,}", "64", line)
    second = line.split()[1]
    if second in ("run", "verify", "profile", "tune"):
        return f"{line} --device interp" + " --knobs none" * (second == "tune" and ".tilebin" not in line)
    if second in ("-m", *COMMANDS) or re.search(r"\.(ptx|spv|ll|s)\b", line):
        return line
    return re.sub(r" (-t|--target) \S+", "", line) + " --target interp"


@pytest.fixture(autouse=True)
def _files(tmp_path: Path) -> None:
    (tmp_path / "my_package").mkdir()
    for name in ("add", "softmax", "matmul"):
        shutil.copy(bench.WORKLOADS / f"{name}.tile", tmp_path)
    shutil.copy(tmp_path / "add.tile", tmp_path / "my_package/add.py")
    shutil.copytree(bench.WORKLOADS, tmp_path / "bench/workloads")
    shutil.copytree(ROOT / "kernels", tmp_path / "kernels")
    (tmp_path / "train.py").write_text(programs_in(PAGES["stand-ins.md"])[0])
    for name in "xy":
        np.save(tmp_path / f"{name}.npy", np.ones(64, np.float32))


def run_all(folder: Path, lines: list[str]) -> None:
    for line in map(made_quick, lines):
        environment = None if line.startswith("python") else native_environment()
        done = subprocess.run(line, shell=True, cwd=folder, env=environment, capture_output=True, check=False)
        assert done.returncode == 0, f"{line}\n{done.stderr.decode()}"


@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if commands_in(text) or programs_in(text)])
def test_a_page(tmp_path: Path, page: str) -> None:
    for text, name in re.findall(r"```python\n(# (\w+\.tile)\n.*?)```", PAGES[page], re.DOTALL):
        (tmp_path / name).write_text(text)
    run_all(tmp_path, commands_in(PAGES[page]))
    for program in programs_in(PAGES[page]):
        (tmp_path / "program.py").write_text(program)
        subprocess.run([sys.executable, "program.py"], cwd=tmp_path, check=True)


def test_help(command: Command, tmp_path: Path) -> None:
    for name in COMMANDS:
        examples = commands_in(command("help", name).stdout.partition("\nexamples:\n")[2])
        assert examples, name
        run_all(tmp_path, examples)
