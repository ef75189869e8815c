#!/usr/bin/env python3
"""Holds many concurrent sessions with host tools in one server, and checks that every event arrives once, in order.

Run it on Linux after `cargo build --release`. It speaks the bare protocol, as an SDK would hide a repeated event.
A step is timed from the model's reply to its next request, so it includes the call to the host and back.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import itertools
import json
import multiprocessing
import os
import random
import re
import resource
import socket
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import quantiles
from typing import Any

TOOL = {"name": "note", "parameters": {"type": "object"}}


def model(listener: socket.socket) -> None:
    """Follows the prompt `steps=N think=SECONDS`. Each call carries the time that its reply was sent."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    chance = random.Random(1)

    async def reply(request: bytes) -> dict[str, Any]:
        arrived = time.monotonic()
        *_, order = re.finditer(rb"steps=(\d+) think=([\d.]+)", request)
        sent = re.findall(rb"noted ([\d.]+)", request[order.end() :])
        await asyncio.sleep(float(order[2]) * chance.uniform(0.5, 1.5))
        text = f"took {arrived - float(sent[-1]):.6f}" if sent else ""
        if len(sent) == int(order[1]):
            return {"content": text}
        call = {"name": "note", "arguments": json.dumps({"sent": time.monotonic()})}
        return {"content": text, "tool_calls": [{"index": 0, "function": call}]}

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while length := re.search(
                rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")
            ):
                delta = await reply(await reader.readexactly(int(length[1])))
                chunk = {"choices": [{"delta": delta, "finish_reason": "stop"}]}
                body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
                head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n"
                writer.write((head + body).encode())
        writer.close()

    async def main() -> None:
        server = await asyncio.start_server(serve, sock=listener, backlog=4096)
        await server.serve_forever()

    asyncio.run(main())


class Host:
    """One connection that serves the tool, and keeps what it is sent of each session."""

    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self.writer = writer
        self.ids = itertools.count()
        self.answers: dict[int, asyncio.Future[Any]] = {}
        self.ends: dict[str, asyncio.Future[None]] = {}
        self.hashes: dict[str, list[str]] = defaultdict(list)
        self.keys: list[str] = []
        self.latencies: list[float] = []
        self.held: asyncio.Queue[dict[str, Any]] | None = None

    def send(self, **message: object) -> None:
        self.writer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def call(self, method: str, **params: object) -> Any:
        number = next(self.ids)
        answer = self.answers[number] = asyncio.Future()
        self.send(id=number, method=method, params=params)
        return await answer

    def run_tool(self, request: dict[str, Any]) -> None:
        self.keys.append(request["params"]["key"])
        text = f"noted {request['params']['arguments']['sent']}"
        self.send(
            id=request["id"], result={"content": [{"type": "text", "text": text}]}
        )

    def take_event(self, session: str, event: dict[str, Any]) -> None:
        hashes, kind, data = self.hashes[session], event["type"], event["data"]
        hashes.append(event["hash"])
        if event["seq"] != len(hashes):
            raise RuntimeError(f"{session}: event {event['seq']} came as {len(hashes)}")
        if kind == "request.finished" and (text := data["reply"].get("text")):
            self.latencies.append(float(text.split()[1]))
        elif kind == "request.failed" or data.get("status", "ok") != "ok":
            raise RuntimeError(f"{session}: {kind}: {data}")
        elif kind == "turn.ended":
            if data["outcome"] != "done":
                raise RuntimeError(f"{session}: {data}")
            self.ends.pop(session).set_result(None)

    async def read(self, reader: asyncio.StreamReader) -> None:
        async for line in reader:
            match message := json.loads(line):
                case {"method": "session/event", "params": params}:
                    self.take_event(params["session"], params["event"])
                case {"method": "tool/call"} if self.held:
                    self.held.put_nowait(message)
                case {"method": "tool/call"}:
                    self.run_tool(message)
                case {"error": error}:
                    raise RuntimeError(error["message"])
                case {"id": number, "result": result}:
                    self.answers.pop(number).set_result(result)
        raise RuntimeError("the server ended")

    async def open(self) -> str:
        config = {"permissions": {"allow": ["tool(note)"]}}
        setup = {"profile": "embedded", "tools": [TOOL], "config": config}
        session: str = (await self.call("session/create", setup=setup))["session"]
        await self.call("session/subscribe", session=session)
        return session

    async def turn(self, session: str, steps: int, think: float) -> None:
        end = self.ends[session] = asyncio.Future()
        text = f"steps={steps} think={think}"
        await self.call("turn/start", session=session, text=text)
        await end

    async def compare_with_log(self, session: str) -> None:
        stored: list[str] = []
        while page := await self.call(
            "session/events", session=session, after=len(stored)
        ):
            stored += [event["hash"] for event in page]
        if stored != self.hashes[session]:
            raise RuntimeError(f"{session}: the events sent differ from the log")


