"""Harbor's own validator on exported sessions, and its own command on the adapter."""

import base64
import json
import os
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import pytest
from harbor.models.trajectories import Trajectory
from harbor.models.trial.result import TrialResult
from harbor.utils.trajectory_utils import compute_model_usage
from harbor.utils.trajectory_validator import validate_trajectory

from conftest import World

HAMES = os.environ["HAMES_BIN"]
KEY = "sk-test-4f9a1c77e2b05d38"
DOT = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def call(tool: str, **arguments: object) -> str:
    return f"call {tool} {json.dumps(arguments)}"


def validated(path: Path) -> Trajectory:
    trajectory = Trajectory.model_validate_json(path.read_bytes())
    assert validate_trajectory(path)
    assert_agents_are_linked(trajectory)
    return trajectory


def assert_agents_are_linked(trajectory: Trajectory) -> None:
    results = [result for step in trajectory.steps if step.observation for result in step.observation.results]
    named = {reference.trajectory_id for result in results for reference in result.subagent_trajectory_ref or []}
    assert named == {agent.trajectory_id for agent in trajectory.subagent_trajectories or []}
    for agent in trajectory.subagent_trajectories or []:
        assert_agents_are_linked(agent)


def export(world: World, name: str, *session: str) -> Trajectory:
    world.run(HAMES, "sessions", "export", *session, "--format", "atif", "-o", name)
    return validated(world.project / name)


def test_a_session_with_all_that_the_format_can_hold_is_valid(world: World) -> None:
    (world.project / "dot.png").write_bytes(base64.b64decode(DOT))
    (world.project / "AGENTS.md").write_text("Be brief.")
    (world.project / "graph.toml").write_text(
        '[[task]]\nid = "a"\nprompt = "say a"\n[[task]]\nid = "b"\nprompt = "say b"'
    )
    world.run(HAMES, "exec", "--image", "dot.png", "--verify", "true", "--effort", "low", call("read", path="dot.png"))
    for prompt in [
        call("agent", prompt=call("agent", prompt="say deep")),
        call("agent", prompt="say forked", fork=True),
        call("code", source="return await tools.shell({command: 'true'})"),
        "call shell [1]",
    ]:
        world.run(HAMES, "exec", "--continue", prompt)
    world.run(HAMES, "run", "graph.toml", "--continue")
    world.run(HAMES, "exec", "--continue", "say what serves as a summary too")
    world.run(HAMES, "sessions", "compact")
    world.run(HAMES, "exec", "--continue", "say after")

    whole = export(world, "whole.json")
    agents = whole.subagent_trajectories or []
    assert len(agents) == 5 and sum(len(agent.subagent_trajectories or []) for agent in agents) == 1
    assert whole.has_multimodal_content()
    assert sum("context_management" in (step.extra or {}) for step in whole.steps) == 1
    [usage] = compute_model_usage(whole).values()
    assert whole.final_metrics and usage.n_input_tokens == whole.final_metrics.total_prompt_tokens

    [parent] = [agent for agent in agents if agent.subagent_trajectories]
    assert export(world, "agent.json", str(parent.session_id)) == parent
    fork = export(world, "fork.json", world.run(HAMES, "sessions", "fork").strip())
    assert all(step.is_copied_context for step in fork.steps[1:])

    # The validator can fail.
    for picture in (world.project / "images").iterdir():
        picture.unlink()
    assert not validate_trajectory(world.project / "whole.json")


def trial(world: World, instruction: str, check: str, *flags: str, seconds: int = 60) -> tuple[TrialResult, Path]:
    """Runs one task through `harbor run`, and returns its result and the agent's logs."""
    files = {
        "instruction.md": instruction,
        "task.toml": f'version = "1.0"\n[agent]\ntimeout_sec = {seconds}\n',
        "environment/Dockerfile": "FROM debian\n",
        "tests/test.sh": f"#!/bin/bash\nif {check}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n",
    }
    for name, text in files.items():
        (world.root / "task" / name).parent.mkdir(parents=True, exist_ok=True)
        (world.root / "task" / name).write_text(text)
    world.env |= {name: os.environ[name] for name in ("PYTHONPATH", "HARBOR_TELEMETRY", "LITELLM_LOCAL_MODEL_COST_MAP")}
    world.run(
        *(Path(sys.executable).with_name("harbor"), "run", "--path", world.root / "task", "--jobs-dir", "jobs"),
        *("--env", "folder_environment:Folder", "--agent", "hames_harbor:Hames", "--ak", f"binary={HAMES}", *flags),
    )
    [result] = world.project.glob("jobs/*/*/result.json")
    return TrialResult.model_validate_json(result.read_bytes()), result.parent / "agent"


