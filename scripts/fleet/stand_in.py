"""A scripted model for the drill and the measurements, and the ledger that counts side effects.

Its prompt is `NAME TOOL STEPS`. It makes one call for each step. It makes a call again if that never started, and never
if its outcome is unknown. It keeps no state, so two workers that both had a session would both be told the same.
"""

import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# A tenant reaches no port of its worker. So the ledger has a name, and this server is the proxy that leads to it.
LEDGER = "ledger.test"


class StandIn(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.delay, self.lock = delay, threading.Lock()
        self.host = f"127.0.0.1:{self.server_port}"
        self.effects: Counter[str] = Counter()
        # Results that a worker has shown the model, which it does only once the store has acknowledged them.
        self.shown: set[str] = set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def variables(self) -> dict[str, str]:
        model = {"HAMES_MODEL": "scripted", "HAMES_BASE_URL": f"http://{self.host}/v1"}
        return {**model, "HTTP_PROXY": f"http://{self.host}", "NO_PROXY": "127.0.0.1"}

    def take_effect(self, name: str) -> str:
        with self.lock:
            self.effects[name] += 1
        return f"booked {name}"

    def reply(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        texts = [
            (message["role"], message.get("content") or "") for message in messages
        ]
        said = "\n".join(
            text
            if isinstance(text, str)
            else "\n".join(piece["text"] for piece in text)
            for role, text in texts
            if role == "user"
        )
        name, tool, steps = next(
            line for line in said.split("\n") if line.startswith("s-")
        ).split()
        results = [text for role, text in texts if role == "tool"]
        self.shown.update(
            text.split()[1] for text in results if text.startswith("booked ")
        )
        step = sum("TOOL_NOT_STARTED" not in text for text in results)
        if step >= int(steps):
            return {"content": "done"}
        effect = f"{name}.{step}"
        book = (
            f"curl -sS --noproxy '' http://{LEDGER}/{effect} && echo {effect} >> booked"
        )
        arguments = {
            "shell": {"command": book},
            "book": {"effect": effect},
            "todo": {"todos": [{"content": effect, "status": "in_progress"}]},
            "write": {"path": f"{effect}.txt", "content": f"{effect}\n" * 100},
        }[tool]
        call = {"name": tool, "arguments": json.dumps(arguments)}
        return {"tool_calls": [{"index": 0, "function": call}]}

    def handle_error(self, *_: object) -> None:
        """Its clients are killed at any moment."""


class Handler(BaseHTTPRequestHandler):
    server: StandIn

    def answer(self, text: str) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self) -> None:
        booked = self.server.take_effect(self.path.rsplit("/", 1)[-1])
        # So that some kills fall between an effect and its result.
        time.sleep(self.server.delay / 3)
        self.answer(booked)

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        delta = self.server.reply(request["messages"])
        time.sleep(self.server.delay)
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        chunk = {"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage}
        self.answer(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")

    def log_message(self, *_: object) -> None:
        pass
