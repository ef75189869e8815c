"""A model that answers at once, over Chat Completions or Responses: it has an agent's own shell tool echo numbers."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
SHELLS = {
    "shell",
    "bash",
    "exec_command",
    "shell_command",
    "run_terminal_cmd",
    "run_terminal_command",
}


@dataclass
class Script:
    """The numbers to echo, and what the agent has then been seen to do."""

    numbers: range
    at_the_end: Callable[[], None] = lambda: None
    shell: Json | None = None
    first: bytes = b""
    # Of each request: when its first line came, and when its reply was ready to be sent.
    times: list[tuple[float, float]] = field(default_factory=list)
    # Commands whose output came back.
    echoed: int = 0


def shell_of(body: bytes) -> Json | None:
    listed = (
        tool.get("function", tool) for tool in json.loads(body).get("tools") or []
    )
    tools = (inner for tool in listed for inner in tool.get("tools", [tool]))
    return next(
        (tool for tool in tools if tool.get("name", "").lower() in SHELLS), None
    )


def call_of(shell: Json, number: int) -> Json:
    """Only the shell puts the two halves together, so its output cannot be mistaken for the command."""
    fields, required = (
        shell["parameters"]["properties"],
        shell["parameters"].get("required", []),
    )
    fillers = {"string": "echo", "boolean": False}
    arguments = {
        name: fields[name].get("default", fillers.get(str(fields[name].get("type"))))
        for name in required
    }
    arguments["cmd" if "cmd" in fields else "command"] = f"echo step'-'{number}-ran"
    return {"name": shell["name"], "arguments": json.dumps(arguments)}


def chat(call: Json | None, name: str) -> list[Json]:
    delta: Json = {"role": "assistant", "content": "done"}
    if call:
        delta = {
            "role": "assistant",
            "tool_calls": [
                {"index": 0, "id": name, "type": "function", "function": call}
            ],
        }
    choice = {
        "index": 0,
        "delta": delta,
        "finish_reason": "tool_calls" if call else "stop",
    }
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    head = {
        "id": name,
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "scripted",
    }
    return [{**head, "choices": [choice], "usage": usage}]


def responses(call: Json | None, name: str) -> list[Json]:
    item = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "done"}],
    }
    if call:
        item = {"type": "function_call", "call_id": name, **call}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    return [
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": name, "usage": usage}},
    ]


class Model(ThreadingHTTPServer):
    script = Script(range(0))

    def handle_error(self, *_: object) -> None:
        """Its clients are killed once they are done."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Model

    def parse_request(self) -> bool:
        self.arrived = time.monotonic()
        return super().parse_request()

    def do_POST(self) -> None:
        body, script = (
            self.rfile.read(int(self.headers["Content-Length"])),
            self.server.script,
        )
        step, call = len(script.times), None
        if not script.shell and (shell := shell_of(body)):
            script.shell, script.first = shell, body
        # A request for a title is no step. Parsing each body to tell would take longer than a step does.
        is_step = (
            script.shell and step <= len(script.numbers) and b'"parameters"' in body
        )
        if script.shell and is_step:
            script.echoed += (
                step > 0 and body.rfind(b"step-%d-ran" % script.numbers[step - 1]) >= 0
            )
            if step < len(script.numbers):
                call = call_of(script.shell, script.numbers[step])
            else:
                script.at_the_end()
        is_chat = self.path.endswith("completions")
        events = (chat if is_chat else responses)(call, f"call_{time.monotonic_ns():x}")
        text = (
            "".join(f"data: {json.dumps(event)}\n\n" for event in events)
            + "data: [DONE]\n\n" * is_chat
        )
        head = f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: {len(text)}\r\n\r\n"
        if is_step:
            script.times.append((self.arrived, time.monotonic()))
        self.wfile.write((head + text).encode())

    def log_message(self, *_: object) -> None:
        pass
