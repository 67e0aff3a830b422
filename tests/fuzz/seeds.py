"""Writes the fuzzers' first inputs into FOLDER/source and FOLDER/bundle, and the language's words into FOLDER/words.

All come from this repository: its .tile files, the programs in its tests, and random kernels."""

import ast
import keyword
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

from tests.fuzz.generator import generate

ROOT = Path(__file__).parents[2]
KERNEL = "@triton.jit\ndef kernel(x, out, n, BLOCK: tl.constexpr):\n"
BUNDLES = (
    ("bench/workloads/add.tile", "cpu:x86-64-v2"),
    ("bench/workloads/softmax.tile", "vulkan:generic"),
    ("bench/workloads/embedding.tile", "interp"),
    ("tests/end_to_end/samples.tile", "vulkan:generic"),
)


def programs_in(test: Path) -> Iterator[str]:
    """Its strings that may be code. A kernel's body gets a kernel around it, and a module an entry."""
    for node in ast.walk(ast.parse(test.read_text())):
        if not isinstance(node, ast.Constant) or not isinstance(node.value, str) or not re.search("[=(]", node.value):
            continue
        text = textwrap.dedent(node.value.replace("§", ""))
        if "tl." in text and "def " not in text:
            yield KERNEL + textwrap.indent(text, "    ")
        else:
            yield text + "\ndef show():\n    return repr(answer)\n" * ("answer" in text)


def sources() -> Iterator[str]:
    yield from (
        path.read_text() for folder in ("bench", "examples", "tests") for path in (ROOT / folder).rglob("*.tile")
    )
    for test in sorted(ROOT.glob("tests/frontend/*.py")):
        yield from programs_in(test)
    yield from (generate(seed).source().partition("\n")[2] for seed in range(40))


def words() -> set[str]:
    library = "".join(path.read_text() for path in (ROOT / "frontend/library").rglob("*.tile"))
    return {*keyword.kwlist, *re.findall(r"^ *(?:def|class) (\w+)", library, re.MULTILINE)}


def main(folder: Path) -> None:
    for name in ("source", "bundle"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, text in enumerate(sources()):
        (folder / "source" / f"seed-{number}").write_text(text, errors="replace")
    for number, (path, target) in enumerate(BUNDLES):
        bundle = folder / "bundle" / f"seed-{number}.tilebin"
        subprocess.run(["tilec", ROOT / path, "-O0", "-t", target, "-o", bundle], check=True)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in sorted(words())))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
