"""Checks the docs' examples and links. docs/development.md has the rules.

Usage: check_docs.py [--list] [PAGE…]. The binary is HAMES_BIN, or the debug build.
Every model is the scripted one, and the proxy for all other hosts refuses and reports.
"""

import functools
import importlib
import json
import os
import pty
import re
import shlex
import shutil
import socketserver
import subprocess
import sys
import tempfile
import threading
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import ClassVar

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
BINARY = Path(os.environ.get("HAMES_BIN", TARGET / "debug/hames")).resolve()
PAGES = ["*.md", "docs/*.md", "sdk/*/README.md", "examples/*/README.md"]
FENCE = re.compile(r"^ *```(.*)\n((?:.*\n)*?) *```$", re.MULTILINE)

# Examples that are not run, by a pattern that is searched for in a line of shell or in
# another block. Commands of hames in them are still parsed.
NOT_RUN = {
    r"^(cargo|pip|npm|\(cd \S+ && npm) ": "builds or installs",
    r"^(\w+=\S+ )*(scripts|bench|examples)/": "is a program of the repository",
    r"^(harbor|claude) |new Codex\(|CodexConfig\(|avante": "needs another product",
    r"^hames attach": "needs a terminal",
    r"generate (zsh|fish)": "needs another shell",
    r"^hames (web|serve)\b": "serves until it is stopped",
    r"^hames mcp login |--set repository=": "needs another host",
    r"store\.use=postgres|^export HAMES_DATABASE_URL": "needs a database",
    r"^hames-fleet ": "needs the fleet",
    r'^\{"seq":': "is a shortened line of a log",
}
# The protocol's example with curl, which crates/hames/tests/it/protocol/http.rs runs.
RUN_ELSEWHERE = r"^call\(\) |\bcall (session|turn)/"
BESIDE_CONFIG = {"mcp.json", "terminal.toml"}
RUNNABLE = {"hames", "export", "eval", "git", "ln"}

FIX = 'call edit {"path": "greet.sh", "old_string": "Helo", "new_string": "Hello"}'
# What the model does when it meets such a line.
SCRIPTS = {
    "Fix the typo in greet.sh": FIX,
    "Make the test pass": FIX,
    "Read the file word.txt, and tell me the word in it.": 'call read {"path": "word.txt"}',
}
TURN = 'hames exec \'call shell {"command": "echo >> README.md"}\''
CLAUDE = """folder=~/.claude/projects/$(pwd | tr -c '[:alnum:]\\n' -)
mkdir -p "$folder"
printf '{"type": "user", "uuid": "1", "sessionId": "%s", "cwd": "%s", "message": %s}\\n' \\
  "$ID" "$PWD" '{"role": "user", "content": "Hello"}' > "$folder/$ID.jsonl"
"""
# What a page takes for granted.
BEFORE = {
    "audit.md": TURN,
    "codex.md": "mkdir -p ~/.local/bin",
    "import.md": f"ID=00000000-0000-4000-8000-000000000000\n{CLAUDE}",
    "memory.md": "hames exec 'say {\"notes\": []}'",
    "sessions.md": f"{TURN}; echo Notes > notes.txt",
    "tools.md": "mkdir src; echo TODO > src/found.rs; touch src/other.rs",
    "undo.md": f"{TURN}; {TURN} --continue; {TURN} --continue",
}
# Programs that examples name, and that would reach other hosts.
STAND_INS = {
    "npx": "exec hames mcp serve --bare",
    "uvx": "exec hames mcp serve --bare",
    "ssh": "exit 255",
}
PRICES = """
[models.scripted]
prices = { input = 1, output = 1 }
[models."anthropic/claude-sonnet-5-5"]
prices = { input = 1, output = 1 }
"""


class Fault(Exception):
    pass


class Proxy(socketserver.StreamRequestHandler):
    asked: ClassVar[list[bytes]] = []

    def handle(self) -> None:
        self.asked.append(self.rfile.readline().strip())
        self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")


@functools.cache
def help_of(*command: str) -> str:
    return subprocess.check_output([BINARY, *command, "--help"], text=True, env={})


@functools.cache
def sources(*patterns: str) -> list[str]:
    files = (file for pattern in patterns for file in ROOT.glob(pattern))
    return [file.read_text() for file in files]


