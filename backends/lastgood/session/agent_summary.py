"""An agent's history in a few facts, for a list of many agents."""

from datetime import datetime

import msgspec

from lastgood.base.findings import Level
from lastgood.ledger.history import History, Snapshot


class AgentSummary(msgspec.Struct, frozen=True, kw_only=True):
    read_at: datetime
    newest: Snapshot | None
    last_good: Snapshot | None
    last_proven: Snapshot | None
    is_damaged: bool

    @classmethod
    def of(cls, history: History) -> "AgentSummary":
        return cls(
            read_at=history.read_at,
            newest=history.snapshots[-1] if history.snapshots else None,
            last_good=history.last_good,
            last_proven=history.last_proven,
            is_damaged=any(finding.level is Level.DAMAGE for finding in history.findings),
        )
