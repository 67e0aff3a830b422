"""Options and fixtures for every pytest file. ./dev test puts the product and the software devices within reach."""

import os
import subprocess
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import tilec

DEFAULT_DEVICES = "interp,cpu,vulkan,level-zero"
# These take from seconds to a quarter of a minute to compile one kernel with matrix products.
SOFTWARE_DRIVERS = ("vulkan", "level-zero")

type Command = Callable[..., subprocess.CompletedProcess[str]]
type LoadSource = Callable[..., tilec.Module]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--devices", default=DEFAULT_DEVICES, help="the devices that tests run on")
    parser.addoption("--long", action="store_true", help="also run the tests that are marked long")
    parser.addoption("--sanitized", action="store_true", help="the build has sanitizers: leave out tests marked wide")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marked = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    has_own = any(
        "device" in (names.replace(" ", "").split(",") if isinstance(names, str) else names) for names in marked
    )
    if "device" in metafunc.fixturenames and not has_own:
        metafunc.parametrize("device", metafunc.config.getoption("--devices").split(","))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    def has_mark(item: pytest.Item, name: str) -> bool:
        """A mark with `on=devices` holds only on those."""
        params = item.callspec.params if hasattr(item, "callspec") else {}
        device = params.get("device", params.get("where"))
        return any("on" not in mark.kwargs or device in mark.kwargs["on"] for mark in item.iter_markers(name))

    def is_wanted(item: pytest.Item) -> bool:
        if has_mark(item, "costly") and config.getoption("--devices") == DEFAULT_DEVICES:
            return False
        if has_mark(item, "long") and not config.getoption("--long"):
            return False
        return not (has_mark(item, "wide") and config.getoption("--sanitized"))

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(autouse=True)
def _no_code_cache(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TILEC_CACHE", "")


@pytest.fixture(autouse=True)
def _assemble_only_to_run(monkeypatch: pytest.MonkeyPatch, pytestconfig: pytest.Config) -> None:
    if "cuda" not in [device.partition(":")[0] for device in pytestconfig.getoption("--devices").split(",")]:
        monkeypatch.setenv("TILEC_PTXAS", "")


@pytest.fixture
def load_source(tmp_path: Path) -> LoadSource:
    """Writes the text to source.tile and loads it, with the IR checked after each pass."""

    def load(text: str, device: str | None = "interp", **options: Any) -> tilec.Module:
        path = tmp_path / "source.tile"
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return tilec.load(path, device=device, **{"verify_ir": True, **options})

    return load


def native_environment() -> dict[str, str]:
    """For programs other than Python, which bring their own sanitizer and are checked for leaks."""
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    environment["ASAN_OPTIONS"] = environment.get("ASAN_OPTIONS", "") + ":detect_leaks=1"
    return environment


@pytest.fixture
def command(tmp_path: Path) -> Command:
    """Runs tilec in the test's own folder."""

    def run(*words: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            ["tilec", *map(str, words)],
            cwd=tmp_path,
            env=native_environment() | options.pop("env", {}),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
            check=False,
            **options,
        )

    return run
