"""Asks a company's approval service about each call that is not read-only."""

import json
import os
from typing import Any
from urllib.request import Request as Post
from urllib.request import urlopen

from hames_plugin import Plugin, Request

CHANGES = ("writes", "runs", "network", "grants", "external")
SENT = ("session", "call", "tool", "arguments", "effects", "caller")
plugin = Plugin()


@plugin.policy(settings={"url": "https://approvals.example.com/check", "timeout": 10})
def approvals(request: Request) -> dict[str, str] | str:
    # The strictest policy wins, so "allow" only means that this one has no objection.
    if not any(request["effects"].get(change) for change in CHANGES):
        return "allow"
    try:
        answer = ask(request)
        if answer["decision"] not in ("allow", "ask", "deny"):
            raise ValueError(f"{answer['decision']!r} is not allow, ask or deny")
        return {"decision": answer["decision"], "reason": answer.get("reason") or ""}
    except Exception as error:  # noqa: BLE001
        reason = f"the approval service gave no decision: {error}"
        return {"decision": "deny", "reason": reason}


def ask(request: Request) -> Any:
    token = os.environ.get("APPROVALS_TOKEN", "").strip()
    if not token:
        raise ValueError("APPROVALS_TOKEN is not set")
    body = json.dumps({key: request[key] for key in SENT}).encode()
    post = Post(request.settings["url"], body, {"Content-Type": "application/json"})
    # An ordinary header would follow a redirect to another host.
    post.add_unredirected_header("Authorization", f"Bearer {token}")
    with urlopen(post, timeout=request.settings["timeout"]) as response:
        # As after a redirect to a login page: that is no answer to this call.
        if response.url != post.full_url:
            raise ValueError(f"it redirects to {response.url}")
        return json.load(response)


plugin.serve()
