"""The three ways to a server. Each carries whole messages."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

from .errors import Forbidden, Invalid, Unreachable

MAX_BYTES = 32 << 20
# The server limits what it reads, but a page of events may be longer.
_LONGEST_LINE = 1 << 30


@dataclass
class Wire:
    """`send` and `receive` raise an `OSError` once it has ended."""

    send: Callable[[str], Awaitable[None]]
    receive: Callable[[], Awaitable[str | bytes]]
    close: Callable[[], Awaitable[None]]


def _lines(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, end: Callable[[], Awaitable[str]]) -> Wire:
    async def send(message: str) -> None:
        writer.write(message.encode() + b"\n")
        await writer.drain()

    async def receive() -> bytes:
        line = await reader.readline()
        if not line.endswith(b"\n"):
            raise ConnectionError(await end())
        return line

    async def close() -> None:
        writer.close()
        await end()

    return Wire(send, receive, close)


def _own_binary() -> Path | None:
    """The binary that came in this package's wheel, if one did. Its folder need not be on the PATH."""
    site = Path(__file__).parents[1]
    for installed in metadata.distributions(name="hames", path=[str(site)]):
        for line in (installed.read_text("RECORD") or "").splitlines():
            if (recorded := line.partition(",")[0]).endswith("bin/hames"):
                # `pip install --target` moves it to the first place, and records the second.
                return next(filter(Path.is_file, [site / "bin/hames", site / recorded]), None)
    return None


async def spawn(binary: str | os.PathLike[str] | None, args: Sequence[str], env: Mapping[str, str] | None) -> Wire:
    """Starts `hames serve --stdio`, which exits when its input ends, so also when this process is killed."""
    variables = {**os.environ, **(env or {})}
    name = os.fspath(binary or variables.get("HAMES_BIN") or _own_binary() or "hames")
    try:
        # In a session of its own, Ctrl-C reaches only the host, which decides what becomes of its turns.
        child = await asyncio.create_subprocess_exec(
            shutil.which(name, path=variables.get("PATH")) or name,
            *("serve", "--stdio", *args),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=variables,
            limit=_LONGEST_LINE,
            start_new_session=True,
        )
    except OSError as error:
        remedy = "put hames on the PATH, or name it in HAMES_BIN or binary="
        raise Unreachable(f"cannot start `{name}`: {error.strerror}; {remedy}") from error
    assert child.stdout and child.stdin

    async def end() -> str:
        try:
            await asyncio.wait_for(child.wait(), 15)
        except TimeoutError:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
        return f"`{name} serve` exited with status {await child.wait()}; any reason is on stderr"

    return _lines(child.stdout, child.stdin, end)


async def dial(address: str, token: str | None) -> Wire:
    """Connects to a URL, or else to the Unix socket at that path."""

    async def end() -> str:
        return "the server closed the socket"

    try:
        if "://" in address:
            return await _websocket(address, token)
        return _lines(*await asyncio.open_unix_connection(address, limit=_LONGEST_LINE), end)
    except OSError as error:
        raise Unreachable(f"cannot connect to {address}: {error}; check that `hames serve` listens there") from error


async def _websocket(address: str, token: str | None) -> Wire:
    from websockets import ConnectionClosed, InvalidStatus, WebSocketException
    from websockets.asyncio.client import connect

    url = urlsplit(address)
    if url.scheme not in ("http", "https", "ws", "wss"):
        raise Invalid(f"{address} is not a server's address; give http://HOST:PORT, or the path of a socket")
    if not token:
        raise Forbidden(f"{address} needs a token; pass token= or set HAMES_TOKEN")
    path = url.path.rstrip("/").removesuffix("/v1/ws") + "/v1/ws"
    try:
        socket = await connect(
            url._replace(scheme=url.scheme.replace("http", "ws"), path=path).geturl(),
            additional_headers={"Authorization": f"Bearer {token}"},
            proxy=None if url.hostname in ("localhost", "127.0.0.1", "::1") else True,
            max_size=None,
        )
    except WebSocketException as error:
        if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
            remedy = "use the server's HAMES_TOKEN, or a minted token that has not expired"
            raise Forbidden(f"{address} refused the connection ({error.response.status_code}); {remedy}") from None
        raise ConnectionError(error) from error

    async def send(message: str) -> None:
        try:
            await socket.send(message)
        except ConnectionClosed as error:
            raise ConnectionError(error) from error

    async def receive() -> str | bytes:
        try:
            return await socket.recv()
        except ConnectionClosed as error:
            raise ConnectionError(error) from error

    return Wire(send, receive, socket.close)
