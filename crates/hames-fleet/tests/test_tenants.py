"""One tenant can neither see nor starve another."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import World, call, shell
from services import Client, Refused, until

PRICES = "[parts.model.prices]\ninput = 1\noutput = 1000\n"


def test_a_tenant_finds_nothing_of_another_by_any_method_or_command(
    world: World,
) -> None:
    client = world.start()
    world.worker()
    rival = world.fleet.client(world.url, world.rival)
    theirs = world.create(rival)
    rival.call(
        "turn/start", session=theirs, text=shell("echo hidden > plan; pwd"), wait=True
    )
    folder = rival.call("session/status", session=theirs)["folder"]
    for method in ["session/events", "session/status", "session/resume", "session/diff", "session/fork",
                   "session/delete", "turn/start", "turn/interrupt", "turn/wait"]:  # fmt: skip
        with pytest.raises(Refused, match="there is no session"):
            client.call(method, session=theirs)
    assert (
        client.call("session/list")
        == client.call("session/search", query="hidden")
        == []
    )
    assert client.call("cost/report")["rows"] == []
    assert world.rival not in json.dumps(client.call("config/read"))
    with pytest.raises(Refused, match="a valid token"):
        Client(world.url, client.token.replace(world.tenant, world.rival)).call(
            "session/list"
        )

    allow = [f"read({folder})", f"write({folder})", "unsandboxed(cat)", "host(*)"]
    session = world.create(config={"permissions": {"allow": allow}})
    script = [
        call("read", path=f"{folder}/plan"),
        shell(f"cat {folder}/plan {world.fleet.file}"),
        shell("env"),
        shell(f"cd {world.fleet.folder}; cat secret postgres/password logs/*"),
        call("write", path=f"{folder}/plan", content="changed"),
    ]
    answer = world.run(session, *script)["answer"]
    assert "HOME=" in answer and len(world.logged(session, "tool.finished")) == len(
        script
    )
    assert not any(
        word in answer
        for word in ["hidden\n", "[tenants", "HAMES_FLEET", "DATABASE", "TEMPORAL"]
    )
    private = [world.fleet.env["HAMES_FLEET_SECRET"], world.fleet.postgres.password]
    assert not any(word in answer for word in [*private, "a worker for"])
    assert "+hidden" in rival.call("session/diff", session=theirs)
    assert (
        rival.call("turn/start", session=theirs, text=shell("cat plan"), wait=True)[
            "ended"
        ]["answer"].strip()
        == "hidden"
    )


def test_a_client_cannot_set_what_is_the_operators(world: World) -> None:
    client = world.start()
    cases: list[tuple[dict[str, object], str]] = [
        (
            {"config": {"base_url": "http://127.0.0.1:1/v1"}},
            "only its operator sets `base_url`",
        ),
        ({"config": {"parts": {"env": {"use": "remote"}}}}, "parts.env.use"),
        ({"config": {"mode": "full"}}, "does not admit the mode full"),
        ({"config": {"max_steps": "many"}}, "max_steps"),
        ({"mcp_servers": {"x": {"command": "true"}}}, "takes no files, MCP servers"),
        ({"config_files": ["/etc/passwd"]}, "takes no files"),
        ({"profile": "../x"}, "has no profile"),
    ]
    for setup, words in cases:
        with pytest.raises(Refused, match=words):
            client.call("session/create", setup=setup)
    for method in [
        "server/stop",
        "config/save",
        "providers/login",
        "parts/change",
        "trust/grant",
    ]:
        with pytest.raises(Refused, match="a fleet does not serve"):
            client.call(method)
    world.start(own="generation = 1")
    with pytest.raises(Refused, match="a valid token"):
        Client(world.url, client.token).call("session/list")


def test_a_tenant_at_its_limit_queues_and_leaves_the_worker_to_others(
    world: World,
) -> None:
    client = world.start(own="concurrency = 1")
    world.worker("--sessions", "3")
    first, *rest = [world.create() for _ in range(5)]
    client.call("turn/start", session=first, text=shell("echo asleep; sleep 100"))
    with ThreadPoolExecutor() as pool:
        answers = [pool.submit(world.run, session, "say at last") for session in rest]
        queued = f"SELECT count(*) FROM fleet.sessions WHERE wants = 2 AND tenant = '{world.tenant}'"
        until("the queue", lambda: world.sql(queued) == "4")
        rival = world.fleet.client(world.url, world.rival)
        ended = rival.call(
            "turn/start", session=world.create(rival), text="say served", wait=True
        )["ended"]
        assert ended["answer"] == "served" and not any(
            world.logged(each, "turn.started") for each in rest
        )
        client.call("turn/interrupt", session=first)
        assert [answer.result()["answer"] for answer in answers] == ["at last"] * 4
    assert client.call("cost/report")["total"]["peak_agents"] == 1


def test_a_daily_budget_is_one_tenants_over_all_sessions(world: World) -> None:
    (world.fleet.folder / "prices.toml").write_text(PRICES)
    world.start("config = 'prices.toml'", "daily_budget_usd = 0.15")
    world.worker()
    # A reply costs a cent, and one is not begun without room for 128 tokens.
    outcomes = [
        world.run(world.create(profile="embedded"), "say hi")["outcome"]
        for _ in range(4)
    ]
    assert outcomes == ["done", "done", "done", "limit"]
    rival = world.fleet.client(world.url, world.rival)
    assert (
        rival.call("turn/start", session=world.create(rival), text="say hi", wait=True)[
            "ended"
        ]["outcome"]
        == "done"
    )


def test_a_rate_limit_holds_over_all_workers(world: World) -> None:
    world.start("rates = { '*scripted' = 60 }")
    world.worker("--sessions", "2")
    world.worker("--sessions", "2")
    sessions, began = [world.create(profile="embedded") for _ in range(4)], time.time()
    with ThreadPoolExecutor() as pool:
        assert {
            ended["outcome"]
            for ended in pool.map(lambda each: world.run(each, "say hi"), sessions)
        } == {"done"}
    logs = [world.client.events(session) for session in sessions]
    starts = sorted(
        event["time"] / 1000
        for log in logs
        for event in log
        if event["type"] == "request.started"
    )
    assert len(starts) == 4 and all(
        start >= began + number for number, start in enumerate(starts)
    )
