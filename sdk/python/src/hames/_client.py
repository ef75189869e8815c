"""The client, for asyncio."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack, cast

from ._connection import Connection
from ._link import Link
from ._options import SessionOptions, setup_of
from ._session import AsyncSession
from ._tools import by_name
from ._wire import dial, spawn
from .errors import Invalid
from .protocol import AsyncCalls, CostReport, Grouping, SessionSummary


class ClientOptions(TypedDict, total=False):
    binary: str | os.PathLike[str]
    """The program to start; by default HAMES_BIN, the wheel's own, or `hames` on the PATH."""
    args: Sequence[str]
    """More flags for `hames serve`."""
    env: Mapping[str, str]
    """Variables for it, beside this process's."""
    token: str
    """For a URL; by default HAMES_TOKEN."""
    reconnect: float
    """How many seconds a call waits for a dropped connection to come back; by default 30."""
    host: str
    """Names your product, so that two which share a server never get each other's tool calls."""


class AsyncHames:
    """Starts a server of its own, or connects to the one at `address` or HAMES_URL: a URL, or a Unix socket's path."""

    def __init__(self, address: str | os.PathLike[str] | None = None, **options: Unpack[ClientOptions]) -> None:
        if address is None and not options.keys() & {"binary", "args", "env"}:
            address = os.environ.get("HAMES_URL") or None
        fitting = ("binary", "args", "env", "host") if address is None else ("token", "reconnect", "host")
        if stray := options.keys() - fitting:
            way = "without" if address is None else "with"
            raise Invalid(f"{way} an address there is no option `{min(stray)}`; there are {', '.join(fitting)}")
        if address is None:
            wire = functools.partial(spawn, options.get("binary"), options.get("args", ()), options.get("env"))
        else:
            wire = functools.partial(dial, os.fspath(address), options.get("token") or os.environ.get("HAMES_TOKEN"))
        patience = 0 if address is None else options.get("reconnect", 30)
        self._connection = Connection(wire, options.get("host", ""), patience)
        self.call = cast(AsyncCalls, self._call)
        """Calls any method of the protocol."""

    async def create(self, **options: Unpack[SessionOptions]) -> AsyncSession:
        """Starts a session."""
        return await self._open(None, options)

    async def resume(self, session: str, **options: Unpack[SessionOptions]) -> AsyncSession:
        """Opens a stored session. Give it its key and tools again; one that the server has open stays as it is."""
        return await self._open(session, options)

    def session(self, session: str) -> AsyncSession:
        """A session that the server has open, to watch or to answer for without knowing its options."""
        return AsyncSession(Link(self._connection, session, None))

    async def register(self, *tools: Callable[..., Any]) -> None:
        """Serves these tools for every session of this host, whichever process opened it."""
        named = by_name(tools)
        self._connection.shared |= named
        await self._connection.offer(named)

    async def sessions(
        self, labels: Mapping[str, str] | None = None, *, offset: int = 0, limit: int = 100
    ) -> list[SessionSummary]:
        """The sessions that have all of these labels, the most recently used first."""
        return await self.call("session/list", {"labels": dict(labels or {}), "offset": offset, "limit": limit})

    async def cost(self, labels: Mapping[str, str] | None = None, *, by: Grouping = "session") -> CostReport:
        """What the sessions with all of these labels have used."""
        return await self.call("cost/report", {"labels": dict(labels or {}), "by": by})

    async def delete(self, which: str | Mapping[str, str]) -> list[str]:
        """Deletes one session, or all that have these labels, and returns their ids."""
        deleted = await self.call(
            "session/delete", {"session": which} if isinstance(which, str) else {"labels": {**which}}
        )
        for session in deleted:
            self._connection.own.pop(session, None)
        return deleted

    async def close(self) -> None:
        """Disconnects. A server of its own stops; on any other, turns go on."""
        await self._connection.close()

    async def __aenter__(self) -> Self:
        await self._connection.peer()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(self, method: str, params: Mapping[str, Any]) -> Any:
        return await (await self._connection.peer()).call(method, params)

    async def _open(self, session: str | None, options: SessionOptions) -> AsyncSession:
        connection = self._connection
        tools = by_name(options.get("tools", ()))
        setup = setup_of(options, tools, connection.host)
        shared = {name: tool._function for name, tool in connection.shared.items()}
        own = {name: tool for name, tool in tools.items() if tool._function != shared.get(name)}
        if session is None:
            opened = await self._call("session/create", {"setup": {"profile": "embedded", **setup}})
        else:
            opened = await self._call("session/resume", {"session": session, "setup": setup})
        # In this order, as a call that has been waiting for the tool comes as soon as that is offered.
        if own:
            connection.own[opened["session"]] = own
        await connection.offer(tools)
        return AsyncSession(Link(connection, opened["session"], setup), options.get("approve"), opened["notices"])
