"""Servers for the tests to start, kill and cut off."""

import contextlib
import os
import random
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")


def until(look: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + 60
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


class Server:
    def __init__(self, flag: str, address: str) -> None:
        self.command = [os.environ["HAMES_BIN"], "serve", flag, address]
        self.address = address

    def __enter__(self) -> Self:
        self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        if "--http" in self.command:
            self.address = self.process.stdout.readline().strip()
        else:
            until(self.listens)
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def listens(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(self.address) == 0

    def crash_and_restart(self) -> None:
        self.__exit__()
        self.__enter__()


class Flaky:
    """Relays to a Unix socket, and cuts each connection after a seeded number of the server's bytes."""

    def __init__(self, path: Path, target: str, seed: int, spans: tuple[int, int]) -> None:
        self.address, self.cuts = str(path), 0
        self.listener = socket.create_server(self.address, family=socket.AF_UNIX)
        threading.Thread(target=self.accept, args=(target, random.Random(seed), spans), daemon=True).start()

    def accept(self, target: str, chance: random.Random, spans: tuple[int, int]) -> None:
        while True:
            client, server = self.listener.accept()[0], socket.socket(socket.AF_UNIX)
            server.connect(target)
            for way in ((client, server, 1 << 60), (server, client, chance.randint(*spans))):
                threading.Thread(target=self.relay, args=way, daemon=True).start()

    def relay(self, source: socket.socket, sink: socket.socket, left: int) -> None:
        with contextlib.suppress(OSError):
            while left and (data := source.recv(min(left, 65536))):
                sink.sendall(data)
                left -= len(data)
        self.cuts += not left
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
