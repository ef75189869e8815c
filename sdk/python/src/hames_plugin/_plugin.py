"""Functions and classes as parts."""

import functools
import json
import threading
from collections.abc import Callable, Sequence
from types import CoroutineType
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypedDict, TypeVar, Unpack, overload

from ._handles import Call, Request, Turn
from ._peer import Error, Incoming, Json, the_peer
from ._schema import Signature, convert

VERSION = 1
T = TypeVar("T", bound=Callable[..., Any])
Handler: TypeAlias = Callable[[Any], Any]


class Options(TypedDict, total=False):
    name: str
    wraps: bool
    settings: Json
    read_only: bool
    effects: Callable[[Call], Json]
    hint: str
    events: Sequence[str]
    context_window: int
    max_output: int
    prices: Json


class Part(NamedTuple):
    declared: Json
    handlers: dict[str, Handler]


class Kind:
    """Registers parts of one kind, as `@plugin.KIND` or `@plugin.KIND(name=..., wraps=..., settings=...)`."""

    def __init__(self, parts: dict[tuple[str, str], Part], kind: str, methods: str, options: str = "") -> None:
        self._parts, self._kind, self._methods = parts, kind, methods.split()
        self._options = ["name", "wraps", "settings", *options.split()]

    @overload
    def __call__(self, code: T, /, **options: Unpack[Options]) -> T: ...
    @overload
    def __call__(self, /, **options: Unpack[Options]) -> Callable[[T], T]: ...
    def __call__(self, code: Any = None, /, **options: Unpack[Options]) -> Any:
        if code is None:
            return functools.partial(self, **options)
        kind, methods, is_class = self._kind, self._methods, isinstance(code, type)
        if unknown := [option for option in options if option not in self._options]:
            raise TypeError(f"plugin.{kind} has no option `{unknown[0]}`; it has {', '.join(self._options)}")
        if is_class != (len(methods) > 1) or (is_class and not any(hasattr(code, method) for method in methods)):
            wanted = f"a class with methods among {', '.join(methods)}" if len(methods) > 1 else "a function"
            raise TypeError(f"plugin.{kind} takes {wanted}, which {code!r} is not")
        name = options.get("name") or (code.__name__.lower() if is_class else code.__name__)
        if (kind, name) in self._parts:
            raise ValueError(f"two parts of the kind {kind} are called `{name}`; give one another with name=...")
        declared: Json = {**options, "name": name, "kind": kind}
        effects = declared.pop("effects", None)
        if "read_only" in declared:
            declared["effects"] = "read_only" if declared.pop("read_only") else "external"
        handlers = _methods(code, methods) if is_class else {methods[0]: _function(code, declared)}
        if effects:
            handlers = {"effects": effects, **handlers}
        self._parts[kind, name] = Part({**declared, "methods": list(handlers)}, handlers)
        return code


