#!/usr/bin/env python3
"""Makes docs/terminal.svg: the real binary in tmux, at work on a copy of examples/sample-project.

The model's replies are scripted. The calls, their results and all that is drawn are real.
"""

from __future__ import annotations

import argparse
import html
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COLUMNS, CELL, LINE, MARGIN = 92, 8.4, 18, 18
PAPER, INK = "#1b1d23", "#d8dbe2"
PALETTE = [
    "#1b1d23",
    "#f0717a",
    "#8fd07a",
    "#e6c16f",
    "#6cb0f5",
    "#cf8df0",
    "#5cc7d1",
    INK,
]
EDIT = {"path": "greet.sh", "old_string": "Helo", "new_string": "Hello"}
REPLIES: list[tuple[str, list[tuple[str, dict[str, str]]]]] = [
    ("", [("read", {"path": "test.sh"}), ("read", {"path": "greet.sh"})]),
    ("The test expects `Hello`, and the script prints `Helo`.", [("edit", EDIT)]),
    ("", [("shell", {"command": "sh test.sh"})]),
    ("The test passes now. The greeting in `greet.sh` had **a typo**.", []),
    ("", [("shell", {"command": "git commit -am 'Fix the greeting'"})]),
]


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        roles = [message["role"] for message in json.loads(body)["messages"]]
        text, calls = REPLIES[roles.count("assistant")]
        functions = [{"name": name, "arguments": json.dumps(a)} for name, a in calls]
        listed = [{"index": at, "function": one} for at, one in enumerate(functions)]
        choice = {"delta": {"content": text, "tool_calls": listed}}
        # As a provider would count, with all but the last messages from its cache.
        tokens = len(body) // 4
        cached = {"cached_tokens": max(0, tokens - 100) * ("assistant" in roles)}
        usage = {
            "prompt_tokens": tokens,
            "completion_tokens": 40,
            "prompt_tokens_details": cached,
        }
        chunk = {"choices": [{**choice, "finish_reason": "stop"}], "usage": usage}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


def colour(codes: list[int]) -> str:
    """Takes the rest of an extended colour off `codes`."""
    if codes.pop(0) == 2:
        return "#" + bytes(codes.pop(0) for _ in range(3)).hex()
    number = codes.pop(0)
    if number < 16:
        return PALETTE[number % 8]
    cube = [(number - 16) // step % 6 for step in (36, 6, 1)]
    levels = [level and 55 + 40 * level for level in cube]
    return "#" + bytes(levels if number < 232 else [number * 10 - 2312] * 3).hex()


def restyle(style: dict[str, str], codes: list[int]) -> None:
    marks = {
        1: ("font-weight", "bold"),
        2: ("opacity", ".6"),
        3: ("font-style", "italic"),
    }
    ends = {
        22: ["font-weight", "opacity"],
        23: ["font-style"],
        39: ["fill"],
        49: ["back"],
    }
    while codes:
        code = codes.pop(0)
        for name in ends.get(code, []) if code else list(style):
            style.pop(name, None)
        if code in marks:
            style.update([marks[code]])
        elif code in (38, 48):
            style["fill" if code == 38 else "back"] = colour(codes)
        elif code // 10 in (3, 9) and code % 10 < 8:
            style["fill"] = PALETTE[code % 10]


def svg(capture: str) -> str:
    """Draws what `tmux capture-pane -e` printed. Each letter is taken to be one column wide."""
    lines, shapes, style = capture.rstrip().split("\n"), [], dict[str, str]()
    for number, line in enumerate(lines):
        column, top, backs, texts = 0, MARGIN + number * LINE, list[str](), []
        for codes, text in re.findall(r"\x1b\[([\d;]*)m|([^\x1b]+)", line):
            if not text:
                restyle(style, [int(code or 0) for code in codes.split(";")])
                continue
            if "back" in style:
                # A row's first tint reaches the right edge, though the capture leaves erased cells out.
                start, cells = (column, len(text)) if backs else (0, COLUMNS)
                band = f'x="{MARGIN + start * CELL:.1f}" y="{top}" width="{cells * CELL:.1f}"'
                backs.append(f'<rect {band} height="{LINE}" fill="{style["back"]}"/>')
            marks = "".join(f' {k}="{v}"' for k, v in style.items() if k != "back")
            for word in re.finditer(r"\S+", text):
                left, width = (
                    MARGIN + (column + word.start()) * CELL,
                    len(word[0]) * CELL,
                )
                place = f'x="{left:.1f}" y="{top + 13}" textLength="{width:.1f}"'
                texts.append(f"<text {place}{marks}>{html.escape(word[0])}</text>")
            column += len(text)
        shapes += backs + texts
    width, height = round(COLUMNS * CELL + 2 * MARGIN), len(lines) * LINE + 2 * MARGIN
    font = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="{font}" font-size="14" fill="{INK}"><rect width="100%" height="100%" rx="8" fill="{PAPER}"/>'
    )
    return "\n".join([head, *shapes, "</svg>\n"])


def capture(binary: Path, home: Path, port: int) -> str:
    project = shutil.copytree(ROOT / "examples/sample-project", home / "greet")
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
    env |= {"COLORTERM": "truecolor", "HAMES_HOME": str(home / ".hames")}

    def run(*command: str | Path) -> str:
        return subprocess.check_output(command, cwd=project, env=env, text=True)

    def tmux(*words: str | Path) -> str:
        return run("tmux", "-S", home / "tmux", *words)

    def wait(text: str) -> None:
        end = time.monotonic() + 30
        while text not in (screen := tmux("capture-pane", "-p")):
            if time.monotonic() > end:
                sys.exit(f"{text!r} did not appear:\n{screen}")
            time.sleep(0.1)
        time.sleep(1)

    run("git", "init", "--quiet", "--initial-branch", "main")
    (home / ".hames").mkdir()
    (home / ".hames/terminal.toml").write_text('theme = "dark"')
    (home / ".hames/config.toml").write_text(f"""
        model = "scripted"
        base_url = "http://127.0.0.1:{port}/v1"
        context_window = 200_000
        budget_usd = 5
        parts.model.prices = {{ input = 3, cache_read = 0.3, output = 15 }}
        permissions.ask = ["command(git commit)"]""")
    tmux("new-session", "-d", "-x", str(COLUMNS), "-y", "50", binary, "--mode", "auto")
    try:
        wait("scripted")
        tmux("send-keys", "The test fails. Find out why and fix it.", "Enter")
        wait("/undo")
        tmux("send-keys", "Commit that.", "Enter")
        wait("Allow this?")
        return tmux("capture-pane", "-p", "-e")
    finally:
        tmux("kill-server")
        run(binary, "daemon", "stop")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    release = ROOT / "target/release/hames"
    parser.add_argument("binary", nargs="?", type=Path, default=release)
    binary = parser.parse_args().binary.resolve()
    if not (binary.is_file() and shutil.which("tmux")):
        sys.exit(f"this needs tmux, and {binary}: cargo build --release")
    server = HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as home:
        screen = capture(binary, Path(home).resolve(), server.server_port)
    (ROOT / "docs/terminal.svg").write_text(svg(screen))


if __name__ == "__main__":
    main()
