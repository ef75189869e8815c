"""How each agent is run unattended: its native binary if it has one, with telemetry and update checks off."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

MODEL, PORT = "scripted", 8080
URL = f"http://127.0.0.1:{PORT}/v1"
# So that nobody compacts.
WINDOW = 100_000_000


@dataclass(frozen=True)
class Contender:
    name: str
    sandboxed: bool
    installed: Path
    # The prompt follows each.
    start: list[str]
    resume: list[str]
    variables: dict[str, str]
    # In its home folder.
    files: dict[str, str] = field(default_factory=dict)


def hames() -> Contender:
    binary = os.environ["HAMES_BIN"]
    start = [binary, "exec", "--base-url", URL, "--model", MODEL]
    start += ["--context-window", str(WINDOW), "--max-steps", "100000"]
    return Contender(
        "hames",
        True,
        Path(binary),
        start,
        [*start, "--continue"],
        {"HAMES_API_KEY": "none"},
    )


def codex(folder: Path) -> Contender:
    binary = str(
        next(folder.glob("node_modules/@openai/codex-linux-*/vendor/*/bin/codex"))
    )
    config = f"""
        model = "{MODEL}"
        model_provider = "own"
        model_context_window = {WINDOW}
        model_providers.own = {{ name = "own", base_url = "{URL}", wire_api = "responses", env_key = "KEY" }}
        approval_policy = "never"
        sandbox_mode = "workspace-write"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        otel.metrics_exporter = "none"
        features.plugins = false
    """
    start, resume = [binary, "exec"], [binary, "exec", "resume", "--last"]
    return Contender(
        "Codex",
        True,
        folder,
        start,
        resume,
        {"KEY": "none"},
        {".codex/config.toml": config},
    )


def grok(folder: Path) -> Contender:
    start = [str(folder / "home/bin/grok"), "--always-approve", "--no-auto-update"]
    variables = {
        "XAI_API_KEY": "none",
        "GROK_TELEMETRY_ENABLED": "0",
        "GROK_DISABLE_AUTOUPDATER": "1",
    }
    config = f"""
        cli.auto_update = false
        features = {{ telemetry = false, remote_fetch = false }}
        models.default = "{MODEL}"
        model.{MODEL} = {{ model = "{MODEL}", base_url = "{URL}", api_key = "none", context_window = {WINDOW} }}
    """
    commands = [*start, "-p"], [*start, "--continue", "-p"]
    return Contender(
        "Grok Build",
        False,
        folder / "home",
        *commands,
        variables,
        {".grok/config.toml": config},
    )


def pi(folder: Path) -> Contender:
    binary, flags = (
        str(folder / "node_modules/.bin/pi"),
        ["--model", f"own/{MODEL}", "--print"],
    )
    models = [{"id": MODEL, "contextWindow": WINDOW}]
    own = {
        "baseUrl": URL,
        "api": "openai-completions",
        "apiKey": "none",
        "models": models,
    }
    files = {".pi/agent/models.json": json.dumps({"providers": {"own": own}})}
    commands = [binary, *flags], [binary, "--continue", *flags]
    return Contender(
        "Pi", False, folder, *commands, {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}, files
    )


def opencode(folder: Path) -> Contender:
    start = [str(folder / "node_modules/.bin/opencode"), "run", "--auto"]
    unused = ["AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE"]
    own = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": URL, "apiKey": "none"},
        "models": {MODEL: {"limit": {"context": WINDOW, "output": 8192}}},
    }
    config = {
        "model": f"own/{MODEL}",
        "enabled_providers": ["own"],
        "provider": {"own": own},
    }
    return Contender(
        "OpenCode",
        False,
        folder / "node_modules/opencode-ai",
        start,
        [*start, "--continue"],
        {f"OPENCODE_DISABLE_{name}": "1" for name in unused},
        {".config/opencode/opencode.json": json.dumps(config)},
    )


def peers() -> list[Contender]:
    return [
        each(Path(os.environ["PEERS"], each.__name__))
        for each in (codex, grok, pi, opencode)
    ]
