#!/usr/bin/env python3
"""Scores another agent on tasks.toml, for comparison with `hames eval`.

Needs Linux, bubblewrap, git and Python 3.11. The agent can write only to a scratch
folder, and sees neither your home nor this repository. It keeps the network, to reach
the model, and of your environment it gets only HAMES_API_KEY.

  run.py --base-url URL --model NAME edit-typo fix-add
  run.py --base-url URL --model NAME --expose /opt/x --agent '/opt/x/agent {prompt}'
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parent.parent
MAX_STEPS = "12"
# The same on every run, because a path in the prompt changes what a small model does.
PROJECT = "/tmp/project"
HOME = "/tmp/home"


@dataclass(frozen=True)
class Task:
    name: str
    prompt: str
    files: dict[str, str]
    solution: str
    check: str
    may_edit: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Agent:
    template: list[str]
    exposed: list[Path]

    def command(self, **values: str) -> list[str]:
        # Not str.format: a template may hold JSON or shell braces.
        return [
            re.sub(r"\{(\w+)\}", lambda m: values.get(m[1], m[0]), word)
            for word in self.template
        ]


@dataclass(frozen=True)
class Scratch:
    """One attempt's project, home and transcripts."""

    root: Path

    @classmethod
    def create(cls, root: Path, task: Task) -> "Scratch":
        (root / "home").mkdir(parents=True)
        (root / "project").mkdir()
        for name, text in task.files.items():
            path = root / "project" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            if text.startswith("#!"):
                path.chmod(0o755)
        return cls(root)

    def sandbox(self, exposed: Sequence[Path]) -> list[str]:
        argv = ["bwrap", "--unshare-all", "--die-with-parent", "--new-session"]
        argv += ["--cap-drop", "ALL", "--ro-bind", "/", "/"]
        argv += ["--dev", "/dev", "--proc", "/proc"]
        # /run and /tmp hold sockets; the repository holds the solutions.
        for hidden in (REPOSITORY, Path.home(), Path("/run"), Path("/tmp")):
            if hidden.is_dir() and hidden != Path("/"):
                argv += ["--tmpfs", str(hidden.resolve())]
        resolver = Path("/etc/resolv.conf").resolve()  # often a link into /run
        for path in (resolver, *exposed):
            argv += ["--ro-bind-try", str(path), str(path)]
        argv += ["--bind", str(self.root / "project"), PROJECT]
        argv += ["--bind", str(self.root / "home"), HOME]
        return [*argv, "--chdir", PROJECT]

    def run(
        self,
        label: str,
        command: Sequence[str],
        timeout: float = 60,
        agent: Agent | None = None,
    ) -> int | None:
        """Returns the exit code, or None on a timeout. Only an agent gets the network."""
        argv = self.sandbox(agent.exposed if agent else [])
        env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": HOME,
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            # Bytecode goes stale when an edit keeps a file's size and second.
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        if agent:
            argv.append("--share-net")
            if key := os.environ.get("HAMES_API_KEY"):
                env["HAMES_API_KEY"] = key
        with (
            (self.root / f"{label}.stdout").open("wb") as stdout,
            (self.root / f"{label}.stderr").open("wb") as stderr,
        ):
            try:
                return subprocess.run(
                    [*argv, "--", *command],
                    executable=shutil.which("bwrap"),
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    timeout=timeout,
                    check=False,
                ).returncode
            except subprocess.TimeoutExpired:
                return None

    def bash(self, label: str, script: str) -> bool:
        return self.run(label, ["bash", "-eo", "pipefail", "-c", script]) == 0

    def output(self, name: str) -> str:
        return (self.root / name).read_text(errors="replace")


def failure(task: Task, scratch: Scratch, answer: str) -> str | None:
    """Why the task is not solved, or None if it is."""
    for name, text in task.files.items():
        path = scratch.root / "project" / name
        intact = path.is_file() and path.read_bytes() == text.encode()
        if not intact and name not in task.may_edit:
            return f"changed {name}"
    exported = shlex.quote(answer.replace("\0", "")[-30_000:])
    if not scratch.bash("check", f"export ANSWER={exported}\n{task.check}"):
        return "check failed"
    return None


def attempt(
    task: Task, folder: Path, agent: Agent, args: argparse.Namespace
) -> str | None:
    scratch = Scratch.create(folder, task)
    command = agent.command(
        base_url=args.base_url.rstrip("/"), model=args.model, prompt=task.prompt
    )
    code = scratch.run("agent", command, args.timeout, agent)
    reason = failure(task, scratch, scratch.output("agent.stdout"))
    if reason and code != 0:
        reason += "; timed out" if code is None else f"; agent exited with {code}"
    return reason


def choose_agent(name: str, exposed: list[Path]) -> Agent:
    if name == "bare":
        script = HERE / "bare.py"
        arguments = ["{base_url}", "{model}", MAX_STEPS, "{prompt}"]
        return Agent(["python3", str(script), *arguments], [script, *exposed])
    if "{prompt}" not in name:
        sys.exit("--agent must be bare or a command that contains {prompt}")
    return Agent(shlex.split(name), exposed)


def parse_arguments(names: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("tasks", nargs="*", help=f"default: all of {', '.join(names)}")
    add("--base-url", required=True, help="a Chat Completions endpoint, ending in /v1")
    add("--model", required=True)
    add(
        "--agent",
        default="bare",
        help="bare (the default), or a command that "
        "prints its answer; {prompt}, {base_url} and {model} are filled in",
    )
    add(
        "--expose",
        action="append",
        default=[],
        type=Path,
        metavar="PATH",
        help="let the agent read a hidden path, such as its own installation",
    )
    add("--timeout", type=float, default=300, help="seconds per task (default: 300)")
    add("--out", type=Path, help="where to make the transcript folder (default: temp)")
    args = parser.parse_args()
    if unknown := [name for name in args.tasks if name not in names]:
        parser.error(f"no task {unknown[0]}; there are {', '.join(names)}")
    if args.out and args.out.resolve().is_relative_to(REPOSITORY):
        parser.error("--out must be outside the repository")
    return args


def require_sandbox() -> None:
    """Stops early, since a sandbox that cannot start would look like a score of zero."""
    if not shutil.which("bwrap"):
        sys.exit("bubblewrap is missing: install it, e.g. `apt-get install bubblewrap`")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Scratch.create(Path(folder), Task("probe", "", {}, "", ""))
        if not scratch.bash("probe", "python3 --version; git --version"):
            sys.exit(f"the sandbox does not work: {scratch.output('probe.stderr')}")


def main() -> None:
    table = tomllib.loads((HERE / "tasks.toml").read_text())
    args = parse_arguments(list(table))
    names = dict.fromkeys(args.tasks or table)
    tasks = [Task(name, **table[name]) for name in names]
    exposed = [path.resolve() for path in args.expose]
    agent = choose_agent(args.agent, exposed)
    require_sandbox()
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    out = Path(tempfile.mkdtemp(prefix="hames-tasks-", dir=args.out)).resolve()

    passed = 0
    for task in tasks:
        started, folder = time.monotonic(), out / task.name
        reason = attempt(task, folder, agent, args)
        passed += reason is None
        line = f"{'FAIL' if reason else 'pass'}  {task.name:<18}"
        line += f"{time.monotonic() - started:5.0f} s  {reason or ''}"
        print(line.rstrip(), flush=True)
    print(f"Score: {passed}/{len(tasks)}")
    print(f"Transcripts: {out}")


if __name__ == "__main__":
    main()
