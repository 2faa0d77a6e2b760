"""How far back a report or the log looks, as a person types it."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from lastgood.base import text
from lastgood.errors import BadSettings

_FORMS = "Give a length of time such as 36h, 30d or 2w, or a date such as 2026-12-01 or 2026-12-01T14:00."


def parse_since(typed: str) -> timedelta:
    """The time from then until now. A date with no time zone is in UTC, as are all the times that lastgood prints."""
    with suppress(BadSettings):
        return text.parse_duration(typed)
    try:
        start = datetime.fromisoformat(typed.strip().removesuffix(" UTC"))
    except ValueError:
        raise BadSettings(f"'{typed}' is neither a length of time nor a date.", _FORMS) from None
    period = text.now() - start.replace(tzinfo=start.tzinfo or UTC)
    if period < timedelta(0):
        raise BadSettings(f"{typed} lies in the future.", _FORMS)
    if start.year < 1970:
        raise BadSettings(f"{typed} lies before 1970.", _FORMS)
    return period
