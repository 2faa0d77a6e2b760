"""An agent's snapshots, newest first."""

from collections.abc import Callable, Sequence

from lastgood.backup.backup_order import BackupResult
from lastgood.base import text
from lastgood.base.findings import Finding
from lastgood.ledger.history import Snapshot, State
from lastgood.operator import Operator
from lastgood.restore.model import Options
from lastgood.restore.rehearsal import Rehearsed
from lastgood_console import wording
from lastgood_console.actions import Action
from lastgood_console.calendar import calendar
from lastgood_console.dialogs import Ask, Notice
from lastgood_console.rows import Column
from lastgood_console.shared_state import AgentReading, SharedState
from lastgood_console.snapshot_pages import Looking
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
            Column("seq", 6, lambda row: str(row.seq), flush_right=True),
            Column("state", 8, lambda row: row.state),
            Column("taken (UTC)", 16, lambda row: text.stamp(row.time).removesuffix(" UTC") if row.time else ""),
            Column("files", 7, lambda row: f"{row.totals.files:,}", flush_right=True),
            Column("rows", 9, lambda row: f"{row.totals.rows:,}", flush_right=True),
            Column("size", 8, lambda row: text.size(row.totals.bytes), flush_right=True),
            Column("", 0, lambda row: "← last good" if row is self.first_choice() else "; ".join(row.reasons)),
        )

    def value_to_copy(self, row: Snapshot) -> str:
        return str(row.seq)

    def first_choice(self) -> Snapshot | None:
        reading = self.shared.chosen
        return reading.history.last_good if reading and reading.history else None

    def contents(self) -> tuple[Lines, Sequence[Snapshot]]:
        reading = self.shared.chosen
        if reading is None:
            return [CHOOSE_AN_AGENT], ()
        history, failure = reading.history, failure_lines(reading.history_failure)
        if history is None:
            return [*failure, "Press R to try again."] if failure else ["Reading the vault."], ()
        advice = history.advice() + ("" if history.snapshots or self.shared.is_read_only else " Press b to take one.")
        return [*failure, wording.strong(advice), *calendar(history, self.app.size.width)], history.newest_first

    def details(self, row: Snapshot) -> Lines:
        totals = row.totals
        holds = f"{text.count(totals.files, 'file')}, {text.count(totals.databases, 'database')} among them"
        return [
            wording.joined(
                wording.strong(f"Snapshot {row.seq} is "), wording.state(row.state), ". ", _MEANINGS[row.state]
            ),
            *(wording.field("Why", reason) for reason in row.reasons),
            wording.field("Taken", f"{text.stamp(row.time)}, {text.age(row.time)}" if row.time else "not known"),
            wording.field("Drilled", text.stamp(row.drilled) if row.drilled else "never"),
            wording.field("Holds", holds + f"; {totals.unreadable:,} could not be read" * bool(totals.unreadable)),
            wording.field("Size", f"{text.size(totals.bytes)}, of which {text.size(totals.sent_bytes)} had to be sent"),
        ]

    def own_actions(self) -> list[Action]:
        reading, snapshot = self.shared.chosen, self.rows.current
        if reading is None:
            return []
        is_suspect = snapshot is not None and snapshot.state is State.SUSPECT

        def looking(key: str, label: str, help: str, run: Callable[[Looking], object]) -> Action:
            """It decrypts, so it needs an operator too."""
            return self.shared.writing(
                key,
                label,
                help,
                lambda operator: run(Looking(self.shared, operator, reading, snapshot.selector)) if snapshot else None,
                "" if snapshot else "There is no snapshot to look at.",
            )

        return [
            self.shared.writing(
                "r",
                "restore",
                "Plan a restore of this snapshot. Nothing changes yet",
                lambda operator: (
                    self.shared.plan(operator, reading, snapshot.selector, Options()) if snapshot else None
                ),
                "" if snapshot else "There is no snapshot to restore.",
            ),
            looking("f", "files", "Browse this snapshot's files and tables", lambda look: look.files()),
            looking("l", "vs live", "Compare it with the live state", lambda look: look.changes("live")),
            looking("p", "vs previous", "Compare it with the one before", lambda look: self._compare(look, reading)),
            looking("v", "", "Compare it with a snapshot that you name", self._compare_with),
            looking("F", "find", "Find a file across all snapshots", self._find),
            Action("D", "", "Show the drills", lambda: self.shared.open_view("drills")),
            Action("c", "", "Show what the morning check finds", lambda: self.shared.open_view("check")),
            self.shared.writing(
                "d",
                "drill",
                "Prove this snapshot by restoring it to a scratch folder",
                lambda operator: start_drill(self.shared, operator, reading, snapshot.selector) if snapshot else None,
                "" if snapshot else "There is no snapshot to drill.",
            ),
            self.shared.writing(
                "a",
                "accept" * is_suspect,
                "Say that the losses which made this snapshot suspect were meant",
                lambda operator: self._accept(operator, reading, snapshot) if snapshot else None,
                "" if is_suspect else "Only a suspect snapshot can be accepted.",
            ),
            self.shared.writing(
                "m",
                "",
                "Mark this snapshot bad, or take that back",
                lambda operator: self._mark_bad(operator, reading, snapshot) if snapshot else None,
                "" if snapshot else "There is no snapshot to mark.",
            ),
            self.shared.writing(
                "e",
                "",
                "Rehearse: start the agent on this snapshot, in a sandbox",
                lambda operator: self._rehearse(operator, reading, snapshot) if snapshot else None,
                "" if snapshot else "There is no snapshot to rehearse.",
            ),
            self.shared.writing(
                "u", "", "Upgrade: try a migration on a copy", lambda op: start_upgrade(self.shared, op, reading)
            ),
            self.shared.writing("b", "back up", "Take a snapshot", lambda op: start_backup(self.shared, op, reading)),
        ]

    def _compare(self, look: Looking, reading: AgentReading) -> None:
        current, snapshots = self.rows.current, reading.history.newest_first if reading.history else ()
        earlier = (one for one in snapshots if current and one.seq < current.seq and one.state is not State.EXPIRED)
        if before := next(earlier, None):
            look.at(before.selector).changes(look.snapshot)
        else:
            self.notify("It is the oldest snapshot.", severity="warning")

    def _compare_with(self, look: Looking) -> None:
        self.shared.ask(Ask("Compare", [], "With which snapshot? A number, latest or live."), look.changes)

    def _find(self, look: Looking) -> None:
        self.shared.ask(Ask("Find a file", [], "Part of its name, or a pattern such as drafts/*.md"), look.versions)

    def _rehearse(self, operator: Operator, reading: AgentReading, snapshot: Snapshot) -> None:
        def show(result: Rehearsed) -> None:
            self.shared.show(Notice("Rehearsal", [wording.strong(result.status_line()), *result.output]))

        name, chosen = reading.agent.name, snapshot.selector
        self.shared.tasks.start(
            Task("The rehearsal", lambda tell: operator.rehearse(name, chosen, progress=tell), show, writes=True)
        )

    def _accept(self, operator: Operator, reading: AgentReading, snapshot: Snapshot) -> None:
        name = reading.agent.name

        def sign(note: str) -> None:
            self.shared.change("Accepting", reading, lambda _: operator.accept(name, snapshot.selector, note))

        def ask(losses: list[Finding]) -> None:
            body = [*(loss.message for loss in losses), "Once accepted it counts as good, and may be restored."]
            self.shared.ask(Ask(f"Accept snapshot {snapshot.seq}?", body, "Say why, for the record."), sign)

        self.shared.tasks.start(Task("Reading the losses", lambda _: operator.losses(name, snapshot.selector), ask))

    def _mark_bad(self, operator: Operator, reading: AgentReading, snapshot: Snapshot) -> None:
        name, undo = reading.agent.name, snapshot.marked_bad

        def sign(note: str) -> None:
            self.shared.change(
                "Marking", reading, lambda _: operator.mark_bad(name, [snapshot.selector], note, undo=undo)
            )

        if undo:
            title, body = f"Take back the mark on snapshot {snapshot.seq}?", "It may then be last-good again."
        else:
            title, body = f"Mark snapshot {snapshot.seq} bad?", "It is kept, and is last-good on no machine."
        self.shared.ask(Ask(title, [body], "Say why, for the record."), sign)


def start_backup(shared: SharedState, operator: Operator, reading: AgentReading) -> None:
    def show(result: BackupResult) -> None:
        shared.read_history(reading)
        shared.show(Notice("Backup", [result.status_line(), *map(wording.finding, result.findings)]))

    name = reading.agent.name
    shared.tasks.start(Task("The backup", lambda tell: operator.backup(name, progress=tell), show, writes=True))
