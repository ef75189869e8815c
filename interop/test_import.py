"""A session and servers that the real Codex wrote, taken over by `hames import`."""

import json
import os
import subprocess
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from conftest import HERE, Json, World

CODEX = HERE / "node_modules/.bin/codex"
HAMES = os.environ["HAMES_BIN"]
FULL = 99_000


class Responses(BaseHTTPRequestHandler):
    """Runs a command for the prompt `say run`, and reports a full window for `say fill`."""

    def do_POST(self) -> None:
        items = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
        last = json.dumps(items[-1])
        item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Noted."}]}
        if "say run" in last:
            arguments = json.dumps({"cmd": "echo $((6 * 7)) | tee -a runs.txt"})
            item = {
                "type": "function_call",
                "call_id": f"c{len(items)}",
                "name": "exec_command",
                "arguments": arguments,
            }
        tokens = FULL if "say fill" in last else 100
        usage = {"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in (
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "r", "usage": usage}},
        ):
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


@pytest.fixture
def used(world: World) -> Iterator[World]:
    """A world in which Codex is set up."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Responses) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        (world.root / ".codex").mkdir()
        (world.root / ".codex/config.toml").write_text(f"""
model = "scripted"
model_provider = "local"
model_context_window = {FULL}
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false

[model_providers.local]
name = "local"
base_url = "http://127.0.0.1:{model.server_port}/v1"
wire_api = "responses"
""")
        yield world
        model.shutdown()


def codex(world: World, *arguments: str) -> None:
    command = [str(CODEX), *arguments]
    subprocess.run(command, env=world.env, cwd=world.project, stdin=subprocess.DEVNULL, check=True, timeout=120)


def resumed(world: World) -> list[Json]:
    """Imports the latest session, goes on with it, and returns the messages that the model then gets."""
    session = world.run(HAMES, "import", "--session").strip()
    assert world.run(HAMES, "exec", "--continue", "say here").strip() == "here"
    events = [json.loads(line) for line in world.run(HAMES, "sessions", "show", "--json", session).splitlines()]
    number = next(event["data"]["request"] for event in events if event["type"] == "request.started")
    messages: list[Json] = json.loads(world.run(HAMES, "sessions", "request", session, str(number)))["messages"]
    return messages[1:]


def test_a_session_of_codex_resumes(used: World) -> None:
    (used.project / "AGENTS.md").write_text("Use tabs.")
    codex(used, "exec", "say run")
    codex(used, "exec", "resume", "--last", "say more")
    messages = resumed(used)
    assert [message["role"] for message in messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
        "user",
    ]
    assert [messages[at]["content"] for at in (0, 3, 4)] == ["say run", "Noted.", "say more"]
    assert messages[1]["tool_calls"][0]["function"]["name"] == "shell" and "\n42\n" in messages[2]["content"]
    assert json.dumps(messages).count("Use tabs.") == 1
    assert (used.project / "runs.txt").read_text() == "42\n"


def test_one_that_codex_compacted_resumes_from_its_summary(used: World) -> None:
    codex(used, "exec", "say run")
    for prompt in ("say fill", "say more"):
        codex(used, "exec", "resume", "--last", prompt)
    first, *rest = resumed(used)
    assert first["content"].startswith('say run\n\nsay fill\n\n<context name="summary">')
    assert first["content"].endswith("Noted.\n</context>\n\nsay more")
    assert [message["role"] for message in rest] == ["assistant", "user"]


def test_the_servers_of_codex_come_along(used: World) -> None:
    codex(used, "mcp", "add", "near", "--env", "A=b", "--", "program", "-x")
    used.run(HAMES, "import", "--yes")
    servers = json.loads((used.root / "hames-home/mcp.json").read_text())["mcpServers"]
    assert servers == {"near": {"command": "program", "args": ["-x"], "env": {"A": "b"}}}
