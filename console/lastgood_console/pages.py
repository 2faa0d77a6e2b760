"""One page of the browser: a folder, a file, a table, or a comparison."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from rich.console import ConsoleRenderable
from textual.content import Content

from lastgood_console.actions import Action
from lastgood_console.rows import Column, Row

#: Reads what the preview shows. It runs off the screen's thread.
Reader = Callable[[], Content | ConsoleRenderable]


@dataclass
class Page(Generic[Row]):
    heading: str
    columns: Sequence[Column[Row]]
    rows: Sequence[Row]
    #: The first line names the row.
    details: Callable[[Row], Sequence[str]]
    actions: Callable[[Row], list[Action]] = lambda row: []
    #: For a row that has content to show in place of its details.
    reader: Callable[[Row], Reader | None] = lambda row: None
    #: What to say with no rows.
    empty: str = "There is nothing in it."
    #: Its rows are the lines of a text, which need the whole width.
    is_text: bool = False
    #: Where the cursor was, when a further page was opened.
    left_at: Any = None
