"""Constant evaluation and module lookup, against the Python that runs the tests."""

import sysconfig
import textwrap
from pathlib import Path
from typing import Any

import pytest

import tilec
from tests.conftest import Command, LoadSource


def shown(load_source: LoadSource, text: str, **options: Any) -> str:
    """The repr of the module's global `answer`."""
    text = textwrap.dedent(text) + "\ndef show():\n    raise ValueError(repr(answer))\n"
    with pytest.raises(tilec.Error) as caught:
        load_source(text, **options).show()
    return str(caught.value).split(": error: ", 1)[1].split("\n")[0]


PROGRAMS = [
    "answer = -7 // 2, -7 % 2, 7 % -2, 7.5 // -2, -7.5 % 2, 2 ** 100, 2 ** -1, -2 ** 2, 1 << 70, -5 >> 1, ~5, 7 / 2",
    "answer = 0x_fF, 0o17, 0b101, 1_000, 1e3, .5, 5., 1e-7, 1e16, 0.1 + 0.2, -0.0, 00, True + True, True & False",
    "answer = 1 < 2 < 3, 1 < 2 > 3, (1, 2) < (1, 3), 'a' < 'b', 1 == 1.0, [1] == (1,), 3 not in (1, 2), 'b' in 'abc'",
    "answer = 0 or 'x', 1 and [], None is None, not (), 1 if [] else 2, (n := 4) + n",
    "a, *b, c = range(5)\n(d, e), f = (1, 2), 3\nanswer = a, b, c, d, e, f, [*b, *'xy'], {**{1: 2}, 3: 4}",
    "s = [0, 1, 2, 3, 4]\nanswer = s[-1], s[1:3], s[::-1], s[-9:9:2], s[3:0:-2], 'hello'[1:-1], s * 0, (1,) * 2",
    "answer = [(a, b) for a in range(3) if a for b in range(a)], {k: k * k for k in (1, 2)}, {1, 1}, "
    "sum(k for k in [1])",
    """w = 3\nanswer = f"{w!r}|{w=}|{w:03d}|{1.5:.2f}|{'a' + "b"}|{{}}|{w:{w}}|{f'{w}'}" 'c' "\\x41\\u00e9\\101" """,
    "answer = '%d of %s' % (1, 'x'), '{} {b}'.format(1, b=2), ' a,b '.strip().split(','), 'Ab'.lower(), '-'.join('ab')",
    "answer = int('-12'), int(-2.7), float('1.5e2'), float('-inf'), round(2.5), round(3.14159, 2), abs(-3), "
    "divmod(-7, 2)",
    "answer = sorted([3, 1, 2], reverse=True), min([], default=4), max('a', 'bb', key=len), list(zip('ab', range(5)))",
    "answer = list(enumerate('ab', 1)), list(map(abs, [-1])), list(filter(None, [0, 1])), any([]), (5).bit_length()",
    "answer = isinstance(True, int), isinstance(1, (str, float)), isinstance(None, int | None), type(1.0) is float",
    "d = dict(a=1)\nd['b'] = 2\nd.update(c=3)\ndel d['a']\nanswer = d, d.get('z', 0), list(d.items()), "
    "d == {'c': 3, 'b': 2}",
    "def f(a, /, b=2, *c, d, e=5, **g):\n    return a, b, c, d, e, g\nanswer = f(1, d=4), f(1, 2, 3, d=4, a=6)",
    "def count():\n    n = 0\n    def more():\n        nonlocal n\n        n += 1\n        return n\n    return more\n"
    "f = count()\nanswer = f(), f()",
    "def f():\n    for n in range(9):\n        if n % 2:\n            continue\n        if n > 4:\n            break\n"
    "        yield n\n    else:\n        yield -1\nanswer = list(f())",
    "def f(n):\n    while n > 1:\n        n //= 2\n    else:\n        return n\nanswer = f(9)",
    "def f(log):\n    try:\n        return {}[1]\n    except (TypeError, LookupError):\n        return 'caught'\n"
    "    finally:\n        log.append('last')\nlog = []\nanswer = f(log), log",
    "class Mine(ValueError): pass\ntry:\n    raise Mine('words')\nexcept ValueError as error:\n    answer = str(error)",
    "def f(x):\n    match x:\n        case 0 | 1:\n            return 'small'\n        case (a, b) if a > b:\n"
    "            return a\n        case None:\n            return 'none'\n        case _ as other:\n"
    "            return other\nanswer = [f(x) for x in (1, (3, 2), (2, 3), None)]",
    "class A:\n    size = 1\n    def __init__(self, n):\n        self.n = n\n    @property\n    def twice(self):\n"
    "        return 2 * self.n\n    @classmethod\n    def make(cls):\n        return cls(cls.size)\n"
    "class B(A):\n    size = 3\n    def __init__(self, n):\n        super().__init__(n + 1)\n"
    "answer = B.make().twice, isinstance(B(1), A), hasattr(A(1), 'm')",
    "import math, itertools, functools, operator\nanswer = math.ceil(2.1), math.log2(8), math.prod((2, 3)), "
    "math.gcd(12, 18), math.isqrt(17), list(itertools.product((1, 2), 'a')), functools.reduce(operator.mul, [2, 3], 4)",
    "import contextlib\n@contextlib.contextmanager\ndef around(log):\n    log.append(1)\n    yield 2\n"
    "    log.append(3)\n"
    "def f(log):\n    with around(log) as n, contextlib.nullcontext():\n        log.append(n)\n        return log\n"
    "answer = f([])",
    "class One:\n    made = None\n    def __new__(cls, n):\n        cls.made = cls.made or super().__new__(cls)\n"
    "        return cls.made\n    def __init__(self, n):\n        self.n = n\nanswer = One(1) is One(2), One(3).n",
    "class A:\n    n = 1\n    @classmethod\n    def f(cls): return cls.n\n    @property\n    def p(self): return 3\n"
    "class B(A):\n    n = 2\n    @classmethod\n    def f(cls): return super().f(), super().n\n"
    "    def p(self): return super().p\nanswer = B.f(), B().p()",
    "answer = f'{255:#06x} {-5:+b} {255:X} {1234567:,} {-7:05} "
    '{1.5:*^9.2f} {0.25:.0%} {1e-5:.1e} {2.5:g} {"ab":>4.1}\'',
    "T = {(n, str(n)): n for n in range(300)}\nS = set(range(300))\n"
    "found = T[7, '7'], (7, 7) in T, True in S, 2.0 in S\n"
    "def f():\n    del T[3, '3']\n    S.add(0.5)\n    return T[299, '299'], 299 in S, 0.5 in S\nanswer = found, f()",
    "answer = '{{ {} {:02x} {k!r} }}'.format(1, 10, k=[2]), '%3s|%-3d|%#x|%.1f%%|%r' % ('a', 2.5, 255, 0.25, [1])",
    "from struct import pack, unpack\nvalues = 0.1, -0.0, 1e-40, 1 - 2**-30, 3e38, -1e999\n"
    "answer = [(unpack(f, pack(f, x)), pack(f, x).hex()) for x in values for f in ('>f', 'd')], "
    "unpack('i', pack('f', -2.5)), unpack('<e', pack('<H', 0x7BFF)), unpack('Q', pack('q', -1))",
    "import abc, threading\nclass A(abc.ABC):\n    lock = threading.Lock()\ndef f():\n"
    "    with A.lock: n = 1\n    with A.lock: n += 1\n    return n\nanswer = f()",
    "import inspect, sys\nanswer = list(inspect.signature(lambda a, b: 0).parameters), sys.version_info >= (3, 9)",
    "N, ALL = 1, []\ndef grow(n):\n    global N, NEW\n    N *= n\n    NEW = N\n    ALL.append(n)\n"
    "A = N\ngrow(2)\nB = N\ngrow(3)\nanswer = NEW, N, B, A, ALL",
    "T = {}\ndef put(t, k): t[k] = 1\ndef fill(t):\n    u = t\n    put(u, 'a')\nfill(T)\nanswer = T",
    "T = []\ndef note(f): T.append(f.__name__)\n@note\ndef a(): pass\n@note\ndef b(): pass\nanswer = T",
    "T = {}\ndef named(n):\n    def note(f): T[n] = f()\n    return note\n@named('k')\ndef a(): return 1\nanswer = T",
    "T = [{}, {}]\nU = T\nU.append({})\nfor row in T:\n    row['k'] = 1\nanswer = T",
    "T = []\nclass R:\n    def __init__(self, t): self.t = t\n    def put(self, v): self.t += [v]\n"
    "r = R(T)\nr.put(1)\nanswer = T",
    "T = {}\ndef table(): return T\ntable()['k'] = 1\nput = lambda: T.update(j=2)\nput()\nanswer = T",
    "N = 1\ndef inner():\n    global N\n    N = 2\ndef outer(): inner()\nouter()\nanswer = N",
    "T = [1]\nN = len(T)\nT.append(2)\nanswer = T, N",
    "A = 1\nB = A\nA = 2\nanswer = A, B",
    "items = []\nfor n in range(2):\n    items.append(n)\nitems += [5]\ntable = {}\ntable['k'] = 1\n"
    "answer = items, table",
    "if 0:\n    n = 1\nelif 1:\n    n = 2\nelse:\n    n = 3\ntry:\n    import not_installed\n    m = 1\n"
    "except ImportError:\n    m = 2\nanswer = n, m",
    "n = 1\ndef f():\n    global n\n    n += 1\n    return n\nanswer = f(), f()",
    "type Pair[T] = tuple[T, T]\ndef first[T: int, *Ts](x: T) -> T: return x\nmatch = case = 1; größe = \\\n  2\n"
    "answer = first(match), größe",
    "from collections import namedtuple\nfrom dataclasses import dataclass\nfrom enum import Enum, IntEnum\n"
    "from typing import NamedTuple\nP = namedtuple('P', 'x y')\nclass Q(NamedTuple):\n    a: int\n    b: int = 2\n"
    "@dataclass(frozen=True)\nclass D:\n    n: int\n    m: int = 3\nclass E(Enum):\n    A = 'a'\n    B = 'b'\n"
    "class I(IntEnum):\n    ONE = 1\n"
    "answer = P(1, y=2).y, tuple(Q(1)), Q(1)[1], D(1).m, D(1) == D(1), E.A.value, E('b') is E.B, E.A.name, I.ONE + 1",
]


