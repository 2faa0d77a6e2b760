"""What restores have replaced or refused."""

from collections.abc import Sequence

from lastgood import text
from lastgood.errors import LastgoodError
from lastgood.recovery.quarantine import QuarantineEntry
from lastgood_console import wording
from lastgood_console.rows import Column
from lastgood_console.tasks import Task
from lastgood_console.views.base import CHOOSE_AN_AGENT, Lines, ListView, failure_lines


class QuarantineView(ListView[QuarantineEntry]):
    TITLE = "Quarantine"
    HELP = "Each entry is a plain folder on the agent's host. Nothing leaves it by itself."

    def columns(self) -> Sequence[Column[QuarantineEntry]]:
        return (
            Column("since (UTC)", 16, lambda row: text.stamp(row.time).removesuffix(" UTC")),
            Column("cause", 17, lambda row: row.cause),
            Column("size", 8, lambda row: text.size(row.bytes), flush_right=True),
            Column("reason", 0, lambda row: row.reason),
        )

    def identity(self, row: QuarantineEntry) -> str:
        return row.path

    def enter(self) -> None:
        super().enter()
        if (dossier := self.desk.chosen) is None:
            return

        def done(entries: list[QuarantineEntry]) -> None:
            dossier.quarantine, dossier.quarantine_failure = entries, None
            self.desk.redraw()

        def failed(error: LastgoodError) -> None:
            dossier.quarantine_failure = error
            self.desk.redraw()

        engine, name = self.desk.engine, dossier.agent.name
        self.desk.tasks.start(Task("Reading the quarantine", lambda _: engine.quarantine(name), done, failed))

    def contents(self) -> tuple[Lines, Sequence[QuarantineEntry]]:
        dossier = self.desk.chosen
        if dossier is None:
            return [CHOOSE_AN_AGENT], ()
        entries, failure = dossier.quarantine, failure_lines(dossier.quarantine_failure)
        if entries is None:
            return [*failure, "Press R to try again."] if failure else ["Asking the host."], ()
        if not entries:
            return [*failure, "Nothing is in quarantine. Whatever a restore replaces or refuses will be kept here."], ()
        amount = f"{text.count(len(entries), 'entry', 'entries')}, {text.size(sum(entry.bytes for entry in entries))}"
        return [*failure, wording.strong(f"{amount}, on {dossier.agent.place}.")], entries[::-1]

    def details(self, row: QuarantineEntry) -> Lines:
        return [
            wording.strong(row.reason),
            wording.field("Folder", row.path),
            wording.field("Holds", f"{text.count(row.files, 'file')}, {text.size(row.bytes)}"),
            wording.field("Restore", row.restore or "none"),
        ]
