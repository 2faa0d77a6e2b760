"""A limit on the time that a run may take."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lastgood.errors import OutOfTime, Unreachable

#: The share of a budget that is kept for ending in good order, and the most that it may come to.
_RESERVE = 0.1
_MAX_RESERVE_SECONDS = 30.0


class Budget:
    """The time that a backup may still take. With None for `seconds` there is no limit."""

    def __init__(self, seconds: float | None) -> None:
        self._end = None if seconds is None else time.monotonic() + seconds

    @property
    def working_seconds(self) -> float | None:
        """The seconds that are left for work, after a reserve for ending in good order."""
        if self._end is None:
            return None
        left = self._end - time.monotonic()
        return left - min(_RESERVE * left, _MAX_RESERVE_SECONDS)

    def check(self) -> None:
        if self._end is not None and time.monotonic() >= self._end:
            raise OutOfTime(
                "The time budget ran out before the snapshot was complete.",
                "What was sent is kept: run it again to continue. A run needs at least the time to copy the "
                "largest database.",
            )

    @contextmanager
    def enforced(self, cut: Callable[[], None]) -> Iterator[None]:
        """Call `cut` when the time is up, for work that may be stuck where it cannot look at the clock."""
        if self._end is None:
            yield
            return
        timer = threading.Timer(min(self._end - time.monotonic(), threading.TIMEOUT_MAX), cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        except Unreachable:
            self.check()
            raise
        finally:
            timer.cancel()
