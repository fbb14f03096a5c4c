"""The two agents. Each is a context that gives a function from a question and folder to an answer.

Both get the same model in the same engine, at temperature 0, and can only read the folder.
"""

import json
import os
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import tomlkit
from grading import Answer

from hotgraph import connect
from hotgraph.base.errors import HotgraphError
from hotgraph.base.events import Event, Kind
from hotgraph.base.home import Home
from hotgraph.client import launch
from hotgraph.node.config import set_up

Ask = Callable[[str, Path], Answer]
WINDOW = 8192


@dataclass(frozen=True)
class Model:
    name: str  # a GGUF file for the embedded engine, or the server's name for the model
    server: str = ""
    threads: int = 0


def _output(*command: str | Path, **options) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@contextmanager
def _engine(model: Model) -> Iterator[str]:
    """The socket of hotgraph's embedded llama.cpp, which keeps its prompt cache."""
    path = f"{tempfile.mkdtemp()}/engine.sock"  # the engine removes the folder
    settings = {"file": model.name, "socket": path, "window": WINDOW, "threads": model.threads}
    with subprocess.Popen(
        [sys.executable, "-m", "hotgraph.models.embedded.engine"],
        env={"GOMP_SPINCOUNT": "3000"} | os.environ,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as engine:
        print(json.dumps(settings | {"parallel": 1, "cache": "f16"}), file=engine.stdin, flush=True)
        if not any("ready" in line for line in engine.stdout):
            sys.exit(f"{model.name} didn't load.")
        yield path


@contextmanager
def _relay(model: Model) -> Iterator[str]:
    """A socket that leads to the server, for a jail that has no network."""
    url = urlsplit(model.server)

    def copy(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def handle(near: socket.socket, *_) -> None:
        with socket.create_connection((url.hostname, url.port or 80)) as far:
            threading.Thread(target=copy, args=(near, far), daemon=True).start()
            copy(far, near)

    with (
        tempfile.TemporaryDirectory() as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/server.sock", handle) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address
        finally:
            server.shutdown()


@contextmanager
def smolagents(model: Model) -> Iterator[Ask]:
    script = Path(__file__).resolve().with_name("smol_agent.py")
    _output("uv", "sync", "--quiet", "--script", script)
    python = _output("uv", "python", "find", "--script", script).strip()
    prefixes = _output(python, "-c", "import sys; print(sys.prefix, sys.base_prefix, sep='\\n')")

    def ask(question: str, folder: Path) -> Answer:
        jail = ["bwrap", "--unshare-all", "--die-with-parent", "--clearenv", "--cap-drop", "ALL"]
        jail += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--chdir", folder]
        jail += ["--setenv", "PATH", "/usr/bin:/bin", "--setenv", "HOME", "/tmp"]
        system = ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ssl")
        for path in (*system, *prefixes.splitlines(), script, door, folder):
            jail += ["--ro-bind-try", path, path]
        command = [*jail, python, script, door, model.name, question]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"smolagents could not run:\n{done.stderr[-2000:]}")
        return Answer(**json.loads(done.stdout.splitlines()[-1]))

    with (_relay if model.server else _engine)(model) as door:
        yield ask


@contextmanager
def hotgraph(model: Model) -> Iterator[Ask]:
    def ask(question: str, folder: Path) -> Answer:
        events = []

        def watch(event: Event) -> None:
            events.append(event)
            if event.kind is Kind.WAITING:  # it wants more than the folder, and nobody is there
                for waiting in node.pending():
                    node.deny(waiting.id)

        try:
            report = node.ask(question, read=[folder], on_event=watch)
            marks = [f"unverified: {value}" for value in report.unverified]
            answer = Answer(report.answer, marks + report.warnings)
        except HotgraphError as error:
            if not any(event.kind is Kind.THINKING for event in events):
                raise
            answer = Answer("", [str(error)])
        turns = node.trace(next(event.thread for event in events if event.thread)).turns
        for exchange in (exchange for turn in turns for exchange in turn["exchanges"]):
            said, reply = exchange["prompt"]["messages"][-1]["content"], exchange["completion"]
            answer.transcript += [said, reply["text"]]
            answer.tokens.append((reply["prompt_tokens"], reply["cached_tokens"]))
        return answer

    with tempfile.TemporaryDirectory() as scratch:
        home = Home(Path(scratch, "home"))
        set_up(home, "bench")
        models = {"default": f"{'openai' if model.server else 'embedded'}:{model.name}"}
        models |= {"openai": model.server} if model.server else {}
        models |= {"threads": model.threads} if model.threads else {}
        config = tomlkit.parse(home.config.read_text())
        home.config.write_text(tomlkit.dumps(config.unwrap() | {"models": models}))
        for name in ("HOTGRAPH_MODEL", "OPENAI_BASE_URL"):
            os.environ.pop(name, None)
        try:
            with connect(home.root) as node:
                yield ask
        finally:
            launch.stop(home)


SIDES = {"smolagents": smolagents, "hotgraph": hotgraph}
