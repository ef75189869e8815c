#!/usr/bin/env python3
"""Measures the waits that checkpoints add in a large repository, beside `git status`.

Run it on Linux after `cargo build --release`. It needs about 1 GB in the temp folder.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import tempfile
import threading
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from limits import BINARY, Handler, Model, disk_mb

FILES_IN_FOLDER = 100
# Files repeat, so that git has few objects to write and the set-up is quick.
DISTINCT_FILES = 5_000
STEPS = 6


def git(project: Path, *arguments: str) -> float:
    """Runs git without the user's configuration, and returns how many seconds it took."""
    settings = ["-c", "gc.auto=0", "-c", "user.name=b", "-c", "user.email=b@b.test"]
    since = time.monotonic()
    subprocess.run(
        ["git", *settings, *arguments],
        cwd=project,
        env={"PATH": os.environ["PATH"]},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return time.monotonic() - since


def make_repository(project: Path, files: int) -> None:
    for number in range(files):
        group = number // FILES_IN_FOLDER
        folder = project / f"d{group // 50}/e{group}"
        if number % FILES_IN_FOLDER == 0:
            folder.mkdir(parents=True)
        (folder / f"f{number}").write_text(f"{number % DISTINCT_FILES}\n")
    # Git distrusts the index for files that are as new as it is.
    time.sleep(1)
    git(project, "init", "--quiet", "--initial-branch=main")
    git(project, "add", ".")
    git(project, "commit", "--quiet", "--message=start")


def turn(model: Model, binary: Path, root: Path, *flags: str) -> str:
    """Runs a turn that changes a file at each step, and describes its waits.

    The model answers at once, so none of the snapshot is hidden behind its first reply.
    """
    model.commands = (f"echo {time.time_ns()} > d0/e0/f0" for _ in range(STEPS))
    model.times = []
    url = f"http://127.0.0.1:{model.server_port}/v1"
    since = time.monotonic()
    hames = subprocess.run(
        [str(binary), "exec", "--base-url", url, "--model", "m", *flags, "go"],
        cwd=root / "project",
        env={"PATH": os.environ["PATH"], "HAMES_HOME": str(root / "data")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    ended, times = time.monotonic(), model.times
    if hames.returncode != 0 or len(times) != STEPS + 1:
        raise RuntimeError(f"hames exited with {hames.returncode}:\n{hames.stderr}")
    first, *later = ((after[0] - before[1]) * 1e3 for before, after in pairwise(times))
    return (
        f"start {(times[0][0] - since) * 1e3:.0f} ms, first command {first:.0f} ms, "
        f"later ones {median(later):.1f} ms, end {(ended - times[-1][1]) * 1e3:.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=200_000)
    parser.add_argument("--binary", type=Path, default=BINARY)
    options = parser.parse_args()
    if options.files < 1:
        parser.error("--files must be at least 1")
    binary = options.binary.resolve()
    if not binary.is_file():
        parser.error(f"there is no {binary}; run `cargo build --release`")
    model = Model(("127.0.0.1", 0), Handler)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        make_repository(root / "project", options.files)
        status = median(git(root / "project", "status", "--short") for _ in range(5))
        print(f"git status of {options.files} files: {status * 1e3:.0f} ms")
        # First, so that it also takes the sandbox's self-test out of the others.
        off = turn(model, binary, root, "--set", "parts.checkpoints.enabled=false")
        print(f"without checkpoints: {off}")
        for label in ("first", "second", "third"):
            print(f"{label} turn: {turn(model, binary, root)}")
        print(f"the store: {disk_mb(root / 'data/checkpoints'):.1f} MB")


if __name__ == "__main__":
    main()
