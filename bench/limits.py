#!/usr/bin/env python3
"""Measures hames at sizes far beyond the usual: floods of output and huge logs.

Run it on Linux after `cargo build --release`. It needs about 2.5 GB in the temp folder.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path
from typing import Any

BINARY = Path(__file__).resolve().parents[1] / "target/release/hames"


class Model(ThreadingHTTPServer):
    """Calls each of `commands` in turn, at once, and notes when requests arrive."""

    commands: Iterator[str] = iter(())
    times: list[tuple[float, float]]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Model

    def do_POST(self) -> None:
        arrived = time.monotonic()
        self.rfile.read(int(self.headers["Content-Length"]))
        delta: dict[str, Any] = {"content": "done"}
        if command := next(self.server.commands, None):
            call = {"name": "shell", "arguments": json.dumps({"command": command})}
            delta = {"tool_calls": [{"index": 0, "function": call}]}
        chunk = {"choices": [{"delta": delta, "finish_reason": "stop"}]}
        body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
        head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n"
        self.server.times.append((arrived, time.monotonic()))
        self.wfile.write((head + body).encode())


@dataclass
class Run:
    start_ms: float
    steps_ms: list[float]
    memory_mb: float
    disk_mb: float


def memory_mb(pid: int) -> float:
    """The peak resident memory of hames and of its helpers, added up."""
    processes = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            lines = status.read_text().splitlines()
            processes.append(dict(line.split(":", 1) for line in lines))
    total, tree = 0, [pid]
    for member in tree:
        for fields in processes:
            if int(fields["PPid"]) == member:
                tree.append(int(fields["Pid"]))
            elif int(fields["Pid"]) == member:
                total += int(fields.get("VmHWM", "0").split()[0])
    return total / 1000


def disk_mb(root: Path) -> float:
    total = 0
    for path in root.rglob("*"):
        with contextlib.suppress(OSError):
            total += path.stat().st_size
    return total / 1e6


def run(model: Model, root: Path, commands: list[str], *flags: str) -> Run:
    memory = disk = 0.0

    def script() -> Iterator[str]:
        nonlocal memory, disk
        yield from commands
        # At the last request, when all has happened and nothing is cleaned up yet.
        memory, disk = memory_mb(hames.pid), disk_mb(root)

    (root / "project").mkdir(exist_ok=True)
    model.commands, model.times = script(), []
    variables = {
        "PATH": os.environ["PATH"],
        "HAMES_HOME": str(root),
        "TMPDIR": str(root),
    }
    url = f"http://127.0.0.1:{model.server_port}/v1"
    command = [str(BINARY), "exec", "--base-url", url, "--model", "m", *flags, "go"]
    since = time.monotonic()
    hames = subprocess.Popen(
        [*command, "--max-steps", "100000", "--context-window", "100000000"],
        cwd=root / "project",
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    if hames.wait() != 0 or len(model.times) != len(commands) + 1:
        raise RuntimeError(f"hames exited with {hames.returncode}")
    steps = [(after[0] - before[1]) * 1e3 for before, after in pairwise(model.times)]
    return Run((model.times[0][0] - since) * 1e3, steps, memory, disk)


def lengthen(log: Path, compactions: int, megabytes_each: int) -> None:
    """Appends stretches of large results, each ended by a compaction, to a real log."""
    events = [json.loads(line) for line in log.read_text().splitlines()]
    latest = {event["type"]: event["data"] for event in events}
    seq, previous = events[-1]["seq"], events[-1]["hash"]
    result = {
        "call": 1,
        "status": "ok",
        "content": [{"type": "text", "text": "x" * 25_000}],
    }
    summary = {"type": "user", "content": [{"type": "text", "text": "y" * 20_000}]}
    state = {"folder": latest["session.created"]["folder"], "history": [summary]}
    state |= {"model": latest["model.set"], "prompt": latest["prompt.set"]}
    stretch = [("tool.finished", json.dumps(result))] * (megabytes_each * 40)
    stretch.append(("history.compacted", json.dumps({"cause": "size", "state": state})))
    digests = {data: hashlib.sha256(data.encode()).hexdigest() for _, data in stretch}
    with log.open("a") as file:
        # The last stretch is still open, so all of it has to be read.
        for kind, data in stretch * compactions + stretch[:-1]:
            seq += 1
            header = f"{previous}\n{seq}\n0\nkernel\n{kind}\n{digests[data]}"
            previous = hashlib.sha256(header.encode()).hexdigest()
            fields = f'"seq":{seq},"time":0,"actor":"kernel","type":"{kind}"'
            file.write(f'{{{fields},"data":{data},"hash":"{previous}"}}\n')


def main() -> None:
    model = Model(("127.0.0.1", 0), Handler)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    for megabytes in (300, 3000):
        with tempfile.TemporaryDirectory() as root:
            flood = run(
                model, Path(root), [f"yes {'x' * 99} | head -c {megabytes}000000"]
            )
            print(
                f"{megabytes} MB of output: {flood.steps_ms[0] / 1e3:.1f} s, "
                f"{flood.memory_mb:.0f} MB of memory, {flood.disk_mb:.0f} MB of disk"
            )
    with tempfile.TemporaryDirectory() as root:
        run(model, Path(root), [])
        lengthen(next(Path(root).glob("sessions/*/log.jsonl")), 200, 10)
        huge = run(model, Path(root), [], "--continue")
        print(
            f"a log of {huge.disk_mb:.0f} MB with 200 compactions: "
            f"resume {huge.start_ms:.0f} ms, {huge.memory_mb:.0f} MB of memory"
        )


if __name__ == "__main__":
    main()
