"""Asking a program for one short value."""

from collections.abc import Sequence
from pathlib import Path

from lastgood import processes

ABSENT = "absent"
#: For a look that failed or ran out of time.
UNKNOWN = "unknown"
_LONGEST = 200


def said_by(command: Sequence[str], folder: Path, seconds: float) -> str:
    status, line, _ = processes.run(command, folder, seconds)
    return line if status == 0 and line else ABSENT if status == processes.NOT_FOUND else UNKNOWN


def shortened(value: str) -> str:
    return value if len(value) <= _LONGEST else value[: _LONGEST - 1] + "…"


def git_state(repository: Path, seconds: float) -> str:
    """The repository may come from a snapshot. These two commands run no hook, and may fetch nothing."""
    if not (repository / ".git").exists():
        return ABSENT
    git, offline = ("git", "-c", "protocol.allow=never", "-c", "core.fsmonitor=false"), {"GIT_ALLOW_PROTOCOL": "none"}
    head = processes.run([*git, "rev-parse", "--short=12", "HEAD"], repository, seconds, offline)
    unpushed = processes.run([*git, "rev-list", "--count", "HEAD", "--not", "--remotes"], repository, seconds, offline)
    return f"{head.first_line}, {unpushed.first_line} unpushed" if head.status == unpushed.status == 0 else UNKNOWN
