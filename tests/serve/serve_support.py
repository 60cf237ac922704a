"""A tiny chat model in a folder, and `tilewright serve` as a process of its own."""

import contextlib
import http.client
import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tilewright._catalogue.decoders import seeded_tensors, small_config

for package in ("fastapi", "uvicorn", "prometheus_client", "tokenizers", "safetensors"):
    pytest.importorskip(package)
openai = pytest.importorskip("openai")

CONTEXT = 32768
MARKS = ["<|user|>", "<|assistant|>", "<|system|>", "<|end|>"]
TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}{% if shout %}!{% endif %}"
)
HELLO = [{"role": "user", "content": "Hello"}]


def write_tokenizer(folder, marks=MARKS):
    """A token for each byte, and then the marks."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: id for id, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(marks)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def write_tiny_model(folder):
    """It never stops by itself, and its vocabulary is padded beyond its tokenizer's."""
    from safetensors.numpy import save_file

    config = small_config(
        "llama", vocab_size=272, max_position_embeddings=CONTEXT, tie_word_embeddings=False
    )
    tensors = seeded_tensors(config, "float32")
    save_file(
        {n: np.ascontiguousarray(t) for n, t in tensors.items()}, folder / "model.safetensors"
    )
    (folder / "config.json").write_text(json.dumps(config))
    return write_tokenizer(folder)


class Server(NamedTuple):
    process: subprocess.Popen
    port: int
    log: Path
    key: str

    def client(self, **options):
        url = f"http://127.0.0.1:{self.port}/v1"
        return openai.OpenAI(**{"base_url": url, "api_key": self.key, "max_retries": 0, **options})

    def send(self, path, body=None, **headers):
        """Returns the connection, whose answer has not been read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Authorization": f"Bearer {self.key}", **headers}
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def ask(self, path, body=None, **headers):
        with contextlib.closing(self.send(path, body, **headers)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metric(self, name, **labels):
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(self.ask("/metrics")[1])
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def sequences(self):
        return self.metric("tilewright_running") + self.metric("tilewright_waiting")


def eventually(holds, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@contextlib.contextmanager
def serving(log, *arguments, key="unused", cwd=None):
    command = [sys.executable, "-m", "tilewright", "serve", *map(str, arguments), "--port", "0"]
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, cwd=cwd) as process,
    ):

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"http://[\d.]+:(\d+)/v1", log.read_text())

        try:
            yield Server(process, int(eventually(address, 300)[1]), log, key)
        finally:
            process.kill()
