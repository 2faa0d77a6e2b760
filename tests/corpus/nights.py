"""Protecting a subject with the default settings, and what a night's backup and drill say about it."""

from dataclasses import dataclass

from lastgood.base.findings import Level
from lastgood.errors import LastgoodError


@dataclass(frozen=True)
class Night:
    is_last_good: bool
    #: Each finding above a note, or else why the snapshot is not good.
    messages: tuple[str, ...]


def protect(site, subject):
    site.root = subject.root
    site.run("init", site.name, "--root", site.root, "--vault", site.vault, "--kit", site.kit)


def run_night(site, calendar, *, drill=True):
    """A backup that is refused leaves no snapshot to become last-good. Only a good snapshot is drilled."""
    try:
        with site.in_process() as back_up:
            backup = back_up(dated=calendar.now)
    except LastgoodError as error:
        return Night(False, (f"The backup failed: {error}",))
    findings = list(backup.findings)
    # Reading the history of a year takes as long as the backup, so it is read only when it can say something new.
    if backup.state == "unproven" and not drill:
        return Night(True, _said(findings))
    if backup.state == "unproven":
        findings += site.drill(dated=calendar.now).findings
    history = site.history()
    is_last_good = history.last_good is not None and history.last_good.seq == backup.seq
    return Night(is_last_good, _said(findings) or tuple(history.pick(str(backup.seq)).reasons))


def _said(findings):
    return tuple(dict.fromkeys(finding.message for finding in findings if finding.level is not Level.NOTE))
