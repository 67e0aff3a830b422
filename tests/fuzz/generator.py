"""Makes a random valid kernel from a seed.

It works backwards from the stores: asked for a value of some type and shape, it reuses one or picks an operation that
gives one, and asks for that operation's operands. Everything is defined, in bounds and free of races.

A portable kernel keeps to what Triton's interpreter can run, and to where tilec means the same as Triton."""

import math
from collections.abc import Callable

from tests.fuzz.program import EXACT, FP8, INPUT_BOUND, INTEGERS, ROUGH, Line, Program, Shape, Variable, along, pattern
from tests.fuzz.scope import Loop, Scope

CARRIED_BOUND = 7
SMALL = (1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 16, 17, 24, 32, 32, 33, 48, 64, 64, 100, 128)
ROUND = (16, 16, 32, 32, 48, 64, 64, 128)
LARGE = (256, 300, 1024, 1025, 4096, 5000, 32768, 70001)
COMMON = ("float32", "float32", "float16", "int32")
MAX_PRODUCT_TERMS = 1 << 21


def stored_bound(dtype: str) -> int:
    """Of floats that may be loaded again."""
    return min(EXACT.get(dtype, 0), 100)


class Generator(Scope):
    def __init__(self, seed: int, portable: bool) -> None:
        super().__init__(seed, portable)
        large = self.chance(0.15) and not portable
        self.max_elements = 1 << 17 if large else 1 << 13
        self.extents = [self.pick(ROUND if self.tidy else SMALL) for _ in range(3)] + [self.pick(LARGE)] * (
            2 if large else 0
        )
        self.floats = ["float16", "float32", "float64"] if portable else list(EXACT)
        self.dtypes = [self.pick(COMMON), self.pick(COMMON), self.pick([*self.floats, *INTEGERS, "int1"])]
        if portable:
            self.extents = [1 << (n.bit_length() - 1) for n in self.extents]
        self.rounds = self.chance(0.4) and not portable
        self.budget = self.pick([3, 6, 12, 20])  # of operations with operands

    def shape(self) -> Shape:
        shape: Shape = ()
        for _ in range(self.pick([0, 1, 1, 1, 2, 2, 2, 2, 3])):
            shape += (self.extent(shape),)
        return shape

    def extent(self, beside: Shape) -> int:
        return self.pick([n for n in self.extents if n * math.prod(beside) <= self.max_elements] or [1])

    def value(self, dtype: str, shape: Shape, bound: int | None = None) -> Variable:
        known = [variable for variable in self.variables if (variable.dtype, variable.shape) == (dtype, shape)]
        result = self.pick(known) if known and self.chance(0.4) else None
        while result is None:
            table = OPERATIONS if self.budget > 0 and self.chance(0.8) else SOURCES
            self.budget -= table is OPERATIONS
            production = self.random.choices(list(table), list(table.values()))[0]
            result = None if dtype in FP8 and production in WIDE_ONLY else production(self, dtype, shape)
            self.budget += table is OPERATIONS and result is None
        return result if bound is None else self.limited(result, bound)

    def limited(self, x: Variable, bound: int) -> Variable:
        if x.bound <= bound:
            return x
        bound = min(bound, CARRIED_BOUND)
        return self.define(f"({x.name}.to(tl.int32) % {bound + 1}).to(tl.{x.dtype})", x.dtype, x.shape, bound)

    def operand(self, dtype: str, shape: Shape, bound: int | None = None) -> Variable:
        """One that broadcasts to the shape."""
        if self.chance(0.3):
            shape = tuple(self.pick([1, n]) for n in shape[self.random.randint(0, len(shape)) :])
        return self.value(dtype, shape, bound)

    def typed(self, text: str, dtype: str, shape: Shape, bound: int) -> Variable:
        """For an expression that may promote."""
        return self.define(f"({text}).to(tl.{dtype})", dtype, shape, bound)

    def mask(self, bounds: str | None, shape: Shape) -> str | None:
        terms = [bounds, self.operand("int1", shape).name if self.chance(0.15) else None]
        return " & ".join(term for term in terms if term) or None

    def load(self, dtype: str, shape: Shape) -> Variable:
        rough = self.rounds and dtype in EXACT and self.chance(0.5)
        address = self.address(dtype, shape, stores=False, rough=rough)
        mask = self.mask(address.mask, shape)
        options = f", mask={mask}{self.pick(['', ', other=0', ', other=1'])}" if mask else ""
        bound = ROUGH if rough else stored_bound(dtype) if address.written else INPUT_BOUND
        return self.define(f"tl.load({address.pointers}{options})", dtype, shape, bound)

    def coordinates(self, dtype: str, shape: Shape) -> Variable:
        return self.define(pattern(dtype, shape, 5), dtype, shape, 4)

    def uniform(self, dtype: str, shape: Shape) -> Variable:
        scalar = self.pick([self.argument(self.random.randint(0, 4)), self.program_number()])
        scalar = f"({self.loops[-1].index} % 5)" if self.loops and self.chance(0.5) else scalar
        text = self.pick([f"tl.cast({scalar}, tl.{dtype})", "1", "0"])
        return self.define(f"tl.full({shape}, {text}, tl.{dtype})", dtype, shape, 4)

    def indirect_load(self, dtype: str, shape: Shape) -> Variable:
        if len(shape) == 2 and self.chance(0.7):
            rows, pitch = self.value("int32", shape[:1]), shape[1] + self.pick([0, 1, -shape[1] % 16])
            offsets = f"({rows.name} & 7)[:, None] * {self.number(pitch)} + {along(f'tl.arange(0, {shape[1]})', 1, 2)}"
        else:
            offsets, pitch = f"({self.value(self.pick(['int32', 'int64', 'uint8']), shape).name} & 63)", 8
        return self.define(
            f"tl.load({self.base(self.buffer(dtype, 8 * pitch))} + {offsets})", dtype, shape, INPUT_BOUND
        )

    def arithmetic(self, dtype: str, shape: Shape) -> Variable:
        forms = ["{} & {}", "{} | {}", "{} ^ {}", "~{} & {}"] if dtype not in EXACT else ["tl.floor({} * 0.5) + {}"]
        forms = forms if dtype not in ("float16", "bfloat16") else []
        if dtype != "int1":
            forms += ["{} + {}", "{} + {}", "{} - {}", "{} * {}", "{} * {}", "-{} + {}", "tl.abs({}) - {}"]
            forms += ["tl.maximum({}, {})", "tl.minimum({}, {})"]
        if dtype in INTEGERS:
            forms += ["{} // (({} & 7) + 1)", "{} % (({} & 7) + 1)", "{} << ({} & 71)", "{} >> ({} & 71)"]
        form = self.pick(forms)
        multiplies = form == "{} * {}"
        limit = EXACT.get(dtype, 0)
        bound = math.isqrt(limit) if multiplies else limit // 2
        a, b = self.value(dtype, shape, bound), self.operand(dtype, shape, bound)
        names = (a.name, b.name) if self.chance(0.5) else (b.name, a.name)
        return self.typed(form.format(*names), dtype, shape, a.bound * b.bound if multiplies else a.bound + b.bound)

    def rounding(self, dtype: str, shape: Shape) -> Variable | None:
        """What IEEE 754 rounds correctly. `abs` keeps a sum from fusing with a product, and hides a zero's sign."""
        if not self.rounds or dtype not in EXACT:
            return None
        forms = ["tl.abs({}) + tl.abs({})", "tl.abs({}) - tl.abs({})", "tl.abs({} * {})", "tl.maximum({}, -{})"]
        if dtype in ("float32", "float64"):
            forms += ["tl.div_rn({}, tl.abs({}) + 1)", "tl.sqrt_rn({}) - tl.floor({})", "tl.minimum(tl.ceil({}), {})"]
        if dtype not in FP8 and self.chance(0.6):
            a, b = self.value(dtype, shape), self.operand(dtype, shape)
            return self.typed(self.pick(forms).format(a.name, b.name), dtype, shape, ROUGH)
        x = self.value(self.pick([*self.dtypes, "float32", "float64"]), shape)
        narrows = x.dtype in ("float32", "float64") and dtype not in (x.dtype, "float64")
        mode = ", 'rtz'" if narrows and self.chance(0.2) else ""
        return self.define(f"{x.name}.to(tl.{dtype}{mode})", dtype, shape, ROUGH)

    def compare(self, dtype: str, shape: Shape) -> Variable | None:
        if dtype != "int1":
            return None
        source = self.pick([t for t in self.dtypes if t not in FP8])
        a, b = self.value(source, shape), self.operand(source, shape)
        return self.define(f"{a.name} {self.pick(['<', '<=', '>', '>=', '==', '!='])} {b.name}", dtype, shape, 0)

    def where(self, dtype: str, shape: Shape) -> Variable:
        condition, a, b = self.operand("int1", shape), self.value(dtype, shape), self.operand(dtype, shape)
        return self.define(f"tl.where({condition.name}, {a.name}, {b.name})", dtype, shape, max(a.bound, b.bound))

    def cast(self, dtype: str, shape: Shape) -> Variable:
        x = self.value(self.pick(self.dtypes), shape, EXACT.get(dtype))
        if self.portable and x.dtype in EXACT and dtype in INTEGERS:  # tilec saturates
            return self.typed(f"tl.abs({self.limited(x, CARRIED_BOUND).name})", dtype, shape, 0)
        if dtype in EXACT and x.dtype in INTEGERS:
            return self.typed(f"{x.name} % 7", dtype, shape, 6)
        return self.define(f"{x.name}.to(tl.{dtype})", dtype, shape, max(x.bound, 1))

    def broadcast(self, dtype: str, shape: Shape) -> Variable | None:
        kept = [self.chance(0.5) for _ in shape]
        if all(kept) or not any(kept):
            return None
        x = self.value(dtype, tuple(n for n, keep in zip(shape, kept, strict=True) if keep))
        index = ", ".join(":" if keep else "None" for keep in kept)
        return self.define(f"tl.broadcast_to({x.name}[{index}], {shape})", dtype, shape, x.bound)

    def permute(self, dtype: str, shape: Shape) -> Variable | None:
        if len(shape) < 2:
            return None
        order = (1, 0) if len(shape) == 2 else tuple(self.random.sample(range(len(shape)), len(shape)))
        x = self.value(dtype, tuple(shape[order.index(axis)] for axis in range(len(shape))))
        return self.define(f"tl.permute({x.name}, {order})", dtype, shape, x.bound)

    def reshape(self, dtype: str, shape: Shape) -> Variable | None:
        if not shape:
            return None
        count = math.prod(shape)
        factor = self.pick([n for n in range(1, 130) if count % n == 0])
        x = self.value(dtype, self.pick([(count,), (factor, count // factor), (count // factor, factor), shape[::-1]]))
        return self.define(f"tl.reshape({x.name}, {shape})", dtype, shape, x.bound)

    def rearrange(self, dtype: str, shape: Shape) -> Variable | None:
        if not 0 < len(shape) < 4:
            return None
        axis, kind = self.random.randrange(len(shape)), self.pick(["flip", "gather", "split", "sort"])
        if kind == "gather":
            length = self.extent(shape[:axis] + shape[axis + 1 :])
            x = self.value(dtype, (*shape[:axis], length, *shape[axis + 1 :]))
            text = f"tl.gather({x.name}, ({self.value('int32', shape).name} & 65535) % {length}, {axis})"
        elif kind == "split" and 2 * math.prod(shape) <= self.max_elements:
            x = self.value(dtype, (*shape, 2))
            text = f"tl.split({x.name})[{self.pick([0, 1])}]"
        elif kind == "sort" and shape[-1] <= 16 and dtype not in ("int1", *FP8):
            x = self.value(dtype, shape)
            text = f"tl.sort({x.name}, descending={self.chance(0.5)})"
        else:
            x = self.value(dtype, shape)
            text = f"tl.flip({x.name}, {axis})"
        return self.define(text, dtype, shape, x.bound)

    def reduce(self, dtype: str, shape: Shape) -> Variable | None:
        if len(shape) > 2:
            return None
        axis, length = self.random.randint(0, len(shape)), self.extent(shape)
        source = (*shape[:axis], length, *shape[axis:])
        kinds = ["max", "min"] + ["sum"] * 3 * (dtype != "int1" and length <= EXACT.get(dtype, length))
        kind = self.pick(kinds + ["xor_sum", "either"] * (dtype in INTEGERS) + ["argmax", "pair"] * (dtype == "int32"))
        if kind == "argmax":
            x = self.value(self.pick([t for t in self.dtypes if t not in ("int1", *FP8)]), source)
            return self.define(f"tl.{self.pick(['argmax', 'argmin'])}({x.name}, {axis})", dtype, shape, 0)
        x = self.value(dtype, source, EXACT.get(dtype, 0) // length if kind == "sum" else None)
        if kind == "pair":
            text = f"tl.reduce(({x.name} & 7, {self.value(dtype, source).name}), {axis}, keep_larger)[1]"
        else:
            text = f"tl.reduce({x.name}, {axis}, either)" if kind == "either" else f"tl.{kind}({x.name}, {axis})"
        return self.typed(text, dtype, shape, x.bound * (length if kind == "sum" else 1))

    def normalise(self, dtype: str, shape: Shape) -> Variable | None:
        """A tile meets its own reduction, as in a softmax."""
        if not shape or dtype == "int1":
            return None
        x, axis = self.value(dtype, shape, EXACT.get(dtype, 0) // 2), self.pick([None, *range(len(shape))])
        text = f"{x.name} - tl.{self.pick(['max', 'min'])}({x.name}, {axis}, keep_dims=True).to(tl.{dtype})"
        return self.define(text, dtype, shape, 2 * x.bound)

    def scan(self, dtype: str, shape: Shape) -> Variable | None:
        if not shape or dtype == "int1" or max(shape) > EXACT.get(dtype, max(shape)):
            return None
        axis, reverse = self.random.randrange(len(shape)), self.chance(0.3)
        x = self.value(dtype, shape, EXACT.get(dtype, 0) // shape[axis])
        if dtype in INTEGERS and self.chance(0.4):
            pair = f"({x.name} | 1, {self.value(dtype, shape).name})"
            return self.define(f"tl.associative_scan({pair}, {axis}, compose, reverse={reverse})[1]", dtype, shape, 0)
        return self.typed(f"tl.cumsum({x.name}, {axis}, reverse={reverse})", dtype, shape, x.bound * shape[axis])

    def product(self, dtype: str, shape: Shape, room: int) -> tuple[str, int] | None:
        """The operands of a dot whose result is at most `room`, and the result's bound."""
        narrow = [t for t in self.floats if t != "float64"]
        sources = {"float32": ["float16"] * 3 + narrow, "int32": ["int8"], "float64": ["float64"]}
        if len(shape) not in (2, 3) or dtype not in sources:
            return None
        depth = min(self.extent((*shape[:-2], max(shape[-2:]))), max(MAX_PRODUCT_TERMS // math.prod(shape), 1))
        source, bound = self.pick(sources[dtype]), math.isqrt(room // depth)
        if dtype in EXACT and not bound:
            return None
        a, b = (
            self.limited(self.load(source, side) if self.chance(0.5) else self.value(source, side), bound)
            for side in ((*shape[:-1], depth), (*shape[:-2], depth, shape[-1]))
        )
        return f"{a.name}, {b.name}", a.bound * b.bound * depth

    def dot(self, dtype: str, shape: Shape) -> Variable | None:
        room = EXACT.get(dtype, 0) // 2
        product = self.product(dtype, shape, room)
        if product is None:
            return None
        start = self.value(dtype, shape, room) if self.chance(0.3) else None
        text = f"tl.dot({product[0]}, {start.name if start else None}, out_dtype=tl.{dtype})"
        return self.define(text, dtype, shape, product[1] + (start.bound if start else 0))

    def accumulate(self, carried: Variable, trips: int) -> int:
        """Adds to the carried value, and returns its bound after that many trips."""
        room = (EXACT.get(carried.dtype, carried.bound) - carried.bound) // max(trips, 1)
        product = self.product(carried.dtype, carried.shape, room) if self.chance(0.7) else None
        if product:
            text = f"{carried.name} = tl.dot({product[0]}, {carried.name}, out_dtype=tl.{carried.dtype})"
            bound = product[1]
        else:
            term = self.value(carried.dtype, carried.shape, room)
            text, bound = f"{carried.name} += {term.name}", term.bound
        self.lines.append(Line(text))
        return carried.bound + trips * bound

    def update(self, carried: list[Variable]) -> None:
        """Gives the carried values new ones, which may depend on the old."""
        self.variables += carried * 2
        values = [self.value(variable.dtype, variable.shape, CARRIED_BOUND).name for variable in carried]
        self.lines.append(Line(f"{', '.join(variable.name for variable in carried)} = {', '.join(values)}"))

    def carry(self, dtype: str, shape: Shape) -> Variable:
        start = self.uniform(dtype, shape) if self.chance(0.5) else self.value(dtype, shape, CARRIED_BOUND)
        carried = Variable(self.name("c"), dtype, shape, CARRIED_BOUND if dtype in EXACT else 0)
        self.lines.append(Line(start.name, carried))
        return carried

    def loop(self, dtype: str, shape: Shape) -> Variable | None:
        if len(self.loops) > 1:
            return None
        carried = [self.carry(dtype, shape)]
        loop = Loop(self.name("i"), self.pick([0, 1, 2, 3, 3, 5, 7] if self.max_elements < 1 << 14 else [1, 2, 3]))
        accumulates = dtype not in ("int1", *FP8) and self.chance(0.6)
        if not accumulates and self.chance(0.5):
            carried.append(self.carry(dtype, shape) if self.chance(0.5) else self.carry(self.dtypes[0], self.shape()))
        bound = CARRIED_BOUND
        with self.body(loop) as body:
            if self.chance(0.2):
                self.effect()
            if accumulates:
                bound = self.accumulate(carried[0], loop.trips)
            else:
                self.update(carried)
        header = f"for {loop.index} in range({self.number(loop.trips)}):"
        if self.chance(0.15):
            header = f"while {loop.index} < {self.argument(loop.trips)}:"
            loop.before.append(Line(f"{loop.index} = 0"))
            loop.last.append(Line(f"{loop.index} += 1"))
        self.lines += [*loop.before, Line(header, bodies=[body + loop.last])]
        return self.define(carried[0].name, dtype, shape, bound)

    def branch(self, dtype: str, shape: Shape) -> Variable:
        condition = self.value("int1", ()).name if self.chance(0.5) else f"{self.program_number()} % 2 == 0"
        carried, bodies = self.carry(dtype, shape), []
        for _ in range(self.pick([1, 2])):
            with self.body() as body:
                if self.chance(0.3):
                    self.effect()
                self.update([carried])
            bodies.append(body)
        self.lines.append(Line(f"if {condition}:", bodies=bodies))
        return self.define(carried.name, dtype, shape, CARRIED_BOUND)

    def exchange(self, dtype: str, shape: Shape) -> Variable | None:
        """An atomic whose addresses are its own, so that its result is known."""
        if dtype not in ("int32", "uint32", "int64"):
            return None
        x, address = self.value(dtype, shape), self.address(dtype, shape, stores=True)
        kind = self.pick(["add", "xchg", "max", "xor"])
        text = f"tl.atomic_{kind}({address.pointers}, {x.name}, mask={address.mask})"
        is_undefined = self.portable and address.mask  # where tilec gives zero
        return self.define(f"tl.where({address.mask}, {text}, 0)" if is_undefined else text, dtype, shape, 0)

    def matrix_loop(self) -> None:
        """Left to chance, loops over dots are too rare for all that the passes do to them."""
        rows = self.extent(())
        shape = (rows, self.extent((rows,)))
        dtype = self.pick(["float32"] * 5 + ["int32"])
        self.loop(dtype, shape)
        self.variables += self.variables[-1:] * 3
        self.store(dtype, shape, self.pick([self.variables[-1], None]))

    def store(self, dtype: str, shape: Shape, x: Variable | None = None) -> None:
        x, address = x or self.value(dtype, shape), self.address(dtype, shape, stores=True)
        x = self.limited(x, stored_bound(dtype)) if address.written else x
        self.lines.append(Line(f"tl.store({address.pointers}, {x.name}, mask={self.mask(address.mask, shape)})"))

    def effect(self) -> None:
        dtype, shape = self.pick(self.dtypes), self.shape()
        if self.chance(0.15):
            dtype = self.pick(["int32", "uint32", "int64", "float32"])
            # Sums stay exact: programs, trips of two loops and elements come to less than 2^24 terms of at most 1.
            x, index = self.value(dtype, shape, 1), self.value("int32", shape)
            kind = "add" if dtype in EXACT else self.pick(["add", "min", "max", "and", "or", "xor"])
            pointers = f"{self.buffer(dtype, 16)} + ({index.name} & {self.pick([0, 3, 15])})"
            self.lines.append(Line(f"tl.atomic_{kind}({pointers}, {x.name}, mask={self.mask(None, shape)})"))
        else:
            self.store(dtype, shape)


Production = Callable[[Generator, str, Shape], Variable | None]
SOURCES: dict[Production, float] = {Generator.load: 8, Generator.coordinates: 1, Generator.uniform: 1}
OPERATIONS: dict[Production, float] = {
    Generator.arithmetic: 8,
    Generator.rounding: 10,
    Generator.compare: 12,
    Generator.where: 2,
    Generator.cast: 3,
    Generator.indirect_load: 1,
    Generator.broadcast: 2,
    Generator.permute: 3,
    Generator.reshape: 2,
    Generator.rearrange: 1,
    Generator.reduce: 5,
    Generator.normalise: 2,
    Generator.scan: 1.5,
    Generator.dot: 8,
    Generator.loop: 4,
    Generator.branch: 1.5,
    Generator.exchange: 1,
}
WIDE_ONLY = (Generator.arithmetic, Generator.reduce, Generator.normalise, Generator.scan)  # not for fp8


def generate(seed: int, portable: bool = False) -> Program:
    generator = Generator(seed, portable)
    budget = generator.budget
    if generator.chance(0.3):
        generator.matrix_loop()
        generator.budget = budget // 3
    for _ in range(generator.pick([1, 1, 2, 3])):
        generator.effect()
        generator.budget = budget // 3
    return generator.program
