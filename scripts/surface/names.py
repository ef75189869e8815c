"""What no schema holds: environment variables, the keys of task files, the Action's names, and the fleet's flags and keys."""

import re
from collections.abc import Iterator
from pathlib import Path

CRATES = Path(__file__).resolve().parents[2] / "crates"
# Marks a command's processes, for hames alone to read.
INTERNAL = {"HAMES_JOB"}
ITEMS = [
    ("eval key", "hames/src/cli/eval/tasks.rs", "Written"),
    ("terminal.toml key", "hames-tui/src/lib.rs", "Preferences"),
    ("run key", "hames-agent/src/team/graph.rs", "Graph"),
    ("run key task", "hames-agent/src/team/graph.rs", "Task"),
    ("fleet flag", "hames-fleet/src/main.rs", "Cli"),
    ("fleet command", "hames-fleet/src/main.rs", "Command"),
    ("fleet command Batch", "hames-fleet/src/batch.rs", "BatchArgs"),
    ("fleet key", "hames-fleet/src/config.rs", "Config"),
    ("fleet key tenants.*", "hames-fleet/src/config.rs", "Tenant"),
]


def members(file: str, name: str) -> Iterator[str]:
    """The fields of a struct, or the variants of an enum with theirs, as rustfmt lays them out."""
    text = (CRATES / file).read_text()
    [body] = re.findall(rf"(?ms)^(?:pub )?(?:struct|enum) {name} \{{\n(.*?)^\}}", text)
    body = re.sub(r"(?m)^ *///.*\n", "", body)
    for member in re.findall(r"(?m)(?:^    #.*\n)*^    \w.*\n(?:        .*\n)*", body):
        if re.search(r"hide = true|serde\(skip\)|command\(subcommand\)", member):
            continue
        own, *fields = re.findall(
            r"^ {4}(?:pub )?\w+|\b\w+(?=: )",
            re.sub(r"(?m)^ *#.*", "", member),
            re.MULTILINE,
        )
        yield (own := own.split()[-1])
        yield from (f"{own} {field}" for field in fields)


def lines() -> Iterator[str]:
    for file in CRATES.glob("*/src/**/*.rs"):
        found = set(re.findall(r'"(HAMES_[A-Z_]+)"', file.read_text()))
        yield from (f"variable {name}" for name in found - INTERNAL)
    for title, path, name in ITEMS:
        yield from (f"{title} {member}" for member in members(path, name))
    action = (CRATES.parent / "action.yml").read_text()
    for side, body in re.findall(r"(?m)^(input|output)s:\n((?: .*\n)+)", action):
        yield from (
            f"action {side} {name}" for name in re.findall(r"(?m)^  ([\w-]+):", body)
        )
