"""The snapshot that a restore offers when none is good as a whole."""

from typing import NamedTuple

from lastgood.admin.upkeep.acceptance import losses_of
from lastgood.base.findings import Level
from lastgood.drill.driller import details_of
from lastgood.format.measures import Reason
from lastgood.format.receipts import DrillVerdict
from lastgood.ledger.history import History, Snapshot, State
from lastgood.session.access import Access

_FAILS_VALIDATION = (Reason.CORRUPT, Reason.REQUIRED)
_CHECKS_OF_VALIDATION = ("required", "databases")


class Fallback(NamedTuple):
    snapshot: Snapshot
    flaws: tuple[str, ...]
    fails_validation: bool


def find(access: Access, history: History) -> Fallback | None:
    """The newest of the snapshots with the fewest flaws, if any can be read. One that is marked bad comes last."""
    receipts, absent = access.ledger.receipt_index, access.assessment.absent_objects()

    def failed_checks(digest: str) -> list[str]:
        checks = receipts.drills[digest].event.checks if receipts.is_condemned(digest) else ()
        return [check.name for check in checks if check.verdict is DrillVerdict.FAILED]

    def rank(snapshot: Snapshot) -> tuple[bool, int, int]:
        digest = snapshot.digest or ""
        record = access.ledger.chain.sound[digest].record
        faults = receipts.unaccepted(record.faults) if record.faults else record.suspect
        flaws = len(faults) + len(failed_checks(digest)) + (digest in receipts.rejected)
        return digest not in receipts.marked_bad, -flaws, snapshot.seq

    readable = [
        snapshot
        for snapshot in history.snapshots
        if snapshot.digest and snapshot.state is not State.EXPIRED and not snapshot.superseded and snapshot.totals.files
        if not set.intersection(*absent[snapshot.digest].values()) and "packs" not in failed_checks(snapshot.digest)
    ]
    if not readable:
        return None
    best = max(readable, key=rank)
    digest = best.digest or ""
    flaws = [loss.message for loss in losses_of(access, best)]
    if failed_checks(digest):
        findings = details_of(receipts.drills[digest].event, access.keyring().identities)
        flaws += [finding.message for finding in findings if finding.level is Level.DAMAGE]
    if best.marked_bad or not flaws:
        flaws.append(f"It is {best.state}: {'; '.join(best.reasons)}.")
    fails_validation = (
        digest in receipts.rejected
        or any(reason in best.reasons for reason in _FAILS_VALIDATION)
        or any(check in _CHECKS_OF_VALIDATION for check in failed_checks(digest))
    )
    return Fallback(best, tuple(flaws), fails_validation)
