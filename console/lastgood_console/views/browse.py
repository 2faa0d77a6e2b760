"""A stack of pages. Enter goes deeper, and Esc comes back."""

from collections.abc import Sequence
from typing import Any

from lastgood_console import wording
from lastgood_console.actions import Action
from lastgood_console.pages import Page
from lastgood_console.shared_state import SharedState
from lastgood_console.views.base import Lines, ListView, View


class BrowseView(ListView[Any]):
    TITLE = "Browse"
    PARENT = "history"
    HELP = "What a snapshot holds, or how it differs from another state. Enter goes deeper, and Esc comes back."

    def __init__(self, shared: SharedState) -> None:
        super().__init__(shared)
        self._pages: list[Page[Any]] = []

    def open(self, page: Page[Any], coming_from: View) -> None:
        if coming_from is not self:
            self._pages.clear()
        elif self._pages:
            self._pages[-1].left_at = self.rows.current
        self._pages.append(page)
        self._turn_page()

    def go_back(self) -> None:
        del self._pages[-1:]
        self._turn_page() if self._pages else super().go_back()

    def _turn_page(self) -> None:
        page = self._pages[-1]
        self.drop_filter()
        self.rows.set_columns(page.columns)
        self.rows.show(page.rows, page.left_at or next(iter(page.rows), None))
        self.shared.open_view("browse")

    def value_to_copy(self, row: Any) -> str:
        return self._pages[-1].details(row)[0]

    def contents(self) -> tuple[Lines, Sequence[Any]]:
        if not self._pages:
            return ["Press 2, choose a snapshot, and press f."], ()
        page = self._pages[-1]
        return [wording.strong(page.heading), *[f"{page.empty} Esc goes back."] * (not page.rows)], page.rows

    def details(self, row: Any) -> Lines:
        return self._pages[-1].details(row) if self._pages else ()

    def own_actions(self) -> list[Action]:
        row = self.rows.current
        own = self._pages[-1].actions(row) if self._pages and row is not None else []
        return [*own, Action("backspace", "back", "Go back one page", self.go_back)]
