"""Runs sessions against an instant scripted model on two workers, and prints what each step has cost each service."""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from services import Client, Fleet, until
from stand_in import StandIn

LOAD = """SELECT (SELECT sum(xact_commit) FROM pg_stat_database), pg_current_wal_lsn() - '0/0', pg_database_size('postgres')"""
# PostgreSQL's processes report their counts only this often.
SETTLE = 11


def family(pid: int) -> Iterator[Path]:
    yield (own := Path(f"/proc/{pid}"))
    for file in own.glob("task/*/children"):
        with suppress(OSError):
            for child in file.read_text().split():
                yield from family(int(child))


def cpu_ms(*pids: int) -> float:
    """Of these processes and all that they have started, living or ended."""
    ticks = 0
    for process in (process for pid in pids for process in family(pid)):
        with suppress(OSError):
            ticks += sum(
                map(int, (process / "stat").read_text().rsplit(")")[-1].split()[11:15])
            )
    return 1000 * ticks / os.sysconf("SC_CLK_TCK")


def pss_mb(*pids: int) -> float:
    kilobytes = 0
    for process in (process for pid in pids for process in family(pid)):
        with suppress(OSError, IndexError):
            kilobytes += int(
                (process / "smaps_rollup").read_text().split("Pss:")[1].split()[0]
            )
    return kilobytes / 1024


class Bench:
    def __init__(self, fleet: Fleet, model: StandIn, count: int) -> None:
        self.fleet, self.model, self.count = fleet, model, count
        fleet.file.write_text(
            f"folder = 'work'\n[tenants.bench]\nconcurrency = {count}\n"
        )
        self.client: Client = fleet.client(fleet.gateway(), "bench")
        self.pids = {
            "gateway": [fleet.processes[-1].child.pid],
            "workers": [
                fleet.worker("--sessions", str(count)).child.pid for _ in range(2)
            ],
            "PostgreSQL": [
                int(
                    (fleet.postgres.folder / "data/postmaster.pid")
                    .read_text()
                    .split()[0]
                )
            ],
            "Temporal": [fleet.temporal.child.pid],
        }

    def create(self) -> list[str]:
        setup = {"headless": True}
        with ThreadPoolExecutor(8) as pool:
            opened = pool.map(
                lambda _: self.client.call("session/create", setup=setup),
                range(self.count),
            )
            return [each["session"] for each in opened]

    def reading(self) -> dict[str, float]:
        """Once all sessions have left their workers."""
        until(
            "rest",
            lambda: (
                self.fleet.postgres.sql("SELECT count(writer) FROM hames.sessions")
                == "0"
            ),
        )
        time.sleep(SETTLE)
        commits, wal, size = map(float, self.fleet.postgres.sql(LOAD).split("|"))
        times = {
            f"{name}, ms of CPU": cpu_ms(*pids) for name, pids in self.pids.items()
        }
        return {
            **times,
            "transactions": commits,
            "KB of WAL": wal / 1024,
            "KB stored": size / 1024,
        }

    def turn(self, session: str, script: str) -> None:
        ended = self.client.call(
            "turn/start", session=session, text=f"s-0 {script}", wait=True
        )["ended"]
        if ended["outcome"] != "done":
            raise RuntimeError(f"a turn failed: {ended}")

    def measure(self, title: str, tool: str, calls: int) -> None:
        sessions = self.create()
        before, began = self.reading(), time.monotonic()
        with ThreadPoolExecutor(self.count) as pool:
            list(
                pool.map(
                    lambda session: self.turn(session, f"{tool} {calls}"), sessions
                )
            )
        seconds, steps = time.monotonic() - began, self.count * (calls + 1)
        print(
            f"{title}: {steps / seconds:.0f} steps a second, and for each", flush=True
        )
        for name, value in self.reading().items():
            print(f"{(value - before[name]) / steps:8.1f}  {name}", flush=True)

    def memory(self) -> None:
        """While each session has its sandbox, and waits for the model."""
        sessions, workers, self.model.delay = self.create(), self.pids["workers"], 10
        self.reading()
        with ThreadPoolExecutor(self.count) as pool:
            turns, peak = (
                [pool.submit(self.turn, session, "write 2") for session in sessions],
                0.0,
            )
            while not all(turn.done() for turn in turns):
                peak = max(peak, pss_mb(*workers))
                time.sleep(1)
            for turn in turns:
                turn.result()
        print(
            f"The workers' peak memory (PSS): {peak / self.count:.1f} MB for each session"
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/fleet-bench", description=__doc__)
    parser.add_argument("--sessions", type=int, default=100)
    args, model = parser.parse_args(), StandIn(delay=0)
    with (
        tempfile.TemporaryDirectory(
            prefix="hames-bench-", ignore_cleanup_errors=True
        ) as folder,
        Fleet(Path(folder), model.variables()) as fleet,
    ):
        bench = Bench(fleet, model, args.sessions)
        bench.measure("Turns of one step", "todo", 0)
        bench.measure("Turns of 20 steps that change no file", "todo", 19)
        bench.measure("Turns of 20 steps that each write a file", "write", 19)
        bench.memory()


if __name__ == "__main__":
    main()
