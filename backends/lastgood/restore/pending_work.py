"""Holding the pending work of a staged state, with all that the live state and the vault know of it."""

import os
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from lastgood.base import text
from lastgood.config.patterns import Matcher
from lastgood.errors import LastgoodError
from lastgood.format.measures import PartIds
from lastgood.format.receipts import Released
from lastgood.live.differences import DifferenceKind
from lastgood.live.restore_scope import RestoreScope
from lastgood.pending import done_work, queue_detection, verdicts
from lastgood.pending.verdicts import QueueReport, RememberedWork
from lastgood.restore import relocation
from lastgood.restore.forward.later_versions import later_versions
from lastgood.restore.step_context import StepContext
from lastgood.session.access import Access
from lastgood.state.kinds import queue_stores
from lastgood.state.kinds.queue_items import Item, name_of, tally
from lastgood.state.places import Places


def recollect(run: StepContext) -> None:
    """Finds the queues that no setting names, and gives the host what the vault knows."""
    restore = run.restore
    found = run.host.ask(verdicts.find_queues, run.agent, restore.id)
    restore.found_queues = tuple(dict.fromkeys((*restore.found_queues, *found)))
    run.agent = queue_detection.with_found(run.agent, restore.found_queues)
    if found:
        names = text.some([queue.as_queue().name or "" for queue in found])
        run.say(f"Taken for a queue, by its name: {names}. The setting 'not_queues' says otherwise.")
    # A quarantine entry can be reinstated with no vault in reach.
    with suppress(LastgoodError):
        snapshots = run.snapshots
        newest = [*snapshots.readable[:1], *[snapshot for snapshot in snapshots.readable if snapshot.is_good][:1]]
        lists = (snapshots.reader(snapshot.digest or "").root.held_work for snapshot in newest)
        recollection = RememberedWork(
            later={} if restore.options.entry else _later_testimony(run),
            held_work=next(filter(None, lists), b""),
            released=tuple(
                token for signed in run.access.ledger.receipt_index.of(Released) for token in signed.event.items
            ),
            block_key=snapshots.block_key,
        )
        run.host.run(verdicts.recollect, run.agent, restore.id, recollection)


def _later_testimony(run: StepContext) -> dict[str, QueueReport]:
    """Of the queues' files that are gone or damaged in the live state."""
    differences, is_replaced = run.restore.differences, run.restore.replaces()
    files = differences.files if differences else ()
    silent = [
        one.path
        for one in files
        if (one.how is DifferenceKind.MISSING or one.is_spoilt or one.has_shrunk) and is_replaced(one.path)
    ]
    queues = [(queue, Matcher([f"/{queue_stores.pattern_of(queue)}"])) for queue in run.agent.queues if not queue.files]
    wanted = [path for path in silent if any(matcher.file(path) for _, matcher in queues)]
    later = {name_of(queue): QueueReport() for queue, _ in queues}
    for seq, folder, path in later_versions(run.snapshots, run.restore, wanted):
        name = os.fsdecode(path)
        for queue in (queue for queue, matcher in queues if matcher.file(path)):
            said, all_said = verdicts.report_on_queue(queue, Places(folder), folder.parent), later[name_of(queue)]
            if name in said.rows:
                all_said.rows[name] = [msgspec.structs.replace(row, as_of=seq) for row in said.rows[name]]
                all_said.sizes.update({name: said.sizes[name]} if name in said.sizes else {})
    return later


def hold(run: StepContext, *, is_final: bool) -> None:
    """Before the stop, this only shows that it can be done. The verdicts need the stopped state."""
    restore, queues = run.restore, run.agent.queues
    heard = relocation.testimony(run) if is_final and queues else [QueueReport(root_exists=False) for _ in queues]
    part = restore.part if restore.swaps_parts else RestoreScope()
    with run.overridable("queues"):
        items = run.host.run(verdicts.set_aside, run.agent, restore.id, heard, run.is_overridden("queues"), part)
        if is_final and queues:
            restore.held = tally(items)
            newer = sum(item.is_newer for item in items)
            detail = f": {tally(items)}." if items else "."
            detail += f" {newer:,} of them came in after the snapshot." if newer else ""
            run.say(f"Set aside {text.count(len(items), 'pending item')}{detail}")


def release_receipt(access: Access, released: Sequence[Item]) -> Released:
    ids = PartIds(access.ledger.keys.block_key(access.keyring().identities))
    return Released(items=tuple(done_work.token_of(item, ids) for item in released))
