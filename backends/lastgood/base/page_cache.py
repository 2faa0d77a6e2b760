"""Telling the kernel which bytes will be read soon, and which will not."""

import ctypes
import errno
import mmap
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

from lastgood.base.nofollow import opened_file

Item = TypeVar("Item")

#: From Linux 6.14, on some file systems.
_RWF_DONTCACHE = 0x80
_HAS_WRITE_FLAGS = hasattr(os, "RWF_SYNC")
#: Each such write goes to the disk at once, so smaller ones are better gathered in the cache.
_WORTH_ITS_OWN_TRIP_BYTES = 32 << 10
#: The kernel cuts a longer piece of advice short, to what the device takes in one request.
_ADVICE_BYTES = 512 << 10
#: So many files are asked of the disk before their turn, and so much of each.
AHEAD_FILES = 16
AHEAD_BYTES = 4 << 20
#: A smaller file pushes too little out of the cache to be dropped after it is used, or while it is.
_WORTH_FORGETTING_BYTES = 64 << 10
_WORTH_FOLLOWING_BYTES = 32 << 20
_FOLLOWING_SECONDS = 0.02
#: The kernel caches in pieces up to this size, and keeps one that the advice covers only in part.
_LARGEST_FOLIO_PAGES = (2 << 20) // mmap.PAGESIZE


def read_ahead(path: Path | bytes, at_most: int, folder: int | None = None) -> None:
    """Returns at once. What is wrong with the file is left for its reader to find."""
    if sys.platform != "linux":
        return
    with suppress(OSError), opened_file(path, folder) as descriptor:
        for offset in range(0, min(at_most, os.fstat(descriptor).st_size), _ADVICE_BYTES):
            os.posix_fadvise(descriptor, offset, _ADVICE_BYTES, os.POSIX_FADV_WILLNEED)


def is_cold(path: bytes, size: int, folder: int) -> bool:
    """Whether a file is large enough to `forget`, and nobody has read it of late, to judge by its start."""
    if sys.platform == "linux" and size >= _WORTH_FORGETTING_BYTES:
        with suppress(OSError), opened_file(path, folder) as descriptor:
            return set(_cached_pages(descriptor, min(size, AHEAD_BYTES))) == {0}
    return False


def forget(path: Path | bytes, size: int, folder: int | None = None) -> None:
    """For a file that is done with. The next one takes its pages, and so pushes out none that are still needed."""
    if sys.platform == "linux" and size >= _WORTH_FORGETTING_BYTES:
        with suppress(OSError), opened_file(path, folder) as descriptor:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def in_turn(items: Sequence[Item], ask_for: Callable[[Item], None]) -> Iterator[Item]:
    """Each item, once `ask_for` has had it and the few that follow."""
    coming = iter(items)
    for number, item in enumerate(items):
        for later in islice(coming, 1 if number else AHEAD_FILES):
            ask_for(later)
        yield item


def files_in_turn(top: Path, paths: Sequence[bytes]) -> Iterator[bytes]:
    """Each of the paths from `top`, while the disk fetches those that follow."""
    prefix = bytes(top) + b"/"
    return in_turn(paths, lambda path: read_ahead(prefix + path, AHEAD_BYTES))


def write_and_forget(descriptor: int, data: memoryview, offset: int) -> int:
    """Like `os.pwrite`, but the bytes set off for the disk, so that the flush at the end has little left to do."""
    if sys.platform != "linux" or len(data) < _WORTH_ITS_OWN_TRIP_BYTES:
        return os.pwrite(descriptor, data, offset)
    if _HAS_WRITE_FLAGS:
        try:
            # The kernel then uses the same few pages again, which is quicker than taking new ones.
            return os.pwritev(descriptor, [data], offset, _RWF_DONTCACHE)
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
    written = os.pwrite(descriptor, data, offset)
    os.posix_fadvise(descriptor, offset, written, os.POSIX_FADV_DONTNEED)
    return written


@contextmanager
def left_as_found(path: Path, bytes_read: Callable[[], int]) -> Iterator[None]:
    """For a block that reads a file from end to end. What was not cached before is dropped again behind it.

    So the read takes the same few pages in turn, and pushes out nothing that other programs work with. The file is
    closed after the block, which must by then have let go of its locks on it.
    """
    if sys.platform != "linux" or (size := path.stat().st_size) < _WORTH_FOLLOWING_BYTES:
        yield
        return
    with open(path, "rb", buffering=0) as file:
        done = threading.Event()
        was_cached = _cached_pages(file.fileno(), size)

        def follow() -> None:
            start, is_last = 0, False
            with suppress(OSError):
                while not is_last:
                    is_last = done.wait(_FOLLOWING_SECONDS)
                    end = bytes_read() // mmap.PAGESIZE // _LARGEST_FOLIO_PAGES * _LARGEST_FOLIO_PAGES
                    for cold in re.compile(b"\0+").finditer(was_cached, start, end):
                        offset, length = cold.start() * mmap.PAGESIZE, len(cold[0]) * mmap.PAGESIZE
                        os.posix_fadvise(file.fileno(), offset, length, os.POSIX_FADV_DONTNEED)
                    start = end

        (follower := threading.Thread(target=follow)).start()
        try:
            yield
        finally:
            done.set()
            follower.join()


def _cached_pages(descriptor: int, size: int) -> bytes:
    """A byte for each page, zero if it is not cached. Of a file that we may not write, Linux calls all of it cached."""
    libc, length = ctypes.CDLL(None), ctypes.c_size_t(size)
    libc.mmap.restype = ctypes.c_void_p
    # Python's own mmap gives the address of a writable mapping only.
    address = ctypes.c_void_p(libc.mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, ctypes.c_long(0)))
    if address.value == ctypes.c_void_p(-1).value:
        return b""
    pages = ctypes.create_string_buffer(-(-size // mmap.PAGESIZE))
    failed = libc.mincore(address, length, pages)
    libc.munmap(address, length)
    return b"" if failed else pages.raw
