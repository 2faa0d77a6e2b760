"""A test alarm. It takes the very way that the morning check's alarms take."""

import msgspec

from lastgood.base.findings import Finding, Level
from lastgood.check import notifications
from lastgood.check.checks import Checked
from lastgood.config.settings import Notify
from lastgood.errors import BadSettings, LastgoodError

_TRIAL = Checked(
    agent="test",
    status="warning",
    findings=(Finding(Level.WARNING, "This is a test of lastgood's alarm.", "Nothing is wrong."),),
)


def fire(settings: Notify) -> None:
    """Raises if it does not get out by every way. The textfile is left alone, since a monitor would keep the test."""
    if not (settings.apprise or settings.command or settings.ping):
        raise BadSettings("No alarm is set that can be test-fired.", "Run 'lastgood alarm set --to URL'.")
    failures = notifications.notify(msgspec.structs.replace(settings, on="warning", textfile=None), [_TRIAL])
    if failures:
        raise LastgoodError(
            " ".join(failure.message for failure in failures),
            "Check the address or the command, and try again. The settings were not changed.",
        )
