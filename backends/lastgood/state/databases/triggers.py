"""Editing a table without the triggers that would change other records. Those that keep a search index do fire."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import apsw
import apsw.ext

from lastgood.state.databases.sqlite_files import quoted, record_tables, writable_columns

ANY_CHANGE = (apsw.SQLITE_INSERT, apsw.SQLITE_UPDATE, apsw.SQLITE_DELETE)
DELETION = (apsw.SQLITE_DELETE,)


@contextmanager
def without_triggers(connection: apsw.Connection, table: str, changes: Collection[int]) -> Iterator[None]:
    """Drop, for the block, the triggers on `table` that would make one of `changes` to a record.

    Use it in a transaction, so that a failure brings them back.
    """
    every = connection.execute("SELECT name, sql FROM sqlite_schema WHERE type = 'trigger' ORDER BY rowid").fetchall()
    harmful = _triggers_that_change_records(connection, table, changes) if every else set()
    lifted = [(str(name), str(sql)) for name, sql in every if name in harmful]
    for name, _ in lifted:
        connection.execute(f"DROP TRIGGER {quoted(name)}")
    yield
    for _, sql in lifted:
        # Only the first statement: the text comes from the agent.
        connection.execute(apsw.ext.query_info(connection, sql).first_query)


def _triggers_that_change_records(connection: apsw.Connection, table: str, changes: Collection[int]) -> set[str]:
    """SQLite tells what a statement would do while it compiles it."""
    records, name = set(record_tables(connection)), quoted(table)
    columns = [quoted(column) for column in writable_columns(connection, table)]
    update = f"UPDATE {name} SET {', '.join(f'{column} = {column}' for column in columns)}"
    triggers = set()
    for statement in (f"INSERT INTO {name} DEFAULT VALUES", update, f"DELETE FROM {name}"):
        with suppress(apsw.SQLError):
            for action in apsw.ext.query_info(connection, statement, actions=True).actions or ():
                if action.trigger_or_view and action.action in changes and action.table_name in records:
                    triggers.add(action.trigger_or_view)
    return triggers
