"""Memory settings for a process that handles packs."""

import ctypes
import functools
import gc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_YOUNG_OBJECTS = 20_000


@functools.cache
def tune_for_packs() -> None:
    """glibc gives each freed pack back to the kernel, which must then clear its pages for the next one."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        mallopt(_M_ARENA_MAX, 1)
    gc.set_threshold(_YOUNG_OBJECTS)


def give_back() -> None:
    """Return to the kernel what has been freed, wherever in the heap it lies."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
