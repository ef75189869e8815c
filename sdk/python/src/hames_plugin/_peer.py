"""JSON-RPC on the standard streams: one thread reads, and each request gets another."""

import functools
import io
import itertools
import json
import os
import sys
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NamedTuple, NoReturn, TypeAlias

Json: TypeAlias = dict[str, Any]


class Error(Exception):
    """A failure that hames is told of in exactly these words, or that it answered a callback with."""

    NOT_FOUND = -32001
    BUSY = -32002
    RETRY = -32013
    EXISTS = -32020
    STALE = -32021
    CHANGED = -32030

    code = -32603

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class Halted(Error):
    """The turn has stopped, or hames no longer needs the answer. Let it propagate."""

    code = -32010


class Overflow(Error):
    """The request is too long for the model."""

    code = -32011


class ModelFailed(Error):
    """The model failed, beyond what retries could mend."""

    code = -32012


class Incoming(NamedTuple):
    id: int | str
    method: str
    params: Json
    cancelled: threading.Event


def _path(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"{type(value).__name__} has no form in JSON; use dicts, lists, strings and numbers")


_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_path).encode
_CLASSES = {kind.code: kind for kind in (Halted, Overflow, ModelFailed)}
_CANCELLED = {"error": {"code": Halted.code, "message": "hames has cancelled the request"}}


class Peer:
    def __init__(self) -> None:
        # Children do not inherit the copies, so nothing else can read a request or write into an answer.
        self._input, self._output = os.fdopen(os.dup(0), "rb", 1 << 16), os.fdopen(os.dup(1), "wb")
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)
        self._writing = threading.Lock()
        self._numbers = itertools.count(1)
        self._open: dict[int | str, Incoming] = {}
        self._waiting: dict[int, tuple[Incoming, SimpleQueue[Json]]] = {}

    def serve(self, handle: Callable[[Incoming], object]) -> NoReturn:
        for line in self._input:
            if not line.endswith(b"\n") or line.isspace():
                continue
            message = json.loads(line.decode())
            method, params = message.get("method"), message.get("params") or {}
            if method is None:
                if waiting := self._waiting.get(message["id"]):
                    waiting[1].put(message)
            elif "id" in message:
                incoming = self._open[message["id"]] = Incoming(message["id"], method, params, threading.Event())
                if method == "initialize":
                    # In line, as the requests behind it need what it brings.
                    self._answer(incoming, handle)
                else:
                    threading.Thread(target=self._answer, args=(incoming, handle), daemon=True).start()
            elif method == "request/cancelled" and (unwanted := self._open.get(params["id"])):
                unwanted.cancelled.set()
                for during, box in self._waiting.copy().values():
                    if during is unwanted:
                        box.put(_CANCELLED)
        # An ordinary exit would wait for the threads that handlers have started.
        os._exit(0)

    def ask(self, during: Incoming, method: str, params: Json) -> Any:
        number = next(self._numbers)
        box: SimpleQueue[Json] = SimpleQueue()
        # Listed before the check, so that a cancellation cannot fall between the two.
        self._waiting[number] = during, box
        try:
            if during.cancelled.is_set():
                box.put(_CANCELLED)
            else:
                self._send(id=number, method=method, params={"request": during.id, **params})
            answer = box.get()
        finally:
            del self._waiting[number]
        if error := answer.get("error"):
            raise _CLASSES.get(error["code"], Error)(error["message"], error["code"])
        return answer.get("result")

    def tell(self, during: Incoming, method: str, params: Json) -> None:
        self._send(method=method, params={"request": during.id, **params})

    def _answer(self, incoming: Incoming, handle: Callable[[Incoming], object]) -> None:
        try:
            self._send(id=incoming.id, result=handle(incoming))
        except Error as error:
            self._send(id=incoming.id, error={"code": error.code, "message": str(error)})
        except BaseException as error:  # noqa: BLE001
            # SystemExit too: it would end only this thread, and hames would wait for ever.
            sys.excepthook(type(error), error, error.__traceback__)
            self._send(id=incoming.id, error={"code": Error.code, "message": f"{type(error).__name__}: {error}"})
        finally:
            self._open.pop(incoming.id, None)

    def _send(self, **message: object) -> None:
        # Lone surrogates, as from a file's undecodable name, would make the whole line unreadable.
        line = (_encode({"jsonrpc": "2.0", **message}) + "\n").encode(errors="replace")
        with self._writing:
            try:
                self._output.write(line)
                self._output.flush()
            except BrokenPipeError:
                os._exit(0)


@functools.cache
def the_peer() -> Peer:
    """The streams can be taken only once."""
    return Peer()
