"""Reaches one session across dropped connections and restarts of the server."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from . import errors
from ._connection import Connection
from ._peer import Listener, Peer
from .protocol import Delta, Event, Status

T = TypeVar("T")
_ATTEMPTS = 5
_POLL_SECONDS = 0.25


@dataclass
class Link:
    connection: Connection
    session: str
    setup: dict[str, Any] | None

    async def call(self, method: str, *, repeatable: bool = False, **params: object) -> Any:
        return await self._attempt(lambda peer: peer.call(method, {"session": self.session, **params}), repeatable)

    async def status(self) -> Status:
        status: Status = await self.call("session/status", repeatable=True)
        return status

    async def listen(self, after: int) -> Listener:
        async def subscribe(peer: Peer) -> Listener:
            # A subscription to a session that is not open would only replay it; this has it opened.
            if self.setup is not None:
                await peer.call("session/status", {"session": self.session})
            return await peer.listen(self.session, after)

        return await self._attempt(subscribe, True)

    async def updates(
        self, listener: Listener, reconnected: Callable[[], Awaitable[None]] | None = None
    ) -> AsyncGenerator[Event | Delta, None]:
        try:
            while True:
                update = await listener.queue.get()
                if isinstance(update, errors.ConnectionLost):
                    is_open = self.setup is not None or await self._opened_by_another()
                    listener = await self.listen(listener.seq)
                    if is_open and reconnected:
                        await reconnected()
                elif isinstance(update, errors.HamesError):
                    raise update
                else:
                    yield update
        finally:
            listener.peer.forget(listener)

    async def _opened_by_another(self) -> bool:
        """After a restart of the server, a client without the setup must wait for one that has it."""
        deadline = time.monotonic() + self.connection.patience
        while True:
            try:
                return bool(await self.status())
            except errors.NotFound:
                if time.monotonic() > deadline:
                    return False
            await asyncio.sleep(_POLL_SECONDS)

    async def _attempt(self, act: Callable[[Peer], Awaitable[T]], repeatable: bool) -> T:
        attempts = _ATTEMPTS if repeatable else 1
        while True:
            peer = await self.connection.peer()
            try:
                try:
                    return await act(peer)
                except errors.NotFound:
                    if self.setup is None:
                        raise
                # A server that has restarted needs the setup again, as keys are never stored.
                await peer.call("session/resume", {"session": self.session, "setup": self.setup})
                return await act(peer)
            except errors.ConnectionLost:
                if not (attempts := attempts - 1):
                    raise
