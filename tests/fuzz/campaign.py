"""Checks one seed's kernel against the tile-level interpreter."""

import functools
import json
import random
import subprocess
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tests.conftest import native_environment
from tests.fuzz.generator import generate
from tests.fuzz.program import Program
from tests.fuzz.runner import REFERENCE, Runner, Setting, difference, kind_of
from tests.fuzz.shrink import shrink

LEVELS = range(4)
# The knobs of docs/retiling.md, and values that force them.
REWRITES = {"merge": (2, 4), "split": (2, 3), "slice": (2, 4), "grow": range(2, 10), "chunk": (2,)} | dict.fromkeys(
    ("narrow", "repack", "pack", "stream", "tail", "band", "unroll"), (2,)
)
SLOW_SHARE = 0.02  # of kernels that go to a device whose own compiler takes a second for each
LACKS_FP64 = "it needs fp64 arithmetic, which the device lacks"


@functools.cache
def listing() -> dict[str, Any]:
    listed = subprocess.run(["tilec", "devices", "--json"], capture_output=True, check=True, env=native_environment())
    return json.loads(listed.stdout)


def schedules() -> list[str]:
    """The interpreter on each chip that tilec has, thread by thread and at the mapped level."""
    chips = [target.removeprefix("interp:") for target in listing()["targets"]]
    return [f"interp:{chip}{level}" for chip in chips for level in ("", ":mapped")]


def native_devices(is_cpu: bool) -> list[str]:
    """Each of the machine's devices, on each chip whose code it runs."""
    devices = [each for each in listing()["devices"] if each["target"] != "interp"]
    return [f"{d['device']}:{chip}" for d in devices if (d["target"] == "cpu") == is_cpu for chip in d["chips"]]


def forced(chance: random.Random, device: str, level: int) -> Setting:
    """At the highest level, half of the time each rewrite is left to the cost model, ruled out or forced."""
    if level < max(LEVELS) or chance.random() < 1 / 2:
        return Setting(device, level)
    return Setting(device, level, tuple((name, chance.choice((0, 1, *on, *on))) for name, on in REWRITES.items()))


def settings_for(seed: int, devices: Sequence[str] = (), levels: Sequence[int] = LEVELS) -> list[Setting]:
    """One of the devices at one of the levels. Without devices it is cpu at -O3, and then any other."""
    chance = random.Random(seed)
    if devices:
        return [forced(chance, chance.choice(devices), chance.choice(levels))]
    slow = native_devices(is_cpu=False) if chance.random() < SLOW_SHARE else []
    others = slow or ["interp", *native_devices(is_cpu=True)[1:], *schedules()]
    # Half at the highest level, which has the most to get wrong.
    return [
        Setting("cpu", 3),
        forced(chance, chance.choice(others), max(levels) if chance.random() < 1 / 3 else chance.choice(levels)),
    ]


@dataclass(frozen=True)
class Failure:
    setting: Setting
    message: str
    source: str


def compare(runner: Runner, source: str, setting: Setting) -> str | None:
    expected = runner.run(source, REFERENCE)
    return difference(expected, expected if isinstance(expected, str) else runner.run(source, setting))


def shrunk(runner: Runner, program: Program, setting: Setting, message: str) -> Failure:
    def still_fails(candidate: Program) -> bool:
        return kind_of(compare(runner, candidate.source(), setting) or "") == kind_of(message)

    source = shrink(program, still_fails).source()
    return Failure(setting, compare(runner, source, setting) or message, source)


def check_seed(runner: Runner, seed: int, settings: list[Setting], known: Collection[str] = ()) -> Failure | None:
    """A failure is shrunk unless its kind is known. The interpreter stands in for a device without fp64."""
    program = generate(seed)
    source = program.source()
    expected = runner.run(source, REFERENCE)
    for setting in settings:
        message = difference(expected, expected if isinstance(expected, str) else runner.run(source, setting))
        if message and message.endswith(LACKS_FP64) and "float64" in source:  # rightly, as on dg2
            setting = replace(setting, device="interp")
            message = compare(runner, source, setting)
        if message and kind_of(message) in known:
            return Failure(setting, message, source)
        if message:
            return shrunk(runner, program, setting, message)
    return None
