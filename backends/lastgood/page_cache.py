"""Telling the kernel which bytes will be read soon, and which will not."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

#: From Linux 6.14, on some file systems.
_RWF_DONTCACHE = 0x80
_HAS_WRITE_FLAGS = sys.platform == "linux" and hasattr(os, "RWF_SYNC")
#: Each such write goes to the disk at once, so smaller ones are better gathered in the cache.
_WORTH_ITS_OWN_TRIP_BYTES = 192 << 10
#: The kernel cuts a longer piece of advice short, to what the device takes in one request.
_ADVICE_BYTES = 512 << 10


def read_ahead(path: Path, at_most: int) -> None:
    """Returns at once. What is wrong with the file is left for its reader to find."""
    if sys.platform != "linux":
        return
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            for offset in range(0, min(at_most, os.fstat(descriptor).st_size), _ADVICE_BYTES):
                os.posix_fadvise(descriptor, offset, _ADVICE_BYTES, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)


def write_and_forget(descriptor: int, data: memoryview, offset: int) -> int:
    """Like `os.pwrite`. The kernel uses the same few pages again, which is quicker than taking new ones."""
    if _HAS_WRITE_FLAGS and len(data) >= _WORTH_ITS_OWN_TRIP_BYTES:
        try:
            return os.pwritev(descriptor, [data], offset, _RWF_DONTCACHE)
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
    return os.pwrite(descriptor, data, offset)
