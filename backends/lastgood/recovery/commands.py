"""Running a command from the operator's settings on the agent's host."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress

import msgspec

from lastgood.hosts.operations import LONG, Session, command
from lastgood.recovery.places import Places
from lastgood.settings import Agent
from lastgood.text import printable

_KEPT_OUTPUT_BYTES = 2000


class Outcome(msgspec.Struct, frozen=True):
    #: None if it ran out of time.
    status: int | None
    last_line: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    def __str__(self) -> str:
        ending = "did not end in time" if self.status is None else f"exited {self.status}"
        return f"{ending}: {self.last_line}" if self.last_line else ending


@command("command.run", LONG + 60)
def run_command(session: Session, agent: Agent, line: str, channel: str = "", in_staging: str = "") -> Outcome:
    """Names reach the command as environment variables, never as shell text."""
    places = Places(agent)
    root = places.staged(in_staging) if in_staging else places.root
    environment = os.environ | {
        "LASTGOOD_AGENT": agent.name,
        "LASTGOOD_ROOT": str(root),
        "LASTGOOD_LIVE_ROOT": str(places.root),
        "LASTGOOD_CHANNEL": channel,
    }
    # A file and not a pipe: an agent that this starts may keep it open long after we have gone.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            ["/bin/sh", "-c", line],
            cwd=root if root.is_dir() else "/",
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        status = None
        try:
            status = process.wait(LONG if in_staging else agent.command_timeout)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        size = os.fstat(output.fileno()).st_size
        tail = os.pread(output.fileno(), _KEPT_OUTPUT_BYTES, max(0, size - _KEPT_OUTPUT_BYTES))
    return Outcome(status, printable(tail.strip().rpartition(b"\n")[2]))
