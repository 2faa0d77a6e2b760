"""The upgrade guard: what a migration would lose. Additions and search indexes do not count."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import apsw
import msgspec

from lastgood.base import text
from lastgood.config.patterns import Matcher, anchored
from lastgood.config.settings import Agent
from lastgood.format.tree import Kind
from lastgood.live.folder_listing import describe_copy
from lastgood.state.databases import sqlite_files
from lastgood.state.databases.sqlite_files import quoted
from lastgood.state.kinds import documents


class MigrationLoss(msgspec.Struct, frozen=True):
    #: What the operator gives to allow it.
    name: str
    words: str

    def is_among(self, allowed: tuple[str, ...]) -> bool:
        return any(self.name == pattern or fnmatchcase(self.name, pattern) for pattern in allowed)


@dataclass
class _Table:
    rows: int
    #: For each column, how many rows have a value in it.
    filled: dict[str, int]
    key: list[str]
    keys: set[int]


@dataclass
class Holdings:
    """All that a state holds, counted before and after a migration."""

    #: The size of each file.
    files: dict[str, int] = field(default_factory=dict)
    #: Of each file that has one record to a line.
    lines: dict[str, int] = field(default_factory=dict)
    tables: dict[str, dict[str, _Table]] = field(default_factory=dict)
    settings: dict[str, set[str]] = field(default_factory=dict)
    corrupt: set[str] = field(default_factory=set)


def take_inventory(agent: Agent, top: Path) -> Holdings:
    derived = Matcher(agent.index_layer)
    disposable = Matcher((*agent.junk, *agent.index_layer))
    configuration = Matcher((*agent.configuration_layer, *map(anchored, agent.required)))
    holdings, lenient = Holdings(), Matcher((*agent.json5, "*.json5"))
    for placed in describe_copy(top):
        entry, name, file = placed.entry, text.printable(placed.path), top / os.fsdecode(placed.path)
        if entry.kind is Kind.FOLDER or disposable.file(placed.path):
            continue
        holdings.files[name] = entry.content.size
        if entry.database:
            with sqlite_files.reading_copy(file) as connection:
                tables = [table for table in entry.database.rows if not derived.table(placed.path, table)]
                holdings.tables[name] = {table: _describe(connection, table) for table in tables}
        elif entry.kind is Kind.DATABASE:
            holdings.corrupt.add(name)
        elif entry.kind is Kind.FILE and file.suffix == ".jsonl":
            with open(file, "rb") as opened:
                holdings.lines[name] = sum(bool(line.strip()) for line in opened)
        elif entry.kind is Kind.FILE and configuration.file(placed.path):
            holdings.settings[name] = _keys_in(file, is_json5=lenient.file(placed.path))
    return holdings


def _describe(connection: apsw.Connection, table: str) -> _Table:
    columns = sqlite_files.stored_columns(connection, table)
    counts = ", ".join(["count(*)", *(f"count(nullif(nullif({quoted(name)}, ''), x''))" for name in columns)])
    rows, *filled = connection.execute(f"SELECT {counts} FROM {quoted(table)}").get
    key = sqlite_files.key_columns(connection, table)
    selected = ", ".join(f"CAST({quoted(name)} AS BLOB)" for name in key)
    keys = set(map(hash, connection.execute(f"SELECT {selected} FROM {quoted(table)}"))) if key else set()
    return _Table(rows, dict(zip(columns, filled, strict=True)), key, keys)


def _keys_in(file: Path, *, is_json5: bool) -> set[str]:
    name = file.with_suffix(".json5") if is_json5 else file
    with suppress(documents.MalformedDocument):
        return set(map(text.printable, documents.keys_in(documents.load(name, file.read_bytes()))))
    return set()


def losses(before: Holdings, after: Holdings) -> Iterator[MigrationLoss]:
    for name in sorted(before.files.keys() - after.files.keys()):
        yield MigrationLoss(name, f"the file {name}")
    for name in sorted(before.files.keys() & after.files.keys() - before.tables.keys()):
        if (lines := before.lines.get(name, 0) - after.lines.get(name, 0)) > 0:
            yield MigrationLoss(name, f"{text.count(lines, 'line')} of {name}")
        elif 2 * after.files[name] < before.files[name] and not before.settings.get(name):
            yield MigrationLoss(name, f"most of {name}, which shrinks to {text.size(after.files[name])}")
    for name in sorted(after.corrupt - before.corrupt):
        yield MigrationLoss(name, f"the database {name}, which is corrupt afterwards")
    for name in sorted(before.tables.keys() & after.files.keys() - after.corrupt):
        for table, then in before.tables[name].items():
            yield from _table_losses(text.printable(f"{name}:{table}"), then, after.tables.get(name, {}).get(table))
    for name in sorted(before.settings.keys() & after.settings.keys()):
        gone = before.settings[name] - after.settings[name]
        for key in sorted(key for key in gone if key.rpartition(".")[0] not in gone):
            yield MigrationLoss(f"{name}:{key}", f"the key {key} in {name}")


def _table_losses(name: str, then: _Table, now: _Table | None) -> Iterator[MigrationLoss]:
    if now is None:
        yield MigrationLoss(name, f"the table {name}, with {text.count(then.rows, 'row')}")
        return
    rows = len(then.keys - now.keys) if then.key and then.key == now.key else max(0, then.rows - now.rows)
    if rows:
        yield MigrationLoss(f"{name}:rows", f"{text.count(rows, 'row')} of {name}")
    for column, filled in then.filled.items():
        shown = text.printable(f"{name}.{column}")
        if column not in now.filled:
            yield MigrationLoss(shown, f"the column {shown}")
        elif (emptied := filled - now.filled[column] - rows) > 0:
            yield MigrationLoss(shown, f"{text.count(emptied, 'value')} in the column {shown}")
