"""Search indexes: checking them against their records, and rebuilding them."""

import re
from enum import StrEnum

import apsw
import msgspec

from lastgood.snapshots.databases import DAMAGE, quoted
from lastgood.text import printable


class IndexState(StrEnum):
    SOUND = "matches its records"
    REBUILT = "did not match its records, and was rebuilt from them"
    LEFT = "was left for the agent to rebuild"


class IndexReport(msgspec.Struct, frozen=True):
    name: str
    state: IndexState
    detail: str = ""


def rebuild_indexes(connection: apsw.Connection) -> list[IndexReport]:
    """A sound index is left alone: tokenizers differ between SQLite versions, and the agent's own wrote this one."""
    virtual = connection.execute("SELECT name, sql FROM sqlite_schema WHERE type = 'table' AND rootpage = 0").fetchall()
    return [
        _rebuild(connection, str(name))
        for name, sql in virtual
        if re.search(r"\busing\s+[\"'`\[]?fts5\b", str(sql), re.IGNORECASE)
    ]


def _rebuild(connection: apsw.Connection, name: str) -> IndexReport:
    table = quoted(name)
    # Rank 1 compares the index with external content too. The PRAGMA passes an index that lacks rows.
    check = f"INSERT INTO {table} ({table}, rank) VALUES ('integrity-check', 1)"
    try:
        try:
            connection.execute(check)
            return IndexReport(printable(name), IndexState.SOUND)
        except DAMAGE:
            with connection:
                connection.execute(f"INSERT INTO {table} ({table}) VALUES ('rebuild')")
                connection.execute(check)
            return IndexReport(printable(name), IndexState.REBUILT)
    except (*DAMAGE, apsw.SQLError) as error:
        return IndexReport(printable(name), IndexState.LEFT, printable(str(error)))
