"""`hames acp` with real clients. Each message is checked against the schema that the official SDK ships."""

import json
import time

from jsonschema import Draft202012Validator

from conftest import HERE, World

MODULES = HERE / "node_modules"


def validate(world: World) -> set[str]:
    """Returns the methods and the kinds of update that were seen."""
    schema = json.loads((MODULES / "@agentclientprotocol/sdk/schema/v1/schema.json").read_text())
    types = {(d["x-method"], name.endswith("Response")): name for name, d in schema["$defs"].items() if "x-method" in d}
    seen = set()
    for message, method in world.traffic():
        Draft202012Validator(schema).validate(message)
        # The whole schema lets anything pass as an extension, so each body is also held to its own type.
        if "error" not in message and not method.startswith("_"):
            own = {"$defs": schema["$defs"], "$ref": f"#/$defs/{types[method, 'result' in message]}"}
            Draft202012Validator(own).validate(message.get("params", message.get("result")))
        seen.add(message["params"]["update"]["sessionUpdate"] if method == "session/update" else method)
    return seen


def test_acpx_runs_an_approved_call_and_goes_on_in_a_new_process(world: World) -> None:
    acpx = [str(MODULES / ".bin/acpx"), "--agent", f"{world.recorded('hames')} acp --mode ask", "--ttl", "1"]
    call = 'call shell {"command": "echo from acpx | tee made.txt"}'
    world.run(*acpx, "--deny-all", "sessions", "new")
    assert "result: from acpx" in world.run(*acpx, "--approve-all", "prompt", call)
    assert (world.project / "made.txt").read_text() == "from acpx\n"
    while json.loads(world.run(*acpx, "--format", "json", "status"))["status"] != "idle":
        time.sleep(0.2)
    assert call in world.run(*acpx, "--format", "quiet", "prompt", "recall")
    assert {"session/request_permission", "tool_call", "tool_call_update"} <= validate(world)


def test_the_official_sdk_approves_cancels_and_loads(world: World) -> None:
    world.run("node", HERE / "acp_sdk.ts", world.recorded("hames"))
    assert validate(world) - {"notice"} == {
        *("initialize", "session/new", "session/load", "session/resume", "session/list", "session/prompt"),
        *("session/close", "session/delete", "session/set_mode", "session/set_config_option", "_session/steering"),
        *("session/request_permission", "elicitation/create", "fs/read_text_file", "fs/write_text_file"),
        *("$/cancel_request", "user_message_chunk", "agent_message_chunk", "agent_thought_chunk", "tool_call"),
        *("tool_call_update", "plan", "usage_update", "available_commands_update", "current_mode_update"),
        "config_option_update",
    }
