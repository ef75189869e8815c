"""A session's options, and the protocol's setup that they come to."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from ._tools import AnyTool
from .errors import Invalid
from .protocol import Approval, Fragment, Setup, Verdict

Decision: TypeAlias = bool | Verdict | None
Approver: TypeAlias = Callable[[Approval], Decision | Awaitable[Decision]] | Literal["wait"] | None


class SessionOptions(TypedDict, total=False):
    """What `create` and `resume` take."""

    model: str
    """`provider/name`, or a name at `base_url`."""
    base_url: str
    api_key: str
    """The model's key, for this session alone. It is never stored."""
    budget_usd: float
    system: str
    """The system prompt, which is fixed at the first request."""
    fragments: Mapping[str, str]
    """Standing context, by name."""
    tools: Sequence[Callable[..., Any]]
    labels: Mapping[str, str]
    """Your own names for a new session, by which it is listed, costed and deleted."""
    approve: Approver
    """Answers approvals, or with `"wait"` lets another process. Without it, an approval raises `ApprovalPending`."""
    profile: str
    """`embedded`, the default, has only your prompt and tools. `coding` is the coding agent."""
    folder: str | os.PathLike[str]
    config: Mapping[str, Any]
    """Any other configuration, shaped like a file's."""
    setup: Setup
    """Any other field of the protocol's setup."""


def fragments_of(texts: Mapping[str, str]) -> list[Fragment]:
    return [{"name": name, "text": text} for name, text in texts.items()]


def setup_of(options: SessionOptions, tools: Mapping[str, AnyTool], host: str) -> dict[str, Any]:
    known = SessionOptions.__annotations__
    if unknown := options.keys() - known:
        raise Invalid(f"a session has no option `{min(unknown)}`; use config=, setup= or one of {', '.join(known)}")
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    setup: dict[str, Any] = {"entry": "python", **given.get("setup", {}), "host": host}
    config = {**setup.get("config", {}), **given.get("config", {})}
    config |= {key: given[key] for key in ("model", "base_url", "budget_usd") if key in given}
    if unasked := [f"tool({name})" for name, tool in tools.items() if not tool._ask]:
        permissions = config.get("permissions", {})
        config["permissions"] = {**permissions, "allow": [*permissions.get("allow", []), *unasked]}
    converters: dict[str, Callable[[Any], object]] = {
        "api_key": str,
        "system": str,
        "profile": str,
        "labels": dict,
        "folder": os.fspath,
        "fragments": fragments_of,
    }
    setup |= {key: convert(given[key]) for key, convert in converters.items() if key in given}
    return setup | {"config": config, "tools": [*setup.get("tools", []), *(tool._spec for tool in tools.values())]}