@pytest.mark.parametrize("program", PROGRAMS, ids=range(len(PROGRAMS)))
def test_constants_are_pythons(load_source: LoadSource, program: str) -> None:
    names: dict[str, Any] = {}
    exec(program, names)
    assert shown(load_source, program) == repr(names["answer"])


def test_only_what_is_reached_runs(load_source: LoadSource) -> None:
    text = """
        import not_installed
        broken = 1 / 0
        torch.manual_seed(0)
        if True:
            also_broken = not_installed.value
            answer = 1
        async def unused(): await broken
        if __name__ == "__main__":
            answer = 2
    """
    assert shown(load_source, text) == "1"


def test_a_call_that_only_reads_does_not_run(load_source: LoadSource) -> None:
    text = """
        import numpy
        answer = [1]
        def report(items):
            copy = list(items)
            copy.append(1 / 0)
        report(answer)
        array = numpy.array(answer)
    """
    assert shown(load_source, text) == "[1]"


def test_changes_across_modules(load_source: LoadSource, tmp_path: Path) -> None:
    (tmp_path / "other.py").write_text("ALL = []\ndef fill(t): t.append(1)\ndef note(v): ALL.append(v)\nnote(0)")
    text = """
        import other
        from other import note
        OWN = []
        other.fill(OWN)
        note(2)
        other.ALL.append(3)
        answer = OWN, other.ALL
    """
    assert shown(load_source, text) == "([1], [0, 2, 3])"


