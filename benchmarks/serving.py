"""Tokens a second over HTTP, beside the engine's own, on a seeded model of a published shape.

    python benchmarks/serving.py [--shape llama-8b] [--quantize fp8] [--only saturated]

All clients start at once, and each streams a completion from a server on loopback. They have a
process of their own. It exits with 1 if a floor is missed; those are for Llama-3.1-8B on an H100.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import socket
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple


class Load(NamedTuple):
    clients: int
    prompt_tokens: int
    new_tokens: int
    least_share: float = 0  # of the engine's own tokens a second
    least_rate: float = 0


LOADS = {
    "one": Load(1, 64, 256, least_share=0.9),
    "many": Load(64, 64, 256, least_share=0.9),
    "saturated": Load(256, 1000, 1000, least_rate=7500),
}


def prompts_of(load: Load, vocabulary: int) -> list[list[int]]:
    """New ones each time, so that none finds its prefix in the cache."""
    return [random.choices(range(vocabulary), k=load.prompt_tokens) for _ in range(load.clients)]


async def stream(port: int, prompt: list[int], new_tokens: int) -> list[float]:
    """When it was sent, and when each token came. `openai` would cost more than the server."""
    body = {"model": "m", "prompt": prompt, "max_tokens": new_tokens, "temperature": 0}
    data = json.dumps(body | {"stream": True, "ignore_eos": True})
    times = [time.perf_counter()]
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}"
    writer.write(f"{head}\r\n\r\n{data}".encode())
    if b" 200 " not in (status := await reader.readline()):
        raise RuntimeError(f"the server answered {status!r}")
    while not (event := await reader.readuntil(b"\n\n")).endswith(b"[DONE]\n\n"):
        times += [time.perf_counter()] * event.count(b"#")  # each token's text has one
    writer.close()
    if len(times) != 1 + new_tokens:
        raise RuntimeError(f"{len(times) - 1} tokens came; expected {new_tokens}")
    return times


def run_clients(port: int, load: Load, vocabulary: int) -> list[list[float]]:
    async def all_at_once(prompts: list[list[int]]) -> list[list[float]]:
        return await asyncio.gather(*(stream(port, prompt, load.new_tokens) for prompt in prompts))

    return asyncio.run(all_at_once(prompts_of(load, vocabulary)))


def write_tokenizer(folder: Path, vocabulary: int) -> Path:
    from tokenizers import Tokenizer, decoders, models

    tokenizer = Tokenizer(models.BPE({f"Ġ#{id}": id for id in range(vocabulary)}, []))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def milliseconds(seconds: list[float]) -> str:
    slowest = sorted(seconds)[round(0.99 * (len(seconds) - 1))]
    return f"{1e3 * statistics.median(seconds):.1f} / {1e3 * slowest:.1f}"


def main() -> int:
    import uvicorn

    import tilewright as tw
    from tilewright.bench.suites.model_shapes import SHAPES, seeded_model
    from tilewright.serve import ServedModel, create_app

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", choices=SHAPES, default="llama-8b")
    parser.add_argument("--quantize", default="fp8", help="a format, or none")
    parser.add_argument("--only", choices=LOADS, nargs="+", default=[*LOADS])
    arguments = parser.parse_args()

    device = "cuda" if tw.is_cuda_available() else "cpu"
    format = None if arguments.quantize == "none" else arguments.quantize
    model = seeded_model(
        arguments.shape, device, quantize=format, quantize_activations=format == "fp8"
    )
    with tempfile.TemporaryDirectory() as folder:
        tokenizer = tw.llm.Tokenizer(write_tokenizer(Path(folder), model.vocab_size))
    app = create_app({"m": ServedModel(model, tokenizer)})
    listener = socket.socket(proto=socket.IPPROTO_TCP)  # or asyncio leaves Nagle's delay on
    listener.bind(("127.0.0.1", 0))
    listener.listen(1024)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()

    def engine_rate(load: Load) -> float:
        prompts = prompts_of(load, model.vocab_size)
        start = time.perf_counter()
        model.generate(prompts, load.new_tokens, stop_at_eos=False)
        return load.clients * load.new_tokens / (time.perf_counter() - start)

    print(f"{arguments.shape}, {arguments.quantize}, on {tw.get_device_capabilities(device).name}")
    print("clients | in | out | tokens/s | of the engine's | first token, ms | between tokens, ms")
    missed = False
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as clients:

        def over_http(load: Load) -> list[list[float]]:
            return clients.submit(
                run_clients, listener.getsockname()[1], load, model.vocab_size
            ).result()

        over_http(Load(1, 64, 4))
        for load in map(LOADS.__getitem__, arguments.only):
            # The first of the engine's runs makes its graphs and grows its cache.
            own = max(engine_rate(load) for _ in range(2)) if load.least_share else None
            times = over_http(load)
            seconds = max(each[-1] for each in times) - min(each[0] for each in times)
            rate = load.clients * load.new_tokens / seconds
            waits = milliseconds([each[1] - each[0] for each in times])
            gaps = milliseconds([b - a for each in times for a, b in pairwise(each[1:])])
            share = f"{rate / own:.2f}" if own else ""
            print(*load[:3], f"{rate:.0f}", share, waits, gaps, sep=" | ", flush=True)
            missed |= rate < max(load.least_rate, load.least_share * (own or 0))
    print("Times are the median / the 99th percentile.")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
