"""The configuration's keys and the protocol, from the published schemas and from the server's source."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rust_api import members
from rust_source import CRATES, Item, crate

Schema = dict[str, Any]
PUBLISHED = Path(__file__).resolve().parents[2] / "sdk/schema"
# Files that have no schema, each with the struct that reads it.
UNPUBLISHED = {
    "policy.toml": "config::Managed",
    "hames-plugin.toml": "packages::Manifest",
}
ROUTE = re.compile(r'\.route\("(/[^"*]*)", (\w+)\(')


def load(name: str) -> Schema:
    schema: Schema = json.loads((PUBLISHED / name).read_text())
    return schema


def referred(schema: Schema) -> str:
    return str(schema.get("$ref", "")).rpartition("/")[2]


def describe(path: str, schema: Schema | bool, inlined: Schema) -> Iterator[str]:
    """A line for each kind of value that `path` may hold, and so on for what is inside it."""
    if not isinstance(schema, dict):
        yield from [f"{path}: any"] * schema
        return
    if name := referred(schema):
        if name in inlined:
            yield from describe(path, inlined[name], inlined)
        else:
            yield f"{path}: {name}"
    choices = [*schema.get("oneOf", []), *schema.get("anyOf", [])]
    for choice in choices:
        own = choice.get("properties", {})
        tags = [one["const"] for one in own.values() if "const" in one]
        label = tags or choice.get("required", []) if own else []
        yield from describe(
            path + "".join(f"({tag})" for tag in label), choice, inlined
        )
    values = schema.get("enum", [schema["const"]] if "const" in schema else [])
    kinds = schema.get("type", [])
    kinds = [*map(json.dumps, values)] or ([kinds] if isinstance(kinds, str) else kinds)
    if not schema.keys() - {"description", "default"}:
        kinds = ["any"]
    yield from (f"{path}: {kind}" for kind in kinds)
    properties = schema.get("properties", {})
    if properties:
        yield f"{path} requires [{', '.join(sorted(schema.get('required', [])))}]"
    for key, inner in properties.items():
        yield from describe(f"{path}.{key}", inner, inlined)
    for index, inner in enumerate(schema.get("prefixItems", [])):
        yield from describe(f"{path}[{index}]", inner, inlined)
    for key, ending in (("items", "[]"), ("additionalProperties", ".*")):
        yield from describe(path + ending, schema.get(key, False), inlined)


def config() -> Iterator[str]:
    # The names of its definitions are nobody's concern.
    schema = load("config.json")
    for line in describe("config.toml ", schema, schema["definitions"]):
        if not line.endswith((": null", " requires []", ": object")):
            yield line.replace(" .", " ", 1)
    yield from (f"config.toml {key}" for key in schema["properties"])
    for file, path in UNPUBLISHED.items():
        struct = crate("hames").follow(path.split("::"))
        if not isinstance(struct, Item):
            raise SystemExit(f"cannot find {path}, which reads {file}")
        for attributes, text in members(struct):
            if "skip" not in attributes:
                yield f"{file} {text.partition(':')[0].split()[-1]}"


def protocol() -> Iterator[str]:
    schema = load("protocol.json")
    table = schema["x-hames"]
    for name, method in table["methods"].items():
        for side, inner in method.items():
            yield from describe(f"method {name} {side}", inner, {})
    for kind, key in (("event", "events"), ("answer", "answers")):
        for name, inner in table[key].items():
            yield from describe(f"{kind} {name}", inner, {})
    for name in ("notification", "request", "error"):
        yield from describe(name, table[name], {})
    for name, inner in schema["$defs"].items():
        yield from describe(f"type {name}", inner, {})
    for path, verbs in load("openapi.json")["paths"].items():
        for verb, operation in verbs.items():
            yield f"route {verb.upper()} {path}"
            for one in operation["parameters"]:
                yield f"route {verb.upper()} {path} {one['in']} {one['name']}"
    # OpenAPI has neither the WebSocket nor the pairing of a browser.
    for folder in ("hames-server/src", "hames-web/src"):
        for file in (CRATES / folder).rglob("*.rs"):
            for path, verb in ROUTE.findall(file.read_text()):
                yield f"route {verb.upper()} {path}"
