"""Starts and stops the processes of a fleet, all on loopback and under one folder."""

import contextlib
import http.client
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

T = TypeVar("T")
NOBODY = 65534
# In a fleet's folder, and not for tenants' eyes.
PRIVATE = ("secret", "postgres", "temporal", "logs", "bin")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def until(what: str, look: Callable[[], T | None], seconds: float = 120) -> T:
    """The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting for {what}")
        time.sleep(0.1)
    return found


def kept_secret(file: Path) -> str:
    if not file.exists():
        file.touch(mode=0o600)
        file.write_text(secrets.token_hex(32))
    return file.read_text()


class Postgres:
    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        folder.mkdir(exist_ok=True, mode=0o700)
        self.password = kept_secret(folder / "password")
        self.url = f"postgres://hames:{self.password}@127.0.0.1:{self.port}/postgres"
        # PostgreSQL refuses to run as root.
        self.user = NOBODY if os.geteuid() == 0 else None
        if self.user:
            for path in (folder, folder / "password"):
                os.chown(path, self.user, self.user)
        if not (folder / "data").exists():
            flags = "-D data -U hames --pwfile password -A scram-sha-256 -E UTF8 --no-locale -N"
            self.run("initdb", *flags.split())

    def run(self, *command: str, given: str = "") -> str:
        done = subprocess.run(
            command,
            cwd=self.folder,
            user=self.user,
            group=self.user,
            env={"PATH": os.environ["PATH"], "PGPASSWORD": self.password},
            input=given,
            capture_output=True,
            text=True,
            check=False,
            start_new_session=True,
        )
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed in {self.folder}: {done.stderr}")
        return done.stdout.strip()

    def start(self) -> None:
        settings = f"-h 127.0.0.1 -p {self.port} -k '' -c max_connections=200"
        self.run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", settings)

    def stop(self, mode: str = "fast") -> None:
        """The mode `immediate` is a crash."""
        self.run("pg_ctl", "stop", "-D", "data", "-m", mode)

    def client(self, program: str, *flags: str, given: str = "") -> str:
        address = f"postgres://hames@127.0.0.1:{self.port}/postgres"
        return self.run(program, *flags, "-d", address, given=given)

    def sql(self, script: str) -> str:
        return self.client("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", given=script)


class Process:
    """A child in a session of its own, so that a signal to this script does not reach it first."""

    def __init__(self, command: list[str], env: dict[str, str], log: Path) -> None:
        self.log = log
        with log.open("w") as output:
            self.child = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def said(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_for(self, what: str, look: Callable[[], T | None]) -> T:
        def check() -> T | None:
            if self.child.poll() is not None:
                raise RuntimeError(f"{what} has ended: {self.said()}")
            return look()

        return until(what, check)

    def stop(self, how: signal.Signals = signal.SIGKILL) -> int:
        self.child.send_signal(how)
        try:
            return self.child.wait(90)
        except subprocess.TimeoutExpired:
            return self.stop()


class Refused(Exception):
    """An error of the protocol."""


class Client:
    """The protocol over plain HTTP."""

    def __init__(self, url: str, token: str) -> None:
        self.url, self.token, self.connection = url, token, ""

    def send(
        self, verb: str, path: str, body: str | None = None
    ) -> http.client.HTTPResponse:
        headers = {"Authorization": f"Bearer {self.token}", "Connection": "close"}
        if self.connection:
            headers["Hames-Connection"] = self.connection
        link = http.client.HTTPConnection(self.url.removeprefix("http://"))
        link.request(verb, f"/v1/{path}", body, headers)
        response = link.getresponse()
        if response.status != 200:
            with response:
                raise Refused(json.load(response)["message"])
        return response

    def call(self, method: str, **params: object) -> Any:
        with self.send("POST", method, json.dumps(params)) as response:
            return json.load(response)

    def events(self, session: str) -> list[dict[str, Any]]:
        events: list[dict[str, Any]] = []
        while page := self.call("session/events", session=session, after=len(events)):
            events += page
        return events

    def listen(self) -> Iterator[dict[str, Any]]:
        """Opens a connection, which later calls belong to."""
        stream = self.send("GET", "connection")
        self.connection = stream.headers["Hames-Connection"]

        def messages() -> Iterator[dict[str, Any]]:
            with stream, contextlib.suppress(OSError, http.client.HTTPException):
                yield from (
                    json.loads(line[5:]) for line in stream if line.startswith(b"data:")
                )

        return messages()


class Fleet:
    """PostgreSQL and Temporal run once it is entered. Gateways and workers are added to it."""

    def __init__(
        self, folder: Path, variables: dict[str, str], *, ui: bool = False
    ) -> None:
        if os.geteuid() == 0:
            folder.chmod(0o711)
        self.folder, self.file = folder, folder / "fleet.toml"
        for name in ("bin", "logs", "temporal"):
            (folder / name).mkdir(exist_ok=True)
        self.binary = os.path.abspath(os.environ["HAMES_FLEET_BIN"])
        self.postgres = Postgres(folder / "postgres")
        self.temporal_port, self.ui_port = free_port(), free_port() if ui else None
        self.processes: list[Process] = []
        self.env = {
            "PATH": os.environ["PATH"],
            **variables,
            "HAMES_DATABASE_URL": self.postgres.url,
            "HAMES_FLEET_SECRET": kept_secret(folder / "secret"),
            "TEMPORAL_ADDRESS": f"127.0.0.1:{self.temporal_port}",
        }

    def __enter__(self) -> Self:
        self.postgres.start()
        try:
            self.start_temporal()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self.processes):
            process.stop()
        with contextlib.suppress(RuntimeError):
            self.postgres.stop()

    def spawn(self, name: str, command: list[str], env: dict[str, str]) -> Process:
        log = self.folder / f"logs/{name}-{len(self.processes)}.log"
        self.processes.append(Process(command, env, log))
        return self.processes[-1]

    def start_temporal(self) -> None:
        command = ["temporal", "server", "start-dev", "--ip", "127.0.0.1"]
        command += [
            "--port",
            str(self.temporal_port),
            "-f",
            str(self.folder / "temporal/data.db"),
        ]
        command += ["--ui-port", str(self.ui_port)] if self.ui_port else ["--headless"]
        command += [
            "--sqlite-pragma",
            "journal_mode=WAL",
            "--sqlite-pragma",
            "synchronous=NORMAL",
        ]
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        self.temporal = self.spawn("temporal", command, env)
        self.temporal.wait_for("Temporal", lambda: "Server:" in self.temporal.said())

    def ask_temporal(self, *arguments: str) -> str:
        env = {name: self.env[name] for name in ("PATH", "TEMPORAL_ADDRESS")}
        env["HOME"] = str(self.folder)
        return subprocess.check_output(["temporal", *arguments], env=env, text=True)

    def command(self, *arguments: str) -> list[str]:
        return [self.binary, "--fleet", str(self.file), *arguments]

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = self.command(*arguments)
        return subprocess.run(
            command, env=self.env, capture_output=True, text=True, check=False
        )

    def gateway(self, *flags: str, port: int = 0) -> str:
        command = self.command("gateway", "--http", str(port), *flags)
        process = self.spawn("gateway", command, self.env)
        process.wait_for("the gateway", lambda: "http://" in process.said())
        return process.said().split()[0]

    def worker(self, *flags: str) -> Process:
        hidden = [f"--hide={self.folder / name}" for name in PRIVATE]
        process = self.spawn(
            "worker", self.command("worker", *hidden, *flags), self.env
        )
        process.wait_for("a worker", lambda: "a worker for" in process.said())
        return process

    def client(self, url: str, tenant: str) -> Client:
        return Client(url, self.run("token", tenant).stdout.strip())

    def forget_workspaces(self) -> None:
        """As if the next worker were on another machine."""
        for sessions in self.folder.glob("work/*/sessions"):
            for workspace in sessions.iterdir():
                shutil.rmtree(workspace, ignore_errors=True)


def repository(path: Path, files: dict[str, str]) -> str:
    """Makes a bare repository with one commit, and returns its URL."""
    draft = path.with_suffix(".draft")
    draft.mkdir(parents=True)
    for name, text in files.items():
        (draft / name).write_text(text)
    commit = [
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "commit",
        "-qm",
        "Start",
    ]
    for command in (
        ["init", "-qb", "main"],
        ["add", "."],
        commit,
        ["clone", "-q", "--bare", ".", path],
    ):
        subprocess.run(["git", "-C", draft, *command], check=True)
    shutil.rmtree(draft)
    return path.as_uri()
