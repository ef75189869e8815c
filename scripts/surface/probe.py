"""A plugin without an SDK, for shapes.py. It has every kind of part, and notes each message in the folder it is given.

hames ignores a key that it does not know. So what is sent carries marks, words such as `mark-x` and numbers such as
7704, and shapes.py requires that each comes back from hames.
"""

import itertools
import json
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

Json = dict[str, Any]
# Yields callbacks, is sent their responses, and returns its own. After one without a name, it is never resumed.
Handler = Generator[tuple[str, Json], Json, Json]

METHODS = {
    "driver": "run",
    "model": "stream",
    "tool": "effects call",
    "context": "system fragments input result objection",
    "command": "expand",
    "compactor": "compact",
    "policy": "check",
    "worker": "work",
    "observer": "observe",
    "store": "create acquire append release read last_compaction put_blob blob delete reserve settle mark_latest latest find",
    "env": "resolve read write spawn poll kill type_into search",
}
FIELDS: dict[str, Json] = {
    "model": {
        "context_window": 77001,
        "max_output": 7709,
        "prices": {"input": 77003, "output": 1},
    },
    "tool": {
        "description": "mark-tool",
        "parameters": {"type": "object", "description": "mark-parameters"},
    },
    "context": {"settings": {"word": "mark-setting"}},
    "command": {"description": "A command", "hint": "WORDS"},
    "worker": {"description": "mark-worker", "effects": "read_only"},
    "observer": {"events": ["turn.started"]},
}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
ANSWERS: Json = {
    "tool/effects": {
        "reads": ["mark-reads"],
        "writes": ["mark-writes"],
        "replayable": False,
    },
    "tool/call": {
        "content": [
            {"type": "text", "text": "mark-result"},
            {"type": "image", "name": "mark-image", "base64": PIXEL},
        ]
    },
    "worker/work": "mark-report",
    "context/system": "mark-system",
    "context/fragments": [{"name": "a", "text": "mark-fragments"}],
    "context/input": [{"name": "b", "text": "mark-input"}],
    "context/result": [{"name": "c", "text": "mark-after"}],
    "command/expand": "mark-prompt",
    "observer/observe": None,
}
NOTIFICATIONS = {"call/progress", "call/charge", "model/delta"}
# The answers to a method's first requests, before those of `handle`.
FIRST: dict[str, list[Any]] = {
    "context/objection": ["mark-objection"],
    "model/route": ["scripted"],
    "compactor/compact": [
        "mark-summary",
        [{"type": "user", "content": [{"type": "text", "text": "mark-item"}]}],
    ],
}
# Each order to fail is followed once, so that a retry succeeds.
FAILED: set[str] = set()


def parts() -> list[Json]:
    """For each kind, one that wraps and only passes on. Stores and environments have no other."""
    found: list[Json] = []
    for kind, names in METHODS.items():
        part = {"kind": kind, "methods": names.split()}
        found.append(part | {"name": f"around-{kind}", "wraps": True})
        if kind not in ("store", "env"):
            found.append(part | {"name": kind} | FIELDS.get(kind, {}))
    return [
        *found,
        {"name": "router", "kind": "model", "methods": ["route"], "wraps": True},
    ]


def ask(method: str, **params: Any) -> Generator[tuple[str, Json], Json, Any]:
    response = yield method, params
    assert "result" in response, f"{method}: {response}"
    return response["result"]


def drive() -> Handler:
    yield from ask("turn/take_steers")
    if (yield from ask("turn/state"))["values"]:
        # An objection has sent it back to work.
        yield from ask("turn/sample")
        return {"result": "mark-answer"}
    yield from ask("turn/set_value", key="mark-key", value="mark-value")
    yield from ask("turn/notify", text="mark-notice")
    yield from ask(
        "turn/sample",
        max_output=7704,
        effort="low",
        output_schema={"description": "mark-schema"},
    )
    yield from ask("turn/history")
    yield from ask("turn/run_calls")
    yield from ask("turn/sample")
    assert len((yield from ask("turn/history", last=1))) == 1
    yield from ask(
        "turn/aside",
        role="summary",
        text="mark-aside",
        conversation=True,
        max_output=7705,
    )
    for arguments in ({"decision": "deny"}, {"decision": "ask"}, {"crash": True}):
        yield from ask("turn/call", tool="probe", arguments=arguments)
    yield from ask(
        "turn/call", tool="agent", arguments={"role": "probe", "prompt": "mark-task"}
    )
    yield from ask("turn/await_background")
    yield from ask("turn/take_follow_up")
    yield from ask("turn/verify")
    yield from ask(
        "turn/call", tool="write", arguments={"path": "verified", "content": ""}
    )
    yield from ask("turn/verify")
    for code in (-32013, -32011, -32603):
        yield from ask("turn/add_note", name="mark-note", text=f"fail with {code}")
        response = yield "turn/sample", {}
        assert ("result" in response) == (code == -32013), response
    for _ in range(2):
        yield from ask("turn/compact", focus="mark-focus")
        yield from ask("turn/add_note", name="more", text="more")
        yield from ask("turn/sample")
    return {"result": "mark-answer"}


