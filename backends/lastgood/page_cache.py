"""Writing bytes that nobody is about to read, so that the kernel need not keep them."""

import errno
import os
import sys

#: From Linux 6.14, on some file systems.
_RWF_DONTCACHE = 0x80
_HAS_WRITE_FLAGS = sys.platform == "linux" and hasattr(os, "RWF_SYNC")
#: Each such write goes to the disk at once, so smaller ones are better gathered in the cache.
_WORTH_ITS_OWN_TRIP_BYTES = 192 << 10


def write_and_forget(descriptor: int, data: memoryview, offset: int) -> int:
    """Like `os.pwrite`. The kernel uses the same few pages again, which is quicker than taking new ones."""
    if _HAS_WRITE_FLAGS and len(data) >= _WORTH_ITS_OWN_TRIP_BYTES:
        try:
            return os.pwritev(descriptor, [data], offset, _RWF_DONTCACHE)
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
    return os.pwrite(descriptor, data, offset)