class Plugin:
    """The parts that this process offers. From here on, standard output goes to standard error.

    Each request runs in a thread of its own, and an `async` handler in an event loop of its own too.
    """

    def __init__(self) -> None:
        self._peer = the_peer()
        self._places: Json = {}
        self._parts: dict[tuple[str, str], Part] = {}
        kind = functools.partial(Kind, self._parts)
        self.driver = kind("driver", "run")
        """A function of a `Turn` that returns the answer."""
        self.tool = kind("tool", "call", "read_only effects")
        """A typed function. Its docstring tells the model what it is for."""
        self.worker = kind("worker", "work", "read_only")
        """A function of a prompt that returns a report."""
        self.policy = kind("policy", "check")
        """A function of a `Request` that returns `{decision, reason}`, or only "allow", "ask" or "deny"."""
        self.command = kind("command", "expand", "hint")
        """A function of what follows `/NAME` that returns the prompt."""
        self.compactor = kind("compactor", "compact")
        """A function of a `Request` that returns a summary, or the items that replace the history."""
        self.observer = kind("observer", "observe", "events")
        """A function of a `Request` that holds `events`."""
        self.context = kind("context", "system fragments input result objection")
        """A class, made once when first needed, whose methods take a `Request`. So are the next three."""
        self.model = kind("model", "route stream", "context_window max_output prices")
        self.store = kind(
            "store",
            "create acquire append release read last_compaction put_blob blob delete reserve settle "
            "mark_latest latest find",
        )
        self.env = kind("env", "resolve read write spawn poll kill type_into search")

    def serve(self) -> NoReturn:
        """Answers hames until the input ends. The process then exits at once, and runs no `atexit` function."""
        self._peer.serve(self._handle)

    def _handle(self, incoming: Incoming) -> object:
        if incoming.method == "initialize":
            return self._initialize(incoming.params)
        kind, _, method = incoming.method.partition("/")
        name = incoming.params.get("part", "")
        part = self._parts.get((kind, name))
        if not part or method not in part.handlers:
            raise Error(f"this plugin has no part `{name}` that answers {incoming.method}", -32601)
        handle = Turn if kind == "driver" else Call if kind in ("tool", "worker") else Request
        result = part.handlers[method](handle(self._peer, incoming, self._places))
        if isinstance(result, CoroutineType):
            # Slower to import than all the rest together.
            import asyncio

            result = asyncio.run(result)
        if incoming.method == "tool/call":
            return _tool_result(result)
        if kind == "policy" and isinstance(result, str):
            return {"decision": result, "reason": ""}
        return None if kind == "observer" else result

    def _initialize(self, params: Json) -> Json:
        versions = params["versions"]
        if VERSION not in versions:
            older = "hames_plugin, which is in the Python package hames" if max(versions) > VERSION else "hames"
            raise Error(f"hames speaks plugin protocol {versions} and hames_plugin speaks {VERSION}; update {older}")
        self._places = params
        return {"version": VERSION, "parts": [part.declared for part in self._parts.values()]}


def _methods(cls: type, methods: list[str]) -> dict[str, Handler]:
    instance, making = functools.cache(cls), threading.Lock()

    def handle(method: str, request: Request) -> Any:
        with making:
            made = instance()
        return getattr(made, method)(request)

    return {method: functools.partial(handle, method) for method in methods if hasattr(cls, method)}


def _function(function: Callable[..., Any], declared: Json) -> Handler:
    """Also adds to `declared` what the function's signature and docstring say."""
    kind = declared["kind"]
    if kind not in ("tool", "worker", "command"):
        return function
    signature = Signature(function)
    inherits = kind == "tool" and declared.get("wraps") and not signature.hints
    if not inherits and (signature.description or not declared.get("wraps")):
        declared["description"] = signature.description
    if kind == "tool" and not inherits:
        declared["parameters"] = signature.schema()
    text = "prompt" if kind == "worker" else "arguments"
    if kind != "tool" and len(signature.hints) > 1:
        raise TypeError(f"the {kind} `{declared['name']}` takes too much: it can get only the {text}, and a handle")

    def handle(request: Request) -> Any:
        if kind != "tool":
            arguments = dict.fromkeys(signature.hints, request[text])
        else:
            arguments = {} if inherits else convert(declared["parameters"], request["arguments"])
        return function(**arguments, **dict.fromkeys(signature.handles, request))

    return handle


def _tool_result(value: object) -> object:
    content = value.get("content") if isinstance(value, dict) and len(value) == 1 else None
    if isinstance(content, list) and all(isinstance(piece, dict) and "type" in piece for piece in content):
        return value
    if not isinstance(value, str):
        # The tool has had its effect, so nothing about its value may turn into a failure.
        try:
            value = "Done." if value is None else json.dumps(value, ensure_ascii=False, default=str)
        except (TypeError, ValueError):
            value = repr(value)
    return {"content": [{"type": "text", "text": value}]}
