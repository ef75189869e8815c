"""Files and commands, right where this process runs.

For a container or a VM, run this file inside it, or send each method there.
"""

import base64
import hashlib
import itertools
import os
import re
import select
import signal
import stat
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from hames_plugin import Error, Plugin, Request

MAX_BYTES = 32 << 20
MAX_UNREAD_OUTPUT = 8 << 20
MAX_LINE = 300
SEARCH_SECONDS = 20
plugin = Plugin()


class Job:
    """A shell in a process group of its own, and what it has printed."""

    def __init__(self, command: str, folder: str, terminal: bool) -> None:
        self.lock, self.exited = threading.Lock(), threading.Event()
        self.unread, self.is_open, self.is_gone = bytearray(), True, False
        self.folder: str | None = None
        self.terminal = terminal
        self.output, theirs = os.openpty() if terminal else os.pipe()
        report, reporting = os.pipe()
        # The trap tells where a `cd` has left the shell.
        trap = f"trap '{{ pwd -P >&{reporting}; }} 2>/dev/null' EXIT"
        try:
            self.shell = subprocess.Popen(
                ["bash", "-c", f'{trap}; eval "set --; $1"', "bash", command],
                cwd=folder,
                stdin=theirs if terminal else subprocess.DEVNULL,
                stdout=theirs,
                stderr=theirs,
                pass_fds=[reporting],
                start_new_session=True,
            )
        except BaseException:
            os.close(self.output)
            os.close(report)
            raise
        finally:
            os.close(theirs)
            os.close(reporting)
        # Processes that outlive the shell keep both open, so no read may wait.
        os.set_blocking(self.output, False)
        os.set_blocking(report, False)
        threading.Thread(target=self.pump, daemon=True).start()
        threading.Thread(target=self.watch, args=[report], daemon=True).start()

    def pump(self) -> None:
        while self.is_open:
            select.select([self.output], [], [])
            self.drain()
        os.close(self.output)

    def drain(self) -> None:
        with self.lock:
            # Bounded, as a job may print faster than this reads.
            for _ in range(64 if self.is_open else 0):
                try:
                    piece = os.read(self.output, 1 << 16)
                except BlockingIOError:
                    break
                except OSError:  # how a terminal ends
                    piece = b""
                if not piece:
                    self.is_open = False
                    break
                self.unread += piece
            del self.unread[:-MAX_UNREAD_OUTPUT]

    def watch(self, report: int) -> None:
        self.shell.wait()
        with suppress(BlockingIOError):
            self.folder = os.fsdecode(os.read(report, 1 << 16))[:-1] or None
        os.close(report)
        self.signal(0)
        self.exited.set()

    def signal(self, number: int) -> bool:
        """Whether the group is still there. Once not, its id may be another's."""
        try:
            if not self.is_gone:
                os.killpg(self.shell.pid, number)
        except (ProcessLookupError, PermissionError):
            self.is_gone = True
        return not self.is_gone

    def poll(self, seconds: float) -> dict[str, Any]:
        # The exit first: whatever the shell printed before it can then be read.
        exited = self.exited.wait(min(seconds, threading.TIMEOUT_MAX))
        self.drain()
        with self.lock:
            output, self.unread = self.unread, bytearray()
        code = self.shell.returncode if exited else None
        return {
            "base64": base64.b64encode(output).decode(),
            "exit": 128 - code if code and code < 0 else code,
            "folder": self.folder,
        }


