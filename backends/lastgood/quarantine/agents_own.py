"""What the agent has set aside by itself. It is shown beside our quarantine, and left to the agent's own tools."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import apsw

from lastgood.base import text
from lastgood.config.patterns import Matcher
from lastgood.config.settings import Agent
from lastgood.hosts.operations import LONG, Session, query
from lastgood.quarantine.quarantine_store import Cause, QuarantineEntry
from lastgood.state.databases import sqlite_files
from lastgood.state.discovery import find_places
from lastgood.state.places import Places
from lastgood.state.walk import list_tree, selection_for

PREFIX = "own-"


@query("agents_own.list", LONG)
def list_entries(session: Session, agent: Agent) -> list[QuarantineEntry]:
    if not (agent.own_quarantine or agent.own_quarantine_files):
        return []
    state = find_places(agent, session.home)
    return [*_rows(session, agent, state), *_files(session, agent, state)]


def _rows(session: Session, agent: Agent, state: Places) -> Iterator[QuarantineEntry]:
    for statement in agent.own_quarantine:
        for file in map(state.file, sqlite_files.find(state, statement.database)):
            # In an incident it may well be unreadable. Our own entries must be listed all the same.
            with (
                suppress(apsw.Error, OSError, ValueError, TypeError, OverflowError),
                sqlite_files.reading_live(file, session.home.cache) as connection,
            ):
                for words, seconds in connection.execute(statement.sql).fetchall():
                    reason = f"The agent has quarantined the {statement.name} {words}."
                    yield _entry(file, reason, float(seconds or 0), 0)


def _files(session: Session, agent: Agent, state: Places) -> Iterator[QuarantineEntry]:
    if not agent.own_quarantine_files:
        return
    wanted = Matcher(agent.own_quarantine_files)
    for path, status, _ in list_tree(state, selection_for(agent, session.home)):
        if wanted.file(path) and not wanted.file(os.path.dirname(path)):
            file = state.file(path)
            yield _entry(file, f"The agent has set {file.name} aside.", status.st_mtime, status.st_size)


def _entry(file: Path, reason: str, seconds: float, size: int) -> QuarantineEntry:
    reason, source = text.printable(reason[:500]), text.printable(bytes(file))
    return QuarantineEntry(
        id=PREFIX + hashlib.sha256(f"{source} {reason} {seconds}".encode()).hexdigest()[:8],
        path=text.printable(bytes(file.parent)),
        cause=Cause.BY_THE_AGENT,
        reason=reason,
        time=datetime.fromtimestamp(int(seconds), UTC),
        source=source,
        files=int(bool(size)),
        bytes=size,
    )
