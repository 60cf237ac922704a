"""The perplexity of models on a text, such as a checkpoint's before and after quantizing.

tilewright quantize openai-community/gpt2 gpt2-nvfp4
python benchmarks/perplexity.py book.txt openai-community/gpt2 gpt2-nvfp4
"""

import argparse
import math
from pathlib import Path

import numpy as np

import tilewright as tw

WINDOW = 1024  # tokens: all of GPT-2's context


def read_prose(path: Path) -> str:
    """Each paragraph on one line, as in the text that the model learnt from."""
    paragraphs = path.read_text(encoding="utf-8").split("\n\n")
    return "\n\n".join(" ".join(text.split()) for text in paragraphs if text.strip())


def perplexity(model: tw.llm.Model, ids: list[int]) -> float:
    """Over windows that do not overlap."""
    losses = []
    for start in range(0, len(ids) - 1, WINDOW):
        window = ids[start : start + WINDOW + 1]
        for row, following in zip(model.logits(window[:-1]).to_numpy(), window[1:], strict=True):
            scores = row.astype(np.float64) - row.max()
            losses.append(math.log(np.exp(scores).sum()) - scores[following])
    return math.exp(np.mean(losses))


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure perplexity on a text.")
    parser.add_argument("text", type=Path)
    parser.add_argument("models", nargs="+", metavar="model", help="a folder or a name on the hub")
    parser.add_argument("--tokens", type=int, default=8192, help="how many to predict")
    arguments = parser.parse_args()

    text = read_prose(arguments.text)
    for name in arguments.models:
        ids = tw.llm.Tokenizer(name).encode(text)[: arguments.tokens + 1]
        model = tw.llm.Model.from_pretrained(name)
        print(f"{name}: {perplexity(model, ids):.2f} on {len(ids) - 1} tokens, {model.dtype}")


if __name__ == "__main__":
    main()
