"""What handlers get: the request, and the callbacks that are allowed during it."""

import threading
from typing import TYPE_CHECKING, Any, Literal

from ._peer import Incoming, Json, Peer

if TYPE_CHECKING:
    from pathlib import Path


def _whole(reply: Json) -> Json:
    """hames leaves out fields that are at their default."""
    return {"text": "", "calls": [], **reply}


class Request:
    """One request from hames. Its callbacks block, may be used from any thread, and fail once it is answered."""

    def __init__(self, peer: Peer, incoming: Incoming, places: Json) -> None:
        self._peer, self._incoming, self._places = peer, incoming, places
        self.params: Json = incoming.params
        """The method's parameters. `request["key"]` reads one."""
        self.settings: Json = incoming.params.get("settings") or {}
        """The row's settings, with the defaults filled in."""
        self.cancelled: threading.Event = incoming.cancelled
        """Set when the handler should stop. From then on, callbacks that wait raise `Halted`."""

    def __getitem__(self, key: str) -> Any:
        return self.params[key]

    @property
    def folder(self) -> "Path":
        """The folder that the session works in."""
        return self._place("folder")

    @property
    def project(self) -> "Path":
        """The session's project."""
        return self._place("project")

    @property
    def data(self) -> "Path":
        """The plugin's own writable folder."""
        return self._place("data")

    def next(self, **changed: Any) -> Any:
        """The wrapped part's result for this request, with these parameters changed."""
        result = self._ask("next", params=changed)
        return {**result, "reply": _whole(result["reply"])} if self._incoming.method == "model/stream" else result

    def state(self) -> Json:
        """The turn's `number`, `steps`, `answer`, `stop`, `options`, `usage`, `reply_owed`, `is_full` and `values`."""
        state: Json = self._ask("turn/state")
        return state

    def history(self, last: int | None = None) -> list[Json]:
        """The conversation's items, or only the last so many."""
        items = self._ask("turn/history", last=last)
        return [{**item, "reply": _whole(item["reply"])} if "reply" in item else item for item in items]

    def set_value(self, key: str, value: object) -> None:
        """Keeps a value in the log, where `state()["values"]` finds it after a crash too. None removes it."""
        self._ask("turn/set_value", key=key, value=value)

    def notify(self, text: str) -> None:
        """Tells the person something. The model is not told."""
        self._ask("turn/notify", text=text)

    def aside(self, role: str, text: str, conversation: bool = False, max_output: int | None = None) -> Json:
        """The reply to a side request, which is logged and budgeted, but stays out of the history."""
        return _whole(self._ask("turn/aside", role=role, text=text, conversation=conversation, max_output=max_output))

    def delta(self, text: str, kind: Literal["text", "reasoning", "arguments"] = "text") -> None:
        """For a model: shows a piece of its reply as it comes."""
        self._tell("model/delta", kind=kind, text=text)

    def _place(self, name: str) -> "Path":
        # Slow to import, and most parts never ask.
        from pathlib import Path

        return Path(self._places[name])

    def _ask(self, method: str, /, **params: object) -> Any:
        return self._peer.ask(self._incoming, method, params)

    def _tell(self, method: str, /, **params: object) -> None:
        self._peer.tell(self._incoming, method, params)


class Turn(Request):
    """All that a driver can do. After a crash, a driver is entered from the top in the middle of its turn."""

    def take_steers(self) -> None:
        """Moves the prompt, steers and injected context from the inbox into the conversation."""
        self._ask("turn/take_steers")

    def take_follow_up(self) -> bool:
        """Moves the oldest follow-up into the conversation, and says whether there was one."""
        return bool(self._ask("turn/take_follow_up"))

    def await_background(self) -> bool:
        """Waits for background work that the turn should see the end of, and says whether it brought input."""
        return bool(self._ask("turn/await_background"))

    def add_note(self, name: str, text: str) -> None:
        """Tells the model something. It then owes a reply."""
        self._ask("turn/add_note", name=name, text=text)

    def sample(self, **options: Any) -> Json:
        """Sends the conversation to the model. The options are `max_output`, `effort` and `output_schema`."""
        return _whole(self._ask("turn/sample", **options))

    def run_calls(self) -> None:
        """Runs the model's open calls."""
        self._ask("turn/run_calls")

    def call(self, tool: str, arguments: Json) -> Json:
        """The `status` and `content` of a call of the driver's own. It passes the gate, and the model is not told."""
        result: Json = self._ask("turn/call", tool=tool, arguments=arguments)
        return result

    def compact(self, focus: str = "") -> None:
        """Has the compactor shorten the conversation."""
        self._ask("turn/compact", focus=focus)

    def verify(self) -> Json | None:
        """Runs the turn's checks. Returns the `command`, `status` and `content` of the first that fails."""
        failure: Json | None = self._ask("turn/verify")
        return failure


class Call(Request):
    """A tool's or worker's call. A parameter of this type gets it, and is hidden from the model."""

    @property
    def key(self) -> str:
        """Names this call among all others, also after a restart: an idempotency key for what it does."""
        return str(self.params["key"])

    def progress(self, text: str) -> None:
        """Shows the person how the call is getting on."""
        self._tell("call/progress", text=text)

    def charge(self, dollars: float) -> None:
        """Books a fee, which counts towards the caps."""
        self._tell("call/charge", nanos=round(dollars * 1e9))
