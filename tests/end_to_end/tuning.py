"""What the tests of tuning share."""

import json
from pathlib import Path
from typing import Any

from tests.conftest import Command

CANDIDATES = Path(__file__).with_name("candidates.tile")


def tune(command: Command, words: str) -> Any:
    done = command("tune", *words.split(), "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def configs(report: Any) -> list[Any]:
    return [each["config"] for each in report["candidates"]]


def stored(path: Path) -> Any:
    contents = json.loads(path.read_text())
    assert contents["version"] == 1
    return contents["winners"]


def store(path: Path, winners: list[Any]) -> None:
    path.write_text(json.dumps({"version": 1, "winners": winners}))
