"""Typed functions as tools."""

import asyncio
import base64
import concurrent.futures
import functools
import inspect
import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, ParamSpec, TypeAlias, TypeVar, get_type_hints, overload

import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from ._wire import MAX_BYTES
from .errors import HamesError, Invalid
from .protocol import HostTool, InputContent, ToolCall, ToolResult

P = ParamSpec("P")
R = TypeVar("R")
log = logging.getLogger("hames")


@dataclass(frozen=True)
class Call:
    """What a tool can know of its call. A parameter of this type gets it, and is hidden from the model."""

    session: str
    key: str
    """Names this call among all others, also after a restart: an idempotency key for what the tool does."""
    labels: dict[str, str]
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set when the tool should stop. An async tool is also cancelled."""
    epoch: int = 0
    """Counts the session's writers. A call with a lower one than you have seen comes from one that was replaced."""


@dataclass(frozen=True)
class Image:
    """A PNG, JPEG, GIF or WebP file, in a prompt or a tool's result."""

    name: str
    data: bytes = field(repr=False)


Prompt: TypeAlias = str | Sequence[str | Image]


def content(prompt: Prompt) -> list[InputContent]:
    return [
        {"type": "text", "text": piece}
        if isinstance(piece, str)
        else {"type": "image", "name": piece.name, "base64": base64.b64encode(piece.data).decode()}
        for piece in ([prompt] if isinstance(prompt, str) else prompt)
    ]


class Untitled(GenerateJsonSchema):
    """Titles only repeat the fields' names, and cost tokens."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


async def invoke(function: Callable[..., Any], *args: object, stop: threading.Event | None = None) -> Any:
    """Calls the host's code. A plain function gets its own thread: in a pool, slow ones would hold up the rest.

    A thread cannot be cancelled. With `stop`, it is told, and what it then returns still counts.
    """
    if inspect.iscoroutinefunction(function):
        return await function(*args)
    outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function(*args))
        except BaseException as error:  # noqa: BLE001
            # A future cannot carry the others, and nothing would be answered.
            fits = isinstance(error, Exception) and not isinstance(error, StopIteration)
            outcome.set_exception(error if fits else RuntimeError(repr(error)))

    threading.Thread(target=work, daemon=True).start()
    done = asyncio.wrap_future(outcome)
    try:
        value = await (asyncio.shield(done) if stop else done)
    except asyncio.CancelledError:
        if not stop:
            raise
        stop.set()
        value = await done
    return await value if inspect.isawaitable(value) else value


class Tool(Generic[P, R]):
    """A function that the model may call, and that you can still call yourself. `tool` makes one."""

    def __init__(self, function: Callable[P, R], name: str | None, read_only: bool, ask: bool) -> None:
        self.name = name or function.__name__
        self._function = function
        self._ask = ask
        self._wants_call: list[str] = []
        self._names: list[str] = []
        hints = get_type_hints(function, include_extras=True)
        fields: dict[str, Any] = {}
        for key, parameter in inspect.signature(function).parameters.items():
            if key not in hints or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise Invalid(f"`{key}` of the tool `{self.name}` must be a named parameter with a type")
            if hints[key] is Call:
                self._wants_call.append(key)
                continue
            # Under an alias, as Pydantic keeps names such as `schema` and `_id` for itself.
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"p{len(fields)}"] = (Annotated[hints[key], pydantic.Field(alias=key)], default)
            self._names.append(key)
        self._model = pydantic.create_model(self.name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
        parameters = self._model.model_json_schema(schema_generator=Untitled)
        del parameters["title"]
        self._spec: HostTool = {
            "name": self.name,
            "description": inspect.getdoc(function) or "",
            "parameters": parameters,
            "effects": "read_only" if read_only else "external",
        }

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    async def _run(self, asked: ToolCall) -> ToolResult:
        call = Call(asked["session"], asked["key"], asked["labels"], epoch=asked.get("epoch", 0))
        try:
            checked = self._model.model_validate_json(to_json(asked["arguments"]))
        except Exception as error:
            raise HamesError(f"the tool did not run, as its arguments are wrong: {error}") from error
        arguments = {name: getattr(checked, f"p{place}") for place, name in enumerate(self._names)}
        arguments |= dict.fromkeys(self._wants_call, call)
        try:
            value = await invoke(functools.partial(self._function, **arguments), stop=call.cancelled)
        except asyncio.CancelledError:
            call.cancelled.set()
            raise
        except Exception as error:
            log.warning("the tool %s failed", self.name, exc_info=True)
            raise HamesError(f"{type(error).__name__}: {error}") from error
        pieces = value if isinstance(value, list) and any(isinstance(piece, Image) for piece in value) else [value]
        result: ToolResult = {"content": content([_readable(piece) for piece in pieces])}
        # The tool has had its effect, so nothing about its value may turn into a failure.
        if len(to_json(result)) > MAX_BYTES - (1 << 20):
            return {
                "content": content(f"Done, but the result is lost: no message may be larger than {MAX_BYTES >> 20} MB.")
            }
        return result


def _readable(value: object) -> str | Image:
    if isinstance(value, Image):
        return value
    try:
        text = value if isinstance(value, str) else "Done." if value is None else to_json(value, fallback=str).decode()
    except ValueError:
        text = repr(value)
    return text.encode(errors="replace").decode()


AnyTool: TypeAlias = Tool[..., Any]


@overload
def tool(
    function: Callable[P, R], /, *, name: str | None = ..., read_only: bool = ..., ask: bool = ...
) -> Tool[P, R]: ...
@overload
def tool(
    *, name: str | None = ..., read_only: bool = ..., ask: bool = ...
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, *, name: str | None = None, read_only: bool = False, ask: bool = True) -> Any:
    """Makes a tool of a typed function, plain or async. Its docstring tells the model what it is for.

    A tool is taken to change the world: a person is asked first, unless `ask` is false, and it never runs twice.
    A `read_only` one runs unasked, beside others, and again after a crash.
    """
    if function is None:
        return lambda function: Tool(function, name, read_only, ask)
    return Tool(function, name, read_only, ask)


def by_name(functions: Sequence[Callable[..., Any]]) -> dict[str, AnyTool]:
    tools: dict[str, AnyTool] = {}
    for function in functions:
        made = function if isinstance(function, Tool) else tool(function)
        if tools.setdefault(made.name, made) is not made:
            raise Invalid(f"two tools are called `{made.name}`; give one another with tool(name=...)")
    return tools
