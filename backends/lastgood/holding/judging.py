"""Setting pending work aside in the staged state, and asking the replaced state what became of it."""

import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path

import apsw
import msgspec

from lastgood import stored, text
from lastgood.errors import Blocked
from lastgood.holding import stores
from lastgood.holding.items import Item, Values, Verdict, name_of, short_hash
from lastgood.holding.ledger import HeldWork, staged_file
from lastgood.holding.stores import Row, Store
from lastgood.home import Home
from lastgood.hosts.operations import LONG, Session, command, query
from lastgood.recovery.destinations import Destination, outgoing
from lastgood.recovery.staging import STAGE_AGAIN, Staging
from lastgood.runtimes import schemas
from lastgood.settings import Agent, Queue
from lastgood.snapshots import databases
from lastgood.state.discovery import find_places
from lastgood.state.places import Places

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
def testimony(session: Session, agent: Agent, destinations: tuple[Destination, ...]) -> list[Testimony]:
    """A place that is about to be replaced testifies too, even if the link to it is gone."""
    live = find_places(agent, session.home)
    state = live.with_only((live.outside | outgoing(live.root, destinations).outside).values())
    return [_testify(queue, state, session.home.cache) for queue in agent.queues]


def _testify(queue: Queue, state: Places, scratch: Path) -> Testimony:
    found = Testimony(root_exists=state.root.is_dir() and any(state.root.iterdir()))
    for path in stores.paths_of(queue, state):
        try:
            if queue.database:
                with databases.stopped_copy(state.file(path), scratch) as copy:
                    found.rows[path] = stores.TableStore(queue, Places(copy.parent), copy.name).rows()
                    found.sizes[path] = copy.stat().st_size
            else:
                found.rows[path] = stores.store_at(queue, state, path).rows()
        except _UNREADABLE as error:
            found.problems[path] = text.printable(str(error))
    return found


class _Found(stored.Versioned, frozen=True, kw_only=True):
    """The pending rows as the snapshot had them, by queue and path. A rerun judges them again."""

    rows: dict[str, dict[str, list[Row]]] = {}


@command("held.set_aside", LONG)
def set_aside(session: Session, agent: Agent, restore_id: str, heard: list[Testimony], skip_broken: bool) -> list[Item]:
    staging, items = Staging(agent, restore_id), list[Item]()
    staging.update(edited=True)
    unknown = schemas.not_to_edit(agent, staging.files)
    for queue, said in zip(agent.queues, heard, strict=True):
        try:
            items += _set_aside(staging, queue, _Judge(queue, said, restore_id), unknown)
        except _UNREADABLE as error:
            if not skip_broken:
                raise Blocked(
                    f"Could not set aside the pending work of '{name_of(queue)}': {text.printable(str(error))}.",
                    "Mend that entry under 'queues' in the settings or the profile, or that work may be done twice.",
                ) from error
    stored.save(staged_file(staging), HeldWork(items=items))
    return items


def _set_aside(staging: Staging, queue: Queue, judge: "_Judge", unknown: Collection[str]) -> Iterator[Item]:
    file, from_live = staging.folder / "pending.json", staging.status().from_live
    found = stored.load(file, _Found, STAGE_AGAIN) or _Found()
    pending = found.rows.setdefault(name_of(queue), {})
    staged = dict(_rows_in(queue, staging.files, staging.area.root, unknown))
    # A queue that a partial restore took from the live state is up to date, so it needs no review.
    to_hold = {
        store: waiting
        for store, rows in staged.items()
        if store.path not in from_live and (waiting := [row for row in rows if row.pending])
    }
    for store, rows in to_hold.items():
        pending.setdefault(store.path, rows)
    # The rows are safe on disk before they leave the state.
    if to_hold:
        stored.save(file, found)
    for store, rows in () if queue.only_list else to_hold.items():
        store.hold(rows)
        staged[store] = store.rows() if queue.hold else staged[store]
    now = {(store.path, row.identity): row for store, rows in staged.items() for row in rows}
    then = {(path, row.identity): row for path, rows in pending.items() for row in rows}
    for place, row in then.items():
        yield judge.held(staging.files, place[0], row, now.get(place))
    yield from (item for item in judge.newer(now | then) if item.path not in unknown)


