"""What the vault remembers of held work, for when the host's own list or the live queue is lost."""

import msgspec

from lastgood.format.measures import PartIds
from lastgood.state.queues.queue_items import Fate, Item, WorkVerdict

_RELEASED = " An earlier restore released it."
_CUT_OFF = " Its release was cut off, so it may have been done since."


def token_of(item: Item, ids: PartIds) -> str:
    """A keyed hash that stands for the item in a clear-text record."""
    return ids.hash(f"{item.queue}\0{item.path}\0{item.fingerprint}".encode(), 16)


def as_released(item: Item) -> Item:
    """Mark work that an earlier restore released as done, unless it was seen still waiting."""
    if item.verdict is WorkVerdict.NOT_DONE or item.evidence.endswith(_RELEASED):
        return item
    return msgspec.structs.replace(item, verdict=WorkVerdict.DONE, evidence=item.evidence + _RELEASED)


def as_remembered(item: Item, *, is_released: bool) -> Item:
    """Bring an item up to date that comes from a backup's copy of the list. It may have been released since."""
    if is_released:
        return msgspec.structs.replace(item, fate=Fate.RELEASED)
    return msgspec.structs.replace(item, fate=Fate.HELD) if item.fate is Fate.TO_RELEASE else item


def as_being_released(item: Item) -> Item:
    """How an item is listed while it is put back. A kill leaves it so, and the agent may then do the work unseen."""
    if item.evidence.endswith(_CUT_OFF):
        return item
    return msgspec.structs.replace(item, verdict=WorkVerdict.UNKNOWN, evidence=item.evidence + _CUT_OFF)


def is_in_doubt(item: Item) -> bool:
    return item.fate is not Fate.RELEASED and item.evidence.endswith(_CUT_OFF)
