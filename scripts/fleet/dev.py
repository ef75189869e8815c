"""Runs a fleet for development until it is interrupted. The model is HAMES_MODEL, with its provider's key."""

import argparse
import contextlib
import json
import os
import shlex
import signal
import sys
import tempfile
from pathlib import Path

from services import Fleet

OPERATORS = ("HAMES_DATABASE_URL", "HAMES_FLEET_SECRET", "TEMPORAL_ADDRESS")
FILE = """folder = "work"

[tenants.dev]
repositories = {repositories}   # such as "https://git.example.com/team/*"
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/fleet-dev", description=__doc__)
    parser.add_argument(
        "--port", type=int, default=8080, help="the gateway's, or 0 for any"
    )
    parser.add_argument(
        "--folder",
        type=Path,
        help="keep fleet.toml and all data here; by default, nothing is kept",
    )
    parser.add_argument(
        "--repository",
        action="append",
        default=[],
        metavar="PATTERN",
        help="git URLs that sessions may clone; may be repeated",
    )
    args = parser.parse_args()
    if not (os.environ.get("HAMES_MODEL") or args.folder):
        parser.error(
            "set HAMES_MODEL to PROVIDER/NAME, or name a configuration in fleet.toml"
        )
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        scratch = tempfile.TemporaryDirectory(
            prefix="hames-fleet-", ignore_cleanup_errors=True
        )
        folder = (args.folder or Path(stack.enter_context(scratch))).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        fleet = stack.enter_context(Fleet(folder, dict(os.environ), ui=True))
        if not fleet.file.exists():
            fleet.file.write_text(FILE.format(repositories=json.dumps(args.repository)))
        elif args.repository:
            parser.error(f"{fleet.file} is there already; add the repository to it")
        client = fleet.client(fleet.gateway(port=args.port), "dev")
        for worker in [fleet.worker("--drain", "5") for _ in range(2)]:
            stack.callback(worker.stop, signal.SIGTERM)
        operator = folder / "bin/hames-fleet"
        own = [f"{name}={fleet.env[name]}" for name in OPERATORS]
        operator.touch(mode=0o700)
        operator.write_text(
            f'#!/bin/sh\nexport {shlex.join(own)}\nexec {shlex.join(fleet.command())} "$@"\n'
        )
        print(f"export HAMES_URL={client.url} HAMES_TOKEN={client.token}", flush=True)
        print(
            f"Temporal's page is http://127.0.0.1:{fleet.ui_port}, and the logs are in {folder}/logs.\n"
            f"{operator} runs the operator's commands, such as `batch`, on this fleet. Ctrl+C stops it all.",
            file=sys.stderr,
        )
        signal.pause()


if __name__ == "__main__":
    try:
        main()
    except RuntimeError as error:
        sys.exit(f"scripts/fleet-dev: {error}")
