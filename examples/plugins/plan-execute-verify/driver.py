"""A loop that plans, executes the plan, and sends failed checks back to the model."""

from hames_plugin import Error, Overflow, Plugin, Turn

PLAN = "Write a short plan for the task above, as numbered steps. Call no tools."
plugin = Plugin()


@plugin.driver(settings={"rounds": 3})
def loop(turn: Turn) -> str:
    overflowed = False
    # After a crash hames enters here again, so the log alone says what comes next.
    while True:
        turn.run_calls()
        turn.take_steers()
        state = turn.state()
        number = str(state["number"])
        rounds = state["values"].get("rounds", {}).get(number)  # None before the plan
        if state["reply_owed"]:
            if overflowed or state["is_full"]:
                turn.compact()
            try:
                if rounds is None:
                    plan = turn.aside("plan", PLAN, conversation=True)["text"]
                    turn.add_note("plan", f"Follow this plan:\n{plan}")
                    turn.set_value("rounds", {number: 0})
                else:
                    turn.sample()
                overflowed = False
            except Overflow:
                if overflowed:
                    raise
                overflowed = True
        elif not (turn.take_follow_up() or turn.await_background()):
            if not (failure := turn.verify()):
                return str(state["answer"])
            failed = f"the check `{failure['command']}` does not pass"
            if (rounds := (rounds or 0) + 1) > turn.settings["rounds"]:
                raise Error(failed)
            turn.set_value("rounds", {number: rounds})
            output = "\n".join(piece.get("text", "") for piece in failure["content"])
            turn.add_note("verify", f"Go on, as {failed}:\n{output}")


plugin.serve()
