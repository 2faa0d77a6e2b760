"""How many threads and processes lastgood may use on this machine."""

import os

#: More would only wait for the one thread that feeds them.
_MOST_CORES = 4
#: Each takes 85 MB.
_MOST_WORKERS = 2


def core_count() -> int:
    return min(_MOST_CORES, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def worker_count() -> int:
    """How many processes open packs side by side."""
    return min(_MOST_WORKERS, core_count())