def check_names(words: list[str]) -> None:
    """The subcommands and flags after `hames` must be in its help."""
    command: list[str] = []
    for word in words:
        listed = re.search(r"^Commands:\n((?:.+\n)+)", help_of(*command), re.MULTILINE)
        if not listed or not re.fullmatch(r"[a-z][a-z-]*", word):
            break
        if not re.search(rf"^  {word} ", listed[1], re.MULTILINE):
            raise Fault(f"`{' '.join(['hames', *command])}` has no command {word}")
        command.append(word)
    for word in words[: words.index("--") if "--" in words else None]:
        flag = re.match(r"\[?(--?[a-zA-Z][a-z-]*)", word)
        if flag and not re.search(rf" {flag[1]}[ ,\n]", help_of(*command)):
            raise Fault(f"`{' '.join(['hames', *command])}` has no flag {flag[1]}")


def check_fleet(names: list[str]) -> None:
    """The fleet is not built here, so flags and keys are looked up in its source."""
    source = "".join(sources("crates/hames-fleet/src/*.rs"))
    for name in names:
        if not re.search(
            rf"(^ +(pub )?|\{{ ){name.replace('-', '_')}: ", source, re.MULTILINE
        ):
            raise Fault(f"hames-fleet has no flag or key {name}")


def commands(line: str) -> list[list[str]]:
    """The simple commands in a line of shell, without their redirections."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    found: list[list[str]] = [[]]
    for word in lexer:
        if word in ("|", "||", "&&", "&", ";"):
            found.append([])
        elif word == ">":
            next(lexer)
        elif word.startswith("$(hames "):
            found += [*commands(word[2:-1]), []]
        elif word == "hames" and found[-1][-1:] == ["--"]:
            found.append([word])
        else:
            found[-1].append(word)
    return [command for command in found if command]


def exception(text: str) -> str | None:
    return next((why for rule, why in NOT_RUN.items() if re.search(rule, text)), None)


class Scratch:
    """A page's own home, and a copy of the sample project. Each method checks an
    example, and returns how: `run`, `loaded`, `excerpt`, `parsed` or `unchecked`."""

    def __init__(self, folder: Path, variables: dict[str, str]) -> None:
        self.project, self.home = folder / "project", folder / "home"
        shutil.copytree(ROOT / "examples/sample-project", self.project)
        for made in (self.home, folder / "bin", folder / "user"):
            made.mkdir()
        (folder / "bin/hames").symlink_to(BINARY)
        for name, script in STAND_INS.items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / "bin" / name).chmod(0o755)
        (self.home / "config.toml").write_text(PRICES)
        self.variables = variables | {
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
            "HOME": f"{folder}/user",
            "HAMES_HOME": str(self.home),
        }
        self.exports = ""
        self.run(
            "git init -q; git add .; git -c user.name=a -c user.email=a commit -qm a"
        )

    def run(self, script: str, refusal: str = "", screen: bool = False) -> str:
        """Runs it as a person would who answers yes. It must succeed, or so refuse."""
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"y\n" * 3)
        try:
            done = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", self.exports + script],
                cwd=self.project,
                env=self.variables,
                stdin=terminal,
                stdout=terminal if screen else subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                timeout=300,
                check=False,
            )
        finally:
            os.close(keyboard)
            os.close(terminal)
        if refusal not in done.stderr or bool(done.returncode) != bool(refusal):
            said = f"{done.stdout or ''}{done.stderr}".strip()
            raise Fault(f"exit code {done.returncode}: {said}")
        return done.stdout

    def parse(self, words: list[str]) -> None:
        check_names(words)
        end = words.index("--") if "--" in words else len(words)
        self.run(shlex.join(["hames", *words[:end], "--help"]))

    def shell(self, line: str) -> str:
        if re.search(RUN_ELSEWHERE, line):
            return "run: by a test in Rust"
        if why := exception(line):
            how = "unchecked"
            for program, *words in commands(line):
                if program == "hames":
                    self.parse(words)
                    how = "parsed"
                elif program == "hames-fleet":
                    check_fleet([word[2:] for word in words if word.startswith("--")])
                    how = "parsed"
                elif (
                    re.fullmatch(r"\w+/\S+", program) and not (ROOT / program).exists()
                ):
                    raise Fault(f"there is no {program}")
            return f"{how}: {why}"
        for program, *words in commands(line):
            if program not in RUNNABLE:
                raise Fault(f"{program} is neither in RUNNABLE nor in NOT_RUN")
            if program == "hames":
                self.parse(words)
        if re.match(r"hames( +[-\"#]| review|$)", line):
            self.run(line, refusal="this needs a terminal")
            return "parsed: needs a terminal"
        if re.search(r"\bID\b", line):
            self.run(TURN)
            latest = json.loads(self.run("hames sessions list --json"))[0]["session"]
            line = re.sub(r"\bID\b", latest, line)
        self.run(line)
        if line.startswith("export "):
            self.exports += f"{line}\n"
        return "run"

    def find_loaded(self, name: str, flags: str = "") -> None:
        rows = json.loads(self.run(f"hames loaded --json {flags}"))
        rows = [row for row in rows if name in row["origin"]]
        if not rows or any(row.get("skipped") for row in rows):
            raise Fault(f"hames does not load it: {rows}")

    def file(self, name: str, text: str, later: str) -> str:
        """A block that names its file. `later` is the shell that follows on its page."""
        path = (self.home if name in BESIDE_CONFIG else self.project) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        plugin = str(ROOT / "examples/plugins/company-policy")
        path.write_text(text.replace("/opt/corp/approvals", plugin))
        if name == "terminal.toml":
            # Preferences are read before the session is looked for.
            self.run("hames --resume none", refusal="no session", screen=True)
        elif name == "policy.toml":
            self.run("hames policy list --policy policy.toml")
        elif name == "mcp.json" or name.startswith(".hames/"):
            self.find_loaded(name)
        elif re.search(
            rf"^hames .*\b{re.escape(name.split('/')[0])}\b", later, re.MULTILINE
        ):
            return "run"
        else:
            raise Fault(f"no later command uses {name}")
        return "loaded"

    def block(self, language: str, text: str) -> str:
        if why := exception(text):
            return f"unchecked: {why}"
        if language == "toml" and "tenants" in (table := tomllib.loads(text)):
            tenants = table["tenants"].values()
            check_fleet([*table, *(key for tenant in tenants for key in tenant)])
            return "parsed: needs the fleet"
        if language == "toml":
            (self.home / "example.toml").write_text(text)
            flags = '--config "$HAMES_HOME/example.toml"'
            self.run(f"hames parts {flags}")
            if "hooks" in tomllib.loads(text):
                self.find_loaded("example.toml", flags)
            return "loaded"
        if language == "json" and "agent_servers" in text:
            self.parse(json.loads(text)["agent_servers"]["hames"]["args"])
            return "parsed: needs an editor"
        if language == "yaml" and (args := re.search(r"args: (.*)", text)):
            self.parse(["exec", *shlex.split(args[1])])
            action = (ROOT / "action.yml").read_text()
            for name in re.findall(r"outputs\.([\w-]+)", text):
                if f"\n  {name}:\n" not in action:
                    raise Fault(f"action.yml has no output {name}")
            return "parsed: needs GitHub"
        if language == "js":
            prompt = f"call code {json.dumps({'source': text})}"
            answer = self.run(shlex.join(["hames", "exec", prompt]))
            if "found.rs" not in answer or "other.rs" in answer:
                raise Fault(f"the script gave {answer}")
            return "run"
        if language in ("python", "ts", "html"):
            examples = sources("examples/**/*.py", "examples/**/*.ts")
            if not any(unindented(text) in unindented(file) for file in examples):
                raise Fault("it is not an excerpt of a file in examples/")
            return "excerpt"
        raise Fault("nothing checks this block, and it is not in NOT_RUN")


def unindented(text: str) -> str:
    return "\n".join(line.strip() for line in text.strip().split("\n"))


def check_link(page: Path, link: str) -> str:
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not target.exists():
        raise Fault(f"there is no {name}")
    if anchor:
        headings = re.findall(
            r"^#+ (.*)", FENCE.sub("", target.read_text()), re.MULTILINE
        )
        slugs = (re.sub(r"[^\w -]", "", heading.lower()) for heading in headings)
        if anchor not in (slug.replace(" ", "-") for slug in slugs):
            raise Fault(f"{target.name} has no heading #{anchor}")
    return "link"


def check_mention(words: list[str]) -> str:
    check_names(words)
    return "mention"


Check = tuple[int, str, Callable[[], str]]


def checks(page: Path, scratch: Scratch) -> Iterator[Check]:
    """Each thing to check on a page: its line, its text, and how."""
    text = page.read_text()
    blocks = list(FENCE.finditer(text))
    for block in blocks:
        (language, _, name), body = block[1].partition(" "), block[2]
        at = text.count("\n", 0, block.start()) + 1
        if language == "sh":
            for line in re.finditer(r"^[^#\n](?:.*\\\n)*.*", body, re.MULTILINE):
                below = body.count("\n", 0, line.start()) + 1
                command = line[0].replace("\\\n", "")
                yield at + below, command, partial(scratch.shell, command)
        elif name:
            after = (other for other in blocks if other.start() > block.start())
            later = "".join(other[2] for other in after if other[1] == "sh")
            yield at, f"```{block[1]}", partial(scratch.file, name, body, later)
        elif language == "text":
            yield at, "```text", lambda: "unchecked: is a diagram or a transcript"
        else:
            yield at, f"```{language}", partial(scratch.block, language, body)
    prose = FENCE.sub(lambda block: "\n" * block[0].count("\n"), text)
    for at, words in enumerate(prose.split("\n"), 1):
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", words):
            yield at, link, partial(check_link, page, link)
        for span in re.findall(r"`([^`]+)`", words):
            # Not the first line of a signed text, such as `hames log 1`.
            if re.match(r"hames (?!\w+ 1$)", span):
                yield at, span, partial(check_mention, span.split()[1:])


def check_page(page: Path, variables: dict[str, str]) -> list[tuple[str, str]]:
    """Each example's place and text, with how it was checked or what is wrong."""
    results = []
    with tempfile.TemporaryDirectory(prefix="hames-docs.") as folder:
        scratch = Scratch(Path(folder).resolve(), variables)
        scratch.run(BEFORE.get(page.name, ""))
        for line, text, check in checks(page, scratch):
            try:
                how = check()
            except (Fault, ValueError) as fault:
                how = f"FAULT: {fault}"
            results.append((f"{os.path.relpath(page)}:{line}: {text}", how))
        if any(scratch.home.glob("daemon*")):
            scratch.run("hames daemon stop")
    return results


