"""What the live state has that the snapshot lacks."""

import filecmp
import operator
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path, PurePath

import apsw
import msgspec

from lastgood import text
from lastgood.home import Home
from lastgood.patterns import Matcher
from lastgood.recovery.listing import describe_tree
from lastgood.recovery.preparing import is_pid_lock
from lastgood.settings import Agent
from lastgood.snapshots import databases
from lastgood.snapshots.selection import Selection, Verdict
from lastgood.snapshots.tree import DatabaseFacts, Entry, Kind, Placed
from lastgood.snapshots.walking import is_folder, selection_for, walk
from lastgood.state import sqlite
from lastgood.state.places import Places
from lastgood.state.plain_files import PlainFiles, jobs_in

_NAMES_SHOWN = 20


class DatabaseChange(msgspec.Struct, frozen=True, kw_only=True):
    path: str
    #: Why the live database cannot be compared, if it cannot.
    problem: str = ""
    same_schema: bool = True
    #: Its `user_version` now, and in the snapshot.
    versions: tuple[int, int] = (0, 0)
    #: For each table that differs: its rows now, and in the snapshot.
    rows: dict[str, tuple[int, int]] = {}
    #: The tables with as many rows as before, but not the same ones.
    edited: tuple[str, ...] = ()


class Losses(msgspec.Struct, frozen=True, kw_only=True):
    only_live: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()
    brought_back: tuple[str, ...] = ()
    databases: tuple[DatabaseChange, ...] = ()
    #: For each schedule that differs: its entries now, and in the snapshot.
    schedules: dict[str, tuple[int, int]] = {}
    #: When the live state was last written to.
    newest_change: datetime | None = None
    #: Those of `only_live` and `changed` that can be kept.
    intact: tuple[bytes, ...] = ()

    def lines(self, other: str = "the snapshot") -> list[str]:
        files = (
            ("Only in the live state", self.only_live),
            (f"Differs from {other}", self.changed),
            (f"Only in {other}", self.brought_back),
        )
        found = [f"{words}: {text.some(paths, _NAMES_SHOWN)}." for words, paths in files if paths]
        for database in self.databases:
            if database.problem:
                found.append(f"The live {database.path} cannot be compared: {database.problem}.")
            if not database.same_schema:
                now, then = database.versions
                found.append(f"{database.path} has another schema in {other}: version {then}, and {now} live.")
            found += [
                f"{database.path}, table {table}: {now:,} rows now, {then:,} in {other}."
                for table, (now, then) in database.rows.items()
            ]
            found += [
                f"{database.path}, table {table}: rows differ from those in {other}." for table in database.edited
            ]
        found += [
            f"The schedule {name}: {now:,} entries now, {then:,} in {other}."
            for name, (now, then) in self.schedules.items()
        ]
        return found or [f"No file and no row differs between the live state and {other}."]


def compare(agent: Agent, home: Home, live: Places, other: Places, entries: list[Placed]) -> Losses:
    """`entries` describe the files in `other`."""
    volatile, acts, plain_files = Matcher(agent.volatile), makes_it_act(agent), PlainFiles(agent)
    staged = {placed.path: placed.entry for placed in entries if placed.entry.kind is not Kind.FOLDER}
    only_live, changed, changes, newest = [], [], [], 0.0
    for found in walk(live, selection_for(agent, home)):
        status, file = found.status, live.file(found.path)
        if found.verdict is not Verdict.KEEP or isinstance(status, OSError) or is_folder(status):
            continue
        entry = staged.pop(found.path, None)
        newest = newest if volatile.file(found.path) else max(newest, status.st_mtime)
        if entry is None:
            only_live += [found.path] * (not _is_sidecar(live, found.path) and not volatile.file(found.path))
        elif entry.database and stat.S_ISREG(status.st_mode):
            changes.append(_compare_database(file, other.file(found.path), found.path, entry.database, home))
        elif _differs(file, status, other.file(found.path), entry):
            changed.append(found.path)
    return Losses(
        only_live=tuple(map(text.printable, only_live)),
        changed=tuple(map(text.printable, changed)),
        brought_back=tuple(map(text.printable, staged)),
        databases=tuple(changes),
        schedules=dict(_schedules(agent, live, other, [*only_live, *changed, *staged], changes)),
        newest_change=datetime.fromtimestamp(int(min(newest, text.now().timestamp())), UTC) if newest else None,
        intact=tuple(path for path in (*only_live, *changed) if _is_intact(plain_files, live.file(path), path, acts)),
    )


def _is_sidecar(state: Places, path: bytes) -> bool:
    return path.endswith(databases.SIDECARS) and state.file(path.rpartition(b"-")[0]).is_file()


