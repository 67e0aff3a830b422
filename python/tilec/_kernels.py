"""tilec.jit and tilec.heuristics: `kernel[grid](...)` from Python.

A launch compiles one launcher for each set of constexprs, whose arguments are the grid and the kernel's others. That
launcher then serves every type, alignment and device, as one from tilec.load does.
"""

import collections
import dataclasses
import functools
import inspect
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import Any, overload

from ._handover import Launcher, Program, Unusable, dict_of
from ._native import Device, Error
from ._sources import Source, annotation_name

type Grid = Sequence[int] | Callable[[dict[str, Any]], Sequence[int]]

launches: collections.Counter[str] = collections.Counter()
"""How often each kernel has been launched, by its name."""

HINTS = ("num_warps", "num_stages")
KNOBS = "tilec_knobs"  # the option in which autotune passes a winner's knobs down, as in "warps=8 split=2"
# Constexprs of these types, by name, are equal only if they mean the same. Floats are compared by their repr.
_PLAIN_CONSTANTS = frozenset(("int", "bool", "float", "str", "NoneType", "dtype", "JITFunction"))


@dataclasses.dataclass
class Settings:
    device: Device | None = None  # overrides the tensors' choice
    tuned: Sequence[Path] = ()  # files of winners, in place of those beside the kernels
    recorder: "Callable[[KernelInterface[Any], Grid], Callable[..., Any]] | None" = None  # stands in for a launch
    timer: Callable[..., None] | None = None  # makes a launch, given the kernel's name, its launcher and the arguments


settings = Settings()


@dataclasses.dataclass(frozen=True)
class KernelParam:
    num: int
    name: str
    is_constexpr: bool
    has_default: bool
    default: Any


