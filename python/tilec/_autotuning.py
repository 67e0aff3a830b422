"""tilec.autotune. Nothing is timed: for each new key the planner picks a stored winner, or else by its cost model."""

import contextlib
import copy
import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from . import _native
from ._handover import Launcher, Program, dict_of, is_dtype, tuple_of
from ._kernels import HINTS, KNOBS, Heuristics, KernelInterface, grid_sizes, kernel_beneath, settings
from ._native import Array, Error
from ._values import dtype

_NO_ARGUMENTS = ("grid", "warmup")


@dataclasses.dataclass
class Config:
    kwargs: dict[str, Any]
    num_warps: int = 4
    num_stages: int = 3
    num_ctas: int = 1
    maxnreg: int | None = None
    pre_hook: Callable[[dict[str, Any]], object] | None = None
    ir_override: str | None = None

    def all_kwargs(self) -> dict[str, Any]:
        return {**self.kwargs, "num_warps": self.num_warps, "num_stages": self.num_stages}

    def __hash__(self) -> int:
        return hash((*self.kwargs, self.num_warps, self.num_stages))

    def __str__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())


def _as_config(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    hints = {name: config[name] for name in HINTS if name in config}
    return Config(**config) if "kwargs" in config else Config({k: config[k] for k in config if k not in HINTS}, **hints)


def _as_in_label(value: Any) -> Any:
    value = value.value if type(value).__name__ == "constexpr" else value
    if isinstance(value, tuple | list):
        return [_as_in_label(item) for item in value]
    return dtype(value) if is_dtype(value) else value


def _values_of(config: Any) -> dict[str, Any]:
    return {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}


def _no_hook(*args: Any, **kwargs: Any) -> None:
    pass


def _descriptors_in(value: Any) -> list[Any]:
    if isinstance(value, tuple | list):
        return [found for item in value for found in _descriptors_in(item)]
    return [value] if type(value).__name__ == "TensorDescriptor" else []


@contextlib.contextmanager
def _blocks_shaped_by(config: Config, named: dict[str, Any]) -> Iterator[list[Any]]:
    """Gives the block shapes that the config's hook sets in the descriptors, which get their own back afterwards."""
    descriptors = _descriptors_in(list(named.values()))
    shapes = [copy.copy(one.block_shape) for one in descriptors]
    try:
        if descriptors and config.pre_hook:
            config.pre_hook(named | _values_of(config))
        yield [one.block_shape for one in descriptors]
    finally:
        for one, shape in zip(descriptors, shapes, strict=True):
            one.block_shape = shape


class Autotuner(KernelInterface[Any]):
    """It takes Triton's parameters. Those that guard buffers while Triton times a kernel are kept, and not needed."""

    def __init__(
        self, fn: Any, arg_names: list[str], configs: Iterable[Any], key: Iterable[str],
        reset_to_zero: Iterable[str] | None = None, restore_value: Iterable[str] | None = None,
        pre_hook: Any = None, post_hook: Any = None, prune_configs_by: Mapping[str, Any] | None = None,
        warmup: Any = None, rep: Any = None, use_cuda_graph: bool = False, do_bench: Any = None,
        cache_results: bool = False,
    ) -> None:  # fmt: skip
        self.fn, self.arg_names, self.keys = fn, arg_names, list(key)
        self._kernel = kernel_beneath(fn)
        self.base_fn = self._kernel.fn
        self.configs = [_as_config(config) for config in configs] or [Config({})]
        self.cache: dict[tuple[Any, ...], Config] = {}
        self._knobs: dict[tuple[Any, ...], str] = {}
        self._favourites: dict[tuple[Any, ...], Config] = {}
        self.best_config: Config | None = None
        self.nargs: dict[str, Any] | None = None
        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        self.pre_hook, self.user_defined_pre_hook = pre_hook or _no_hook, pre_hook is not None
        self.post_hook, self.user_defined_post_hook = post_hook or _no_hook, post_hook is not None
        self.cache_results = cache_results
        pruning = prune_configs_by or {}
        self.early_config_prune, self.perf_model = pruning.get("early_config_prune"), pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k", 1.0)

    def prune_configs(self, kwargs: dict[str, Any]) -> list[Config]:
        if not self.early_config_prune:
            return self.configs
        configs = list(self.early_config_prune(self.configs, self.nargs, **kwargs))
        if not configs:
            raise Error(f"early_config_prune leaves {self._kernel.__name__} no config")
        return configs

    def _key_of(self, named: dict[str, Any]) -> tuple[Any, ...]:
        return (
            *[named[name] for name in self.keys if name in named],
            *[str(value.dtype) for value in named.values() if hasattr(value, "dtype")],
            *[value.device for value in named.values() if type(value) is Array],
        )

    def _bench(self, *args: Any, config: Config, **kwargs: Any) -> list[float]:
        """For a subclass that takes the config with the least of Triton's three timings. These are only ranks."""
        key = self._key_of(dict(zip(self.arg_names, args, strict=False), **kwargs))
        if key not in self._favourites:
            self._favourites[key] = self._choose(self.prune_configs(kwargs), args, kwargs)[0]
        return [1.0 if config.kwargs == self._favourites[key].kwargs else 2.0] * 3

    def run(self, *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(self.arg_names, args, strict=False), **kwargs)
        key = self._key_of(named)
        config = self.cache.get(key)
        if config is None:
            if kwargs.get("warmup"):
                return self.fn.run(*args, **(kwargs | _values_of(self.configs[0])))
            self.nargs = dict(zip(self.arg_names, args, strict=False))
            config, self._knobs[key] = self._choose(self.prune_configs(kwargs), args, kwargs)
            self.cache[key] = config
            self.nargs = None
        self.best_config = config
        values = _values_of(config)
        if config.pre_hook:
            config.pre_hook(named | values)
        if knobs := self._knobs.get(key):
            values[KNOBS] = knobs
        return self.fn.run(*args, **(kwargs | values))

    def _outcome(self, program: Program, config: Config, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        """The config's grid, what the heuristics beneath decide for it, and its descriptors' block shapes."""
        given, wrapper = kwargs | _values_of(config), self.fn
        decided: dict[str, Any] = {}
        with _blocks_shaped_by(config, dict(zip(self.arg_names, args, strict=False), **kwargs)) as shapes:
            while wrapper is not self._kernel:
                if isinstance(wrapper, Heuristics):
                    decided |= wrapper.decide(args, given | decided)
                wrapper = wrapper.fn
            sizes = grid_sizes(kwargs["grid"], self._kernel.bind(args, given | decided))
            return f"({sizes}, {dict_of(self._kernel.write_arguments(program, decided))}, {program.constant(shapes)})"

    def _choose(self, configs: list[Config], args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Config, str]:
        """With a winner's knobs. A sweep's own values never win here: they were checked under another launcher."""
        if conflicts := [name for config in configs for name in config.kwargs if name in kwargs]:
            raise ValueError(f"{self._kernel.__name__} is given '{conflicts[0]}', which its configs set")
        winners = self._kernel.files_of_winners()
        if len(configs) == 1 and not winners:
            return configs[0], ""
        program = Program()
        given = {name: kwargs[name] for name in kwargs if name not in _NO_ARGUMENTS}
        parts = [
            program.constant(self._kernel),
            dict_of(self._kernel.write_arguments(program, dict(zip(self.arg_names, args, strict=False)) | given)),
            tuple_of(f"_triton.Config{program.constant((c.kwargs, c.num_warps, c.num_stages))}" for c in configs),
            repr(self.keys),
            tuple_of([self._outcome(program, config, args, kwargs) for config in configs]),
        ]
        passed = program.passed
        try:
            launcher = Launcher(program, f"_handover.choose{tuple_of(parts)}", settings.device, winners)
            label, knobs = json.loads(launcher._choose(*passed))
        except Error as error:
            raise program.locate(error) from None
        return _config_labelled(label, configs) if label else configs[0], knobs


def _config_labelled(label: str, configs: list[Config]) -> Config:
    """A winner may have other hints than its config, and one that was written by hand may be none of the configs."""
    values = json.loads(label)
    alike = [c for c in configs if all(_as_in_label(value) == values.get(name) for name, value in c.kwargs.items())]
    for config in alike:
        if all(getattr(config, name) == values.get(name) for name in HINTS):
            return config
    typed = {k: dtype(v) if isinstance(v, str) and _native.dtype_name(v) else v for k, v in values.items()}
    base = (alike or configs)[0]
    found: Config = _as_config(typed | (base.kwargs if alike else {}))
    return dataclasses.replace(found, pre_hook=base.pre_hook)


def autotune(
    configs: Iterable[Any], key: Iterable[str], prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Iterable[str] | None = None, restore_value: Iterable[str] | None = None, *more: Any, **options: Any,
) -> Callable[[Any], Autotuner]:  # fmt: skip
    """Launches with one of the configs, which is chosen anew for each value of the arguments that `key` names."""
    return lambda fn: Autotuner(
        fn, kernel_beneath(fn).arg_names, configs, key, reset_to_zero, restore_value, prune_configs_by=prune_configs_by
    )
