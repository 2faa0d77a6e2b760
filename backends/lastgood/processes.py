"""Running another program, with a deadline."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lastgood.text import printable

NOT_FOUND = 127
_KEPT_BYTES = 8192


class Ended(NamedTuple):
    #: None if it ran out of time.
    status: int | None
    first_line: str
    last_lines: list[str]


def run(
    command: Sequence[str],
    folder: Path,
    seconds: float,
    variables: Mapping[str, str] | None = None,
    user: tuple[int, int] | None = None,
) -> Ended:
    """Root may give a `user` and group to run it as."""
    # A file and not a pipe: an agent that this starts may keep it open long after we have gone.
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command,
                cwd=folder if folder.is_dir() else "/",
                env={**os.environ, **(variables or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                user=user[0] if user else None,
                group=user[1] if user else None,
                extra_groups=[] if user else None,
            )
        except OSError as error:
            return Ended(NOT_FOUND, "", [printable(str(error))])
        status = None
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        size = os.fstat(output.fileno()).st_size
        head, tail = (os.pread(output.fileno(), _KEPT_BYTES, at).strip() for at in (0, max(0, size - _KEPT_BYTES)))
    return Ended(status, printable(head.partition(b"\n")[0].strip()), [*map(printable, tail.splitlines())])
