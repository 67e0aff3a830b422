"""The command as a person meets it: suggestions, colour, progress and listings."""

import contextlib
import json
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.conftest import Command, native_environment
from tests.end_to_end import ADD, SAMPLES


@pytest.fixture(autouse=True)
def _sources(tmp_path: Path) -> None:
    for source in (ADD, SAMPLES):
        shutil.copy(source, tmp_path)


def on_a_terminal(folder: Path, words: str, **variables: str) -> str:
    """What the command writes to standard error."""
    ours, theirs = pty.openpty()
    environment = native_environment() | {"TERM": "xterm", "NO_COLOR": ""} | variables
    shown = b""
    with subprocess.Popen(["tilec", *words.split()], cwd=folder, env=environment, stderr=theirs):
        os.close(theirs)
        with contextlib.suppress(OSError):  # which is how a terminal says that its other end is closed
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    return shown.decode().replace("\r\n", "\n")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("rnu add.tile add", 2, "'rnu' is no command or file (did you mean 'run'?); see tilec --help"),
        ("frobnicate", 2, "'frobnicate' is no command or file; see"),
        ("run add.tile add --devcie=cpu", 2, "there is no option --devcie=cpu (did you mean '--device'?)"),
        ("add.tile --html a", 2, "there is no option --html here, but `tilec profile` has it"),
        ("add.tile --print-after vectorize", 2, "no pass 'vectorize' (did you mean 'vectorise'?)"),
        ("add.tile -t level_zero", 1, "level-zero and interp (did you mean 'level-zero'?)"),
        ("add.tile -t cuda:sm90a", 1, "(did you mean 'sm_90a'?)"),
        ("run add.tile add x=ones:pf32:4 -d cpu", 1, "(did you mean 'fp32'?)"),
        ("run samples.tile affine x=ones:fp32:4 Scale=2 -d cpu", 1, "parameter 'Scale' (did you mean 'scale'?)"),
        ("run samples.tile afine -d cpu", 1, "(did you mean 'affine'?)"),
        ("list add.tile", 2, "add.tile is no .tilebin"),
    ],
)
def test_a_mistyped_name(command: Command, words: str, status: int, message: str) -> None:
    done = command(*words.split())
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr


def test_only_a_terminal_gets_colour(command: Command, tmp_path: Path) -> None:
    (tmp_path / "bad.tile").write_text("def f(:\n")
    plain, coloured = command("bad.tile").stderr, on_a_terminal(tmp_path, "bad.tile")
    assert "\033" not in plain
    assert "\033[1mbad.tile:1:6: \033[1;31merror: \033[0m" in coloured
    assert re.sub("\033\\[[0-9;]*[mK]|\r", "", coloured) == plain
    assert on_a_terminal(tmp_path, "bad.tile", NO_COLOR="1").endswith(plain)
    assert on_a_terminal(tmp_path, "bad.tile", TERM="dumb") == plain


@pytest.mark.wide
def test_a_long_build_shows_progress_and_erases_it(tmp_path: Path) -> None:
    slow = tmp_path / "ptxas"
    slow.write_text('#!/bin/sh\ntest -e started || { touch started; sleep 0.4; }\nexec ptxas "$@"\n')
    slow.chmod(0o755)
    shown = on_a_terminal(tmp_path, "add.tile -t cuda:sm_80 -j 1", TILEC_PTXAS=str(slow))
    assert re.fullmatch("(\r\\[#* *\\] compiling variant \\d+ of \\d+\033\\[K)+\r\033\\[K", shown), shown


def test_listing_a_bundle(command: Command) -> None:
    built = json.loads(command("samples.tile", "--target", "interp", "--json").stdout)
    report = json.loads(command("list", "samples.tilebin", "--json").stdout)
    assert [entry["name"] for entry in report["entries"]] == built["entries"]
    assert [(each["target"], len(each["variants"]) > 1) for each in report["targets"]] == [(*built["targets"], True)]
    assert (report["tuned"], report["keeps_candidates"]) == (False, False)
    assert re.fullmatch(
        r"""entries:
  affine\(x, bias=None, scale=1.0, sign="plus"\)
  block_size\(x\)
variants:
  interp:generic:tile +\d+ of affine_kernel, \d+ of block_size_kernel
it holds no winners of tuning
""",
        command("list", "samples.tilebin").stdout,
    )
    assert "(did you mean 'affine'?)" in command("run", "samples.tilebin", "afine", "-d", "interp").stderr


@pytest.mark.parametrize(
    ("words", "lines"), [("run --time", 1), ("verify", 1), pytest.param("profile", 0, marks=pytest.mark.long)]
)
def test_what_a_kernel_prints_stays_out_of_json_and_of_timed_calls(
    command: Command, tmp_path: Path, words: str, lines: int
) -> None:
    (tmp_path / "loud.tile").write_text("@triton.jit\ndef loud(n):\n    tl.device_print('n', n)\n")
    done = command(*words.split(), "loud.tile", "loud", "n=7", "--grid", 1, "--device", "cpu", "--json")
    assert json.loads(done.stdout)
    assert done.stderr == "pid (0, 0, 0) n: 7\n" * lines
