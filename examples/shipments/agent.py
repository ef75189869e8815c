"""The board's agent: its tools, its two tasks, and the check of what it cites."""

from typing import Any

from hames import Call, Hames, Session, Turn, tool
from pydantic import BaseModel, Field

from database import Database, Refused, Row

SYSTEM = "You help a freight operations team. Take every fact from your tools, and never make up an id. Be brief."
COMPARE = """Shipment {shipment} is late. Call read_shipment and list_services, then rank up to three services that \
recover it, best first. Weigh the price against the cost of the delay. For each, cite the records that you relied on."""
REBOOK = """Book shipment {shipment} on service {id} for {price_eur} EUR with book_service. If the outcome of that is \
unknown, call check_booking, and book again only if there is no booking. If it is denied, stop. Report in one sentence."""


class Option(BaseModel):
    service: str = Field(description="The id of a service")
    reason: str = Field(description="One sentence")
    evidence: list[str] = Field(min_length=1, description="The ids of records")


class Comparison(BaseModel):
    options: list[Option] = Field(max_length=3)


class Agent:
    def __init__(self, hames: Hames, database: Database, config: dict[str, Any]) -> None:
        # A tool takes its shipment from the session's labels, which the model cannot change.
        @tool(read_only=True)
        def read_shipment(call: Call) -> Row:
            """The shipment, with the records of its tracking and its contract."""
            shipment = call.labels["shipment"]
            return {"shipment": database.shipment(shipment), "records": database.records(shipment)}

        @tool(read_only=True)
        def list_services(call: Call) -> list[Row]:
            """The services that have room for the shipment, each with its records."""
            shipment = call.labels["shipment"]
            return [row | {"records": database.records(shipment, row["id"])} for row in database.services(shipment)]

        @tool(read_only=True)
        def check_booking(call: Call) -> Row:
            """Whether the shipment has been rebooked."""
            return {"booking": database.booking(call.labels["shipment"])}

        @tool  # Not read-only: a person approves these arguments first, and hames never sends the call twice.
        def book_service(shipment: str, service: str, price_in_euros: int, call: Call) -> Row:
            """Books the shipment on a service, and commits to its price."""
            is_clicked = (shipment, service) == (call.labels["shipment"], call.labels["service"])
            if not is_clicked or price_in_euros != (database.service(shipment, service) or {}).get("price_eur"):
                raise Refused("nothing was booked: use the shipment, service and price that you were given")
            return {"reference": database.book(shipment, service, call.key, call.cancelled)}

        hames.register(read_shipment, list_services, check_booking, book_service)
        self._hames, self._database, self._config = hames, database, config
        self._compare_tools, self._rebook_tools = [read_shipment, list_services], [check_booking, book_service]

    def open(self, shipment: str, service: str | None, session: str | None = None) -> Session:
        """A task's session: to book that service, or else to compare. As each click has one, its caps are per click."""
        tools = self._rebook_tools if service else self._compare_tools
        labels = {"app": "shipments", "shipment": shipment, "service": service or ""}
        options: dict[str, Any] = {"system": SYSTEM, "tools": tools, "config": self._config, "approve": "wait"}
        return self._hames.resume(session, **options) if session else self._hames.create(labels=labels, **options)

    def start(self, session: Session, shipment: str, service: str | None) -> Turn[Any]:
        """Starts the task. Thanks to the key, a second call, as after a crash, goes on with the same turn."""
        if not service:
            return session.start(COMPARE.format(shipment=shipment), Comparison, key="task")
        if not (chosen := self._database.service(shipment, service)):
            raise Refused(f"{service} is no longer on offer")
        return session.start(REBOOK.format(shipment=shipment, **chosen), key="task")

    def checked(self, shipment: str, comparison: Comparison) -> Row:
        """Keeps the options whose service and evidence exist. Prices, dates and quotations come from the database."""
        kept: dict[str, Row] = {}
        for option in comparison.options:
            service = self._database.service(shipment, option.service)
            citable = self._database.records(shipment) + self._database.records(shipment, option.service)
            evidence = [record for record in citable if record["id"] in option.evidence]
            if service and len(evidence) == len(set(option.evidence)):
                kept.setdefault(option.service, service | {"reason": option.reason, "evidence": evidence})
        return {"options": list(kept.values()), "dropped": len(comparison.options) - len(kept)}
