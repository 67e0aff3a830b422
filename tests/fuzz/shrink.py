"""Cuts a failing kernel down for as long as it fails in the same way."""

import copy
from collections.abc import Callable, Iterator

from tests.fuzz.program import EXACT, Line, Program, pattern, walk, words


def is_dead(line: Line, used: set[str]) -> bool:
    if line.bodies:
        return not any(line.bodies)
    return line.defines is not None and line.defines.name not in used


def remove_dead(program: Program) -> None:
    while True:
        lines = list(walk(program.lines))
        used = words(" ".join(line.text for _, line in lines))
        dead = [(holder, line) for holder, line in lines if is_dead(line, used)]
        if not dead:
            return
        for holder, line in dead:
            holder[:] = [other for other in holder if other is not line]


def replacements(program: Program, line: Line) -> Iterator[list[Line]]:
    """Simpler lines that might stand for this one."""
    wanted = line.defines
    if wanted is None:
        if not (line.text.startswith("i") and line.text.endswith("+= 1")):  # which ends a `while`
            yield []
        yield from line.bodies
        return
    plain = pattern(wanted.dtype, wanted.shape, min(wanted.bound, 4) + 1 if wanted.dtype in EXACT else 5)
    if line.text == plain:
        return
    yield [Line(plain, wanted)]
    for _, other in walk(program.lines):
        known = other.defines
        if not known or known.name == line.text or known.name not in words(line.text):
            continue
        if (known.dtype, known.shape) == (wanted.dtype, wanted.shape) and known.bound <= wanted.bound:
            yield [Line(known.name, wanted)]


def simplify_line(program: Program, position: int, still_fails: Callable[[Program], bool]) -> Program | None:
    for replacement in replacements(program, list(walk(program.lines))[position][1]):
        candidate = copy.deepcopy(program)
        holder, line = list(walk(candidate.lines))[position]
        at = next(i for i, other in enumerate(holder) if other is line)
        holder[at : at + 1] = copy.deepcopy(replacement)
        remove_dead(candidate)
        if still_fails(candidate):
            return candidate
    return None


def shrink(program: Program, still_fails: Callable[[Program], bool]) -> Program:
    """Some candidates are not valid kernels, which `still_fails` must reject."""
    while True:
        before = program.source()
        position = len(list(walk(program.lines)))
        while (position := min(position, len(list(walk(program.lines)))) - 1) >= 0:  # uses before what they use
            program = simplify_line(program, position, still_fails) or program
        if program.source() == before:
            return program
