#!/usr/bin/env python3
"""Times the terminal interface on a pseudo-terminal: its start, its keys in a long session, and its idle CPU.

Run it on Linux after `cargo build --release`; it needs `unshare` and `ip`. With --codex and --pi it times those
programs' starts too, in turns. Everything runs with a cleared environment, in a network of only loopback.

A start is usable once the model's name is on the screen and a typed letter has appeared there.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import multiprocessing
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median, quantiles

MODEL, PORT, CALLS_IN_A_REPLY = "scripted-1", 8080, 99
URL = f"http://127.0.0.1:{PORT}/v1"
PROSE = """## A heading\n\nSome **streamed** words with `code` in them, long enough to wrap at the edge of any \
terminal that is a hundred and twenty columns wide.\n\n- one\n- two\n\n```rust\nfn main() { println!("hi"); }\n```\n\n"""
# A program may wait for these answers, which any real terminal gives at once.
ANSWERS = {
    b"\x1b[6n": b"\x1b[1;1R",
    b"\x1b[?u": b"\x1b[?0u",
    b"\x1b]10;?": b"\x1b]10;rgb:ffff/ffff/ffff\x1b\\",
    b"\x1b]11;?": b"\x1b]11;rgb:0000/0000/0000\x1b\\",
    b"\x1b[c": b"\x1b[?62;22c",
}
QUERY = re.compile(b"|".join(map(re.escape, ANSWERS)))


class Model(BaseHTTPRequestHandler):
    """Follows the last prompt: `fill N` makes N messages, and `stream` sends 200 pieces a second without end."""

    disable_nagle_algorithm = True

    def send(self, finish: str | None = None, **delta: object) -> None:
        chunk = {"choices": [{"delta": delta, "finish_reason": finish}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        messages = json.loads(body)["messages"]
        *_, order = re.finditer(rb"please (?:fill (\d+)|stream)", body)
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            while not order[1]:
                for piece in re.findall(r"\S+\s*", PROSE):
                    self.send(content=piece)
                    time.sleep(0.005)
            numbers = range(len(messages), len(messages) + CALLS_IN_A_REPLY)
            calls = [
                {"index": at, "function": {"name": "read", "arguments": arguments}}
                for at, number in enumerate(numbers)
                for arguments in [json.dumps({"path": f"files/{number}"})]
            ]
            if len(messages) < int(order[1]):
                self.send("tool_calls", content=PROSE, tool_calls=calls)
            else:
                self.send("stop", content=f"Filled with {len(messages)} messages.")
            self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, format: str, *args: object) -> None:
        pass


class Terminal:
    def __init__(self, command: list[str], root: Path) -> None:
        env = environment(root)
        self.output = bytearray()
        self.began = time.monotonic()
        pid, self.fd = pty.fork()
        if pid == 0:
            termios.tcsetwinsize(0, (40, 120))
            os.chdir(root / "project")
            os.execvpe(command[0], command, env)

    def read(self, seconds: float) -> None:
        if select.select([self.fd], [], [], seconds)[0]:
            try:
                more = os.read(self.fd, 1 << 16)
            except OSError:
                sys.exit(f"the program ended: {self.output[-2000:]!r}")
            self.output += more
            os.write(self.fd, b"".join(ANSWERS[ask] for ask in QUERY.findall(more)))

    def rest(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.read(left)

    def wait(self, keys: str, shown: str) -> float:
        """The milliseconds from pressing `keys` until `shown` is written."""
        self.output.clear()
        began = time.monotonic()
        os.write(self.fd, keys.encode())
        while shown.encode() not in self.output:
            self.read(1)
            if time.monotonic() - began > 120:
                sys.exit(f"{shown!r} did not appear: {self.output[-2000:]!r}")
        return (time.monotonic() - began) * 1000

    def start(self) -> tuple[float, float]:
        """The milliseconds until a typed letter has appeared, and until the model's name has too."""
        letter, typed, echoed = "ж".encode(), 0.0, 0.0
        while not (echoed and MODEL.encode() in self.output):
            # Some programs drop what was typed early, so it is typed again.
            is_raw = not termios.tcgetattr(self.fd)[3] & termios.ECHO
            if is_raw and not echoed and time.monotonic() > typed + 0.02:
                typed = time.monotonic()
                os.write(self.fd, letter)
            self.read(0.001)
            since = (time.monotonic() - self.began) * 1000
            echoed = echoed or (since if letter in self.output else 0)
            if since > 60_000:
                sys.exit(f"no usable frame came: {self.output[-2000:]!r}")
        return echoed, since


def environment(root: Path) -> dict[str, str]:
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(root),
        "TERM": "xterm-256color",
        "LANG": "C.UTF-8",
        "KEY": "none",
        "PI_OFFLINE": "1",
        "PI_TELEMETRY": "0",
    }


def started() -> list[int]:
    """This is process 1 of its own namespace, so all others are its own."""
    kept = {1, *(child.pid for child in multiprocessing.active_children())}
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if pid not in kept]


def end_all(terminal: Terminal) -> None:
    while pids := started():
        for pid in pids:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
    os.close(terminal.fd)


def usage() -> tuple[float, float]:
    """CPU milliseconds and resident megabytes of all that was started."""
    pids = started()
    # The number of a process's own clock, which also counts its threads that have ended.
    nanos = sum(time.clock_gettime_ns(~pid << 3 | 2) for pid in pids)
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return nanos / 1e6, pages * os.sysconf("SC_PAGESIZE") / 1e6


