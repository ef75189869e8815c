"""Type hints as JSON Schema. hames checks each call against the schema, so nothing is checked again here."""

from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin, get_type_hints

from ._handles import Request
from ._peer import Json

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


class Signature:
    """A function's parameters: those that get the handle, and those that the caller fills."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # Slow to import, and only tools, workers and commands need it.
        import inspect

        self.description = inspect.getdoc(function) or ""
        self.handles: list[str] = []
        self.hints: Json = {}
        self.defaults: Json = {}
        hints = get_type_hints(function, include_extras=True)
        for name, parameter in inspect.signature(function).parameters.items():
            if name not in hints or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"`{name}` of `{function.__name__}` must be a named parameter with a type")
            if isinstance(hints[name], type) and issubclass(hints[name], Request):
                self.handles.append(name)
                continue
            self.hints[name] = hints[name]
            if parameter.default is not parameter.empty:
                self.defaults[name] = parameter.default

    def schema(self) -> Json:
        whole = _record(self.hints, [name for name in self.hints if name not in self.defaults])
        for name, default in self.defaults.items():
            if isinstance(default, str | int | float):
                whole["properties"][name]["default"] = default
        return whole


def _record(hints: Json, required: list[str]) -> Json:
    properties = {name: schema_of(hint) for name, hint in hints.items()}
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def schema_of(hint: Any) -> Json:
    origin, inner = get_origin(hint) or hint, get_args(hint)
    if origin is Annotated:
        notes = [note for note in inner[1:] if isinstance(note, str)]
        return schema_of(inner[0]) | ({"description": notes[-1]} if notes else {})
    if origin in (Required, NotRequired):
        return schema_of(inner[0])
    if origin in (Union, UnionType):
        return {"anyOf": [schema_of(choice) for choice in inner]}
    if origin is Literal:
        # Some providers refuse an enum that has no type.
        is_uniform = len({type(value) for value in inner}) == 1
        return (schema_of(type(inner[0])) if is_uniform else {}) | {"enum": list(inner)}
    if origin is list:
        return {"type": "array", "items": schema_of(inner[0]) if inner else {}}
    if origin is dict:
        values = schema_of(inner[1]) if inner else {}
        return {"type": "object", "additionalProperties": values} if values else {"type": "object"}
    if hasattr(origin, "__required_keys__"):
        hints = get_type_hints(origin, include_extras=True)
        # `__required_keys__` misses the marks in annotations that are strings.
        marks = {name: get_origin(field) for name, field in hints.items()}
        usual = [name for name in origin.__required_keys__ if marks[name] is not NotRequired]
        return _record(hints, [name for name in hints if name in usual or marks[name] is Required])
    if origin in (Any, object):
        return {}
    if origin in _TYPES:
        return {"type": _TYPES[origin]}
    raise TypeError(
        f"a model cannot write a {hint!r}; use str, int, float, bool, list, dict, Literal, a union or a TypedDict"
    )


def convert(schema: Json, value: Any) -> Any:
    """JSON has one type of number, so 2.0 passes for an integer and 2 for a float. Gives each the type of its hint."""
    choices = {choice.get("type"): choice for choice in schema.get("anyOf", [schema])}
    if type(value) is float and value.is_integer() and "integer" in choices and "number" not in choices:
        return int(value)
    if type(value) is int and "number" in choices and "integer" not in choices:
        return float(value)
    if isinstance(value, list) and "array" in choices:
        return [convert(choices["array"]["items"], item) for item in value]
    if isinstance(value, dict) and "object" in choices:
        known, others = choices["object"].get("properties", {}), choices["object"].get("additionalProperties") or {}
        return {key: convert(known.get(key, others), item) for key, item in value.items()}
    return value
