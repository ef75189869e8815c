"""Runs sessions with counted side effects on three workers, while workers are killed and frozen and the database
crashes. Half of the sessions book their effects with a sandboxed command, and half with a host tool."""

import argparse
import contextlib
import json
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from services import Fleet, Process, Refused, repository, until
from stand_in import LEDGER, StandIn

T = TypeVar("T")
STEPS = 8
TIMEOUT = 6
SECONDS = 420
BOOK = {"name": "book", "parameters": {"type": "object"}}
# Without these, the database takes any writer's events, as a store without epochs would.
UNFENCE = """
CREATE OR REPLACE FUNCTION hames.may_append(log hames.sessions, epoch bigint, first bigint)
RETURNS boolean LANGUAGE sql IMMUTABLE AS 'SELECT true';
ALTER TABLE hames.events DROP CONSTRAINT events_pkey;
CREATE INDEX ON hames.events (session, seq);
"""
LOGS = """
SELECT json_build_array(id, array_agg(line ORDER BY seq))
FROM hames.sessions JOIN hames.events ON session = key GROUP BY id
"""


def again(act: Callable[[], T]) -> T:
    """A client that is refused during an outage asks again."""
    for _ in range(20):
        with contextlib.suppress(Refused):
            return act()
        time.sleep(1)
    return act()


