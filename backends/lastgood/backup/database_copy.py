"""A live database on its way into a snapshot."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import apsw
import msgspec

from lastgood.backup import page_stream
from lastgood.base.nofollow import opened_file
from lastgood.format.blocks import ID_BYTES, Put
from lastgood.format.tree import DatabaseFacts
from lastgood.state import file_content
from lastgood.state.databases import sqlite_files
from lastgood.state.kinds import sqlite

#: Asks the profile's questions of a sound database, and returns what the profile does not know about it.
AskProfile = Callable[[apsw.Connection], str]


class Examined(NamedTuple):
    """What SQLite's checks and the agent's profile made of a database."""

    facts: DatabaseFacts | None
    problem: str
    #: What the profile does not know about it.
    unknown: str


class Pages(NamedTuple):
    """A database as it was stored, with one block for each page."""

    ids: bytes
    size: int
    page_size: int


class DatabaseCopy:
    """Copies a database and checks the copy, on a thread of its own. SQLite needs no GIL, so the scan goes on."""

    def __init__(self, live: Path, copy: Path, ask_profile: AskProfile, busy_seconds: float | None) -> None:
        self._live = live
        self._ask_profile = ask_profile
        self._busy_seconds = busy_seconds
        self._resources = ExitStack()
        self._thread = ThreadPoolExecutor(1)
        self.copy = self._thread.submit(
            lambda: self._resources.enter_context(sqlite_files.consistent_copy(live, copy, busy_seconds))
        )
        self.examined = self._thread.submit(self._examine_copy)

    @property
    def is_copied(self) -> bool:
        return self.copy.done() and not self.copy.exception()

    def read_copy(self, put: Put) -> Pages:
        pages = _read_pages(self.copy.result(), put)
        # Freeing gigabytes takes seconds. Should it fail, `close` tries again.
        self._thread.submit(self.copy.result().unlink)
        return pages

    def read_without_copy(self, put: Put) -> tuple[Pages, Examined]:
        """Save the live database when there is no room for a copy.

        Nearly all pages are sent first, with no lock held. So the transaction does not wait for the network.
        """
        page_size = _read_pages(self._live, put).page_size

        def read(source: apsw.Connection) -> tuple[Pages, Examined]:
            ids = page_stream.page_ids(source, page_size, put)
            facts, problem, unknown = self._examine(source)
            approximate = msgspec.structs.replace(facts, are_approximate=True) if facts else None
            return Pages(ids, len(ids) // ID_BYTES * page_size, page_size), Examined(approximate, problem, unknown)

        return sqlite_files.read_live(self._live, read, self._busy_seconds)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._resources.close()

    def _examine_copy(self) -> Examined:
        with sqlite_files.reading_copy(self.copy.result()) as connection:
            return self._examine(connection)

    def _examine(self, connection: apsw.Connection) -> Examined:
        facts, problem = sqlite.examine(connection)
        return Examined(facts, problem, self._ask_profile(connection) if facts else "")


def _read_pages(database: Path, put: Put) -> Pages:
    page_size = sqlite_files.page_size(database)
    with opened_file(database) as descriptor:
        return Pages(*file_content.read_blocks(descriptor, os.fstat(descriptor), page_size, put), page_size)
