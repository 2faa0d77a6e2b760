"""Who restored what, as the signed receipts tell it."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from lastgood.base import text
from lastgood.format.receipts import BROUGHT_BACK, REINSTATED, Event, Override, Restored
from lastgood.ledger.ledger import Ledger
from lastgood.ledger.receipt_index import Signed

_UNDO_NOTE = "undo of restore "


class RecordedRestore(NamedTuple):
    """One restore, or the undoing of one."""

    time: datetime
    by: str
    id: str
    is_undo: bool
    #: Such as "snapshot 14" or "parts of snapshot 12, 14".
    what: str
    #: False for a quarantine entry or a single file, which do not show that a snapshot can be restored.
    is_of_a_snapshot: bool


def is_undo(signed: Signed[Event]) -> bool:
    """An undo has no kind of receipt of its own, so its note tells it apart."""
    return isinstance(signed.event, Restored | Override) and signed.receipt.note.startswith(_UNDO_NOTE)


def is_restore_or_undo(signed: Signed[Event]) -> bool:
    """A reinstated quarantine entry and a single file have no kind of receipt of their own either."""
    event = signed.event
    if isinstance(event, Override):
        return is_undo(signed) or event.what == REINSTATED or event.what.startswith(BROUGHT_BACK)
    return isinstance(event, Restored)


def restores_on_record(ledger: Ledger) -> list[RecordedRestore]:
    """Oldest first. A restore that took parts from several snapshots has a receipt for each, and is listed once."""
    by_note: dict[str, list[Signed[Event]]] = defaultdict(list)
    for signed in ledger.receipt_index.events:
        if is_restore_or_undo(signed):
            by_note[signed.receipt.note].append(signed)
    return [
        RecordedRestore(
            time=receipts[0].receipt.time,
            by=receipts[0].by,
            id=note.rpartition(" ")[2],
            is_undo=is_undo(receipts[0]),
            what=what_came_back(receipts, ledger),
            is_of_a_snapshot=isinstance(receipts[0].event, Restored),
        )
        for note, receipts in by_note.items()
    ]


def what_came_back(receipts: list[Signed[Event]], ledger: Ledger) -> str:
    if is_undo(receipts[0]):
        return "the state from before the restore"
    if isinstance(event := receipts[0].event, Override):
        is_entry = event.what == REINSTATED
        return "a quarantine entry" if is_entry else f"one file of {event.what.removeprefix(BROUGHT_BACK)}"
    events = [signed.event for signed in receipts if isinstance(signed.event, Restored)]
    chain = ledger.chain.sound
    numbers = sorted({chain[event.snapshot].link.seq for event in events if event.snapshot in chain})
    words = f"snapshot {text.ranges(numbers)}" if numbers else "a snapshot whose record is gone"
    if any(event.parts is not None for event in events):
        words = f"parts of {words}"
    return f"{words}, migrated" if any(event.migrated for event in events) else words
