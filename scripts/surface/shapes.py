"""Runs the binary, and compares what it prints as JSON and says to a plugin with their snapshots.

The binary is HAMES_BIN, or the debug build. HAMES_UPDATE=1 adds new lines, as in check.py.
"""

import importlib
import json
import operator
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import check
import probe
import schemas

ROOT = check.SNAPSHOTS.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
BINARY = Path(os.environ.get("HAMES_BIN", TARGET / "debug/hames")).resolve()
DEFINITIONS = schemas.load("protocol.json")["$defs"]

# Where a type of protocol.txt stands, by the end of its path. Its fields are not listed again.
TYPES = {
    r"audit show --json \[\]": "AuditedCall",
    r"cost --json ": "CostReport",
    r"daemon status --json ": "ServerStatus",
    r"(loaded|mcp list) --json \[\]": "Loaded",
    r"memory log --json \[\]": "MemoryCommit",
    r"models --json \[\]": "ProviderListing",
    r"models anthropic --json \[\]": "ModelListing",
    r"parts --json \[\]": "PartRow",
    r"sessions list --json \[\]": "SessionSummary",
    r"sessions search --json \[\]": "SearchHit",
    r"sessions show --json |\(event\)|observe params.events\[\]": "Event",
    r"stopped_jobs\[\]": "Job",
    r"(?<!completed\))\.usage": "Usage",
    r"(?<!plugin: model/stream result)\.reply|turn/(sample|aside) result": "Reply",
    r"check params.effects|tool/effects result": "Effects",
    r"context/\w+ result\[\]": "Fragment",
    r"state result.options": "TurnOptions",
    r"stream params.options": "RequestSettings",
    r"stream params.tools\[\]": "ToolSpec",
    r"\.prices": "Prices",
    r"tool/call result": "ToolResult",
    r"(turn/\w+ result|\(user\)|results\[\])\.content\[\]": "Content",
}
# Their contents are the user's.
FREE = r"\.(arguments|parameters|settings|labels|values|output_schema)"
# Programs compare these with what they know, so the values count too.
WORDS = r"result\.version|\.(v|versions\[\]|verdict|state|scope|status|decision|kind|effects|kty|crv|alg|use|code)"
KINDS = {
    dict: "object",
    list: "array",
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
}
MARK = re.compile(r"mark-\w+|\b7700?\d\b")

CONFIG = """
mode = "full"
[models.scripted]
prices = { input = 1, output = 1 }
"""
TASKS = """
[passes]
prompt = "say yes"
check = 'test "$ANSWER" = yes'
solution = "echo yes"
[fails]
prompt = 'call read {"path": "."}'
check = "false"
solution = "true"
[breaks]
prompt = "fail"
check = "false"
"""
GRAPH = 'task = [{ id = "a", prompt = "say a" }]'
WORK = """call write {"path": "made", "content": "a"}
call shell {"command": "echo a"}
call todo {"items": [{"text": "a", "status": "pending"}]}
call todo {"items": [{"text": "a", "status": "completed"}]}
call read {"path": "made"}
call read {"path": "missing"}
say done"""
ENV_WORK = """call write {"path": "made", "content": "a"}
call read {"path": "made"}
call grep {"pattern": "a", "glob": "made"}
call glob {"pattern": "made"}
call shell {"command": "sleep 600", "background": true}
call job {"id": 1, "input": "a", "wait": 0}
say done"""


def is_a(name: str, value: Any) -> bool:
    """Going by its keys. What is under them is the schema's concern."""
    for schema in DEFINITIONS[name].get("oneOf", [DEFINITIONS[name]]):
        both = schema, DEFINITIONS.get(schemas.referred(schema), {})
        required = {key for one in both for key in one.get("required", [])}
        known = {key for one in both for key in one.get("properties", {})}
        if isinstance(value, dict) and required <= value.keys() <= known:
            return True
    return False


def flatten(path: str, value: Any) -> Iterator[str]:
    """A line for the kind of value at `path`, and so on for what is inside it."""
    for ending, name in TYPES.items():
        if re.search(f"({ending})$", path) and is_a(name, value):
            yield f"{path}: {name}"
            return
    if isinstance(value, dict) and value and not re.search(f"{FREE}$", path):
        # The `type` of a stored event tells nothing of its shape.
        if "type" in value and not path.endswith("events[]"):
            value = dict(value)
            path += f"({value.pop('type')})"
            yield f"{path}: object"
        for key, inner in value.items():
            yield from flatten(
                f"{path}.{'*' if path.endswith('.images') else key}", inner
            )
        return
    is_word = isinstance(value, str | int) and re.search(f"({WORDS})$", path)
    yield f"{path}: {json.dumps(value) if is_word else KINDS[type(value)]}"
    for item in value if isinstance(value, list) else []:
        yield from flatten(f"{path}[]", item)


