"""What the live state has that the snapshot lacks."""

import os
import shutil
import stat
from pathlib import Path

import apsw
import msgspec

from lastgood import durable
from lastgood.snapshots import databases
from lastgood.snapshots.selection import Selection, Verdict
from lastgood.snapshots.tree import DatabaseFacts, Kind, Placed
from lastgood.snapshots.walking import is_folder, walk
from lastgood.text import printable


class DatabaseChange(msgspec.Struct, frozen=True, kw_only=True):
    path: str
    #: Why the live database cannot be compared, if it cannot.
    problem: str = ""
    same_schema: bool = True
    #: For each table that differs: its rows now, and in the snapshot.
    rows: dict[str, tuple[int, int]] = {}


class Losses(msgspec.Struct, frozen=True, kw_only=True):
    only_live: tuple[str, ...]
    changed: tuple[str, ...]
    brought_back: tuple[str, ...]
    databases: tuple[DatabaseChange, ...]


def compare(root: Path, selection: Selection, entries: list[Placed], scratch: Path) -> Losses:
    staged = {placed.path: placed.entry for placed in entries if placed.entry.kind is not Kind.FOLDER}
    sidecars = {path + suffix for path in staged if staged[path].kind is Kind.DATABASE for suffix in databases.SIDECARS}
    only_live, changed, database_changes = [], [], []
    for found in walk(root, selection):
        status = found.status
        if found.verdict is not Verdict.KEEP or isinstance(status, OSError) or is_folder(status):
            continue
        entry = staged.pop(found.path, None)
        if entry is None:
            if found.path not in sidecars:
                only_live.append(printable(found.path))
        elif entry.database and stat.S_ISREG(status.st_mode):
            database_changes.append(_compare_database(root, found.path, entry.database, scratch))
        elif status.st_mtime_ns != entry.mtime_ns or (entry.has_bytes and status.st_size != entry.content.size):
            changed.append(printable(found.path))
    return Losses(
        only_live=tuple(only_live),
        changed=tuple(changed),
        brought_back=tuple(map(printable, staged)),
        databases=tuple(database_changes),
    )


def _compare_database(root: Path, path: bytes, then: DatabaseFacts, scratch: Path) -> DatabaseChange:
    now, problem = examine_stopped(root / os.fsdecode(path), scratch)
    if now is None:
        return DatabaseChange(path=printable(path), problem=problem)
    counts = {table: (now.rows.get(table, 0), then.rows.get(table, 0)) for table in sorted(now.rows | then.rows)}
    return DatabaseChange(
        path=printable(path),
        same_schema=(now.schema, now.version) == (then.schema, then.version),
        rows={printable(table): pair for table, pair in counts.items() if pair[0] != pair[1]},
    )


def examine_stopped(database: Path, scratch: Path) -> tuple[DatabaseFacts | None, str]:
    """Opening it would replay or rewrite its sidecars. It is evidence, so a copy is opened in its place."""
    folder = scratch / "stopped"
    folder.mkdir()
    try:
        for suffix in ("", "-wal", "-journal"):
            if os.path.isfile(f"{database}{suffix}"):
                shutil.copyfile(f"{database}{suffix}", folder / f"copy{suffix}")
        if not databases.is_database(folder / "copy"):
            return None, "it has lost its header"
        with databases.editing_copy(folder / "copy") as connection:
            return databases.examine(connection)
    except (apsw.Error, OSError) as error:
        return None, printable(str(error))
    finally:
        durable.remove_tree(folder)
