"""Agents behind your product. Start with `Hames`, or `AsyncHames` under asyncio."""

from . import errors, protocol
from ._client import AsyncHames
from ._options import SessionOptions
from ._session import AsyncSession
from ._sync import Hames, Session, Turn
from ._tools import Call, Image, Tool, tool
from ._turn import AsyncTurn, Result

__all__ = [
    "AsyncHames",
    "AsyncSession",
    "AsyncTurn",
    "Call",
    "Hames",
    "Image",
    "Result",
    "Session",
    "SessionOptions",
    "Tool",
    "Turn",
    "errors",
    "protocol",
    "tool",
]
