"""Agents on other workers."""

import json

from conftest import World, call, shell
from services import until

REMOTE = "remote_agents = true\n"


def remote(*script: str) -> str:
    return call("remote_agent", prompt="\n".join(script))


def agent_of(world: World, root: str) -> str:
    found = until(
        "an agent",
        lambda: world.client.call(
            "session/list", labels={"agent-of": root}, agents=True
        ),
    )
    return str(found[0]["session"])


def test_an_agent_gets_its_roots_files_and_its_only_seat_and_its_changes_come_back(
    world: World,
) -> None:
    client = world.start(own=f"{REMOTE}concurrency = 1")
    world.worker("--sessions", "1")
    root = world.create(config={"repository": world.repository()})
    script = [
        shell("echo root >> README"),
        remote(shell("echo agent >> README; pwd")),
        shell("cat README; ls -A"),
    ]
    ended = world.run(root, *script)
    agent = agent_of(world, root)
    _, report, files = ended["answer"].split(" | ")
    assert (
        report.startswith("Agent done; its changes are applied")
        and f"/{agent}/" in report
    )
    assert files.split() == ["first", "root", "agent", ".git", ".gitignore", "README"]
    assert [each["session"] for each in client.call("session/list")] == [root]
    # Four requests of its own and two of the agent's, each counted once.
    assert client.call("session/status", session=root)["usage"]["output"] == 60
    assert client.call("cost/report", session=root)["total"]["output"] == 60
    world.until_at_rest()
    client.call("session/delete", session=root)
    assert client.call("session/list", agents=True) == []


def test_an_agent_outlasts_its_worker_and_runs_nothing_twice(world: World) -> None:
    client = world.start(own=REMOTE)
    worker = world.worker()
    root = world.create()
    task = remote(shell("echo once >> f"), shell("echo asleep; sleep 100"))
    client.call("turn/start", session=root, text=f"{task}\n{shell('cat f')}")
    agent = agent_of(world, root)
    world.until_printed(agent, "asleep")
    worker.stop()
    world.fleet.forget_workspaces()
    world.worker()
    answer = client.call("turn/wait", session=root)["answer"]
    assert "TOOL_OUTCOME_UNKNOWN" in answer and answer.split(" | ")[-1].split() == [
        "once"
    ]
    assert len(world.logged(agent, "tool.started")) == 2


def test_a_waiting_root_holds_no_worker_and_stopping_it_stops_its_agent(
    world: World,
) -> None:
    client = world.start(own=REMOTE)
    world.worker()
    root = world.create()
    client.call(
        "turn/start", session=root, text=remote(shell("echo asleep; sleep 100"))
    )
    agent = agent_of(world, root)
    world.until_printed(agent, "asleep")
    until(
        "the root to leave",
        lambda: (
            world.sql(f"SELECT writer FROM hames.sessions WHERE id = '{root}'") == ""
        ),
    )
    client.call("turn/interrupt", session=root)
    assert [
        client.call("turn/wait", session=each)["outcome"] for each in (root, agent)
    ] == ["interrupted"] * 2


def test_a_tree_has_one_budget_over_all_workers(world: World) -> None:
    (world.fleet.folder / "prices.toml").write_text(
        "[parts.model.prices]\ninput = 0.001\noutput = 1000\n"
    )
    client = world.start("config = 'prices.toml'", REMOTE)
    world.worker("--sessions", "1")
    world.worker("--sessions", "1")
    root = world.create(config={"budget_usd": 0.185})
    # A reply costs a cent, and one is not begun without room for 128 tokens. So the tree gets six, one of them the root's.
    assert (
        world.run(root, remote(*(shell(f"echo {number}") for number in range(9))))[
            "outcome"
        ]
        == "limit"
    )
    assert len(world.logged(root, "request.finished")) == 1
    assert len(world.logged(agent_of(world, root), "request.finished")) == 5
    assert "stopped at the budget" in json.dumps(
        client.call("session/status", session=root)["agents"]
    )


def test_an_agent_has_no_more_authority_than_its_root(world: World) -> None:
    client = world.start(own=REMOTE)
    world.worker()
    root = world.create(config={"permissions": {"deny": ["command(touch)"]}})
    client.call("session/configure", session=root, mode="plan")
    world.run(
        root,
        remote(
            call("write", path="f", content="x"), shell("touch g"), remote("say deeper")
        ),
    )
    results = [
        each["status"] for each in world.logged(agent_of(world, root), "tool.finished")
    ]
    assert results[:2] == ["denied", "denied"] and results[2] != "ok"
    assert client.call("session/diff", session=root) == ""