def left_behind(agent: Agent, undone: Places, home: Home, restore_id: str) -> Iterator[Item]:
    """The work that an undone state had accepted, and that the state which is back knows nothing of."""
    for queue in agent.queues:
        back = _testify(queue, find_places(agent, home), home.cache).rows
        known = {(path, row.identity): row for path, rows in back.items() for row in rows}
        judge = _Judge(queue, _testify(queue, undone, home.cache), f"{restore_id}-undone")
        yield from (item for item in judge.newer(known) if not item.changed)


def unreadable_queues(agent: Agent, top: Path) -> Iterator[str]:
    """What would stop a restore of the copy `top`, so that a drill can tell of it before the incident."""
    unknown = schemas.not_to_edit(agent, top)
    for queue in agent.queues:
        try:
            list(_rows_in(queue, top, top, unknown))
        except _UNREADABLE as error:
            yield text.printable(f"'{name_of(queue)}': {error}")


def _rows_in(queue: Queue, top: Path, root: Path, unknown: Collection[str]) -> Iterator[tuple[Store, list[Row]]]:
    paths = stores.paths_of(queue, Places(top))
    if not (paths or queue.optional or queue.files):
        raise ValueError(f"the state has no {stores.pattern_of(queue)}")
    for store in (stores.store_at(queue, Places(top), path, root) for path in paths if path not in unknown):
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

    def held(self, top: Path, path: str, row: Row, as_held: Row | None) -> Item:
        live = self._live.get((path, row.identity))
        verdict, evidence = self._compare(row, live) if live else self._absence(top, path)
        # What is still pending goes back as the replaced state last knew it.
        newest = live if live and live.pending else row
        return msgspec.structs.replace(
            self._item(path, row, verdict, evidence),
            values=newest.values,
            changed=tuple(self._queue.hold),
            held_as=self._in_held_columns(as_held) or {},
            seen_as=self._in_held_columns(live),
        )

    def newer(self, known: dict[tuple[str, str], Row]) -> Iterator[Item]:
        for place, row in self._live.items():
            then = known.get(place)
            if row.accepted and (then is None or (row.pending and not then.pending)):
                evidence = "It was accepted after the snapshot, and still waited in the replaced state."
                yield msgspec.structs.replace(
                    self._item(place[0], row, Verdict.NOT_DONE, evidence),
                    is_newer=True,
                    changed=tuple(name for name in row.values if then and row.values[name] != then.values.get(name)),
                    seen_as=self._in_held_columns(row),
                )

    def _in_held_columns(self, row: Row | None) -> Values | None:
        return {name: row.values.get(name) for name in self._queue.hold} if row else None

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

    def _absence(self, top: Path, path: str) -> tuple[Verdict, str]:
        said = self._said
        if path in said.problems:
            return Verdict.UNKNOWN, f"The replaced {path} cannot be read: {said.problems[path]}."
        if not said.root_exists or (path not in said.rows and not self._queue.files):
            return Verdict.UNKNOWN, "There is no replaced state to ask."
        was_wiped = path in said.sizes and 2 * said.sizes[path] <= os.path.getsize(top / path)
        if self._queue.removed_when_done and not was_wiped:
            return Verdict.DONE, "It is gone from the replaced state, and this queue removes what it has done."
        return Verdict.UNKNOWN, "It is gone from the replaced state, done or lost."

    def _item(self, path: str, row: Row, verdict: Verdict, evidence: str) -> Item:
        name = name_of(self._queue)
        return Item(
            id=short_hash([name, path, row.identity]),
            queue=name,
            kind=self._queue.kind,
            path=path,
            summary=text.printable(row.summary),
            is_newer=False,
            verdict=verdict,
            evidence=text.printable(evidence),
            restore=self._restore_id,
            values=row.values,
            fingerprint=short_hash(row.values),
        )


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)[:60]
