"""Sessions, tools and turns, through a server that the SDK starts."""

import asyncio
import base64
import datetime
import json
import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import pydantic
import pytest
from servers import until

from hames import AsyncHames, Call, Hames, Image, errors, tool
from hames.protocol import Approval, Delta, Event, Verdict

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def pay(cents: int) -> str:
    return f"paid {cents}"


PAY = 'call pay {"cents": 5}'


def statuses(updates: Iterable[Event | Delta]) -> list[str]:
    return [update["data"]["status"] for update in updates if update["type"] == "tool.finished"]


class Gate:
    """A tool that runs until it is let go or cancelled."""

    def __init__(self) -> None:
        self.entered, self.go = threading.Event(), threading.Event()
        self.tool = tool(self.hold, read_only=True)

    def hold(self, call: Call) -> str:
        self.entered.set()
        until(lambda: self.go.is_set() or call.cancelled.is_set())
        return "let go" if self.go.is_set() else "saw the cancel"


class Stay(pydantic.BaseModel):
    start: datetime.date
    nights: int = 1


def test_typed_function_gets_checked_arguments_and_its_call(hames: Hames) -> None:
    calls = []

    @tool(ask=False)
    def book(stay: Stay, schema: Annotated[str, pydantic.Field(description="Any")], call: Call, _n: int = 2) -> Stay:
        """Books a room."""
        calls.append((stay, schema, _n, call))
        return stay

    session = hames.create(tools=[book], labels={"user": "ada"})
    order = 'call book {"stay": {"start": "2030-01-02"}, "schema": "é\u2028"}'
    assert session.run(order).answer == '{"start":"2030-01-02","nights":1}'
    assert "stay.start" in session.run(order.replace("2030", "soon")).answer.replace("/", ".")
    session.run(order)
    (*arguments, first), (*_, second) = calls
    assert arguments == [Stay(start=datetime.date(2030, 1, 2)), "é\u2028", 2]
    assert (first.session, first.labels) == (session.id, {"user": "ada"}) and first.key != second.key
    [listed] = [each["function"] for each in json.loads(session.run("show").answer)["tools"]]
    assert (listed["description"], listed["parameters"]["required"]) == ("Books a room.", ["stay", "schema"])
    assert listed["parameters"]["properties"]["schema"] == {"description": "Any", "type": "string"}


@pytest.mark.parametrize(
    ("kind", "status", "told"),
    [
        ("raises", "error", "ZeroDivisionError"),
        ("exits", "error", "SystemExit"),
        ("nothing", "ok", "Done."),
        ("object", "ok", "object object"),
        ("surrogate", "ok", "a?b"),
        ("huge", "ok", "larger than 32 MB"),
        ("picture", "ok", "caption"),
    ],
)
def test_whatever_a_tool_does_the_model_is_told(hames: Hames, kind: str, status: str, told: str) -> None:
    @tool(ask=False)
    def odd() -> object:
        if kind == "exits":
            raise SystemExit
        values = {"nothing": None, "object": object(), "surrogate": "a\ud800b", "huge": "x" * (33 << 20)}
        return {**values, "picture": ["caption", Image("dot.png", PNG)]}[kind] if kind != "raises" else 1 / 0

    turn = hames.create(tools=[odd]).start("call odd")
    assert statuses(turn) == [status] and told in turn.result().answer


def test_each_session_has_its_own_prompt_model_and_key_and_no_shell(hames: Hames) -> None:
    sessions = {
        name: hames.create(model=name, base_url=os.environ["HAMES_BASE_URL"], api_key=f"key-of-{name}", system=name)
        for name in ("one", "two")
    }
    for name, session in sessions.items():
        request = json.loads(session.run("show").answer)
        seen = (request["model"], request["key"][::-1], request["messages"][0]["content"], request.get("tools"))
        assert seen == (name, f"Bearer key-of-{name}", name, None)


def test_fragments_and_pictures_reach_the_model(hames: Hames) -> None:
    session = hames.create(fragments={"page": "the-cart"})
    answer = session.run(["show", Image("dot.png", PNG)]).answer
    assert "the-cart" in answer and "data:image/png;base64" in answer
    session.set_fragments({"page": "the-checkout"})
    assert "the-checkout" in session.run("show").answer


