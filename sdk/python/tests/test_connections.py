"""Transports, tokens, and connections that drop."""

import os
import sys
import threading
from pathlib import Path

import pytest
from servers import Flaky, Server, until

from hames import Hames, errors, tool
from hames.protocol import Event


def pay() -> str:
    return "paid"


def log(hames: Hames, session: str) -> list[Event]:
    events: list[Event] = []
    while page := hames.call("session/events", {"session": session, "after": len(events)}):
        events += page
    return events


def test_minted_token_watches_and_approves_its_session_only(web: Server) -> None:
    with Hames(web.address) as host:
        session, other = host.create(tools=[pay], approve="wait"), host.create()
        turn = session.start("call pay")
        with Hames(web.address, token=session.token(["watch", "approve"])["token"]) as guest:
            page = guest.session(session.id)
            for refused in (page.interrupt, guest.sessions, guest.session(other.id).status, lambda: page.run("say x")):
                with pytest.raises(errors.Forbidden):
                    refused()
            for update in page.watch():
                if update["type"] == "approval.requested":
                    page.answer(update["data"]["call"], True)
                    break
            assert page.follow().result().answer == turn.result().answer == "paid"


def test_what_cannot_be_reached_says_why(web: Server, home: Path) -> None:
    for client, kind, words in (
        (Hames(binary=home / "absent"), errors.Unreachable, "HAMES_BIN"),
        (Hames(args=["--no-such-flag"]), errors.Unreachable, "status 2"),
        (Hames(home / "absent"), errors.Unreachable, "hames serve"),
        (Hames(web.address, token="not-the-token-at-all"), errors.Forbidden, "401"),
        (Hames(web.address.replace("http", "ftp")), errors.Invalid, "http://HOST:PORT"),
    ):
        with pytest.raises(kind, match=words):
            client.sessions()


def test_binary_is_found_on_the_path(home: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    (home / "hames").symlink_to(os.environ["HAMES_BIN"])
    monkeypatch.delenv("HAMES_BIN")
    with Hames(env={"PATH": str(home)}) as hames:
        assert hames.sessions() == []


def test_server_of_another_version_is_refused(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(sys.modules["hames._connection"], "_VERSIONS", [99])
    with pytest.raises(errors.Incompatible, match="version"):
        Hames().sessions()


def test_own_server_that_dies_fails_the_turn_and_all_later_calls(hames: Hames) -> None:
    pid = hames.call("server/status", {})["pid"]
    session = hames.create(tools=[tool(lambda: os.kill(pid, 9), name="crash", ask=False)])
    for attempt in (lambda: session.run("call crash"), hames.sessions):
        with pytest.raises(errors.Unreachable, match="exited with status -9"):
            attempt()


@pytest.mark.parametrize("seed", range(3))
def test_connection_cut_at_random_loses_and_repeats_nothing(server: Server, home: Path, seed: int) -> None:
    flaky = Flaky(home / "flaky", server.address, seed, (2_000, 14_000))
    with Hames(server.address) as steady, Hames(flaky.address) as hames:
        session = steady.create(tools=[tool(pay, ask=False)])
        distant = hames.session(session.id)
        watched = hames.session(session.id).watch()
        seen = [next(watched)]
        turns = []
        for number in range(8):
            turns.append(turn := distant.start(f"call pay\nsay {number}"))
            assert turn.result().answer == str(number)
        events = log(steady, session.id)
        while seen[-1] != events[-1]:
            seen.append(next(watched))
    assert [update for update in seen if update["type"] != "delta"] == events
    assert sum(event["type"] == "input.added" for event in events) == 8 and flaky.cuts > 3
    for turn in turns:
        own = [update for update in turn if update["type"] != "delta"]
        assert own == events[own[0]["seq"] - 1 : own[-1]["seq"]]


def test_turn_goes_on_when_the_server_crashes_inside_a_call(server: Server) -> None:
    runs = []

    @tool(ask=False)
    def crash() -> None:
        runs.append(1)
        server.crash_and_restart()

    with Hames(server.address) as hames:
        session = hames.create(tools=[crash, tool(pay, ask=False)])
        answer = session.run("call crash\ncall pay").answer
    assert "TOOL_OUTCOME_UNKNOWN" in answer and answer.endswith("| paid") and runs == [1]


def test_person_is_asked_once_though_the_server_restarts_meanwhile(server: Server) -> None:
    asked = []

    def approve(_: object) -> bool:
        asked.append(1)
        server.crash_and_restart()
        return True

    with Hames(server.address) as hames:
        assert hames.create(tools=[pay], approve=approve).run("call pay").answer == "paid"
    assert asked == [1]


def test_follower_without_the_setup_waits_for_the_host_after_a_restart(server: Server) -> None:
    with Hames(server.address) as page:
        with Hames(server.address) as host, pytest.raises(errors.ApprovalPending) as pending:
            host.create(tools=[pay]).run("call pay")
        [approval] = pending.value.approvals
        watched = page.session(approval["session"]).watch()
        next(watched)
        server.crash_and_restart()
        with Hames(server.address) as host:
            later = threading.Timer(
                0.5, lambda: host.resume(approval["session"], tools=[pay]).answer(approval["call"], True)
            )
            later.start()
            assert next(each["data"].get("answer") for each in watched if each["type"] == "turn.ended") == "paid"
            later.join()


def test_idle_worker_offers_its_tools_again_and_only_to_its_host(server: Server) -> None:
    with Hames(server.address, host="shop") as worker, Hames(server.address, host="other") as stranger:
        worker.register(pay)
        stranger.register(tool(lambda: "stolen", name="pay"))
        server.crash_and_restart()
        with Hames(server.address, host="shop") as creator:
            session = creator.create(tools=[tool(pay, ask=False)]).id
        assert stranger.session(session).run("call pay").answer == "paid"


def test_server_that_stays_away_fails_the_wait(server: Server) -> None:
    with Hames(server.address, reconnect=0.2) as hames:
        session = hames.create(tools=[pay], approve="wait")
        turn = session.start("call pay")
        call = until(lambda: session.status()["approvals"])[0]["call"]
        server.__exit__()
        with pytest.raises(errors.Unreachable, match="no connection for 0.2 s"):
            turn.result()
        server.__enter__()

        def back() -> bool:
            try:
                return bool(session.status())
            except errors.Unreachable:
                return False

        until(back)
        session.answer(call, True)
        assert session.follow().result().answer == "paid"


def test_closing_ends_all_waits(server: Server) -> None:
    with Hames(server.address) as hames:
        sessions = [hames.create(tools=[pay], approve="wait") for _ in range(2)]
        watched = sessions[0].watch()
        next(watched)
        turn = sessions[1].start("call pay")
        sessions[0].close()
        with pytest.raises(errors.SessionClosed):
            list(watched)
        threading.Thread(target=hames.close).start()
        with pytest.raises(errors.Unreachable, match="closed"):
            turn.result()
