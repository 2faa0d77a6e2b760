"""How two states differ: file by file, and then line by line or row by row."""

import os
from collections.abc import Iterator
from contextlib import ExitStack

import msgspec

from lastgood.base import text
from lastgood.browse import contents
from lastgood.browse.sides import Side
from lastgood.errors import Refused
from lastgood.format.tree import Entry, Kind, from_root


class Change(msgspec.Struct, frozen=True, gc=False):
    path: str
    #: "added", "removed" or "changed".
    change: str
    detail: str


def changes(old: Side, new: Side) -> Iterator[Change]:
    for path in sorted(old.entries.keys() | new.entries.keys()):
        then, now = (entry if entry and entry.kind is not Kind.FOLDER else None for entry in _at(path, old, new))
        if then and now:
            if detail := _difference(then, now):
                yield Change(os.fsdecode(path), "changed", detail)
        elif entry := then or now:
            yield Change(os.fsdecode(path), "added" if now else "removed", text.size(entry.content.size))


def _at(path: bytes, *sides: Side) -> list[Entry | None]:
    return [side.entries.get(path) for side in sides]


def _difference(then: Entry, now: Entry) -> str:
    if then.kind is Kind.DATABASE and then.database and not now.database:
        return "the database is corrupt"
    if then.kind != now.kind or then.target != now.target:
        return f"{then.kind} {os.fsdecode(then.target)} → {now.kind} {os.fsdecode(now.target)}".replace("  ", " ")
    if then.content == now.content:
        return f"mode {then.mode:o} → {now.mode:o}" if then.mode != now.mode else ""
    before, after = (entry.database.rows if entry.database else {} for entry in (then, now))
    growth = {table: after.get(table, 0) - before.get(table, 0) for table in sorted(before | after)}
    rows = [f"{table} {count:+,}" for table, count in growth.items() if count]
    is_migrated = then.database and now.database and then.database.schema != now.database.schema
    told = "; ".join([f"rows: {text.some(rows)}"] * bool(rows) + ["another schema"] * bool(is_migrated))
    return told or f"{text.size(then.content.size)} → {text.size(now.content.size)}"


def changes_in(old: Side, new: Side, typed: str) -> list[str]:
    path = from_root(typed)
    entries = [entry if entry and entry.has_bytes else None for entry in _at(path, old, new)]
    if not any(entries):
        hint = "Name one file, by its path from the agent's root. With no path, all that differ are listed."
        raise Refused(f"Neither side has a file '{text.printable(typed)}'.", hint)
    with ExitStack() as stack:
        before, after = (
            stack.enter_context(side.copy_of(path)) if entry else None
            for side, entry in zip((old, new), entries, strict=True)
        )
        if before and after and all(entry and entry.kind is Kind.DATABASE for entry in entries):
            return contents.row_changes(before, after)
        return contents.text_changes(before, after) or ["No line differs."]
