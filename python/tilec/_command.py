"""The `tilec` command, which a wheel holds inside the package and any other installation beside it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

from ._native import Error

_PACKAGE = Path(__file__).resolve().parent
_PROGRAM = (_PACKAGE if (_PACKAGE / "bin").is_dir() else _PACKAGE.parents[1]) / "bin" / "tilec"


def run(*words: str | Path) -> Any:
    """What the command reports."""
    done = subprocess.run([_PROGRAM, *words, "--json"], capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise Error(done.stderr.strip().removeprefix("tilec: error: ") or f"tilec ended with status {done.returncode}")
    return json.loads(done.stdout)


def main() -> NoReturn:
    """The script that pip installs."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which the command would inherit
    os.execv(_PROGRAM, ["tilec", *sys.argv[1:]])
