"""The pages that show a snapshot's files and tables, its differences, and a file's versions."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from lastgood.base import text
from lastgood.base.progress import Progress
from lastgood.live.restore_scope import RestoreScope
from lastgood.operator import Operator
from lastgood.restore.model import Options
from lastgood_console.actions import Action
from lastgood_console.dialogs import Notice, confirm_name
from lastgood_console.pages import Page
from lastgood_console.rows import Column
from lastgood_console.shared_state import AgentReading, SharedState
from lastgood_console.tasks import Task
from lastgood_console.tones import Tone

if TYPE_CHECKING:
    from lastgood.browse.changes import Change
    from lastgood.browse.file_search import FileMatch, Version
    from lastgood.browse.sides import File

R = TypeVar("R")
_CHANGE_TONES = {"+": Tone.GOOD, "-": Tone.BAD, "~": Tone.CAUTION}


def _called(snapshot: str) -> str:
    return (
        "the live state"
        if snapshot == "live"
        else f"snapshot {snapshot.partition('-')[0] if snapshot[0].isdigit() else snapshot}"
    )


def _about(file: "File") -> list[str]:
    rows = (
        f"{text.count(sum(file.tables.values()), 'row')} in {text.count(len(file.tables), 'table')}"
        if file.tables
        else ""
    )
    return [
        *filter(
            None, (file.path, f"A {file.kind}, last changed {file.modified}", rows, file.target and f"→ {file.target}")
        )
    ]


@dataclass(frozen=True)
class Looking:
    shared: SharedState
    operator: Operator
    reading: AgentReading
    snapshot: str

    def at(self, snapshot: str) -> "Looking":
        return replace(self, snapshot=snapshot)

    def files(self) -> None:
        def by_folder(tell: Progress) -> "dict[str, list[File]]":
            folders = defaultdict(list)
            for file in self.operator.files(self._name, self.snapshot, progress=tell):
                folders[file.path.rpartition("/")[0]].append(file)
            return folders

        self._read("Listing the files", by_folder, lambda folders: self._folder(folders, ""))

    def changes(self, other: str) -> None:
        def actions(change: "Change") -> list[Action]:
            lines = Action(
                "enter", "lines or rows", "Show what differs in it", lambda: self._file_changes(other, change.path)
            )
            back = self._bringing_back(change.path) if change.change != "added" else []
            return [lines, *back, self._versions_of(change.path)]

        def show(changes: "list[Change]") -> None:
            columns: list[Column[Change]] = [
                Column("change", 7, lambda row: row.change),
                Column("path", 0, lambda row: row.path),
                Column("how", 34, lambda row: row.detail),
            ]
            heading = f"From {_called(self.snapshot)} to {_called(other)}: {text.count(len(changes), 'file')}"
            self.shared.browse(
                Page(heading, columns, changes, lambda row: [row.path, row.detail], actions, "No file differs.")
            )

        self._read("Comparing", lambda tell: self.operator.diff(self._name, self.snapshot, other, progress=tell), show)

    def versions(self, pattern: str) -> None:
        def actions(version: "Version") -> list[Action]:
            then, path = self.at(version.snapshot), version.file.path
            live = Action("l", "vs live", "Compare it with the live file", lambda: then._file_changes("live", path))
            return [then._opening(version.file), live, *then._bringing_back(path)]

        def show(found: "FileMatch") -> None:
            columns: list[Column[Version]] = [
                Column("path", 0, lambda row: row.file.path),
                Column("snapshots", 12, lambda row: text.ranges(row.seqs)),
                Column("size", 8, lambda row: text.size(row.file.bytes), flush_right=True),
                Column("modified", 16, lambda row: row.file.modified.removesuffix(" UTC")),
            ]
            skipped = f". Snapshot {text.ranges(found.skipped)} could not be searched" * bool(found.skipped)
            heading = f"{text.count(len(found.versions), 'version')} of {pattern}, newest first{skipped}"
            empty = "No snapshot has such a file."
            self.shared.browse(Page(heading, columns, found.versions, lambda row: _about(row.file), actions, empty))

        self._read("Searching", lambda tell: self.operator.find(self._name, pattern, progress=tell), show)

    @property
    def _name(self) -> str:
        return self.reading.agent.name

    def _read(self, label: str, work: Callable[[Progress], R], show: Callable[[R], object]) -> None:
        """The answer is dropped if the operator has turned to another agent meanwhile."""
        self.shared.tasks.start(Task(label, work, lambda found: self.shared.chosen is self.reading and show(found)))

    def _folder(self, folders: "dict[str, list[File]]", path: str) -> None:
        def actions(file: "File") -> list[Action]:
            if file.kind == "folder":
                return [Action("enter", "open", "Open this folder", lambda: self._folder(folders, file.path))]
            return [self._opening(file), self._versions_of(file.path), *self._bringing_back(file.path)]

        columns: list[Column[File]] = [
            Column("name", 0, lambda row: row.path.rpartition("/")[2] + "/" * (row.kind == "folder")),
            Column("kind", 8, lambda row: row.kind),
            Column("size", 8, lambda row: text.size(row.bytes) * (row.kind != "folder"), flush_right=True),
            Column("modified", 16, lambda row: row.modified.removesuffix(" UTC")),
        ]
        self.shared.browse(
            Page(f"{_called(self.snapshot).capitalize()}: /{path}", columns, folders[path], _about, actions)
        )

    def _opening(self, file: "File") -> Action:
        run = (lambda: self._tables(file)) if file.tables else (lambda: self._content(file.path, None))
        return Action("enter", "open", "Show what it holds", run, why_not="It is a link." * (file.kind == "link"))

    def _versions_of(self, path: str) -> Action:
        literal = "/" + "".join(f"\\{sign}" if sign in "\\*?[] " else "?" if sign == ":" else sign for sign in path)
        return Action("v", "versions", "List this file's versions", lambda: self.versions(literal))

    def _tables(self, file: "File") -> None:
        def actions(table: tuple[str, int]) -> list[Action]:
            return [Action("enter", "rows", "Show its rows", lambda: self._content(file.path, table[0]))]

        columns: list[Column[tuple[str, int]]] = [
            Column("rows", 11, lambda row: f"{row[1]:,}", flush_right=True),
            Column("table", 0, lambda row: row[0]),
        ]
        heading, tables = f"{_called(self.snapshot).capitalize()}: {file.path}", list((file.tables or {}).items())
        self.shared.browse(Page(heading, columns, tables, lambda row: [row[0]], actions))

    def _content(self, path: str, table: str | None) -> None:
        heading = f"{_called(self.snapshot).capitalize()}: {path}" + (f", table {table}" if table else "")
        self._lines(
            heading, lambda tell: self.operator.lines(self._name, self.snapshot, path, table, progress=tell), {}
        )

    def _file_changes(self, other: str, path: str) -> None:
        self._lines(
            f"{path}, from {_called(self.snapshot)} (-) to {_called(other)} (+)",
            lambda tell: self.operator.diff_file(self._name, self.snapshot, other, path, progress=tell),
            _CHANGE_TONES,
        )

    def _lines(self, heading: str, read: Callable[[Progress], list[str]], tones: dict[str, Tone]) -> None:
        columns: list[Column[tuple[int, str]]] = [
            Column("", 0, lambda row: row[1], tone=lambda line: tones.get(line[:1], Tone.PLAIN))
        ]
        self._read(
            "Reading",
            lambda tell: list(enumerate(read(tell))),
            lambda lines: self.shared.browse(Page(heading, columns, lines, lambda row: [row[1]])),
        )

    def _bringing_back(self, path: str) -> list[Action]:
        def put_back(typed: str) -> None:
            def work(tell: Progress) -> str:
                return self.operator.bring_back(self._name, self.snapshot, path, confirm=typed, progress=tell)

            done = Task("Bringing it back", work, lambda words: self.shared.show(Notice("Done", [words])), writes=True)
            self.shared.tasks.start(done)

        body = [
            f"{path} comes back from {_called(self.snapshot)}.",
            "Any live file of that name goes to quarantine. The agent runs on.",
        ]
        in_steps = Options(part=RestoreScope(paths=(path,)))
        return [
            self.shared.writing(
                "b",
                "bring back",
                "Put just this file back",
                lambda _: self.shared.ask(confirm_name("Bring it back?", body, self._name), put_back),
            ),
            self.shared.writing(
                "r",
                "restore in steps",
                "Plan a controlled restore of just this file, as a database needs",
                lambda operator: self.shared.plan(operator, self.reading, self.snapshot, in_steps),
            ),
        ]
