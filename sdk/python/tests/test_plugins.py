"""The plugin SDK and its examples, as hames runs them. What hames never does is done by hand, on the wire."""

import json
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import pytest

PARTS = Path(__file__).resolve().with_name("parts.py")
EXAMPLES = PARTS.parents[3] / "examples/plugins"


@pytest.fixture(autouse=True)
def project(home: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    (home / "project").mkdir()
    monkeypatch.chdir(home / "project")
    return home / "project"


def hames(*arguments: str | Path, code: int = 0) -> subprocess.CompletedProcess[str]:
    command = [os.environ["HAMES_BIN"], *arguments]
    run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if run.returncode == 2 and "no sandbox" in run.stderr.lower():
        pytest.skip("no sandbox works here")
    assert run.returncode == code, run.stdout + run.stderr
    return run


def answer(plugin: Path, prompt: str, *options: str) -> str:
    return hames("exec", "--plugin", plugin, *options, prompt).stdout.strip()


def script(*calls: tuple[str, object]) -> str:
    return "\n".join(f"call {tool} {json.dumps(arguments)}" for tool, arguments in calls)


def package(home: Path, rows: dict[str, str]) -> Path:
    folder = home / "package"
    folder.mkdir(exist_ok=True)
    shutil.copy(PARTS, folder)
    manifest = 'name = "test"\nversion = "0.1.0"\ndescription = "Parts"\ncommand = ["python3", "parts.py"]\n'
    manifest += "".join(f'[parts.{row}]\nuse = "test/{part}"\n' for row, part in rows.items())
    (folder / "hames-plugin.toml").write_text(manifest)
    return folder


def test_the_model_is_told_of_tools_by_their_hints_and_of_context(home: Path) -> None:
    plugin = package(home, {"tool.pack": "pack", "tool.read": "loud", "context.notes": "notes"})
    request = json.loads(answer(plugin, "show"))
    tools = {tool["function"]["name"]: tool["function"] for tool in request["tools"]}
    assert tools["pack"]["description"] == "Packs boxes."
    fields = {"count": {"type": "integer"}, "weight": {"type": "number", "description": "In kilograms"}}
    box = {"type": "object", "properties": fields, "required": ["count"], "additionalProperties": False}
    assert tools["pack"]["parameters"]["required"] == ["boxes"]
    assert tools["pack"]["parameters"]["properties"] == {
        "boxes": {"type": "array", "items": box},
        "by": {"type": "string", "enum": ["air", "sea"], "default": "sea"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    }
    assert "path" in tools["read"]["parameters"]["properties"]
    assert "Mind the gap." in json.dumps(request["messages"][0])
    assert "It rains." in json.dumps(request["messages"][1:])


def test_a_tool_gets_typed_arguments_and_may_print_report_and_charge(home: Path) -> None:
    plugin = package(home, {"tool.pack": "pack"})
    output = answer(plugin, script(("pack", {"boxes": [{"count": 2.0, "weight": 3}]})), "--json")
    events = [json.loads(line) for line in output.splitlines()]
    [finished] = [event["data"] for event in events if event["type"] == "tool.finished"]
    assert finished["content"][0]["text"] == '[[{"count": 2, "weight": 3.0}], "sea", null]'
    assert "250000000" in output


def test_what_a_tool_returns_or_raises_reaches_the_model(home: Path, project: Path) -> None:
    (project / "note").write_text("softly\n")
    plugin = package(home, {"tool.places": "places", "tool.ending": "ending", "tool.read": "loud"})
    endings = [("ending", {"how": how}) for how in ("quiet", "a", "error", "other")]
    results = answer(plugin, script(("places", {}), *endings, ("read", {"path": "note"}))).split(" | ")
    assert results[:3] == ["project project True", "Done.", "1"]
    assert results[3].endswith("in my own words") and "Error: in" not in results[3]
    assert results[4].endswith("KeyError: 'other'")
    assert "SOFTLY" in results[5]


def test_rules_judge_a_tools_effects_and_a_policy_its_arguments(home: Path) -> None:
    plugin = package(home, {"tool.stamp": "stamp", "policy.guard": "guard"})
    calls = script(*(("stamp", {"path": path}) for path in ("secret", "locked", "plum")))
    allowed, ruled, guarded = answer(
        plugin, calls, "--deny", "write(locked)", "--set", "parts.policy.guard.word=plum"
    ).split(" | ")
    assert allowed == "stamped secret"
    assert "write(" in ruled and "stamped" not in ruled
    assert "no plum here" in guarded


def test_a_worker_reports_with_the_help_of_an_aside(home: Path) -> None:
    plugin = package(home, {"worker.asker": "asker"})
    assert "it said yes" in answer(plugin, script(("agent", {"prompt": "say yes", "role": "asker"})))


def test_a_command_expands_and_an_observer_sees_only_its_events(home: Path) -> None:
    plugin = package(home, {"command.greet": "greet", "observer.watch": "watch"})
    assert answer(plugin, "/greet Ada") == "hello, Ada"
    assert [path.read_text() for path in home.rglob("observed")] == ["turn.ended\n"]


def test_an_objection_sends_the_model_back(home: Path) -> None:
    assert answer(package(home, {"context.notes": "notes"}), "say first thoughts") == "second thoughts"


def test_a_model_answers_and_its_failures_reach_a_driver_as_exceptions(home: Path) -> None:
    assert answer(package(home, {"model": "echo"}), "stressed") == "desserts"
    plugin = package(home, {"model": "echo", "driver": "tour"})
    assert answer(plugin, "overflow") == "caught Overflow"
    assert answer(plugin, "fail") == "caught ModelFailed"


def test_a_driver_can_use_every_callback_until_a_cap_halts_it(home: Path) -> None:
    plugin = package(home, {"driver": "tour", "compactor": "short"})
    run = hames("exec", "--plugin", plugin, "say hello")
    assert json.loads(run.stdout) == {
        "prompt": "say hello",
        "reply": ["hello", []],
        "value": "red",
        "call": "error",
        "rest": [False, False, None],
        "compacted": True,
        "noted": "noted",
    }
    assert "halfway there" in run.stderr
    assert "Traceback" not in hames("exec", "--plugin", plugin, "--max-steps", "1", "say hello", code=3).stderr


class Wire:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self.process, self.input, self.output = process, process.stdin, process.stdout

    def send(self, **message: object) -> Any:
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.input, flush=True)
        return json.loads(self.output.readline())


@pytest.fixture
def wire() -> Iterator[Wire]:
    with subprocess.Popen([sys.executable, PARTS], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Wire(process)
        process.kill()


@pytest.mark.parametrize(("version", "advice"), [(0, "update hames"), (2, "in the Python package hames")])
def test_a_version_mismatch_says_what_to_update(wire: Wire, version: int, advice: str) -> None:
    assert wire.send(id=1, method="initialize", params={"versions": [version]})["error"]["message"].endswith(advice)


def test_cancelling_halts_a_callback_that_waits(wire: Wire) -> None:
    assert wire.send(id=7, method="tool/call", params={"part": "stuck", "arguments": {}})["method"] == "turn/state"
    assert wire.send(method="request/cancelled", params={"id": 7})["params"]["text"] == "cancelled: True"
    assert json.loads(wire.output.readline())["error"]["code"] == -32010


def test_a_stuck_handler_holds_up_neither_other_requests_nor_the_exit(wire: Wire) -> None:
    asked = wire.send(id=7, method="tool/call", params={"part": "stuck", "arguments": {}})
    assert wire.send(id=asked["id"], result={})["params"] == {"request": 7, "text": "stuck"}
    assert wire.send(id=8, method="command/expand", params={"part": "greet", "arguments": "A"})["id"] == 8
    wire.input.close()
    assert wire.process.wait() == 0


def test_importing_takes_no_stream_and_nothing_slow() -> None:
    code = "import sys, hames_plugin; print({'asyncio', 'inspect', 'hames', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("@plugin.tool\ndef f(x): ...", "`x` of `f` must be a named parameter with a type"),
        ("@plugin.tool\ndef f(x: bytes): ...", "a model cannot write a <class 'bytes'>"),
        ("@plugin.driver(hint='')\ndef f(turn): ...", "plugin.driver has no option `hint`"),
        ("@plugin.store\ndef f(request): ...", "plugin.store takes a class"),
        ("@plugin.policy\n@plugin.policy\ndef f(request): ...", "two parts of the kind policy are called `f`"),
    ],
)
def test_a_mistaken_part_is_refused_at_once(code: str, complaint: str) -> None:
    command = [sys.executable, "-c", f"import hames_plugin\nplugin = hames_plugin.Plugin()\n{code}"]
    assert complaint in subprocess.run(command, input="", capture_output=True, text=True, check=False).stderr


