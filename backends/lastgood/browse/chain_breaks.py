"""Where a chain of snapshots is not a plain line."""

from collections import Counter
from enum import StrEnum

from lastgood.ledger.history import History
from lastgood.ledger.signed_log import Health


class Break(StrEnum):
    #: No vault holds the record.
    GAP = "gap"
    #: The record was changed, or is signed by a key that the key log does not allow.
    FORGED = "bad record"
    #: Another record follows the same one.
    FORK = "fork"


def chain_breaks(history: History) -> dict[str, Break]:
    """By the selector of the snapshot at which the break lies, oldest first."""
    followers = Counter(snapshot.previous for snapshot in history.snapshots if snapshot.digest)
    breaks = {}
    for snapshot in history.snapshots:
        if snapshot.link is Health.MISSING:
            breaks[snapshot.selector] = Break.GAP
        elif snapshot.link is Health.INVALID:
            breaks[snapshot.selector] = Break.FORGED
        elif followers[snapshot.previous] > 1:
            breaks[snapshot.selector] = Break.FORK
    return breaks
