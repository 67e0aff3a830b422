"""`python -m tilec script.py`: runs a program with every Triton kernel in it compiled by tilec."""

import argparse
import atexit
import importlib.util
import os
import runpy
import sys
from pathlib import Path

from . import _kernels, _profiling, _recording, _triton
from ._native import Error


def _report_launches() -> None:
    print(f"tilec: {_kernels.launches.total()} launches of {len(_kernels.launches)} kernels", file=sys.stderr)
    for name, count in _kernels.launches.most_common():
        print(f"{count:>8}  {name}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m tilec", "%(prog)s [OPTION...] (SCRIPT | -m MODULE) [ARGUMENT...]",
        "Runs a program with every Triton kernel in it compiled by tilec.", allow_abbrev=False,
    )  # fmt: skip
    parser.add_argument("--device", metavar="D", help="launch there, whatever the tensors' device")
    parser.add_argument("--count", action="store_true", help="at the end, print how often each kernel was launched")
    parser.add_argument("--profile", action="store_true", help="at the end, rank the kernels by time and write a trace")
    parser.add_argument("--trace", metavar="FILE", type=Path, help="where --profile writes (default: tilec-trace.json)")
    parser.add_argument("--record", metavar="FILE", type=Path, help="write the launches down, to compile or tune them")
    parser.add_argument("--tuned", metavar="FILE", type=Path, action="append", default=[], help="read winners here")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="and its arguments")
    options = parser.parse_args()
    if not options.program:
        parser.error("name a script, or a module with -m")
    name = options.program[0]
    if not options.is_module and not Path(name).exists():
        parser.error(f"there is no file {name}")
    if options.device:
        os.environ[_triton.DEVICE_VARIABLE] = options.device
    try:
        _kernels.settings.tuned = [path.absolute() for path in options.tuned]
        recorder = _recording.Recorder(options.record) if options.record else None
        _triton.install()
    except Error as error:
        sys.exit(str(error))
    if options.is_module and not importlib.util.find_spec(name.partition(".")[0]):
        parser.error(f"there is no module {name}")
    if options.count:
        atexit.register(_report_launches)
    if options.profile or options.trace:
        profiler = _profiling.Profiler(options.trace or Path("tilec-trace.json"))
        _kernels.settings.timer = profiler.launch
        atexit.register(profiler.finish)
    if recorder:
        _kernels.settings.recorder = recorder.launch
        atexit.register(recorder.finish)
    sys.argv = options.program
    if options.is_module:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(name).resolve().parent)
    runpy.run_path(name, run_name="__main__")


if __name__ == "__main__":
    main()
