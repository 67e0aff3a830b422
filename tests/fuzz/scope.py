"""The state of a kernel that is being generated, and the addresses of its loads and stores."""

import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tests.fuzz.program import EXACT, HELD_AS, ROUGH, Buffer, Line, Program, Shape, Variable, along

MAX_BUFFER_ELEMENTS = 1 << 20
MAX_ARGUMENTS = 80  # after which numbers are constants, to leave room for more buffers


@dataclass
class Loop:
    index: str  # counts from zero
    trips: int
    before: list[Line] = field(default_factory=list)
    last: list[Line] = field(default_factory=list)


@dataclass(frozen=True)
class Region:
    """Memory that a program both writes and reads. Each program has `size` elements of its own."""

    buffer: str
    size: int


@dataclass(frozen=True)
class Axis:
    index: str
    extent: int  # the index is below this wherever the mask holds
    mask: str | None
    moves: bool  # by the tile's length, at each trip of the innermost loop


@dataclass(frozen=True)
class Address:
    pointers: str
    mask: str | None
    written: bool  # whether stores may reach it


class Scope:
    def __init__(self, seed: int, portable: bool) -> None:
        self.portable = portable
        self.random = random.Random(seed)
        self.program = Program(grid=self.pick([(1,), (2,), (3,), (2, 2)]))
        self.lines = self.program.lines
        self.variables: list[Variable] = []
        self.loops: list[Loop] = []
        self.regions: list[Region] = []
        self.names = 0
        self.tidy = self.chance(0.4)  # mostly round and aligned, so that the fast paths are taken

    def pick[T](self, choices: Sequence[T]) -> T:
        return self.random.choice(choices)

    def oddity(self, usual: int, *others: int) -> int:
        return usual if self.chance(0.97 if self.tidy else 0.5) else self.pick(others)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def define(self, text: str, dtype: str, shape: Shape, bound: int) -> Variable:
        variable = Variable(self.name("v"), dtype, shape, bound if dtype in EXACT else 0)
        assert variable.bound <= EXACT.get(dtype, 0) or variable.bound == ROUGH
        self.lines.append(Line(text, variable))
        self.variables.append(variable)
        return variable

    @contextmanager
    def body(self, loop: Loop | None = None) -> Iterator[list[Line]]:
        outer = self.lines, self.variables, self.loops
        self.lines, self.variables, self.loops = [], [*self.variables], [*self.loops, loop] if loop else self.loops
        yield self.lines
        self.lines, self.variables, self.loops = outer

    def argument(self, value: int) -> str:
        name = self.name("n")
        self.program.scalars[name] = value
        return name

    def number(self, value: int) -> str:
        """Known when compiling, or only at the launch."""
        is_argument = self.chance(0.5) and len(self.program.scalars) + len(self.program.buffers) < MAX_ARGUMENTS
        return self.argument(value) if is_argument else str(value)

    def program_number(self) -> str:
        return "tl.program_id(0)" if len(self.program.grid) == 1 else "(tl.program_id(0) + 2 * tl.program_id(1))"

    def buffer(self, dtype: str, size: int, rough: bool = False) -> str:
        name = self.name("b")
        self.program.buffers[name] = Buffer(name, dtype, max(size, 1), self.oddity(0, 1, 2, 8), rough)
        return name

    def base(self, buffer: str) -> str:
        dtype = self.program.buffers[buffer].dtype
        return f"{buffer}.to(tl.pointer_type(tl.{dtype}))" if dtype in HELD_AS and dtype in EXACT else buffer

    def axis(self, length: int, position: int, rank: int, steps: tuple[str, int] | None, distinct: bool) -> Axis:
        """With `steps`, the tile is one of several along the axis: its number, and how many there are."""
        start = f"{steps[0]} * {length} + " if steps else ""
        index = along(f"({start}tl.arange(0, {length}))", position, rank)
        total = length * (steps[1] if steps else 1)
        moves = bool(steps and self.loops and steps[0] == self.loops[-1].index)
        limit = self.pick([total, total // 16 * 16 or total, max(total - 16, min(total, 16))])
        limit = self.oddity(limit, total - 1, total // 2 + 1, self.random.randint(0, total))
        limit = min(max(limit, 0), total)
        kind = self.random.choices(
            ["whole", "below", "wrap", "reverse", "shift"], [6, 8, 1, *[0.1 if self.tidy else 1] * 2]
        )[0]
        if kind == "below":
            return Axis(index, limit, f"({index} < {self.number(limit)})", moves)
        if kind == "wrap" and limit and not distinct:
            return Axis(f"({index} % {self.number(limit)})", limit, None, False)
        if kind == "reverse":
            return Axis(f"({total - 1} - {index})", total, None, False)
        if kind == "shift":
            shift = self.random.randint(1, 4)
            shifted = f"({index} - {self.number(shift)})"
            return Axis(shifted, max(total - shift, 0), f"({shifted} >= 0)", moves)
        return Axis(index, total, None, moves)

    def strides(self, axes: list[Axis]) -> tuple[list[int], int]:
        """Those of a tensor that holds the axes in some order, perhaps with gaps, and its size."""
        order = list(reversed(range(len(axes))))
        if self.chance(0.3):
            self.random.shuffle(order)
        strides, stride = [0] * len(axes), self.oddity(1, 1, 1, 1, 2)
        for position in order:
            strides[position] = stride
            stride *= max(axes[position].extent, 1)
            stride += self.oddity(0, 1, -stride % 16, 16)
        return strides, 1 + sum(max(axis.extent - 1, 0) * step for axis, step in zip(axes, strides, strict=True))

    def region(self, dtype: str, size: int) -> Region:
        """Often one that is in use already, perhaps under a second name."""
        buffers = self.program.buffers
        fitting = [region for region in self.regions if region.size >= size and buffers[region.buffer].dtype == dtype]
        if not fitting or self.chance(0.2):
            size += self.oddity(-size % 16, 0, size)
            self.regions.append(Region(self.buffer(dtype, size * math.prod(self.program.grid)), size))
            return self.regions[-1]
        region = self.pick(fitting)
        if self.chance(0.3):
            alias = self.name("b")
            buffers[alias] = buffers[region.buffer]
            return replace(region, buffer=alias)
        return region

    def address(self, dtype: str, shape: Shape, stores: bool, rough: bool = False) -> Address:
        """No two elements of a store share an address, and no program touches what another one writes."""
        programs = math.prod(self.program.grid)
        in_region = not rough and self.chance(0.4 if stores else 0.2)
        steps: dict[int, tuple[str, int]] = {}
        if shape and self.loops and math.prod(shape) * self.loops[-1].trips * programs < MAX_BUFFER_ELEMENTS:
            steps[self.random.randrange(len(shape))] = (self.loops[-1].index, self.loops[-1].trips)
        tiled = shape and not in_region and self.chance(0.5)
        if tiled:
            steps[self.random.randrange(len(shape))] = (self.program_number(), programs)
        axes = [self.axis(length, i, len(shape), steps.get(i), stores) for i, length in enumerate(shape)]
        strides, size = self.strides(axes)
        start = self.oddity(0, 1, 3, 16)
        size += start

        if in_region:
            region = self.region(dtype, size)
            terms = [self.base(region.buffer), f"{self.program_number()} * {self.number(region.size)}"]
        elif not tiled and (stores or self.chance(0.5)):
            size += self.oddity(-size % 16, 0)
            buffer = self.buffer(dtype, size * programs, rough)
            terms = [self.base(buffer), f"{self.program_number()} * {self.number(size)}"]
        else:
            terms = [self.base(self.buffer(dtype, size, rough))]
        if start:
            terms.append(self.number(start))
        stride_texts = [self.number(stride) for stride in strides]
        offsets = [f"{axis.index} * {stride}" for axis, stride in zip(axes, stride_texts, strict=True)]
        pointers = " + ".join(terms + ([f"({' + '.join(offsets)})"] if offsets and self.chance(0.5) else offsets))

        moving = [f"{shape[i]} * {stride_texts[i]}" for i, axis in enumerate(axes) if axis.moves]
        if moving and self.chance(0.5):
            loop, carried = self.loops[-1], self.name("p")
            loop.before.append(Line(f"{carried} = {pointers.replace(f'({loop.index} * ', '(0 * ')}"))
            loop.last.append(Line(f"{carried} += {moving[0]}"))
            pointers = carried
        return Address(pointers, " & ".join(axis.mask for axis in axes if axis.mask) or None, in_region)
