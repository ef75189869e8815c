"""Finds the user's model, and adds the caps of one click. A product would simply name its model."""

import tomllib
from pathlib import Path
from typing import Any

from hames import Hames, errors

OF_THE_MODEL = ("model", "base_url", "api", "context_window", "effort")
NO_MODEL = """no model is configured. Name one, with its provider's key in the environment:
  examples/shipments/start --model PROVIDER/NAME
  examples/shipments/start --model NAME --base-url URL
or set HAMES_MODEL, or `model` in hames's config.toml. `hames models` lists the providers."""


def users_model(hames: Hames, chosen: dict[str, str]) -> dict[str, Any]:
    """The profile `embedded` reads no config.toml. Only the model is taken from that: its rules could skip approval."""
    settings = hames.call("config/read", {"setup": {"config": {**chosen}}})["settings"]
    config: dict[str, Any] = {each["key"]: each["value"] for each in settings if each["key"] in OF_THE_MODEL}
    if not config.get("model"):
        raise errors.Invalid(NO_MODEL)
    for setting in settings:
        file = Path(setting.get("source", "").rpartition(":")[0])
        if setting["key"].startswith(("providers.", "models.", "parts.model.")) and file.is_file():
            # From the file itself, as `config/read` blanks what may be secret, such as headers.
            _copy(setting["key"], tomllib.loads(file.read_text("utf-8")), config)
    return config


def _copy(key: str, source: dict[str, Any], target: dict[str, Any]) -> None:
    """Copies the value at a dotted key, whose names may have dots of their own."""
    for name, value in source.items():
        if key == name:
            target[name] = value
        elif key.startswith(f"{name}.") and isinstance(value, dict):
            _copy(key.removeprefix(f"{name}."), value, target.setdefault(name, {}))


def capped(hames: Hames, config: dict[str, Any], usd: float, tokens: int, steps: int) -> dict[str, Any]:
    """Dollars can only be counted for a model with a price. Tokens and steps hold for any."""
    config = config | {"budget_tokens": tokens, "max_steps": steps}
    try:
        return _tried(hames, config | {"budget_usd": usd})
    except errors.Invalid as error:
        if "price" not in str(error):
            raise
        return _tried(hames, config)


def _tried(hames: Hames, config: dict[str, Any]) -> dict[str, Any]:
    """So that a wrong setting or a missing key shows at the start, and not at the first click."""
    session = hames.create(config=config)
    session.close()
    hames.delete(session.id)
    return config
