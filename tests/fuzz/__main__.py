"""Compares devices and -O levels with the tile-level interpreter on random kernels, and shrinks those that differ.

Each kernel runs on cpu at -O3 and on one other device and level, or with --device on one of those that are named.

./dev random --seeds 0:1000 --save failures
./dev random --replay failures/12.tile --device vulkan --level 3
"""

import argparse
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from tests.fuzz.campaign import LEVELS, check_seed, settings_for
from tests.fuzz.runner import REFERENCE, Runner, Setting, difference, kind_of, run_here

PROGRESS_EVERY = 500


def replay(path: Path, settings: list[Setting]) -> bool:
    """In this process, for a debugger's sake."""
    expected = run_here(path, REFERENCE)
    failures = [(setting, difference(expected, run_here(path, setting))) for setting in settings]
    for setting, failure in failures:
        print(f"{setting}: {failure or 'agrees'}")
    return not any(failure for _, failure in failures)


def search(seeds: range, devices: Sequence[str], levels: Sequence[int], folder: Path | None) -> bool:
    kinds: set[str] = set()
    used: Counter[str] = Counter()
    tried = failed = 0
    with closing(Runner()) as runner, suppress(KeyboardInterrupt):
        for seed in seeds:
            if tried and tried % PROGRESS_EVERY == 0:
                print(f"{failed} of {tried} so far", flush=True)
            settings = settings_for(seed, devices, levels)
            failure = check_seed(runner, seed, settings, known=kinds)
            used.update(setting.device for setting in settings)
            tried += 1
            if failure is None:
                continue
            failed += 1
            print(f"seed {seed} {failure.setting}: {failure.message}", flush=True)
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                (folder / f"{seed}.tile").write_text(failure.source)
            if not failure.message.startswith("wrong result"):
                kinds.add(kind_of(failure.message))
    print(*(f"{count:6} on {device}" for device, count in sorted(used.items())), sep="\n")
    print(f"{failed} of {tried} kernels failed")
    return not failed


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", default="0:20000", metavar="FIRST:END")
    parser.add_argument("--device", action="append", default=[], help="may be repeated")
    parser.add_argument("--level", action="append", type=int, choices=LEVELS, help="may be repeated; all by default")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="where failing kernels are written")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="a kernel that was saved")
    parser.add_argument("--knob", action="append", default=[], metavar="NAME=N", help="for --replay; may be repeated")
    options = parser.parse_args()
    levels = options.level or LEVELS
    if options.replay:
        knobs = tuple((name, int(value)) for name, value in (knob.split("=") for knob in options.knob))
        settings = [Setting(device, level, knobs) for device in options.device or ["cpu"] for level in levels]
        return replay(options.replay, settings)
    first, _, end = options.seeds.partition(":")
    return search(range(int(first), int(end or int(first) + 1)), options.device, levels, options.save)


if __name__ == "__main__":
    sys.exit(not main())
