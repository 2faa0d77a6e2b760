"""One page of the browser: a folder, a file, a table, or a comparison."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic

from lastgood_console.actions import Action
from lastgood_console.rows import Column, Row


@dataclass
class Page(Generic[Row]):
    heading: str
    columns: Sequence[Column[Row]]
    rows: Sequence[Row]
    details: Callable[[Row], Sequence[str]]
    actions: Callable[[Row], list[Action]] = lambda row: []
    #: What to say with no rows.
    empty: str = "There is nothing in it."
    #: Where the cursor was, when a further page was opened.
    left_at: Any = None
