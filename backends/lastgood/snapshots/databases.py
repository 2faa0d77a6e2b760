"""Agents' SQLite databases, through apsw, which brings a current SQLite with it."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import apsw

from lastgood import durable, page_cache
from lastgood.opening import first_bytes
from lastgood.snapshots.files import seconds_until_settled, stamp
from lastgood.snapshots.tree import DatabaseFacts
from lastgood.text import printable

HEADER = b"SQLite format 3\0"
SIDECARS = (b"-wal", b"-shm", b"-journal")
BUSY_SECONDS = 30
_LEFT_BY_A_KILL_SECONDS = 86400
#: Of a table that lastgood keeps for a moment in an agent's database.
OWN_PREFIX = "lastgood_"

#: What SQLite raises for a file that is not a sound database. Other errors say nothing about the file.
DAMAGE = (apsw.CorruptError, apsw.NotADBError, UnicodeDecodeError)


def quoted(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def is_database(path: Path) -> bool:
    return first_bytes(path, len(HEADER)) == HEADER


def is_named_like_one(path: Path | bytes) -> bool:
    return os.fsencode(path).endswith((b".db", b".sqlite", b".sqlite3"))


def find(top: Path, pattern: str) -> list[str]:
    """The paths from `top` of the databases that a glob names, sound or not. No link is followed."""
    found = (path for path in top.glob(pattern) if path.resolve() == top.resolve() / path.relative_to(top))
    is_exact = "*" not in Path(pattern).name
    return sorted(
        str(path.relative_to(top))
        for path in found
        if path.is_file() and (is_exact or is_named_like_one(path) or (os.access(path, os.R_OK) and is_database(path)))
    )


@contextmanager
def reading_live(live: Path, scratch: Path) -> Iterator[apsw.Connection]:
    with (
        scratch_folder(scratch) as folder,
        consistent_copy(live, folder / "copy") as copy,
        reading_copy(copy) as connection,
    ):
        yield connection


def uri_of(path: Path, *, immutable: bool) -> str:
    """A URI carries any bytes that a name may hold."""
    return f"file:{quote(os.fsencode(path))}?immutable={int(immutable)}"


def _connect(path: Path, flags: int, *, immutable: bool = False) -> apsw.Connection:
    connection = apsw.Connection(uri_of(path, immutable=immutable), flags=flags | apsw.SQLITE_OPEN_URI)
    connection.set_busy_timeout(BUSY_SECONDS * 1000)
    # The schema may come from a compromised agent.
    connection.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
    return connection


def reading_copy(path: Path) -> closing[apsw.Connection]:
    """For a copy that nothing else has open. It leaves no -wal or -shm file behind."""
    return closing(_connect(path, apsw.SQLITE_OPEN_READONLY, immutable=True))


def editing_copy(path: Path) -> closing[apsw.Connection]:
    return closing(_connect(path, apsw.SQLITE_OPEN_READWRITE))


@contextmanager
def consistent_copy(live: Path, copy: Path) -> Iterator[Path]:
    """Copy a live database through the backup API, in one read transaction, and remove the copy afterwards."""
    try:
        try:
            if not _copy_while_idle(live, copy):
                _copy(live, copy, immutable=False)
        except apsw.ReadOnlyError:
            _copy_after_crash(live, copy)
        yield copy
    finally:
        copy.unlink(missing_ok=True)


def _copy_while_idle(live: Path, copy: Path) -> bool:
    """Opening a WAL database that nothing has open creates -wal and -shm files, which a reader cannot remove.

    Owned by the backup's user, they can lock the agent out. So such a database is copied without locks, and the
    copy counts only if no writer came meanwhile.
    """

    def quiet_stamp() -> object:
        in_use = any(os.path.lexists(bytes(live) + suffix) for suffix in SIDECARS)
        return None if in_use else stamp(live.stat())

    time.sleep(seconds_until_settled(live.stat()))
    before = quiet_stamp()
    with open(live, "rb") as file:
        uses_wal = file.read(20)[18:] == b"\2\2"
    if before is None or not uses_wal or seconds_until_settled(live.stat()):
        return False
    with suppress(*DAMAGE):
        _copy(live, copy, immutable=True)
        return quiet_stamp() == before
    return False


def _copy_after_crash(live: Path, copy: Path) -> None:
    """A killed writer's journal must be rolled back before anyone can read. That is done on a copy."""
    before = stamp(live.stat())
    with stopped_copy(live, copy.parent) as crashed:
        with editing_copy(crashed) as connection:
            connection.execute("SELECT count(*) FROM sqlite_schema").fetchall()
        is_unchanged = stamp(live.stat()) == before
        _copy(crashed if is_unchanged else live, copy, immutable=False)


def _copy(live: Path, copy: Path, *, immutable: bool) -> None:
    copy.unlink(missing_ok=True)
    copy.touch(0o600)
    with (
        page_cache.left_as_found(live, lambda: copy.stat().st_size),
        closing(_connect(live, apsw.SQLITE_OPEN_READONLY, immutable=immutable)) as source,
        editing_copy(copy) as target,
    ):
        # A transaction fixes the target's own page size. The copy is the same to the byte, but comes in large writes.
        target.execute("PRAGMA page_size = 65536; BEGIN IMMEDIATE; ROLLBACK").fetchall()
        target.execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF").fetchall()
        with target.backup("main", source, "main") as backup:
            backup.step(-1)


