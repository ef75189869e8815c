"""A scratch project, a scripted model, and a record of all that the binary is sent and says."""

import json
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest

Json = dict[str, Any]
HERE = Path(__file__).parent


def reply(messages: list[Json]) -> Json:
    """A prompt's line `call TOOL {…}` is that call, `say TEXT` is that text, and `recall` lists the prompts."""
    if messages[-1]["role"] == "tool":
        return {"content": f"result: {messages[-1]['content']}"}
    if len(messages) > 1 and messages[-2]["role"] == "tool" and "data:image/" in json.dumps(messages[-1]):
        return {"content": "an image came"}

    def lines(message: Json) -> list[str]:
        content = message["content"]
        return str(content if isinstance(content, str) else "\n".join(p.get("text", "") for p in content)).split("\n")

    said = [line for message in messages if message["role"] == "user" for line in lines(message)]
    orders = [line for line in said if line.startswith(("call ", "say ", "recall"))]
    match orders[-1].split(" ", 2) if orders else []:
        case ["call", name, arguments]:
            call = {"index": 0, "id": f"c{len(messages)}", "function": {"name": name, "arguments": arguments}}
            return {"reasoning_content": "A call is needed.", "tool_calls": [call]}
        case ["say", *words]:
            return {"content": " ".join(words)}
        case _:
            return {"content": "\n".join(orders)}


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        delta = reply(json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"])
        choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if "tool_calls" in delta else "stop"}
        chunk = {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


@dataclass
class World:
    root: Path
    project: Path
    env: dict[str, str]

    def link(self, name: str) -> Path:
        path = self.root / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.symlink_to(os.environ["HAMES_BIN"])
        return path

    def recorded(self, name: str) -> str:
        """A program that is the binary under this name, and keeps a copy of each run's input and output."""
        path, log = self.root / name, self.root / "traffic-$$"
        path.write_text(f'#!/bin/bash\ntee {log}.in | {self.link(name)} "$@" | tee {log}.out\n')
        path.chmod(0o755)
        return str(path)

    def traffic(self) -> Iterator[tuple[Json, str]]:
        """Each message of the binary's, with its method, or for a response that of its request."""

        def read(path: Path) -> list[Json]:
            # A client may end the program in the middle of a line.
            return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]

        for path in self.root.glob("traffic-*.out"):
            asked = {m["id"]: m["method"] for m in read(path.with_suffix(".in")) if "id" in m and "method" in m}
            yield from ((message, message.get("method") or asked[message["id"]]) for message in read(path))

    def run(self, *command: str | Path) -> str:
        words = [str(word) for word in command]
        return subprocess.check_output(words, env=self.env, cwd=self.project, text=True, timeout=120)


@pytest.fixture
def world() -> Iterator[World]:
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes and "HOME" not in os.environ, "run these through scripts/interop"
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        root = Path(name)
        subprocess.run(["git", "init", "--quiet", root / "project"], check=True)
        (root / "hames-home").mkdir()
        (root / "hames-home/config.toml").write_text(
            f'model = "scripted"\nbase_url = "http://127.0.0.1:{model.server_port}/v1"\ncontext_window = 100000\n'
        )
        env = {"PATH": os.environ["PATH"], "HOME": name, "HAMES_HOME": str(root / "hames-home")}
        yield World(root, root / "project", env)
        model.shutdown()
