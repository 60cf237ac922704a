"""Turns a page of the manual into one program, which does what its reader would."""

import atexit
import os
import re
import shlex
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

PROGRAMS = {"python": [sys.executable], "tilewright": [sys.executable, "-m", "tilewright"]}


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, text) for language, text in found if language in languages]


def program_of(page):
    """Its Python blocks in order, and in a tutorial its commands too."""
    steps = ["import docs_support"]
    is_tutorial = page.parent.name == "tutorials"
    for language, text in blocks(page, "python", "sh" if is_tutorial else None):
        if language == "sh":
            steps += [f"docs_support.run({line!r})" for line in text.splitlines()]
        elif name := re.match(r"# (\w+\.py)\n", text):
            steps.append(f"docs_support.save({name[1]!r}, {text!r})")
        else:
            steps.append(text)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return re.sub(r"(?<=port )8000|(?<=:)8000", str(unused.getsockname()[1]), "\n".join(steps))


def save(name, text):
    Path(name).write_text(text)


def run(line):
    words = shlex.split(line, comments=True)
    if words[0] == "pip":
        return
    environment = dict(os.environ)
    while "=" in words[0]:
        environment.update([words.pop(0).split("=")])
    command = [*PROGRAMS[words[0]], *words[1:]]
    if words[1] == "serve":
        serve(command, port=words[words.index("--port") + 1])
    else:
        subprocess.run(command, env=environment, input="Say only hello.\n", text=True, check=True)


def serve(command, port):
    """Returns once the server answers, and leaves it running until the program ends."""
    server = subprocess.Popen(command)
    atexit.register(server.kill)
    while server.poll() is None:
        try:
            urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
            return
        except OSError:
            time.sleep(0.1)
    raise RuntimeError("the server did not start")
