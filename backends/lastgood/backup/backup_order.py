"""A backup as the caller sees it. This module is light, since the caller imports it too."""

from datetime import datetime

import msgspec

from lastgood.base import text
from lastgood.base.findings import Finding
from lastgood.config.settings import Agent
from lastgood.format.manifest import Totals
from lastgood.hosts.operations import LONG, Session, command


class BackupResult(msgspec.Struct, frozen=True, kw_only=True):
    """What one backup saved, and what it found."""

    agent: str
    seq: int
    state: str
    time: datetime
    totals: Totals
    seconds: float
    credentials_left_out: tuple[str, ...]
    #: Those outside the root: where each lies, and its path in the snapshot.
    places: tuple[str, ...] = ()
    findings: tuple[Finding, ...]

    def status_line(self) -> str:
        totals = self.totals
        return (
            f"{self.agent}: snapshot {self.seq} saved, {self.state}: {text.count(totals.files, 'file')}, "
            f"{text.size(totals.bytes)}, {text.size(totals.sent_bytes)} sent, {self.seconds:.1f} s"
        )


class Order(msgspec.Struct, frozen=True, kw_only=True):
    """How the caller wants one backup run."""

    #: It replaces the host's clock.
    dated: datetime | None = None
    #: The time budget.
    seconds: float | None = None
    scheduled: bool = False
    #: Objects that the caller has found corrupt: vault, name and time of arrival.
    corrupt: tuple[tuple[str, str, float], ...] = ()


@command("backup.run", LONG)
def run_backup(session: Session, agent: Agent, order: Order) -> BackupResult:
    from lastgood.backup.archiver import back_up

    return back_up(session, agent, order)