def memory_mb(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def measure(host: Host, pid: int, count: int, steps: int, think: float) -> bool:
    await host.call("tools/register", names=["note"])
    empty, began = memory_mb(pid, "VmRSS"), time.monotonic()
    sessions = await asyncio.gather(*(host.open() for _ in range(count)))
    print(f"{count} sessions opened in {time.monotonic() - began:.1f} s")

    # No call is answered until every session is inside one, which shows that they are concurrent.
    held = host.held = asyncio.Queue()
    turns = asyncio.gather(*(host.turn(session, 1, 0) for session in sessions))
    requests = [await held.get() for _ in sessions]
    inside = (memory_mb(pid, "VmRSS") - empty) / count
    host.held = None
    for request in requests:
        host.run_tool(request)
    await turns

    for name, delay in ((f"model takes {think:g} s", think), ("instant model", 0)):
        host.latencies.clear()
        began, cpu = time.monotonic(), cpu_seconds(pid)
        await asyncio.gather(*(host.turn(one, steps, delay) for one in sessions))
        seconds, done = time.monotonic() - began, len(host.latencies)
        cuts = quantiles(host.latencies, n=100)
        print(
            f"{name}: {done / seconds:.0f} steps/s, p50 {cuts[49] * 1000:.1f} ms, p99 {cuts[98] * 1000:.1f} ms, "
            f"{(cpu_seconds(pid) - cpu) / done * 1000:.2f} ms of the server's CPU a step"
        )
    peak = memory_mb(pid, "VmHWM")
    each = (peak - empty) / count
    print(
        f"memory: {empty:.0f} MB empty; a session adds {inside:.2f} MB inside its first call; "
        f"at the peak of {peak:.0f} MB it adds {each:.2f} MB"
    )

    for session in sessions:
        await host.compare_with_log(session)
    if not len(host.keys) == len(set(host.keys)) == count * (1 + 2 * steps):
        raise RuntimeError("a call was lost or repeated")
    events = sum(map(len, host.hashes.values()))
    print(f"{events} events and {len(host.keys)} calls, each once and in order")
    return each < 1


async def run(options: argparse.Namespace, port: int, root: str) -> bool:
    server = await asyncio.create_subprocess_exec(
        *(options.binary.resolve(), "serve", "--stdio", "--model", "bench"),
        *("--base-url", f"http://127.0.0.1:{port}/v1"),
        cwd=root,
        env={"HOME": root, "HAMES_HOME": f"{root}/home"},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        limit=1 << 26,
    )
    assert server.stdin and server.stdout
    host = Host(server.stdin)
    try:
        async with asyncio.timeout(900), asyncio.TaskGroup() as tasks:
            reader = tasks.create_task(host.read(server.stdout))
            sizes = options.sessions, options.steps, options.think
            fits = await measure(host, server.pid, *sizes)
            reader.cancel()
        return fits
    finally:
        with contextlib.suppress(ProcessLookupError):
            server.kill()
        await server.communicate()


def main() -> None:
    release = Path(__file__).resolve().parents[1] / "target/release/hames"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", nargs="?", type=Path, default=release)
    parser.add_argument("--sessions", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=10, help="in each timed turn")
    parser.add_argument("--think", type=float, default=2, help="the paced model's mean")
    options = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    multiprocessing.Process(target=model, args=(listener,), daemon=True).start()
    with tempfile.TemporaryDirectory() as root:
        if not asyncio.run(run(options, listener.getsockname()[1], root)):
            sys.exit("a session takes more than 1 MB")


if __name__ == "__main__":
    main()
