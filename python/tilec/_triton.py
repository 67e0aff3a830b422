"""The package `triton` as `python -m tilec` supplies it, in place of any that is installed."""

import dataclasses
import functools
import importlib
import importlib.abc
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from . import _values, language, testing
from ._autotuning import Autotuner, Config, autotune
from ._handover import Launcher, Program
from ._kernels import (
    CompiledKernel,
    Heuristics,
    JITFunction,
    KernelInterface,
    KernelParam,
    cdiv,
    heuristics,
    jit,
    next_power_of_2,
    settings,
)
from ._native import Device, Error, version

VERSION = "3.6.0"
DEVICE_VARIABLE = "TILEC_STAND_IN_DEVICE"


def constexpr_function[F](fn: F) -> F:
    return fn


def set_allocator(allocator: Callable[..., Any]) -> None:
    """The launch plan provides whatever memory a kernel needs."""


@dataclasses.dataclass
class TensorDescriptor:
    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"

    @staticmethod
    def from_tensor(tensor: Any, block_shape: Sequence[int], padding: str = "zero") -> "TensorDescriptor":
        if hasattr(tensor, "stride"):
            strides = tensor.stride()
        else:  # numpy counts bytes
            strides = [stride // getattr(tensor, "itemsize", 1) for stride in tensor.strides]
        return TensorDescriptor(tensor, tensor.shape, strides, block_shape, padding)


@dataclasses.dataclass
class TensorWrapper:
    """A tensor whose elements a kernel takes to be of another type."""

    base: Any
    dtype: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.base, name)


@dataclasses.dataclass
class MockTensor:
    """For a warm-up, which looks at no tensor."""

    dtype: Any
    shape: Sequence[int] = (1,)


@dataclasses.dataclass(frozen=True)
class GPUTarget:
    backend: str
    arch: int | str
    warp_size: int


class OutOfResources(Error):
    """Never raised: what does not fit shared memory goes to the device's."""


def triton_key() -> str:
    return f"tilec {version}"


@functools.cache
def _properties(device: Device) -> dict[str, int]:
    names = ("multiprocessor_count", "max_shared_mem", "warpSize", "max_num_regs")
    body = f"[_triton.runtime.driver.active.utils.get_device_properties(0)[name] for name in {names}]"
    return dict(zip(names, Launcher(Program(), body, device)(), strict=True))


def _torch_gpu() -> Any:
    """torch.cuda, if the program has imported PyTorch and that has a GPU."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch and hasattr(torch, "cuda") and torch.cuda.is_available() else None


def _active_device() -> Device:
    gpu = _torch_gpu()
    return settings.device or _values.device(f"cuda:{gpu.current_device()}" if gpu else "cpu")


class _Driver:
    """A program's device is PyTorch's GPU, or without one the CPU, even if launches are sent to another."""

    @property
    def utils(self) -> "_Driver":
        return self

    def _gpu(self) -> Any:
        return _torch_gpu() if _active_device().name.startswith("cuda") else None

    def get_device_properties(self, device: object = None) -> dict[str, int]:
        return dict(_properties(_active_device()))

    def get_current_target(self) -> GPUTarget:
        chip, lanes = _active_device().target.partition(":")[2], self.get_device_properties()["warpSize"]
        return GPUTarget("cuda", int(chip.strip("sm_a")), lanes) if self._gpu() else GPUTarget("cpu", chip, lanes)

    def get_active_torch_device(self) -> Any:
        return importlib.import_module("torch").device(f"cuda:{self.get_current_device()}" if self._gpu() else "cpu")

    def get_device_interface(self) -> Any:
        return self._gpu() or importlib.import_module("torch").cpu

    def get_current_device(self) -> int:
        return int(gpu.current_device()) if (gpu := self._gpu()) else 0

    def get_current_stream(self, device: object = None) -> int:
        return int(gpu.current_stream(device).cuda_stream) if (gpu := self._gpu()) else 0

    def get_benchmarker(self) -> Callable[..., Any]:
        return testing.do_bench


def _named(*members: Any, **others: Any) -> dict[str, Any]:
    return {member.__name__: member for member in members} | others


def _contents() -> dict[str, dict[str, Any]]:
    """What each module holds. A name that is also a submodule's stays what it is here, as in Triton."""
    kernels = _named(JITFunction, KernelInterface, MockTensor, TensorWrapper, reinterpret=TensorWrapper)
    tuning = _named(Autotuner, Config, Heuristics, OutOfResources, autotune, heuristics)
    kinds = ("TritonError", "CompilationError", "InterpreterError", "PTXASError", "AutotunerError")
    errors = _named(OutOfResources) | dict.fromkeys(kinds, Error)
    active = _Driver()
    driver = SimpleNamespace(active=active, default=active)
    helpers = _named(cdiv, next_power_of_2, set_allocator, jit, constexpr_function, __version__=VERSION)
    helpers["must_use_result"] = constexpr_function
    return {
        "triton": kernels | tuning | errors | helpers,
        "triton.backends": {"backends": {}},
        "triton.backends.compiler": _named(GPUTarget),
        "triton.compiler": errors | _named(CompiledKernel),
        "triton.compiler.compiler": _named(CompiledKernel),
        "triton.compiler.errors": errors,
        "triton.errors": errors,
        "triton.runtime": kernels | tuning | {"driver": driver},
        "triton.runtime.autotuner": tuning,
        "triton.runtime.cache": _named(triton_key),
        "triton.runtime.driver": {"driver": driver, "active": active},
        "triton.runtime.errors": errors,
        "triton.runtime.jit": kernels | _named(KernelParam, jit, constexpr_function),
        "triton.tools": {},
        "triton.tools.tensor_descriptor": _named(TensorDescriptor),
    }


class _LanguageFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the submodules of `triton.language` that the front end has."""

    def _find(self, name: str) -> Any:
        found: Any = language
        for stem in name.split(".")[2:]:
            found = getattr(found, stem, None)
        return found

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        if not fullname.startswith("triton.language.") or not isinstance(self._find(fullname), ModuleType):
            return None
        return ModuleSpec(fullname, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module: ModuleType = self._find(spec.name)
        return module

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> None:
    """Makes `import triton` give the stand-ins from now on, in this process and in those that it starts."""
    if "triton" in sys.modules:
        raise Error("triton has been imported already, so tilec cannot stand in for it")
    if DEVICE_VARIABLE in os.environ:
        settings.device = _values.device(os.environ[DEVICE_VARIABLE])
    # torch.compile can neither trace these kernels nor, on a GPU, do without Triton's compiler.
    os.environ.setdefault("TORCH_COMPILE_DISABLE", "1")
    folder = str(Path(__file__).with_name("_path"))
    if folder not in sys.path:
        sys.path.insert(1, folder)  # which multiprocessing passes on
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    modules: dict[str, ModuleType] = {}
    for name, members in _contents().items():
        module = modules[name] = ModuleType(name)
        vars(module).update(members, __path__=[], __spec__=ModuleSpec(name, None, is_package=True))
    modules |= {"triton.language": language, "triton.testing": testing}
    vars(language)["__path__"] = []
    for name, module in modules.items():
        parent, _, stem = name.rpartition(".")
        if parent:
            vars(modules[parent]).setdefault(stem, module)
    sys.modules.update(modules)
    sys.meta_path.insert(0, _LanguageFinder())
