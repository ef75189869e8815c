"""Sessions, blobs and budgets in one SQLite database, which processes can share."""

import base64
import fcntl
import json
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hames_plugin import Error, Plugin, Request

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA foreign_keys = ON;
CREATE TABLE IF NOT EXISTS sessions (
    id TEXT PRIMARY KEY, epoch INTEGER, holder TEXT, appends INTEGER DEFAULT 0);
CREATE TABLE IF NOT EXISTS events (
    session TEXT REFERENCES sessions ON DELETE CASCADE, seq INTEGER, type TEXT,
    line TEXT, PRIMARY KEY (session, seq));
CREATE TABLE IF NOT EXISTS blobs (
    session TEXT REFERENCES sessions ON DELETE CASCADE, hash TEXT, bytes BLOB,
    PRIMARY KEY (session, hash));
CREATE TABLE IF NOT EXISTS latest (
    folder TEXT PRIMARY KEY, session TEXT REFERENCES sessions ON DELETE CASCADE);
CREATE TABLE IF NOT EXISTS accounts (name TEXT PRIMARY KEY, spent INTEGER);
CREATE TABLE IF NOT EXISTS claims (
    account TEXT, id TEXT, amount INTEGER, holder TEXT, PRIMARY KEY (account, id));
"""
PAGE_BYTES = 1 << 20
# hames counts in unsigned 64 bits, and SQLite in signed.
LARGEST = (1 << 63) - 1
plugin = Plugin()


class Database:
    """The database, and this process's name as a holder of sessions and claims.

    A holder keeps a file of its name locked until it dies. A process id would not
    do, as each sandbox numbers its processes afresh.
    """

    def __init__(self, folder: Path) -> None:
        self.holders, self.me = folder / "holders", os.urandom(16).hex()
        self.holders.mkdir(exist_ok=True)
        # One at a time, or a holder could be swept away before it has locked its file.
        with open(folder / "starting", "w") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)
            for holder in self.holders.iterdir():
                if not self.lives(holder.name):
                    holder.unlink()
            mine = os.open(self.holders / self.me, os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(mine, fcntl.LOCK_EX)
            path = folder / "sessions.db"
            self.connection = sqlite3.connect(
                path, timeout=30, isolation_level=None, check_same_thread=False
            )
            self.connection.executescript(SCHEMA)

    def lives(self, holder: str) -> bool:
        try:
            with open(self.holders / holder) as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def run(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self.connection.execute(sql, values)

    def one(self, sql: str, *values: object) -> Any:
        row = self.run(sql, *values).fetchone()
        return row and row[0]

    def epoch(self, session: str) -> int:
        if epoch := self.one("SELECT epoch FROM sessions WHERE id = ?", session):
            return int(epoch)
        raise Error(f"there is no session {session}", Error.NOT_FOUND)

    def take(self, session: str) -> int:
        epoch = self.epoch(session) + 1
        holder = self.one("SELECT holder FROM sessions WHERE id = ?", session)
        if holder and self.lives(holder):
            raise Error(f"session {session} has another writer", Error.BUSY)
        sql = "UPDATE sessions SET epoch = ?, holder = ? WHERE id = ?"
        self.run(sql, epoch, self.me, session)
        return epoch

    def spent(self, account: str) -> int:
        return int(self.one("SELECT spent FROM accounts WHERE name = ?", account) or 0)

    def book(self, account: str, spent: int) -> None:
        self.run("REPLACE INTO accounts VALUES (?, ?)", account, min(spent, LARGEST))


@plugin.store
class Sqlite:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.database: Database | None = None

    @contextmanager
    def transaction(
        self, request: Request, writes: bool = True, durable: bool = False
    ) -> Iterator[Database]:
        with self.lock:
            db = self.database = self.database or Database(request.data)
            db.run(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            # A writer locks first, so that what it reads still holds when it writes.
            db.run("BEGIN IMMEDIATE" if writes else "BEGIN")
            with db.connection:
                yield db

    def create(self, request: Request) -> int:
        session = request["session"]
        with self.transaction(request) as db:
            if db.one("SELECT 1 FROM sessions WHERE id = ?", session):
                raise Error(f"session {session} exists already", Error.EXISTS)
            db.run("INSERT INTO sessions VALUES (?, 1, ?, 0)", session, db.me)
        return 1

    def acquire(self, request: Request) -> int:
        with self.transaction(request) as db:
            return db.take(request["session"])

    def append(self, request: Request) -> None:
        session = request["session"]
        with self.transaction(request, durable=request["durable"]) as db:
            db.epoch(session)
            # Counting makes a durable append of no events reach the disk too. The
            # holder changes if this process replaces one that crashed.
            fence = """UPDATE sessions SET appends = appends + 1, holder = ?
                WHERE id = ? AND epoch = ? AND holder IS NOT NULL"""
            if not db.run(fence, db.me, session, request["epoch"]).rowcount:
                raise Error(f"session {session} has a later writer", Error.STALE)
            for event in request["events"]:
                row = session, event["seq"], event["type"], event["line"]
                db.run("INSERT INTO events VALUES (?, ?, ?, ?)", *row)

    def release(self, request: Request) -> None:
        with self.transaction(request) as db:
            sql = "UPDATE sessions SET holder = NULL WHERE id = ? AND epoch = ?"
            db.run(sql, request["session"], request["epoch"])

    def read(self, request: Request) -> list[str]:
        session, lines, size = request["session"], [], 0
        with self.transaction(request, writes=False) as db:
            db.epoch(session)
            sql = "SELECT line FROM events WHERE session = ? AND seq > ? ORDER BY seq"
            for (line,) in db.run(sql, session, min(request["after"], LARGEST)):
                lines.append(line)
                if (size := size + len(line)) > PAGE_BYTES:
                    break
        return lines

    def last_compaction(self, request: Request) -> int | None:
        session = request["session"]
        with self.transaction(request, writes=False) as db:
            db.epoch(session)
            sql = """SELECT seq, line FROM events WHERE session = ? AND seq <= ?
                AND type = 'history.compacted' ORDER BY seq DESC"""
            rows = db.run(sql, session, min(request["at"], LARGEST))
            # A reader cannot start from one that has been redacted.
            return next((seq for seq, line in rows if "data" in json.loads(line)), None)

    def put_blob(self, request: Request) -> None:
        row = request["session"], request["hash"], base64.b64decode(request["base64"])
        with self.transaction(request) as db:
            db.epoch(request["session"])
            db.run("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?)", *row)

    def blob(self, request: Request) -> str:
        session, name = request["session"], request["hash"]
        with self.transaction(request, writes=False) as db:
            db.epoch(session)
            sql = "SELECT bytes FROM blobs WHERE session = ? AND hash = ?"
            if (found := db.one(sql, session, name)) is None:
                raise Error(f"session {session} has no blob {name}")
        return base64.b64encode(found).decode()

    def delete(self, request: Request) -> None:
        session = request["session"]
        with self.transaction(request) as db:
            db.take(session)
            db.run("DELETE FROM sessions WHERE id = ?", session)
            db.run("DELETE FROM accounts WHERE name GLOB ?", f"{session}.*")
            db.run("DELETE FROM claims WHERE account GLOB ?", f"{session}.*")

    def reserve(self, request: Request) -> dict[str, int]:
        account, logged = request["account"], request["spent"]
        with self.transaction(request) as db:
            spent, claims = max(db.spent(account), logged or 0), []
            sql = "SELECT rowid, amount, holder FROM claims WHERE account = ?"
            for row, amount, holder in db.run(sql, account).fetchall():
                if db.lives(holder):
                    claims.append(amount)
                    continue
                db.run("DELETE FROM claims WHERE rowid = ?", row)
                # A request that died in flight may be billed, and no log will book it.
                spent += amount if logged is None else 0
            db.book(account, spent)
            free = max(request["cap"] - spent - sum(claims), 0)
            if claims and free < max(request["most"], request["least"]):
                return {"wait": True}
            if free < request["least"]:
                return {"spent": spent}
            amount = min(free, request["most"], LARGEST)
            claim = account, request["id"], amount, db.me
            db.run("REPLACE INTO claims VALUES (?, ?, ?, ?)", *claim)
            return {"reserved": amount}

    def settle(self, request: Request) -> None:
        account = request["account"]
        with self.transaction(request) as db:
            sql = "DELETE FROM claims WHERE account = ? AND id = ?"
            db.run(sql, account, request["id"])
            db.book(account, db.spent(account) + request["used"])

    def mark_latest(self, request: Request) -> None:
        with self.transaction(request) as db:
            db.epoch(request["session"])
            sql = "REPLACE INTO latest VALUES (?, ?)"
            db.run(sql, request["folder"], request["session"])

    def latest(self, request: Request) -> Any:
        with self.transaction(request, writes=False) as db:
            sql = "SELECT session FROM latest WHERE folder = ?"
            return db.one(sql, request["folder"])

    def find(self, request: Request) -> list[str]:
        with self.transaction(request, writes=False) as db:
            sql = "SELECT id FROM sessions WHERE instr(id, ?) = 1 ORDER BY id"
            return [session for (session,) in db.run(sql, request["prefix"])]


plugin.serve()
