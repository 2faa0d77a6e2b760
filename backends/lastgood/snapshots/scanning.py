"""One pass over the live state, turning it into blocks."""

import errno
import functools
import os
import stat
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import apsw
import msgspec

from lastgood import page_cache
from lastgood.errors import LastgoodError, OutOfTime, Refused, explained
from lastgood.opening import opened_file, opened_folder
from lastgood.snapshots import blocks, databases, files
from lastgood.snapshots.blocks import FILE_BLOCK_BYTES, Content
from lastgood.snapshots.copying import Copying
from lastgood.snapshots.hints import FolderHint, Hints
from lastgood.snapshots.packing import Packer
from lastgood.snapshots.selection import Selection, Verdict
from lastgood.snapshots.tree import (
    MAX_DEPTH,
    MAX_ENTRIES,
    MAX_PATH_BYTES,
    Entry,
    Kind,
    Note,
    Remark,
    entry_of,
)
from lastgood.snapshots.walking import Found, is_folder, list_folder

_LEFT_OUT = {Verdict.CREDENTIAL: Remark.CREDENTIAL, Verdict.EXCLUDED: Remark.EXCLUDED}


class _OutOfReach(OSError):
    """A database that is sound, for all we know."""


@dataclass
class _Folder:
    descriptor: int
    unvisited: dict[bytes, Found]
    known: FolderHint
    learned: FolderHint = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    #: The files that are in the page cache only for our sake.
    cold: set[bytes] = field(default_factory=set)

    def hint_if_unchanged(self, name: bytes, status: os.stat_result) -> tuple[files.Stamp, bytes] | None:
        hint = self.known.get(name)
        return hint if hint and hint[0] == files.stamp(status) else None


@dataclass
class _Database:
    """One that has been found, and is still being copied."""

    found: Found
    status: os.stat_result
    folder: _Folder
    sidecars: list[Found]
    copying: Copying
    content: Content | None = None


