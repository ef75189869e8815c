#!/usr/bin/env python3
"""Measures what plugins cost: at the start when they are unused, and in each step when one is the loop.

Run it on Linux after `cargo build --release`.
"""

from __future__ import annotations

import os
import subprocess
import tempfile
import threading
from pathlib import Path
from statistics import median

from limits import BINARY, Handler, Model, Run, run

ROUNDS = 15
STEPS = 50
UNUSED = 10
LOOP = """from hames_plugin import Plugin, Turn

plugin = Plugin()


@plugin.driver
def loop(turn: Turn) -> str:
    while True:
        turn.run_calls()
        turn.take_steers()
        if not (state := turn.state())["reply_owed"]:
            return state["answer"]
        turn.sample()


plugin.serve()
"""


def plugin(root: Path, *arguments: str) -> None:
    subprocess.run(
        [BINARY, "plugin", *arguments],
        cwd=root,
        env={"PATH": os.environ["PATH"], "HAMES_HOME": str(root)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    )


def install(root: Path, name: str, row: str, code: str | None = None) -> None:
    plugin(root, "new", name)
    manifest = root / name / "hames-plugin.toml"
    manifest.write_text(manifest.read_text().split("[parts")[0] + row)
    if code:
        (root / name / "plugin.py").write_text(code)
    plugin(root, "add", name)
    plugin(root, "trust", name)


def main() -> None:
    model = Model(("127.0.0.1", 0), Handler)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        names = ["no plugin", f"{UNUSED} tools, not called", "the loop in Python"]
        homes = {name: Path(folder, str(at)) for at, name in enumerate(names)}
        for home in homes.values():
            home.mkdir()
        for at in range(UNUSED):
            row = f'[parts.tool.greet{at}]\nuse = "p{at}/greet"\n'
            install(homes[names[1]], f"p{at}", row)
        install(homes[names[2]], "own", '[parts.driver]\nuse = "own/loop"\n', LOOP)
        runs: dict[str, list[Run]] = {name: [] for name in names}
        commands = [f"echo {step}" for step in range(STEPS)]
        # In turns, so that a drift of the machine meets all alike. The first warms up.
        for _ in range(ROUNDS + 1):
            for name, home in homes.items():
                runs[name].append(run(model, home, commands))
    for name, (_, *kept) in runs.items():
        start = median(one.start_ms for one in kept)
        step = median(step for one in kept for step in one.steps_ms)
        memory = median(one.memory_mb for one in kept)
        print(f"{name}: start {start:.1f} ms, step {step:.2f} ms, {memory:.0f} MB")


if __name__ == "__main__":
    main()
