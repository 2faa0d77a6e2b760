"""How two states differ: file by file, and then line by line or row by row."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

import msgspec

from lastgood.base import text
from lastgood.browse import contents
from lastgood.browse.sides import Side
from lastgood.errors import Refused
from lastgood.format.tree import Entry, Kind, from_root


class Change(msgspec.Struct, frozen=True, gc=False):
    """One file that differs between two states."""

    path: str
    #: "added", "removed" or "changed".
    change: str
    detail: str
    #: The size of the larger of its two versions.
    bytes: int


def changes(old: Mapping[bytes, Entry], new: Mapping[bytes, Entry]) -> Iterator[Change]:
    for path in sorted(old.keys() | new.keys()):
        then, now = _unless_folder(old.get(path)), _unless_folder(new.get(path))
        size = max(then.content.size if then else 0, now.content.size if now else 0)
        if then and now:
            if detail := _difference(then, now):
                yield Change(os.fsdecode(path), "changed", detail, size)
        elif then or now:
            yield Change(os.fsdecode(path), "added" if now else "removed", text.size(size), size)


def _unless_folder(entry: Entry | None) -> Entry | None:
    return entry if entry and entry.kind is not Kind.FOLDER else None


def _difference(then: Entry, now: Entry) -> str:
    """In a few words. Empty if there is none."""
    if then.kind is Kind.DATABASE and then.database and not now.database:
        return "the database is corrupt"
    if then.kind != now.kind or then.target != now.target:
        return f"{then.kind} {os.fsdecode(then.target)} → {now.kind} {os.fsdecode(now.target)}".replace("  ", " ")
    if then.content == now.content:
        return f"mode {then.mode:o} → {now.mode:o}" if then.mode != now.mode else ""
    before, after = (entry.database.rows if entry.database else {} for entry in (then, now))
    growth = {table: after.get(table, 0) - before.get(table, 0) for table in sorted(before | after)}
    remarks = []
    if rows := [f"{table} {count:+,}" for table, count in growth.items() if count]:
        remarks.append(f"rows: {text.some(rows)}")
    if then.database and now.database and then.database.schema != now.database.schema:
        remarks.append("another schema")
    return "; ".join(remarks) or f"{text.size(then.content.size)} → {text.size(now.content.size)}"


def changes_in(old: Side, new: Side, typed: str) -> list[str]:
    """The lines of one file that differ or, if it is a database on both sides, the rows."""
    path = from_root(typed)
    entries = [entry if entry and entry.has_bytes else None for entry in (old.entries.get(path), new.entries.get(path))]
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
