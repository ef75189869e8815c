"""The client for the MCP conformance suite: a person at `hames serve`, with a browser that agrees to everything.

Only hames talks to the MCP server. The person has the model call every tool, accepts each form, and runs
`hames mcp login` when a result says so, at most three times.
"""

import json
import os
import re
import subprocess
import sys
import urllib.request
from typing import Any

Json = dict[str, Any]
HAMES = os.environ["HAMES_BIN"]
CONTEXT: Json = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
SAMPLES = {"number": 2, "integer": 2, "boolean": True, "object": {}, "array": []}


def flags() -> list[str]:
    oauth = {
        "clientId": CONTEXT.get("client_id"),
        "clientSecret": CONTEXT.get("client_secret"),
        "clientMetadataUrl": "https://conformance-test.local/client-metadata.json",
        "grant": "client_credentials" if "client-credentials" in os.environ["MCP_CONFORMANCE_SCENARIO"] else None,
    }
    return ["--mcp-config", json.dumps({"mcpServers": {"s": {"type": "http", "url": sys.argv[1], "oauth": oauth}}})]


def log_in() -> None:
    command = [HAMES, "mcp", "login", "s", "--no-open", *flags()]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as login:
        assert login.stdout
        if page := login.stdout.readline().strip():
            urllib.request.urlopen(page).close()
    if login.returncode:
        sys.exit("hames refused the log-in")


class Person:
    def __init__(self, server: subprocess.Popen[str]) -> None:
        assert server.stdin and server.stdout
        self.input, self.output, self.last, self.logins = server.stdin, server.stdout, 0, 0
        self.session = self.request("session/create", setup={})["session"]
        self.request("session/subscribe", session=self.session)

    def send(self, method: str, **params: object) -> int:
        self.last += 1
        message = {"jsonrpc": "2.0", "id": self.last, "method": method, "params": params}
        print(json.dumps(message), file=self.input, flush=True)
        return self.last

    def request(self, method: str, **params: object) -> Any:
        wanted = self.send(method, **params)
        for message in map(json.loads, self.output):
            event = message.get("params", {}).get("event", {})
            if event.get("type") == "approval.requested":
                answer = {"allow": True, "reason": "yes" if "Confirm" in event["data"]["reason"] else ""}
                self.send("approval/answer", session=self.session, call=event["data"]["call"], answer=answer)
            elif message.get("id") == wanted:
                assert "result" in message, message
                return message["result"]
        sys.exit("hames has ended")

    def call(self, tool: str, arguments: Json) -> str:
        text = f"call {tool} {json.dumps(arguments)}"
        result = str(self.request("turn/start", session=self.session, text=text, wait=True)["ended"]["answer"])
        print(text, result, sep="\n")
        if "hames mcp login" not in result:
            return result
        self.logins += 1
        if self.logins > 3:
            sys.exit("the person gives up")
        log_in()
        return self.call(tool, arguments)

    def schema(self, tool: str) -> Any:
        return json.loads(re.findall(r"^Arguments: (.*)", self.call("tool_search", {"query": tool}), re.MULTILINE)[0])

    def use_everything(self) -> None:
        listing = self.call("tool_search", {"query": "?"})
        assert "cannot be used" not in listing
        tools = re.findall(r"mcp__s__[\w-]+", listing)
        for call in CONTEXT.get("toolCalls", []):
            self.call(f"mcp__s__{call['name']}", call["arguments"])
        for tool in [] if "toolCalls" in CONTEXT else tools:
            schema = self.schema(tool)
            fields = {name: schema["properties"].get(name, {}) for name in schema.get("required", [])}
            arguments = {name: SAMPLES.get(field.get("type"), "x") for name, field in fields.items()}
            if "schema" in arguments:
                arguments["schema"] = self.schema("mcp__s__json_schema_2020_12_tool")
            result = self.call(tool, arguments)
            assert "did not carry out" not in result and "gave no result" not in result
            if tool == "mcp__s__resources" and (uris := re.findall(r"\S+://\S+", result)):
                self.call(tool, {"uri": uris[0]})
        for command in self.request("commands/list", session=self.session):
            if command["name"].startswith("mcp__"):
                content = [{"type": "command", "name": command["name"], "arguments": ""}, {"type": "text", "text": "."}]
                self.request("turn/start", session=self.session, content=content, wait=True)


if __name__ == "__main__":
    serve = [HAMES, "serve", "--allow", "tool(mcp__s__*)", *flags()]
    with subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        Person(process).use_everything()
