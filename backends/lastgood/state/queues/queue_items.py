"""The items of pending work that a restore holds, and the filter by which an operator picks some."""

import hashlib
import json
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any

import msgspec

from lastgood.base.findings import Finding, Level
from lastgood.config.settings import Queue
from lastgood.errors import BadSettings

#: A row by column. A blob stands as {"base64": ...}.
Values = dict[str, Any]


class WorkVerdict(StrEnum):
    """What the replaced state shows to have become of an item."""

    DONE = "already done"
    NOT_DONE = "not done"
    UNKNOWN = "unknown"


class Fate(StrEnum):
    """What the operator has decided about an item."""

    HELD = "held"
    #: The operator has released it, and the step 'reopen' will put it back.
    TO_RELEASE = "to release"
    RELEASED = "released"
    DEAD = "dead-lettered"


class Item(msgspec.Struct, frozen=True, kw_only=True):
    #: The same for the same work in every restore, so that it can be released once only.
    id: str
    queue: str
    kind: str
    #: Its database or file, from the root.
    path: str
    summary: str
    #: It was accepted after the snapshot, and comes from the replaced state.
    is_newer: bool
    verdict: WorkVerdict
    evidence: str
    restore: str
    fate: Fate = Fate.HELD
    decided: datetime | None = None
    decided_by: str = ""
    values: Values
    #: The columns that holding changed. Empty if the row was taken out.
    changed: tuple[str, ...] = ()
    #: What holding made of those columns, and what the replaced state had in them: None if it lacked the row.
    held_as: Values = {}
    seen_as: Values | None = None
    #: A hash of the row as it was found. It tells the same work from other work under the same key.
    fingerprint: str = ""
    #: Why the last release failed.
    problem: str = ""


class Filter(msgspec.Struct, frozen=True, kw_only=True):
    """Picks items by id, verdict, queue or text. Whatever is left unset picks all."""

    ids: tuple[str, ...] = ()
    verdict: WorkVerdict | None = None
    queue: str | None = None
    #: Text that the summary holds.
    match: str | None = None

    def choose(self, items: Sequence[Item]) -> list[Item]:
        if unknown := set(self.ids) - {item.id for item in items}:
            raise BadSettings(f"No held item has the id '{min(unknown)}'.", "Copy it from 'lastgood held list'.")
        return [
            item
            for item in items
            if (not self.ids or item.id in self.ids)
            and self.verdict in (None, item.verdict)
            and self.queue in (None, item.queue, item.kind, item.queue.rpartition(":")[2].rstrip("/"))
            and (self.match or "").casefold() in item.summary.casefold()
        ]


def name_of(queue: Queue) -> str:
    return queue.name or queue.table or queue.file or queue.files or ""


def matcher_pattern(queue: Queue) -> str:
    """The pattern by which a `Matcher` finds the queue's table or files."""
    return f"/{queue.database}:{queue.table}" if queue.database else f"/{queue.file or queue.files}"


def tally(items: Sequence[Item]) -> str:
    counts = {verdict: sum(item.verdict is verdict for item in items) for verdict in WorkVerdict}
    return ", ".join(f"{count:,} {verdict}" for verdict, count in counts.items() if count)


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def failures(items: Sequence[Item]) -> list[Finding]:
    """A warning for each item whose release failed."""
    hint = "It is held again. Mend the cause and release it again, or dead-letter it."
    return [
        Finding(Level.WARNING, f"Could not put item {item.id} back into {item.path}: {item.problem}.", hint)
        for item in items
        if item.problem
    ]