OTHERS = {
    "owner.py": "N = 1\nT = []\ndef put(n):\n    global N\n    N = n",
    "adds.py": "from owner import T\nT.append('added')",
    "sets.py": "import owner\nowner.N = 2",
    "calls.py": "from owner import put\nput(3)",
    "relays.py": "import os\nif os.getenv('NEVER'):\n    import sets\nimport adds",
    "counts.py": "from owner import T\nSIZE = len(T)",
    "pack/__init__.py": "from . import plugin",
    "pack/plugin.py": "import pack.table\npack.table.N = 5",
    "pack/table.py": "N = 4",
    "broken.py": "a = (",
}


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("import owner\nowner.N = 7\nanswer = owner.N", "7"),
        ("import owner, sets, broken\nanswer = owner.N", "2"),
        ("import calls\nfrom owner import N as answer", "3"),
        ("import sets, calls, owner\nanswer = owner.N", "3"),
        ("from owner import N as answer\nimport sets", "1"),
        ("from owner import T as answer\nanswer.append(0)\nimport adds\nanswer.append(1)", "[0, 'added', 1]"),
        ("import relays, owner\nanswer = owner.N, owner.T", "(1, ['added'])"),
        ("import owner\nif __name__ == '__main__':\n    import sets\nanswer = owner.N", "1"),
        ("from pack.table import N as answer", "5"),
        ("import counts, adds, owner\nanswer = counts.SIZE, owner.T", "(0, ['added'])"),
        ("import counts, adds, owner\nanswer = owner.T, counts.SIZE", "'T' is read here before "),
        ("import owner\ndef put(m): m.N = 6\nput(owner)\nanswer = owner.N", "6"),
        ("import owner\nm = owner\nsetattr(m, 'N', 6)\nm.T += [1]\nanswer = owner.N, owner.T", "(6, [1])"),
        ("import importlib\nimportlib.import_module('owner').N = 6\nfrom owner import N as answer", "6"),
        ("def f():\n    import owner as o\n    o.N = 6\nf()\nfrom owner import N as answer", "6"),
        (
            "def f():\n    from owner import T, put\n    T.append(1); put(6)\nf()\nfrom owner import *\nanswer = N, T",
            "(6, [1])",
        ),
        ("import owner\ndef f(wanted):\n    if wanted: import sets\nf(True)\nanswer = owner.N", "2"),
        ("import owner\ndef f(wanted):\n    if wanted: import sets\nf(False)\nanswer = owner.N", "1"),
        (
            "import owner\ntry: import adds\nexcept ImportError: import sets\nanswer = owner.N, owner.T",
            "(1, ['added'])",
        ),
        (
            "import importlib, owner\nfor n in 'set', 'add': importlib.import_module(n + 's')\n"
            "answer = owner.N, owner.T",
            "(2, ['added'])",
        ),
        ("import importlib, owner\nHAS = importlib.util.find_spec('sets')\nanswer = HAS and owner.N", "1"),
        (
            "import owner, gone\ngone.patch(owner)\nanswer = owner.N",
            "there is no module 'gone' here; name the folder that holds it with -I",
        ),
        ("answer = 1\nglobals()['answer'] = 2", "2"),
        ("answer = 1\nglobals().update(answer=globals()['answer'] + 1)", "2"),
        ("import owner\nvars(owner)['N'] = 2\nanswer = owner.N", "2"),
        ("answer = [[]]\nfor row in list(answer) + []: row.append(1)", "[[1]]"),
        ("answer = 1\nexec('answer = 2')", "the name 'exec' is not defined"),
        ("import sys\nanswer = 1\nsys.modules[__name__].answer = 2", "2"),
        ("answer = []\nadd = answer.append\nadd(1)\nlist.append(answer, 2)", "[1, 2]"),
        ("answer = []\ndef f(): answer.append(1)\nHOOKS = {0: [f]}\nfor hook in HOOKS[0]: hook()", "[1]"),
        ("class R:\n    def put(self): self.n = 2\n    n = 1\ndef f(r): r.put()\nr = R()\nf(r)\nanswer = r.n", "2"),
        ("c = triton.Config({})\nd = c\nd.num_warps = 8\nanswer = c.num_warps", "8"),
        ("answer = []\ndef run(f): f()\nrun(lambda: answer.append(1))\n@run\ndef more(): answer.append(2)", "[1, 2]"),
        (
            "import numpy, pytest\nanswer = [1]\nx = numpy.array(answer)\n"
            "@pytest.mark.parametrize('n', answer)\ndef test(n): ...",
            "[1]",
        ),
    ],
)
def test_changes_by_any_module(load_source: LoadSource, tmp_path: Path, text: str, answer: str) -> None:
    (tmp_path / "pack").mkdir()
    for name, other in OTHERS.items():
        (tmp_path / name).write_text(other)
    assert shown(load_source, text).partition("/")[0] == answer


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("from .table import N\ndef f(): return N", 5),
        ("OWN = 1\ndef f(): return OWN", 2),
        ("from . import table\ndef f():\n    from . import late\n    return table.N", 6),
    ],
)
def test_changes_by_the_package_around_a_file(tmp_path: Path, text: str, answer: int) -> None:
    files = {
        "__init__.py": "from .inner import plugin",
        "inner/__init__.py": "",
        "inner/plugin.py": "from . import table\ntable.N = 5\nfrom . import opened\nopened.OWN = 2",
        "inner/late.py": "from . import table\ntable.N = 6",
        "inner/table.py": "N = 4",
        "inner/opened.py": text,
    }
    (tmp_path / "pack/inner").mkdir(parents=True)
    for name, contents in files.items():
        (tmp_path / "pack" / name).write_text(contents)
    assert tilec.load(tmp_path / "pack/inner/opened.py", device="interp").f() == answer