class KernelInterface[T]:
    """A jit function, or a wrapper of one."""

    fn: Any
    arg_names: list[str]

    def run(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __getitem__(self, grid: Grid) -> Callable[..., Any]:
        if settings.recorder:
            return settings.recorder(self, grid)
        return functools.partial(self.run, grid=grid, warmup=False)

    def warmup(self, *args: Any, grid: Grid, **kwargs: Any) -> Any:
        """Launches nothing. The first launch compiles."""
        return self.run(*args, grid=grid, warmup=True, **kwargs)


class CompiledKernel:
    """What a launch or a warm-up returns. Programs size their grids by its figures, which are nominal."""

    __slots__ = ("_kernel", "_options")
    n_regs, n_spills, n_max_threads = 32, 0, 1024
    asm: Mapping[str, str] = MappingProxyType({})

    def __init__(self, kernel: "JITFunction[Any]", options: Mapping[str, Any]) -> None:
        self._kernel, self._options = kernel, options

    @property
    def name(self) -> str:
        return self._kernel.__name__

    @property
    def metadata(self) -> SimpleNamespace:
        hints = {name: self._options.get(name, usual) for name, usual in (("num_warps", 4), ("num_stages", 3))}
        return SimpleNamespace(name=self.name, shared=1024, num_ctas=1, **hints)

    def _init_handles(self) -> None:
        """Triton loads the code here."""

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        """The arguments are by position. Constants that were given by name stay, unless they are given again."""

        def launch(*args: Any, stream: object = None) -> None:
            given = self._kernel.arg_names[: len(args)]
            self._kernel.run(
                *args, grid=grid, **{name: self._options[name] for name in self._options if name not in given}
            )

        return launch


def grid_sizes(grid: Grid, named: dict[str, Any]) -> tuple[int, ...]:
    sizes = grid(named) if callable(grid) else grid
    try:
        if 1 <= len(sizes) <= 3:
            return (*map(operator.index, sizes), 1, 1)[:3]
    except TypeError:
        pass
    raise TypeError(f"a grid is a tuple of one to three integers, not {sizes!r}")


class JITFunction[T](KernelInterface[T]):
    def __init__(self, fn: Callable[..., Any], debug: bool | None = None, **options: Any) -> None:
        """The other options steer Triton's own specialisation, which never changes a result."""
        self.debug = debug or os.environ.get("TRITON_DEBUG", "").lower() in ("1", "true", "on", "yes")
        self.fn, self.source = fn, Source(fn)
        self.__name__, self.__qualname__ = fn.__name__, fn.__qualname__
        self.__module__, self.__doc__ = fn.__module__, fn.__doc__
        self.signature = inspect.signature(fn)
        self.params = [
            KernelParam(number, one.name, annotation_name(one.annotation) == "constexpr", one.default is not one.empty,
                        one.default)
            for number, one in enumerate(self.signature.parameters.values())
        ]  # fmt: skip
        self.arg_names = [one.name for one in self.params]
        self.constexprs = [one.num for one in self.params if one.is_constexpr]
        self.defaults = {one.name: one.default for one in self.params if one.has_default}
        self._run_time_names = frozenset(one.name for one in self.params if not one.is_constexpr)
        # By the form of a call: its names, then the types of its values.
        self._forms: dict[object, _Form] = {}
        self._launchers: dict[object, Launcher] = {}

    @property
    def src(self) -> str:
        return self.source.original

    def __repr__(self) -> str:
        return f"<tilec.JITFunction {self.__module__}.{self.__qualname__}>"

    def __deepcopy__(self, memo: object) -> "JITFunction[T]":
        """As a function is, it is shared by the copies of a model."""
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise Error(f"{self.__name__} is a kernel; launch it with {self.__name__}[grid](...), or call it from another")

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments by name, with the defaults."""
        return {**self.defaults, **dict(zip(self.arg_names, args, strict=False)), **kwargs}

    def check(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Names that are no parameters are left to the front end, which knows the options of a launch."""
        try:
            self.signature.bind(*args, **{name: kwargs[name] for name in kwargs if name in self.arg_names})
        except TypeError as error:
            raise TypeError(f"{self.__name__}: {error}") from None

    def write_arguments(self, program: Program, named: Mapping[str, Any]) -> dict[str, str]:
        texts = {"debug": "True"} if self.debug and "debug" not in self.arg_names else {}
        for name, value in named.items():
            try:
                texts[name] = program.argument(value) if name in self._run_time_names else program.constant(value)
            except Unusable as error:
                raise TypeError(f"{self.__name__} cannot take '{name}': {error}") from None
        return texts

    def files_of_winners(self) -> Sequence[Path]:
        return settings.tuned or [
            path for path in [Path(self.source.path).with_suffix(".tuned.json")] if path.is_file()
        ]

    def _prepare(self, sizes: tuple[int, ...], named: dict[str, Any]) -> tuple[Launcher, list[object]]:
        """The slow way to the launcher and its arguments, which serves any values."""
        program, knobs = Program(), named.pop(KNOBS, "")
        kernel, grid = program.constant(self), ", ".join(map(program.parameter, sizes))
        body = f"{kernel}[{grid}](**{dict_of(self.write_arguments(program, named))})"
        key = (body, tuple(source.function for source, _ in program.functions), knobs, settings.device)
        passed, launcher = program.passed, self._launchers.get(key)
        if launcher is None or launcher.program.is_stale():
            launcher = self._launchers[key] = Launcher(program, body, settings.device, self.files_of_winners(), knobs)
        return launcher, passed

    def run(self, *args: Any, grid: Grid, warmup: bool = False, **kwargs: Any) -> CompiledKernel:
        values = (*args, *kwargs.values())
        shape = (*kwargs, *map(type, values), settings.device)
        form = self._forms.get(shape)
        if form is None:
            self.check(args, kwargs)
            form = self._forms[shape] = _Form([*self.arg_names[: len(args)], *kwargs], values, self._run_time_names)
        # Programs keep what is returned, so it holds no tensors.
        options = kwargs
        if not self._run_time_names.isdisjoint(kwargs):
            options = {name: value for name, value in kwargs.items() if not hasattr(value, "__dlpack__")}
        if warmup:
            return CompiledKernel(self, options)
        sizes = grid_sizes(grid, self.bind(args, kwargs) if callable(grid) else kwargs)
        launcher = form.launchers.get(form.constants(values))
        passed: Sequence[object] = (*sizes, *form.passed(values))
        if launcher is None or launcher.program.is_stale():
            launcher, passed = self._prepare(sizes, dict(zip(form.names, values, strict=True)))
            form.keep(launcher, values, passed[len(sizes) :])
        timer = settings.timer
        try:
            try:
                timer(self.__name__, launcher, passed) if timer else launcher(*passed)
            except OverflowError:  # an unsigned integer, which is handed over as text
                launcher, passed = self._prepare(sizes, dict(zip(form.names, values, strict=True)))
                timer(self.__name__, launcher, passed) if timer else launcher(*passed)
        except Error as error:
            raise launcher.program.locate(error) from None
        launches[self.__name__] += 1
        return CompiledKernel(self, options)


def _picker(places: list[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


class _Form:
    """The quick way to a launcher, for calls with the same names and types: by the values of their constants."""

    def __init__(self, names: list[str], values: tuple[Any, ...], run_time_names: frozenset[str]) -> None:
        self.names = names
        self.launchers: dict[tuple[Any, ...], Launcher] = {}
        passed = [
            place
            for place, value in enumerate(values)
            if names[place] in run_time_names and (isinstance(value, int | float) or hasattr(value, "__dlpack__"))
        ]
        others = [place for place in range(len(values)) if place not in passed]
        self.is_plain = all(type(values[place]).__name__ in _PLAIN_CONSTANTS for place in others)
        others = others if self.is_plain else []
        floats = [place for place in others if isinstance(values[place], float)]
        pick = _picker([place for place in others if place not in floats])
        self.passed, self.constants = _picker(passed), pick
        if floats:
            self.constants = lambda values: (*pick(values), *[repr(values[place]) for place in floats])

    def keep(self, launcher: Launcher, values: tuple[Any, ...], passed: Sequence[object]) -> None:
        """Unless the quick way would pass it other arguments than the slow one has, or mistake a constant."""
        if self.is_plain and list(map(id, passed)) == list(map(id, self.passed(values))):
            self.launchers[self.constants(values)] = launcher


class Heuristics(KernelInterface[Any]):
    def __init__(self, fn: Any, arg_names: list[str], values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> None:
        self.fn, self.arg_names, self.values = fn, arg_names, values
        self._kernel = kernel_beneath(fn)

    def decide(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        named = self._kernel.bind(args, kwargs)
        for name, rule in self.values.items():
            named[name] = rule(named)
        return {name: named[name] for name in self.values}

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn.run(*args, **(kwargs | self.decide(args, kwargs)))


def kernel_beneath(wrapper: Any) -> JITFunction[Any]:
    kernel = wrapper
    while not isinstance(kernel, JITFunction):
        if not hasattr(kernel, "fn"):
            raise TypeError(f"{wrapper!r} is no kernel of tilec's; put @tilec.jit below this decorator")
        kernel = kernel.fn
    return kernel


@overload
def jit(fn: Callable[..., Any], **options: Any) -> JITFunction[Any]: ...
@overload
def jit(fn: None = None, **options: Any) -> Callable[[Callable[..., Any]], JITFunction[Any]]: ...
def jit(fn: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Makes a kernel of a function in Triton's language. Launch it with `kernel[grid](...)`."""
    return functools.partial(JITFunction, **options) if fn is None else JITFunction(fn, **options)


def heuristics(values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> Callable[[Any], Heuristics]:
    """Sets arguments at each launch, from functions of the other arguments."""
    return lambda fn: Heuristics(fn, kernel_beneath(fn).arg_names, values)


def cdiv(x: Any, y: Any) -> Any:
    return (x + y - 1) // y


def next_power_of_2(n: Any) -> int:
    """At least 1, as in a compiled launcher."""
    return 1 << (max(int(n), 1) - 1).bit_length()
