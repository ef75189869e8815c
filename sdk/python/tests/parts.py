"""A plugin with parts of most kinds, for test_plugins.py."""

import json
import subprocess
import threading
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from hames_plugin import Call, Error, Halted, ModelFailed, Overflow, Plugin, Request, Turn

plugin = Plugin()


class Box(TypedDict):
    count: int
    weight: NotRequired[Annotated[float, "In kilograms"]]


def said(items: list[dict[str, Any]]) -> str:
    return str(items[-1]["content"][-1]["text"])


@plugin.tool(read_only=True)
def pack(boxes: list[Box], call: Call, by: Literal["air", "sea"] = "sea", note: str | None = None) -> object:
    """Packs boxes."""
    print("a stray line")
    subprocess.run("echo from a child; cat", shell=True, check=True)
    call.progress("half packed")
    call.charge(0.25)
    return [boxes, by, note]


@plugin.tool(read_only=True)
async def places(call: Call) -> str:
    (call.data / "kept").write_text(call.key)
    return f"{call.folder.name} {call.project.name} {(call.data / 'kept').read_text().startswith(call['session'])}"


@plugin.tool(read_only=True, name="ending")
def end(how: str) -> object:
    if how == "error":
        raise Error("in my own words")
    return None if how == "quiet" else {"a": 1}[how]


@plugin.tool(effects=lambda call: {"writes": [call["arguments"]["path"]]})
def stamp(path: str) -> str:
    return f"stamped {path}"


@plugin.tool(wraps=True)
def loud(call: Call) -> object:
    result = call.next()
    result["content"][0]["text"] = result["content"][0]["text"].upper()
    return result


@plugin.tool(read_only=True)
def stuck(call: Call) -> None:
    try:
        call.state()
    except Halted:
        call.progress(f"cancelled: {call.cancelled.is_set()}")
        raise
    threading.Thread(target=threading.Event().wait, daemon=False).start()
    call.progress("stuck")
    threading.Event().wait()


@plugin.worker(read_only=True)
def asker(prompt: str, call: Call) -> str:
    """Asks a model."""
    return f"it said {call.aside('helper', prompt)['text']}"


@plugin.policy(settings={"word": "secret"})
def guard(request: Request) -> dict[str, str] | str:
    word = request.settings["word"]
    return {"decision": "deny", "reason": f"no {word} here"} if word in json.dumps(request["arguments"]) else "allow"


@plugin.command(hint="NAME")
def greet(arguments: str) -> str:
    """Greets someone."""
    return f"say hello, {arguments}"


@plugin.compactor
def short(request: Request) -> str:
    return f"a summary about {request['focus']}"


@plugin.observer(events=["turn.ended"])
def watch(request: Request) -> None:
    with open(request.data / "observed", "a") as file:
        file.writelines(event["type"] + "\n" for event in request["events"])


@plugin.context
class Notes:
    def __init__(self) -> None:
        self.objections = ["say second thoughts"]

    def system(self, request: Request) -> str:
        return "Mind the gap."

    def fragments(self, request: Request) -> list[dict[str, str]]:
        return [{"name": "weather", "text": "It rains."}]

    def objection(self, request: Request) -> str | None:
        return self.objections.pop() if request["answer"] == "first thoughts" else None


@plugin.model(context_window=100_000)
class Echo:
    def stream(self, request: Request) -> dict[str, Any]:
        text = said(request["items"])
        if text in ("overflow", "fail"):
            raise (Overflow if text == "overflow" else ModelFailed)(f"told to {text}")
        request.delta(text[::-1])
        return {"reply": {"text": text[::-1]}}


@plugin.driver
def tour(turn: Turn) -> str:
    turn.take_steers()
    seen: dict[str, object] = {"prompt": said(turn.history(last=1))}
    try:
        reply = turn.sample(max_output=500)
    except (Overflow, ModelFailed) as error:
        return f"caught {type(error).__name__}"
    turn.run_calls()
    turn.set_value("colour", "red")
    turn.notify("halfway there")
    seen["reply"] = [reply["text"], reply["calls"]]
    seen["value"] = turn.state()["values"]["colour"]
    seen["call"] = turn.call("shell", {"command": "exit 3"})["status"]
    seen["rest"] = [turn.take_follow_up(), turn.await_background(), turn.verify()]
    turn.compact("colours")
    seen["compacted"] = "a summary about colours" in json.dumps(turn.history())
    turn.add_note("more", "say noted")
    seen["noted"] = turn.sample()["text"]
    return json.dumps(seen)


plugin.serve()
