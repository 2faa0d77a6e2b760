"""FTS5 search indexes: checking them against their records, and rebuilding them. For copies only."""

import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

import apsw
import apsw.ext
import msgspec

from lastgood.base import durable, text
from lastgood.state.databases.sqlite_files import DAMAGE, editing_copy, quoted, reading_copy, unquoted
from lastgood.state.databases.trigrams import RowsWithNul, is_trigram_index

_SHADOWS = ("data", "idx", "content", "docsize", "config")
_SALVAGE = "lastgood_salvage"
_TERMS_TRIED = 20
_MAY_NOT_SUIT = "some of its texts hold a NUL, so an agent whose SQLite is older than 3.48 must rebuild it itself"


class IndexState(StrEnum):
    SOUND = "matches its records"
    REBUILT = "was rebuilt from its records"
    UNCHECKED = "could not be checked"
    BROKEN = "is damaged, and could not be rebuilt"


class IndexReport(msgspec.Struct, frozen=True):
    name: str
    state: IndexState
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.state}" + (f" ({self.detail})" if self.detail else "")


def mend_indexes(path: Path, refills: Mapping[str, str], *, always_refill: bool) -> list[IndexReport]:
    """Check each search index of a database, and rebuild those that need it.

    `refills` gives, for an index, the INSERT that fills it from the records. Unless `always_refill` is set, a sound
    index is left alone: tokenizers differ between versions, and the agent's own wrote this one.
    """
    with editing_copy(path) as connection:
        virtual = connection.execute("SELECT name, sql FROM sqlite_schema WHERE type = 'table' AND rootpage = 0")
        definitions = {str(name): str(sql) for name, sql in virtual if re.search(r"(?i)\busing\s+\W?fts5\b", str(sql))}
    return [_Index(path, name, sql, refills.get(name)).mend(always_refill) for name, sql in definitions.items()]


