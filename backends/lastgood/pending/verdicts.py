"""Setting pending work aside in the staged state, and asking the replaced state what became of it."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import apsw
import msgspec

from lastgood.base import text, versioned_json
from lastgood.base.home import Home
from lastgood.config.settings import Agent, Queue
from lastgood.errors import Blocked, Damaged
from lastgood.format.measures import PartIds
from lastgood.hosts.operations import LONG, Session, command, query
from lastgood.live.destinations import Destination
from lastgood.live.differences import live_state
from lastgood.live.restore_scope import RestoreScope, ScopeMatcher
from lastgood.live.work_area import WorkArea
from lastgood.pending import done_work, queue_detection
from lastgood.pending.held_items import HeldItems, HeldWork, staged_file
from lastgood.pending.queue_detection import FoundQueue
from lastgood.runtimes import schemas
from lastgood.staging.staged_copy import STAGE_AGAIN, Staging
from lastgood.state.databases import sqlite_files
from lastgood.state.kinds import queue_stores
from lastgood.state.kinds.queue_items import Fate, Item, Values, WorkVerdict, name_of, short_hash
from lastgood.state.kinds.queue_stores import Row, Store
from lastgood.state.places import Places

_UNREADABLE = (apsw.Error, OSError, ValueError, TypeError, OverflowError, RecursionError)


class QueueReport(msgspec.Struct, frozen=True):
    """What the replaced state says of one queue."""

    #: By the path of each database or file that could be read.
    rows: dict[str, list[Row]] = {}
    problems: dict[str, str] = {}
    #: The size of each database. One that has shrunk by half was wiped, so what it lacks proves nothing.
    sizes: dict[str, int] = {}
    root_exists: bool = True


@query("verdicts.queue_reports", LONG)
def queue_reports(session: Session, agent: Agent, destinations: tuple[Destination, ...]) -> list[QueueReport]:
    state = live_state(agent, session.home, destinations)
    return [report_on_queue(queue, state, session.home.cache) for queue in agent.queues]


def report_on_queue(queue: Queue, state: Places, scratch: Path) -> QueueReport:
    found = QueueReport(root_exists=state.root.is_dir() and any(state.root.iterdir()))
    for path in queue_stores.paths_of(queue, state):
        try:
            if queue.database:
                read = queue_stores.TableStore(queue, state, path).rows_from
                found.rows[path] = sqlite_files.read_as_it_lies(state.file(path), read, scratch)
                found.sizes[path] = state.file(path).stat().st_size
            else:
                found.rows[path] = queue_stores.store_at(queue, state, path).rows()
        except _UNREADABLE as error:
            found.problems[path] = text.printable(str(error))
    return found


class RememberedWork(versioned_json.Versioned, frozen=True, kw_only=True):
    """What the vault knows of the work that a snapshot has pending."""

    #: By queue, what later snapshots say of the files that cannot speak for themselves.
    later: dict[str, QueueReport] = {}
    #: The newest list of held work, the tokens of the items that were released, and the key to those.
    held_work: bytes = b""
    released: tuple[str, ...] = ()
    block_key: bytes = bytes(32)


@command("verdicts.recollect", LONG)
def recollect(session: Session, agent: Agent, restore_id: str, recollection: RememberedWork) -> None:
    versioned_json.save(Staging(agent, restore_id).folder / "recollection.json", recollection)


@query("verdicts.find_queues", LONG)
def find_queues(session: Session, agent: Agent, restore_id: str) -> tuple[FoundQueue, ...]:
    staging = Staging(agent, restore_id)
    return tuple(queue_detection.find(agent, staging.files, staging.contents()))


def _joined(live: QueueReport, later: QueueReport) -> QueueReport:
    """For each row, the live state has the last word."""
    rows = dict(live.rows)
    for path, earlier in later.rows.items():
        rows[path] = list({row.identity: row for row in (*earlier, *live.rows.get(path, ()))}.values())
    problems = {path: problem for path, problem in live.problems.items() if path not in later.rows}
    return QueueReport(rows, problems, live.sizes | later.sizes, live.root_exists or bool(later.rows))


class _Found(versioned_json.Versioned, frozen=True, kw_only=True):
    """The pending rows as the snapshot had them, by queue and path. A rerun judges them again."""

    rows: dict[str, dict[str, list[Row]]] = {}


@command("verdicts.set_aside", LONG)
def set_aside(
    session: Session, agent: Agent, restore_id: str, heard: list[QueueReport], skip_broken: bool, part: RestoreScope
) -> list[Item]:
    """With a `part`, the staging folder holds only that, and the other queues stay as they are."""
    staging, items = Staging(agent, restore_id), list[Item]()
    staging.update(edited=True)
    known = versioned_json.load(staging.folder / "recollection.json", RememberedWork, STAGE_AGAIN) or RememberedWork()
    unknown, sorter = schemas.not_to_edit(agent, staging.files), ScopeMatcher(agent, part)
    for queue, said in zip(agent.queues, heard, strict=True):
        judge = _Judge(queue, _joined(said, known.later.get(name_of(queue), QueueReport())), restore_id)
        is_elsewhere = bool(part) and not queue_stores.paths_of(queue, Places(staging.files))
        try:
            found = _set_aside(
                staging, msgspec.structs.replace(queue, optional=queue.optional or is_elsewhere), judge, unknown
            )
            items += [
                item for item in found if (staging.files / item.path).exists() or sorter.takes(os.fsencode(item.path))
            ]
        except _UNREADABLE as error:
            if not skip_broken:
                raise Blocked(
                    f"Could not set aside the pending work of '{name_of(queue)}': {text.printable(str(error))}.",
                    "Mend that entry under 'queues' in the settings or the profile, or that work may be done twice.",
                ) from error
    ids, released = PartIds(known.block_key), set(known.released)
    items = [done_work.as_released(item) if done_work.token_of(item, ids) in released else item for item in items]
    remembered = [
        done_work.as_remembered(item, is_released=done_work.token_of(item, ids) in released)
        for item in _items_in(known.held_work)
    ]
    versioned_json.save(staged_file(staging), HeldWork(items=items, remembered=remembered))
    return items


def _items_in(held_work: bytes) -> list[Item]:
    with suppress(Damaged):
        return versioned_json.decode(held_work, HeldWork, "The list of held work", "").items
    return []


def _set_aside(staging: Staging, queue: Queue, judge: "_Judge", unknown: Collection[str]) -> Iterator[Item]:
    file, from_live = staging.folder / "pending.json", staging.status().from_live
    found = versioned_json.load(file, _Found, STAGE_AGAIN) or _Found()
    pending = found.rows.setdefault(name_of(queue), {})
    staged = dict(_rows_in(queue, staging.files, staging.area.root, unknown))
    # A queue that a partial restore took from the live state is up to date, so it needs no review.
    to_hold = {
        store: waiting
        for store, rows in staged.items()
        if store.path not in from_live and (waiting := [row for row in rows if row.pending])
    }
    for store, rows in to_hold.items():
        # More may have fallen due since an earlier run.
        earlier = {row.identity for row in pending.setdefault(store.path, [])}
        pending[store.path] += [row for row in rows if row.identity not in earlier]
    # The rows are safe on disk before they leave the state.
    if to_hold:
        versioned_json.save(file, found)
    for store, rows in () if queue.only_list else to_hold.items():
        store.hold(rows)
        staged[store] = store.rows() if queue.hold else staged[store]
    now = {(store.path, row.identity): row for store, rows in staged.items() for row in rows}
    then = {(path, row.identity): row for path, rows in pending.items() for row in rows}
    for place, row in then.items():
        yield judge.held(Places(staging.files), place[0], row, now.get(place))
    yield from (item for item in judge.newer(now | then) if item.path not in unknown)


class Settled(NamedTuple):
    #: Work that the undone state had accepted, and work that it had done and the old one would do again.
    offered: list[Item]
    held: list[Item]
    dangers: list[str]


def settle_after_undo(
    agent: Agent, home: Home, back: Places, undone: Places, restore_id: str, own: Sequence[Item], *, is_whole: bool
) -> Settled:
    """`own` is the work that the restore had held. The old state, which is `back`, knows of nothing since."""
    settled, released = Settled([], [], []), [item for item in own if item.fate is Fate.RELEASED]
    try:
        ledger = HeldItems(WorkArea(agent))
    except Damaged as error:
        return Settled([], [], [f"work that was released may be done again. {error.message}"])
    for queue in agent.queues:
        old, newer = report_on_queue(queue, back, home.cache), report_on_queue(queue, undone, home.cache)
        judge = _Judge(queue, newer, f"{restore_id}-undone")
        known = {(path, row.identity): row for path, rows in old.rows.items() for row in rows}
        settled.offered.extend(ledger.offer(item for item in judge.newer(known) if not item.changed))
        failed = set(old.problems)
        for path, rows in () if queue.only_list else old.rows.items():
            done = [
                (row, item)
                for row in rows
                if row.pending and (item := judge.done_since(back, path, row, own, is_whole=is_whole))
            ]
            try:
                if done:
                    ledger.offer(item for _, item in done)
                    queue_stores.store_at(queue, back, path).hold([row for row, _ in done])
                    settled.held.extend(item for _, item in done)
            except _UNREADABLE:
                failed.add(path)
        if again := [item.summary for item in released if item.queue == name_of(queue) and item.path in failed]:
            settled.dangers.append(f"it may do again what this restore released: {text.some(again)}")
    ledger.take_back(restore_id)
    return settled


def unreadable_queues(agent: Agent, top: Path) -> Iterator[str]:
    """What would stop a restore of the copy `top`, so that a drill can tell of it before the incident."""
    unknown = schemas.not_to_edit(agent, top)
    for queue in agent.queues:
        try:
            list(_rows_in(queue, top, top, unknown))
        except _UNREADABLE as error:
            yield text.printable(f"'{name_of(queue)}': {error}")


def _rows_in(queue: Queue, top: Path, root: Path, unknown: Collection[str]) -> Iterator[tuple[Store, list[Row]]]:
    paths = queue_stores.paths_of(queue, Places(top))
    if not (paths or queue.optional or queue.files):
        raise ValueError(f"the state has no {queue_stores.pattern_of(queue)}")
    for store in (queue_stores.store_at(queue, Places(top), path, root) for path in paths if path not in unknown):
        try:
            yield store, store.rows()
        except apsw.SQLError as error:
            if not (queue.optional and "no such table" in str(error)):
                raise


class _Judge:
    def __init__(self, queue: Queue, said: QueueReport, restore_id: str) -> None:
        self._queue = queue
        self._said = said
        self._restore_id = restore_id
        self._live = {(path, row.identity): row for path, rows in said.rows.items() for row in rows}

    def held(self, top: Places, path: str, row: Row, as_held: Row | None) -> Item:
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

    def done_since(self, top: Places, path: str, row: Row, own: Sequence[Item], *, is_whole: bool) -> Item | None:
        """For a pending row of a state that is back: its item, if the state that is undone has done it."""
        item, seen = self.held(top, path, row, None), self._live.get((path, row.identity))
        same = [one for one in own if one.queue == item.queue and (one.id == item.id or one.values == row.values)]
        if any(one.fate is Fate.RELEASED for one in same):
            return None if seen and seen.pending else done_work.as_released(item)
        # After a swap of some parts, the undone state has none of the other files.
        was_replaced = path in self._said.rows or (self._queue.files and is_whole)
        return item if item.verdict is WorkVerdict.DONE and was_replaced and not same else None

    def newer(self, known: dict[tuple[str, str], Row]) -> Iterator[Item]:
        for place, row in self._live.items():
            then = known.get(place)
            if row.accepted and (then is None or (row.pending and not then.pending)):
                evidence = f"It was accepted after the snapshot, and still waited in {_where_seen(row)}."
                verdict = WorkVerdict.UNKNOWN if row.as_of else WorkVerdict.NOT_DONE
                yield msgspec.structs.replace(
                    self._item(place[0], row, verdict, evidence),
                    is_newer=True,
                    changed=tuple(name for name in row.values if then and row.values[name] != then.values.get(name)),
                    seen_as=self._in_held_columns(row),
                )

    def _in_held_columns(self, row: Row | None) -> Values | None:
        return {name: row.values.get(name) for name in self._queue.hold} if row else None

    def _compare(self, row: Row, live: Row) -> tuple[WorkVerdict, str]:
        changes = [
            f"{name} went from {_shown(row.values.get(name))} to {_shown(value)}"
            for name, value in live.values.items()
            if value != row.values.get(name)
        ]
        if live.pending and not changes:
            verdict = WorkVerdict.UNKNOWN if live.as_of else WorkVerdict.NOT_DONE
            return verdict, f"It still waited, unchanged, in {_where_seen(live)}."
        evidence = f"In {_where_seen(live)}, {text.some(changes, 4)}."
        return WorkVerdict.DONE if live.done and not live.pending else WorkVerdict.UNKNOWN, evidence

    def _absence(self, top: Places, path: str) -> tuple[WorkVerdict, str]:
        said = self._said
        if path in said.problems:
            return WorkVerdict.UNKNOWN, f"The replaced {path} cannot be read: {said.problems[path]}."
        if not said.root_exists or (path not in said.rows and not self._queue.files):
            return WorkVerdict.UNKNOWN, "There is no replaced state to ask."
        was_wiped = path in said.sizes and 2 * said.sizes[path] <= os.path.getsize(top.file(path))
        if self._queue.removed_when_done and not was_wiped:
            return WorkVerdict.DONE, "It is gone from the replaced state, and this queue removes what it has done."
        return WorkVerdict.UNKNOWN, "It is gone from the replaced state, done or lost."

    def _item(self, path: str, row: Row, verdict: WorkVerdict, evidence: str) -> Item:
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


def _where_seen(row: Row) -> str:
    return f"snapshot {row.as_of}" if row.as_of else "the replaced state"


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)[:60]
