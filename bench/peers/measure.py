"""Measures each agent in turn, round after round, so that a machine's drift meets all alike. `run` starts this."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import median

import chart
from contenders import PORT, Contender, hames, peers
from instant import Handler, Model, Script

STEPS = 200
START, COLD, STEP = (
    "Start to first request, ms",
    "The same in a new home folder, ms",
    "Step, ms",
)
RESUME, MEMORY = f"Resume {STEPS} steps, ms", f"Peak memory over {STEPS} steps, MB"
REQUEST, INSTALLED = "First request, KB", "Installed, MB"
ROWS = [START, COLD, STEP, RESUME, MEMORY, REQUEST, INSTALLED]


def memory_mb() -> float:
    """The PSS of every other process in this namespace."""
    kilobytes = 0
    for file in Path("/proc").glob("[0-9]*/smaps_rollup"):
        with contextlib.suppress(OSError, IndexError):
            kilobytes += (file.parent.name != "1") * int(
                file.read_text().split("Pss:")[1].split()[0]
            )
    return kilobytes * 1024 / 1e6


def end_the_rest() -> None:
    """Only the first process of a namespace may: anywhere else, this would end all of the user's processes."""
    if os.getpid() != 1:
        sys.exit("start this with bench/peers/run")
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(-1, signal.SIGKILL)
        while True:
            os.wait()


class Desk:
    """An agent with a home folder and an empty repository."""

    def __init__(self, agent: Contender, model: Model, scratch: Path) -> None:
        self.agent, self.model, self.root = (
            agent,
            model,
            Path(tempfile.mkdtemp(dir=scratch)),
        )
        home, self.project, temp = (
            self.root / name for name in ("home", "project", "tmp")
        )
        for folder in (home, temp, *((home / name).parent for name in agent.files)):
            folder.mkdir(parents=True, exist_ok=True)
        for name, text in agent.files.items():
            (home / name).write_text(text)
        subprocess.run(["git", "init", "-q", self.project], check=True)
        own = {
            "HOME": str(home),
            "PWD": str(self.project),
            "TMPDIR": str(temp),
            "PATH": os.environ["PATH"],
        }
        self.variables = {
            **own,
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            **agent.variables,
        }

    def run(
        self, script: Script, *, after: int = 0, peaks: list[float] | None = None
    ) -> float:
        """Returns the milliseconds to its first request. `after` resumes a session that has come to that number."""
        self.model.script, log = script, self.root / "output"
        command = [*(self.agent.resume if after else self.agent.start), "Do the task."]
        with log.open("w") as output:
            began = time.monotonic()
            child = subprocess.Popen(
                command,
                env=self.variables,
                cwd=self.project,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        while peaks is not None and child.poll() is None:
            peaks.append(memory_mb())
            time.sleep(0.02)
        status = child.wait()
        end_the_rest()
        has_history = not after or b"step-%d-ran" % after in script.first
        if (
            status
            or not script.times
            or script.echoed != len(script.numbers)
            or not has_history
        ):
            sys.exit(
                f"{self.agent.name} did not do its work:\n{log.read_text(errors='replace')[-2000:]}"
            )
        return (script.times[0][0] - began) * 1000


def step_ms(script: Script) -> float:
    """Of the last 200."""
    return (
        median(next[0] - last[1] for last, next in pairwise(script.times[-STEPS - 1 :]))
        * 1000
    )


def floor_ms(scratch: Path) -> float:
    """What no durable step can beat: one synced append, and a bare shell."""
    times = []
    with (scratch / "floor").open("ab", buffering=0) as log:
        for number in range(STEPS):
            began = time.monotonic()
            log.write(b"x" * 600)
            os.fdatasync(log.fileno())
            subprocess.run(
                ["/bin/bash", "-c", f"echo {number}"],
                stdout=subprocess.PIPE,
                check=True,
            )
            times.append(time.monotonic() - began)
    return median(times) * 1000


def one_round(desk: Desk, into: dict[str, list[float]]) -> None:
    into[COLD].append(desk.run(first := Script(range(0))))
    into[REQUEST].append(len(first.first) / 1000)
    into[START] += [desk.run(Script(range(0))) for _ in range(3)]
    desk.run(work := Script(range(1, STEPS + 1)))
    into[STEP].append(step_ms(work))
    into[RESUME] += [desk.run(Script(range(0)), after=STEPS) for _ in range(2)]


def growth(desk: Desk, lengths: list[int]) -> None:
    print(
        "\n| hames after so many steps | Step, ms | Resume, ms | Memory, MB | Request, MB |\n|---|---|---|---|---|"
    )
    for done, length in pairwise([0, *lengths]):
        memory: list[float] = []
        work = Script(range(done + 1, length + 1))
        work.at_the_end = lambda into=memory: into.append(memory_mb())  # type: ignore[misc]
        desk.run(work, after=done)
        resumes = [Script(range(0)) for _ in range(3)]
        resume = median(desk.run(each, after=length) for each in resumes)
        cells = [step_ms(work), resume, memory[0], len(resumes[0].first) / 1e6]
        print(f"| {length:,} | {' | '.join(map(chart.shown, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/peers/run", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--alone", action="store_true", help="measure hames only, and draw nothing"
    )
    parser.add_argument(
        "--growth", type=int, nargs="*", default=[200, 2_000, 20_000], metavar="STEPS"
    )
    parser.add_argument("--chart", type=Path, default="docs/peers.svg")
    args = parser.parse_args()
    end_the_rest()
    agents, model = (
        [hames(), *([] if args.alone else peers())],
        Model(("127.0.0.1", PORT), Handler),
    )
    threading.Thread(target=model.serve_forever, daemon=True).start()
    samples: dict[str, dict[str, list[float]]] = {
        agent.name: defaultdict(list) for agent in agents
    }
    # Sandboxes treat /tmp specially, and it may be in memory.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        scratch, floors = Path(name), []
        for _ in range(args.rounds):
            floors.append(floor_ms(scratch))
            for agent in agents:
                one_round(Desk(agent, model, scratch), samples[agent.name])
        # Apart, as looking disturbs the times.
        for agent in agents:
            peaks, desk = list[float](), Desk(agent, model, scratch)
            desk.run(Script(range(0)))
            desk.run(Script(range(1, STEPS + 1)), peaks=peaks)
            size = (
                int(subprocess.check_output(["du", "-sbD", agent.installed]).split()[0])
                / 1e6
            )
            samples[agent.name] |= {MEMORY: [max(peaks)], INSTALLED: [size]}

        table = {
            row: {name: median(own[row]) for name, own in samples.items()}
            for row in ROWS
        }
        print(
            f"| | {' | '.join(samples)} | The best peer, over hames |\n|{'---|' * (len(agents) + 2)}"
        )
        print(
            f"| Sandbox | {' | '.join('on' if agent.sandboxed else 'off' for agent in agents)} | |"
        )
        for row, cells in table.items():
            own, *others = cells.values()
            print(
                f"| {row} | {' | '.join(map(chart.shown, cells.values()))} | {min(others, default=own) / own:.1f} |"
            )
        print(
            f"\nThe floor of a step, a synced append and a bare `bash -c`: {chart.shown(median(floors))} ms",
            flush=True,
        )
        if not args.alone:
            args.chart.write_text(
                chart.draw({row: table[row] for row in ROWS if row != COLD})
            )
        if args.growth:
            growth(Desk(agents[0], model, scratch), args.growth)


if __name__ == "__main__":
    main()