class _Index:
    def __init__(self, path: Path, name: str, definition: str, refill: str | None) -> None:
        self._path = path
        self._name = name
        self._table = quoted(name)
        self._definition = definition
        content = re.search(r"""(?i)[(,]\s*content\s*=\s*(''|""|\S)""", definition)
        self._keeps_text = content is None
        self._is_contentless = content is not None and len(content[1]) == 2
        # An index over a table or view says itself where its text is. A profile's refill is for another layout.
        self._refill = refill if self._keeps_text or self._is_contentless else None
        self._depends_on_version = is_trigram_index(definition) and not self._is_contentless

    def mend(self, always_refill: bool) -> IndexReport:
        name = text.printable(self._name)
        try:
            with suppress(*DAMAGE), editing_copy(self._path) as connection:
                self._check(connection)
                if not self._refill or not (always_refill or self._differs_from(connection, self._refill)):
                    return IndexReport(name, IndexState.SOUND, self._search(connection))
        except apsw.SQLError as error:
            if "no such" in str(error):
                return IndexReport(name, IndexState.UNCHECKED, text.printable(str(error)))
        if self._is_contentless and not self._refill:
            return IndexReport(name, IndexState.BROKEN, "it keeps no text: give its 'refill' under 'indexes'")
        try:
            doubt = self._rebuild()
            with editing_copy(self._path) as connection:
                self._check(connection)
                return IndexReport(name, IndexState.REBUILT, "; ".join(filter(None, (self._search(connection), doubt))))
        except (*DAMAGE, apsw.SQLError, apsw.ConstraintError) as error:
            return IndexReport(name, IndexState.BROKEN, unquoted(error))

    def _differs_from(self, connection: apsw.Connection, refill: str) -> bool:
        """Compare an index with its records. SQLite's own check compares it only with its own copy of the text."""
        if not self._keeps_text:
            return False
        # A temporary table of the same name takes what the refill inserts.
        connection.execute(f"CREATE TEMP TABLE {self._table} AS SELECT * FROM main.{self._table} LIMIT 0")
        try:
            connection.execute(refill).fetchall()
            own, wanted = (f"SELECT rowid, * FROM {schema}.{self._table}" for schema in ("main", "temp"))
            return any(
                connection.execute(f"{first} EXCEPT {second} LIMIT 1").fetchall()
                for first, second in ((own, wanted), (wanted, own))
            )
        finally:
            connection.execute(f"DROP TABLE temp.{self._table}")

    def _check(self, connection: apsw.Connection) -> None:
        """Raise CorruptError unless the index is sound to our SQLite, or would be to an older one."""
        try:
            self._check_as_it_is(connection)
        except apsw.CorruptError:
            if not self._depends_on_version:
                raise
            connection.execute("BEGIN")
            try:
                RowsWithNul(connection, self._name, keeps_text=self._keeps_text).index_whole()
                self._check_as_it_is(connection)
            finally:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")

    def _check_as_it_is(self, connection: apsw.Connection) -> None:
        # Rank 1 compares the index with external content too. The PRAGMA passes an index that lacks rows.
        rank = int(not self._is_contentless)
        connection.execute(f"INSERT INTO {self._table} ({self._table}, rank) VALUES ('integrity-check', ?)", (rank,))
        for shadow in self._shadows(connection):
            if connection.execute(f"PRAGMA integrity_check({quoted(shadow)})").fetchall() != [("ok",)]:
                raise apsw.CorruptError(f"{shadow} is damaged")

    def _shadows(self, connection: apsw.Connection) -> list[str]:
        """The tables behind the index. Unless it keeps its text, one named NAME_content may be the records."""
        names = [f"{self._name}_{shadow}" for shadow in _SHADOWS if shadow != "content" or self._keeps_text]
        return [name for name in names if connection.table_exists("main", name)]

    def _search(self, connection: apsw.Connection) -> str:
        """Try a search, and say in words what it finds."""
        connection.execute(f"CREATE VIRTUAL TABLE temp.terms USING fts5vocab(main, {self._table}, row)")
        encoding = connection.pragma("encoding")
        # A stem need not find itself, so several are tried.
        terms = connection.execute("SELECT CAST(term AS BLOB) FROM temp.terms LIMIT ?", (_TERMS_TRIED,)).fetchall()
        for (term,) in terms:
            phrase = quoted(term.decode(encoding, errors="replace") if isinstance(term, bytes) else "")
            if rows := connection.execute(f"SELECT count(*) FROM {self._table} (?)", (phrase,)).get:
                return f"a search finds {text.count(rows, 'row')}"
        if terms:
            raise apsw.CorruptError("a search finds none of its own words")
        return "it is empty"

    def _rebuild(self) -> str:
        """Build the index anew, and return what is in doubt about the result, if anything.

        The old one is cut out of the schema of a copy, since SQLite cannot even drop a table with a broken page.
        """
        cut, fresh = (self._path.with_name(f"{durable.TEMPORARY_PREFIX}{stage}") for stage in ("cut", "fresh"))
        try:
            _remove(cut, fresh)
            shutil.copyfile(self._path, cut)
            with editing_copy(cut) as connection:
                journal_mode = connection.pragma("journal_mode")
                self._cut_out(connection)
            with editing_copy(cut) as connection:
                # Unlike a plain VACUUM, this keeps every rowid.
                connection.execute("VACUUM INTO CAST(? AS TEXT)", (bytes(fresh),))
            # A rerun that finds the index sound would not come here, and the copy would go live.
            _remove(cut)
            with editing_copy(fresh) as connection:
                with connection:
                    self._fill(connection)
                doubt = self._suit_the_agent(connection) if self._depends_on_version else ""
                connection.pragma("journal_mode", journal_mode)
            durable.supersede(self._path, fresh)
        finally:
            _remove(cut, fresh)
        return doubt

    def _suit_the_agent(self, connection: apsw.Connection) -> str:
        """Index texts with a NUL as the agent's SQLite does. The old index's token counts show which way that is."""
        rows = RowsWithNul(connection, self._name, keeps_text=self._keeps_text)
        if not rows.exist():
            return ""
        if f"{self._name}_docsize" not in self._shadows(connection):
            return _MAY_NOT_SUIT
        whole = rows.sizes()
        connection.execute("BEGIN")
        rows.index_up_to_nul()
        cut_short = {row: size for row, size in rows.sizes().items() if size != whole[row]}
        for row, noted in self._noted_sizes(cut_short):
            if noted in (cut_short[row], whole[row]):
                connection.execute("COMMIT" if noted == cut_short[row] else "ROLLBACK")
                return ""
        connection.execute("ROLLBACK")
        return _MAY_NOT_SUIT if cut_short else ""

    def _noted_sizes(self, rows: Iterable[int]) -> list[tuple[int, object]]:
        """The token counts of these rows in the index that is being replaced, as far as that can be read."""
        query, sizes = f"SELECT sz FROM {quoted(self._name + '_docsize')} WHERE id = ?", []
        with reading_copy(self._path) as old:
            for row in rows:
                with suppress(*DAMAGE, apsw.SQLError):
                    sizes.append((row, old.execute(query, (row,)).get))
        return sizes

    def _cut_out(self, connection: apsw.Connection) -> None:
        if self._keeps_text and not self._refill:
            connection.execute(f"CREATE TABLE {_SALVAGE} AS SELECT * FROM {quoted(self._name + '_content')}")
        names = [self._name, *self._shadows(connection)]
        connection.pragma("writable_schema", True)
        connection.executemany("DELETE FROM sqlite_schema WHERE tbl_name = ?", [(name,) for name in names])

    def _fill(self, connection: apsw.Connection) -> None:
        # Only the first statement: the text comes from the snapshot.
        connection.execute(apsw.ext.query_info(connection, self._definition).first_query)
        if self._refill:
            connection.execute(self._refill).fetchall()
            return
        if self._keeps_text:
            connection.execute(f"INSERT INTO {quoted(self._name + '_content')} SELECT * FROM {_SALVAGE}")
            connection.execute(f"DROP TABLE {_SALVAGE}")
        connection.execute(f"INSERT INTO {self._table} ({self._table}) VALUES ('rebuild')")


def _remove(*databases: Path) -> None:
    for database in databases:
        for suffix in ("", "-wal", "-shm", "-journal"):
            Path(f"{database}{suffix}").unlink(missing_ok=True)