def test_tools_of_one_name_stay_with_their_sessions(hames: Hames) -> None:
    def whoami(user: str) -> Any:
        return tool(lambda: user, name="whoami", read_only=True)

    sessions = [hames.create(tools=[whoami(user)]) for user in ("ada", "bob")]
    assert [session.run("call whoami").answer for session in sessions] == ["ada", "bob"]


def test_stream_has_deltas_and_the_turns_events_in_order(hames: Hames) -> None:
    session = hames.create()
    session.run("say earlier")
    updates = list(session.start("say hello there"))
    assert "".join(update["text"] for update in updates if update["type"] == "delta") == "hello there"
    events = [update for update in updates if update["type"] != "delta"]
    assert (events[0]["type"], events[-1]["type"]) == ("turn.started", "turn.ended")
    assert events == hames.call("session/events", {"session": session.id, "after": events[0]["seq"] - 1})[: len(events)]


def test_output_is_parsed_and_its_own_checks_apply(hames: Hames) -> None:
    session = hames.create()
    assert session.run('say [{"start": "2030-01-02"}]', list[Stay]).output == [Stay(start=datetime.date(2030, 1, 2))]
    for answer in ("no JSON", '{"start": "2030-02-31"}'):
        with pytest.raises(errors.TurnFailed) as failure:
            session.run(f"say {answer}", Stay)
        assert failure.value.ended["outcome"] == "failed"


def test_repeated_key_gives_the_same_turn_also_after_a_restart() -> None:
    with Hames() as hames:
        session = hames.create(tools=[tool(pay, ask=False)])
        first = session.run(PAY, key="click")
        session.run("say later")
        assert session.run(PAY, key="click") == first
    with Hames() as hames:
        turn = hames.resume(session.id, tools=[pay]).start(PAY, key="click")
        assert (turn.result(), statuses(turn)) == (first, ["ok"])
        assert hames.cost()["total"]["calls"] == 1


def test_steer_enters_at_the_next_step_and_queue_at_the_end(hames: Hames) -> None:
    gate = Gate()
    session = hames.create(tools=[gate.tool])
    turn = session.start("call hold")
    assert gate.entered.wait(60)
    with pytest.raises(errors.Busy):
        session.start("say too soon")
    assert session.queue("say queued").number == session.steer("say steered").number == turn.number
    gate.go.set()
    replies = [update["data"]["reply"].get("text") for update in turn if update["type"] == "request.finished"]
    assert replies == [None, "steered", "queued"]
    assert session.steer("say idle").result().answer == "idle"


def test_interrupt_reaches_a_plain_tool(hames: Hames) -> None:
    gate = Gate()
    session = hames.create(tools=[gate.tool])
    turn = session.start("call hold")
    assert gate.entered.wait(60)
    session.interrupt()
    assert "saw the cancel" in json.dumps(list(turn))
    with pytest.raises(errors.TurnFailed) as failure:
        turn.result()
    assert failure.value.ended["outcome"] == "interrupted"


def test_interrupt_cancels_an_async_tool_and_others_go_on() -> None:
    async def main() -> None:
        entered, stopped = asyncio.Event(), asyncio.Event()

        @tool(ask=False)
        async def hang() -> None:
            entered.set()
            try:
                await asyncio.Event().wait()
            finally:
                stopped.set()

        async def approve(_: Approval) -> bool:
            return True

        async with AsyncHames() as hames:
            session = await hames.create(tools=[hang])
            turn = await session.start("call hang")
            await entered.wait()
            others = await asyncio.gather(*(hames.create(tools=[pay], approve=approve) for _ in range(20)))
            results = await asyncio.gather(*(each.run(f'call pay {{"cents": {n}}}') for n, each in enumerate(others)))
            assert [result.answer for result in results] == [f"paid {n}" for n in range(20)]
            await session.interrupt()
            assert "part of its effect" in json.dumps([update async for update in turn]) and stopped.is_set()

    asyncio.run(main())


def test_unanswered_approval_raises_and_the_turn_can_go_on(hames: Hames) -> None:
    session = hames.create(tools=[pay])
    turn = session.start(PAY)
    for wait in (turn.result, lambda: list(turn), lambda: hames.session(session.id).follow().result()):
        with pytest.raises(errors.ApprovalPending, match="session.answer") as pending:
            wait()
    session.answer(pending.value.approvals[0]["call"], True)
    assert turn.result().answer == "paid 5"


