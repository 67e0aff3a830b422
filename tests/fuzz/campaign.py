"""Checks one seed's kernel against the tile-level interpreter."""

import random
from collections.abc import Collection
from dataclasses import dataclass

from tests.fuzz.generator import generate
from tests.fuzz.program import Program
from tests.fuzz.runner import REFERENCE, Runner, Setting, difference, kind_of
from tests.fuzz.shrink import shrink

CHIPS = (
    "async",
    "vulkan:matrix16",
    "vulkan:matrix8",
    "vulkan:generic",
    "level-zero:generic",
    "cpu:x86-64-v4",
    "cpu:x86-64-v3",
    "cpu:x86-64-v2",
)
SCHEDULES = tuple(f"interp:{chip}{level}" for chip in CHIPS for level in ("", ":mapped"))
DEVICES = ("cpu", "vulkan", "level-zero", "interp", *SCHEDULES)
LEVELS = range(4)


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


def check_seed(
    runner: Runner, seed: int, settings: list[Setting], each: int, known: Collection[str] = ()
) -> Failure | None:
    """Tries `each` of the settings. A failure is shrunk unless its kind is known."""
    program = generate(seed)
    source = program.source()
    expected = runner.run(source, REFERENCE)
    for setting in random.Random(seed).sample(settings, min(each, len(settings))):
        message = difference(expected, expected if isinstance(expected, str) else runner.run(source, setting))
        if message and kind_of(message) in known:
            return Failure(setting, message, source)
        if message:
            return shrunk(runner, program, setting, message)
    return None