YAML = """
base: &base {BLOCK: 64, fast: yes}
all:
  - <<: *base
    BLOCK: 0x20
  - [1_000, -3, 017, 1.5e+3, 1e3, -.inf, ~, 'true', Off, "a\\x62", 1.2.3, 09, -]
"""


def test_data_files(load_source: LoadSource, tmp_path: Path) -> None:
    (tmp_path / "configs.yaml").write_text(YAML)
    text = """
        import copy, os.path, yaml
        with open(os.path.normpath(os.path.join(os.path.dirname(__file__), "x", "..", "configs.yaml"))) as file:
            table = yaml.safe_load(file)
        answer = copy.deepcopy(table["all"])
        table["all"][0].clear()
    """
    items = [1000, -3, 15, 1500.0, "1e3", float("-inf"), None, "true", False, "ab", "1.2.3", "09", "-"]
    assert shown(load_source, text) == repr([{"BLOCK": 32, "fast": True}, items])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("answer = open('a.yaml')", "1:10: error: 'a.yaml' is relative, and there is no current folder here"),
        ("answer = open(__file__ + '.x')", "1:10: error: there is no file '/"),
        ("answer = open(__file__, 'w')", "1:10: error: a file can be opened only to read UTF-8 text"),
        (
            f"answer = open({__file__!r})",
            "1:10: error: /.* lies outside the folders of the sources; name its own with -I",
        ),
        (
            "import yaml\nanswer = yaml.safe_load('a: [')",
            "2:10: error: line 2 of this YAML cannot be read: did not find",
        ),
        ("import yaml\nanswer = yaml.safe_load('&a [*a]')", "2:10: error: line 1 .* an alias of no finished node"),
        (
            "import yaml\nanswer = yaml.safe_load('a\\n---\\nb')",
            "2:10: error: line 2 .* a second document starts there",
        ),
        (
            "import yaml\nanswer = yaml.safe_load('[' * 9999)",
            "2:10: error: calls and values nest deeper than the limit",
        ),
        (
            "def g(): yield\nonce = g()\nwith once:\n    with once: answer = ()",
            "source.tile:4:.*: error: this context manager has been used",
        ),
        ("import struct\nanswer = struct.pack('2f', 1)", "source.tile:2:10: error: struct takes one number here"),
        ("from gone import fill\nanswer = []\nn = fill(answer)", "source.tile:1:18: error: there is no module 'gone'"),
        (
            "import gone\nanswer = []\n@gone.now\ndef g(): answer.append(1)",
            "source.tile:1:8: error: there is no module",
        ),
        ("from gone import fill\nanswer = []\nfill(answer)", "source.tile:1:18: error: there is no module 'gone'"),
        (
            "T = []\ndef size(): return len(T)\nN = size()\nT.append(1)\nanswer = T, N",
            "source.tile:2:24: error: 'T' is read here before line 4 changes it; finish building it first",
        ),
    ],
)
def test_what_cannot_be_evaluated(load_source: LoadSource, text: str, message: str) -> None:
    with pytest.raises(tilec.Error, match=message):
        load_source(f"{text}\ndef f(): return len(answer)").f()


