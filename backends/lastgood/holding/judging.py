"""Setting pending work aside in the staged state, and asking the replaced state what became of it."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

import apsw
import msgspec

from lastgood import stored, text
from lastgood.errors import Blocked
from lastgood.holding import stores
from lastgood.holding.items import Item, Verdict, name_of
from lastgood.holding.ledger import HeldWork, staged_file
from lastgood.holding.stores import Row, Store
from lastgood.hosts.operations import LONG, Session, command, query
from lastgood.recovery.places import Places
from lastgood.recovery.staging import Staging
from lastgood.settings import Agent, Queue
from lastgood.snapshots import databases

_UNREADABLE = (apsw.Error, OSError, ValueError, TypeError, OverflowError, RecursionError)


class Testimony(msgspec.Struct, frozen=True):
    """What the replaced state says of one queue."""

    #: By the path of each database or file that could be read.
    rows: dict[str, list[Row]] = {}
    problems: dict[str, str] = {}
    #: The size of each database. One that has shrunk by half was wiped, so what it lacks proves nothing.
    sizes: dict[str, int] = {}
    root_exists: bool = True


@query("held.testimony", LONG)
def testimony(session: Session, agent: Agent) -> list[Testimony]:
    root = Places(agent).root
    return [_testify(queue, root, session.home.cache) for queue in agent.queues]


def _testify(queue: Queue, root: Path, scratch: Path) -> Testimony:
    found = Testimony(root_exists=root.is_dir() and any(root.iterdir()))
    for path in stores.paths_of(queue, root):
        try:
            if queue.database:
                with databases.stopped_copy(root / path, scratch) as copy:
                    found.rows[path] = stores.TableStore(queue, copy.parent, copy.name).rows()
                    found.sizes[path] = copy.stat().st_size
            else:
                found.rows[path] = stores.store_at(queue, root, path).rows()
        except _UNREADABLE as error:
            found.problems[path] = text.printable(str(error))
    return found


@command("held.set_aside", LONG)
def set_aside(session: Session, agent: Agent, restore_id: str, heard: list[Testimony], skip_broken: bool) -> list[Item]:
    staging = Staging(agent, restore_id)
    file = staged_file(staging)
    earlier = stored.load(file, HeldWork, "Stage the snapshot again.")
    items = {item.id: item for item in earlier.items} if earlier else {}
    staging.update(edited=True)
    for queue, said in zip(agent.queues, heard, strict=True):
        try:
            staged = list(_staged_rows(queue, staging.files))
            judge = _Judge(queue, said, restore_id)
            for item in (
                *(judge.held(store, row) for store, rows in staged for row in rows if row.pending),
                *judge.newer(staged),
            ):
                items.setdefault(item.id, item)
            # The items are safe on disk before they leave the state.
            stored.save(file, HeldWork(items=list(items.values())))
            for store, rows in staged:
                if pending := [row for row in rows if row.pending]:
                    store.hold(pending)
        except _UNREADABLE as error:
            if not skip_broken:
                raise Blocked(
                    f"Could not set aside the pending work of '{name_of(queue)}': {text.printable(str(error))}.",
                    "Mend that entry under 'queues' in the settings. Without it, that work may be done twice.",
                ) from error
    return list(items.values())


def _staged_rows(queue: Queue, top: Path) -> Iterator[tuple[Store, list[Row]]]:
    paths = stores.paths_of(queue, top)
    if not (paths or queue.optional or queue.files):
        raise ValueError(f"the state has no {stores.pattern_of(queue)}")
    for store in (stores.store_at(queue, top, path) for path in paths):
        try:
            yield store, store.rows()
        except apsw.SQLError as error:
            if not (queue.optional and "no such table" in str(error)):
                raise


class _Judge:
    def __init__(self, queue: Queue, said: Testimony, restore_id: str) -> None:
        self._queue = queue
        self._said = said
        self._restore_id = restore_id
        self._live = {(path, row.identity): row for path, rows in said.rows.items() for row in rows}

    def held(self, store: Store, row: Row) -> Item:
        live = self._live.get((store.path, row.identity))
        verdict, evidence = self._compare(row, live) if live else self._absence(store)
        # What is still pending goes back as the replaced state last knew it.
        newest = live if live and live.pending else row
        return self._item(store.path, newest, verdict, evidence, is_newer=False)

    def newer(self, staged: list[tuple[Store, list[Row]]]) -> Iterator[Item]:
        known = {(store.path, row.identity): row for store, rows in staged for row in rows}
        for place, row in self._live.items():
            then = known.get(place)
            if (row.accepted and then is None) or (row.pending and then and not then.pending):
                evidence = "It was accepted after the snapshot, and still waited in the replaced state."
                item = self._item(place[0], row, Verdict.NOT_DONE, evidence, is_newer=True)
                differing = tuple(name for name in row.values if then and row.values[name] != then.values.get(name))
                yield msgspec.structs.replace(item, changed=differing)

    def _compare(self, row: Row, live: Row) -> tuple[Verdict, str]:
        changes = [
            f"{name} went from {_shown(row.values.get(name))} to {_shown(value)}"
            for name, value in live.values.items()
            if value != row.values.get(name)
        ]
        if live.pending and not changes:
            return Verdict.NOT_DONE, "It still waited, unchanged, in the replaced state."
        evidence = f"In the replaced state, {text.some(changes, 4)}."
        return Verdict.DONE if live.done and not live.pending else Verdict.UNKNOWN, evidence

    def _absence(self, store: Store) -> tuple[Verdict, str]:
        said, path = self._said, store.path
        if path in said.problems:
            return Verdict.UNKNOWN, f"The replaced {path} cannot be read: {said.problems[path]}."
        if not said.root_exists or (path not in said.rows and not self._queue.files):
            return Verdict.UNKNOWN, "There is no replaced state to ask."
        if self._queue.removed_when_done and 2 * said.sizes.get(path, 1 << 62) > os.path.getsize(store.file):
            return Verdict.DONE, "It is gone from the replaced state, and this queue removes what it has done."
        return Verdict.UNKNOWN, "It is gone from the replaced state, done or lost."

    def _item(self, path: str, row: Row, verdict: Verdict, evidence: str, *, is_newer: bool) -> Item:
        name = name_of(self._queue)
        return Item(
            id=hashlib.sha256(json.dumps([name, path, row.identity]).encode()).hexdigest()[:10],
            queue=name,
            kind=self._queue.kind,
            path=path,
            summary=text.printable(row.summary),
            is_newer=is_newer,
            verdict=verdict,
            evidence=text.printable(evidence),
            restore=self._restore_id,
            values=row.values,
            changed=tuple(self._queue.hold),
        )


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)[:60]
