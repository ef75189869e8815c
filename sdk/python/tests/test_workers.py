"""A host of two worker processes, which die at the worst moments."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from servers import Server, until

CLICK = 'call charge_card {"cents": 500}'


class Worker:
    def __init__(self, address: str) -> None:
        command = [sys.executable, str(Path(__file__).with_name("worker.py")), address]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.read()

    def read(self) -> Any:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline())

    def ask(self, *request: object) -> Any:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return self.read()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


Host = Callable[[], list[Worker]]


@pytest.fixture
def host(server: Server) -> Iterator[Host]:
    workers: list[Worker] = []

    def start() -> list[Worker]:
        workers.extend(Worker(server.address) for _ in range(2))
        return workers[-2:]

    yield start
    for worker in workers:
        worker.kill()


def charges() -> list[Any]:
    text = Path("charges").read_text() if Path("charges").exists() else ""
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("server_too", [False, True])
def test_restart_between_click_and_approval_finishes_the_turn(host: Host, server: Server, server_too: bool) -> None:
    workers = host()
    approval = workers[0].ask("click", CLICK)
    assert (approval["tool"], approval["arguments"], charges()) == ("charge_card", {"cents": 500}, [])
    for worker in workers:
        worker.kill()
    if server_too:
        server.crash_and_restart()

    first, second = host()
    second.ask("approve", approval["session"], approval["call"])
    assert first.ask("result", approval["session"]) == "charged 500"
    assert [(charge["cents"], charge["customer"]) for charge in charges()] == [(500, "ada")]


def test_worker_killed_inside_its_tool_gives_outcome_unknown_and_one_charge(host: Host) -> None:
    Path("bank-is-slow").touch()
    workers = {worker.process.pid: worker for worker in host()}
    first, second = workers.values()
    approval = first.ask("click", CLICK)
    second.ask("approve", approval["session"], approval["call"])
    [charge] = until(charges)
    workers.pop(charge["pid"]).kill()

    # The scripted model answers with what it was told.
    [survivor] = workers.values()
    assert "TOOL_OUTCOME_UNKNOWN" in survivor.ask("result", approval["session"])
    assert charges() == [charge]