def test_reader_of_a_stream_may_answer_in_its_loop(hames: Hames) -> None:
    session = hames.create(tools=[pay])
    turn = session.start(f"{PAY}\n{PAY}")
    for update in turn:
        if update["type"] == "approval.requested":
            session.answer(update["data"]["call"], True, lasting="session")
    assert turn.result().answer == "paid 5 | paid 5"


def test_callback_allows_denies_or_fails(hames: Hames) -> None:
    def approve(approval: Approval) -> Verdict | bool:
        return True if 10 / approval["arguments"]["cents"] > 1 else {"allow": False, "reason": "too dear"}

    session = hames.create(tools=[pay], approve=approve)
    turn = session.start(f'{PAY}\ncall pay {{"cents": 50}}')
    assert statuses(turn) == ["ok", "denied"] and "too dear" in turn.result().answer
    with pytest.raises(errors.ApprovalPending) as pending:
        session.run('call pay {"cents": 0}')
    assert isinstance(pending.value.__cause__, ZeroDivisionError)


def test_labels_filter_lists_costs_and_deletion(hames: Hames) -> None:
    prices = {"models": {"scripted": {"prices": {"input": 1000, "output": 0}}}}
    ada, bob = (hames.create(labels={"user": user}, config=prices) for user in ("ada", "bob"))
    assert [session.run("say hi").cost_usd for session in (ada, ada, bob)] == [0.1] * 3
    assert [each["session"] for each in hames.sessions({"user": "ada"})] == [ada.id]
    rows = hames.cost(by={"label": "user"})["rows"]
    assert [(row["name"], row["cost_usd"]) for row in rows] == [("ada", 0.2), ("bob", 0.1)]
    with pytest.raises(errors.Invalid):
        hames.delete({})
    assert hames.delete({"user": "ada"}) == [ada.id]
    assert [each["session"] for each in hames.sessions()] == [bob.id]
    with pytest.raises(errors.NotFound):
        ada.run("say hi")
    with pytest.raises(errors.TurnFailed) as failure:
        hames.create(config=prices, budget_usd=0.0001).run("say hi")
    assert failure.value.ended["outcome"] == "limit"


def test_failed_turn_raises_from_a_stream_too(hames: Hames) -> None:
    with pytest.raises(errors.TurnFailed, match="401"):
        list(hames.create().start("fail"))


def test_bad_input_is_refused_and_the_client_goes_on(hames: Hames) -> None:
    session = hames.create()
    loose: Any = hames
    nested = json.loads("[" * 200 + "]" * 200)
    for attempt, words in (
        (lambda: loose.create(modle="x"), "no option `modle`"),
        (lambda: hames.create(config={"no_such_key": 1}), "no_such_key"),
        (lambda: hames.create(config={"model": nested}), "nested"),
        (lambda: hames.create(tools=[pay, pay]), "two tools"),
        (lambda: hames.create(tools=[lambda city: city]), "with a type"),
        (lambda: hames.create(tools=[tool(pay, name="no spaces")]), "no spaces"),
        (lambda: session.run("x" * (33 << 20)), "32 MB"),
        (lambda: session.run("\ud800"), "JSON"),
        (lambda: Hames(token="x"), "no option `token`"),
    ):
        with pytest.raises(errors.Invalid, match=words):
            attempt()
    with pytest.raises(errors.Incompatible):
        loose.call("no/such", {})
    assert session.run("say fine").answer == "fine"


def test_plain_tool_may_use_the_blocking_client_and_an_async_one_is_stopped(hames: Hames) -> None:
    def plain() -> str:
        return hames.create().run("say inner").answer

    async def blocking() -> str:
        return plain()

    session = hames.create(tools=[tool(plain, read_only=True), tool(blocking, read_only=True)])
    assert session.run("call plain\ncall blocking").answer.startswith("inner | Invalid: an async tool")


def test_coding_profile_is_one_argument_away(hames: Hames, home: Path) -> None:
    (home / "project").mkdir()
    (home / "project/a.txt").write_text("the-file")
    session = hames.create(profile="coding", folder=home / "project", config={"mode": "full"})
    assert "the-file" in session.run('call read {"path": "a.txt"}', verify="test -f a.txt").answer
