"""One process of a shop's backend. Each line of its input is a request from a user, answered by one of output."""

import json
import os
import sys
import threading
from pathlib import Path

from hames import Call, Hames, tool
from hames.errors import ApprovalPending


@tool
def charge_card(cents: int, call: Call) -> str:
    """Charges the customer's card. It does not deduplicate, so a second run would show."""
    with Path("charges").open("a") as charges:
        charges.write(json.dumps({"cents": cents, "key": call.key, "pid": os.getpid(), **call.labels}) + "\n")
    if Path("bank-is-slow").exists():
        threading.Event().wait()
    return f"charged {cents}"


with Hames(sys.argv[1], host="shop") as hames:
    hames.register(charge_card)
    print("null", flush=True)
    for line in sys.stdin:
        answer: object = None
        match json.loads(line):
            case ["click", prompt]:
                try:
                    hames.create(tools=[charge_card], labels={"customer": "ada"}).run(prompt, key="click-1")
                except ApprovalPending as pending:
                    answer = pending.approvals[0]
            case ["approve", session, call]:
                hames.resume(session, tools=[charge_card]).answer(call, True)
            case ["result", session]:
                answer = hames.resume(session, tools=[charge_card]).follow().result().answer
        print(json.dumps(answer), flush=True)
