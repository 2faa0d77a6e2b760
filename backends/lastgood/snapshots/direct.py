"""Writing large pieces past the page cache.

Filling that cache took over a quarter of an extraction's processor time, and left the disk idle until the last flush.
"""

import errno
import fcntl
import mmap
import os

_ALIGNMENT = 4096
_WORTH_IT_BYTES = 256 << 10
_BUFFER_BYTES = 4 << 20


class DirectWriter:
    def __init__(self) -> None:
        self._flag = getattr(os, "O_DIRECT", 0)
        self._aligned = memoryview(mmap.mmap(-1, _BUFFER_BYTES))

    def write(self, descriptor: int, data: memoryview, offset: int) -> None:
        """What is small or not aligned goes the usual way, as does everything on a file system that refuses."""
        written = 0
        if self._flag and len(data) >= _WORTH_IT_BYTES and offset % _ALIGNMENT == 0:
            written = self._write_aligned(descriptor, data[: len(data) - len(data) % _ALIGNMENT], offset)
        while written < len(data):
            written += os.pwrite(descriptor, data[written:], offset + written)

    def _write_aligned(self, descriptor: int, data: memoryview, offset: int) -> int:
        written = 0
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETFL, self._flag)
            while part := data[written : written + _BUFFER_BYTES]:
                self._aligned[: len(part)] = part
                written += os.pwrite(descriptor, self._aligned[: len(part)], offset + written)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            self._flag = 0
        fcntl.fcntl(descriptor, fcntl.F_SETFL, 0)
        return written
