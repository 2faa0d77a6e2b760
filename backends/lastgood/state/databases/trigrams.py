"""Where SQLite's versions disagree about a trigram index: before 3.48, a text ends at its first NUL.

Each takes the other's index for malformed. This turns the entries of such rows from the one form into the other.
"""

import re

import apsw

from lastgood.state.databases.sqlite_files import quoted, writable_columns

_ROWS = "temp.lastgood_rows_with_nul"


def is_trigram_index(definition: str) -> bool:
    return bool(re.search(r"(?i)\btokenize\s*=\W*trigram\b", definition))


class RowsWithNul:
    """The rows of one index whose text holds a NUL. The index must keep its text, or read it from the records."""

    def __init__(self, connection: apsw.Connection, name: str, *, keeps_text: bool) -> None:
        self._connection = connection
        self._name = name
        self._table = quoted(name)
        self._keeps_text = keeps_text
        columns = [quoted(column) for column in writable_columns(connection, name)]
        self._columns = ", ".join(columns)
        self._whole = [f"c{number}" for number in range(len(columns))]
        self._cut = [f"printf('%s', {column})" for column in self._whole]
        copies = ", ".join(f"{column} AS {alias}" for column, alias in zip(columns, self._whole, strict=True))
        has_nul = " OR ".join(f"printf('%s', {column}) != CAST({column} AS TEXT)" for column in columns)
        connection.execute(f"CREATE TABLE {_ROWS} AS SELECT rowid AS id, {copies} FROM {self._table} WHERE {has_nul}")

    def sizes(self) -> dict[int, bytes]:
        """The number of tokens in each row, as the index has noted it. The newest row comes first."""
        query = f"SELECT id, sz FROM {_ROWS} JOIN {quoted(self._name + '_docsize')} USING (id) ORDER BY id DESC"
        return dict(self._connection.execute(query))

    def exist(self) -> bool:
        return bool(self._connection.execute(f"SELECT count(*) FROM {_ROWS}").get)

    def index_up_to_nul(self) -> None:
        self._reindex(self._whole, self._cut)

    def index_whole(self) -> None:
        self._reindex(self._cut, self._whole)

    def _reindex(self, indexed: list[str], wanted: list[str]) -> None:
        table, columns, execute = self._table, self._columns, self._connection.execute
        if self._keeps_text:
            # It deletes the entries for whatever its own copy says.
            self._set_copy(indexed)
            execute(f"DELETE FROM {table} WHERE rowid IN (SELECT id FROM {_ROWS})")
        else:
            deletions = f"SELECT 'delete', id, {', '.join(indexed)} FROM {_ROWS}"
            execute(f"INSERT INTO {table} ({table}, rowid, {columns}) {deletions}")
        execute(f"INSERT INTO {table} (rowid, {columns}) SELECT id, {', '.join(wanted)} FROM {_ROWS}")
        if self._keeps_text:
            self._set_copy(self._whole)

    def _set_copy(self, values: list[str]) -> None:
        copy = quoted(self._name + "_content")
        self._connection.execute(
            f"INSERT OR REPLACE INTO {copy} (id, {', '.join(self._whole)}) SELECT id, {', '.join(values)} FROM {_ROWS}"
        )
