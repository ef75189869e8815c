"""Parts of hames, written in Python. Make a `Plugin`, decorate functions and classes with it, and call `serve`.

The binary carries these files for plugins to import, so they use the standard library alone, and little of that:
every import here delays the start of a session.
"""

from ._handles import Call, Request, Turn
from ._peer import Error, Halted, ModelFailed, Overflow
from ._plugin import Plugin

__all__ = ["Call", "Error", "Halted", "ModelFailed", "Overflow", "Plugin", "Request", "Turn"]
