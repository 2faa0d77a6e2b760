"""Running a program to see what it says, with a deadline."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lastgood.text import printable

ABSENT = "absent"
#: For a look that failed or ran out of time.
UNKNOWN = "unknown"
_LONGEST = 200


def first_line(
    command: Sequence[str], folder: Path, seconds: float, *, environment: dict[str, str] | None = None
) -> tuple[int | None, str]:
    """The exit status, or None if it ran out of time, and the first line that it printed."""
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command,
                cwd=folder if folder.is_dir() else "/",
                env=os.environ | (environment or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError:
            return 127, ""
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            return None, ""
        return status, printable(os.pread(output.fileno(), 8192, 0).strip().partition(b"\n")[0].strip())


def said_by(command: Sequence[str], folder: Path, seconds: float) -> str:
    status, line = first_line(command, folder, seconds)
    return line if status == 0 and line else ABSENT if status == 127 else UNKNOWN


def shortened(value: str) -> str:
    return value if len(value) <= _LONGEST else value[: _LONGEST - 1] + "…"


def git_state(repository: Path, seconds: float) -> str:
    """The repository may come from a snapshot. These two commands run no hook, and may fetch nothing."""
    if not (repository / ".git").exists():
        return ABSENT
    git, offline = ("git", "-c", "protocol.allow=never", "-c", "core.fsmonitor=false"), {"GIT_ALLOW_PROTOCOL": "none"}
    head = first_line([*git, "rev-parse", "--short=12", "HEAD"], repository, seconds, environment=offline)
    unpushed = first_line(
        [*git, "rev-list", "--count", "HEAD", "--not", "--remotes"], repository, seconds, environment=offline
    )
    return f"{head[1]}, {unpushed[1]} unpushed" if head[0] == unpushed[0] == 0 else UNKNOWN
