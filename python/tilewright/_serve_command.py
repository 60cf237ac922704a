"""`tilewright serve`: its arguments, its socket, and its signals."""

from __future__ import annotations

import argparse
import importlib
import ipaddress
import os
import re
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any

from tilewright._formats import FORMATS

KEY_VARIABLE = "TILEWRIGHT_API_KEY"


def _size(text: str) -> int:
    """As in tw.scheduler, a GB is 2^30 bytes."""
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMG])I?B?|B)?", text.upper())):
        raise ValueError("expected a size, such as 20GB or 500MB")
    return int(float(found[1]) * 1024 ** " KMG".index(found[2] or " "))


def _one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return text

    return read


_Option = tuple[Callable[[str], Any], str, str]  # how it is read, its value's name, and its help

# Arguments of ServedModel.from_pretrained, and of Limits.
_PER_MODEL: dict[str, _Option] = {
    "max_memory": (_size, "SIZE", "a budget for its weights and cache, such as 20GB"),
    "priority": (_one_of("low", "normal", "high"), "LEVEL", "low, normal or high"),
    "sm_share": (float, "SHARE", "a fraction of the GPU's SMs that it has to itself"),
    "dtype": (_one_of("float32", "float16", "bfloat16"), "DTYPE", "of its arithmetic"),
    "quantize": (_one_of(*FORMATS), "FORMAT", "rounds its weights while they load"),
    "cache_tokens": (int, "N", "the size of its KV cache (default: it grows as needed)"),
}
_LIMITS: dict[str, _Option] = {
    "body_bytes": (_size, "SIZE", "of a request (default: 4MB)"),
    "body_seconds": (int, "N", "for a request's body to arrive (default: 30)"),
    "queue": (int, "N", "sequences that run or wait, for each model (default: 1024)"),
    "choices": (int, "N", "n times the prompts of a request (default: 16)"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="a folder, or a name on the hub; also its id")
    add("--host", default="127.0.0.1", help="default: 127.0.0.1, which is this machine alone")
    add("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    key = parser.add_mutually_exclusive_group().add_argument
    key("--api-key", metavar="KEY", help=f"what clients must send (default: ${KEY_VARIABLE})")
    key("--no-api-key", action="store_true", help="serve anybody, on any address")
    for name, (_, value, help) in _LIMITS.items():
        add(f"--max-{name.replace('_', '-')}", metavar=value, help=help)
    group = parser.add_argument_group("for one model, as MODEL=VALUE, or else for each")
    for name, (_, value, help) in _PER_MODEL.items():
        flag = f"--{name.replace('_', '-')}"
        group.add_argument(flag, action="append", default=[], metavar=f"[MODEL=]{value}", help=help)


def _read(flag: str, read: Callable[[str], Any], text: str) -> Any:
    try:
        return read(text)
    except ValueError as error:
        raise ValueError(f"--{flag.replace('_', '-')} is {text!r}; {error}") from None


def options_by_model(arguments: argparse.Namespace) -> dict[str, dict[str, Any]]:
    options: dict[str, dict[str, Any]] = {model: {} for model in arguments.models}
    if len(options) < len(arguments.models):
        raise ValueError("a MODEL is given twice; expected each once, as it is also the id")
    for name, (read, _, _) in _PER_MODEL.items():
        for given in sorted(getattr(arguments, name), key=lambda text: "=" in text):
            model, equals, text = given.rpartition("=")
            if equals and model not in options:
                flag = name.replace("_", "-")
                raise ValueError(f"--{flag} names {model!r}; expected one of {[*options]}")
            for each in [model] if equals else options:
                options[each][name] = _read(name, read, text)
    return options


def _api_key(arguments: argparse.Namespace) -> str | None:
    if arguments.no_api_key:
        return None
    key = os.environ.get(KEY_VARIABLE) if arguments.api_key is None else arguments.api_key
    if key is not None and not key.strip():
        raise ValueError("the API key is empty; expected a secret")
    return key


def _bound_socket(host: str, port: int, may_be_public: bool) -> socket.socket:
    """It does not listen yet, so clients are refused while the models load."""
    if not 0 <= port < 1 << 16:
        raise ValueError(f"--port is {port}; expected 0 to 65535")
    try:
        found = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        family, kind, protocol, _, address = min(found, key=lambda each: each[0])  # IPv4 first
        if not (may_be_public or ipaddress.ip_address(address[0]).is_loopback):
            raise ValueError(
                f"other machines can reach --host {host!r}; give --api-key KEY, or --no-api-key to "
                "serve anybody"
            )
        bound = socket.socket(family, kind, protocol)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        bound.bind(address)
    except OSError as error:
        raise OSError(f"cannot listen on {host!r}, port {port}: {error.strerror}") from None
    return bound


def _impatient(server: Any) -> Callable[[int, object], None]:
    """Its handler of signals, but a second one waits for no request."""
    finish_requests = server.handle_exit

    def handle(number: int, frame: object) -> None:
        if server.should_exit:
            os._exit(128 + number)
        finish_requests(number, frame)

    return handle


def run_serve(arguments: argparse.Namespace, device: str) -> int:
    options, key = options_by_model(arguments), _api_key(arguments)
    serve, uvicorn = map(importlib.import_module, ("tilewright.serve", "uvicorn"))
    limits = serve.Limits(
        **{
            name: _read(f"max_{name}", read, text)
            for name, (read, _, _) in _LIMITS.items()
            if (text := getattr(arguments, f"max_{name}")) is not None
        }
    )
    with _bound_socket(arguments.host, arguments.port, bool(key) or arguments.no_api_key) as bound:
        models = {
            name: serve.ServedModel.from_pretrained(name, device=device, **own)
            for name, own in options.items()
        }
        app = serve.create_app(models, api_key=key, limits=limits)
        # The access log would hold whatever a client puts in a URL.
        config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_keep_alive=75)
        server = uvicorn.Server(config)
        server.handle_exit = _impatient(server)
        # uvicorn lets the running requests finish, and then raises the signal again for this.
        signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
        bound.listen(config.backlog)
        host, port = bound.getsockname()[:2]
        place = f"[{host}]" if ":" in host else host
        print(
            f"Serving {', '.join(models)} at http://{place}:{port}/v1", file=sys.stderr, flush=True
        )
        server.run([bound])
    return 0
