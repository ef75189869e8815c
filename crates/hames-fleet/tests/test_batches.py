"""One task over many repositories, now or on a schedule."""

import subprocess
from pathlib import Path

from conftest import World, shell
from services import until


def test_a_batch_pushes_a_branch_to_each_repository_and_runs_once(
    world: World, tmp_path: Path
) -> None:
    client = world.start(own="concurrency = 2")
    world.worker()
    urls = [world.repository(name) for name in "abc"]
    (file := tmp_path / "repositories").write_text(
        "\r\n".join(["\ufeff# ours", *urls, "", f"{urls[0]}-gone # old"])
    )
    flags = (
        "--repositories",
        str(file),
        "--set",
        "push=true",
        "--verify",
        "test -s NEWS",
    )
    command = ("batch", world.tenant, "news", shell("echo new >> NEWS"), *flags)
    assert "with 4 session(s)" in world.fleet.run(*command).stdout
    world.fleet.ask_temporal("workflow", "result", "-w", f"{world.tenant}/batch/news")
    assert "submitted before" in world.fleet.run(*command).stdout
    assert "another batch called news" in world.fleet.run(*command[:3], "other").stderr
    sessions = {
        each["labels"]["repository"]: each["session"]
        for each in client.call("session/list", labels={"batch": "news"})
    }
    for url in urls:
        show = [
            "git",
            "-C",
            url.removeprefix("file://"),
            "show",
            f"hames/{sessions[url]}:NEWS",
        ]
        assert subprocess.check_output(show) == b"new\n"
    results = world.fleet.run("results", world.tenant, "news")
    rows = [line.split("\t") for line in results.stdout.splitlines()]
    assert {url: (session, outcome) for session, outcome, url, _ in rows} == {
        url: (session, "done" if url in urls else "failed")
        for url, session in sessions.items()
    }
    assert "cannot clone" in results.stdout and results.returncode == 1
    assert "1 of 4 sessions are not done" in results.stderr
    nowhere = world.fleet.run(*command[:2], "other", "say hi", "--set", "push=true")
    assert "needs a repository" in nowhere.stderr


def test_results_tell_of_a_refused_push(world: World, tmp_path: Path) -> None:
    world.start()
    world.worker()
    url = world.repository()
    hook = Path(url.removeprefix("file://"), "hooks/pre-receive")
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    (file := tmp_path / "repositories").write_text(url)
    flags = ("--repositories", str(file), "--set", "push=true")
    world.fleet.run("batch", world.tenant, "shut", shell("echo new > NEWS"), *flags)
    world.fleet.ask_temporal("workflow", "result", "-w", f"{world.tenant}/batch/shut")
    results = world.fleet.run("results", world.tenant, "shut")
    assert (results.stdout.split("\t")[1], results.returncode) == ("unpushed", 1)


def test_a_schedule_makes_new_sessions_at_each_run(world: World) -> None:
    client = world.start()
    world.worker()
    command = ("batch", world.tenant, "often", "say hello", "--cron")
    assert "refuses the schedule" in world.fleet.run(*command, "whenever").stderr
    assert "made the schedule" in world.fleet.run(*command, "@every 2s").stdout
    assert "submitted before" in world.fleet.run(*command, "@every 2s").stdout
    until(
        "two runs",
        lambda: (
            client.call("cost/report", labels={"batch": "often"})["total"]["tasks"] >= 2
        ),
    )
    world.fleet.ask_temporal("schedule", "delete", "-s", f"{world.tenant}/batch/often")
