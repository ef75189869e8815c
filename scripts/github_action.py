"""The step of action.yml: runs `hames exec` and sets the outputs, however it ends."""

from __future__ import annotations

import argparse
import json
import os
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

USAGE = 2
# With these, other commands find the run's store and know its secrets.
CONFIGURATION = ["--profile", "--plugin", "--config", "--set", "--policy"]
SWITCHES = ["--trust-project", "--bare"]
# With these, the work would be done elsewhere or later, and the outputs be wrong.
REFUSED = ["-C", "--worktree", "--detach"]


@dataclass
class Result:
    exit_code: int = USAGE
    answer: str = ""
    error: str = ""
    cost_usd: float | None = None
    session: str | None = None


class Snapshots:
    """The project's files, kept in a repository of their own.

    The agent may have changed the project's git configuration, which can name programs
    to run. So that is read only before it starts.
    """

    def __init__(self, store: Path) -> None:
        top = subprocess.run(
            ["git", "rev-parse", "--show-toplevel"], capture_output=True, check=False
        )
        self.root = Path(os.fsdecode(top.stdout.removesuffix(b"\n"))).resolve()
        self.store = store
        self.env = dict(os.environ)
        # A tracked file counts even if it is ignored.
        self.names = set() if top.returncode else self.listed()
        self.env = {
            "PATH": os.environ["PATH"],
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_DIR": str(store),
            "GIT_WORK_TREE": str(self.root),
        }
        self.git("init", "--quiet")
        self.first = self.take()

    def git(self, *words: str, given: bytes = b"") -> bytes:
        return subprocess.check_output(
            ["git", *words], input=given, cwd=self.root, env=self.env
        )

    def listed(self, *flags: str) -> set[bytes]:
        return set(self.git("ls-files", "-z", *flags).split(b"\0"))

    def is_file(self, name: bytes) -> bool:
        path = self.root / os.fsdecode(name)
        return (path.is_symlink() or path.is_file()) and (
            path.parent.resolve() == path.parent
        )

    def take(self) -> str:
        (self.store / "index").unlink(missing_ok=True)
        self.names |= self.listed("--others", "--exclude-standard")
        files = b"".join(name + b"\0" for name in self.names if self.is_file(name))
        self.git("update-index", "--add", "-z", "--stdin", given=files)
        return self.git("write-tree").decode().strip()

    def patch(self) -> bytes:
        return self.git("diff-tree", "--patch", "--binary", self.first, self.take())


def flags_of(text: str) -> list[str]:
    flags = shlex.split(text.replace("\\\n", ""))
    for flag in flags:
        if flag.partition("=")[0] in REFUSED or flag.startswith("-C"):
            raise ValueError(
                f"{flag} is not for the action, which works in working-directory and waits"
            )
    return flags


def configuration_in(flags: list[str]) -> list[str]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in CONFIGURATION:
        parser.add_argument(name, dest=name, action="append", default=[], nargs="?")
    found = vars(parser.parse_known_args(flags)[0])
    valued = [f"{name}={value}" for name, values in found.items() for value in values]
    return valued + [flag for flag in flags if flag in SWITCHES]


def execute(prompt: Path, flags: list[str], sessions: list[str]) -> Result:
    result, follower = Result(), None
    with prompt.open("rb") as given:
        command = ["hames", "exec", "--json", *flags, "-"]
        hames = subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE)
    # A cancelled job still gets its outputs.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: hames.send_signal(number))
    for line in hames.stdout or ():
        try:
            event = json.loads(line)
        except ValueError:  # cut off by a kill, or the text of --help
            continue
        kind, data = event["type"], event.get("data") or {}
        result.session = event["session"] or result.session
        if kind == "request.started" and not follower:
            show = [*sessions, "show", "--follow", event["session"]]
            follower = subprocess.Popen(show)
        elif kind == "request.finished" and event["actor"] == "model":
            result.answer = data["reply"].get("text") or result.answer
        elif kind == "run.ended":
            result.answer = result.answer if data["answer"] is None else data["answer"]
            result.error, result.cost_usd = data["error"] or "", data["cost_usd"]
    code = hames.wait()
    result.exit_code = code if code >= 0 else 128 - code
    if follower:
        try:
            follower.wait(2)
        except subprocess.TimeoutExpired:  # a killed run never ends its turn
            follower.kill()
            follower.wait()
    return result


def set_output(name: str, value: object) -> None:
    # Made after the value, so that the value cannot hold it.
    end = secrets.token_hex(16)
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as outputs:
        outputs.write(f"{name}<<{end}\n{'' if value is None else value}\n{end}\n")


def plain(dollars: float | None) -> str | None:
    """Without an exponent, which a shell's arithmetic does not read."""
    return None if dollars is None else format(Decimal(str(dollars)), "f")


def carry_out(folder: Path) -> Result:
    prompt, patch = folder / "prompt", folder / "changes.patch"
    prompt.write_bytes(os.fsencode(os.environ.pop("INPUT_PROMPT", "")))
    try:
        flags = flags_of(os.environ.pop("INPUT_ARGS", ""))
    except ValueError as error:
        return Result(error=f"args: {error}")
    sessions = ["hames", "sessions", *configuration_in(flags)]
    snapshots = Snapshots(folder / "git")
    result = execute(prompt, flags, sessions)

    lacking = []
    if result.session:
        bundle = folder / "session.jsonl"
        if subprocess.call([*sessions, "export", result.session, "-o", bundle]) == 0:
            set_output("session", bundle)
            # The runner's key is thrown away with it.
            identity = ["hames", "identity", *configuration_in(flags)]
            keys = subprocess.run(identity, stdout=subprocess.PIPE, check=False)
            set_output("jwks", keys.stdout.decode().strip())
        else:
            lacking.append("session")
    try:
        patch.write_bytes(snapshots.patch())
        set_output("patch", patch)
    except (subprocess.CalledProcessError, OSError) as error:
        print(error)
        lacking.append("patch")
    if lacking:
        result.error += f"\nThere is no {' or '.join(lacking)}; the log says why."
    return result


def main() -> int:
    # The runner obeys lines of the log that look like its commands. It reads the two
    # streams in no fixed order, so one of them carries everything.
    os.dup2(1, 2)
    resume = secrets.token_hex(16)
    print(f"::stop-commands::{resume}", flush=True)
    try:
        folder = tempfile.mkdtemp(prefix="hames-", dir=os.environ["RUNNER_TEMP"])
        result = carry_out(Path(folder))
    finally:
        print(f"\n::{resume}::", flush=True)
    set_output("answer", result.answer)
    set_output("cost-usd", plain(result.cost_usd))
    set_output("exit-code", result.exit_code)
    if not result.exit_code and not result.error:
        return 0
    reason = result.error.strip() or (
        f"hames exited with code {result.exit_code}; the log above says why"
    )
    for character, escaped in (("%", "%25"), ("\r", "%0D"), ("\n", "%0A")):
        reason = reason.replace(character, escaped)
    print(f"::error::{reason}")
    return result.exit_code or 1


if __name__ == "__main__":
    sys.exit(main())
