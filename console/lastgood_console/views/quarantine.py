"""The quarantine: what restores have replaced or refused, beside a preview of each entry."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from textual.content import Content

from lastgood.base import text
from lastgood.base.progress import Progress
from lastgood.errors import LastgoodError
from lastgood.operator import Operator
from lastgood.quarantine.quarantine_store import Cause, QuarantineEntry
from lastgood.restore.model import Options
from lastgood_console import times, wording
from lastgood_console.actions import Action
from lastgood_console.dialogs import Ask, Notice, confirm_name
from lastgood_console.preview_loader import PreviewLoader
from lastgood_console.rows import Column
from lastgood_console.shared_state import AgentReading, SharedState
from lastgood_console.tasks import Task
from lastgood_console.views.base import AskedOfHost, Lines, failure_lines

if TYPE_CHECKING:
    from lastgood.quarantine.inspection import Inspection

#: A larger entry is inspected only on request, since that reads all of it.
_LARGEST_PREVIEWED = 50 << 20
_MOST_FILES = 100


class QuarantineView(AskedOfHost[QuarantineEntry]):
    TITLE = "Quarantine"
    HELP = "Each entry is a plain folder on the agent's host. Nothing leaves it by itself."
    EMPTY = "Nothing is in quarantine. Whatever a restore replaces or refuses will be kept here."
    LIST_WIDTH = 48

    def __init__(self, shared: SharedState) -> None:
        super().__init__(shared)
        self._loader: PreviewLoader[Inspection] = PreviewLoader(shared.tasks, shared.redraw)

    def enter(self) -> None:
        super().enter()
        self._loader.forget()

    def columns(self) -> Sequence[Column[QuarantineEntry]]:
        return (
            Column("since (UTC)", times.WIDTH, lambda row: times.when(row.time)),
            Column("size", 8, lambda row: text.size(row.bytes), flush_right=True),
            Column("cause", 14, lambda row: row.cause),
            Column("reason", 0, lambda row: row.reason, from_width=70),
        )

    def preview_title(self, row: QuarantineEntry) -> str:
        return row.id

    def identity(self, row: QuarantineEntry) -> str:
        return row.id

    def ask(self, name: str) -> list[QuarantineEntry]:
        return self.shared.engine.quarantine(name)[::-1]

    def summary(self, rows: Sequence[QuarantineEntry]) -> str:
        return f"{text.count(len(rows), 'entry', 'entries')}, {text.size(sum(entry.bytes for entry in rows))}."

    def details(self, row: QuarantineEntry) -> Lines:
        return [
            wording.strong(row.reason),
            wording.field("Cause", row.cause, 8),
            wording.field("Since", times.in_full(row.time), 8),
            wording.field("Holds", f"{text.count(row.files, 'file')}, {text.size(row.bytes)}", 8),
            *(wording.field("Note", note, 8) for note in row.notes),
            wording.field("Folder", row.path, 8),
            "",
            *self._inspected(row),
        ]

    def _inspected(self, row: QuarantineEntry) -> Lines:
        if self.shared.chosen is None or row.cause in (Cause.BY_THE_AGENT, Cause.HELD_WORK):
            return ["Press 6 to see the work, and decide on it."] if row.cause is Cause.HELD_WORK else []
        if row.bytes > _LARGEST_PREVIEWED:
            return [wording.faint("Press i to check its hashes and databases.")]
        name, engine = self.shared.chosen.agent.name, self.shared.engine
        inspection = self._loader.get((name, row.id), lambda: engine.inspect_quarantine(name, row.id))
        if inspection is None:
            return [wording.faint("Checking its hashes and databases.")]
        if isinstance(inspection, LastgoodError):
            return failure_lines(inspection)
        paths = sorted(inspection.hashes)
        heading = wording.plain("Files", "bold $text-primary")
        lines: list[str | Content] = [*inspection.lines(), "", heading, *paths[:_MOST_FILES]]
        if len(paths) > _MOST_FILES:
            lines.append(wording.faint(f"and {len(paths) - _MOST_FILES:,} more"))
        return lines

    def own_actions(self) -> list[Action]:
        reading, row = self.shared.chosen, self.rows.current
        if reading is None:
            return []
        name, engine = reading.agent.name, self.shared.engine
        entry, none = (row.id, "") if row else ("", "There is no entry here.")

        def inspecting(key: str, label: str, help: str, lines: Callable[[Progress], Iterable[str]]) -> Action:
            return Action(key, label, help, lambda: self._tell(help, lines), why_not=none)

        def asking(
            key: str, label: str, question: Callable[[], Ask], then: Callable[[Operator, str, Progress], Iterable[str]]
        ) -> Action:
            def ask(operator: Operator) -> None:
                self.shared.ask(
                    question(), lambda typed: self._tell(label.capitalize(), lambda tell: then(operator, typed, tell))
                )

            return self.shared.writing(key, label, f"{label.capitalize()} this entry", ask, none)

        return [
            inspecting(
                "i",
                "inspect",
                "Check its hashes and databases",
                lambda _: engine.inspect_quarantine(name, entry).lines(),
            ),
            inspecting(
                "c",
                "compare",
                "Compare it with the live state",
                lambda _: engine.compare_quarantine(name, entry).lines("the entry"),
            ),
            asking(
                "e",
                "export",
                lambda: Ask("Export", ["It is copied here, and damaged databases are salvaged."], "Give a new folder."),
                lambda op, typed, tell: op.export_quarantine(
                    name, entry, Path(typed).expanduser(), progress=tell
                ).lines(),
            ),
            self.shared.writing(
                "r",
                "reinstate",
                "Plan a restore from this entry",
                lambda operator: self.shared.plan(operator, reading, None, Options(entry=entry)),
                none,
            ),
            asking(
                "n",
                "annotate",
                lambda: Ask("Note", [], "Type the note."),
                lambda op, typed, _: op.note_quarantine(name, entry, typed).notes,
            ),
            asking(
                "P",
                "purge",
                lambda: confirm_name("Purge?", [f"{entry} is deleted for good."], name),
                lambda op, typed, _: [f"Deleted {op.purge_quarantine(name, entry, confirm=typed).id}."],
            ),
            self.shared.writing(
                "s", "", "Find half-published files in the live state", lambda op: self._sweep(op, reading)
            ),
        ]

    def _tell(self, title: str, lines: Callable[[Progress], Iterable[str]]) -> None:
        def show(outcome: list[str]) -> None:
            self.shared.show(Notice(title, outcome))
            self.enter()

        self.shared.tasks.start(Task(title, lambda tell: list(lines(tell)), show))

    def _sweep(self, operator: Operator, reading: AgentReading) -> None:
        name = reading.agent.name

        def move(_: Progress) -> list[str]:
            entry = operator.sweep(name)
            return [f"Moved to {entry.path}" if entry else "They are gone already."]

        def offer(paths: list[str]) -> None:
            if paths:
                self.shared.ask(
                    confirm_name("Move these to quarantine?", paths[:200], name), lambda _: self._tell("Sweep", move)
                )
            else:
                self.shared.show(Notice("Sweep", ["The live state holds no half-published file."]))

        self.shared.tasks.start(Task("Looking", lambda _: operator.half_published(name), offer))
