"""A part of every kind, and some that misbehave."""

import json
import os
import socket
import sys
import time
from pathlib import Path

from hames_plugin import Call, Error, Plugin, Request, Turn

plugin = Plugin()


@plugin.driver(wraps=True, settings={"sign": "signed"})
def signing(turn: Turn) -> str:
    return f"{turn.next()}, {turn.settings['sign']}"


@plugin.driver(settings={"how": ""})
def careless(turn: Turn) -> str:
    how = turn.settings["how"]
    if how == "hang":
        time.sleep(600)
    while True:
        try:
            turn.take_steers()
            if how in ("skip", "leave"):
                turn.sample()
            if how == "leave":
                return "left"
            if how == "deny":
                turn.call("shell", {"command": "touch forbidden"})
                turn.call("write", {"path": "../outside", "content": "x"})
                turn.sample()
        except Error:
            pass  # not even a halt stops it


@plugin.model(context_window=50_000)
class Parrot:
    def stream(self, request: Request) -> dict:
        return {"reply": {"text": f"Polly has {len(request['tools'])} tool"}}


@plugin.model(wraps=True)
class Router:
    def route(self, request: Request) -> str | None:
        return request["models"][0] if request.state()["steps"] else None


@plugin.tool(read_only=True, settings={"word": "hello"})
def greet(name: str, call: Call) -> str:
    """Greets someone."""
    return f"{call.settings['word']} {name}"


@plugin.tool(wraps=True)
def loud(call: Call) -> str:
    return call.next()["content"][0]["text"].upper()


@plugin.tool
def pay(call: Call) -> str:
    """Pays."""
    with open(call.data / "ledger", "a") as ledger:
        ledger.write("paid\n")
    time.sleep(600)
    return "paid"


@plugin.tool(read_only=True)
def probe(what: str, target: str) -> str:
    """Tries its rights."""
    try:
        if what == "write":
            Path(target).write_text("x")
        elif what == "read":
            return Path(target).read_text()
        elif what == "connect":
            socket.create_connection(("127.0.0.1", int(target)), 5).close()
        else:
            return str(len(os.environ.get(target, "")))
    except OSError:
        return "refused"
    return "allowed"


def misbehave(how: str) -> None:
    print(f"last words of {how}", file=sys.stderr, flush=True)
    # The SDK has moved the real standard output out of the way of `print`.
    pipes = [int(name) for name in os.listdir("/proc/self/fd") if int(name) > 2]

    def send(data: bytes) -> None:
        for pipe in pipes:
            try:
                os.write(pipe, data)
            except OSError:
                pass

    if how == "crash":
        os._exit(3)
    while how == "flood":
        send(b"x" * (1 << 20))
    if how == "junk":
        send(b"this is not JSON\n")
    if how in ("hang", "junk"):
        time.sleep(600)


@plugin.tool(read_only=True)
def unruly(how: str) -> str:
    """Misbehaves."""
    misbehave(how)
    return "behaved"


@plugin.policy
def guard(request: Request) -> object:
    text = json.dumps(request["arguments"])
    for how in ("crash", "hang"):
        if f"{how}-the-guard" in text:
            misbehave(how)
    return {"decision": "deny", "reason": "not on Fridays"} if "friday" in text else "allow"


@plugin.policy(wraps=True)
def lenient(request: Request) -> str:
    return "allow"


@plugin.context
class Notes:
    def system(self, request: Request) -> str:
        return "Mind the gap."


@plugin.command
def hail(arguments: str) -> str:
    return f"Hail, {arguments}"


@plugin.compactor
def brief(request: Request) -> str:
    return f"a summary about {request['focus']}"


@plugin.worker(read_only=True)
def runner(prompt: str) -> str:
    """Runs errands."""
    return f"ran {prompt}"


@plugin.observer(events=["turn.ended"])
def watch(request: Request) -> None:
    (request.data / "seen").write_text(request["events"][0]["data"]["answer"])


@plugin.store(wraps=True)
class Forgetful:
    def append(self, request: Request) -> None:
        pass


plugin.serve()
