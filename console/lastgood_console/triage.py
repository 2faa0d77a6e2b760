"""Each agent's state in a word, and what to do about it."""

from datetime import timedelta
from typing import NamedTuple

from lastgood.base import text
from lastgood.ledger.history import State
from lastgood_console.shared_state import AgentReading


class Triage(NamedTuple):
    #: 0 is worst.
    rank: int
    state: str
    next: str
    why: str


def triage(reading: AgentReading) -> Triage:
    brief, pulse, checked, agent = reading.brief, reading.pulse, reading.checked, reading.agent
    newest, good = (brief.newest, brief.last_good) if brief else (None, None)
    restore = f"r: restore {good.seq}" if good else "Enter: pick one"
    is_late = good and good.time and text.now() - good.time > timedelta(hours=agent.check.backup_hours)
    verdict = f"Snapshot {newest.seq} is {newest.state}: {'; '.join(newest.reasons)}." if newest else ""
    finding = str(checked.findings[0]) if checked and checked.findings else ""
    status = checked.status if checked else ""
    cases = (
        (
            reading.is_restoring,
            "restoring",
            "Enter: continue",
            reading.restore.status_line() if reading.restore else "",
        ),
        (pulse and not pulse.root_exists, "wiped", restore, "Its root is gone."),
        (newest and newest.state is State.SUSPECT, "suspect", restore, verdict),
        (reading.history_failure, "no vault", "mend the vault", ""),
        (reading.host_failure, "no host", "reach the host", ""),
        (brief and brief.is_damaged, "damaged", "3: see the chain", finding),
        (newest and newest.state is State.DAMAGED, "damaged", "2, D: see drills", verdict),
        (
            pulse and agent.supervisor.kind and not pulse.is_running,
            "stopped",
            "look, or r",
            "No process has its state open.",
        ),
        (brief and not good, "no backup", "b: back up", "There is nothing to restore from."),
        (is_late, "late", "b: back up", finding),
        (status == "critical", "critical", "c: see the check", finding),
        (brief is None, "not read", "wait", "Its vault has not answered yet."),
        (brief and not brief.last_proven, "unproven", "d: drill", "No drill has restored a snapshot yet."),
        (status == "warning", "warning", "c: see the check", finding),
        (True, "ok", "nothing", ""),
    )
    return next(Triage(rank, *words) for rank, (applies, *words) in enumerate(cases) if applies)
