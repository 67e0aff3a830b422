"""The bundle of every release must still open and run."""

from pathlib import Path

import numpy as np
import pytest

import tilec
from tests.conftest import Command
from tests.end_to_end.cuda_test import driver_log  # noqa: F401

RELEASES = sorted(Path(__file__).with_name("releases").glob("*.tilebin"))
EACH_RELEASE = pytest.mark.parametrize("bundle", RELEASES, ids=lambda path: path.stem)


def test_this_version_has_one(command: Command) -> None:
    assert command("--version").stdout.split()[1] in [path.stem for path in RELEASES]


@EACH_RELEASE
@pytest.mark.parametrize("device", ["cpu", "vulkan", pytest.param("level-zero", marks=pytest.mark.long)])
def test_it_runs(bundle: Path, device: str) -> None:
    total = tilec.load(bundle, device=device).total
    x = np.arange(900, dtype=np.float32).reshape(3, 300)
    for options, factor in [({}, 0.5), ({"scale": 2.0, "sign": "minus"}, -2)]:
        result, count = total(x, **options)
        assert (result[0], count) == (x.sum() * factor, 900)
    with pytest.raises(Exception, match="1 row is too few"):
        total(x[:1])


@EACH_RELEASE
def test_it_loads_on_cuda(bundle: Path, command: Command, driver_log: Path) -> None:  # noqa: F811
    done = command("run", bundle, "total", "x=ones:fp32:3x300", "--device", "cuda")
    assert done.returncode == 0, done.stderr
    assert driver_log.read_text().count("launch") == 2
