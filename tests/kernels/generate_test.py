"""examples/generate, on a tiny model with seeded weights."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from bench import models, references
from tests.conftest import Command
from tests.kernels.library import ACTIVATIONS, LONG_OFF_THE_CPU, generated_ids

ON_THE_CPU = pytest.mark.parametrize("device", ["cpu"])


@pytest.fixture
def weights(tmp_path: Path) -> dict[str, Any]:
    return models.write_seeded_model(tmp_path, 2, 96, 200, heads=4, kv_heads=2, vocabulary=300, is_tied=False)


def logits(weights: dict[str, Any], ids: list[int]) -> Any:
    def linear(x: Any, name: str) -> Any:
        return x @ weights[f"{name}.weight"].T

    def norm(x: Any, name: str) -> Any:
        return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def heads(x: Any, is_turned: bool) -> Any:
        x = x.reshape(len(ids), -1, 64).swapaxes(0, 1)
        angle = is_turned * np.arange(len(ids))[:, None] * 1e5 ** -(np.arange(32) / 32)
        turned = (x[..., :32] + 1j * x[..., 32:]) * np.exp(1j * angle)
        return np.concatenate([turned.real, turned.imag], axis=2).repeat(4 // len(x), axis=0)[None]

    x = weights["model.embed_tokens.weight"][ids].astype(np.float64)
    for layer in ("model.layers.0", "model.layers.1"):
        unit = norm(x, f"{layer}.input_layernorm")
        q, k, v = (heads(linear(unit, f"{layer}.self_attn.{name}_proj"), name != "v") for name in "qkv")
        mixed = references.attention(q, k, v, causal=True)[0].swapaxes(0, 1).reshape(len(ids), -1)
        x = x + linear(mixed, f"{layer}.self_attn.o_proj")
        unit = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = linear(unit, f"{layer}.mlp.gate_proj"), linear(unit, f"{layer}.mlp.up_proj")
        x = x + linear(ACTIVATIONS["silu"](gate) * up, f"{layer}.mlp.down_proj")
    return linear(norm(x, "model.norm"), "lm_head")


def edit(path: Path, **changes: object) -> None:
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@LONG_OFF_THE_CPU
@pytest.mark.costly(on=["level-zero"])
@pytest.mark.parametrize("prompt", ["a", "A short prompt.", "It is read in more than one piece. " * 9], ids=len)
def test_each_token_is_the_likeliest(generate: Command, weights: dict[str, Any], tmp_path: Path, prompt: str) -> None:
    given, made = generated_ids(generate, tmp_path, prompt, 20)
    assert given == list(prompt.encode())
    assert made == logits(weights, given + made)[len(given) - 1 : -1].argmax(axis=1).tolist()
    assert len(made) == 20 and len(set(made)) > 3


@ON_THE_CPU
@pytest.mark.usefixtures("weights")
def test_text_ends_at_the_end_token(generate: Command, tmp_path: Path) -> None:
    made = generated_ids(generate, tmp_path, "Hello", 12)[1]
    edit(tmp_path / "config.json", eos_token_id=[999, made[-1]])
    before = made[: made.index(made[-1])]
    text = b"".join(bytes([id]) if id < 256 else b"<end>" * (id == 256) for id in before)
    assert generate(tmp_path, "Hello").stdout == text.decode(errors="replace").replace("\r", "\n") + "\n"


@ON_THE_CPU
@pytest.mark.usefixtures("weights")
@pytest.mark.parametrize(
    ("prompt", "tokens"),
    [
        ("abc", [ord("a"), 256]),  # the first merge in the list wins, not the first in the text
        ("ab abab", [257, 258, 257]),
        ("12", list(b"12")),  # digits stay alone, whatever the merges
        ("a   ab  1", [*b"a", 260, 258, 260, *b"1"]),  # a word takes the last space before it, and a digit does not
        ("é<end>é<en", [261, 262, 261, *b"<en"]),
    ],
)
def test_tokens(generate: Command, tmp_path: Path, prompt: str, tokens: list[int]) -> None:
    models.write_tokenizer(tmp_path, ("b c", "a b", "Ġ ab", "1 2", "Ġ Ġ", "Ã ©"))
    assert generated_ids(generate, tmp_path, prompt, 1)[0] == tokens


def assert_refused(generate: Command, message: str, *words: object) -> None:
    done = generate(*words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith("generate: ") and message in done.stderr


@ON_THE_CPU
@pytest.mark.usefixtures("weights")
@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config", {"model_type": "gpt2"}, "config.json must describe a llama model"),
        ("config", {"rope_scaling": {"factor": 2}}, "unscaled rotary embedding"),
        ("config", {"hidden_size": "wide"}, "in config.json: Expected integer"),
        ("config", {"hidden_size": 64}, "96"),
        ("config", {"head_dim": 48}, "a head 64 or 128 elements, not 48"),
        ("config", {"num_attention_heads": 0}, "a layer and a head"),
        ("config", {"num_key_value_heads": -1}, "an array cannot have the size -1"),
        ("config", {"num_hidden_layers": 3}, "cannot read model.layers.2.input_layernorm.weight"),
        ("config", {"max_position_embeddings": 100}, "up to 130 tokens, and the model takes 100"),
        ("tokenizer", {"normalizer": {"type": "NFC"}}, "tokenizer.json must describe byte-level BPE"),
        ("tokenizer", {"post_processor": {"type": "TemplateProcessing"}}, "no other steps"),
        ("tokenizer", {"added_tokens": [{"id": 300, "content": "H"}]}, "the model has no token 300"),
        ("tokenizer", {"added_tokens": [{"id": 3, "content": ""}]}, "cannot read added token 0"),
        ("tokenizer", {"model": {"type": "BPE", "vocab": {"H": 1}, "merges": []}}, "must count from 0"),
        ("tokenizer", {"model": {"type": "BPE", "vocab": {}, "merges": [1]}}, "cannot read merge 0"),
        ("tokenizer", {"model": {"type": "BPE", "vocab": {"H": 0, "i": 1}, "merges": [["H", "i"]]}}, "gives no token"),
    ],
)
def test_other_models(generate: Command, tmp_path: Path, file: str, changes: dict[str, object], message: str) -> None:
    edit(tmp_path / f"{file}.json", **changes)
    assert_refused(generate, message, tmp_path, "Hi")


@ON_THE_CPU
@pytest.mark.usefixtures("weights")
def test_bad_input(generate: Command, tmp_path: Path) -> None:
    assert_refused(generate, "the prompt has no tokens", tmp_path, "")
    assert_refused(generate, "the prompt must be UTF-8", tmp_path, os.fsdecode(b"a \xff"))
    assert_refused(generate, "nowhere/tokenizer.json", tmp_path / "nowhere", "Hi")
    assert generate("--tokens", "0", tmp_path, "Hi").returncode == generate(tmp_path).returncode == 2
    path = tmp_path / "model.safetensors"
    whole = path.read_bytes()
    for damaged, message in (
        (whole[:-1], "the offsets of lm_head.weight in model.safetensors do not fit"),
        (whole[:100], "is cut short"),
        (b"", "is cut short"),
        (whole.replace(b"{", b"[", 1), "in the header of"),
        (whole.replace(b'"BF16"', b'"F16" '), "must be a vector or a matrix of BF16"),
    ):
        path.write_bytes(damaged)
        assert_refused(generate, message, tmp_path, "Hi")
