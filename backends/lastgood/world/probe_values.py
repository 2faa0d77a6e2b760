"""The short values that probes and backups take from programs."""

from collections.abc import Sequence
from pathlib import Path

from lastgood.base import processes
from lastgood.state.kinds import git

ABSENT = "absent"
#: For a look that failed or ran out of time.
UNKNOWN = "unknown"
_LONGEST = 200


def first_line_of(command: Sequence[str], folder: Path, seconds: float) -> str:
    """The first line that a command prints: `ABSENT` if the program is missing, and `UNKNOWN` if it fails."""
    status, line, _ = processes.run(command, folder, seconds)
    if status == 0 and line:
        return line
    return ABSENT if status == processes.NOT_FOUND else UNKNOWN


def shortened(value: str) -> str:
    return value if len(value) <= _LONGEST else value[: _LONGEST - 1] + "…"


def git_state(repository: Path, seconds: float) -> str:
    if not (repository / ".git").exists():
        return ABSENT
    head = processes.run([*git.GIT, "rev-parse", "--short=12", "HEAD"], repository, seconds, git.OFFLINE)
    unpushed = processes.run(
        [*git.GIT, "rev-list", "--count", "HEAD", "--not", "--remotes"], repository, seconds, git.OFFLINE
    )
    return f"{head.first_line}, {unpushed.first_line} unpushed" if head.status == unpushed.status == 0 else UNKNOWN
