"""Taking the measures of a state that has been scanned."""

import heapq
import json
import os
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import apsw
from blake3 import blake3

from lastgood.patterns import Matcher
from lastgood.proof.measures import DatabaseMeasure, Measures, TableMeasure
from lastgood.settings import Agent
from lastgood.snapshots.tree import DatabaseFacts, Entry, Kind
from lastgood.text import printable

_RECENT_FILES = 8
_LARGEST_FOLDERS = 50
_LARGEST_SCHEDULE_BYTES = 16 << 20


class Census:
    def __init__(self, agent: Agent, root: Path, block_key: bytes, entries: dict[bytes, Entry]) -> None:
        #: What each keyed name stands for, as far as this state can tell.
        self.names: dict[str, str] = {}
        self.entries = entries
        self._root = root
        self._key = blake3(block_key, derive_key_context="lastgood 1 measures").digest()
        self._volatile = Matcher(
            (
                *agent.volatile,
                *(
                    f"/{one.database}:{one.table}" if one.database else f"/{one.files}"
                    for one in agent.queues
                    if not (one.file or one.hold or one.only_list)
                ),
            )
        )
        self._derived = Matcher(
            (*agent.index_layer, *agent.volatile, *(f"/{one.database}:{one.table}" for one in agent.indexes))
        )
        self._schedules = Matcher(agent.schedules)
        self._passing = [queue for queue in agent.queues if queue.file and queue.removed_when_done]

    def modified(self) -> dict[str, int]:
        """When each file was last changed, by keyed name."""
        return {self._keyed(path): entry.mtime_ns // 10**9 for path, entry in self.entries.items()}

    def measures(self) -> Measures:
        lasting = {path: entry for path, entry in self.entries.items() if not self._volatile.file(path)}
        filled = [path for path, entry in lasting.items() if entry.content.size]
        folders = Counter(path.partition(b"/")[0] for path in filled if b"/" in path)
        sizes = [entry.content.size for entry in lasting.values() if entry.kind is Kind.FILE]
        now_ns = time.time_ns()
        past = (path for path in filled if lasting[path].mtime_ns <= now_ns)
        recent = heapq.nlargest(_RECENT_FILES, past, key=lambda path: lasting[path].mtime_ns)
        for name in folders:
            self._keyed(name)
        return Measures(
            files=len(filled),
            bytes=sum(sizes) - max(sizes, default=0),
            folders={self._keyed(name): count for name, count in folders.most_common(_LARGEST_FOLDERS)},
            recent={self._keyed(path): lasting[path].mtime_ns // 10**9 for path in recent},
            databases={
                self._keyed(path): self._database(path, entry, entry.database)
                for path, entry in lasting.items()
                if entry.database
            },
            schedules={name: count for path, entry in lasting.items() for name, count in self._scheduled(path, entry)},
        )

    def _keyed(self, path: bytes, table: str = "") -> str:
        name = self._hash(path + b"\0" + table.encode())
        self.names[name] = printable(f"{table} in {os.fsdecode(path)}" if table else path)
        return name

    def _hash(self, data: bytes, length: int = 8) -> str:
        return blake3(data, key=self._key).hexdigest(length)

    def _database(self, path: bytes, entry: Entry, facts: DatabaseFacts) -> DatabaseMeasure:
        records = {table: self._keyed(path, table) for table in facts.rows if not self._volatile.table(path, table)}
        columns = [(table, facts.columns.get(table, ())) for table in records]
        return DatabaseMeasure(
            tables={
                name: TableMeasure(facts.rows[table], self._hash(facts.first_rows.get(table, "").encode(), 4))
                for table, name in records.items()
                if facts.rows[table]
            },
            schema=self._hash(repr(columns).encode()),
            columns=sum(len(names) for _, names in columns),
            version=facts.version,
            counters=min(sum(facts.counters.get(table, 0) for table in records), 1 << 62),
            content=self._hash(entry.content.id),
            searchable={
                self._keyed(path, name): rows
                for name, rows in facts.searchable.items()
                if not self._derived.table(path, name)
            },
        )

    def _scheduled(self, path: bytes, entry: Entry) -> list[tuple[str, int]]:
        if entry.database:
            rows = entry.database.rows
            return [(self._keyed(path, table), rows[table]) for table in rows if self._schedules.table(path, table)]
        if not self._schedules.file(path) or entry.content.size > _LARGEST_SCHEDULE_BYTES:
            return []
        return [(self._keyed(path), max(0, jobs_in(self._root / os.fsdecode(path)) - self._passing_jobs(path)))]

    def _passing_jobs(self, path: bytes) -> int:
        """One-shot jobs go once they have run, and that empties no schedule."""
        for queue in (queue for queue in self._passing if Matcher([f"/{queue.file}"]).file(path)):
            from lastgood.holding import stores

            with suppress(OSError, ValueError, apsw.Error):
                return sum(row.accepted for row in stores.store_at(queue, self._root, os.fsdecode(path)).rows())
        return 0


def jobs_in(schedule: Path) -> int:
    try:
        return _jobs_in(schedule.read_bytes(), bytes(schedule))
    except (OSError, ValueError, RecursionError):
        return 0


def _jobs_in(data: bytes, path: bytes) -> int:
    """In JSON: the list itself, a usual key, the longest list, or the objects. Otherwise: the lines."""
    if not path.endswith(b".json"):
        return sum(bool(line.strip()) and not line.lstrip().startswith(b"#") for line in data.splitlines())
    document = json.loads(data)
    if isinstance(document, list):
        return len(document)
    for key in ("jobs", "tasks", "schedules", "crons", "entries") if isinstance(document, dict) else ():
        if isinstance(document.get(key), list | dict):
            return len(document[key])
    values = list(document.values()) if isinstance(document, dict) else []
    lists = [value for value in values if isinstance(value, list)]
    return max(map(len, lists)) if lists else sum(len(value) for value in values if isinstance(value, dict))
