"""tilec.load, and the functions of a loaded file."""

import dataclasses
import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from . import _command, _native, _tuning, _values
from ._native import Device, Error

type AnyPath = str | os.PathLike[str]
type Grid = int | str | tuple[int | str, ...] | list[int | str]

_GRIDS_KEPT = 256


@dataclasses.dataclass(frozen=True)
class _Function:
    """Which function of which file, and how to compile it."""

    options: Mapping[str, Any]  # for _native.bind
    device: Device | None
    tune: bool
    name: str = ""
    grid: str | None = None
    warps: int = 0
    stages: int = 0


class Launcher(_native.Launcher):
    """A function of a loaded file. Call a launcher; give a kernel its grid first, as in `kernel[grid](...)`."""

    def __init__(self, function: _Function) -> None:
        super().__init__(_values.device("cpu"), function.device)
        self._function = function
        self._variation = functools.lru_cache(_GRIDS_KEPT)(functools.partial(_vary, function))

    def _bind(self, device: Device) -> object:
        function = self._function
        return _native.bind(
            device, name=function.name, grid=function.grid, warps=function.warps, stages=function.stages,
            **function.options,
        )  # fmt: skip

    def tune(self, /, *arguments: Any, **named: Any) -> None:
        """Tunes the kernels of this call that have no stored winner, in another process, and stores the winners."""
        function = self._function
        with tempfile.TemporaryDirectory(prefix="tilec-") as folder:
            where = (os.fsencode(Path(folder, "call")), "call", _tuning.MOST_FLOAT_BYTES)
            device, words = _tuning.words_of(self._save(where, *arguments, **named))
            calls = Path(folder, "calls")
            calls.write_text(" ".join([function.name, *words]), encoding="utf-8")
            given = {"grid": function.grid, "num-warps": function.warps, "num-stages": function.stages}
            flags = [f"--{name}={value}" for name, value in given.items() if value]
            report = _command.run(
                "tune", *_flags(function.options), *flags, "--missing", f"--calls={calls}", f"-d{device}"
            )
        if report["results"]:
            self._forget()

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        """Each axis is a number, or an expression over the kernel's arguments such as "cdiv(n, BLOCK)"."""
        axes = grid if isinstance(grid, tuple | list) else (grid,)
        if any(callable(axis) for axis in axes):
            raise Error("a grid here is numbers, or expressions as strings; a launcher's grid may be a function")
        text = ", ".join(map(str, axes))

        def launch(*arguments: Any, num_warps: int = 0, num_stages: int = 0, **named: Any) -> None:
            self._variation(text, num_warps, num_stages)(*arguments, **named)

        return launch

    def __repr__(self) -> str:
        return f"<tilec.Launcher {self._function.name}>"


class _TuningLauncher(Launcher):
    """Tunes before the first call with each combination of shapes, types and scalars."""

    def __init__(self, function: _Function) -> None:
        super().__init__(function)
        self._seen: set[object] = set()

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        key = (tuple(map(_outline, arguments)), tuple((name, _outline(value)) for name, value in named.items()))
        if key not in self._seen:
            self.tune(*arguments, **named)
            self._seen.add(key)
        return super().__call__(*arguments, **named)


def _outline(value: Any) -> object:
    """What of an argument can be part of a tuning key."""
    if hasattr(value, "__dlpack__"):
        return tuple(value.shape), value.dtype, getattr(value, "device", None)
    return float if isinstance(value, float) else str(value)


def _launcher(function: _Function) -> Launcher:
    return (_TuningLauncher if function.tune else Launcher)(function)


def _vary(function: _Function, grid: str, warps: int, stages: int) -> Launcher:
    return _launcher(dataclasses.replace(function, grid=grid, warps=warps, stages=stages))


class Module:
    """A loaded file, whose launchers and kernels are its attributes."""

    def __init__(self, template: _Function) -> None:
        self.__template = template

    def __getattr__(self, name: str) -> Launcher:
        if name.startswith(("__", "_Module__", "_repr_", "_ipython_")):
            raise AttributeError(name)
        launcher = _launcher(dataclasses.replace(self.__template, name=name))
        setattr(self, name, launcher)
        return launcher

    def __repr__(self) -> str:
        return f"<tilec.Module {os.fsdecode(self.__template.options['path'])}>"


def _pack(strings: Iterable[AnyPath]) -> bytes:
    encoded = [os.fsencode(string) for string in strings]
    if any(b"\0" in string for string in encoded):
        raise Error("a path, a name or a value holds a zero character")
    return b"".join(string + b"\0" for string in encoded)


def _pack_paths(paths: AnyPath | Iterable[AnyPath]) -> bytes:
    return _pack(Path(path).absolute() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths))


def _pack_settings(settings: Mapping[str, object] | None) -> bytes:
    return _pack(text for name, value in (settings or {}).items() for text in (name, str(value)))


def _flags(options: Mapping[str, Any]) -> list[str]:
    """What load packed, as the command takes it. Winners go to the last of the files that they are read from."""

    def unpack(name: str) -> list[str]:
        return [os.fsdecode(string) for string in options[name].split(b"\0")[:-1]]

    flags = [os.fsdecode(options["path"]), f"-O{options['level']}", *["--verify-ir"] * options["verify"]]
    for option, flag in (("defines", "define"), ("env", "env"), ("knobs", "knob")):
        flags += [f"--{flag}={name}={value}" for name, value in itertools.batched(unpack(option), 2)]
    flags += [f"--{flag}={path}" for flag in ("include", "tuned") for path in unpack(flag)]
    return flags + [f"--output={path}" for path in unpack("tuned")[-1:]]


def load(
    path: AnyPath,
    tune: bool = False,
    *,
    device: str | Device | None = None,
    level: int = 3,
    include: AnyPath | Iterable[AnyPath] = (),
    defines: Mapping[str, object] | None = None,
    env: Mapping[str, str] | None = None,
    tuned: AnyPath | Iterable[AnyPath] = (),
    knobs: Mapping[str, int] | None = None,
    verify_ir: bool = False,
) -> Module:
    """Loads a source or a .tilebin. From a source, each call compiles what it needs, with a cache on disk.

    With `tune`, a call first tunes its kernels that have no stored winner, and stores the winners. Without `device`,
    the tensors choose it. The other options are the command's -O, -I, -D, --env, --tuned, --knob and --verify-ir.
    """
    path = Path(path).absolute()
    if not path.is_file():
        raise Error(f"cannot read {path}: there is no such file")
    if level not in range(4):
        raise Error(f"the level is 0, 1, 2 or 3, not {level!r}")
    options = {
        "path": os.fsencode(path),
        "level": level,
        "verify": verify_ir,
        "include": _pack_paths(include),
        "defines": _pack_settings(defines),
        "env": _pack_settings(env),
        "tuned": _pack_paths(tuned),
        "knobs": _pack_settings(knobs),
    }
    return Module(_Function(options, None if device is None else _values.device(device), tune))