def copy_stopped(database: Path, copy: Path) -> Path:
    for suffix in ("", "-wal", "-journal"):
        if os.path.isfile(f"{database}{suffix}"):
            shutil.copyfile(f"{database}{suffix}", f"{copy}{suffix}")
    return copy


@contextmanager
def stopped_copy(database: Path, scratch: Path) -> Iterator[Path]:
    """Opening a stopped database would replay or rewrite its sidecars. Where it is evidence, a copy is opened."""
    with scratch_folder(scratch) as folder:
        yield copy_stopped(database, folder / "copy")


@contextmanager
def scratch_folder(scratch: Path) -> Iterator[Path]:
    """A private one, for clear text. One that a kill has left goes a day later."""
    durable.make_folders(scratch)
    for left in scratch.glob("copy-*"):
        with suppress(FileNotFoundError):
            if time.time() - left.stat().st_mtime > _LEFT_BY_A_KILL_SECONDS:
                durable.remove_tree(left)
    with tempfile.TemporaryDirectory(dir=scratch, prefix="copy-") as folder:
        yield Path(folder)


def examine_file(copy: Path) -> tuple[DatabaseFacts | None, str]:
    if not is_database(copy):
        return None, "it has lost its header"
    try:
        with editing_copy(copy) as connection:
            return examine(connection)
    except apsw.Error as error:
        return None, printable(str(error))


def count_rows(live: Path, wanted: Callable[[str], bool]) -> int:
    """For a database that the agent has open."""
    with closing(_connect(live, apsw.SQLITE_OPEN_READONLY)) as connection:
        tables = filter(wanted, record_tables(connection))
        return sum(connection.execute(f"SELECT count(*) FROM {quoted(table)}").get for table in tables)


def page_size(copy: Path) -> int:
    with open(copy, "rb") as file:
        size = int.from_bytes(file.read(18)[16:])
    return size if size >= 512 else 65536


def record_tables(connection: apsw.Connection) -> list[str]:
    """The ordinary tables. Virtual tables, and the shadow tables behind them, are search indexes."""
    tables = connection.execute("SELECT name, rootpage = 0 FROM sqlite_schema WHERE type = 'table'").fetchall()
    shadows = {name for (name,) in connection.execute("SELECT name FROM pragma_table_list WHERE type = 'shadow'")}
    return sorted(
        str(name)
        for name, virtual in tables
        if not (virtual or name in shadows or str(name).startswith(("sqlite_", OWN_PREFIX)))
    )


def examine(connection: apsw.Connection, *, every_column: bool = False) -> tuple[DatabaseFacts | None, str]:
    """The facts about a database, and what is wrong with its records, if anything."""
    table = "sqlite_schema"
    try:
        rows: dict[str, Any] = {}
        columns, first_rows = {}, {}
        for table in record_tables(connection):
            columns[table] = stored_columns(connection, table)
            complaint = _complaint_about(connection, table)
            if complaint:
                return None, printable(f"table {table}: {complaint}")
            source = f"FROM {quoted(table)} NOT INDEXED"
            as_bytes = [f"CAST({quoted(column)} AS BLOB)" for column in columns[table]]
            # Where SQLite cannot check the table, reading every value still finds a broken page.
            reads = [f"count({value} || '')" for value in as_bytes if every_column or complaint is None]
            # The check has shown that each index is complete, and SQLite counts far quicker in one of those.
            counted = source if reads else f"FROM {quoted(table)}"
            rows[table] = connection.execute(f"SELECT {', '.join(['count(*)', *reads])} {counted}").fetchall()[0][0]
            first = connection.execute(f"SELECT {', '.join(as_bytes)} {source} LIMIT 1").fetchall()
            first_rows[table] = _short_hash(first)
        definitions = connection.execute("SELECT name, sql FROM sqlite_schema WHERE type = 'table' ORDER BY name")
        facts = DatabaseFacts(
            rows=rows,
            schema=_short_hash([row for row in definitions if row[0] in rows]),
            version=connection.pragma("user_version"),
            columns=columns,
            first_rows=first_rows,
            counters=_counters(connection),
            searchable=_searchable(connection),
        )
    except (*DAMAGE, apsw.SQLError) as error:
        return None, printable(f"table {table}: {error}")
    return facts, ""


def stored_columns(connection: apsw.Connection, table: str) -> tuple[str, ...]:
    query = "SELECT name FROM pragma_table_xinfo(?) WHERE hidden != 2"
    return tuple(str(name) for (name,) in connection.execute(query, (table,)))


def _short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _searchable(connection: apsw.Connection) -> dict[str, int]:
    found = {}
    query = "SELECT name FROM pragma_table_list WHERE type = 'shadow' AND name GLOB '*_content'"
    for (name,) in connection.execute(query).fetchall():
        with suppress(*DAMAGE):
            found[str(name).removesuffix("_content")] = connection.execute(
                f"SELECT count(*) FROM {quoted(str(name))}"
            ).get
    return found


def _counters(connection: apsw.Connection) -> dict[str, int]:
    if not connection.table_exists("main", "sqlite_sequence"):
        return {}
    return {str(name): seq for name, seq in connection.execute("SELECT * FROM sqlite_sequence") if isinstance(seq, int)}


def _complaint_about(connection: apsw.Connection, table: str) -> str | None:
    """None if an index or a column needs a function or collation that only the agent has."""
    try:
        complaints = [str(row[0]) for row in connection.execute(f"PRAGMA integrity_check({quoted(table)})")]
    except apsw.SQLError:
        return None
    return "" if complaints == ["ok"] else complaints[0].rpartition("\n")[2]
