"""Compares the public surface with its snapshots in surface/.

Without an argument, it checks all that can be read from the source. With a snapshot's name, it takes
that one's lines from standard input. HAMES_UPDATE=1 adds new lines, and never removes one.
"""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import names
import python_api
import rust_api
import schemas

SNAPSHOTS = Path(__file__).resolve().parents[2] / "surface"


def fault(name: str, lines: Iterable[str]) -> str | None:
    file, now = SNAPSHOTS / f"{name}.txt", set(lines)
    promised = set(file.read_text().splitlines())
    gone = [f"- {line}" for line in sorted(promised - now)]
    new = [f"+ {line}" for line in sorted(now - promised)]
    if gone:
        advice = "this is a break: what has been released must keep working, so put these back"
        return "\n".join([f"surface/{name}.txt: {advice}", *gone, *new])
    if new and not os.environ.get("HAMES_UPDATE"):
        advice = "these are new; if they are to work for ever, run this again with HAMES_UPDATE=1"
        return "\n".join([f"surface/{name}.txt: {advice}", *new])
    if new:
        file.write_text("".join(f"{line}\n" for line in sorted(now)))
    return None


def main() -> None:
    surfaces: dict[str, Iterable[str]] = {
        "config": schemas.config(),
        "names": names.lines(),
        "protocol": schemas.protocol(),
        "python": python_api.lines(),
        "rust": rust_api.lines(),
    }
    if sys.argv[1:]:
        surfaces = {sys.argv[1]: sys.stdin.read().splitlines()}
    faults = [found for name in surfaces if (found := fault(name, surfaces[name]))]
    if faults:
        sys.exit("\n\n".join(faults))


if __name__ == "__main__":
    main()
