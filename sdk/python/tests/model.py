"""A scripted model for both SDKs' tests. It keeps no state: the latest prompt that holds orders is its script.

Each line is one step. `call NAME JSON` calls a tool, `say TEXT` answers, `show` answers with the request itself, and
`fail` refuses the key. After the last line it answers with the tools' results. Run as a program, it prints its address.
"""

import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

EXAMPLES = {
    "Do I need an umbrella in Bergen?": 'call weather {"city": "Bergen"}',
    "Where is order 17?": 'call order_status {"order": 17}',
    "Write a ticket for it.": 'say {"title": "Order 17 is lost", "urgent": true}',
    "Please refund order 17.": 'call refund {"order": 17}',
    "Create hello.txt containing the word hello.": 'call write {"path": "hello.txt", "content": "hello"}',
}


def text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(piece.get("text", "") for piece in content)


def next_step(messages: list[dict[str, Any]]) -> tuple[str, str]:
    results: list[str] = []
    for message in reversed(messages):
        if message["role"] == "tool":
            results.insert(0, text_of(message))
        elif message["role"] == "user":
            lines = (EXAMPLES.get(line, line) for line in text_of(message).split("\n"))
            script = [step for line in lines if (step := re.fullmatch("(call|say|show|fail)(?: (.*))?", line))]
            if len(script) > len(results):
                return script[len(results)][1], script[len(results)][2]
            if script:
                break
    return "say", " | ".join(results) or "no script"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        order, rest = next_step(request["messages"])
        if order == "fail":
            return self.send_error(401)
        if order == "show":
            rest = json.dumps({**request, "key": (self.headers["Authorization"] or "")[::-1]})
        deltas: list[dict[str, Any]] = [{"content": rest[: len(rest) // 2]}, {"content": rest[len(rest) // 2 :]}]
        if order == "call":
            name, _, arguments = rest.partition(" ")
            deltas = [{"tool_calls": [{"index": 0, "function": {"name": name, "arguments": arguments or "{}"}}]}]
        chunks: list[object] = [{"choices": [{"delta": delta}]} for delta in deltas]
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        chunks.append({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage})
        self.send_response(200)
        self.end_headers()
        self.wfile.write("".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"]).encode())

    def log_message(self, *_: object) -> None:
        pass


class Model(ThreadingHTTPServer):
    request_queue_size = 256


def serve() -> str:
    server = Model(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


if __name__ == "__main__":
    print(serve(), flush=True)
    sys.stdin.read()
