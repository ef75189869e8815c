"""The blocking client: the asynchronous one, on an event loop in a thread. Any thread may use it."""

import asyncio
import contextlib
import functools
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, cast, overload

from ._client import AsyncHames, ClientOptions
from ._options import SessionOptions
from ._session import AsyncSession, TurnOptions
from ._tools import Prompt
from ._turn import AsyncTurn, Result
from .errors import Invalid
from .protocol import Calls, Delta, Event

P = ParamSpec("P")
T = TypeVar("T")
_loops: dict[int, asyncio.AbstractEventLoop] = {}
_starting = threading.Lock()


def _loop() -> asyncio.AbstractEventLoop:
    """One for each process, as a thread does not survive a fork."""
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="hames", daemon=True).start()
        return _loops[os.getpid()]


class _Blocking:
    _inner: Any

    def __init__(self) -> None:
        self._loop = _loop()

    def _wait(self, work: Callable[[], Awaitable[T]]) -> T:
        async def run() -> T:
            return await work()

        if self._loop is not _loop():
            raise Invalid("this client was made before a fork; make one in each process")
        with contextlib.suppress(RuntimeError):
            if asyncio.get_running_loop() is self._loop:
                raise Invalid("an async tool or callback cannot use the blocking client; make it a plain function")
        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def _each(self, items: AsyncGenerator[T, None]) -> Iterator[T]:
        # One that is dropped half-way is closed by the event loop's own hooks.
        while (item := self._wait(lambda: anext(items, None))) is not None:
            yield item


def _blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: _Blocking, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._wait(lambda: method(self._inner, *args, **kwargs))

    return call


class Turn(_Blocking, Generic[T]):
    """A turn that has started. It goes on whether or not you wait for it."""

    def __init__(self, inner: AsyncTurn[T]) -> None:
        super().__init__()
        self._inner: AsyncTurn[T] = inner
        self.number = inner.number

    def __iter__(self) -> Iterator[Event | Delta]:
        """Its events and deltas, from its start. It raises as `result` does, except after an interrupt."""
        return self._each(aiter(self._inner))

    def result(self) -> Result[T]:
        """Waits for the end. It raises `TurnFailed`, or `ApprovalPending`, after which it can be called again."""
        return self._wait(self._inner.result)


class Session(_Blocking):
    """A session. `Hames` opens one."""

    def __init__(self, inner: AsyncSession) -> None:
        super().__init__()
        self._inner: AsyncSession = inner
        self.id, self.notices = inner.id, inner.notices

    @overload
    def run(self, prompt: Prompt, **options: Unpack[TurnOptions]) -> Result[str]: ...
    @overload
    def run(self, prompt: Prompt, output: type[T], **options: Unpack[TurnOptions]) -> Result[T]: ...
    def run(self, prompt: Prompt, output: Any = None, **options: Unpack[TurnOptions]) -> Result[Any]:
        """Runs a turn to its end. `output` is any type that Pydantic knows."""
        return self._wait(lambda: self._inner.run(prompt, output, **options))

    @overload
    def start(self, prompt: Prompt, **options: Unpack[TurnOptions]) -> Turn[str]: ...
    @overload
    def start(self, prompt: Prompt, output: type[T], **options: Unpack[TurnOptions]) -> Turn[T]: ...
    def start(self, prompt: Prompt, output: Any = None, **options: Unpack[TurnOptions]) -> Turn[Any]:
        """Starts a turn, to stream or to wait for later."""
        return Turn(self._wait(lambda: self._inner.start(prompt, output, **options)))

    def steer(self, prompt: Prompt, *, key: str | None = None) -> Turn[str]:
        """Gives the running turn an input at its next step. With none running, it starts one."""
        return Turn(self._wait(lambda: self._inner.steer(prompt, key=key)))

    def queue(self, prompt: Prompt, *, key: str | None = None) -> Turn[str]:
        """Gives the running turn an input when it would otherwise stop. With none running, it starts one."""
        return Turn(self._wait(lambda: self._inner.queue(prompt, key=key)))

    @overload
    def follow(self) -> Turn[str]: ...
    @overload
    def follow(self, output: type[T]) -> Turn[T]: ...
    def follow(self, output: Any = None) -> Turn[Any]:
        """The open turn, or else the last, whoever started it. One that a restart left open goes on."""
        return Turn(self._wait(lambda: self._inner.follow(output)))

    def watch(self, after: int = 0) -> Iterator[Event | Delta]:
        """Each event after that `seq`, then new events and deltas, until the session is closed."""
        return self._each(self._inner.watch(after))

    interrupt = _blocking(AsyncSession.interrupt)
    answer = _blocking(AsyncSession.answer)
    status = _blocking(AsyncSession.status)
    set_fragments = _blocking(AsyncSession.set_fragments)
    token = _blocking(AsyncSession.token)
    close = _blocking(AsyncSession.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Hames(_Blocking):
    """Starts a server of its own, or connects to the one at `address`: a URL, or the path of a Unix socket."""

    def __init__(self, address: str | os.PathLike[str] | None = None, **options: Unpack[ClientOptions]) -> None:
        super().__init__()
        self._inner: AsyncHames = AsyncHames(address, **options)
        self.call = cast(Calls, functools.partial(_blocking(AsyncHames._call), self))
        """Calls any method of the protocol."""

    def create(self, **options: Unpack[SessionOptions]) -> Session:
        """Starts a session."""
        return Session(self._wait(lambda: self._inner.create(**options)))

    def resume(self, session: str, **options: Unpack[SessionOptions]) -> Session:
        """Opens a stored session. Give it its key and tools again; one that the server has open stays as it is."""
        return Session(self._wait(lambda: self._inner.resume(session, **options)))

    def session(self, session: str) -> Session:
        """A session that the server has open, to watch or to answer for without knowing its options."""
        return Session(self._inner.session(session))

    register = _blocking(AsyncHames.register)
    sessions = _blocking(AsyncHames.sessions)
    cost = _blocking(AsyncHames.cost)
    delete = _blocking(AsyncHames.delete)
    close = _blocking(AsyncHames.close)

    def __enter__(self) -> Self:
        self._wait(self._inner.__aenter__)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
