"""Times for the screen, as people say them. All are in UTC, like those that the command line prints."""

from datetime import UTC, datetime

from lastgood.base import text

#: The most that `when` needs.
WIDTH = 17


def when(moment: datetime | None) -> str:
    """Such as "today 04:12", "Sun 27 Dec 21:12" or "27 Dec 2025 21:12"."""
    if moment is None:
        return ""
    moment, now = moment.astimezone(UTC), text.now()
    day = {0: "today", 1: "yesterday"}.get((now.date() - moment.date()).days)
    if day is None:
        is_recent = 0 < (now - moment).days < 180
        day = f"{moment:%a} {moment.day} {moment:%b}" if is_recent else f"{moment.day} {moment:%b %Y}"
    return f"{day} {moment:%H:%M}"


def in_full(moment: datetime) -> str:
    return f"{text.age(moment)}, {text.stamp(moment)}"