@contextlib.contextmanager
def home() -> Iterator[Path]:
    """With an empty repository, and each program set up for the scripted model."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        root = Path(name)
        subprocess.run(["git", "init", "--quiet", root / "project"], check=True)
        pi = {"baseUrl": URL, "api": "openai-completions", "apiKey": "none"}
        files = {
            ".config/hames/config.toml": f"""
                model = "{MODEL}"
                base_url = "{URL}"
                context_window = 10_000_000""",
            ".codex/config.toml": f"""
                model = "{MODEL}"
                model_provider = "own"
                model_providers.own = {{ name = "own", base_url = "{URL}", env_key = "KEY" }}
                projects."{root}/project".trust_level = "trusted"
                check_for_update_on_startup = false
                analytics.enabled = false
                feedback.enabled = false
                otel.metrics_exporter = "none"
                features.plugins = false""",
            ".pi/agent/models.json": json.dumps(
                {"providers": {"own": {**pi, "models": [{"id": MODEL}]}}}
            ),
        }
        for path, text in files.items():
            (root / path).parent.mkdir(parents=True)
            (root / path).write_text(text)
        yield root


def starts(commands: dict[str, list[str]], runs: int) -> dict[str, float]:
    """Each is cold: no daemon is left from the last. The first run only sets up the home."""
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    with home() as root:
        for _ in range(runs + 1):
            for name, command in commands.items():
                terminal = Terminal(command, root)
                times[name].append(terminal.start())
                terminal.rest(0.2)
                end_all(terminal)
    medians = {}
    for name, (_, *pairs) in times.items():
        echoed, usable = zip(*pairs, strict=True)
        medians[name] = median(usable)
        print(
            f"{name}: usable after {median(usable):.1f} ms ({min(usable):.1f} to {max(usable):.1f}); "
            f"a letter shows after {median(echoed):.1f} ms"
        )
    return medians


def long_session(binary: str, messages: int, keys: int, idle: float) -> list[str]:
    with home() as root:
        (root / "project/files").mkdir()
        for number in range(messages + CALLS_IN_A_REPLY):
            (root / f"project/files/{number}").write_text(f"File {number}.\n")
        fill = [binary, "exec", "--max-steps", "100000", f"please fill {messages}"]
        filled = subprocess.run(
            fill,
            cwd=root / "project",
            env=environment(root),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=False,
        )
        if filled.returncode:
            sys.exit(f"cannot make the long session: {filled.stderr[-2000:]}")
        terminal = Terminal([binary, "--continue"], root)
        print(f"{filled.stdout.strip()} It opens in {terminal.start()[1]:.0f} ms")
        terminal.wait("\x03", "draft back")
        terminal.wait("please stream\r", "streamed")
        delays = []
        for number in range(keys):
            # No such letter is in the stream.
            letter = chr(0x4E00 + number)
            delays.append(terminal.wait(letter, letter))
            terminal.rest(0.023)
        cuts = quantiles(delays, n=100, method="inclusive")
        print(
            f"key to screen while streaming: p50 {cuts[49]:.2f} ms, p99 {cuts[98]:.2f} ms, most {max(delays):.2f} ms"
        )
        print(
            f"esc to the end of the turn: {terminal.wait(chr(27), 'Interrupted'):.0f} ms"
        )
        print(
            f"the first page of the pager: {terminal.wait(chr(15), 'Transcript'):.0f} ms"
        )
        terminal.wait("q", MODEL)
        terminal.rest(3)
        before, written = usage(), len(terminal.output)
        terminal.rest(idle)
        (cpu, memory), written = usage(), len(terminal.output) - written
        print(
            f"idle for {idle:g} s, with the daemon: {cpu - before[0]:.2f} ms of CPU, {written} bytes written, "
            f"memory from {before[1]:.0f} to {memory:.0f} MB"
        )
        end_all(terminal)
    limits = {
        "a key takes 16 ms": cuts[98] >= 16,
        "idling takes CPU": cpu - before[0] > idle,
    }
    return [text for text, is_passed in limits.items() if is_passed]


def main() -> None:
    release = Path(__file__).resolve().parents[1] / "target/release/hames"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", nargs="?", type=Path, default=release)
    parser.add_argument("--codex", type=Path, help="its native binary")
    parser.add_argument("--pi", type=Path, help="its command; `node` must be on PATH")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--keys", type=int, default=400)
    parser.add_argument("--idle", type=float, default=20, help="seconds")
    options = parser.parse_args()
    for path in filter(None, (options.binary, options.codex, options.pi)):
        if not shutil.which(path.absolute()):
            sys.exit(f"{path} is not a program")
    if "BENCH_ISOLATED" not in os.environ or os.getpid() != 1:
        user = ["--map-root-user"] if os.geteuid() else []
        unshare = ["unshare", *user, "--net", "--pid", "--kill-child", "--mount-proc"]
        inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable]
        env = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin", "BENCH_ISOLATED": "1"}
        os.execvpe("unshare", [*unshare, *inside, "-u", *sys.argv], env)

    server = ThreadingHTTPServer(("127.0.0.1", PORT), Model)
    multiprocessing.Process(target=server.serve_forever, daemon=True).start()
    binary = str(options.binary.resolve())
    commands = {"hames": [binary]}
    if options.codex:
        commands["codex"] = [str(options.codex.absolute())]
    if options.pi:
        commands["pi"] = [str(options.pi.absolute()), "--model", f"own/{MODEL}"]
    others = starts(commands, options.runs)
    own, missed = others.pop("hames"), []
    if others:
        ratio = own / min(others.values())
        print(f"hames takes {ratio:.3f} of the time of the fastest other")
        missed += ["the start takes over a quarter"] if ratio > 0.25 else []
    missed += long_session(binary, options.messages, options.keys, options.idle)
    sys.exit("; ".join(missed) or None)


if __name__ == "__main__":
    main()
