"""Every test gets the binary in HAMES_BIN, a home of its own, and the scripted model as its default."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import model
import pytest
from servers import Server

from hames import Hames

MODEL = model.serve()


@pytest.fixture(autouse=True)
def home(monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    for name in [name for name in os.environ if name.startswith("HAMES_") and name != "HAMES_BIN"]:
        monkeypatch.delenv(name)
    # Not pytest's own folder, whose path can be too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.chdir(folder)
        monkeypatch.setenv("HOME", folder)
        monkeypatch.setenv("HAMES_HOME", f"{folder}/home")
        monkeypatch.setenv("HAMES_MODEL", "scripted")
        monkeypatch.setenv("HAMES_BASE_URL", MODEL)
        yield Path(folder)


@pytest.fixture
def hames(home: Path) -> Iterator[Hames]:
    with Hames() as client:
        yield client


@pytest.fixture
def server(home: Path) -> Iterator[Server]:
    with Server("--socket", str(home / "socket")) as running:
        yield running


@pytest.fixture
def web(home: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Server]:
    monkeypatch.setenv("HAMES_TOKEN", "a-token-for-these-tests")
    with Server("--http", "127.0.0.1:0") as running:
        yield running