def test_a_broken_import_is_not_caught(load_source: LoadSource, tmp_path: Path) -> None:
    (tmp_path / "broken.py").write_text("a = (")
    text = """
        from not_installed import *
        try:
            from broken import a as answer
        except Exception:
            answer = len(())
    """
    assert shown(load_source, text) == "this '(' is never closed"


def test_defines_and_environment(load_source: LoadSource) -> None:
    text = """
        import os
        N = 1
        answer = N, KIND, DTYPE, os.environ.get("SET"), os.getenv("PATH"), triton.__version__
    """
    defines = {"N": "(2, 3.5)", "KIND": "gelu", "DTYPE": "bf16"}
    assert shown(load_source, text, defines=defines, env={"SET": "1"}) == "((2, 3.5), 'gelu', bf16, '1', None, '3.6.0')"


def test_imports(load_source: LoadSource, tmp_path: Path) -> None:
    files = {
        "beside.tile": "A = 1",
        "far/pack/__init__.py": "from .inner.deep import *\nfrom . import sibling",
        "far/pack/sibling.py": "from pack import *\nB = 2",
        "far/pack/inner/deep.py": "from ..sibling import B\nC = B + 1\n_hidden = 0",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    text = """
        import beside, pack.inner.deep as deep
        from pack import C as renamed, sibling
        import pack
        answer = beside.A, sibling.B, renamed, deep.C, hasattr(pack, "_hidden"), hasattr(pack, "missing")
    """
    assert shown(load_source, text, include=[tmp_path / "far"]) == "(1, 2, 3, 3, False, False)"


@pytest.mark.parametrize(
    "text",
    [
        b"def f():\r\n    return 1 + \\\r\n 2\r\n",
        b"\xef\xbb\xbfdef f():\r    return 3",
        b"def f():\n\tif 1:\n\t\treturn 3 # \xc3\xa9",
    ],
    ids=["crlf", "bom-cr", "tabs"],
)
def test_ways_to_save_a_file(tmp_path: Path, text: bytes) -> None:
    (tmp_path / "saved.tile").write_bytes(text)
    assert tilec.load(tmp_path / "saved.tile", device="interp").f() == 3


def test_pythons_own_library_parses(command: Command) -> None:
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-t]*.py"))
    assert len(paths) > 50
    done = command("check", *paths)
    assert (done.returncode, done.stderr) == (0, "")