@plugin.env
class Plain:
    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}
        self.numbers = itertools.count(1)
        self.writing = threading.Lock()

    def resolve(self, request: Request) -> dict[str, Any]:
        path = Path(request["path"]).resolve()
        hard_linked = os.path.isfile(path) and path.stat().st_nlink > 1
        return {"path": path, "hard_linked": hard_linked}

    def read(self, request: Request) -> dict[str, Any] | None:
        path = Path(request["path"])
        if path.is_dir():
            names = (entry.name + "/" * entry.is_dir() for entry in path.iterdir())
            return {"names": sorted(names)}
        held = content(path)
        return None if held is None else {"base64": base64.b64encode(held).decode()}

    def write(self, request: Request) -> None:
        with self.writing, ExitStack() as undo:
            checked = []
            for change in request["changes"]:
                path, new = Path(change["path"]).resolve(), change["base64"]
                old = content(path)
                now = None if old is None else hashlib.sha256(old).hexdigest()
                if now != change["expected"]:
                    raise Error(change["path"], Error.CHANGED)
                checked.append(
                    (path, old, new if new is None else base64.b64decode(new))
                )
            for path, old, new in checked:
                mode = None if old is None else stat.S_IMODE(path.stat().st_mode)
                for folder in reversed(path.parents):
                    if new is not None and not folder.exists():
                        folder.mkdir()
                        undo.callback(folder.rmdir)
                put(path, new, mode)
                undo.callback(put, path, old, mode)
            undo.pop_all()

    def spawn(self, request: Request) -> int:
        if not os.path.isdir(request["folder"]):
            raise Error(f"there is no folder {request['folder']}", Error.NOT_FOUND)
        number = next(self.numbers)
        job = Job(request["command"], request["folder"], request["terminal"])
        self.jobs[number] = job
        return number

    def poll(self, request: Request) -> dict[str, Any]:
        return self.job(request).poll(request["wait_ms"] / 1000)

    def kill(self, request: Request) -> None:
        job, deadline = self.job(request), time.monotonic() + 2
        # Not for ever: a dead process stays in its group until something reaps it.
        while job.signal(signal.SIGKILL) and time.monotonic() < deadline:
            time.sleep(0.005)
        job.exited.wait()

    def type_into(self, request: Request) -> None:
        job, typed = self.job(request), base64.b64decode(request["base64"])
        while typed and not request.cancelled.is_set():
            with job.lock, suppress(BlockingIOError):
                if not (job.terminal and job.is_open):
                    raise Error("The job has ended, or was started without a terminal.")
                typed = typed[os.write(job.output, typed) :]
            request.cancelled.wait(0.01 if typed else 0)

    def search(self, request: Request) -> dict[str, Any]:
        root, limit = Path(request["root"]), request["limit"]
        wanted = glob(request["glob"] or "*")
        try:
            pattern = (
                None if request["pattern"] is None else re.compile(request["pattern"])
            )
        except re.error as error:
            raise Error(f"The pattern is not a regular expression: {error}.") from None
        base = root if root.is_dir() else root.parent
        deadline = time.monotonic() + SEARCH_SECONDS
        hits: list[dict[str, Any]] = []
        for path in walk(root, []) if base == root else filter(Path.exists, [root]):
            if wanted.fullmatch(str(path.relative_to(base))):
                found = hits_in(path, pattern, request["context"])
                hits += itertools.islice(found, limit + 1 - len(hits))
            if len(hits) > limit or time.monotonic() > deadline:
                return {"hits": hits[:limit], "partial": True}
        return {"hits": hits, "partial": False}

    def job(self, request: Request) -> Job:
        if request["job"] not in self.jobs:
            raise Error(f"There is no job {request['job']}.")
        return self.jobs[request["job"]]


def content(path: Path) -> bytes | None:
    if not path.exists():
        return None
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise Error(f"{path} is not a plain file of at most {MAX_BYTES >> 20} MB.")
    return path.read_bytes()


def put(path: Path, new: bytes | None, mode: int | None) -> None:
    """Replaces a file in one step, so that a crash leaves the old or the new."""
    if new is None:
        return path.unlink(missing_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}.draft")
    try:
        with draft.open("xb") as file:
            if mode is not None:
                draft.chmod(mode)
            file.write(new)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def glob(text: str) -> re.Pattern[str]:
    """For relative paths. Without a `/`, a glob matches names at any depth."""
    meanings = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translate(match: re.Match[str]) -> str:
        token = match[0]
        if token.startswith("{") and token != "{":
            choices = (tokens.sub(translate, one) for one in token[1:-1].split(","))
            return f"(?:{'|'.join(choices)})"
        if token.startswith("[") and token != "[":
            return token.replace("[!", "[^", 1)
        return meanings.get(token) or re.escape(token)

    tokens = re.compile(r"\*\*/?|\{[^}]*\}|\[[^]]+\]|.")
    anchored = text.removeprefix("./").lstrip("/") if "/" in text else f"**/{text}"
    return re.compile(tokens.sub(translate, anchored))


def walk(
    folder: Path, rules: list[tuple[Path, str, re.Pattern[str]]]
) -> Iterator[Path]:
    """Files in order, but not `.git` or what a `.gitignore` on the way down names."""
    with suppress(OSError, UnicodeError, re.error):
        for line in map(str.strip, (folder / ".gitignore").read_text().splitlines()):
            if line and not line.startswith("#"):
                rules = [*rules, (folder, line, glob(line.lstrip("!").rstrip("/")))]
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            is_folder = path.is_dir() and not path.is_symlink()
            ignored = path.name == ".git"
            for base, line, names in rules:
                applies = is_folder or not line.endswith("/")
                if applies and names.fullmatch(str(path.relative_to(base))):
                    ignored = not line.startswith("!")
            if not ignored:
                yield from walk(path, rules) if is_folder else [path]


def hits_in(
    path: Path, pattern: re.Pattern[str] | None, context: int
) -> Iterator[dict[str, Any]]:
    if pattern is None:
        yield {"path": path, "line": 0, "text": "", "matched": True}
        return
    try:
        held = None if path.is_symlink() else content(path)
    except (OSError, Error):
        return
    if not held or b"\0" in held:
        return
    lines = re.split("\r?\n", held.decode(errors="replace").removesuffix("\n"))
    matched = {at for at, line in enumerate(lines) if pattern.search(line)}
    near = {at + step for at in matched for step in range(-context, context + 1)}
    for at in sorted(near & set(range(len(lines)))):
        text = lines[at].rstrip()[:MAX_LINE]
        yield {"path": path, "line": at + 1, "text": text, "matched": at in matched}


plugin.serve()
