"""What a restore would lose: what the live state has and the snapshot lacks, and the words for it."""

from datetime import datetime

import msgspec

from lastgood.base import text
from lastgood.config.patterns import Matcher
from lastgood.config.settings import Agent
from lastgood.state.queues.queue_items import matcher_pattern

_NAMES_SHOWN = 20


class DatabaseChange(msgspec.Struct, frozen=True, kw_only=True):
    """How a live database differs from the one in the snapshot."""

    path: str
    #: Why the live database cannot be compared, if it cannot.
    problem: str = ""
    same_schema: bool = True
    #: The tables and columns that only the live one has, and those that only the snapshot's has, in words.
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    #: The live one has a higher version, or other columns.
    is_migrated: bool = False
    #: Its `user_version` now, and in the snapshot.
    versions: tuple[int, int] = (0, 0)
    #: For each table that differs: its rows now, and in the snapshot.
    rows: dict[str, tuple[int, int]] = {}
    #: The tables with as many rows as before, but not the same ones.
    edited: tuple[str, ...] = ()

    def schema_difference(self, other: str) -> str:
        """In words, for a database whose schema is not the same. `other` is what it was compared with."""
        live_version, other_version = self.versions
        clauses = []
        if live_version != other_version:
            clauses.append(f"version {other_version}, and {live_version} live")
        if self.added:
            clauses.append(f"only the live one has {text.some(self.added)}")
        if self.removed:
            clauses.append(f"only {other} has {text.some(self.removed)}")
        return "; ".join(clauses) or "the same tables and columns, but a type, default, constraint or order differs"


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
        lines = [f"{words}: {text.some(paths, _NAMES_SHOWN)}." for words, paths in files if paths]
        for database in self.databases:
            if database.problem:
                lines.append(f"The live {database.path} cannot be compared: {database.problem}.")
            if not database.same_schema:
                lines.append(f"{database.path} has another schema in {other}: {database.schema_difference(other)}.")
            lines += [
                f"{database.path}, table {table}: {now:,} rows now, {then:,} in {other}."
                for table, (now, then) in database.rows.items()
            ]
            lines += [
                f"{database.path}, table {table}: rows differ from those in {other}." for table in database.edited
            ]
        lines += [
            f"The schedule {name}: {now:,} entries now, {then:,} in {other}."
            for name, (now, then) in self.schedules.items()
        ]
        return lines or [f"No file and no row differs between the live state and {other}."]


def makes_it_act(agent: Agent) -> Matcher:
    """The files whose pending work, or lock, would slip past the review if they were put in place on their own."""
    queues = [matcher_pattern(queue) for queue in agent.queues if not queue.database]
    return Matcher((*agent.schedules, *agent.half_published, *agent.clear, *queues))
