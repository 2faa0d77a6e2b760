"""What all views have: a summary, a list, and the details of the row under the cursor."""

from collections.abc import Hashable, Sequence
from typing import ClassVar, Generic

from textual import events
from textual.app import ComposeResult
from textual.containers import Container, Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Input, Static

from lastgood.base.text import printable
from lastgood.errors import LastgoodError
from lastgood.ledger.history import Snapshot
from lastgood_console import wording
from lastgood_console.actions import Action
from lastgood_console.dialogs import Notice
from lastgood_console.rows import Column, Row, Rows
from lastgood_console.shared_state import AgentReading, SharedState
from lastgood_console.tasks import Task

Lines = Sequence[str | Content]


class View(Vertical):
    TITLE: ClassVar[str]
    HELP: ClassVar[str]
    #: The view that it is reached from, if it has no tab of its own.
    PARENT: ClassVar[str | None] = None

    def __init__(self, shared: SharedState) -> None:
        super().__init__(id=self.TITLE.lower())
        self.shared = shared

    def enter(self) -> None:
        """The view has come to the front, or the operator asked for fresh data."""

    def leave(self) -> None:
        """Another view is about to take its place."""

    def draw(self) -> None:
        """Show what is known now."""

    def actions(self) -> list[Action]:
        return []


class ListView(View, Generic[Row]):
    def __init__(self, shared: SharedState) -> None:
        super().__init__(shared)
        self.rows = Rows(self.columns(), self.identity)
        self._summary = Static(classes="summary")
        self._details = Static(classes="details")
        self._pane = VerticalScroll(self._details, can_focus=False, classes="pane")
        self._filter = Input(placeholder="Filter. Enter keeps it, Esc drops it.", compact=True, classes="filter")
        self._filter.display = False
        self._drawn_for: AgentReading | None = None

    def columns(self) -> Sequence[Column[Row]]:
        return ()

    def identity(self, row: Row) -> Hashable:
        return id(row)

    def contents(self) -> tuple[Lines, Sequence[Row]]:
        """The summary and the rows. With no rows, the summary says what to do."""
        return (), ()

    def details(self, row: Row) -> Lines:
        return ()

    def value_to_copy(self, row: Row) -> str:
        return str(self.identity(row))

    def first_choice(self) -> Row | None:
        """Where the cursor starts."""
        return None

    def compose(self) -> ComposeResult:
        yield self._summary
        yield Container(self.rows, self._pane, classes="body")
        yield self._filter

    def enter(self) -> None:
        self.screen.set_focus(self.rows)

    def draw(self) -> None:
        summary, rows = self.contents()
        self._summary.update(wording.lines(summary))
        is_new = not self.rows.shown or self._drawn_for is not self.shared.chosen
        self._drawn_for = self.shared.chosen
        self.rows.show(rows, self.first_choice() if is_new else None)
        self._draw_details()

    def actions(self) -> list[Action]:
        nothing = "There is no row here." if self.rows.current is None else ""
        own = self.own_actions()
        inspect = Action("enter", "", "Show this row's details in full", self._inspect, why_not=nothing)
        return [
            *own,
            *[inspect] * all(action.key != inspect.key for action in own),
            Action("slash", "", "Filter the rows", self._open_filter),
            Action("y", "", "Copy this row's value, and show it", self._copy, why_not=nothing),
            Action("escape", "", "Drop the filter, or go back", self._back),
        ]

    def own_actions(self) -> list[Action]:
        return []

    def on_rows_moved(self) -> None:
        self._draw_details()

    def on_input_changed(self, event: Input.Changed) -> None:
        self.rows.filter(event.value)

    def on_input_submitted(self) -> None:
        self._filter.display = bool(self._filter.value)
        self.screen.set_focus(self.rows)

    def on_key(self, event: events.Key) -> None:
        # Enter in the filter must not also open a row.
        if event.key == "enter" and self._filter.has_focus:
            event.stop()
            self.on_input_submitted()

    def follow_details(self) -> None:
        self._pane.scroll_end(animate=False)

    def _draw_details(self) -> None:
        row = self.rows.current
        self._details.update(wording.lines(() if row is None else self.details(row)))

    def _inspect(self) -> None:
        if (row := self.rows.current) is not None:
            self.app.push_screen(Notice(self.TITLE, self.details(row)))

    def _open_filter(self) -> None:
        self._filter.display = True
        self.screen.set_focus(self._filter)

    def _copy(self) -> None:
        if (row := self.rows.current) is not None:
            value = printable(self.value_to_copy(row))
            self.app.copy_to_clipboard(value)
            self.notify(value, title="Copied", markup=False, timeout=15)

    def _back(self) -> None:
        if self._filter.display:
            self.drop_filter()
        else:
            self.go_back()

    def drop_filter(self) -> None:
        self._filter.clear()
        self._filter.display = False
        self.rows.filter("")
        self.screen.set_focus(self.rows)

    def go_back(self) -> None:
        self.shared.open_view("agents" if self.id in ("history", "agents") else "history")


class SnapshotsView(ListView[Snapshot]):
    def identity(self, row: Snapshot) -> Hashable:
        return row.selector


class AskedOfHost(ListView[Row]):
    """Its rows are asked of the agent's host whenever the view comes to the front."""

    EMPTY: ClassVar[str]
    WAITING: ClassVar[str] = "Asking the host"
    NEEDS_HOST: ClassVar[bool] = True

    def __init__(self, shared: SharedState) -> None:
        super().__init__(shared)
        self._answers: dict[str, Sequence[Row]] = {}
        self._failures: dict[str, LastgoodError] = {}

    def ask(self, name: str) -> Sequence[Row]:
        return ()

    def summary(self, rows: Sequence[Row]) -> str:
        return ""

    def enter(self) -> None:
        super().enter()
        if self.shared.chosen is None or (self.NEEDS_HOST and self.shared.chosen.agent.vault_only):
            return
        name = self.shared.chosen.agent.name

        def done(rows: Sequence[Row]) -> None:
            self._answers[name] = rows
            self._failures.pop(name, None)
            self.shared.redraw()

        def failed(error: LastgoodError) -> None:
            self._failures[name] = error
            self.shared.redraw()

        self.shared.tasks.start(Task(self.WAITING, lambda _: self.ask(name), done, failed))

    def contents(self) -> tuple[Lines, Sequence[Row]]:
        if self.shared.chosen is None:
            return [CHOOSE_AN_AGENT], ()
        if self.NEEDS_HOST and self.shared.chosen.agent.vault_only:
            return ["This lies on the agent's host, and this machine only follows the vault. Press 9 for the log."], ()
        name = self.shared.chosen.agent.name
        rows, failure = self._answers.get(name), failure_lines(self._failures.get(name))
        if rows is None:
            return [*failure, "Press R to try again."] if failure else [f"{self.WAITING}."], ()
        return [*failure, wording.strong(self.summary(rows)) if rows else self.EMPTY], rows


CHOOSE_AN_AGENT = "Choose an agent first: press 1."


def failure_lines(error: LastgoodError | None) -> list[Content]:
    if error is None:
        return []
    return [wording.joined(wording.state("error"), f": {error.message} ", wording.faint(error.hint))]
