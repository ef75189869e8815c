"""What can go wrong. Each message says what to do."""

from .protocol import Approval, TurnEnded


class HamesError(Exception):
    """The base of all others. By itself, a failure that the caller did not cause."""


class Invalid(HamesError):
    """The arguments or the configuration are wrong."""


class NotFound(HamesError):
    """There is no such session or call."""


class Busy(HamesError):
    """A turn is already running, or another server has the session."""


class Forbidden(HamesError):
    """The token is wrong, has expired or does not allow this."""


class Incompatible(HamesError):
    """The server lacks this version of the protocol, or this method."""


class Unreachable(HamesError):
    """The server cannot be started or reached."""


class ConnectionLost(HamesError):
    """The connection ended before the answer came, so the method may or may not have been carried out."""


class SessionClosed(HamesError):
    """The session was closed or deleted while it was being followed."""


class ApprovalPending(HamesError):
    """Calls wait for a person, and nothing here answers. The turn stays parked."""

    def __init__(self, approvals: list[Approval]) -> None:
        super().__init__(approvals)
        self.approvals = approvals

    def __str__(self) -> str:
        first = self.approvals[0]
        return (
            f"call {first['call']} of `{first['tool']}` in session {first['session']} waits for approval, and the "
            f"turn stays parked; use session.answer({first['call']}, True), open the session with approve=CALLBACK "
            "or approve='wait', or declare the tool with read_only=True or ask=False"
        )


class TurnFailed(HamesError):
    """The turn ended without its answer. `ended["outcome"]` says how."""

    def __init__(self, ended: TurnEnded) -> None:
        super().__init__(ended)
        self.ended = ended

    def __str__(self) -> str:
        return self.ended.get("error") or f"the turn ended as {self.ended['outcome']}"
