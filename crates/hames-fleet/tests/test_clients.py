"""The clients of a single machine, with only their address changed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import World, call, shell
from hames import Call, Hames, tool
from services import Client, Refused, free_port, until
from test_examples import EXAMPLES, PRINTS


def variables(client: Client, home: Path) -> dict[str, str]:
    own = {
        "HAMES_URL": client.url,
        "HAMES_TOKEN": client.token,
        "HAMES_HOME": str(home),
    }
    return {name: os.environ[name] for name in ("PATH", "PYTHONPATH")} | own


def test_the_python_examples_run_unmodified(world: World, tmp_path: Path) -> None:
    env = variables(world.start(), tmp_path)
    world.worker()
    # The one that is left reads a folder of its own machine.
    for name in PRINTS.keys() - {"coding.py"}:
        command = [sys.executable, str(EXAMPLES / name)]
        run = subprocess.run(
            command, env=env, capture_output=True, text=True, check=False
        )
        assert (run.stdout, run.stderr) == (PRINTS[name], "")


def test_the_command_line_works_there_and_keeps_its_variables(
    world: World, tmp_path: Path
) -> None:
    env = variables(world.start(), tmp_path) | {"MINE": "private"}
    world.worker()

    def hames(*arguments: str) -> str:
        command = [os.environ["HAMES_BIN"], *arguments]
        return subprocess.check_output(
            command, env=env, stdin=subprocess.DEVNULL, text=True
        )

    script = shell('cat README; echo "[$MINE]" | tee -a README')
    assert (
        hames("exec", "--set", f"repository={world.repository()}", script)
        == "first\n[]\n"
    )
    session = hames("sessions", "list").split()[0]
    assert "+[]" in hames("diff", session)
    assert hames("exec", "--resume", session[:8], shell("wc -l < README")) == "2\n"
    assert not list(tmp_path.iterdir())
    refused = subprocess.run(
        [os.environ["HAMES_BIN"], "sessions", "list"],
        env=env | {"HAMES_TOKEN": "wrong"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert refused.returncode == 2 and "HAMES_TOKEN" in refused.stderr
    (keys := tmp_path / "keys").write_text(world.fleet.run("keys").stdout)
    world.until_at_rest()
    assert "signatures of events 1 to" in hames(
        "audit", "verify", session, "--jwks", str(keys)
    )


def test_an_approval_holds_no_worker_and_is_answered_at_another_gateway(
    world: World,
) -> None:
    first = world.start()
    worker = world.worker()
    session = world.create(config={"mode": "ask"})
    first.call(
        "turn/start", session=session, text=call("write", path="f", content="yes")
    )
    until(
        "the question",
        lambda: first.call("session/status", session=session)["approvals"],
    )
    world.until_at_rest()
    workflow = ("workflow", "describe", "-o", "json", "-w", f"{world.tenant}/{session}")
    until(
        "no activity",
        lambda: "pendingActivities" not in world.fleet.ask_temporal(*workflow),
    )
    assert "RUNNING" in world.fleet.ask_temporal(*workflow)
    worker.stop()
    world.fleet.forget_workspaces()

    second = world.fleet.client(world.fleet.gateway(), world.tenant)
    messages = second.listen()
    assert second.call("session/list")[0]["activity"] == "waiting"
    second.call("session/subscribe", session=session, approvals=True)
    asked = next(each for each in messages if each["method"] == "approval/request")
    assert asked["params"]["arguments"] == {"path": "f", "content": "yes"}
    world.worker()
    second.call("request/answer", id=asked["id"], result={"allow": True})
    assert first.call("turn/wait", session=session)["outcome"] == "done"
    assert "+yes" in first.call("session/diff", session=session)
    assert len(world.logged(session, "approval.requested")) == 1
    assert first.call("session/audit", session=session)["integrity"] == "verified"


def test_a_call_goes_to_the_client_that_has_resumed_its_session(world: World) -> None:
    client = world.start()
    world.worker()
    tools = [
        {
            "name": "refund",
            "description": "Pays back.",
            "parameters": {"type": "object"},
        }
    ]
    session = world.create(
        tools=tools, config={"permissions": {"allow": ["tool(refund)"]}}
    )
    clients = [Client(client.url, client.token) for _ in range(3)]
    streams = [each.listen() for each in clients]
    clients[1].call("session/resume", session=session)
    for each in clients:
        each.call("tools/register", names=["refund"])
    client.call("turn/start", session=session, text=call("refund"))
    assert next(streams[1])["params"]["session"] == session


def test_no_key_or_prompt_reaches_temporal_and_no_key_the_database(
    world: World,
) -> None:
    client = world.start()
    world.worker()
    key, calls = "sk-tenant-5b1d09c7e4a2", list[Call]()

    @tool(read_only=True)
    def look(call: Call) -> str:
        """Looks."""
        calls.append(call)
        return "seen"

    with Hames(client.url, token=client.token) as hames:
        session = hames.create(api_key=key, tools=[look])
        assert session.run(f"confidential {key}\ncall look").answer == "seen"
        world.until_at_rest()
        assert json.loads(session.run("show").answer)["key"][::-1] == f"Bearer {key}"
        session.run("call look")
    assert 1 < calls[0].epoch < calls[1].epoch
    history = world.fleet.ask_temporal(
        "workflow", "show", "--detailed", "-w", f"{world.tenant}/{session.id}"
    )
    assert "input" in history and session.id in history and "look" not in history
    dump = world.fleet.postgres.client("pg_dump")
    assert "confidential" in dump and key not in dump and key.encode().hex() not in dump


def test_a_minted_token_reaches_one_session_and_metrics_count(world: World) -> None:
    port = free_port()
    client = world.start("", "", "--metrics", str(port))
    world.worker()
    session, other = world.create(profile="embedded"), world.create(profile="embedded")
    minted = Client(
        client.url,
        client.call("token/mint", session=session, actions=["watch"])["token"],
    )
    assert minted.call("session/status", session=session)["activity"] == "idle"
    for method, about in [("session/status", other), ("turn/interrupt", session)]:
        with pytest.raises(Refused, match="this token allows only"):
            minted.call(method, session=about)
    page = subprocess.check_output(
        ["curl", "-s", "--noproxy", "*", f"http://127.0.0.1:{port}/metrics"], text=True
    )
    assert (
        f'hames_database_up 1\nhames_requests_total{{tenant="{world.tenant}"}} 4\n'
        in page
    )


def test_settings_last_and_sessions_are_stopped_forked_and_deleted(
    world: World,
) -> None:
    client = world.start()
    world.worker()
    session = world.create(labels={"team": "a"})
    client.call(
        "turn/start",
        session=session,
        text=shell("echo kept > f; echo asleep; sleep 100"),
    )
    world.until_printed(session, "asleep")
    client.call("turn/interrupt", session=session)
    assert client.call("turn/wait", session=session)["outcome"] == "interrupted"
    client.call("session/configure", session=session, model="other")
    world.until_at_rest()
    assert json.loads(world.run(session, "show")["answer"])["model"] == "other"
    fork = client.call("session/fork", session=session)
    assert world.run(fork, shell("cat f"))["answer"].strip() == "kept"
    assert sorted(client.call("session/delete", labels={"team": "a"})) == sorted(
        [session, fork]
    )
    assert (
        world.sql(
            f"SELECT count(*) FROM fleet.sessions WHERE tenant = '{world.tenant}'"
        )
        == "0"
    )


def test_an_approved_plan_stays_approved_on_the_next_worker(world: World) -> None:
    client = world.start()
    world.worker()
    session = world.create(config={"mode": "plan"})
    client.call("turn/start", session=session, text=call("exit_plan", plan="Write f."))
    asked = until(
        "the plan", lambda: client.call("session/status", session=session)["approvals"]
    )[0]
    client.call(
        "approval/answer", session=session, call=asked["call"], answer={"allow": True}
    )
    client.call("turn/wait", session=session)
    world.until_at_rest()
    assert world.run(session, call("write", path="f", content="1\n"))["lines"] == [1, 0]


def test_the_web_interface_works_at_the_gateway(world: World) -> None:
    client = world.start()
    world.worker()
    own = {
        "HAMES_URL": client.url,
        "HAMES_TOKEN": client.token,
        "REPOSITORY": world.repository(),
    }
    command = ["npx", "playwright", "test", "--project=scripts", "scripts/fleet"]
    subprocess.run(
        command, cwd=Path(__file__).parents[3] / "web", env=os.environ | own, check=True
    )


def test_a_command_that_waits_for_a_worker_can_be_stopped(
    world: World, tmp_path: Path
) -> None:
    env = variables(world.start(), tmp_path)
    with subprocess.Popen(
        [os.environ["HAMES_BIN"], "exec", "say hi"], env=env, stdin=subprocess.DEVNULL
    ) as hames:
        waiting = f"SELECT id FROM fleet.requests WHERE tenant = '{world.tenant}'"
        until("its request", lambda: world.sql(waiting))
        hames.terminate()
        assert hames.wait() == 143
