"""Checks the codecs' reviewed requests against the request types of the vendors' own SDKs.

The Rust tests hold the codecs to those snapshots. Nothing is sent anywhere.
"""

import collections.abc
import copy
import json
import sys
import types
import typing
from pathlib import Path
from typing import Any

from anthropic.types.message_create_params import MessageCreateParamsStreaming
from google.genai import types as gemini
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_compact_params import ResponseCompactParams
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import BaseModel, ConfigDict, ValidationError
from typing_extensions import get_type_hints, is_typeddict

SNAPSHOTS = (
    Path(__file__).parent.parent
    / "crates/hames-models/src/codecs/conformance/snapshots"
)


class GeminiRequest(BaseModel):
    """The SDK has a type for each field of this body, but none for the whole."""

    model_config = ConfigDict(extra="forbid")
    contents: list[gemini.Content]
    systemInstruction: gemini.Content
    tools: list[gemini.Tool]
    toolConfig: gemini.ToolConfig | None = None
    generationConfig: gemini.GenerationConfig


TYPES: dict[str, Any] = {
    "chat": CompletionCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
    "compact": ResponseCompactParams,
    "messages": MessageCreateParamsStreaming,
    "messages-budget": MessageCreateParamsStreaming,
    "gemini": GeminiRequest,
    "gemini-budget": GeminiRequest,
}


def field_faults(value: dict[str, Any], kind: Any, path: str) -> list[str]:
    hints = get_type_hints(kind, include_extras=True)
    origins: dict[str, object] = {
        name: typing.get_origin(hint) for name, hint in hints.items()
    }
    required = {name for name, origin in origins.items() if origin is typing.Required}
    found = [f"{path}.{name} is missing" for name in required - value.keys()]
    for name, inner in value.items():
        found += (
            faults(inner, hints[name], f"{path}.{name}")
            if name in hints
            else [f"{path}.{name} is unknown"]
        )
    return found


def faults(value: Any, kind: Any, path: str) -> list[str]:
    """Why `value` is not a `kind`. Pydantic would check iterables lazily, and let unknown keys pass."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.Annotated):
        return faults(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        return min((faults(value, one, path) for one in arguments), key=len)
    if is_typeddict(kind):
        fits = isinstance(value, dict)
        if fits:
            return field_faults(value, kind, path)
    elif origin is typing.Literal:
        fits = value in arguments
    elif origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        fits = isinstance(value, list)
        if fits:
            return [
                fault
                for at, one in enumerate(value)
                for fault in faults(one, arguments[0], f"{path}[{at}]")
            ]
    elif kind is GeminiRequest:
        try:
            GeminiRequest.model_validate_json(json.dumps(value))
        except ValidationError as error:
            return [str(error)]
        return []
    else:
        fits = isinstance(origin or kind, type) and isinstance(value, origin or kind)
    return [] if fits else [f"{path} is not a {kind}"]


def main() -> int:
    found = []
    for name, kind in TYPES.items():
        (snapshot,) = SNAPSHOTS.glob(f"*__{name}.snap")
        body = json.loads(snapshot.read_text().split("\n---\n", 1)[1])
        found += faults(body, kind, name)
        spoiled = copy.deepcopy(body)
        next(spoiled[key] for key in ("messages", "input", "contents") if key in body)[
            -1
        ]["stray"] = 1
        if not faults(spoiled, kind, name):
            found.append(f"{name}: the check lets an unknown field pass")
    print("\n".join(found) or f"{len(TYPES)} requests fit the vendors' types")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
