"""examples/generate on a public model. `./dev test --long` runs this file where transformers is installed."""

import random
from pathlib import Path
from typing import Any

import pytest
import torch
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from bench import models
from tests.conftest import Command
from tests.kernels.library import generated_ids

pytestmark = pytest.mark.parametrize("device", ["cpu"])

PROMPTS = (
    "The history of the printing press begins",
    "def fibonacci(n):\n    ",
    "1, 1, 2, 3, 5, 8, 13,",
    "Über die Brücke fährt",
    "Row, row, row your boat, gently down the stream. " * 24,
)


@pytest.fixture(scope="module")
def folder() -> Path:
    return models.fetch_public_model()


@pytest.fixture(scope="module")
def tokenizer(folder: Path) -> Any:
    return PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))


@pytest.fixture(scope="module")
def model(folder: Path) -> Any:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def continuation(model: Any, ids: list[int]) -> list[int]:
    given = torch.tensor([ids])
    return model.generate(given, attention_mask=given >= 0, max_new_tokens=48, do_sample=False)[0, len(ids) :].tolist()


@pytest.mark.parametrize("prompt", PROMPTS, ids=len)
def test_the_same_tokens(generate: Command, folder: Path, tokenizer: Any, model: Any, prompt: str) -> None:
    ids = tokenizer.encode(prompt)
    assert generated_ids(generate, folder, prompt, 48) == [ids, continuation(model, ids)]


def test_the_same_answer(generate: Command, folder: Path, tokenizer: Any, model: Any) -> None:
    question = "What is 2 + 2? Answer in one word."
    made = continuation(model, tokenizer.encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"))
    assert made[-1] == model.config.eos_token_id
    assert generate("--chat", folder, question).stdout == tokenizer.decode(made[:-1]) + "\n"


def test_awkward_text_has_the_same_tokens(generate: Command, folder: Path, tokenizer: Any) -> None:
    pieces = [
        *"  \t\n\r\xa0\u180e\u3000\x04\x85a1½Ⅷ٣.!-é中😀",
        "'s",
        "'LL",
        " the",
        "ing",
        "नमस्ते",
        "<|im_end|>",
        "<|im",
    ]
    text = "".join(random.Random(0).choices(pieces, k=600))
    assert generated_ids(generate, folder, text, 1)[0] == tokenizer.encode(text)
