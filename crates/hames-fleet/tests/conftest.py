"""One PostgreSQL and one Temporal for all tests. Each test has a queue, tenants, a gateway and workers of its own."""

import itertools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import model
import pytest
from services import Client, Fleet, Process, repository, until

NUMBERS = itertools.count(1)


class World:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet, self.sql = fleet, fleet.postgres.sql
        self.tenant, self.rival = f"own{(number := next(NUMBERS))}", f"rival{number}"
        self.repositories = fleet.folder / f"git{number}"

    def start(self, settings: str = "", own: str = "", *flags: str) -> Client:
        """Starts a gateway. `own` goes into the table of the first of its two tenants."""
        self.fleet.file.write_text(
            f"folder = 'work'\nqueue = '{self.tenant}'\ntimeout = 4\nlinger = 0\n{settings}\n"
            f"[tenants.{self.rival}]\n"
            f"[tenants.{self.tenant}]\nrepositories = ['{self.repositories.as_uri()}/*']\n{own}"
        )
        self.url = self.fleet.gateway(*flags)
        self.client = self.fleet.client(self.url, self.tenant)
        return self.client

    def worker(self, *flags: str) -> Process:
        return self.fleet.worker(*flags)

    def repository(self, name: str = "project") -> str:
        return repository(
            self.repositories / name, {"README": "first\n", ".gitignore": "build/\n"}
        )

    def create(self, client: Client | None = None, **setup: object) -> str:
        return str(
            (client or self.client).call("session/create", setup=setup)["session"]
        )

    def run(self, session: str, *script: str) -> dict[str, Any]:
        started = self.client.call(
            "turn/start", session=session, text="\n".join(script), wait=True
        )
        return dict(started["ended"])

    def logged(self, session: str, kind: str) -> list[dict[str, Any]]:
        return [
            event["data"]
            for event in self.client.events(session)
            if event["type"] == kind
        ]

    def until_at_rest(self) -> None:
        held = (
            f"SELECT count(writer) FROM hames.sessions WHERE tenant = '{self.tenant}'"
        )
        until("the workers to let go", lambda: self.sql(held) == "0")

    def until_printed(self, session: str, words: str) -> None:
        until(words, lambda: words in json.dumps(self.logged(session, "tool.output")))


def call(tool: str, **arguments: object) -> str:
    return f"call {tool} {json.dumps(arguments)}"


def shell(command: str) -> str:
    return call("shell", command=command)


@pytest.fixture(scope="session")
def fleet() -> Iterator[Fleet]:
    variables = {"HAMES_MODEL": "scripted", "HAMES_BASE_URL": model.serve()}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        Fleet(Path(folder), variables) as fleet,
    ):
        yield fleet


@pytest.fixture
def world(fleet: Fleet) -> Iterator[World]:
    first = len(fleet.processes)
    yield World(fleet)
    for process in fleet.processes[first:]:
        if process is not fleet.temporal:
            process.stop()
            print(process.log.name, process.said())
