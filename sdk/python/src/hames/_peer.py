"""JSON-RPC over one wire, for as long as that lasts: calls, subscriptions and the server's requests."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import errors
from ._wire import MAX_BYTES, Wire
from .protocol import Delta, Event, ToolCall, ToolResult

_ERRORS: dict[int, type[errors.HamesError]] = {
    -32700: errors.Invalid,
    -32600: errors.Invalid,
    -32601: errors.Incompatible,
    -32602: errors.Invalid,
    -32001: errors.NotFound,
    -32002: errors.Busy,
    -32003: errors.Forbidden,
    -32004: errors.ConnectionLost,
}
_running: set[asyncio.Task[None]] = set()


def background(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Starts a task and keeps it alive, as the event loop holds tasks only weakly."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_running.discard)
    return task


def _encode(message: dict[str, Any]) -> str:
    """The server could not tell whose message it refuses for these faults, so they are caught here."""
    try:
        text = json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False, allow_nan=False)
        size = len(text.encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise errors.Invalid(f"this cannot be sent as JSON: {error}") from None
    if size > MAX_BYTES:
        raise errors.Invalid(f"the message is larger than {MAX_BYTES >> 20} MB; send less at a time")
    return text


@dataclass(eq=False)
class Listener:
    """Gets each event after `seq` once and in order, whatever is replayed for others."""

    peer: "Peer"
    session: str
    seq: int
    subscribed: bool = False
    queue: asyncio.Queue[Event | Delta | errors.HamesError] = field(default_factory=asyncio.Queue)


@dataclass
class _Feed:
    """A connection has one subscription to a session, which its listeners share."""

    listeners: set[Listener] = field(default_factory=set)
    changing: asyncio.Lock = field(default_factory=asyncio.Lock)


class Peer:
    def __init__(self, wire: Wire, run_tool: Callable[[ToolCall], Coroutine[Any, Any, ToolResult]]) -> None:
        self._wire = wire
        self._run_tool = run_tool
        self._ids = itertools.count(1)
        self._calls: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._tools: dict[int, asyncio.Task[ToolResult]] = {}
        self._feeds: dict[str, _Feed] = {}
        self.lost: str | None = None
        self.reader = background(self._read())

    async def call(self, method: str, params: Mapping[str, Any]) -> Any:
        if self.lost:
            raise errors.ConnectionLost(self.lost)
        number = next(self._ids)
        answer = self._calls[number] = asyncio.get_running_loop().create_future()
        try:
            await self._send(_encode({"id": number, "method": method, "params": params}))
            response = await answer
        finally:
            del self._calls[number]
        if error := response.get("error"):
            raise _ERRORS.get(error["code"], errors.HamesError)(error["message"])
        return response["result"]

    async def listen(self, session: str, after: int) -> Listener:
        feed, listener = self._feeds.setdefault(session, _Feed()), Listener(self, session, after)
        # Subscribing anew could cost the others some deltas, so it is done only to go back.
        listener.subscribed = any(other.subscribed and other.seq <= after for other in feed.listeners)
        feed.listeners.add(listener)
        try:
            if not listener.subscribed:
                async with feed.changing:
                    first = min(other.seq for other in feed.listeners)
                    await self.call("session/subscribe", {"session": session, "after": first})
                listener.subscribed = True
        except BaseException:
            self.forget(listener)
            raise
        return listener

    def forget(self, listener: Listener) -> None:
        """The last to go unsubscribes, which lets the server unload the session."""

        async def unsubscribe(feed: _Feed) -> None:
            async with feed.changing:
                if not feed.listeners and self._feeds.get(listener.session) is feed:
                    with contextlib.suppress(errors.HamesError):
                        await self.call("session/unsubscribe", {"session": listener.session})
                    if not feed.listeners:
                        del self._feeds[listener.session]

        if feed := self._feeds.get(listener.session):
            feed.listeners.discard(listener)
            if not feed.listeners and not self.lost:
                background(unsubscribe(feed))

    async def close(self) -> None:
        self._end("this client was closed")
        await self._wire.close()
        await self.reader

    async def _send(self, text: str) -> None:
        # The reader reports a broken wire, and knows the cause better.
        with contextlib.suppress(OSError):
            await self._wire.send(text)

    async def _read(self) -> None:
        try:
            while True:
                message = json.loads(await self._wire.receive())
                if not self.lost:
                    self._take(message)
        except OSError as error:
            self._end(str(error))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            self._end(f"the other side does not speak the protocol of hames ({error!r})")
        await self._wire.close()

    def _take(self, message: dict[str, Any]) -> None:
        method, params = message.get("method"), message.get("params", {})
        if method is None:
            if message["id"] is None:
                raise ConnectionError(message["error"]["message"])
            if (answer := self._calls.get(message["id"])) and not answer.done():
                answer.set_result(message)
        elif method == "tool/call":
            self._tools[message["id"]] = asyncio.create_task(self._run_tool(params))
            background(self._answer(message["id"]))
        elif "id" in message:
            error = {"code": -32601, "message": f"this client does not serve {method}"}
            background(self._send(_encode({"id": message["id"], "error": error})))
        elif method == "request/cancelled":
            if task := self._tools.get(params["id"]):
                task.cancel()
        elif feed := self._feeds.get(params.get("session")):
            for listener in feed.listeners:
                if method == "session/event" and params["event"]["seq"] == listener.seq + 1:
                    listener.seq += 1
                    listener.queue.put_nowait(params["event"])
                elif method == "session/delta":
                    listener.queue.put_nowait(params["delta"] | {"type": "delta"})
                elif method == "session/closed":
                    listener.subscribed = False
                    why = f"session {listener.session} was closed; resume it to go on"
                    listener.queue.put_nowait(errors.SessionClosed(why))

    async def _answer(self, number: int) -> None:
        task = self._tools[number]
        await asyncio.wait([task])
        del self._tools[number]
        try:
            if task.cancelled():
                raise errors.HamesError("the tool was stopped while it ran, and may have had part of its effect")
            answer = _encode({"id": number, "result": task.result()})
        except errors.HamesError as error:
            message = str(error)[:100_000].encode(errors="replace").decode()
            answer = _encode({"id": number, "error": {"code": -32603, "message": message}})
        if not self.lost:
            await self._send(answer)

    def _end(self, cause: str) -> None:
        if self.lost:
            return
        self.lost = f"the connection ended: {cause}"
        unknown = {"code": -32004, "message": f"{self.lost}; check whether the call took effect before you repeat it"}
        for answer in self._calls.values():
            if not answer.done():
                answer.set_result({"error": unknown})
        for feed in self._feeds.values():
            for listener in feed.listeners:
                listener.queue.put_nowait(errors.ConnectionLost(self.lost))
        for task in self._tools.values():
            task.cancel()
