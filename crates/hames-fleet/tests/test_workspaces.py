"""A session's files follow it."""

import json
import signal
import subprocess

import pytest
from conftest import World, call, shell
from services import Refused


def git(url: str, *arguments: str) -> str:
    return subprocess.check_output(
        ["git", "-C", url.removeprefix("file://"), *arguments], text=True
    )


def test_files_are_restored_elsewhere_and_the_model_is_told_what_was_lost(
    world: World,
) -> None:
    client = world.start()
    worker = world.worker()
    session = world.create(config={"repository": world.repository()})
    kept = r"printf 'a\0b' > 'é x'; chmod +x 'é x'; ln -s nowhere link; rm README; mkdir build; touch build/out"
    script = [
        shell(kept),
        shell("echo half > lost; echo asleep; sleep 100"),
        shell("ls -F; wc -c < é*"),
        "show",
    ]
    client.call("turn/start", session=session, text="\n".join(script))
    world.until_printed(session, "asleep")
    worker.stop()
    world.fleet.forget_workspaces()
    world.worker()
    messages = json.loads(client.call("turn/wait", session=session)["answer"])[
        "messages"
    ]
    results = [message["content"] for message in messages if message["role"] == "tool"]
    assert results[1].startswith("TOOL_OUTCOME_UNKNOWN")
    assert results[2].split("\n")[:3] == ["link@", "é x*", "3"]
    told = next(
        text
        for each in messages
        if "another machine" in (text := str(each.get("content")))
    )
    note = told[told.index("another machine") :]
    assert "echo half > lost" in note and "- build/" in note and "chmod" not in note
    patch = client.call("session/diff", session=session, turn=1)
    assert patch == client.call("session/diff", session=session) and "-first" in patch


def test_work_is_pushed_as_a_branch_that_others_commits_are_safe_on(
    world: World,
) -> None:
    client, url = world.start(), world.repository()
    world.worker()
    session = world.create(config={"repository": f"{url}#main", "push": True})
    branch = f"hames/{session}"
    assert client.call("session/list")[0]["folder"] == url
    assert world.run(session, call("write", path="one", content="1\n"))["lines"] == [
        1,
        0,
    ]
    world.run(session, call("write", path="two", content="2\n"))
    assert git(url, "diff", "--name-only", "main", branch).split() == ["one", "two"]
    assert "one" not in client.call("session/diff", session=session, turn=2)
    author = ("-c", "user.name=other", "-c", "user.email=other@localhost")
    theirs = git(
        url, *author, "commit-tree", "-p", branch, "-m", "Mine", "main^{tree}"
    ).strip()
    git(url, "update-ref", f"refs/heads/{branch}", theirs)
    world.run(session, call("write", path="three", content="3\n"))
    assert git(url, "rev-parse", branch).strip() == theirs
    assert "somebody else has committed" in str(world.logged(session, "notice.raised"))


def test_a_nested_repository_runs_nothing_on_the_worker(world: World) -> None:
    world.start()
    world.worker()
    session, mark = world.create(), world.fleet.folder / "escaped"
    nest = "git init -q inner; cd inner; touch f; git add f; git -c user.name=a -c user.email=a@a commit -qm a"
    trap = f"git config core.fsmonitor 'touch {mark}'; git config filter.x.clean 'touch {mark}'"
    world.run(
        session,
        shell(f"({nest}; {trap}; echo '* filter=x' > .gitattributes)"),
        shell("echo x > inner/f"),
    )
    assert not mark.exists()
    assert (
        world.sql(
            "SELECT count(*) FROM fleet.workspaces WHERE 'inner/' = ANY (left_out)"
        )
        == "1"
    )


def test_a_worker_that_is_told_to_stop_lets_its_call_end_and_loses_nothing(
    world: World,
) -> None:
    client = world.start()
    worker = world.worker()
    session = world.create()
    script = [shell("echo asleep; sleep 2; echo once >> f"), shell("cat f")]
    client.call("turn/start", session=session, text="\n".join(script))
    world.until_printed(session, "asleep")
    assert worker.stop(signal.SIGTERM) == 0
    assert [each["status"] for each in world.logged(session, "tool.finished")] == ["ok"]
    world.fleet.forget_workspaces()
    world.worker()
    assert client.call("turn/wait", session=session)["answer"].split() == [
        "asleep",
        "|",
        "once",
    ]
    assert "another machine" not in str(world.logged(session, "context.added"))


def test_a_repository_that_cannot_be_cloned_leaves_no_session(world: World) -> None:
    client, url = world.start(), world.repository()
    world.worker()
    cases = {
        f"{url}-gone": "cannot clone",
        f"{url}#nowhere": "no branch, tag or commit nowhere",
        f"{url}#--upload-pack=x": "no branch, tag or commit",
        f"{url}/../../elsewhere": "may not use the repository",
        "https://me:secret@git.test/x": "must hold no password",
    }
    for wrong, words in cases.items():
        with pytest.raises(Refused, match=words):
            world.create(config={"repository": wrong})
    assert client.call("session/list") == []