class Scratch:
    """A home and a project. Nothing in it needs a sandbox, so that every machine shows the same."""

    def __init__(self, folder: Path, model: str) -> None:
        self.folder, self.printed = folder, ""
        self.lines: set[str] = set()
        for name in ("home", "project/.git", "probe", "notes"):
            (folder / name).mkdir(parents=True)
        for name in ("hames", "hames-codex"):
            (folder / name).symlink_to(BINARY)
        shutil.copy(probe.__file__, folder / "probe")
        command = [sys.executable, "-IS", "probe.py", str(folder / "notes")]
        manifest = f'name = "probe"\nversion = "1.0.0"\nrights = ["unsandboxed"]\ncommand = {json.dumps(command, ensure_ascii=False)}'
        for name, text in {
            "probe/hames-plugin.toml": manifest,
            "home/config.toml": CONFIG,
            "tasks.toml": TASKS,
            "graph.toml": GRAPH,
        }.items():
            (folder / name).write_text(text, "utf-8")
        self.variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder / "home"),
            "HAMES_HOME": str(folder / "home"),
            "HAMES_MODEL": "scripted",
            "HAMES_BASE_URL": model,
        }

    def start(self, *words: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.folder / words[0], *words[1:]],
            cwd=self.folder / "project",
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def run(self, command: str, *more: str, code: int = 0) -> str:
        process = self.start(*command.split(), *more)
        try:
            output, errors = process.communicate(timeout=300)
        finally:
            process.kill()
        self.printed += output
        if process.returncode != code:
            sys.exit(
                f"`{command} {shlex.join(more)}` exited with {process.returncode}:\n{output[-2000:]}{errors}"
            )
        return output

    def show(self, command: str, *more: str, code: int = 0) -> None:
        """Runs it, and adds its lines under `command`."""
        for line in self.run(command, *more, code=code).split("\n")[:-1]:
            value, path = json.loads(line), f"{command} "
            if isinstance(value, dict) and {"v", "seq"} <= value.keys():
                path += "(event)"
                for key in ("v", "session"):
                    self.lines.update(flatten(f"{path}.{key}", value.pop(key)))
            self.lines.update(flatten(path, value))


def run_commands(scratch: Scratch) -> None:
    run, show = scratch.run, scratch.show
    show("hames exec --json", WORK)
    show("hames exec --json", "--resume", "none", "say a", code=2)
    for command in (
        "audit show",
        "cost",
        "models",
        "models anthropic",
        "parts",
        "sessions list",
        "sessions show",
    ):
        show(f"hames {command} --json")
    show("hames run --json", "../graph.toml")
    show("hames sessions search --json", "done")
    header = run("hames cost --csv").partition("\n")[0].split(",")
    scratch.lines.update(
        f"hames cost --csv column {at:02}: {name}" for at, name in enumerate(header, 1)
    )
    scratch.lines.update(flatten("hames identity ", json.loads(run("hames identity"))))
    for command in ("loaded", "mcp list"):
        show(
            f"hames {command} --json",
            "--mcp-config",
            '{"mcpServers": {"a": {"command": "false"}}}',
        )
    run("hames memory edit user/a --text a")
    show("hames memory list --json")
    show("hames memory log --json")
    show(
        "hames eval --json",
        "../tasks.toml",
        "--mode",
        "full",
        "--max-steps",
        "1",
        code=4,
    )
    show("hames eval --validate --json", "../tasks.toml", "--mode", "full", code=1)
    full = "--dangerously-bypass-approvals-and-sandbox"
    show("hames-codex exec --json", full, WORK)
    show("hames-codex exec resume --json", full, "--last", "say a")
    show("hames-codex exec --json", full, "fail", code=1)
    try:
        show("hames exec --json", "--detach", "say a")
        show("hames daemon status --json")
        show("hames attach --json")
    finally:
        run("hames daemon stop")

    # Only a machine that has a sandbox can report on one. The fields are the same for all.
    trial = scratch.start("hames", "sandbox", "--mode", "auto", "--", "true")
    trial.communicate()
    if trial.returncode == 0:
        show("hames sandbox --json", "--mode", "auto")
    else:
        print(
            "No sandbox works here, so the fields of `hames sandbox --json` are not checked."
        )
        promised = (check.SNAPSHOTS / "output.txt").read_text().splitlines()
        scratch.lines.update(
            line for line in promised if line.startswith("hames sandbox ")
        )
    show("hames sandbox --json")


