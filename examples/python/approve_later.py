"""A refund waits for a person, who answers after both the host and the server have restarted."""

from hames import Call, Hames, tool
from hames.errors import ApprovalPending


@tool
def refund(order: int, call: Call) -> str:
    """Pays an order's price back."""
    # Pass call.key to the payment service as its idempotency key.
    return f"refunded order {order} to {call.labels['customer']}"


with Hames() as hames:
    session = hames.create(tools=[refund], labels={"customer": "ada"})
    try:
        raise SystemExit(session.run("Please refund order 17.", key="click-1").answer)
    except ApprovalPending as pending:
        approval = pending.approvals[0]
        print("waiting:", approval["tool"], approval["arguments"])

with Hames() as hames:
    session = hames.resume(approval["session"], tools=[refund])
    session.answer(approval["call"], allow=True)
    print(session.follow().result().answer)
    print("requests:", hames.cost({"customer": "ada"})["total"]["requests"])
    hames.delete(session.id)
