"""Follows one turn to its end, and sees to its approvals."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from . import errors
from ._link import Link
from ._options import Approver
from ._peer import Listener, background
from ._tools import invoke
from .protocol import Delta, Event, TurnEnded, Usage

T = TypeVar("T")


@dataclass(frozen=True)
class Result(Generic[T]):
    """A turn that is done."""

    answer: str
    output: T
    """The answer as the type that was asked for, or else as text."""
    steps: int
    usage: Usage
    cost_usd: float | None
    """None if the model has no price."""


class Progress:
    """What is known of a turn. It is gathered whether or not anybody reads, so that approvals are answered."""

    def __init__(self, link: Link, number: int, listener: Listener, approve: Approver) -> None:
        self.number = number
        self.end: TurnEnded | errors.HamesError | None = None
        self._link = link
        self._approve = approve
        self._updates: list[Event | Delta] = []
        self._changed = asyncio.Event()
        self._asking: dict[int, asyncio.Task[None]] = {}
        # The calls that nothing here will answer, each with the callback's failure, if that is why.
        self._parked: dict[int, Exception | None] = {}
        background(self._gather(listener))

    async def read(self) -> AsyncGenerator[Event | Delta, None]:
        place = 0
        while True:
            changed = self._changed
            if place < len(self._updates):
                place += 1
                yield self._updates[place - 1]
            elif isinstance(self.end, errors.HamesError):
                raise self.end
            elif self.end:
                return
            else:
                # Only the server knows whether the reader, or anybody else, has answered by now.
                waiting = (await self._link.status())["approvals"] if self._parked else []
                if parked := [approval for approval in waiting if approval["call"] in self._parked]:
                    raise errors.ApprovalPending(parked) from self._parked[parked[0]["call"]]
                await changed.wait()

    async def revive(self) -> None:
        """Goes on with the turn if a restart of the server left it open."""
        status = await self._link.status()
        if (status.get("turn"), status["activity"], status["approvals"]) == (self.number, "idle", []):
            # After a lost connection this is called again.
            with contextlib.suppress(errors.Busy, errors.ConnectionLost):
                await self._link.call("turn/start")

    async def _gather(self, listener: Listener) -> None:
        begun = False
        try:
            async with contextlib.aclosing(self._link.updates(listener, self.revive)) as updates:
                async for update in updates:
                    if update["type"] == "turn.started" or update["type"] == "turn.ended":
                        begun = update["data"]["turn"] == self.number
                    if begun:
                        self._take(update)
                    if self.end:
                        return
        except errors.HamesError as error:
            self.end = error
        finally:
            self.end = self.end or errors.HamesError(f"turn {self.number} is no longer followed; use session.follow()")
            for task in self._asking.values():
                task.cancel()
            self._wake()

    def _take(self, update: Event | Delta) -> None:
        self._updates.append(update)
        if update["type"] == "turn.ended":
            self.end = update["data"]
        elif update["type"] == "approval.requested":
            call = update["data"]["call"]
            if self._approve != "wait" and call not in self._asking:
                self._asking[call] = background(self._ask(call))
        elif update["type"] == "approval.answered" or update["type"] == "tool.finished":
            self._parked.pop(update["data"]["call"], None)
            if task := self._asking.pop(update["data"]["call"], None):
                task.cancel()
        self._wake()

    async def _ask(self, call: int) -> None:
        failure = None
        try:
            if callable(self._approve):
                approval = next(
                    (each for each in (await self._link.status())["approvals"] if each["call"] == call), None
                )
                if not approval:
                    return
                if (decision := await invoke(self._approve, approval)) is not None:
                    verdict = {"allow": decision} if isinstance(decision, bool) else decision
                    # Somebody else may have been quicker.
                    with contextlib.suppress(errors.NotFound):
                        await self._link.call("approval/answer", repeatable=True, call=call, answer=verdict)
                    return
        except Exception as error:  # noqa: BLE001
            failure = error
        self._parked[call] = failure
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


class AsyncTurn(Generic[T]):
    """A turn that has started. It goes on whether or not you wait for it."""

    def __init__(self, progress: Progress, parse: Callable[[str], T]) -> None:
        self.number = progress.number
        self._progress = progress
        self._parse = parse

    async def __aiter__(self) -> AsyncGenerator[Event | Delta, None]:
        """Its events and deltas, from its start. It raises as `result` does, except after an interrupt."""
        async for update in self._progress.read():
            yield update
            if update["type"] == "turn.ended" and update["data"]["outcome"] not in ("done", "interrupted"):
                raise errors.TurnFailed(update["data"])

    async def result(self) -> Result[T]:
        """Waits for the end. It raises `TurnFailed`, or `ApprovalPending`, after which it can be called again."""
        async for _ in self._progress.read():
            pass
        ended = self._progress.end
        assert isinstance(ended, dict)
        if ended["outcome"] != "done":
            raise errors.TurnFailed(ended)
        answer, spend = ended.get("answer", ""), ended["spend"]
        try:
            output = self._parse(answer)
        except ValueError as error:
            why = f"the answer does not pass the output's own checks; say in the prompt what they need: {error}"
            raise errors.TurnFailed({**ended, "outcome": "failed", "error": why}) from error
        cost = None if spend.get("unpriced") else spend["nanos"] / 1e9
        return Result(answer, output, ended["steps"], ended["usage"], cost)
