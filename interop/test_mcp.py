"""The MCP reference servers and Playwright's under hames, and hames under the official Python client."""

import asyncio
import json
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from conftest import HERE, Json, World

PROGRAMS = HERE / "node_modules/.bin"


class Agent:
    """One session of `hames serve`, in which the model makes the calls that it is told to."""

    def __init__(self, world: World, process: subprocess.Popen[str]) -> None:
        self.world, self.process, self.events = world, process, list[Json]()
        self.session: str | None = None

    def add(self, *words: object) -> None:
        self.world.run(self.world.root / "bin/hames", "mcp", "add", *map(str, words))

    def request(self, method: str, **params: object) -> Json:
        assert self.process.stdin and self.process.stdout
        sent = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        print(json.dumps(sent), file=self.process.stdin, flush=True)
        for message in map(json.loads, self.process.stdout):
            if message.get("id") == method:
                assert "result" in message, message
                return dict(message["result"] or {})
            self.events.append(message.get("params", {}).get("event", {}))
        pytest.fail("hames has ended")

    def turn(self, **input: object) -> str:
        if not self.session:
            self.session = self.request("session/create", setup={"headless": True})["session"]
            self.request("session/subscribe", session=self.session)
        return str(self.request("turn/start", session=self.session, wait=True, **input)["ended"]["answer"])

    def call(self, tool: str, **arguments: object) -> str:
        return self.turn(text=f"call tool_call {json.dumps({'name': f'mcp__{tool}', 'arguments': arguments})}")

    def data(self, kind: str) -> list[Json]:
        return [event["data"] for event in self.events if event.get("type") == kind]


@pytest.fixture
def agent(world: World) -> Iterator[Agent]:
    command = [str(world.link("hames")), "serve", "--allow", "tool(mcp__*)"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=world.env, cwd=world.project, stdin=pipe, stdout=pipe, text=True) as process:
        yield Agent(world, process)


@contextmanager
def listening(world: World, *command: str | Path) -> Iterator[str]:
    """Runs a server that takes its port from PORT, and gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen(command, env={**world.env, "PORT": str(port)}) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(params=["stdio", "http", "sse"])
def everything(request: pytest.FixtureRequest, world: World, agent: Agent) -> Iterator[Agent]:
    program, is_old = PROGRAMS / "mcp-server-everything", request.param == "sse"
    if request.param == "stdio":
        agent.add("all", "--required", "--", program)
        yield agent
        return
    with listening(world, program, "sse" if is_old else "streamableHttp") as address:
        agent.add("all", "--required", "--transport", request.param, address + ("/sse" if is_old else "/mcp"))
        yield agent


def test_everything(everything: Agent) -> None:
    agent = everything
    assert "## mcp__all__get-sum" in agent.turn(text='call tool_search {"query": "sum of two numbers"}')
    assert "is 5" in agent.call("all__get-sum", a=2, b=3)
    assert "validation" in agent.call("all__get-sum", a="two")
    assert "temperature" in agent.call("all__get-structured-content", location="Chicago")
    assert agent.call("all__get-tiny-image") == "an image came"
    assert "completed" in agent.call("all__trigger-long-running-operation", duration=2, steps=2)
    assert "[1/2]" in "".join(output["text"] for output in agent.data("tool.output"))
    assert agent.world.project.as_uri() in agent.call("all__get-roots-list")
    assert "declined" in agent.call("all__trigger-elicitation-request")
    assert "demo://resource/dynamic/text/{resourceId}" in agent.call("all__resources")
    assert "Resource 7" in agent.call("all__resources", uri="demo://resource/dynamic/text/7")
    agent.turn(content=[{"type": "command", "name": "mcp__all__args-prompt", "arguments": "Rome Lazio"}])
    assert "Rome, Lazio" in json.dumps(agent.data("input.added")[-1])


def test_a_stateless_server_of_the_python_sdk_gets_a_new_tool(world: World, agent: Agent) -> None:
    with listening(world, sys.executable, HERE / "garden.py") as address:
        agent.add("garden", f"{address}/mcp")
        assert "2026-07-28" in agent.call("garden__plant")
        assert "a rose" in agent.call("garden__pick")


def test_filesystem_takes_its_folder_from_the_roots(world: World, agent: Agent) -> None:
    agent.add("files", "--required", "--", PROGRAMS / "mcp-server-filesystem")
    note = world.project / "note.txt"
    assert str(world.project) in agent.call("files__list_allowed_directories")
    agent.call("files__write_file", path=str(note), content="héllo")
    assert note.read_text() == "héllo"
    assert agent.call("files__read_text_file", path=str(note)) == "result: héllo"
    assert "Access denied" in agent.call("files__list_directory", path=str(world.root))


def test_git_commits(world: World, agent: Agent) -> None:
    agent.add("git", "--required", "--", sys.executable, "-m", "mcp_server_git")
    (world.project / "a.txt").write_text("a")
    (world.root / ".gitconfig").write_text("[user]\nname = A\nemail = a@example.com\n")
    assert "a.txt" in agent.call("git__git_status", repo_path=str(world.project))
    agent.call("git__git_add", repo_path=str(world.project), files=["a.txt"])
    agent.call("git__git_commit", repo_path=str(world.project), message="Add a")
    assert world.run("git", "log", "--format=%s") == "Add a\n"


@pytest.mark.skipif(not any(map(shutil.which, ["chromium", "google-chrome"])), reason="Chromium is not installed")
def test_the_playwright_preset_clicks_through_a_page(world: World, agent: Agent) -> None:
    # So that npx finds the package without a network.
    (world.root / "node_modules").symlink_to(HERE / "node_modules")
    agent.add("playwright", "--required")
    (world.project / "index.html").write_text('<a href="next.html">Onwards</a>')
    (world.project / "next.html").write_text("<button onclick=\"this.outerHTML = 'Paid ' + 6 * 7\">Pay</button>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=world.project)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        assert "Error" not in agent.call("playwright__browser_navigate", url=f"http://127.0.0.1:{site.server_port}/")
        for name in ["Onwards", "Pay"]:
            line = next(line for line in agent.call("playwright__browser_snapshot").split("\n") if name in line)
            agent.call("playwright__browser_click", target=line.split("[ref=")[1].split("]")[0])
        assert "Paid 42" in agent.call("playwright__browser_snapshot")
        assert agent.call("playwright__browser_take_screenshot") == "an image came"
        site.shutdown()


@pytest.mark.parametrize(("mode", "revision"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_official_client_gives_hames_a_task(world: World, mode: str, revision: str) -> None:
    server = StdioServerParameters(
        command=str(world.link("hames")), args=["mcp", "serve"], env=world.env, cwd=world.project
    )

    async def converse() -> None:
        async with Client(server, mode=mode) as client:
            assert client.protocol_version == revision
            assert [tool.name for tool in (await client.list_tools()).tools] == ["task"]
            result = await client.call_tool("task", {"prompt": 'call write {"path": "a.txt", "content": "a"}'})
            session = result.model_dump()["content"][0]["text"].split("session: ")[1]
            result = await client.call_tool("task", {"prompt": "recall", "session": session})
            assert "call write" in result.model_dump()["content"][0]["text"]

    asyncio.run(converse())
    assert (world.project / "a.txt").read_text() == "a"
