"""The board's own data, in SQLite. It holds the rules that no model may bend."""

import contextlib
import json
import logging
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]
log = logging.getLogger("shipments")


class Refused(Exception):
    """A rule of the business forbids it. The message is for a person or a model."""


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._connection() as connection:
            connection.execute("PRAGMA journal_mode = WAL")
            if not connection.execute("SELECT 1 FROM sqlite_schema").fetchone():
                scripts = [Path(__file__).with_name(name) for name in ("schema.sql", "fictional-data.sql")]
                connection.executescript("BEGIN;" + "".join(script.read_text("utf-8") for script in scripts))

    def shipments(self) -> list[Row]:
        """The most delayed first. A rebooked one has its new carrier and date."""
        return self._rows("""
            SELECT shipments.id, customer, goods, weight_kg, origin, destination, promised, reference, price_eur,
                   coalesce(services.carrier, shipments.carrier) AS carrier, coalesce(arrives, expected) AS expected,
                   CAST(julianday(coalesce(arrives, expected)) - julianday(promised) AS INTEGER) AS days_late
            FROM shipments LEFT JOIN bookings ON bookings.shipment = shipments.id
                           LEFT JOIN services ON services.id = bookings.service
            ORDER BY max(0, julianday(shipments.expected) - julianday(promised)) DESC, promised""")

    def shipment(self, shipment: str) -> Row | None:
        return next((row for row in self.shipments() if row["id"] == shipment), None)

    def services(self, shipment: str) -> list[Row]:
        """Those with room for it."""
        query = """
            SELECT services.id, services.carrier, mode, arrives, price_eur,
                   CAST(julianday(arrives) - julianday(promised) AS INTEGER) AS days_late
            FROM services JOIN shipments ON shipments.id = shipment WHERE shipment = ? AND free_kg >= weight_kg"""
        return self._rows(query, shipment)

    def service(self, shipment: str, service: str) -> Row | None:
        return next((row for row in self.services(shipment) if row["id"] == service), None)

    def records(self, shipment: str, service: str | None = None) -> list[Row]:
        """Those about one of its services, or else about the shipment itself."""
        return self._rows("SELECT id, kind, text FROM records WHERE shipment = ? AND service IS ?", shipment, service)

    def booking(self, shipment: str) -> Row | None:
        # Under the write lock, so that the answer cannot miss a booking that is being written.
        with self._connection(write=True) as connection:
            found = connection.execute("SELECT * FROM bookings WHERE shipment = ?", [shipment]).fetchone()
            return dict(found) if found else None

    def book(self, shipment: str, service: str, key: str, cancelled: threading.Event) -> str:
        """Returns the reference. The same key gives the same answer again, and a shipment is booked only once."""
        log.info("booking %s on %s", shipment, service)
        with self._connection(write=True) as connection:
            if cancelled.is_set():
                raise Refused("the order was cancelled, and nothing was booked")
            earlier = connection.execute("SELECT reference FROM bookings WHERE shipment = ?", [shipment]).fetchone()
            number = connection.execute("SELECT 70001 + count(*) FROM orders").fetchone()[0]
            answer = (None, f"it is booked already, as {earlier[0]}") if earlier else (f"BK-{number}", None)
            connection.execute("INSERT OR IGNORE INTO orders VALUES (?, ?, ?, ?, ?)", [key, shipment, service, *answer])
            order = connection.execute("SELECT reference, refusal FROM orders WHERE key = ?", [key]).fetchone()
        if order["refusal"]:
            raise Refused(order["refusal"])
        return str(order["reference"])

    def tasks(self) -> list[Row]:
        """The newest first."""
        rows = self._rows("SELECT * FROM tasks ORDER BY number DESC")
        return [row | {"result": json.loads(row["result"] or "null")} for row in rows]

    def add_task(self, session: str, shipment: str, service: str | None) -> None:
        self._rows("INSERT INTO tasks (session, shipment, service) VALUES (?, ?, ?)", session, shipment, service)

    def end_task(self, session: str, outcome: str, result: object, tokens: int, cost_usd: float | None) -> None:
        query = "UPDATE tasks SET outcome = ?, result = ?, tokens = ?, cost_usd = ? WHERE session = ?"
        self._rows(query, outcome, json.dumps(result), tokens, cost_usd, session)

    def _rows(self, query: str, *values: object) -> list[Row]:
        with self._connection() as connection:
            return [dict(row) for row in connection.execute(query, values)]

    @contextlib.contextmanager
    def _connection(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """One for each use, as requests and tools run in threads of their own."""
        with contextlib.closing(sqlite3.connect(self._path, timeout=60)) as connection, connection:
            connection.row_factory = sqlite3.Row
            if write:
                connection.execute("BEGIN IMMEDIATE")
            yield connection
