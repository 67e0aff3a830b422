"""Compares another project's autograd function, launched through the stand-ins, with a reference in PyTorch."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pytest
import torch

import tilec

if torch.cuda.is_available():
    torch.set_default_device("cuda")  # the packages choose it too


@dataclasses.dataclass(frozen=True)
class Case:
    function: str  # the autograd function's class, which must be in the result's graph
    actual: Callable[..., Any]
    reference: Callable[..., Any]
    inputs: Sequence[Any]
    tolerance: float = 1e-4  # of a tensor's largest magnitude


def randn(*shape: int) -> Any:
    """An input that gets a gradient."""
    return torch.randn(shape).requires_grad_()


def leaf(tensor: Any) -> Any:
    return tensor.detach().requires_grad_()


def _functions_in(node: Any, seen: set[Any]) -> Iterator[str]:
    if node is not None and node not in seen:
        seen.add(node)
        yield type(node).__name__.removesuffix("Backward")
        for parent, _ in node.next_functions:
            yield from _functions_in(parent, seen)


def _evaluate(function: Callable[..., Any], inputs: Sequence[Any]) -> tuple[dict[str, Any], set[str]]:
    """The outputs and gradients, and the functions in the graph. Some kernels overwrite what they are given."""
    returned = function(*(one.clone() for one in inputs))
    outputs = [one for one in (returned if isinstance(returned, tuple) else [returned]) if one is not None]
    found = {f"output {index}": one.detach().clone() for index, one in enumerate(outputs)}
    functions = {name for one in outputs for name in _functions_in(one.grad_fn, set())}
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(one.shape, generator=generator, device="cpu").to(one) for one in outputs]
    gradients = torch.autograd.grad(outputs, [one for one in inputs if one.requires_grad], weights)
    return found | {f"gradient {index}": one for index, one in enumerate(gradients)}, functions


def _check(case: Case) -> int:
    """Returns the number of tilec's launches."""
    before = tilec.launches.total()
    expected, _ = _evaluate(case.reference, case.inputs)
    assert tilec.launches.total() == before, "the reference launches kernels"
    actual, functions = _evaluate(case.actual, case.inputs)
    assert case.function in functions
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        scale = wanted.abs().max().item()
        assert scale > 0, f"the reference's {name} is zero"
        torch.testing.assert_close(
            actual[name].float(), wanted.float(), rtol=0, atol=case.tolerance * scale,
            msg=lambda text, name=name: f"{name}: {text}",
        )  # fmt: skip
    return tilec.launches.total() - before


def comparing(package: str, cases: Mapping[str, Callable[[], Case]]) -> Callable[[str], None]:
    """A test of each case, which prints its count of launches."""

    @pytest.mark.parametrize("name", cases)
    def test(name: str) -> None:
        torch.manual_seed(0)
        launches = _check(cases[name]())
        print(f"{package} {name}: {launches} launches")
        assert launches > 0

    return test