class Drill:
    def __init__(self, fleet: Fleet, model: StandIn, count: int) -> None:
        self.fleet, self.model, self.count, self.began = (
            fleet,
            model,
            count,
            time.monotonic(),
        )
        self.url = repository(fleet.folder / "project.git", {"README": "A project.\n"})
        fleet.file.write_text(
            f"folder = 'work'\ntimeout = {TIMEOUT}\nlinger = 1\n[tenants.drill]\nconcurrency = 45\n"
            f"repositories = ['{self.url}']\nhosts = ['{LEDGER}']\n"
        )
        self.client = fleet.client(fleet.gateway(), "drill")
        self.workers = [self.worker() for _ in range(3)]
        self.pool = ThreadPoolExecutor(2 * count + 50)
        # Each event that a client was sent.
        self.acknowledged: set[tuple[str, int, str]] = set()
        self.ended: dict[str, str] = {}
        self.missed: list[str] = []
        threading.Thread(
            target=self.serve, args=[self.client.listen()], daemon=True
        ).start()
        self.client.call("tools/register", names=["book"])

    def worker(self) -> Process:
        return self.fleet.worker("--sessions", "45")

    def say(self, news: str) -> None:
        print(f"{time.monotonic() - self.began:5.0f} s  {news}", flush=True)

    def serve(self, messages: Iterator[dict[str, Any]]) -> None:
        for message in messages:
            params = message["params"]
            if message["method"] == "tool/call":
                booked = self.model.take_effect(params["arguments"]["effect"])
                self.pool.submit(self.answer, message["id"], booked)
            elif message["method"] == "session/event":
                event = params["event"]
                self.acknowledged.add((params["session"], event["seq"], event["hash"]))
                if event["type"] == "turn.ended":
                    self.ended[params["session"]] = event["data"]["outcome"]

    def answer(self, request: int, text: str) -> None:
        time.sleep(self.model.delay / 3)
        result = {"content": [{"type": "text", "text": text}]}
        self.client.call("request/answer", id=request, result=result)

    def create(self, number: int) -> tuple[str, str]:
        setup: dict[str, Any] = {
            "profile": "embedded",
            "tools": [BOOK],
            "headless": True,
        }
        config: dict[str, Any] = {"permissions": {"allow": ["tool(book)"]}}
        if number % 2:
            setup = {"profile": "coding", "headless": True}
            config = {
                "permissions": {"allow": [f"host({LEDGER})"]},
                "repository": self.url,
            }
        session = self.client.call("session/create", setup={**setup, "config": config})[
            "session"
        ]
        self.client.call("session/subscribe", session=session)
        return session, f"s-{number} {'shell' if number % 2 else 'book'} {STEPS}"

    def start(self, session: str, prompt: str) -> None:
        again(
            lambda: self.client.call(
                "turn/start", session=session, text=prompt, key="once"
            )
        )

    def at(self, share: float, what: str) -> None:
        """Waits until that share of the work is done. A fault that meets no work would prove nothing."""
        wanted = share * self.count * STEPS
        until(
            "progress",
            lambda: len(self.model.effects) >= wanted or len(self.ended) == self.count,
            SECONDS,
        )
        working = int(
            self.fleet.postgres.sql("SELECT count(*) FROM hames.sessions WHERE in_turn")
        )
        self.say(f"{what}, with {working} sessions at work")
        self.missed += [] if working else [what]

    def kill(self, share: float, index: int) -> None:
        self.at(share, f"kill -9 of worker {index + 1}")
        self.workers[index].stop()
        self.workers[index] = self.worker()

    def freeze(self, share: float, index: int) -> None:
        self.at(share, f"worker {index + 1} is frozen")
        sql, frozen = self.fleet.postgres.sql, self.workers[index].child
        frozen.send_signal(signal.SIGSTOP)
        time.sleep(TIMEOUT / 2)
        silent = f"SELECT id FROM hames.processes WHERE seen < now() - interval '{TIMEOUT / 2} s'"
        held = (
            sql(f"SELECT array_agg(key) FROM hames.sessions WHERE writer IN ({silent})")
            or "{}"
        )
        left = f"SELECT count(*) FROM hames.sessions WHERE key = ANY('{held}') AND writer IN ({silent})"
        time.sleep(TIMEOUT / 2)
        until("others to take its sessions", lambda: sql(left) == "0")
        time.sleep(2)
        self.at(share, f"worker {index + 1} wakes")
        frozen.send_signal(signal.SIGCONT)

    def crash(self, share: float) -> None:
        self.at(share, "the database crashes")
        self.fleet.postgres.stop("immediate")
        time.sleep(TIMEOUT + 2)
        self.fleet.postgres.start()
        self.say("the database is back")

    def run(self) -> dict[str, str]:
        with ThreadPoolExecutor(8) as creating:
            sessions = dict(creating.map(self.create, range(self.count)))
        self.say(f"{len(sessions)} sessions are made, and each is submitted twice")
        for session, prompt in sessions.items():
            for _ in range(2):
                self.pool.submit(self.start, session, prompt)
        self.freeze(0.05, 1)
        self.kill(0.45, 0)
        self.crash(0.6)
        self.kill(0.75, 2)
        with contextlib.suppress(TimeoutError):
            until("the end", lambda: len(self.ended) == self.count, SECONDS / 3)
        self.say("done")
        return sessions

    def tally(self, sessions: dict[str, str]) -> list[tuple[str, int, bool]]:
        """Each count, and whether it is as it must be. The logs are read from the database itself."""
        rows = map(json.loads, self.fleet.postgres.sql(LOGS).split("\n"))
        logs = {
            session: [json.loads(line) for line in lines] for session, lines in rows
        }
        stored = {
            (id, event["seq"], event["hash"])
            for id, log in logs.items()
            for event in log
        }
        started, booked, unknown, turns, unkept, broken = (
            set[str](),
            set[str](),
            0,
            0,
            0,
            0,
        )
        for session, prompt in sessions.items():
            calls, own = dict[int, str](), set[str]()
            for event in logs[session]:
                kind, data = event["type"], event.get("data", {})
                turns += kind == "turn.started"
                if kind == "request.finished":
                    for call in data["reply"].get("calls", []):
                        calls[call["id"]] = call["arguments"].split(
                            f"{prompt.split()[0]}."
                        )[1][0]
                elif kind == "tool.started":
                    started.add(f"{prompt.split()[0]}.{calls.get(data['call'])}")
                elif kind == "tool.finished":
                    unknown += data["status"] == "outcome_unknown"
                    words = data["content"][0]["text"].split()
                    own |= {words[1]} if words[0] == "booked" else set()
            booked |= own
            if "shell" in prompt:
                patch = self.client.call("session/diff", session=session).split()
                unkept += sum(f"+{effect}" not in patch for effect in own)
            broken += self.is_broken(session, logs[session])
        effects = self.model.effects
        done = list(self.ended.values()).count("done")
        twice = sum(count > 1 for count in effects.values())
        lost = len(self.acknowledged - stored) + len(self.model.shown - booked)
        refused = sum(
            each.said().count("as a stale writer") for each in self.fleet.processes
        )
        unaccounted = self.count * STEPS - len(booked) - unknown
        zeros = {
            "faults that met no work": len(self.missed),
            "steps neither booked nor of unknown outcome": abs(unaccounted),
            "booked steps without an effect": len(booked - set(effects)),
            "booked steps missing from their workspace": unkept,
            "effects without a logged start": len(set(effects) - started),
            "logs that are forked or do not verify": broken,
            "acknowledged events lost": lost,
            "effects that happened twice": twice,
        }
        return [
            ("sessions finished", done, done == self.count),
            ("turns started", turns, turns == self.count),
            ("effects", len(effects), True),
            ("calls of unknown outcome", unknown, True),
            ("events acknowledged", len(self.acknowledged), True),
            *((name, count, count == 0) for name, count in zeros.items()),
            ("stale writers refused", refused, refused > 0),
        ]

    def is_broken(self, session: str, log: list[dict[str, Any]]) -> bool:
        if [event["seq"] for event in log] != list(range(1, len(log) + 1)):
            return True
        return bool(
            self.client.call("session/audit", session=session)["integrity"] == "broken"
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/fleet-drill", description=__doc__)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument(
        "--unfenced",
        action="store_true",
        help="switch off the fence in the drill's own database, to see the drill fail",
    )
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder, model = Path(tempfile.mkdtemp(prefix="hames-drill-")), StandIn(delay=1)
    print(f"The logs are in {folder}, which is removed if all is well.", flush=True)
    with Fleet(folder, model.variables()) as fleet:
        drill = Drill(fleet, model, args.sessions)
        if args.unfenced:
            fleet.postgres.sql(UNFENCE)
        counts = drill.tally(drill.run())
    print()
    for name, count, is_right in counts:
        print(f"{count:7}  {name}{'' if is_right else '  <- FAILED'}")
    if all(is_right for *_, is_right in counts):
        shutil.rmtree(folder, ignore_errors=True)
        return 0
    return 1


if __name__ == "__main__":
    sys.exit(main())
