"""OpenCode and Codex as workers, on a scripted model: each makes an edit, and is denied a command."""

import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from conftest import HERE, Json, World

MODULES = HERE / "node_modules"
PATCH = "*** Begin Patch\n*** Update File: note.txt\n@@\n-old\n+new\n*** End Patch\n"


def chat(request: Json) -> list[Json]:
    """For OpenCode."""
    calls = [
        ("read", {"filePath": "note.txt"}),
        ("edit", {"filePath": "note.txt", "oldString": "old", "newString": "new"}),
        ("bash", {"command": "touch forbidden", "description": "Makes a file"}),
    ]
    step = sum(message["role"] == "tool" for message in request["messages"])
    delta: Json = {"role": "assistant", "content": "edited"}
    if request.get("tools") and step < len(calls):
        function = {"name": calls[step][0], "arguments": json.dumps(calls[step][1])}
        delta = {"tool_calls": [{"index": 0, "id": f"c{step}", "type": "function", "function": function}]}
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if "tool_calls" in delta else "stop"}
    return [{"id": "r", "choices": [choice], "usage": {"prompt_tokens": 1000, "completion_tokens": 10}}]


def responses(request: Json) -> list[Json]:
    """For Codex, whose own sandbox lets it only read, so that it has to ask."""
    commands: list[Json] = [
        {"cmd": f"apply_patch <<'END'\n{PATCH}END"},
        {"cmd": "touch forbidden", "sandbox_permissions": "require_escalated", "justification": "Makes a file"},
    ]
    step = sum(item.get("type") == "function_call_output" for item in request["input"])
    item: Json = {"type": "message", "id": "m", "role": "assistant", "content": []}
    events: list[Json] = [
        {"type": "response.output_item.added", "item": dict(item)},
        {"type": "response.output_text.delta", "item_id": "m", "delta": "edited"},
    ]
    item["content"] = [{"type": "output_text", "text": "edited"}]
    if step < len(commands):
        arguments, events = json.dumps(commands[step]), []
        item = {"type": "function_call", "call_id": f"c{step}", "name": "exec_command", "arguments": arguments}
    done = {"id": "r", "usage": {"input_tokens": 1000, "output_tokens": 10, "total_tokens": 1010}}
    return [
        *events,
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": done},
    ]


class Theirs(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in (responses if self.path.endswith("/responses") else chat)(request):
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


@pytest.fixture
def port() -> Iterator[int]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Theirs) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        yield model.server_port
        model.shutdown()


def opencode(home: Path, url: str) -> tuple[list[str], dict[str, str]]:
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url, "apiKey": "k"}, "models": {"m": {}}}
    (home / ".config/opencode").mkdir(parents=True)
    (home / ".config/opencode/opencode.json").write_text(json.dumps({"model": "own/m", "provider": {"own": provider}}))
    quiet = {f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS")}
    return [str(min(MODULES.glob("opencode-linux-*/bin/opencode"), key=lambda path: len(str(path)))), "acp"], quiet


def codex(home: Path, url: str) -> tuple[list[str], dict[str, str]]:
    (home / ".codex").mkdir(parents=True)
    provider = f'[model_providers.own]\nname = "own"\nbase_url = "{url}"\nwire_api = "responses"\n'
    (home / ".codex/config.toml").write_text(f'model = "m"\nmodel_provider = "own"\n{provider}')
    return [str(MODULES / ".bin/codex-acp")], {}


@pytest.mark.parametrize("name", ["opencode", "codex"])
def test_a_worker_finishes_an_edit_and_is_denied_a_command(world: World, port: int, name: str) -> None:
    home = Path(world.env["HAMES_HOME"])
    command, env = {"opencode": opencode, "codex": codex}[name](home / "workers" / name, f"http://127.0.0.1:{port}/v1")
    with (home / "config.toml").open("a") as config:
        config.write(f'[parts.worker.{name}]\nuse = "acp"\npreset = "{name}"\ncommand = {json.dumps(command)}\n')
        config.write(f'rights = ["port({port})"]\n')
        config.writelines(f'env.{variable} = "{value}"\n' for variable, value in env.items())
    (world.project / "note.txt").write_text("old\n")
    task = json.dumps({"prompt": "Make the note new.", "role": name, "worktree": True})
    output = world.run(world.link("hames"), "exec", "--json", "--deny", "command(touch)", f"call agent {task}")
    account = json.loads(output.splitlines()[-1])["data"]
    logs = [json.loads(line) for log in home.glob("sessions/*/log.jsonl") for line in log.read_text().splitlines()]

    assert "done; merged note.txt" in account["answer"] and account["answer"].endswith("edited")
    assert sorted(path.name for path in world.project.iterdir()) == [".git", "note.txt"]
    assert (world.project / "note.txt").read_text() == "new\n"
    assert [event["data"]["call"]["name"] for event in logs if "within" in event["data"]] == ["edit", "shell"]
    [denied] = [event["data"] for event in logs if event["data"].get("status") == "denied"]
    assert "deny command(touch)" in denied["content"][0]["text"]
    assert any(event["data"].get("update", {}).get("sessionUpdate") == "tool_call" for event in logs)
    # Ours are 200. OpenCode reports only the last request of each of its two prompts.
    assert account["usage"]["input"] == {"opencode": 2200, "codex": 3200}[name]
