"""Telling the kernel which bytes will be read soon, and which will not."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

#: From Linux 6.14, on some file systems.
_RWF_DONTCACHE = 0x80
_HAS_WRITE_FLAGS = hasattr(os, "RWF_SYNC")
#: Each such write goes to the disk at once, so smaller ones are better gathered in the cache.
_WORTH_ITS_OWN_TRIP_BYTES = 32 << 10
#: The kernel cuts a longer piece of advice short, to what the device takes in one request.
_ADVICE_BYTES = 512 << 10


def read_ahead(path: Path | bytes, at_most: int, folder: int | None = None) -> None:
    """Returns at once. What is wrong with the file is left for its reader to find."""
    if sys.platform != "linux":
        return
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            for offset in range(0, min(at_most, os.fstat(descriptor).st_size), _ADVICE_BYTES):
                os.posix_fadvise(descriptor, offset, _ADVICE_BYTES, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)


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
