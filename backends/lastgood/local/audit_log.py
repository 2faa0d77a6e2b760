"""Who did what from this machine. Each event holds the hash of the one before, so an edit shows."""

import hashlib
import socket
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from lastgood import text
from lastgood.errors import LastgoodError
from lastgood.local.database import Schema, reading, writing
from lastgood.snapshots.environment import user_name

SCHEMA = Schema(
    "audit.db",
    1,
    (
        "CREATE TABLE events (id INTEGER PRIMARY KEY, time TEXT, actor TEXT, agent TEXT, action TEXT,"
        " outcome TEXT, detail TEXT, previous TEXT)",
    ),
    "Move it to a safe place. lastgood then starts a new log.",
)


class Event(msgspec.Struct, frozen=True, kw_only=True):
    id: int
    time: datetime
    actor: str
    agent: str
    action: str
    outcome: str
    detail: str
    previous: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()


def actor() -> str:
    return f"{user_name()}@{socket.gethostname()}"


class AuditLogReader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def events(self) -> list[Event]:
        with reading(self._folder, SCHEMA) as database:
            return msgspec.convert(list(database.table("events").rows_where(order_by="id")), list[Event])

    @property
    def machine(self) -> str:
        """Tells this log from that of any other operator."""
        return hashlib.sha256(actor().encode() + bytes(self._folder)).hexdigest()[:16]

    def end(self) -> str:
        with suppress(LastgoodError), reading(self._folder, SCHEMA) as database:
            for row in database.table("events").rows_where(order_by="id desc", limit=1):
                return f"{self.machine}:{msgspec.convert(row, Event).digest}"
        return ""


def first_break(events: list[Event]) -> Event | None:
    """The first event that does not follow from the one before it."""
    expected = ["", *(event.digest for event in events)]
    return next((event for event, digest in zip(events, expected, strict=False) if event.previous != digest), None)


class AuditLog(AuditLogReader):
    def record(self, agent: str, action: str, outcome: str, detail: str = "") -> None:
        with writing(self._folder, SCHEMA) as database:
            table = database.table("events")
            last = msgspec.convert(list(table.rows_where(order_by="id desc", limit=1)), list[Event])
            event = Event(
                id=last[0].id + 1 if last else 1,
                time=text.now(),
                actor=actor(),
                agent=agent,
                action=action,
                outcome=outcome,
                detail=text.printable(detail),
                previous=last[0].digest if last else "",
            )
            table.insert(msgspec.to_builtins(event))
