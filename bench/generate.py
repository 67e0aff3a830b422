"""./dev bench generate: examples/generate beside transformers and, on the CPU, llama.cpp."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import tilec
from bench import models

PROMPT = "The history of the printing press begins"
GGUF_PARTS = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    r"self_attn.(\w)_proj": r"attn_\1",
    r"mlp.(\w+)_proj": r"ffn_\1",
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench generate", description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seeded", action="store_true", help="use seeded weights of the public model's sizes")
    parser.add_argument("--program", type=Path, help="time this build of examples/generate, and make none")
    parser.add_argument(
        "--llama-bench",
        default=Path(sys.prefix, "bin/llama-bench"),
        help="the default, conda-forge's, is built without AVX",
    )
    return parser.parse_args()


def run_program(program: Path, folder: Path, device: str, tokens: int) -> tuple[list[int], list[int], float, float]:
    """The prompt's ids, the new ones, the seconds to the first of them, and the tokens a second after it."""
    words: list[str | Path] = [program, "--ids", "--device", device, "--tokens", str(tokens), folder, PROMPT]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    prompt, made = ([int(word) for word in line.split()] for line in done.stdout.splitlines())
    seconds, _, rate = map(float, re.findall(r"[\d.]+", done.stderr))
    return prompt, made, seconds, rate


class Stopwatch:
    """A streamer for transformers, which gives it the prompt and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        self.rate = (len(self.times) - 2) / (self.times[-1] - self.times[1])


def transformers_rate(model: Any, prompt: list[int], tokens: int) -> float:
    stopwatch, ids = Stopwatch(), torch.tensor([prompt], device=model.device)
    model.generate(ids, attention_mask=ids >= 0, max_new_tokens=tokens, do_sample=False, streamer=stopwatch)
    return stopwatch.rate


def write_gguf(model: Any, path: Path, kind: str) -> None:
    """Good for timing only: it has no vocabulary, and the rotary pairs are not reordered."""
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("no_vocab")
    for name, values in model.named_parameters():
        for theirs, ours in GGUF_PARTS.items():
            name = re.sub(theirs, ours, name)
        dtype = gguf.GGMLQuantizationType[kind if values.ndim == 2 else "F32"]
        writer.add_tensor(name, gguf.quantize(values.detach().numpy(), dtype), raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp_rate(program: Path, path: Path, threads: int, tokens: int) -> float:
    options = f"--n-prompt 0 --n-gen {tokens} --threads {threads} --repetitions 1 --output json".split()
    done = subprocess.run([program, "--model", path, *options], capture_output=True, check=True)
    return float(json.loads(done.stdout)[0]["avg_ts"])


def peers(
    folder: Path, scratch: Path, device: tilec.Device, prompt: list[int], options: argparse.Namespace
) -> dict[str, Callable[[], float]]:
    from transformers import AutoModelForCausalLM

    def load(dtype: Any) -> Any:
        return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to("cuda" if device.is_gpu else "cpu")

    single, half = load(torch.float32), load(torch.bfloat16)
    rates = {
        "transformers, fp32": partial(transformers_rate, single, prompt, options.tokens),
        "transformers, bf16": partial(transformers_rate, half, prompt, options.tokens),
    }
    if not device.is_gpu:
        torch.set_num_threads(device.cores)
        for kind in ("BF16", "F16"):
            write_gguf(single, scratch / kind, kind)
            rates[f"llama.cpp, {kind}"] = partial(
                llama_cpp_rate, options.llama_bench, scratch / kind, device.cores, options.tokens
            )
    return dict(rates)


def measure(options: argparse.Namespace, scratch: Path) -> None:
    device = tilec.device(options.device)
    program = options.program or models.build_generate(scratch / "generate", device.target)
    if options.seeded:
        models.write_seeded_model(scratch, **models.PUBLIC_SIZES, is_tied=True)
    folder = scratch if options.seeded else models.fetch_public_model()
    run = partial(run_program, program, folder, device.name, options.tokens)
    prompt = run()[0]
    rivals = peers(folder, scratch, device, prompt, options)

    waits, rates = [], {name: list[float]() for name in ("generate", *rivals)}
    for _ in range(options.rounds):
        *_, seconds, rate = run()
        waits.append(seconds)
        rates["generate"].append(rate)
        for name, rival in rivals.items():
            rates[name].append(rival())
    print(f"device: {device.name}, {device.model}, {device.cores} cores")
    print(f"program: {program.stat().st_size / 1e6:.2f} MB, first token after {statistics.median(waits):.3f} s")
    for name, each in rates.items():
        print(f"{name:20} {statistics.median(each):7.1f} tokens a second, from {min(each):.1f} to {max(each):.1f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        measure(parse_options(), Path(name))
