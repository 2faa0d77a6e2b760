"""The last weeks of a history, one cell for each day."""

from collections.abc import Callable
from datetime import date, timedelta

from textual.content import Content

from lastgood.base import text
from lastgood.ledger.history import History, Snapshot, State
from lastgood_console import wording

#: Worst first. Each has a sign of its own, so no colour is needed.
_SIGNS = {
    State.DAMAGED: ("X", "bold $text-error"),
    State.SUSPECT: ("!", "bold $text-warning"),
    State.PROVEN: ("■", "$text-success"),
    State.UNPROVEN: ("□", ""),
    State.EXPIRED: ("-", "dim"),
}
_GAP = ("·", "$text-error")
_BARS = "▁▂▃▄▅▆▇"
_LABEL, _NOTES, _MOST_DAYS = 8, 40, 91


def calendar(history: History, width: int) -> list[Content]:
    today, by_day = text.now().date(), dict[date, list[Snapshot]]()
    room = max(7, min(_MOST_DAYS, width - 2 - _LABEL - _NOTES))
    for snapshot in history.newest_first[: 50 * room]:
        if snapshot.time:
            by_day.setdefault(snapshot.time.date(), []).append(snapshot)
    if not by_day:
        return []
    count = min(room, max(1, (today - min(by_day)).days + 1))
    days = [by_day.get(today - timedelta(days=ago), []) for ago in reversed(range(count))]
    gap = " " * (2 * count <= room)

    def line(label: str, cells: list[Content], note: str | Content) -> Content:
        return wording.field(label, wording.joined(wording.joined(*cells, between=gap), "  ", note), _LABEL)

    def trend(label: str, measure: Callable[[Snapshot], int], shown: Callable[[int], str]) -> Content:
        values = [measure(day[0]) if day else None for day in days]
        known = [value for value in values if value is not None] or [0]
        top = max(1, *known)
        cells = [" " if value is None else _BARS[(len(_BARS) - 1) * value // top] for value in values]
        note = wording.faint(f"{shown(known[0])} → {shown(known[-1])}, at most {shown(max(known))}")
        return line(label, [wording.plain(cell, "$text-primary") for cell in cells], note)

    signs = [next((_SIGNS[state] for state in _SIGNS if any(one.state is state for one in day)), _GAP) for day in days]
    legend = wording.faint("■ proven by a drill   □ unproven   ! suspect   X damaged   · no backup")
    return [
        line(
            f"{count} days" if count > 1 else "today",
            [wording.plain(*sign) for sign in signs],
            wording.faint("← today" * (count > 1)),
        ),
        trend("size", lambda one: one.totals.bytes, text.size),
        trend("rows", lambda one: one.totals.rows, "{:,}".format),
        wording.field("", legend, _LABEL),
    ]
