"""Writing a snapshot's files into a fresh, private folder.

Symbolic links are made last, so nothing is ever written through one. Until `finish`, every folder is open to
its owner alone, who can read and write every file.
"""

import os
import stat
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import msgspec

from lastgood import durable
from lastgood.snapshots.blocks import malformed
from lastgood.snapshots.direct import DirectWriter
from lastgood.snapshots.tree import Entry, Kind, Placed, is_plain_name
from lastgood.snapshots.walking import opened_folder


class Piece(msgspec.Struct, array_like=True, gc=False):
    #: An index into the list of entries.
    number: int
    offset: int
    data: memoryview


def first_of_each_link_group(entries: Sequence[Placed]) -> Iterator[int]:
    """The numbers of the entries whose bytes must be written. The others become hard links to these."""
    return (number for number, first in _link_targets(entries).items() if number == first)


def _link_targets(entries: Sequence[Placed]) -> dict[int, int]:
    groups: dict[bytes, int] = {}
    return {
        number: groups.setdefault(placed.entry.link_group, number) if placed.entry.link_group else number
        for number, placed in enumerate(entries)
        if placed.entry.has_bytes
    }


class TreeWriter:
    def __init__(self, folder: Path, entries: Sequence[Placed]) -> None:
        """`folder` must not exist yet."""
        _check_paths(entries)
        self._folder = folder
        self._entries = entries
        self._created: set[int] = set()
        self._finished: set[int] = set()
        self._direct = DirectWriter()
        folder.mkdir(0o700)
        self._made_as = folder.stat().st_uid, folder.stat().st_gid
        with opened_folder(folder) as top:
            for placed in entries[1:]:
                if placed.entry.kind is Kind.FOLDER:
                    os.mkdir(placed.path, 0o700, dir_fd=top)

    def write(self, pieces: Sequence[Piece]) -> None:
        with opened_folder(self._folder) as top:
            for number, of_one_file in groupby(pieces, lambda piece: piece.number):
                self._write(top, number, list(of_one_file))

    def complete(self) -> None:
        """Make what has no bytes to write: empty files, hard links and symbolic links."""
        with opened_folder(self._folder) as top:
            for number, first in _link_targets(self._entries).items():
                if number != first:
                    source, target = self._entries[first].path, self._entries[number].path
                    os.link(source, target, src_dir_fd=top, dst_dir_fd=top)
                elif number not in self._created:
                    self._write(top, number, [])
            for placed in self._entries:
                if placed.entry.kind is Kind.LINK:
                    os.symlink(placed.entry.target, placed.path, dir_fd=top)

    def make_runnable(self) -> None:
        """Give programs their x bit."""
        with opened_folder(self._folder) as top:
            for placed in self._entries:
                if placed.entry.has_bytes and placed.entry.mode & stat.S_IXUSR:
                    os.chmod(placed.path, stat.S_IRWXU, dir_fd=top)

    def move_into(self, folder: Path) -> None:
        for name in os.listdir(self._folder):
            os.rename(self._folder / name, folder / name)
        self._folder.rmdir()
        self._folder = folder

    def finish(self) -> list[bytes]:
        """Set owners, modes and times, and flush. Returns the paths whose set-id bits were dropped."""
        with ThreadPoolExecutor(1) as thread:
            # The bytes go to the disk meanwhile.
            flushing = thread.submit(durable.sync_file_system, self._folder)
            disarmed = self._set_attributes()
            flushing.result()
        durable.sync_file_system(self._folder)
        return disarmed

    def _set_attributes(self) -> list[bytes]:
        disarmed, is_root = [], os.geteuid() == 0
        with opened_folder(self._folder) as top:
            for placed in reversed([one for number, one in enumerate(self._entries) if number not in self._finished]):
                entry, path = placed.entry, placed.path or b"."
                if is_root and (not placed.path or (entry.uid, entry.gid) != self._made_as):
                    os.chown(path, entry.uid, entry.gid, dir_fd=top, follow_symlinks=False)
                os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns), dir_fd=top, follow_symlinks=False)
                if entry.kind is not Kind.LINK:
                    mode = _disarmed(entry) if is_root else entry.mode
                    os.chmod(path, mode, dir_fd=top)
                    if mode != entry.mode:
                        disarmed.append(placed.path)
        return disarmed

    def _is_ordinary(self, entry: Entry) -> bool:
        return entry.mode & 0o7600 == 0o600 and (entry.uid, entry.gid) == self._made_as and not entry.link_group

    def _write(self, top: int, number: int, pieces: list[Piece]) -> None:
        path, entry = self._entries[number].path, self._entries[number].entry
        is_new, is_whole = number not in self._created, sum(len(piece.data) for piece in pieces) == entry.content.size
        flags = os.O_WRONLY | os.O_NOFOLLOW | (os.O_CREAT | os.O_EXCL if is_new else 0)
        descriptor = os.open(path, flags, 0o600, dir_fd=top)
        try:
            self._created.add(number)
            if is_new and not is_whole:
                os.ftruncate(descriptor, entry.content.size)
            for piece in pieces:
                self._direct.write(descriptor, piece.data, piece.offset)
            if is_whole and self._is_ordinary(entry):
                # Most files are, and this spares finding each again by its path.
                os.utime(descriptor, ns=(entry.mtime_ns, entry.mtime_ns))
                os.fchmod(descriptor, entry.mode)
                self._finished.add(number)
        finally:
            os.close(descriptor)


def _disarmed(entry: Entry) -> int:
    """Restored by root, a set-id program from a compromised agent would hand it the machine."""
    return entry.mode & ~(stat.S_ISUID | stat.S_ISGID) if entry.has_bytes else entry.mode


def _check_paths(entries: Sequence[Placed]) -> None:
    folders = {b""}
    for placed in entries[1:]:
        parent, _, name = placed.path.rpartition(b"/")
        if parent not in folders or not is_plain_name(name) or placed.path.startswith(b"/"):
            raise malformed("a path leads out of the root")
        if placed.entry.kind is Kind.FOLDER:
            folders.add(placed.path)
        elif placed.entry.kind is Kind.LINK and (b"\0" in placed.entry.target or not placed.entry.target):
            raise malformed("a link has an impossible target")