def _differs(file: Path, status: os.stat_result, other: Path, entry: Entry) -> bool:
    if entry.kind is Kind.LINK or not stat.S_ISREG(status.st_mode):
        return not file.is_symlink() or os.readlink(bytes(file)) != entry.target
    if status.st_size != entry.content.size:
        return True
    try:
        return not filecmp.cmp(file, other, shallow=False)
    except OSError:
        return True


def makes_it_act(agent: Agent) -> Matcher:
    """The files whose pending work, or lock, would slip past the review if they were put in place on their own."""
    queues = [f"/{queue.file or queue.files}" for queue in agent.queues if not queue.database]
    return Matcher((*agent.schedules, *agent.half_published, *agent.clear, *queues))


def _is_intact(plain_files: PlainFiles, file: Path, path: bytes, acts: Matcher) -> bool:
    """A database, queue or schedule is never kept this way."""
    try:
        if file.is_symlink() or not file.is_file() or acts.file(path) or databases.is_database(file):
            return False
        with open(file, "rb") as opened:
            start = opened.read(4096)
    except OSError:
        return False
    if not start.strip(b"\0") or is_pid_lock(file):
        return False
    name = PurePath(os.fsdecode(path))
    flaws = plain_files.flaws(name, file) if plain_files.is_parsed(name, file.stat().st_size) else ()
    return all(flaw.is_blemish for flaw in flaws)


def _schedules(
    agent: Agent, live: Places, other: Places, paths: list[bytes], changes: list[DatabaseChange]
) -> Iterator[tuple[str, tuple[int, int]]]:
    schedules = Matcher(agent.schedules)
    for path in filter(schedules.file, paths):
        yield text.printable(path), (_jobs_at(live, path), _jobs_at(other, path))
    for change in changes:
        for table in [table for table in change.rows if schedules.table(change.path, table)]:
            yield f"{table} in {change.path}", change.rows.pop(table)


def _jobs_at(state: Places, path: bytes) -> int:
    file = state.inside(path)
    try:
        return jobs_in(PurePath(os.fsdecode(path)), file.read_bytes()) if file and file.is_file() else 0
    except OSError:
        return 0


def _compare_database(file: Path, other: Path, path: bytes, then: DatabaseFacts, home: Home) -> DatabaseChange:
    now, problem = examine_stopped(file, home)
    if now is None:
        return DatabaseChange(path=text.printable(path), problem=problem)
    counts = {table: (now.rows.get(table, 0), then.rows.get(table, 0)) for table in sorted(now.rows | then.rows)}
    alike = {
        table: set(now.columns[table]).intersection(then.columns.get(table, ()))
        for table, pair in counts.items()
        if pair[0] == pair[1] > 0
    }
    try:
        edited = tuple(map(text.printable, _edited(file, other, alike, home))) if alike else ()
    except OSError as error:
        return DatabaseChange(path=text.printable(path), problem=text.printable(str(error)))
    return DatabaseChange(
        path=text.printable(path),
        same_schema=(now.schema, now.version) == (then.schema, then.version),
        versions=(now.version, then.version),
        rows={text.printable(table): pair for table, pair in counts.items() if pair[0] != pair[1]},
        edited=edited,
    )


def _edited(one: Path, other: Path, tables: dict[str, set[str]], home: Home) -> Iterator[str]:
    """`tables` gives the columns that both have."""
    with ExitStack() as stack:
        copies = (stack.enter_context(databases.stopped_copy(file, home.cache)) for file in (one, other))
        connections = [stack.enter_context(databases.editing_copy(copy)) for copy in copies]
        for table, columns in tables.items():
            values = ", ".join(f"CAST({databases.quoted(name)} AS BLOB)" for name in columns) or "1"
            query = f"SELECT {values} FROM {databases.quoted(table)} NOT INDEXED"
            try:
                is_same = all(map(operator.eq, *(connection.execute(query) for connection in connections)))
            except apsw.Error:
                is_same = False
            yield from [table] * (not is_same)


def examine_stopped(database: Path, home: Home) -> tuple[DatabaseFacts | None, str]:
    try:
        with databases.stopped_copy(database, home.cache) as copy:
            return sqlite.examine_file(copy)
    except OSError as error:
        return None, text.printable(str(error))


def describe_stopped(top: Places, selection: Selection, home: Home) -> list[Placed]:
    """What a backup would take from a folder that must not be changed."""
    kept = {found.path for found in walk(top, selection) if found.verdict is Verdict.KEEP}
    found = []
    for one in (one for one in describe_tree(top) if one.path in kept and not _is_sidecar(top, one.path)):
        file = top.file(one.path)
        facts = examine_stopped(file, home)[0] if one.entry.has_bytes and databases.is_database(file) else None
        found.append(Placed(one.path, msgspec.structs.replace(one.entry, database=facts)))
    return found
