"""A generated kernel with its arguments, in a form that can be cut down and written to one file."""

import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]

# The magnitude up to which each float type holds every integer. Where a device may choose the order of
# evaluation, floats hold only such integers, so devices must agree exactly.
EXACT = {"float8e5": 2**3, "float8e4nv": 2**4, "bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**30}
# The bound of a float that may be a fraction, an infinity or a NaN. It meets only what has one right answer.
ROUGH = 2**64
FP8 = ("float8e5", "float8e4nv")
HELD_AS = {"float8e5": "uint8", "float8e4nv": "uint8", "bfloat16": "uint16", "int1": "bool"}  # in numpy
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
INPUT_BOUND = 3

HELPERS = {
    "keep_larger": "def keep_larger(a, i, b, j):\n"
    "    return tl.where(a < b, b, a), tl.where((a < b) | ((a == b) & (j < i)), j, i)",
    "either": "def either(a, b):\n    return a | b",
    "compose": "def compose(a, b, c, d):\n    return a * c, b * c + d",
}


@dataclass(frozen=True)
class Variable:
    name: str
    dtype: str
    shape: Shape
    bound: int  # of a float's magnitude


@dataclass
class Line:
    text: str
    defines: Variable | None = None
    bodies: list[list["Line"]] = field(default_factory=list)  # a second one is the `else`


@dataclass(frozen=True)
class Buffer:
    storage: str  # buffers with one storage are aliases
    dtype: str
    size: int
    misalignment: int  # in elements
    rough: bool = False


def walk(lines: list[Line]) -> Iterator[tuple[list[Line], Line]]:
    """Each line with the list that holds it."""
    for line in lines:
        yield lines, line
        for body in line.bodies:
            yield from walk(body)


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def render(lines: list[Line], indent: str) -> str:
    text = "" if lines else f"{indent}pass\n"
    for line in lines:
        text += indent + (f"{line.defines.name} = " if line.defines else "") + line.text + "\n"
        text += f"{indent}else:\n".join(render(body, indent + "    ") for body in line.bodies)
    return text


def along(text: str, axis: int, rank: int) -> str:
    """A 1-D tile, spread along one axis of several."""
    return text if rank == 1 else f"{text}[{', '.join(':' if i == axis else 'None' for i in range(rank))}]"


def pattern(dtype: str, shape: Shape, modulus: int) -> str:
    """A tile that depends on nothing but its coordinates, with values below the modulus."""
    terms = [f"{along(f'tl.arange(0, {n})', axis, len(shape))} * {2 * axis + 1}" for axis, n in enumerate(shape)]
    return f"(({' + '.join(terms) or 'tl.program_id(0) + 1'}) % {modulus}).to(tl.{dtype})"


@dataclass
class Program:
    grid: Shape
    lines: list[Line] = field(default_factory=list)
    buffers: dict[str, Buffer] = field(default_factory=dict)
    scalars: dict[str, int] = field(default_factory=dict)

    def source(self) -> str:
        """The kernel, after a comment that holds its grid and arguments."""
        body = render(self.lines, "    ")
        used = words(body)
        buffers = {name: asdict(buffer) for name, buffer in self.buffers.items() if name in used}
        scalars = {name: value for name, value in self.scalars.items() if name in used}
        functions = [text for name, text in HELPERS.items() if name in used]
        functions.append(f"def kernel({', '.join([*buffers, *scalars])}):\n{body.rstrip()}")
        header = json.dumps({"grid": self.grid, "buffers": buffers, "scalars": scalars})
        return f"# {header}\nimport triton\nimport triton.language as tl\n" + "".join(
            f"\n\n@triton.jit\n{function}\n" for function in functions
        )


def fp8_values(dtype: str) -> NDArray[np.float32]:
    """By their bits. Both formats lie within float16's bits, if E4M3's exponent is given another bias."""
    codes = np.arange(256, dtype=np.uint16)
    if dtype == "float8e5":
        return (codes << 8).view(np.float16).astype(np.float32)
    values = ((codes & 128) << 8 | (codes & 127) << 7).view(np.float16).astype(np.float32) * 256
    return np.where(codes & 127 == 127, np.float32("nan"), values)


def rough_values(random: np.random.Generator, size: int) -> NDArray[np.float64]:
    """Many have few digits, and so lie halfway between two values of a narrower type. None is near float32's
    subnormals, which Vulkan may flush."""
    grain = 2.0 ** random.choice([3, 4, 8, 11, 24, 52], size)
    values = np.round(random.normal(size=size) * grain) / grain * 2.0 ** random.integers(-10, 19, size)
    special = random.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 65520.0, 464.0, 2.0**31, -(2.0**63)], size)
    return np.where(random.random(size) < 0.1, special, values)


def fill(buffer: Buffer) -> NDArray[Any]:
    random = np.random.default_rng(zlib.crc32(buffer.storage.encode()))
    size = buffer.size + buffer.misalignment
    if buffer.dtype in INTEGERS:
        values = random.integers(-(2**63), 2**63, size) >> random.choice([0, 40, 58, 61], size)
    elif buffer.rough:
        values = random.integers(0, 256, size) if buffer.dtype in FP8 else rough_values(random, size)
    else:
        values = random.integers(-INPUT_BOUND, INPUT_BOUND + 1, size)
    if buffer.dtype in FP8 and not buffer.rough:
        values = np.searchsorted(fp8_values(buffer.dtype)[:100], abs(values)) + 128 * (values < 0)
    if buffer.dtype == "bfloat16":
        values = values.astype(np.float32).view(np.uint32) >> 16
    with np.errstate(over="ignore"):
        return values.astype(HELD_AS.get(buffer.dtype, buffer.dtype))[buffer.misalignment :]


def numbers(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    if dtype == "bfloat16":
        return (array.astype(np.uint32) << 16).view(np.float32)
    return fp8_values(dtype)[array] if dtype in FP8 else array


def run(kernel: Any, source: str) -> dict[str, NDArray[Any]]:
    """Calls the kernel as its source's first line says, and returns what each storage then holds."""
    call = json.loads(source.partition("\n")[0].removeprefix("# "))
    buffers = [Buffer(**fields) for fields in call["buffers"].values()]
    arrays = {buffer.storage: fill(buffer) for buffer in buffers}
    kernel[tuple(call["grid"])](*(arrays[buffer.storage] for buffer in buffers), *call["scalars"].values())
    return {buffer.storage: numbers(arrays[buffer.storage], buffer.dtype) for buffer in buffers}
