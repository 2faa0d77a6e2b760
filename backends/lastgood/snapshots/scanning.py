"""One pass over the live state, turning it into blocks."""

import errno
import os
import stat
from collections.abc import Callable
from pathlib import Path

import apsw
import msgspec

from lastgood.errors import LastgoodError, OutOfTime, Refused, explained
from lastgood.snapshots import blocks, databases, files
from lastgood.snapshots.blocks import FILE_BLOCK_BYTES, Content
from lastgood.snapshots.hints import FolderHint, Hints
from lastgood.snapshots.packing import Packer
from lastgood.snapshots.selection import Selection, Verdict
from lastgood.snapshots.tree import (
    MAX_DEPTH,
    MAX_ENTRIES,
    MAX_PATH_BYTES,
    DatabaseFacts,
    Entry,
    Kind,
    Note,
    Remark,
    entry_of,
)
from lastgood.snapshots.walking import Found, list_folder, opened_folder

_LEFT_OUT = {Verdict.CREDENTIAL: Remark.CREDENTIAL, Verdict.EXCLUDED: Remark.EXCLUDED}


class _OutOfReach(OSError):
    """A database that is sound, for all we know."""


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
        what_is_unknown: Callable[[bytes, apsw.Connection], str],
    ) -> None:
        """`advance` is told of each stretch of bytes that was dealt with."""
        self.notes: list[Note] = []
        self.files: dict[bytes, Entry] = {}
        self.databases = self.bytes = 0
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
        self._what_is_unknown = what_is_unknown
        self._hard_links: dict[tuple[int, int], Entry] = {}

    def run(self) -> Entry | None:
        """The entry of the root, or None if it is not there."""
        with explained(f"read the root {self._root}"):
            try:
                return self._folder(self._root, None, b"", b"")
            except (FileNotFoundError, NotADirectoryError):
                return None

    def _folder(self, opened_as: bytes | Path, parent: int | None, path: bytes, name: bytes) -> Entry:
        with opened_folder(opened_as, parent) as descriptor:
            status = os.fstat(descriptor)
            known, learned = self._hints.folder(path), FolderHint()
            entries: list[Entry] = []
            sidecars: set[bytes] = set()
            try:
                for found in list_folder(descriptor, path, self._selection):
                    if found.name not in sidecars and (entry := self._visit(found, descriptor, known, learned)):
                        entries.append(entry)
                        if entry.kind is Kind.DATABASE:
                            sidecars.update(entry.name + suffix for suffix in databases.SIDECARS)
            except OutOfTime:
                self._hints.put_folder(path, known | learned)
                raise
        self._entry_count += len(entries)
        self._block_count += sum(entry.content.block_count for entry in entries if entry.has_bytes)
        if self._entry_count >= MAX_ENTRIES or self._block_count > blocks.MAX_BLOCKS:
            raise Refused(
                f"It is more than a snapshot can hold: {MAX_ENTRIES:,} entries, or {blocks.MAX_BLOCKS:,} blocks.",
                "Leave the bulk out with 'exclude', or set it up as several agents.",
            )
        if learned != known:
            self._hints.put_folder(path, learned)
        self.folders.add(path)
        listing = self._tree.put_document(msgspec.json.encode(entries)) if entries else blocks.EMPTY
        return entry_of(name, Kind.FOLDER, status, listing)

    def _visit(self, found: Found, folder: int, known: FolderHint, learned: FolderHint) -> Entry | None:
        if found.verdict is not Verdict.KEEP:
            if found.verdict in _LEFT_OUT:
                self.notes.append(Note(found.path, _LEFT_OUT[found.verdict]))
            return None
        try:
            if isinstance(found.status, OSError):
                raise found.status
            if len(found.path) > MAX_PATH_BYTES or found.path.count(b"/") >= MAX_DEPTH:
                raise OSError(errno.ENAMETOOLONG, "the path is too long or too deep")
            if stat.S_ISREG(found.status.st_mode):
                return self._counted(found.path, self._regular(found, found.status, folder, known, learned))
            if stat.S_ISDIR(found.status.st_mode):
                return self._folder(found.name, folder, found.path, found.name)
            if stat.S_ISLNK(found.status.st_mode):
                target = Path(os.path.realpath(self._root / os.fsdecode(found.path)))
                if not target.is_relative_to(self._root) and (
                    os.path.isdir(target) or databases.is_named_like_one(target)
                ):
                    self.notes.append(Note(found.path, Remark.LEADS_OUT))
                link = entry_of(found.name, Kind.LINK, found.status)
                return msgspec.structs.replace(link, target=os.readlink(found.name, dir_fd=folder))
            self.notes.append(Note(found.path, Remark.SPECIAL))
        except FileNotFoundError:
            self.notes.append(Note(found.path, Remark.VANISHED))
        except OSError as error:
            remark = Remark.LOCKED if isinstance(error, _OutOfReach) else Remark.UNREADABLE
            self.notes.append(Note(found.path, remark, error.strerror or str(error)))
        return None

    def _counted(self, path: bytes, entry: Entry) -> Entry:
        self.files[path] = entry
        self.databases += entry.kind is Kind.DATABASE
        self.bytes += entry.content.size
        return entry

    def _regular(
        self, found: Found, status: os.stat_result, folder: int, known: FolderHint, learned: FolderHint
    ) -> Entry:
        if status.st_nlink == 1:
            return self._file(found, status, folder, known, learned)
        inode = status.st_dev, status.st_ino
        if inode not in self._hard_links:
            first = self._file(found, status, folder, known, learned)
            self._hard_links[inode] = msgspec.structs.replace(first, link_group=found.path)
        return msgspec.structs.replace(self._hard_links[inode], name=found.name)

    def _file(self, found: Found, status: os.stat_result, folder: int, known: FolderHint, learned: FolderHint) -> Entry:
        # A database never gets a hint, so it is never skipped for looking unchanged.
        hint = known.get(found.name)
        if hint and hint[0] == files.stamp(status) and self._data.reuse(hint[1], status.st_size):
            learned[found.name] = hint
            self._advance(status.st_size)
            return self._file_entry(found.name, files.Reading(hint[1], status.st_size, status, stable=True))
        if reading := self._read(found, folder, unless_database=True):
            if reading.stable:
                learned[found.name] = files.stamp(reading.status), reading.ids
            return self._file_entry(found.name, reading)
        return self._database(found, status, folder)

    def _read(self, found: Found, folder: int, *, unless_database: bool) -> files.Reading | None:
        descriptor = os.open(found.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            status = os.fstat(descriptor)
            if unless_database and os.pread(descriptor, len(databases.HEADER), 0) == databases.HEADER:
                return None
            reading = files.read_stable(
                descriptor, status, FILE_BLOCK_BYTES, self._put, lambda block: blocks.block_id(self._key, block)
            )
        finally:
            os.close(descriptor)
        if not reading.stable:
            self.notes.append(Note(found.path, Remark.CHANGING))
        return reading

    def _put(self, block: bytes) -> bytes:
        self._advance(len(block))
        return self._data.put(block)

    def _file_entry(self, name: bytes, reading: files.Reading) -> Entry:
        content = blocks.fold(reading.ids, reading.size, FILE_BLOCK_BYTES, self._tree.put)
        return entry_of(name, Kind.FILE, reading.status, content)

    def _database(self, found: Found, status: os.stat_result, folder: int) -> Entry:
        live = self._root / os.fsdecode(found.path)
        try:
            with databases.consistent_copy(live, self._scratch / "database") as copy:
                content, facts, problem = self._read_copy(found.path, copy)
            entry = msgspec.structs.replace(entry_of(found.name, Kind.DATABASE, status, content), database=facts)
        except (apsw.FullError, apsw.IOError) as error:
            raise LastgoodError(
                f"Could not copy the database {live} to {self._scratch}: {error}.",
                "That disk needs room for the largest database. Free some space, then run the command again.",
            ) from error
        except (*databases.DAMAGE, apsw.SQLError):
            # SQLite cannot read it, so its bytes and its sidecars are saved as they lie, as evidence.
            reading = self._read(found, folder, unless_database=False)
            assert reading is not None
            entry, problem = self._file_entry(found.name, reading), "SQLite cannot open it"
        except apsw.Error as error:
            is_locked = isinstance(error, apsw.BusyError | apsw.LockedError)
            raise _OutOfReach(
                errno.EBUSY, "another process keeps it locked" if is_locked else type(error).__name__
            ) from error
        if problem:
            self.notes.append(Note(found.path, Remark.DAMAGED, problem))
        return entry

    def _read_copy(self, path: bytes, copy: Path) -> tuple[Content, DatabaseFacts | None, str]:
        with databases.reading_copy(copy) as connection:
            facts, problem = databases.examine(connection)
            if facts and (unknown := self._what_is_unknown(path, connection)):
                self.notes.append(Note(path, Remark.UNKNOWN_SCHEMA, unknown))
        page_size = databases.page_size(copy)
        with open(copy, "rb", buffering=0) as file:
            ids, size = files.read_blocks(file.fileno(), os.fstat(file.fileno()), page_size, self._put)
        return blocks.fold(ids, size, page_size, self._tree.put), facts, problem