def start_servers() -> dict[str, str]:
    """Starts the model and the proxy, and returns the variables that lead to them."""
    sys.path.insert(0, str(ROOT / "sdk/python/tests"))
    model = importlib.import_module("model")
    model.EXAMPLES.update(SCRIPTS)
    proxy = socketserver.TCPServer(("127.0.0.1", 0), Proxy)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{proxy.server_address[1]}"
    return {
        "HAMES_MODEL": "scripted",
        "HAMES_BASE_URL": model.serve(),
        "HTTP_PROXY": address,
        "HTTPS_PROXY": address,
        "TERM": "xterm",
        "NPM_TOKEN": "a-token-for-the-example",
        "TICKETS_TOKEN": "a-token-for-the-example",
    }


def main() -> int:
    if not BINARY.is_file():
        sys.exit(f"check_docs.py: there is no {BINARY}; build it, or set HAMES_BIN")
    named = [Path(word).resolve() for word in sys.argv[1:] if word != "--list"]
    pages = named or sorted(page for pattern in PAGES for page in ROOT.glob(pattern))
    with ThreadPoolExecutor(4) as pool:
        checked = pool.map(partial(check_page, variables=start_servers()), pages)
        results = [result for page in checked for result in page]
    results += [(repr(line), "FAULT: asked for another host") for line in Proxy.asked]
    for example, how in results:
        is_listed = "--list" in sys.argv and how not in ("link", "mention")
        if is_listed or how.startswith("FAULT"):
            print(f"{example}\n    {how}")
    counts = Counter(how.partition(":")[0] for _, how in results)
    print(
        f"Examples: {counts['run']} run, {counts['loaded']} loaded, "
        f"{counts['excerpt']} excerpts of tested files, {counts['parsed']} only parsed, "
        f"{counts['unchecked']} unchecked. Also {counts['link']} links, and "
        f"{counts['mention']} commands in the text. Faults: {counts['FAULT']}."
    )
    return 1 if counts["FAULT"] else 0


if __name__ == "__main__":
    sys.exit(main())
