"""A live database on its way into a snapshot."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import apsw

from lastgood.snapshots import databases
from lastgood.snapshots.tree import DatabaseFacts


class Examined(NamedTuple):
    facts: DatabaseFacts | None
    problem: str
    #: What the profile does not know about it.
    unknown: str


class Copying:
    """SQLite copies it, and then checks the copy, on a thread of its own. That needs no GIL, so the scan goes on."""

    def __init__(self, live: Path, copy: Path, what_is_unknown: Callable[[apsw.Connection], str]) -> None:
        self._resources = ExitStack()
        self._thread = ThreadPoolExecutor(1)
        self.copy = self._thread.submit(lambda: self._resources.enter_context(databases.consistent_copy(live, copy)))
        self.examined = self._thread.submit(self._examine, what_is_unknown)

    @property
    def is_copied(self) -> bool:
        return self.copy.done() and not self.copy.exception()

    def remove_once_examined(self) -> None:
        """Freeing gigabytes takes seconds. Should it fail, `close` tries again."""
        self._thread.submit(self.copy.result().unlink)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._resources.close()

    def _examine(self, what_is_unknown: Callable[[apsw.Connection], str]) -> Examined:
        with databases.reading_copy(self.copy.result()) as connection:
            facts, problem = databases.examine(connection)
            return Examined(facts, problem, what_is_unknown(connection) if facts else "")
