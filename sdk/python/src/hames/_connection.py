"""A connection that outlives its wires: it agrees on a version, offers the host's tools, and dials again."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterable

from . import errors
from ._peer import Peer, background
from ._tools import AnyTool
from ._wire import Wire
from .protocol import ToolCall, ToolResult

_VERSIONS = [1]
_HANDSHAKE_SECONDS = 30


class Connection:
    def __init__(self, dial: Callable[[], Awaitable[Wire]], host: str, patience: float) -> None:
        self.host = host
        self.shared: dict[str, AnyTool] = {}
        # A tool that was given to one session may close over its user, so it never serves another.
        self.own: dict[str, dict[str, AnyTool]] = {}
        self._dial = dial
        self.patience = patience
        self._offered: set[str] = set()
        self._peer: Peer | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._changed = asyncio.Event()
        self._failure: errors.HamesError = errors.Unreachable("the server does not answer")
        self._final = False

    async def peer(self) -> Peer:
        """The live peer. While there is none, it waits for as long as the client is patient."""
        if not self._final and (not self._keeper or self._keeper.done()):
            self._keeper = background(self._keep())
        try:
            async with asyncio.timeout(self.patience if self._peer and self.patience else None):
                while not self._peer or self._peer.lost:
                    if self._final or not self._keeper or self._keeper.done():
                        raise type(self._failure)(str(self._failure))
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            raise errors.Unreachable(f"no connection for {self.patience:g} s: {self._failure}") from None
        return self._peer

    async def offer(self, names: Iterable[str]) -> None:
        if new := set(names) - self._offered:
            await (await self.peer()).call("tools/register", {"host": self.host, "names": sorted(new)})
            self._offered |= new

    async def close(self) -> None:
        self._final, self._failure = True, errors.Unreachable("this client was closed; make a new one")
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
        if self._peer:
            await self._peer.close()

    async def _keep(self) -> None:
        """Dials until it is refused outright, so that a worker which makes no calls comes back too."""
        pause = 0.0
        try:
            while True:
                try:
                    self._peer, pause = await self._open(), 0.0
                except errors.HamesError as error:
                    self._failure = error
                    if not self._peer or not isinstance(error, errors.Unreachable):
                        return
                else:
                    self._changed.set()
                    await asyncio.wait([self._peer.reader])
                    if not self.patience:
                        remedy = "make a new client, and resume its sessions"
                        self._final, self._failure = True, errors.Unreachable(f"{self._peer.lost}; {remedy}")
                        return
                pause = min(pause * 2 + 0.05, 2)
                await asyncio.sleep(pause * random.uniform(0.5, 1))
        finally:
            self._changed.set()

    async def _open(self) -> Peer:
        peer = Peer(await self._dial(), self._run_tool)
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                await peer.call("initialize", {"versions": _VERSIONS})
                if self._offered:
                    await peer.call("tools/register", {"host": self.host, "names": sorted(self._offered)})
        except BaseException as error:
            cause = peer.lost or f"the server gave no answer in {_HANDSHAKE_SECONDS} s; check that it is hames"
            await peer.close()
            if isinstance(error, errors.Invalid):
                raise errors.Incompatible(str(error)) from None
            if isinstance(error, errors.ConnectionLost | TimeoutError):
                raise errors.Unreachable(cause) from None
            raise
        return peer

    async def _run_tool(self, call: ToolCall) -> ToolResult:
        name = call["tool"]
        if tool := self.own.get(call["session"], {}).get(name) or self.shared.get(name):
            return await tool._run(call)
        raise errors.HamesError(
            f"`{name}` did not run: the host's process has neither opened this session with it nor registered it"
        )