def test_the_company_policy_follows_its_service_and_denies_without_it(
    home: Path, project: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    asked = []
    decisions = {"yes": {"decision": "allow"}, "no": {"decision": "deny", "reason": "not on Fridays"}, "odd": {}}

    class Approvals(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked.append((self.headers["Authorization"], call["tool"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(decisions[call["arguments"]["path"]]).encode())

    def write(path: str) -> tuple[str, object]:
        return "write", {"path": path, "content": "approved"}

    monkeypatch.setenv("APPROVALS_TOKEN", "a-token-for-these-tests")
    plugin = Path(shutil.copytree(EXAMPLES / "company-policy", home / "package"))
    manifest = plugin / "hames-plugin.toml"
    with HTTPServer(("127.0.0.1", 0), Approvals) as service:
        threading.Thread(target=service.serve_forever, args=[0.01], daemon=True).start()
        port = service.server_port
        manifest.write_text(manifest.read_text().replace("host(approvals.example.com)", f"port({port})"))
        url = f"parts.policy.company.url=http://127.0.0.1:{port}/check"
        calls = script(write("yes"), ("read", {"path": "yes"}), write("no"), write("odd"))
        _, read, denied, odd = answer(plugin, calls, "--set", url).split(" | ")
        service.shutdown()
    assert "approved" in read and "not on Fridays" in denied and "gave no decision" in odd
    assert asked == [("Bearer a-token-for-these-tests", "write")] * 3
    assert "gave no decision" in answer(plugin, script(write("later")), "--set", url)
    assert os.listdir(project) == ["yes"]


def test_the_sqlite_store_conforms_and_keeps_a_session_for_the_next_process(home: Path) -> None:
    plugin, use = EXAMPLES / "sqlite-store", ("--set", "parts.store.use=sqlite-store/sqlite")
    hames("plugin", "test", plugin)
    assert answer(plugin, "say remember the milk", *use, "--budget-tokens", "1000000") == "remember the milk"
    assert "say remember the milk" in answer(plugin, "show", *use, "--continue")
    assert list(home.rglob("sessions.db")) and not list(home.rglob("*.jsonl"))


def test_the_sqlite_store_frees_what_a_dead_process_held(home: Path) -> None:
    def start() -> subprocess.Popen[str]:
        command = [sys.executable, str(EXAMPLES / "sqlite-store/store.py")]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(process: subprocess.Popen[str], method: str, **params: object) -> object:
        said = Wire(process).send(id=1, method=method, params={"part": "sqlite", "session": "s", **params})
        return said["error"]["code"] if "error" in said else said["result"]

    def reserve(process: subprocess.Popen[str], account: str, spent: int | None) -> object:
        claim = {"account": account, "id": str(process.pid), "cap": 100, "spent": spent, "least": 10, "most": 60}
        return ask(process, "store/reserve", **claim)

    with start() as first, start() as second:
        for process in (first, second):
            ask(process, "initialize", versions=[1], data=str(home))
        assert ask(first, "store/create") == 1
        assert [reserve(first, "day", None), reserve(first, "s.tokens", 0)] == [{"reserved": 60}] * 2
        assert [ask(second, "store/acquire"), reserve(second, "day", None)] == [-32002, {"wait": True}]
        first.kill()
        first.wait()
        assert ask(second, "store/acquire") == 2
        assert ask(second, "store/append", epoch=1, events=[], durable=True) == -32021
        assert [reserve(second, "day", None), reserve(second, "s.tokens", 0)] == [{"reserved": 40}, {"reserved": 60}]


def test_the_plain_env_conforms_and_serves_the_tools(project: Path) -> None:
    plugin = EXAMPLES / "plain-env"
    hames("plugin", "test", plugin)
    (project / ".gitignore").write_text("built/\n")
    calls = script(
        ("write", {"path": "src/a.txt", "content": "one\nneedle\n"}),
        ("shell", {"command": "cp -r src built; cd src; echo out; echo err >&2; exit 3"}),
        ("shell", {"command": "ls; cd .."}),
        ("grep", {"pattern": "ne+dle", "glob": "*.{md,txt}"}),
    )
    _, failed, listed, found = answer(plugin, calls, "--set", "parts.env.use=plain-env/plain").split(" | ")
    assert "out\nerr" in failed and "3" in failed
    assert "a.txt" in listed
    assert "src/a.txt" in found and "built" not in found
    assert (project / "built/a.txt").read_text() == "one\nneedle\n"
