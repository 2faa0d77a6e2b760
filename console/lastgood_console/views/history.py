"""An agent's snapshots, newest first."""

from collections.abc import Sequence

from lastgood import text
from lastgood.ledger.snapshot import Snapshot, State
from lastgood.operator import Operator
from lastgood.recovery.model import Options
from lastgood.recovery.rehearsal import Rehearsed
from lastgood.snapshots.backup_operation import BackupResult
from lastgood_console import wording
from lastgood_console.actions import Action
from lastgood_console.desk import Dossier
from lastgood_console.dialogs import Ask, Notice
from lastgood_console.rows import Column
from lastgood_console.tasks import Task
from lastgood_console.views.base import CHOOSE_AN_AGENT, Lines, SnapshotsView, failure_lines
from lastgood_console.views.drills import start_drill
from lastgood_console.views.restore_choices import start_upgrade

_MEANINGS = {
    State.UNPROVEN: "It is signed and all its packs are there, but no drill has restored it yet.",
    State.PROVEN: "A drill has restored it and read all of it.",
    State.SUSPECT: "The agent's state looked wrong when it was taken. It is kept as evidence.",
    State.DAMAGED: "It fails verification.",
    State.EXPIRED: "Its data was removed under the retention policy.",
}


class HistoryView(SnapshotsView):
    TITLE = "History"
    HELP = "Each snapshot of this agent. The cursor starts on the last good one."

    def columns(self) -> Sequence[Column[Snapshot]]:
        return (
            Column("seq", 5, lambda row: str(row.seq), flush_right=True),
            Column("state", 8, lambda row: row.state),
            Column("taken (UTC)", 16, lambda row: text.stamp(row.time).removesuffix(" UTC") if row.time else ""),
            Column("files", 7, lambda row: f"{row.totals.files:,}", flush_right=True),
            Column("size", 8, lambda row: text.size(row.totals.bytes), flush_right=True),
            Column("", 0, lambda row: "← last good" if row is self.first_choice() else "; ".join(row.reasons)),
        )

    def value_to_copy(self, row: Snapshot) -> str:
        return str(row.seq)

    def first_choice(self) -> Snapshot | None:
        dossier = self.desk.chosen
        return dossier.history.last_good if dossier and dossier.history else None

    def contents(self) -> tuple[Lines, Sequence[Snapshot]]:
        dossier = self.desk.chosen
        if dossier is None:
            return [CHOOSE_AN_AGENT], ()
        history, failure = dossier.history, failure_lines(dossier.history_failure)
        if history is None:
            return [*failure, "Press R to try again."] if failure else ["Reading the vault."], ()
        story = [self.desk.story] if self.desk.story and not dossier.restore else []
        advice = history.advice() + ("" if history.snapshots or self.desk.is_read_only else " Press b to take one.")
        return [*story, *failure, wording.strong(advice)], history.snapshots[::-1]

    def details(self, row: Snapshot) -> Lines:
        totals = row.totals
        holds = f"{text.count(totals.files, 'file')}, {text.count(totals.databases, 'database')} among them"
        return [
            wording.joined(
                wording.strong(f"Snapshot {row.seq} is "), wording.state(row.state), ". ", _MEANINGS[row.state]
            ),
            *(wording.field("Why", reason) for reason in row.reasons),
            wording.field("Taken", f"{text.stamp(row.time)}, {text.age(row.time)}" if row.time else "not known"),
            wording.field("Holds", holds + f"; {totals.unreadable:,} could not be read" * bool(totals.unreadable)),
            wording.field("Size", f"{text.size(totals.bytes)}, of which {text.size(totals.sent_bytes)} had to be sent"),
        ]

    def own_actions(self) -> list[Action]:
        dossier, snapshot = self.desk.chosen, self.rows.current
        if dossier is None:
            return []
        is_suspect = snapshot is not None and snapshot.state is State.SUSPECT
        return [
            self.desk.writing(
                "r",
                "restore this one",
                "Plan a restore of this snapshot. Nothing changes yet",
                lambda operator: self.desk.plan(operator, dossier, snapshot.selector, Options()) if snapshot else None,
                "" if snapshot else "There is no snapshot to restore.",
            ),
            self.desk.writing(
                "d",
                "drill",
                "Prove this snapshot by restoring it to a scratch folder",
                lambda operator: start_drill(self.desk, operator, dossier, snapshot.selector) if snapshot else None,
                "" if snapshot else "There is no snapshot to drill.",
            ),
            self.desk.writing(
                "a",
                "accept" * is_suspect,
                "Say that the change which made this snapshot suspect was meant",
                lambda operator: self._accept(operator, dossier, snapshot) if snapshot else None,
                "" if is_suspect else "Only a suspect snapshot can be accepted.",
            ),
            self.desk.writing(
                "e",
                "",
                "Rehearse: start the agent on this snapshot, in a sandbox",
                lambda operator: self._rehearse(operator, dossier, snapshot) if snapshot else None,
                "" if snapshot else "There is no snapshot to rehearse.",
            ),
            self.desk.writing(
                "u", "", "Upgrade: try a migration on a copy", lambda op: start_upgrade(self.desk, op, dossier)
            ),
            self.desk.writing("b", "back up now", "Take a snapshot", lambda operator: self._back_up(operator, dossier)),
        ]

    def _rehearse(self, operator: Operator, dossier: Dossier, snapshot: Snapshot) -> None:
        def show(result: Rehearsed) -> None:
            self.desk.show(Notice("Rehearsal", [wording.strong(result.status_line()), *result.output]))

        name, chosen = dossier.agent.name, snapshot.selector
        self.desk.tasks.start(
            Task("The rehearsal", lambda tell: operator.rehearse(name, chosen, progress=tell), show, writes=True)
        )

    def _accept(self, operator: Operator, dossier: Dossier, snapshot: Snapshot) -> None:
        def sign(note: str | None) -> None:
            if note:
                name = dossier.agent.name
                self.desk.change("Accepting", dossier, lambda _: operator.accept(name, snapshot.selector, note))

        body = [
            f"It is suspect: {'; '.join(snapshot.reasons)}.",
            "Once accepted it counts as good, and may be restored.",
        ]
        self.app.push_screen(Ask(f"Accept snapshot {snapshot.seq}?", body, "Say why, for the record."), sign)

    def _back_up(self, operator: Operator, dossier: Dossier) -> None:
        def show(result: BackupResult) -> None:
            self.desk.read_history(dossier)
            if result.findings:
                self.app.push_screen(Notice("Backup", [result.status_line(), *map(wording.finding, result.findings)]))
            else:
                self.notify(result.status_line(), markup=False)

        name = dossier.agent.name
        self.desk.tasks.start(Task("Backup", lambda tell: operator.backup(name, progress=tell), show, writes=True))
