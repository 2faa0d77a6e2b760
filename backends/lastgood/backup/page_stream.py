"""Saving a live database when there is no room for a copy: SQLite writes its backup straight into blocks."""

from contextlib import closing
from typing import Any

import apsw

from lastgood.format.blocks import ID_BYTES, Put
from lastgood.state.databases import sqlite_files

_VFS_NAME = "lastgood-pages"


def page_ids(source: apsw.Connection, page_size: int, put: Put) -> bytes:
    """The ids of the pages that a copy would have, joined. They are read in one transaction."""
    sink = _Sink(page_size, put)
    file_system = _FileSystem(sink)
    try:
        with closing(apsw.Connection("copy", vfs=_VFS_NAME)) as target:
            # The cache spills at once, so no more than a few pages are in memory.
            target.execute(f"PRAGMA page_size = {page_size}; PRAGMA cache_size = 10; PRAGMA locking_mode = EXCLUSIVE")
            sqlite_files.back_up(source, target)
    finally:
        file_system.unregister()
    return bytes(sink.ids)


class _Sink:
    """The one file of that file system. SQLite writes it a page at a time, and reads back only the first."""

    def __init__(self, page_size: int, put: Put) -> None:
        self.ids = bytearray()
        self._page_size = page_size
        self._put = put
        self._first_page = b""

    def xWrite(self, data: bytes, offset: int) -> None:
        page, start = bytes(data), offset // self._page_size * ID_BYTES
        if len(page) != self._page_size or offset % self._page_size:
            raise apsw.MismatchError("the database's page size has just changed")
        if not offset:
            self._first_page = page
        self.ids += bytes(max(0, start - len(self.ids)))
        self.ids[start : start + ID_BYTES] = self._put([page])

    def xRead(self, amount: int, offset: int) -> bytes:
        return self._first_page[offset : offset + amount]

    def xFileSize(self) -> int:
        return len(self.ids) // ID_BYTES * self._page_size

    def xTruncate(self, size: int) -> None:
        del self.ids[size // self._page_size * ID_BYTES :]

    def xSectorSize(self) -> int:
        return 512

    def xDeviceCharacteristics(self) -> int:
        return 0

    def xFileControl(self, operation: int, pointer: int) -> bool:
        return False

    def xCheckReservedLock(self) -> bool:
        return False

    def xLock(self, level: int = 0) -> None:
        """Nobody else can see this file, and nothing of it lies on a disk."""

    xUnlock = xSync = xClose = xLock


class _FileSystem(apsw.VFS):
    def __init__(self, sink: _Sink) -> None:
        super().__init__(_VFS_NAME, "")
        self._sink = sink

    def xOpen(self, name: Any, flags: Any) -> Any:
        return self._sink

    def xAccess(self, pathname: str, flags: int) -> bool:
        return False

    def xDelete(self, filename: str, syncdir: bool) -> None:
        """There is no journal."""