class Scan:
    def __init__(
        self,
        root: Path,
        selection: Selection,
        data: Packer,
        tree: Packer,
        hints: Hints,
        block_key: bytes,
        scratch: Path,
        advance: Callable[[int], None],
        count_in: Callable[[bytes, Entry], None],
        what_is_unknown: Callable[[bytes, apsw.Connection], str],
    ) -> None:
        """`advance` is told of each stretch of bytes that was dealt with, and `count_in` of each file."""
        self.notes: list[Note] = []
        self._entry_count = self._block_count = 0
        self.folders: set[bytes] = set()
        self._root = root
        self._selection = selection
        self._data = data
        self._tree = tree
        self._hints = hints
        self._key = block_key
        self._scratch = scratch
        self._advance = advance
        self._count_in = count_in
        self._what_is_unknown = what_is_unknown
        self._hard_links: dict[tuple[int, int], Entry] = {}
        #: One at a time, so that the scratch folder needs room for the largest only.
        self._database: _Database | None = None

    def run(self) -> Entry | None:
        """The entry of the root, or None if it is not there."""
        with explained(f"read the root {self._root}"):
            try:
                return self._folder(self._root, None, b"", b"")
            except (FileNotFoundError, NotADirectoryError):
                return None
            finally:
                self.notes.sort(key=lambda note: note.path)
                if self._database:
                    self._database.copying.close()

    def _folder(self, opened_as: bytes | Path, parent: int | None, path: bytes, name: bytes) -> Entry:
        with opened_folder(opened_as, parent) as descriptor:
            status = os.fstat(descriptor)
            # Files first, so that a database is copied while the folders beside it are read.
            listed = sorted(list_folder(descriptor, path, self._selection), key=lambda found: is_folder(found.status))
            folder = _Folder(descriptor, {found.name: found for found in listed}, self._hints.folder(path))
            try:
                for found in page_cache.in_turn(listed, functools.partial(_read_ahead, folder)):
                    # A database takes its sidecars out of turn.
                    if folder.unvisited.pop(found.name, None):
                        self._visit(found, folder)
                    # By the end of its folder, a large copy may have left the page cache.
                    if self._database and self._database.copying.is_copied:
                        self._content_of(self._database)
                if self._database and self._database.folder is folder:
                    self._finish_database()
            except OutOfTime:
                self._hints.put_folder(path, folder.known | folder.learned)
                raise
        entries = sorted(folder.entries, key=lambda entry: entry.name)
        self._entry_count += len(entries)
        self._block_count += sum(entry.content.block_count for entry in entries if entry.has_bytes)
        if self._entry_count >= MAX_ENTRIES or self._block_count > blocks.MAX_BLOCKS:
            raise Refused(
                f"It is more than a snapshot can hold: {MAX_ENTRIES:,} entries, or {blocks.MAX_BLOCKS:,} blocks.",
                "Leave the bulk out with 'exclude', or set it up as several agents.",
            )
        if folder.learned != folder.known:
            self._hints.put_folder(path, folder.learned)
        self.folders.add(path)
        listing = self._tree.put_document(msgspec.json.encode(entries)) if entries else blocks.EMPTY
        return entry_of(name, Kind.FOLDER, status, listing)

    def _visit(self, found: Found, folder: _Folder) -> None:
        if found.verdict is not Verdict.KEEP:
            if found.verdict in _LEFT_OUT:
                self.notes.append(Note(found.path, _LEFT_OUT[found.verdict]))
            return
        try:
            if isinstance(found.status, OSError):
                raise found.status
            if len(found.path) > MAX_PATH_BYTES or found.path.count(b"/") >= MAX_DEPTH:
                raise OSError(errno.ENAMETOOLONG, "the path is too long or too deep")
            if stat.S_ISREG(found.status.st_mode):
                self._regular(found, found.status, folder)
            elif stat.S_ISDIR(found.status.st_mode):
                folder.entries.append(self._folder(found.name, folder.descriptor, found.path, found.name))
            elif stat.S_ISLNK(found.status.st_mode):
                folder.entries.append(self._link(found, found.status, folder))
            else:
                self.notes.append(Note(found.path, Remark.SPECIAL))
        except OSError as error:
            self._note_failure(found, error)

    def _note_failure(self, found: Found, error: OSError) -> None:
        if isinstance(error, FileNotFoundError):
            self.notes.append(Note(found.path, Remark.VANISHED))
        else:
            remark = Remark.LOCKED if isinstance(error, _OutOfReach) else Remark.UNREADABLE
            self.notes.append(Note(found.path, remark, error.strerror or str(error)))

    def _link(self, found: Found, status: os.stat_result, folder: _Folder) -> Entry:
        target = Path(os.path.realpath(self._root / os.fsdecode(found.path)))
        if not target.is_relative_to(self._root) and (os.path.isdir(target) or databases.is_named_like_one(target)):
            self.notes.append(Note(found.path, Remark.LEADS_OUT))
        link = entry_of(found.name, Kind.LINK, status)
        return msgspec.structs.replace(link, target=os.readlink(found.name, dir_fd=folder.descriptor))

    def _add_file(self, found: Found, status: os.stat_result, folder: _Folder, entry: Entry) -> None:
        if status.st_nlink > 1:
            first = msgspec.structs.replace(entry, link_group=found.path)
            first = self._hard_links.setdefault((status.st_dev, status.st_ino), first)
            entry = msgspec.structs.replace(first, name=found.name)
        folder.entries.append(entry)
        self._count_in(found.path, entry)

    def _regular(self, found: Found, status: os.stat_result, folder: _Folder) -> None:
        if status.st_nlink > 1:
            # It may be that database under another name, and closing it here would drop SQLite's locks.
            self._finish_database()
        entry = self._hard_links.get((status.st_dev, status.st_ino)) or self._plain_file(found, status, folder)
        if entry is None:
            self._begin_database(found, status, folder)
            return
        if entry.kind is Kind.DATABASE:
            _take_sidecars(found, folder)
        self._add_file(found, status, folder, entry)

    def _plain_file(self, found: Found, status: os.stat_result, folder: _Folder) -> Entry | None:
        """None for a database. That never gets a hint, so it is never skipped for looking unchanged."""
        hint = folder.hint_if_unchanged(found.name, status)
        if hint and self._data.reuse(hint[1]):
            folder.learned[found.name] = hint
            self._advance(status.st_size)
            return self._file_entry(found.name, files.Reading(hint[1], status.st_size, status, stable=True))
        if (reading := self._read(found, folder.descriptor, unless_database=True)) is None:
            return None
        if found.name in folder.cold:
            page_cache.forget(found.name, reading.size, folder.descriptor)
        if reading.stable:
            folder.learned[found.name] = files.stamp(reading.status), reading.ids
        return self._file_entry(found.name, reading)

    def _read(self, found: Found, folder: int, *, unless_database: bool) -> files.Reading | None:
        with opened_file(found.name, folder) as descriptor:
            status = os.fstat(descriptor)
            if unless_database and os.pread(descriptor, len(databases.HEADER), 0) == databases.HEADER:
                return None
            reading = files.read_stable(
                descriptor, status, FILE_BLOCK_BYTES, self._put, functools.partial(blocks.block_ids, self._key)
            )
        if not reading.stable:
            self.notes.append(Note(found.path, Remark.CHANGING))
        return reading

    def _put(self, batch: list[bytes]) -> bytes:
        self._advance(sum(map(len, batch)))
        return self._data.put(batch)

    def _file_entry(self, name: bytes, reading: files.Reading) -> Entry:
        content = blocks.fold(reading.ids, reading.size, FILE_BLOCK_BYTES, self._tree.put)
        return entry_of(name, Kind.FILE, reading.status, content)

    def _begin_database(self, found: Found, status: os.stat_result, folder: _Folder) -> None:
        self._finish_database()
        unknown = functools.partial(self._what_is_unknown, found.path)
        copying = Copying(self._root / os.fsdecode(found.path), self._scratch / "database", unknown)
        self._database = _Database(found, status, folder, _take_sidecars(found, folder), copying)

    def _finish_database(self) -> None:
        while database := self._database:
            self._database, entry = None, None
            try:
                entry = self._database_entry(database)
                self._add_file(database.found, database.status, database.folder, entry)
            except OSError as error:
                self._note_failure(database.found, error)
            for sidecar in () if entry and entry.kind is Kind.DATABASE else database.sidecars:
                self._visit(sidecar, database.folder)

    def _database_entry(self, database: _Database) -> Entry:
        found = database.found
        try:
            with closing(database.copying) as copying:
                content = self._content_of(database)
                facts, problem, unknown = copying.examined.result()
            entry = entry_of(found.name, Kind.DATABASE, database.status, content)
            entry = msgspec.structs.replace(entry, database=facts)
        except (FileNotFoundError, PermissionError):
            raise
        except (apsw.FullError, apsw.IOError, OSError) as error:
            raise self._scratch_trouble(found, error) from error
        except (*databases.DAMAGE, apsw.SQLError):
            # SQLite cannot read it, so its bytes and its sidecars are saved as they lie, as evidence.
            reading = self._read(found, database.folder.descriptor, unless_database=False)
            assert reading is not None
            entry, problem, unknown = self._file_entry(found.name, reading), "SQLite cannot open it", ""
        except apsw.Error as error:
            is_locked = isinstance(error, apsw.BusyError | apsw.LockedError)
            raise _OutOfReach(
                errno.EBUSY, "another process keeps it locked" if is_locked else type(error).__name__
            ) from error
        remarks = {Remark.DAMAGED: problem, Remark.UNKNOWN_SCHEMA: unknown}
        self.notes += [Note(found.path, remark, detail) for remark, detail in remarks.items() if detail]
        return entry

    def _content_of(self, database: _Database) -> Content:
        if database.content is None:
            copy = database.copying.copy.result()
            try:
                page_size = databases.page_size(copy)
                with open(copy, "rb", buffering=0) as file:
                    ids, size = files.read_blocks(file.fileno(), os.fstat(file.fileno()), page_size, self._put)
            except OSError as error:
                raise self._scratch_trouble(database.found, error) from error
            database.copying.remove_once_examined()
            database.content = blocks.fold(ids, size, page_size, self._tree.put)
        return database.content

    def _scratch_trouble(self, found: Found, error: Exception) -> LastgoodError:
        """It must not pass for a database that cannot be read."""
        return LastgoodError(
            f"Could not copy the database {self._root / os.fsdecode(found.path)} to {self._scratch}: {error}.",
            "That disk needs room for the largest database. Free some space, then run the command again.",
        )


def _read_ahead(folder: _Folder, found: Found) -> None:
    """If it will be read. Closing a file that SQLite has open, under any name, would drop its locks."""
    _, name, status, verdict = found
    if verdict is not Verdict.KEEP or isinstance(status, OSError) or not stat.S_ISREG(status.st_mode):
        return
    if not folder.hint_if_unchanged(name, status) and name in folder.unvisited and status.st_nlink == 1:
        if page_cache.is_cold(name, status.st_size, folder.descriptor):
            folder.cold.add(name)
        page_cache.read_ahead(name, page_cache.AHEAD_BYTES, folder.descriptor)


def _take_sidecars(database: Found, folder: _Folder) -> list[Found]:
    beside = (folder.unvisited.get(database.name + suffix) for suffix in databases.SIDECARS)
    return [folder.unvisited.pop(found.name) for found in beside if found and not is_folder(found.status)]
