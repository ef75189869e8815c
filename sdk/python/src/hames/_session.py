"""One conversation."""

import contextlib
import uuid
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack, overload

import pydantic

from . import errors
from ._link import Link
from ._options import Approver, fragments_of
from ._peer import Listener
from ._tools import Prompt, Untitled, content
from ._turn import AsyncTurn, Progress, Result
from .protocol import Action, Delta, Event, Lasting, Status, Token

T = TypeVar("T")


class TurnOptions(TypedDict, total=False):
    key: str | None
    """An idempotency key. Sent again, by any process and after any restart, it gives the same turn."""
    verify: str | None
    """A command that must succeed before the turn is done."""


class AsyncSession:
    """A session. `AsyncHames` opens one."""

    def __init__(self, link: Link, approve: Approver = None, notices: Sequence[str] = ()) -> None:
        self.id = link.session
        self.notices = list(notices)
        """What a person should know before work starts."""
        self._link = link
        self._approve = approve
        self._progress: Progress | None = None

    @overload
    async def run(self, prompt: Prompt, **options: Unpack[TurnOptions]) -> Result[str]: ...
    @overload
    async def run(self, prompt: Prompt, output: type[T], **options: Unpack[TurnOptions]) -> Result[T]: ...
    async def run(self, prompt: Prompt, output: Any = None, **options: Unpack[TurnOptions]) -> Result[Any]:
        """Runs a turn to its end. `output` is any type that Pydantic knows."""
        return await (await self._start(prompt, output, None, **options)).result()

    @overload
    async def start(self, prompt: Prompt, **options: Unpack[TurnOptions]) -> AsyncTurn[str]: ...
    @overload
    async def start(self, prompt: Prompt, output: type[T], **options: Unpack[TurnOptions]) -> AsyncTurn[T]: ...
    async def start(self, prompt: Prompt, output: Any = None, **options: Unpack[TurnOptions]) -> AsyncTurn[Any]:
        """Starts a turn, to stream or to wait for later."""
        return await self._start(prompt, output, None, **options)

    async def steer(self, prompt: Prompt, *, key: str | None = None) -> AsyncTurn[str]:
        """Gives the running turn an input at its next step. With none running, it starts one."""
        return await self._start(prompt, None, "steer", key=key)

    async def queue(self, prompt: Prompt, *, key: str | None = None) -> AsyncTurn[str]:
        """Gives the running turn an input when it would otherwise stop. With none running, it starts one."""
        return await self._start(prompt, None, "follow_up", key=key)

    @overload
    async def follow(self) -> AsyncTurn[str]: ...
    @overload
    async def follow(self, output: type[T]) -> AsyncTurn[T]: ...
    async def follow(self, output: Any = None) -> AsyncTurn[Any]:
        """The open turn, or else the last, whoever started it. One that a restart left open goes on."""
        number = (await self.status()).get("turn") or (await self._link.call("turn/wait", repeatable=True))["turn"]
        progress = await self._join(number)
        return AsyncTurn(progress, str if output is None else pydantic.TypeAdapter(output).validate_json)

    async def interrupt(self) -> None:
        """Stops the turn, and cancels its tools."""
        await self._link.call("turn/interrupt")

    async def answer(self, call: int, allow: bool, *, reason: str = "", lasting: Lasting = "once") -> None:
        """Answers an approval. `reason` goes to the model: why not, or the answer to its question."""
        verdict = {"allow": allow, "reason": reason, "lasting": lasting}
        await self._link.call("approval/answer", call=call, answer=verdict)

    async def status(self) -> Status:
        """How it stands, with the `approvals` that wait."""
        return await self._link.status()

    async def watch(self, after: int = 0) -> AsyncGenerator[Event | Delta, None]:
        """Each event after that `seq`, then new events and deltas, until the session is closed."""
        async with contextlib.aclosing(self._link.updates(await self._link.listen(after))) as updates:
            async for update in updates:
                yield update

    async def set_fragments(self, fragments: Mapping[str, str]) -> None:
        """Replaces the standing context, from the next turn on."""
        await self._link.call("session/context", repeatable=True, fragments=fragments_of(fragments))
        if self._link.setup is not None:
            self._link.setup["fragments"] = fragments_of(fragments)

    async def token(
        self, actions: Sequence[Action], *, origins: Sequence[str] = (), seconds: int | None = None
    ) -> Token:
        """Mints a token for a browser, which allows only these actions on this session."""
        token: Token = await self._link.call(
            "token/mint", repeatable=True, actions=list(actions), origins=list(origins), seconds=seconds
        )
        return token

    async def close(self) -> None:
        """Stops its work and lets go of its tools. It can be resumed, and a parked call stays parked."""
        self._link.setup = None
        try:
            with contextlib.suppress(errors.NotFound):
                await self._link.call("session/close", repeatable=True)
        finally:
            self._link.connection.own.pop(self.id, None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _start(
        self,
        prompt: Prompt,
        output: Any,
        if_busy: Literal["steer", "follow_up"] | None,
        key: str | None = None,
        verify: str | None = None,
    ) -> AsyncTurn[Any]:
        adapter = None if output is None else pydantic.TypeAdapter(output)
        schema = adapter.json_schema(schema_generator=Untitled) if adapter else None
        before = await self.status()
        # Subscribing first misses no delta, and brings the turn's tool calls to this process.
        listener = await self._link.listen(before["seq"])
        try:
            started = await self._link.call(
                "turn/start",
                repeatable=True,
                content=content(prompt),
                options={"output_schema": schema, "verify": verify},
                if_busy=if_busy,
                key=key or str(uuid.uuid4()),
            )
            number = started["turn"]
            # The caller's own key may name a turn of long ago.
            new = number != before.get("turn") and (not key or number == (await self.status()).get("turn"))
        except BaseException:
            listener.peer.forget(listener)
            raise
        try:
            progress = self._track(number, listener) if new else await self._join(number)
        finally:
            if not new:
                listener.peer.forget(listener)
        return AsyncTurn(progress, adapter.validate_json if adapter else str)

    async def _join(self, number: int) -> Progress:
        """Follows a turn that began earlier. Only the log knows where, so that is replayed."""
        progress = self._known(number) or self._track(number, await self._link.listen(0))
        await progress.revive()
        return progress

    def _track(self, number: int, listener: Listener) -> Progress:
        if progress := self._known(number):
            listener.peer.forget(listener)
            return progress
        self._progress = Progress(self._link, number, listener, self._approve)
        return self._progress

    def _known(self, number: int) -> Progress | None:
        """A turn is followed only once, so that a person is asked only once."""
        last = self._progress
        return last if last and last.number == number and not isinstance(last.end, Exception) else None
