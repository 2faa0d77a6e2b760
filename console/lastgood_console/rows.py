"""A table that draws only the rows on screen, so its cost does not grow with their number."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar, Generic, TypeVar

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from lastgood.base.text import printable
from lastgood_console.tones import Tone, tone_of

Row = TypeVar("Row")
_SLICE = 300


@dataclass(frozen=True)
class Column(Generic[Row]):
    heading: str
    #: 0 takes what is left.
    width: int
    cell: Callable[[Row], str]
    flush_right: bool = False
    tone: Callable[[str], Tone] = tone_of


class Rows(ScrollView, Generic[Row], can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"rows--heading", "rows--cursor", *(f"rows--{tone}" for tone in Tone)}
    BINDINGS: ClassVar[list[BindingType]] = [
        # With priority, the cursor has moved before the next key acts on its row.
        Binding(keys, action, priority=True)
        for keys, action in (
            ("down,j", "move(1)"),
            ("up,k", "move(-1)"),
            ("pagedown", "page(1)"),
            ("pageup", "page(-1)"),
            ("home,g", "end(-1)"),
            ("end,G", "end(1)"),
        )
    ]

    class Moved(Message):
        """The cursor is on another row, or the rows have changed."""

    def __init__(self, columns: Sequence[Column[Row]], identity: Callable[[Row], Hashable]) -> None:
        super().__init__()
        self.shown: Sequence[Row] = ()
        self._all: Sequence[Row] = ()
        self._columns = columns
        self._identity = identity
        self._filter = ""
        self._cursor = 0
        self._searching: asyncio.Task[None] | None = None

    @property
    def current(self) -> Row | None:
        return self.shown[self._cursor] if self.shown else None

    def show(self, rows: Sequence[Row], select: Row | None = None) -> None:
        """The cursor stays on its row, unless `select` names another."""
        if rows is self._all and select is None:
            self.refresh()
            return
        self._all = rows
        self._apply_filter(select)

    def filter(self, words: str) -> None:
        if words.casefold() != self._filter:
            self._filter = words.casefold()
            self._apply_filter(None)

    def set_columns(self, columns: Sequence[Column[Row]]) -> None:
        self._columns = columns

    def _apply_filter(self, select: Row | None) -> None:
        rows, words, columns = self._all, self._filter, self._columns
        if not words:
            self._set_shown(rows, select)
            return

        async def search() -> None:
            """A slice at a time, so that keys are answered meanwhile."""
            found: list[Row] = []
            for start in range(0, len(rows), _SLICE):
                part = rows[start : start + _SLICE]
                found += [row for row in part if any(words in column.cell(row).casefold() for column in columns)]
                await asyncio.sleep(0)
                if words != self._filter or rows is not self._all:
                    return
            self._set_shown(found, select)

        self._searching = asyncio.create_task(search())

    def _set_shown(self, rows: Sequence[Row], select: Row | None) -> None:
        wanted = self.current if select is None else select
        self.shown, self.virtual_size = rows, Size(0, len(rows) + 1)
        identity = None if wanted is None else self._identity(wanted)
        # Rows seldom move far, so the search starts near the cursor.
        near = range(max(0, self._cursor - _SLICE), min(len(rows), self._cursor + _SLICE)) if wanted is not None else ()
        order = chain(near, range(len(rows)) if select is not None or len(rows) < 10 * _SLICE else ())
        self._go_to(next((index for index in order if self._identity(rows[index]) == identity), 0))

    def action_move(self, rows: int) -> None:
        self._go_to(self._cursor + rows)

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self.size.height - 2))

    def action_end(self, direction: int) -> None:
        self.action_move(direction * len(self.shown))

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and offset.y:
            self._go_to(self.scroll_offset.y + offset.y - 1)

    def on_resize(self) -> None:
        self.call_after_refresh(self._reveal_cursor)

    def render_line(self, y: int) -> Strip:
        index = self.scroll_offset.y + y - 1
        base = self.rich_style
        if y == 0:
            base += self.get_component_rich_style("rows--heading")
            cells = [column.heading.upper() for column in self._columns]
        elif index < len(self.shown):
            cells = [printable(column.cell(self.shown[index])) for column in self._columns]
        else:
            return Strip.blank(self.size.width, base)
        on_cursor = y > 0 and index == self._cursor
        if on_cursor:
            base += self.get_component_rich_style("rows--cursor")
        # The mark shows the cursor where there is no colour.
        segments = [Segment(">" if on_cursor else " ", base)]
        spare = self.scrollable_content_region.width - 1 - sum(column.width + 2 for column in self._columns) + 2
        for column, cell in zip(self._columns, cells, strict=True):
            tone = self.get_component_rich_style(f"rows--{column.tone(cell) if y else Tone.PLAIN}", partial=True)
            fitted = _fitted(cell, column.width or max(1, spare), column.flush_right)
            segments.append(Segment(f"{fitted}  ", base + tone))
        return Strip(segments).adjust_cell_length(self.size.width, base)

    def _go_to(self, index: int) -> None:
        self._cursor = max(0, min(index, len(self.shown) - 1))
        self._reveal_cursor()
        self.refresh()
        self.post_message(self.Moved())

    def _reveal_cursor(self) -> None:
        if (visible := self.size.height - 1) > 0:
            top = min(self._cursor, max(self.scroll_offset.y, self._cursor - visible + 1))
            self.scroll_to(y=top, animate=False, immediate=True)


def _fitted(cell: str, width: int, flush_right: bool) -> str:
    if cell_len(cell) > width:
        return set_cell_size(cell, width - 1) + "…"
    padding = " " * (width - cell_len(cell))
    return padding + cell if flush_right else cell + padding
