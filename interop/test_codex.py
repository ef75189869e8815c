"""`hames-codex` with Codex's own SDKs. Each message of app-server's is checked against Codex's schema."""

import json
import time
from typing import Any

import pytest
from jsonschema import Draft7Validator
from openai_codex import ApprovalMode, Codex, CodexConfig, MethodNotFoundError, Sandbox
from openai_codex.client import CodexClient

from conftest import HERE, World

CALL = 'call shell {"command": "echo from Python | tee made.txt"}'


def validate(world: World) -> set[str]:
    """Returns the methods that were seen."""
    world.run(HERE / "node_modules/.bin/codex", "app-server", "generate-json-schema", "--out", world.root / "schema")
    schemas = {path.stem: json.loads(path.read_text()) for path in (world.root / "schema").rglob("*.json")}
    responses = {
        request["properties"]["method"]["enum"][0]: request["properties"]["params"].get("$ref", "")
        for request in schemas["ClientRequest"]["oneOf"]
        if "params" in request["properties"]
    }
    seen = set()
    for message, method in world.traffic():
        if "result" in message:
            name = responses[method].split("/")[-1].replace("Params", "Response")
            Draft7Validator(schemas[name]).validate(message["result"])
        else:
            name = (
                "JSONRPCError" if "error" in message else "ServerRequest" if "id" in message else "ServerNotification"
            )
            Draft7Validator(schemas[name]).validate(message)
        seen.add(method)
    return seen


def config(world: World) -> CodexConfig:
    return CodexConfig(codex_bin=world.recorded("hames-codex"), cwd=str(world.project), env=world.env)


def test_the_typescript_sdk_runs_a_call_and_resumes(world: World) -> None:
    world.run("node", HERE / "codex_sdk.ts", world.link("hames-codex"))


def test_the_python_sdk_runs_a_call_and_resumes(world: World) -> None:
    launch = config(world)
    with Codex(launch) as codex:
        thread = codex.thread_start(sandbox=Sandbox.workspace_write)
        result = thread.run(CALL)
        assert result.final_response == "result: from Python"
        assert [item.root.type for item in result.items] == [
            "userMessage",
            "reasoning",
            "commandExecution",
            "agentMessage",
        ]
        assert result.usage and result.usage.total.input_tokens == 200
        assert (world.project / "made.txt").read_text() == "from Python\n"
    # The SDK has ended the recorder, and hames follows once it sees that its input is closed.
    time.sleep(1)
    with Codex(launch) as codex:
        thread = codex.thread_resume(thread.id, approval_mode=ApprovalMode.deny_all)
        assert thread.run("recall").final_response == f"{CALL}\nrecall"
        assert thread.run('say {"n": 1}', output_schema={"type": "object"}).final_response == '{"n":1}'
        thread.run('call write {"path": "new.txt", "content": "a"}', sandbox=Sandbox.workspace_write)
        thread.run('call read {"path": "new.txt"}', sandbox=Sandbox.read_only)
        thread.run('call todo {"items": [{"text": "try it", "status": "done"}]}')

        turn = thread.turn('call shell {"command": "echo waiting; sleep 100"}')
        for event in turn.stream():
            if event.method == "item/commandExecution/outputDelta":
                turn.steer("say more")
                turn.interrupt()
        turns = thread.read(include_turns=True).thread.turns
        assert [turn.status.value for turn in turns] == ["completed"] * 6 + ["interrupted"]
        assert codex.thread_fork(thread.id).id in [listed.id for listed in codex.thread_list().data]
        assert [model.id for model in codex.models().data if model.is_default] == ["scripted"]
        assert not codex.account().requires_openai_auth
        with pytest.raises(MethodNotFoundError):
            codex.thread_archive(thread.id)
        thread.compact()
    assert validate(world) >= {
        "turn/diff/updated",
        "turn/plan/updated",
        "turn/steer",
        "turn/interrupt",
        "thread/started",
    }


def test_the_python_client_approves_and_answers(world: World) -> None:
    def approve(method: str, params: dict[str, Any] | None) -> dict[str, Any]:
        if params and method == "item/tool/requestUserInput":
            return {"answers": {params["questions"][0]["id"]: {"answers": ["blue"]}}}
        return {"decision": "accept" if method == "item/commandExecution/requestApproval" else "decline"}

    with CodexClient(config(world), approval_handler=approve) as client:
        client.initialize()
        thread = client.thread_start({"sandbox": "workspace-write", "approvalPolicy": "untrusted"}).thread.id
        write = 'call write {"path": "declined.txt", "content": "a"}'
        for prompt in (CALL, write, 'call ask_user {"question": "Which colour?", "choices": ["red", "blue"]}'):
            ended = client.wait_for_turn_completed(client.turn_start(thread, prompt).turn.id)
        assert "answered: blue" in str(ended)
    assert (world.project / "made.txt").exists() and not (world.project / "declined.txt").exists()
    asked = {"item/commandExecution/requestApproval", "item/fileChange/requestApproval", "item/tool/requestUserInput"}
    assert validate(world) >= asked | {"serverRequest/resolved"}