def stream(params: Json) -> Handler:
    last = params["items"][-1].get("content", [{}])[-1].get("text", "")
    if last.startswith("fail with ") and last not in FAILED:
        FAILED.add(last)
        return {"error": {"code": int(last.split()[-1]), "message": "as ordered"}}
    for kind in ("text", "reasoning", "arguments"):
        yield from ask("model/delta", kind=kind, text="early")
    if last == "mark-aside":
        assert len(params["items"]) > 1, "`conversation` is ignored"
    if not params["options"].get("output_schema"):
        return {"result": {"reply": {"text": "mark-reply"}}}
    assert params["options"]["effort"] == "low"
    calls = [
        {"name": "probe", "arguments": one}
        for one in ({"a": "mark-object"}, '{"a": "mark-text"}')
    ]
    return {
        "result": {"reply": {"calls": calls}, "usage": {"input": 100, "output": 7706}}
    }


def handle(method: str, params: Json) -> Handler:
    if method == "initialize":
        return {"result": {"version": 1, "parts": parts()}}
    # Jobs get random numbers, so the scripted model cannot name a real one to type into.
    if params["part"].startswith("around-") and method != "env/type_into":
        changes = (
            {"params": {"focus": "mark-changed"}}
            if method == "compactor/compact"
            else {}
        )
        return (yield "next", changes)
    if FIRST.get(method):
        return {"result": FIRST[method].pop(0)}
    match method:
        case "driver/run":
            return (yield from drive())
        case "model/stream":
            return (yield from stream(params))
        case "policy/check":
            word = params["arguments"].get("decision")
            return {
                "result": {"decision": word, "reason": f"mark-{word}"}
                if word
                else {"decision": "allow"}
            }
        case "tool/call" if params["arguments"].get("crash"):
            sys.exit()
        case "tool/call" if params["arguments"].get("wait"):
            yield from ask("turn/notify", text="waiting")
            yield "", {}
        case "tool/call":
            yield from ask("call/progress", text="early")
            yield from ask("call/charge", nanos=77007)
        case "observer/observe":
            assert {event["type"] for event in params["events"]} == {"turn.started"}
    return {"result": ANSWERS.get(method)}


def main() -> None:
    notes = (Path(sys.argv[1]) / os.urandom(8).hex()).open("w", buffering=1)
    ids = itertools.count(1)
    waiting: dict[int, tuple[Json, Handler, str]] = {}

    def note(sender: str, title: str, message: Json) -> None:
        for key in message.keys() & {"params", "result", "error"}:
            notes.write(json.dumps([sender, f"{title} {key}", message[key]]) + "\n")

    def send(title: str, message: Json) -> None:
        if title:
            note("plugin", title, message)
        print(json.dumps(message | {"jsonrpc": "2.0"}), flush=True)

    def advance(request: Json, handler: Handler, response: Any) -> None:
        try:
            method, params = handler.send(response)
        except StopIteration as end:
            # What is only passed on has been noted as hames's.
            title = "" if end.value is response else request["method"]
            return send(title, end.value | {"id": request["id"]})
        except AssertionError as fault:
            # The work goes on without some parts, so a crash alone could go unseen.
            notes.write(json.dumps(["fault", request["method"], repr(fault)]) + "\n")
            raise
        call: Json = {"method": method, "params": params | {"request": request["id"]}}
        if method in NOTIFICATIONS:
            send(method, call)
            advance(request, handler, {"result": None})
        elif method:
            title = f"next {request['method']}" if method == "next" else method
            waiting[number := next(ids)] = request, handler, title
            send(method, call | {"id": number})

    for line in sys.stdin.buffer:
        message = json.loads(line)
        if "method" not in message:
            request, handler, title = waiting.pop(message["id"])
            note("hames", title, message)
            advance(request, handler, message)
            continue
        note("hames", message["method"], message)
        if "id" in message:
            advance(message, handle(message["method"], message["params"]), None)
        elif message["method"] == "request/cancelled":
            send(
                "",
                {
                    "id": message["params"]["id"],
                    "error": {"code": -32603, "message": "stopped"},
                },
            )


if __name__ == "__main__":
    main()