def rows(prefix: str, **ids: str) -> list[str]:
    """Flags that put the probe's part of each kind in the row with that id."""
    return [
        f"--set=parts.{kind}{name and '.'}{name}.use=probe/{prefix}{kind}"
        for kind, name in ids.items()
    ]


def run_own_parts(scratch: Scratch) -> None:
    for command in ("add ../probe", "trust probe"):
        scratch.run(f"hames plugin {command}")
        scratch.show("hames plugin list --json")
    added = dict.fromkeys(
        ["tool", "context", "command", "policy", "worker", "observer"], "probe"
    )
    own = rows("", driver="", model="", compactor="", **added)
    scratch.show(
        "hames exec --json", *own, "--verify", "test -e verified", "/probe mark-words"
    )

    # A router, and a call that is cancelled.
    router = [
        "--set=parts.model.use=probe/router",
        '--set=parts.model.models=["scripted"]',
    ]
    order = 'call read {"path": "."}\ncall probe {"wait": true}'
    with scratch.start(
        "hames", "exec", "--json", *router, *rows("", tool="probe"), order
    ) as process:
        if any("probe: waiting" in line for line in process.stdout or []):
            process.send_signal(signal.SIGINT)
        process.communicate()


def run_wrapping_parts(scratch: Scratch) -> None:
    # The conformance suites ask most of what a store or an environment can be asked, and provoke their errors.
    scratch.run("hames plugin test ../probe")
    around = [
        "--plugin=../probe",
        *rows(
            "around-",
            driver="",
            model="",
            compactor="",
            env="",
            tool="read",
            context="environment",
            policy="permissions",
        ),
    ]
    scratch.show("hames exec --json", *around, ENV_WORK)
    scratch.run("hames exec --max-steps 1", *around, ENV_WORK, code=3)
    scratch.run("hames exec", "say a")
    scratch.run("hames sessions compact", *around)


def plugin_lines(notes: list[str], printed: str) -> Iterator[str]:
    """Each begins with who has sent the message."""
    sent, heard = set[str](), set(MARK.findall(printed))
    for note in notes:
        sender, title, value = json.loads(note)
        if sender == "fault":
            sys.exit(f"the probe's {title} did not get what it expects: {value}")
        (sent if sender == "plugin" else heard).update(MARK.findall(note))
        yield from flatten(f"{sender}: {title}", value)
    if sent - heard:
        sys.exit(f"hames has ignored what probe.py sent with {sorted(sent - heard)}")


def main() -> None:
    if not BINARY.is_file():
        sys.exit(f"shapes.py: there is no {BINARY}; build it, or set HAMES_BIN")
    sys.path.insert(0, str(ROOT / "sdk/python/tests"))
    model = importlib.import_module("model").serve()
    scenarios = run_commands, run_own_parts, run_wrapping_parts
    with tempfile.TemporaryDirectory(prefix="hames-shapes.") as name:
        folder = Path(name).resolve()
        scratches = [Scratch(folder / one.__name__, model) for one in scenarios]
        with ThreadPoolExecutor() as pool:
            list(pool.map(operator.call, scenarios, scratches))
        # A process that is ended may leave half a line.
        notes = [
            note
            for file in folder.glob("*/notes/*")
            for note in file.read_text().split("\n")[:-1]
        ]
    surfaces: dict[str, Iterable[str]] = {
        "output": {line for scratch in scratches for line in scratch.lines},
        "plugin": plugin_lines(notes, "".join(one.printed for one in scratches)),
    }
    faults = [
        found for name in surfaces if (found := check.fault(name, surfaces[name]))
    ]
    commands = (check.SNAPSHOTS / "commands.txt").read_text()
    for command in re.findall(r"(?m)^(.* --(?:json|csv)) is a switch$", commands):
        if not any(line.startswith(command) for line in surfaces["output"]):
            faults.append(f"nothing holds what `{command}` prints; run it in shapes.py")
    if faults:
        sys.exit("\n\n".join(faults))


if __name__ == "__main__":
    main()