def scripted(world: World) -> list[str]:
    url = (world.root / "hames-home/config.toml").read_text().split('"')[3]
    return ["--model", "openai/scripted", "--base-url", url]


def outcome(result: TrialResult) -> tuple[Any, str | None]:
    rewards = result.verifier_result and result.verifier_result.rewards
    return rewards and rewards["reward"], result.exception_info.exception_type if result.exception_info else None


def test_a_trial_is_rewarded_and_priced_and_its_server_outlasts_the_agent(world: World) -> None:
    world.env["OPENAI_API_KEY"] = KEY
    work = call("shell", command="env >'$(key)'; exec python3 -m http.server 8123", background=True)
    check = "sleep 2; grep -q PATH '$(key)' && ! grep -q sk-test '$(key)' && echo >/dev/tcp/127.0.0.1/8123"
    prices = "flags=--set 'models.scripted.prices={input=1000,output=10000}' --profile minimal"
    result, logs = trial(world, f"--help\n{work}", check, *scripted(world), "--ak", prices)
    assert outcome(result) == (1, None)
    assert result.agent_result and (result.agent_result.n_input_tokens, result.agent_result.cost_usd) == (200, 0.4)
    trajectory = validated(logs / "trajectory.json")
    assert (result.agent_info.version, len(trajectory.agent.tool_definitions or [])) == (trajectory.agent.version, 1)
    world.run(HAMES, "sessions", "import", logs / "session.jsonl")


def test_a_cap_is_an_ordinary_failure(world: World) -> None:
    flags = [*scripted(world), "--ak", "flags=--max-steps 1", "--ak", "disable_web_search=true"]
    result, logs = trial(world, call("shell", command="echo rate limit"), "false", *flags)
    assert outcome(result) == (0, None)
    assert (validated(logs / "trajectory.json").extra or {})["turns"][0]["outcome"] == "limit"


def test_a_timeout_stops_the_agent_and_keeps_its_trajectory(world: World) -> None:
    work = call("shell", command="while sleep 0.1; do touch busy; done")
    result, logs = trial(world, work, "rm busy && sleep 1 && test ! -e busy", *scripted(world), seconds=8)
    assert outcome(result) == (1, "AgentTimeoutError")
    assert validated(logs / "trajectory.json").steps[-1].tool_calls


@pytest.fixture
def refusing() -> Iterator[tuple[str, list[str]]]:
    """A provider that refuses every key: its address, and the requests' paths and headers."""
    seen: list[str] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            seen.append(f"{self.path}\n{self.headers}")
            self.send_error(401)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


@pytest.mark.parametrize(
    ("model", "key", "address", "path"),
    [
        ("anthropic/claude-x", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "/messages"),
        ("openai/gpt-x", "OPENAI_API_KEY", "OPENAI_BASE_URL", "/responses"),
        ("gemini/gemini-x", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", "/models/gemini-x:"),
    ],
)
def test_a_providers_key_reaches_it_and_a_refusal_is_an_api_error(
    world: World, refusing: tuple[str, list[str]], model: str, key: str, address: str, path: str
) -> None:
    url, seen = refusing
    world.env[key] = KEY
    result, logs = trial(world, "say hello", "false", "--model", model, "--ae", f"{address}={url}")
    assert outcome(result) == (0, "UnknownApiError")
    assert path in seen[0] and KEY in seen[0]
    assert not any(KEY.encode() in file.read_bytes() for file in logs.parent.rglob("*") if file.is_file())
