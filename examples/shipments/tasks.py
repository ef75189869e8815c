"""Keeps track of each click's task, so that it outlives the page, the hames server and this process."""

import logging
import threading
import time
from typing import Any

from hames import Session, Turn, errors

from agent import Agent, Comparison
from database import Database, Refused

log = logging.getLogger("shipments")


class Tasks:
    def __init__(self, agent: Agent, database: Database) -> None:
        self._agent, self._database = agent, database
        self._starting = threading.Lock()

    def begin(self, shipment: str, service: str | None) -> Session:
        """Starts a task. If the same one is open already, as from another tab, it is joined."""
        with self._starting:
            for task in self._database.tasks():
                if task["shipment"] == shipment and not task["outcome"]:
                    if task["service"] != service:
                        raise Refused(f"Another task is open for {shipment}. Finish or cancel it first.")
                    return self._agent.open(shipment, service, task["session"])
            if booking := self._database.booking(shipment):
                raise Refused(f"{shipment} is rebooked already, as {booking['reference']}.")
            session = self._agent.open(shipment, service)
            # Noted before it starts, so that no crash leaves a task that the board does not know.
            self._database.add_task(session.id, shipment, service)
            self._run(session.id, shipment, service)
            return session

    def find(self, session: str, shipment: str, service: str | None) -> Session | None:
        """Only a session that this very button started."""
        with self._starting:
            known = [(task["session"], task["shipment"], task["service"]) for task in self._database.tasks()]
        return self._agent.open(shipment, service, session) if (session, shipment, service) in known else None

    def take_up_open_ones(self) -> None:
        for task in self._database.tasks():
            if not task["outcome"]:
                self._run(task["session"], task["shipment"], task["service"])

    def _run(self, session: str, shipment: str, service: str | None) -> None:
        """Returns once the turn has started, as a page can only follow it from then on."""
        started = threading.Event()

        def run() -> None:
            while True:
                try:
                    turn = self._agent.start(self._agent.open(shipment, service, session), shipment, service)
                    started.set()
                    return self._settle(session, shipment, turn)
                except (errors.Unreachable, errors.ConnectionLost, errors.SessionClosed, errors.Busy) as error:
                    log.warning("the task for %s waits for hames: %s", shipment, error)
                except (errors.HamesError, Refused) as error:
                    log.error("the task for %s cannot go on: %s", shipment, error)
                    return self._database.end_task(session, "failed", None, 0, None)
                finally:
                    started.set()
                time.sleep(1)

        threading.Thread(target=run, daemon=True).start()
        started.wait()

    def _settle(self, session: str, shipment: str, turn: Turn[Any]) -> None:
        try:
            done = turn.result()
        except errors.TurnFailed as failure:
            log.warning("the task for %s ended early: %s", shipment, failure)
            outcome, result, usage = failure.ended["outcome"], None, failure.ended["usage"]
            cost = None if failure.ended["spend"].get("unpriced") else failure.ended["spend"]["nanos"] / 1e9
        else:
            outcome, usage, cost = "done", done.usage, done.cost_usd
            is_comparison = isinstance(done.output, Comparison)
            result = self._agent.checked(shipment, done.output) if is_comparison else {"report": done.answer}
        tokens = usage["input"] + usage["cache_read"] + usage["cache_write"] + usage["output"]
        self._database.end_task(session, outcome, result, tokens, cost)
