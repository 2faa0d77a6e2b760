"""The failures that lastgood expects. Each says what failed, and what to do next."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Self


class ExitStatus(IntEnum):
    """The exit statuses of the command line."""

    GOOD = 0
    ATTENTION = 1
    FAILED = 2
    OUT_OF_TIME = 75


class LastgoodError(Exception):
    """An expected failure. `message` says what failed and where, and `hint` says what to do next."""

    exit_status = ExitStatus.FAILED
    #: The agent's host could not be reached or used. A vault that fails leaves this False, unless it lies on that host.
    is_host_failure = False

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message} {self.hint}"

    def retold(self, message: str) -> Self:
        """The same failure, in more words."""
        retold = type(self).__new__(type(self), message, self.hint)
        vars(retold).update(vars(self), message=message)
        return retold


class BadSettings(LastgoodError):
    """A settings file or an argument cannot be used as it stands."""


class Refused(LastgoodError):
    """The request is understood, but carrying it out would not be safe or allowed."""


class Blocked(LastgoodError):
    """A check stands in the way of a restore. An operator may override it, on the record."""


class WrongKey(LastgoodError):
    """A key or passphrase is missing, or does not fit."""


class Damaged(LastgoodError):
    """Stored data fails verification."""


class Unreachable(LastgoodError):
    """A host or vault does not answer. This says nothing about the data that it holds."""


class NotFound(LastgoodError):
    """The vault answered, and does not hold the object."""


class AlreadyExists(LastgoodError):
    """The vault already holds an object of that name."""


class OutOfTime(LastgoodError):
    """The time budget is used up. What was done is kept."""

    exit_status = ExitStatus.OUT_OF_TIME


class NewerFormat(LastgoodError):
    """The data was written by a later release."""


def require_format(what: str, found: int, known: int) -> None:
    """Raise NewerFormat if `what` has a format that this release cannot read."""
    if found > known:
        raise NewerFormat(
            f"{what} has format {found}, and this lastgood reads formats up to {known}.",
            "Upgrade lastgood. Nothing was changed.",
        )


def own_fault(error: BaseException) -> LastgoodError:
    """Wrap an exception that nobody expected, which is a bug in lastgood."""
    return LastgoodError(f"lastgood met a fault of its own: {type(error).__name__}: {error}.", "Please report it.")


_HINTS = {
    errno.ENOSPC: "Free some space on that disk, then run the command again.",
    errno.EDQUOT: "Free some space or raise the quota, then run the command again.",
    errno.EFBIG: "Raise the limit on file size (ulimit -f), then run the command again.",
    errno.EACCES: "Give this user access to it, or run lastgood as the user who owns it.",
    errno.EPERM: "Give this user access to it, or run lastgood as the user who owns it.",
    errno.EROFS: "Mount that file system for writing, or choose another place.",
    errno.ENOENT: "Check the path.",
    errno.ENOTDIR: "Check the path: a part of it is a file, not a folder.",
    errno.EIO: "Check that disk (see dmesg) before you try again.",
}


def explain(action: str, error: OSError) -> LastgoodError:
    """Turn an OSError into a message and a hint. `action` completes the words "Could not"."""
    path = os.fsdecode(error.filename) if isinstance(error.filename, str | bytes) else ""
    where = f" ({path})" if path and path not in action else ""
    return LastgoodError(
        f"Could not {action}: {error.strerror or error}{where}.",
        _HINTS.get(error.errno or 0, "Mend the cause, then run the command again."),
    )


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Within the block, an OSError is raised as `explain` words it."""
    try:
        yield
    except OSError as error:
        raise explain(action, error) from error
