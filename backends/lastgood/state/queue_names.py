"""Telling a queue by its name and columns. A backup expects such a table to drain, and a restore holds its work."""

import re
from collections.abc import Collection

QUEUE_NAME = re.compile(
    r"(?i)(.*[-_])?(outbox|queue)([-_](items|entries|messages|jobs|tasks))?|(pending|outgoing|queued)[-_].*"
)
STATUS_COLUMNS = ("status", "state")
DONE_COLUMNS = tuple(
    f"{before}{word}{after}"
    for word in ("sent", "delivered", "done", "processed", "completed")
    for before, after in (("", ""), ("is_", ""), ("", "_at"))
)
#: A table of such a name may be a person's own list, unless it has a column that only a worker needs.
_WORK = re.compile(r"(?i)(.*[-_])?(jobs|tasks|deliveries|reminders|notifications)|(scheduled|outbound)[-_].*")
_WORKERS_COLUMN = re.compile(r"(?i)attempts?|retries|retry.*|payload|(run|send|fire|locked|claimed|next_attempt)_.*")
_RECURRING_COLUMN = re.compile(r"(?i)cron.*|every|interval.*|schedule|repeat.*|rrule")


def is_obvious_queue(table: str, columns: Collection[str]) -> bool:
    """Whether each row is work that is done once. A table of recurring jobs is no queue."""
    has_progress = any(column.lower() in (*STATUS_COLUMNS, *DONE_COLUMNS) for column in columns)
    is_work = _WORK.fullmatch(table) and has_progress and any(map(_WORKERS_COLUMN.fullmatch, columns))
    is_queue = QUEUE_NAME.fullmatch(table) and (has_progress or not table.lower().startswith("outgoing"))
    return bool(is_queue or is_work) and not any(map(_RECURRING_COLUMN.fullmatch, columns))
