"""All that one reading of an agent's vaults has to tell."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from lastgood import agents, settings_file, text
from lastgood.access import ReadOnlyAccess
from lastgood.errors import BadSettings, LastgoodError, Refused
from lastgood.findings import Finding, Level
from lastgood.keys.kits import kit_findings
from lastgood.keys.managing import earlier_hosts
from lastgood.ledger.receipts import Drill, Event
from lastgood.ledger.snapshot import History, State
from lastgood.ledger.standing import Signed
from lastgood.local.journal import JournalReader
from lastgood.proof.checking import Check, Checked, out_of_reach
from lastgood.reports.evidence import Evidence, signed_records
from lastgood.scheduling.resuming import after_recovery


@dataclass(frozen=True)
class Overview:
    checked: Checked
    history: History | None = None
    #: Oldest first.
    receipts: list[Signed[Event]] = field(default_factory=list)
    failure: LastgoodError | None = None

    @classmethod
    def of_failure(cls, agent: str, error: LastgoodError) -> "Overview":
        return cls(out_of_reach(agent, error), failure=error)


def overview(access: ReadOnlyAccess) -> Overview:
    history, file, name = access.history(), access.home.settings_file, access.agent.name
    # Only an operator has the settings that the kit should hold.
    is_operated = name in settings_file.names(file) and not access.agent.vault_only
    settings = settings_file.load_agent(file, name) if is_operated else None
    findings = [
        *_local_findings(access),
        *_lost_settings(access),
        *after_recovery(access),
        *earlier_hosts(access.ledger),
        *kit_findings(access, settings),
    ]
    return Overview(Check(access.assessment, history).run(*findings), history, access.ledger.standing.events)


def _lost_settings(access: ReadOnlyAccess) -> list[Finding]:
    """Backups go on by the host's enrolment, so nothing else would show this before a restore is refused."""
    if access.home.keyring_file(access.agent.name).exists():
        try:
            agents.require_settings(access.home, access.agent.name)
        except BadSettings as error:
            return [Finding(Level.WARNING, error.message, error.hint, "settings")]
    return []


def _local_findings(access: ReadOnlyAccess) -> list[Finding]:
    name = access.agent.name
    with suppress(LastgoodError):
        restore = JournalReader(access.home.state).latest(name)
        if restore and restore.is_open:
            message = f"A restore that began {text.age(restore.started)} is unfinished."
            return [Finding(Level.WARNING, message, f"Continue it with 'lastgood restore {name}'.", "restoring")]
    return []


def evidence(access: ReadOnlyAccess, since: timedelta, drilled: str | None) -> Evidence:
    seen, ledger, name = overview(access), access.ledger, access.agent.name
    receipt = None
    if drilled is not None and seen.history:
        snapshot = seen.history.pick(drilled)
        receipts = [signed.digest for signed in ledger.standing.of(Drill) if signed.event.snapshot == snapshot.digest]
        if not receipts:
            raise Refused(
                f"Snapshot {snapshot.seq} has never been drilled.", f"Run 'lastgood drill {name} {snapshot.seq}'."
            )
        receipt = receipts[-1]
    return Evidence(
        agent=name,
        owner=ledger.keys.owner,
        since=text.now() - since,
        until=text.now(),
        drill=receipt,
        objectives=access.agent.check,
        findings=seen.checked.findings,
        damaged=tuple(
            one.seq for one in (seen.history.snapshots if seen.history else ()) if one.state is State.DAMAGED
        ),
        records=signed_records(ledger),
    )
