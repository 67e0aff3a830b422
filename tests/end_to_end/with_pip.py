"""Both ways to install with pip, each into a new virtual environment. They need the package index, and the second
builds the last commit from nothing, so this runs only when it is named."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.end_to_end import ROOT
from tests.end_to_end.liger_test import liger_file
from tests.end_to_end.workloads import assert_close

CALL = "rms_norm_forward X=x.npy W=w.npy eps=1e-6 offset=0.0 casting_mode=llama row_mode=None"

PROGRAM = """
import sys
import numpy as np
import tilec

ops = tilec.load(sys.argv[1], tune=True, device=sys.argv[2], tuned="tuned.json")
np.save("y.npy", ops.rms_norm_forward(np.load("x.npy"), np.load("w.npy"), 1e-6, 0.0, "llama", None)[0])
"""


def run(folder: Path, *words: object, **variables: str) -> str:
    """With nothing of the checkout's within reach but the software devices."""
    kept = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
    environment = kept | {"PATH": f"{folder}/venv/bin:/usr/bin:/bin"} | variables
    return subprocess.check_output(list(map(str, words)), cwd=folder, env=environment, text=True)


@pytest.fixture(scope="module", params=["wheel", "git"])
def folder(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp(request.param)
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    source = f"git+{ROOT.as_uri()}"
    if request.param == "wheel":
        run(folder, "venv/bin/pip", "wheel", "--quiet", ROOT, PATH=os.environ["PATH"])
        (source,) = map(str, folder.glob("tilec-*-cp312-abi3-manylinux_*.whl"))
    run(folder, "venv/bin/pip", "install", "--quiet", source, "numpy", "mypy", PATH=os.environ["PATH"])
    return folder


def test_it_needs_nothing_of_the_build(folder: Path) -> None:
    (package,) = folder.glob("venv/lib/*/site-packages/tilec")
    assert {each.name.partition("-")[0] for each in package.parent.glob("*tile*")} == {"tilec"}
    assert not (package.parent / "python").exists()
    for binary in (package / "bin/tilec", package / "bin/tilec-lite", package / "_native.abi3.so"):
        found = [line.split()[2] for line in run(folder, "ldd", binary).splitlines() if "=>" in line]
        assert all(path.startswith((str(package), "/lib", "/usr/lib")) for path in found), found


def test_type_hints(folder: Path) -> None:
    (folder / "typed.py").write_text("import tilec\nreveal_type(tilec.array(tilec.load('a').f(1)).device.cores)\n")
    assert 'Revealed type is "int"' in run(folder, "mypy", "--strict", "typed.py").replace("builtins.", "")


@pytest.mark.parametrize("device", ["cpu", "level-zero"])
def test_ligers_rms_norm_is_tuned_and_runs(folder: Path, device: str) -> None:
    # A GPU's driver would bring its loader, and the C++ library that it needs.
    (drivers := folder / f"{device}-driver").mkdir()
    for name in ("libze_loader.so.1", "libstdc++.so.6", "libgcc_s.so.1") * (device == "level-zero"):
        shutil.copy(Path(sys.prefix, "lib", name), drivers)
    source, found = liger_file("rms_norm.py"), {"LD_LIBRARY_PATH": str(drivers)}
    random = np.random.default_rng(0)
    x, w = random.standard_normal((6, 200), np.float32), random.standard_normal(200, np.float32)
    np.save(folder / "x.npy", x)
    np.save(folder / "w.npy", w)
    expected = x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-6) * w

    call = [source, *CALL.split(), "--device", device]
    run(folder, "tilec", "tune", *call, "--sweep", "num_warps=2,8", "-o", "tuned.json", **found)
    assert json.loads((folder / "tuned.json").read_text())["winners"][-1]["target"].startswith(device)
    run(folder, "tilec", "run", *call, "--tuned", "tuned.json", "--save", "out", **found)
    assert_close(np.load(folder / "out/result0.npy"), expected, "fp32")
    run(folder, "python", "-c", PROGRAM, source, device, **found)
    assert_close(np.load(folder / "y.npy"), expected, "fp32")
