"""Figures about a state, for the clear-text record. Names are keyed hashes, so they can be compared but not read."""

import msgspec

from lastgood.ledger.records import Count


class TableMeasure(msgspec.Struct, frozen=True, array_like=True):
    rows: Count
    #: A hash of its first row. It tells rows that came back from rows that merely grew again.
    anchor: str


class DatabaseMeasure(msgspec.Struct, frozen=True, kw_only=True):
    #: Record tables that hold rows. Queues and caches are left out, here and in `schema` and `columns`.
    tables: dict[str, TableMeasure]
    schema: str
    columns: Count
    version: int
    #: The sum of its AUTOINCREMENT counters, which ordinary life never lowers.
    counters: int
    content: str
    #: The rows of search indexes that keep their own text, and that no setting calls derived.
    searchable: dict[str, Count] = {}


class Measures(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Volatile paths, such as caches and logs, count for nothing here."""

    #: Those that are not empty.
    files: Count = 0
    #: Of those that are not databases, less the largest: deleting one big file is ordinary.
    bytes: Count = 0
    #: The files below each folder in the root.
    folders: dict[str, Count] = {}
    #: The files changed last, with the second of that change.
    recent: dict[str, int] = {}
    databases: dict[str, DatabaseMeasure] = {}
    #: The entries of each schedule.
    schedules: dict[str, Count] = {}
