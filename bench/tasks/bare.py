"""The baseline agent: four tools, a one-line prompt and no help.

Usage: bare.py BASE_URL MODEL MAX_STEPS PROMPT. It has no guards, so start it through run.py.
"""

import json
import os
import subprocess
import sys
import urllib.request
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

SYSTEM = "You are a coding agent. Use the tools to do the task in the current folder."


def read(path: str) -> str:
    """Read a file."""
    return Path(path).read_text()


def write(path: str, content: str) -> str:
    """Write a file."""
    Path(path).write_text(content)
    return "ok"


def edit(path: str, old_string: str, new_string: str) -> str:
    """Replace text in a file."""
    text = read(path)
    if old_string not in text:
        raise ValueError("old_string not found")
    return write(path, text.replace(old_string, new_string, 1))


def shell(command: str) -> str:
    """Run a shell command."""
    done = subprocess.run(
        ["bash", "-c", command], capture_output=True, text=True, timeout=30, check=False
    )
    return f"{done.stdout}{done.stderr}exit code {done.returncode}"


TOOLS: dict[str, Callable[..., str]] = {
    "read": read,
    "write": write,
    "edit": edit,
    "shell": shell,
}


def schema(tool: Callable[..., str]) -> dict[str, Any]:
    names = list(signature(tool).parameters)
    properties = {name: {"type": "string"} for name in names}
    parameters = {"type": "object", "properties": properties, "required": names}
    return {
        "type": "function",
        "function": {
            "name": tool.__name__,
            "description": tool.__doc__,
            "parameters": parameters,
        },
    }


def call(name: str, arguments: str) -> str:
    try:
        return TOOLS[name](**json.loads(arguments))
    except (KeyError, OSError, TypeError, ValueError, subprocess.SubprocessError) as e:
        return f"error: {e}"


def main(base_url: str, model: str, max_steps: str, prompt: str) -> None:
    headers = {"Content-Type": "application/json"}
    if key := os.environ.pop("HAMES_API_KEY", None):
        headers["Authorization"] = f"Bearer {key}"
    messages = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": prompt},
    ]
    tools = [schema(tool) for tool in TOOLS.values()]
    for _ in range(int(max_steps)):
        body = json.dumps({"model": model, "messages": messages, "tools": tools})
        request = urllib.request.Request(
            f"{base_url}/chat/completions", body.encode(), headers
        )
        with urllib.request.urlopen(request) as response:
            message = json.load(response)["choices"][0]["message"]
        messages.append(message)
        if not message.get("tool_calls"):
            print(message.get("content") or "")
            return
        for tool_call in message["tool_calls"]:
            function = tool_call["function"]
            result = call(function["name"], function["arguments"])
            print(function["name"], function["arguments"], file=sys.stderr)
            print(result, file=sys.stderr)
            messages.append(
                {"role": "tool", "tool_call_id": tool_call["id"], "content": result}
            )
    sys.exit(f"stopped after {max_steps} steps")


if __name__ == "__main__":
    main(*sys.argv[1:])
