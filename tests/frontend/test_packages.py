"""The kernels of installed packages: how many `tilec check` accepts, and that they reach machine code."""

import ast
import importlib.util
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tilec
from tests.conftest import Command

pytestmark = [pytest.mark.long, pytest.mark.wide]

# How many kernels each package has at least, and how many of them must compile.
PACKAGES = {"liger_kernel": (85, 60), "fla": (380, 120), "flag_gems": (500, 120)}
OTHER_BACKENDS = re.compile(r"runtime/backend/_|ascend|gluon")

INTEGER_ARRAY = re.compile(r"seqlens|ind(ex|ices)|idx|offsets|target|label|ids|^y_ptr$", re.IGNORECASE)
REAL = re.compile(r"eps|^(\w*scale|alpha|beta\d?|softcap|p|lr|temperature|\w*smoothing)$", re.IGNORECASE)
ACCESSES = ("load", "store", "make_block_ptr", "make_tensor_descriptor", "atomic_add", "atomic_max", "atomic_min")


def checked_kernels(command: Command, package: str) -> list[dict[str, Any]]:
    found = importlib.util.find_spec(package)
    assert found
    assert found.origin
    root = Path(found.origin).parent
    files = [path for path in sorted(root.rglob("*.py")) if not OTHER_BACKENDS.search(str(path.relative_to(root)))]
    report = json.loads(command("check", "--json", "--target", "cpu", *files).stdout)
    assert report["errors"] == []
    return list(report["kernels"])


def base_name(address: ast.expr) -> str | None:
    while isinstance(address, ast.BinOp | ast.Subscript):
        address = address.left if isinstance(address, ast.BinOp) else address.value
    return address.id if isinstance(address, ast.Name) else None


def pointer_names(kernel: ast.FunctionDef) -> set[str | None]:
    nodes = list(ast.walk(kernel))
    names = {
        base_name(node.args[0] if node.args else node.keywords[0].value)
        for node in nodes
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in ACCESSES
    } - {None}
    assignments = [node for node in nodes if isinstance(node, ast.Assign)]
    for _ in range(3):
        names |= {base_name(node.value) for node in assignments if base_name(node.targets[0]) in names} - {None}
    return names


def guessed_signature(kernel: ast.FunctionDef) -> str:
    """Types that follow from how each parameter is used and named. A wrong guess only makes a kernel fail."""
    pointers = pointer_names(kernel)
    tests = [node.test for node in ast.walk(kernel) if isinstance(node, ast.If | ast.IfExp)]
    flags = {node.id for test in tests for node in getattr(test, "values", [test]) if isinstance(node, ast.Name)}

    def item(parameter: ast.arg) -> str:
        name = parameter.arg
        if parameter.annotation and "constexpr" in ast.unparse(parameter.annotation):
            return (
                "False"
                if name in flags
                else "fp32"
                if "dtype" in name.lower()
                else "1.0"
                if REAL.search(name)
                else "16"
            )
        if name in pointers or name.lower().endswith("ptr"):
            return "*i32" if INTEGER_ARRAY.search(name) else "*fp32"
        return "fp32" if REAL.search(name) else "i32"

    return ", ".join(map(item, kernel.args.args))


def compile_kernel(command: Command, kernel: dict[str, Any]) -> str:
    """Writes kernel.s, or returns why not."""
    functions = (node for node in ast.walk(ast.parse(Path(kernel["file"]).read_bytes())))
    function = next(node for node in functions if isinstance(node, ast.FunctionDef) and node.lineno == kernel["line"])
    words = ["--kernel-name", kernel["name"], "--signature", guessed_signature(function) or " ", "--grid", "1"]
    done = command(kernel["file"], *words, "--target", "cpu", "--verify-ir", "-o", "kernel.s")
    assert done.returncode in (0, 1), (kernel, done.stderr)
    return done.stderr if done.returncode else ""


@pytest.mark.parametrize("package", PACKAGES)
def test_most_kernels_are_accepted(command: Command, package: str) -> None:
    kernels = checked_kernels(command, package)
    refused = [(kernel["name"], why) for kernel in kernels if (why := kernel["reason"] or kernel["note"])]
    assert len(kernels) >= PACKAGES[package][0]
    assert len(refused) <= 0.05 * len(kernels), refused


@pytest.mark.parametrize("package", PACKAGES)
def test_kernels_compile_to_machine_code(command: Command, tmp_path: Path, package: str) -> None:
    accepted = [kernel for kernel in checked_kernels(command, package) if kernel["ok"]]
    compiled, errors = 0, []
    for kernel in [kernel for start in range(3) for kernel in accepted[start::3]]:
        if error := compile_kernel(command, kernel):
            errors.append(error)
            continue
        assert ".text" in (tmp_path / "kernel.s").read_text()
        compiled += 1
        if compiled == PACKAGES[package][1]:
            break
    assert compiled == PACKAGES[package][1], errors


def test_flag_gems_launchers_take_its_configs(tmp_path: Path) -> None:
    found = importlib.util.find_spec("flag_gems")
    assert found
    assert found.origin
    (tmp_path / "user.tile").write_text("from flag_gems.ops.mv import mv\nfrom flag_gems.ops.softmax import softmax")
    x = np.random.default_rng(0).random((5, 70), np.float32)
    ops = tilec.load(tmp_path / "user.tile", device="cpu", include=Path(found.origin).parents[1])
    np.testing.assert_allclose(ops.mv(x, x[0]), x @ x[0], 1e-5)
    np.testing.assert_allclose(ops.softmax(x, 1), np.exp(x) / np.exp(x).sum(1, keepdims=True), 1e-5)
