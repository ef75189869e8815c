#!/usr/bin/env python3
"""Measures what code mode saves, and what 100 agents at once take, against a scripted model.

Run it on Linux after `cargo build --release`.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from limits import BINARY

Json = dict[str, Any]
Calls = list[tuple[str, Json]]
FILES = 30
AGENTS = 100
SCRIPT = """const paths = (await tools.glob({pattern: "*.py"})).trim().split("\\n");
const texts = await Promise.all(paths.map(path => tools.read({path})));
return texts.filter(text => text.includes("TODO")).length"""


class Model(ThreadingHTTPServer):
    """Makes the calls that `script` gives for a request's messages, and keeps each request's size."""

    request_queue_size = 2 * AGENTS
    script: Callable[[list[Json]], Calls]
    sizes: list[int]


class Handler(BaseHTTPRequestHandler):
    server: Model

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.sizes.append(len(raw))
        calls = [
            {"index": at, "function": {"name": name, "arguments": json.dumps(given)}}
            for at, (name, given) in enumerate(
                self.server.script(json.loads(raw)["messages"])
            )
        ]
        delta = {"tool_calls": calls} if calls else {"content": "done"}
        chunk = {"choices": [{"delta": delta, "finish_reason": "stop"}]}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def start(model: Model, root: Path, *arguments: str) -> subprocess.Popen[bytes]:
    model.sizes = []
    url = f"http://127.0.0.1:{model.server_port}/v1"
    return subprocess.Popen(
        [BINARY, *arguments, "--base-url", url, "--model", "m", "--json"],
        cwd=root / "project",
        env={"PATH": os.environ["PATH"], "HAMES_HOME": str(root / "home")},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def finish(hames: subprocess.Popen[bytes]) -> Json:
    account: Json = json.loads(hames.communicate()[0].splitlines()[-1])["data"]
    if hames.returncode != 0:
        raise RuntimeError(account["error"])
    return account


def step(messages: list[Json]) -> int:
    return sum(message["role"] == "assistant" for message in messages)


def code_mode(model: Model, root: Path) -> None:
    for number in range(FILES):
        lines = [f"def step_{at}(value): return value + {at}" for at in range(100)]
        lines += ["# TODO"] * (number % 3 == 0)
        (root / f"project/{number}.py").write_text("\n".join(lines))
    glob: Calls = [("glob", {"pattern": "*.py"})]
    reads: Calls = [("read", {"path": f"{number}.py"}) for number in range(FILES)]
    ways: dict[str, list[Calls]] = {
        "one read in each step": [glob, *([read] for read in reads)],
        "all reads in one step": [glob, reads],
        "code": [[("tool_search", {"query": "code"})], [("code", {"source": SCRIPT})]],
    }
    for name, steps in ways.items():
        model.script = in_turn(steps)
        usage = finish(start(model, root, "exec", "How many have a TODO?"))["usage"]
        print(f"{name}: {len(model.sizes)} requests, {usage['input']} tokens in")


def in_turn(steps: list[Calls]) -> Callable[[list[Json]], Calls]:
    return lambda messages: [*steps, []][step(messages)]


def memory_mb(pid: int) -> float:
    """The proportional memory of a process and all below it."""
    total = 0.0
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        total = next(int(x.split()[1]) for x in lines if x.startswith("Pss:")) / 1000
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(memory_mb(int(one)) for one in children.read_text().split())
    return total


def many_agents(model: Model, root: Path) -> None:
    """Each reads a file and runs a command, and no step is answered before all have asked for it."""
    peak, together = 0.0, threading.Barrier(AGENTS, timeout=60)
    work = in_turn([[("read", {"path": "0.py"})], [("shell", {"command": "echo hi"})]])

    def script(messages: list[Json]) -> Calls:
        together.wait()
        return work(messages)

    model.script = script
    tasks = "".join(f'[[task]]\nid = "{at}"\nprompt = "Go."\n' for at in range(AGENTS))
    (root / "tasks.toml").write_text(f"parallel = {AGENTS}\n{tasks}")
    cap, since = f"parts.tool.agent.max_parallel={AGENTS}", time.monotonic()
    hames = start(model, root, "run", "../tasks.toml", "--set", cap)
    done = threading.Thread(target=finish, args=[hames])
    done.start()
    while done.is_alive():
        peak = max(peak, memory_mb(hames.pid))
        time.sleep(0.01)
    if hames.returncode != 0 or len(model.sizes) != 3 * AGENTS:
        raise RuntimeError(f"hames exited with {hames.returncode}")
    seconds = time.monotonic() - since
    print(f"{AGENTS} agents at once: peak PSS {peak:.0f} MB, {seconds:.1f} s in all")


def main() -> None:
    model = Model(("127.0.0.1", 0), Handler)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "project").mkdir()
        code_mode(model, Path(folder))
        many_agents(model, Path(folder))


if __name__ == "__main__":
    main()
