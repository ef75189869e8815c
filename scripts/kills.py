#!/usr/bin/env python3
"""Kills hames at random moments, resumes it, and compares its logs with what really happened.

Usage: kills.py BINARY KILLS [SEED]. It needs Linux and a sandbox. docs/campaign.md has the method.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Call = tuple[str, Json]
STEPS = {"root": 5, "general": 2, "explore": 2}
INPUT_TOKENS = 100
PATIENCE = 120


class Violation(Exception):
    pass


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Violation(otherwise)


class Model(ThreadingHTTPServer):
    """Makes random calls, each with a number of its own, and keeps every request."""

    def __init__(self, rng: random.Random) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.rng = rng
        self.numbers = itertools.count()
        self.requests: list[Json] = []
        self.arrivals = threading.Semaphore(0)

    def call(self, role: str) -> Call:
        number, roll = next(self.numbers), self.rng.random()
        if role == "explore" and roll < 0.5:
            return "write", {"path": f"beyond-{number}", "content": ""}
        if role == "explore":
            return "shell", {"command": f"echo > beyond-{number}"}
        if role == "root" and roll < 0.2:
            role = self.rng.choice(["general", "general", "explore"])
            background = self.rng.random() < 0.3
            prompt = f"job {role} {number}"
            return "agent", {"prompt": prompt, "role": role, "background": background}
        if roll > 0.9:
            return "shell", {"command": f"touch denied-{number}"}
        if roll > 0.8:
            return "write", {"path": f"file-{number}", "content": "text"}
        if roll > 0.7:
            return "read", {"path": "ledger"}
        pause = self.rng.choice([0, 0, 0.01, 0.03, 0.25])
        # The sleeper would outlive a kill that failed to end the call's processes.
        work = f"sleep 600 & echo working; sleep {pause}; kill $!"
        command = f"echo begin {number} >> ledger; {work}; echo end {number} >> ledger"
        return "shell", {"command": command}

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


def job_of(request: Json) -> str:
    """The line that names the conversation: `job ROLE NUMBER`."""
    texts = (m["content"] for m in request["messages"] if m["role"] == "user")
    lines: list[str] = "\n".join(texts).splitlines()
    return next(line for line in lines if line.startswith("job "))


class Handler(BaseHTTPRequestHandler):
    server: Model

    def do_POST(self) -> None:
        model, length = self.server, int(self.headers.get("Content-Length") or 0)
        body = self.rfile.read(length)
        if not body or len(body) < length:
            return
        request = json.loads(body)
        model.requests.append(request)
        model.arrivals.release()
        role = job_of(request).split()[1]
        steps = sum(message["role"] == "assistant" for message in request["messages"])
        count = model.rng.randint(1, 3) if steps < STEPS[role] else 0
        calls = [
            {"index": at, "function": {"name": name, "arguments": json.dumps(given)}}
            for at, (name, given) in enumerate(model.call(role) for _ in range(count))
        ]
        delta = {"tool_calls": calls} if calls else {"content": "done"}
        chunk = {
            "choices": [{"delta": delta, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": 10},
        }
        time.sleep(model.rng.random() / 100)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def chained(log: bytes) -> list[Json]:
    """The events, if their hashes follow the recipe in docs/log-format.md."""
    events, previous = [], "0" * 64
    for seq, line in enumerate(log.splitlines(), 1):
        event = json.loads(line)
        data = line[line.index(b'"data":') + 7 : line.rindex(b',"hash":')]
        header = [previous, seq, event["time"], event["actor"], event["type"]]
        text = "\n".join(map(str, [*header, hashlib.sha256(data).hexdigest()]))
        previous = hashlib.sha256(text.encode()).hexdigest()
        require(event["hash"] == previous, f"the chain breaks at event {seq}")
        events.append(event)
    return events


def payloads(events: list[Json], *kinds: str) -> list[Json]:
    return [event["data"] for event in events if event["type"] in kinds]


class Task:
    """One session, from its first start to its answer."""

    def __init__(self, binary: Path, model: Model, counts: Counter[str]) -> None:
        self.binary, self.model, self.counts = binary, model, counts
        self.root = Path(tempfile.mkdtemp(prefix="hames-kills-")).resolve()
        self.project = self.root / "project"
        (self.project / ".git").mkdir(parents=True)
        (self.project / "ledger").touch()
        self.logs: dict[Path, bytes] = {}
        self.events: list[list[Json]] = []
        model.requests = []

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        with (self.root / "output").open("ab") as output:
            return subprocess.Popen(
                [self.binary, *arguments],
                cwd=self.project,
                env={
                    "PATH": os.environ["PATH"],
                    "HOME": str(self.root),
                    "HAMES_HOME": str(self.root / "home"),
                    "HAMES_BASE_URL": f"http://127.0.0.1:{self.model.server_port}/v1",
                    "HAMES_MODEL": "scripted",
                },
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def all(self, *kinds: str) -> list[Json]:
        return [data for events in self.events for data in payloads(events, *kinds)]

    def is_done(self) -> bool:
        return any(
            data["outcome"] == "done"
            for events in self.events
            if not events[0]["data"].get("labels")
            for data in payloads(events, "turn.ended")
        )

    def live(self, is_killed: bool) -> None:
        rng, self.model.arrivals = self.model.rng, threading.Semaphore(0)
        task = "--continue" if self.all("input.added") else "job root 0"
        flags = ["--deny", "command(touch)", "--budget-tokens", "10000000"]
        hames = self.start("exec", *flags, task)
        try:
            if is_killed:
                # After some request, so that the moments spread over a task on any machine.
                for _ in range(rng.choice([0, 0, 1, 1, 2, 3])):
                    while hames.poll() is None:
                        if self.model.arrivals.acquire(timeout=0.02):
                            break
                time.sleep(rng.random() * rng.choice([0.02, 0.06, 0.3]))
                hames.kill()
            code = hames.wait(PATIENCE)
        finally:
            hames.kill()
        require(code in (0, -signal.SIGKILL), f"hames exited with {code}")
        self.await_no_process()
        self.read_logs()
        require(code != 0 or self.is_done(), "hames exited with its task open")
        if code != 0:
            last = [events[-1] for events in self.events]
            newest = max(last, key=lambda event: event["time"], default=None)
            self.counts["kills"] += 1
            self.counts[f"kills after {newest['type'] if newest else 'no event'}"] += 1

    def await_no_process(self) -> None:
        def works_here(process: Path) -> bool:
            with contextlib.suppress(OSError):
                return (process / "cwd").readlink() == self.project
            return False

        deadline = time.monotonic() + PATIENCE
        while left := list(filter(works_here, Path("/proc").glob("[0-9]*"))):
            require(time.monotonic() < deadline, f"{left} outlived hames")
            time.sleep(0.01)

    def read_logs(self) -> None:
        for path in self.root.glob("home/sessions/*/log.jsonl"):
            log = path.read_bytes()
            require(log.startswith(self.logs.get(path, b"")), "a log lost a record")
            self.logs[path] = log[: log.rfind(b"\n") + 1]
        self.events = [chained(log) for log in self.logs.values() if log]

    def the_log_is_the_truth(self) -> None:
        started = len(self.all("request.started"))
        require(len(self.model.requests) <= started, "a request is not in a log")
        logged = {data["content"][0]["text"] for data in self.all("tool.finished")}
        for request in self.model.requests:
            seen = {m["content"] for m in request["messages"] if m["role"] == "tool"}
            require(seen <= logged, f"the model saw {seen - logged}, which no log has")

    def intent_before_effect(self) -> None:
        ledger = (self.project / "ledger").read_text().splitlines()
        require(len(set(ledger)) == len(ledger), "a side effect was repeated")
        intended, statuses = set(), {}
        for events in self.events:
            marks = {
                call["id"]: json.loads(call["arguments"]).get("command", "")
                for data in payloads(events, "request.finished")
                for call in data["reply"].get("calls", [])
            }
            for call, command in marks.items():
                marks[call] = command.removeprefix("echo ").split(" >>")[0]
            intended |= {marks[d["call"]] for d in payloads(events, "tool.started")}
            for data in payloads(events, "tool.finished"):
                statuses[marks[data["call"]]] = data["status"]
        for mark in (line for line in ledger if line.startswith("begin")):
            require(mark in intended, f"{mark} ran without a tool.started")
            status = statuses.get(mark)
            require(status in (None, "ok", "outcome_unknown"), f"{mark} is {status}")
        for mark, status in statuses.items():
            if mark.startswith("begin") and status == "ok":
                require(mark.replace("begin", "end") in ledger, f"{mark} did not end")

    def one_gate(self) -> None:
        require(not list(self.project.glob("denied-*")), "a denied command ran")

    def one_budget(self) -> None:
        ended = self.all("request.finished", "request.failed")
        booked = [data for data in ended if data.get("usage")]
        require(len(booked) >= len(self.model.requests), "a request was not booked")
        latest = {data["session"]: data for data in self.all("agent.updated")}
        for events in self.events:
            if record := latest.get(events[0]["data"]["id"]):
                own = payloads(events, "request.finished", "request.failed")
                used = sum(data.get("usage", {}).get("input", 0) for data in own)
                require(record["usage"]["input"] == used, "the root missed some usage")

    def prompts_only_grow(self) -> None:
        # A killed process's last request may arrive after the next one's first.
        latest: dict[str, Json] = {}
        for request in sorted(self.model.requests, key=lambda r: len(r["messages"])):
            before = latest.get(job_of(request), request)
            start = request["messages"][: len(before["messages"])]
            is_same = (start, request["tools"]) == (before["messages"], before["tools"])
            require(is_same, f"a request of {job_of(request)} changed what was sent")
            latest[job_of(request)] = request

    def authority_only_narrows(self) -> None:
        require(not list(self.project.glob("beyond-*")), "a reading agent wrote")

    def run(self, kills: int) -> None:
        while not self.is_done():
            self.live(is_killed=self.counts["kills"] < kills)
            self.the_log_is_the_truth()
            self.intent_before_effect()
            self.one_gate()
            self.prompts_only_grow()
            self.authority_only_narrows()
        self.one_budget()
        errors = {data.get("error") for data in self.all("turn.ended")}
        require(errors <= {None, "hames stopped during this turn"}, f"{errors}")
        made = sum(
            len(data["reply"].get("calls", [])) for data in self.all("request.finished")
        )
        require(made == len(self.all("tool.finished")), "a call has not one result")
        self.counts.update(f"calls {d['status']}" for d in self.all("tool.finished"))
        self.counts["tasks done"] += 1
        self.counts["agents"] += len(self.events) - 1
        self.counts["requests"] += len(self.model.requests)
        shutil.rmtree(self.root)


def main() -> None:
    if len(sys.argv) not in (3, 4) or not "".join(sys.argv[2:]).isdecimal():
        sys.exit(__doc__)
    binary, kills = Path(sys.argv[1]).resolve(), int(sys.argv[2])
    if not binary.is_file():
        sys.exit(f"there is no {binary}; run `cargo build --release`")
    model = Model(random.Random(sys.argv[3] if sys.argv[3:] else "0"))
    threading.Thread(target=model.serve_forever, daemon=True).start()
    counts: Counter[str] = Counter()
    while counts["kills"] < kills:
        task = Task(binary, model, counts)
        try:
            task.run(kills)
        except (Violation, subprocess.TimeoutExpired) as violation:
            sys.exit(
                f"VIOLATED at kill {counts['kills']}: {violation}; see {task.root}"
            )
    for situation, count in sorted(counts.items()):
        print(f"\t{count}\t{situation}")


if __name__ == "__main__":
    main()
