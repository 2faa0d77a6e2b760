"""Running a command from the operator's settings on the agent's host."""

import os
import sys
from pathlib import Path

import msgspec

from lastgood import durable, processes
from lastgood.hosts.operations import LONG, Session, command
from lastgood.recovery.work_area import WorkArea
from lastgood.settings import Agent

_LONGEST_LINE = 2000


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


def variables_for(agent: Agent, root: Path, channel: str = "") -> dict[str, str]:
    """Names reach a command as environment variables, never as shell text."""
    area = WorkArea(agent)
    return {
        "LASTGOOD_AGENT": agent.name,
        "LASTGOOD_ROOT": str(root),
        "LASTGOOD_LIVE_ROOT": str(area.root),
        "LASTGOOD_CHANNEL": channel,
        "LASTGOOD_PROGRAM": os.path.expanduser(agent.program or ""),
        "LASTGOOD_INSTANCES": "\n".join(agent.instances),
        "LASTGOOD_LOG": str(area.log),
        # To be run with -P, or it would import from the working folder, which holds a snapshot's files.
        "LASTGOOD_PYTHON": sys.executable,
    }


def run_line(agent: Agent, line: str, root: Path, channel: str = "", *, patiently: bool = False) -> processes.Ended:
    seconds = LONG if patiently else agent.command_timeout
    return processes.run(["/bin/sh", "-c", line], root, seconds, variables_for(agent, root, channel))


@command("command.run", LONG + 60)
def run_command(
    session: Session, agent: Agent, line: str, channel: str = "", in_staging: str = "", patiently: bool = False
) -> Outcome:
    area = WorkArea(agent)
    root = area.staged(in_staging) if in_staging else area.root
    ended = run_line(agent, line, root, channel, patiently=patiently or bool(in_staging))
    if in_staging:
        # What it wrote is not checked again once the journal says that it has run.
        durable.sync_file_system(area.staging(in_staging))
    return Outcome(ended.status, "".join(ended.last_lines[-1:])[-_LONGEST_LINE:])
