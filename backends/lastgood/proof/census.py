"""Taking the measures of a state while it is scanned. Only a few files are remembered, however many there are."""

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
from lastgood.proof.requirements import Requirements
from lastgood.settings import Agent
from lastgood.snapshots.databases import is_named_like_one
from lastgood.snapshots.tree import DatabaseFacts, Entry, Kind
from lastgood.text import printable
from lastgood.world.environment import is_git_head

_RECENT_FILES = 8
_LARGEST_FOLDERS = 50
_LARGEST_SCHEDULE_BYTES = 16 << 20


class Census:
    def __init__(self, agent: Agent, root: Path, block_key: bytes, baseline: Measures | None) -> None:
        #: What each keyed name stands for, as far as this state can tell.
        self.names: dict[str, str] = {}
        #: When each file that the baseline names was last changed, by keyed name.
        self.modified: dict[str, int] = {}
        self.files = self.bytes = 0
        #: The databases, and the files that are named like one.
        self.databases: dict[bytes, Entry] = {}
        self.repositories: list[bytes] = []
        self.requirements = Requirements(agent.required)
        self._watched = {*baseline.recent, *baseline.databases, *baseline.folders} if baseline else set()
        self._filled = self._plain_bytes = self._largest = 0
        self._folders: Counter[bytes] = Counter()
        #: A heap. Of files with one time, the first stays.
        self._recent: list[tuple[int, int, bytes]] = []
        self._schedule_files: dict[bytes, Entry] = {}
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

    def add(self, path: bytes, entry: Entry) -> None:
        self.files += 1
        self.bytes += entry.content.size
        if entry.kind is Kind.DATABASE or is_named_like_one(path):
            self.databases[path] = entry
        if is_git_head(path):
            self.repositories.append(path)
        if self.requirements.unmet:
            self.requirements.see(path, entry)
        if self._watched and self._hash(path + b"\0") in self._watched:
            self.modified[self._keyed(path)] = entry.mtime_ns // 10**9
        if not self._volatile.file(name := os.fsdecode(path)):
            self._add_lasting(path, entry)
            if entry.database or self._schedules.file(name):
                self._schedule_files[path] = entry

    def _add_lasting(self, path: bytes, entry: Entry) -> None:
        if not (size := entry.content.size):
            return
        self._filled += 1
        folder, slash, _ = path.partition(b"/")
        if slash:
            self._folders[folder] += 1
        if entry.kind is Kind.FILE:
            self._plain_bytes += size
            self._largest = max(self._largest, size)
        if entry.mtime_ns <= time.time_ns():
            push = heapq.heappush if len(self._recent) < _RECENT_FILES else heapq.heappushpop
            push(self._recent, (entry.mtime_ns, -self.files, path))

    def measures(self) -> Measures:
        for name in self._folders:
            self._keyed(name)
        return Measures(
            files=self._filled,
            bytes=self._plain_bytes - self._largest,
            folders={self._keyed(name): count for name, count in self._folders.most_common(_LARGEST_FOLDERS)},
            recent={self._keyed(path): mtime_ns // 10**9 for mtime_ns, _, path in sorted(self._recent, reverse=True)},
            databases={
                self._keyed(path): self._database(path, entry, entry.database)
                for path, entry in self.databases.items()
                if entry.database and not self._volatile.file(path)
            },
            schedules=dict(one for path, entry in self._schedule_files.items() for one in self._scheduled(path, entry)),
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
        if entry.content.size > _LARGEST_SCHEDULE_BYTES:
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
