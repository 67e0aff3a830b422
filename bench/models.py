"""Folders that examples/generate reads: the public model, and others of any size with seeded weights."""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

PUBLIC_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PUBLIC_SIZES = {"layers": 30, "width": 576, "inner": 1536, "heads": 9, "kv_heads": 3, "vocabulary": 49152}


def build_generate(program: Path, target: str, environment: dict[str, str] | None = None) -> Path:
    script = Path(__file__).parents[1] / "examples/generate/build.sh"
    subprocess.run([script, program, "--target", target], env=environment, check=True)
    return program


def fetch_public_model() -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(PUBLIC_MODEL, allow_patterns=["*config.json", "tokenizer.json", "model.safetensors"]))


def write_tokenizer(folder: Path, merges: tuple[str, ...] = ()) -> None:
    """Byte b is token b, merge i gives token 256 + i, and the one special token, <end>, comes next."""
    spare = iter(range(0x100, 0x200))
    letters = [chr(byte if chr(byte).isprintable() and byte != 0x20 else next(spare)) for byte in range(256)]
    spellings = [*letters, *(merge.replace(" ", "") for merge in merges)]
    steps = [
        {"type": "Digits", "individual_digits": True},
        {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
    ]
    tokenizer = {
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "added_tokens": [{"id": len(spellings), "content": "<end>"}],
        "model": {"type": "BPE", "vocab": {text: id for id, text in enumerate(spellings)}, "merges": merges},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def write_weights(folder: Path, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    random = np.random.default_rng(0)
    weights, header, offset = {}, {}, 0
    for name, shape in shapes.items():
        values: Any = random.standard_normal(shape, np.float32)
        values = values / np.float32(shape[1] ** 0.5) if len(shape) == 2 else 1 + values / 4
        weights[name] = (values.view(np.uint32) & 0xFFFF0000).view(np.float32)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [offset, offset + 2 * values.size]}
        offset += 2 * values.size
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for values in weights.values():
            file.write((values.view(np.uint32) >> 16).astype(np.uint16).tobytes())
    return weights


def write_seeded_model(
    folder: Path, layers: int, width: int, inner: int, heads: int, kv_heads: int, vocabulary: int, is_tied: bool = True
) -> dict[str, Any]:
    """Writes all three files, and returns the weights. A head has 64 elements, and no token ends a text."""
    config = {
        "model_type": "llama",
        "hidden_act": "silu",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": 64,
        "vocab_size": vocabulary,
        "max_position_embeddings": 1024,
        "rms_norm_eps": 1e-5,
        "rope_theta": 1e5,
        "tie_word_embeddings": is_tied,
        "eos_token_id": None,
    }
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    parts: dict[str, tuple[int, ...]] = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (heads * 64, width),
        "self_attn.k_proj": (kv_heads * 64, width),
        "self_attn.v_proj": (kv_heads * 64, width),
        "self_attn.o_proj": (width, heads * 64),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shapes = {f"model.layers.{i}.{part}.weight": shape for i in range(layers) for part, shape in parts.items()}
    shapes |= {"model.embed_tokens.weight": (vocabulary, width), "model.norm.weight": (width,)}
    return write_weights(folder, shapes | ({} if is_tied else {"lm_head.weight": (vocabulary, width)}))
