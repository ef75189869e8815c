"""What happens when Temporal, the database or a session itself fails."""

import subprocess

import pytest
from conftest import World, shell
from services import Refused, until


def test_with_temporal_down_a_request_is_kept_and_runs_once_afterwards(
    world: World,
) -> None:
    client = world.start()
    world.worker()
    busy, idle = world.create(), world.create(profile="embedded")
    world.until_at_rest()
    client.call(
        "turn/start",
        session=busy,
        text=shell("echo asleep; sleep 3; echo once >> f; cat f"),
    )
    world.fleet.temporal.stop()
    try:
        for _ in range(2):
            with pytest.raises(Refused, match="paused, as Temporal cannot be reached"):
                client.call("turn/start", session=idle, text="say later", key="click")
        assert client.call("turn/wait", session=busy)["answer"].split() == [
            "asleep",
            "once",
        ]
        assert not world.logged(idle, "turn.started")
    finally:
        world.fleet.start_temporal()
    until("the turn", lambda: world.logged(idle, "turn.ended"))
    assert (
        client.call("turn/start", session=idle, text="say later", key="click")["turn"]
        == 1
    )
    assert (
        len(world.logged(idle, "input.added"))
        == len(world.logged(busy, "tool.started"))
        == 1
    )


def test_with_the_database_down_work_pauses_says_why_and_goes_on(world: World) -> None:
    client = world.start()
    worker = world.worker()
    session = world.create()
    client.call(
        "turn/start",
        session=session,
        text=shell("echo asleep; sleep 2") + "\n" + shell("echo ran >> f"),
    )
    world.until_printed(session, "asleep")
    world.fleet.postgres.stop("immediate")
    try:
        with pytest.raises(Refused, match="the database has been out of reach"):
            client.call("session/list")
        assert "work is paused, as the database cannot be reached" in worker.said()
        workflow = ("workflow", "describe", "-w", f"{world.tenant}/{session}")
        assert "paused: the database" in world.fleet.ask_temporal(*workflow)
        assert not list(world.fleet.folder.glob(f"work/*/sessions/{session}/files/f"))
    finally:
        world.fleet.postgres.start()
    assert client.call("turn/wait", session=session)["outcome"] == "done"
    assert [each["status"] for each in world.logged(session, "tool.finished")] == [
        "ok",
        "ok",
    ]


def test_a_session_that_always_takes_its_worker_down_ends(world: World) -> None:
    client = world.start("attempts = 2")
    worker = world.worker()
    session = world.create()
    script = [shell(f"echo attempt {number}; sleep 100") for number in range(9)]
    client.call("turn/start", session=session, text="\n".join(script))
    for number in range(2):
        world.until_printed(session, f"attempt {number}")
        worker.stop()
        worker = world.worker()
    ended = client.call("turn/wait", session=session)
    assert (ended["outcome"], ended["error"]) == (
        "failed",
        "the fleet gave up after 2 attempts: its worker died or fell silent",
    )
    assert len(world.logged(session, "tool.started")) == 2
    assert world.run(session, "say again")["answer"] == "again"


def test_a_session_whose_workspace_cannot_be_restored_ends_and_says_why(
    world: World,
) -> None:
    client = world.start("attempts = 3")
    worker = world.worker()
    session = world.create(config={"repository": world.repository()})
    client.call("turn/start", session=session, text=shell("echo asleep; sleep 100"))
    world.until_printed(session, "asleep")
    worker.stop()
    world.repositories.rename(world.repositories.with_suffix(".gone"))
    world.worker()
    assert (
        "gave up after 3 attempts: cannot clone"
        in client.call("turn/wait", session=session)["error"]
    )


def test_cancelling_the_workflow_interrupts_the_turn(world: World) -> None:
    client = world.start()
    world.worker()
    session = world.create()
    client.call("turn/start", session=session, text=shell("echo asleep; sleep 100"))
    world.until_printed(session, "asleep")
    world.fleet.ask_temporal("workflow", "cancel", "-w", f"{world.tenant}/{session}")
    assert client.call("turn/wait", session=session)["outcome"] == "interrupted"


def test_a_process_with_another_secret_does_not_join(world: World) -> None:
    world.start()
    env = world.fleet.env | {"HAMES_FLEET_SECRET": "x" * 32}
    run = subprocess.run(
        world.fleet.command("worker"),
        env=env,
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 1 and "another HAMES_FLEET_SECRET" in run.stderr
