"""The device memory that a model takes beyond its weights and its KV cache.

    python benchmarks/model_memory.py

Each model is loaded, reads a prompt of 4096 tokens, and then generates for 16 prompts at once. The
figure is the most that it held at any time. It exits with 1 if that is over 10% more.
"""

import sys

import numpy as np

import tilewright as tw
from tilewright.bench.suites.model_shapes import SHAPES, SeededTensors

MODELS = [
    ("llama-1b", None),
    ("llama-8b", None),
    ("llama-8b", "nvfp4"),
    ("gpt-oss-20b", None),
    ("qwen3-30b", "nvfp4"),
]
MOST_EXTRA = 0.1


def bytes_of(shape: str, quantize: str | None) -> tuple[int, int, int]:
    """Of the weights, of the cache, and at the peak."""
    config = SHAPES[shape]
    tensors = SeededTensors(config, "cuda")  # as a file would be, it is not the model's
    rng = np.random.default_rng(0)
    context = tw.scheduler.create_context(shape)
    with context:
        model = tw.llm.Model(config, tensors, dtype="bfloat16", quantize=quantize)
        for prompts in [(1, 4096), (16, 256)]:
            model.generate(rng.integers(model.vocab_size, size=prompts).tolist(), 16)
    token_values = config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"]
    cache = model.stats().cache_tokens * 2 * token_values * model.dtype.itemsize
    sizes = model.weight_bytes, cache, context.stats().peak_vram
    del model
    tw.scheduler.destroy_context(context)
    return sizes


def main() -> int:
    print("model | weights, GB | cache, GB | peak, GB | beyond both")
    extras = []
    for shape, quantize in MODELS:
        weights, cache, peak = bytes_of(shape, quantize)
        extras.append(peak / (weights + cache) - 1)
        gigabytes = (f"{size / 1e9:.2f}" for size in (weights, cache, peak))
        print(f"{shape} {quantize or ''}", *gigabytes, f"{extras[-1]:.1%}", sep=" | ", flush=True)
    return int(max(extras) > MOST_EXTRA)


if __name__ == "__main__":
    sys.exit(main())
