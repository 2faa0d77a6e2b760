"""The chain of signed records, link by link."""

from collections.abc import Sequence

from lastgood.base import text
from lastgood.base.findings import Level
from lastgood.ledger.history import Snapshot, State
from lastgood.ledger.signed_log import Health
from lastgood.ledger.verification import Verification
from lastgood_console import wording
from lastgood_console.actions import Action
from lastgood_console.dialogs import Notice
from lastgood_console.rows import Column
from lastgood_console.shared_state import AgentReading
from lastgood_console.tasks import Task
from lastgood_console.views.base import CHOOSE_AN_AGENT, Lines, SnapshotsView, failure_lines

_SHOWN_DIGITS = 10
_MEANINGS = {
    Health.OK: "Its signature is good, and it names the hash of the record before it.",
    Health.MISSING: "No vault holds this record. The snapshots on either side can still be restored.",
    Health.INVALID: "This record cannot be trusted. The snapshots on either side can still be restored.",
    Health.UNLINKED: "Its signature is good, but the record that it follows is gone. It can still be restored.",
}


class ChainView(SnapshotsView):
    TITLE = "Chain"
    HELP = "Each snapshot's record is signed, and names the hash of the one before. So none can change unseen."

    def columns(self) -> Sequence[Column[Snapshot]]:
        return (
            Column("seq", 5, lambda row: str(row.seq), flush_right=True),
            Column("link", 8, lambda row: row.link),
            Column("record", _SHOWN_DIGITS, lambda row: (row.digest or "")[:_SHOWN_DIGITS]),
            Column("follows", _SHOWN_DIGITS, lambda row: (row.previous or "")[:_SHOWN_DIGITS]),
            Column("copies", 6, self._copies),
            Column("state", 8, lambda row: row.state),
            Column("signed by", 0, lambda row: row.signer or ""),
        )

    def value_to_copy(self, row: Snapshot) -> str:
        return row.digest or str(row.seq)

    def contents(self) -> tuple[Lines, Sequence[Snapshot]]:
        reading = self.shared.chosen
        if reading is None:
            return [CHOOSE_AN_AGENT], ()
        history, failure = reading.history, failure_lines(reading.history_failure)
        if history is None:
            return failure or ["Reading the vault."], ()
        faults = [finding for finding in history.findings if finding.level is not Level.NOTE]
        if faults:
            heading = wording.strong(f"{text.count(len(faults), 'fault')}. Press f for all, with what to do.")
            whole = text.ranges(one.seq for one in history.snapshots if one.state not in (State.DAMAGED, State.EXPIRED))
            restorable = wording.strong(f"Still restorable: {whole or 'none'}.")
            return [*failure, heading, restorable, wording.finding(faults[0])], history.newest_first
        whole = f"The chain is whole: {text.count(len(history.snapshots), 'signed record')}, and every pack is there."
        return [*failure, wording.strong(whole if history.snapshots else history.advice())], history.newest_first

    def details(self, row: Snapshot) -> Lines:
        return [
            wording.joined(wording.strong(f"Link {row.seq} is "), wording.state(row.link), ". ", _MEANINGS[row.link]),
            *(wording.field("Note", reason) for reason in row.reasons),
            wording.field("Record", row.digest or "none"),
            wording.field("Follows", row.previous or "nothing"),
            *(wording.field("Held by", address) for address in row.vaults),
        ]

    def own_actions(self) -> list[Action]:
        reading = self.shared.chosen
        if reading is None:
            return []
        findings = [*map(wording.finding, reading.history.findings)] if reading.history else []
        return [
            Action("v", "verify every byte", "Read and hash every pack", lambda: self._verify(reading)),
            Action(
                "f",
                "findings",
                "List what was found in the vault",
                lambda: self.app.push_screen(Notice("Findings", findings)),
                why_not="" if findings else "Nothing was found.",
            ),
        ]

    def _copies(self, row: Snapshot) -> str:
        return f"{len(row.vaults)} of {len(self.shared.chosen.agent.vaults)}" if self.shared.chosen else ""

    def _verify(self, reading: AgentReading) -> None:
        def show(result: Verification) -> None:
            self.shared.read_history(reading)
            self.app.push_screen(Notice("Verified", [result.status_line(), *map(wording.finding, result.findings)]))

        engine, name = self.shared.engine, reading.agent.name
        self.shared.tasks.start(Task("Verifying", lambda tell: engine.verify(name, deep=True, progress=tell), show))
