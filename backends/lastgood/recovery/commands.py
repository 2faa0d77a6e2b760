"""Running a command from the operator's settings on the agent's host."""

import msgspec

from lastgood import processes
from lastgood.hosts.operations import LONG, Session, command
from lastgood.recovery.places import Places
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


@command("command.run", LONG + 60)
def run_command(session: Session, agent: Agent, line: str, channel: str = "", in_staging: str = "") -> Outcome:
    """Names reach the command as environment variables, never as shell text."""
    places = Places(agent)
    root = places.staged(in_staging) if in_staging else places.root
    variables = {
        "LASTGOOD_AGENT": agent.name,
        "LASTGOOD_ROOT": str(root),
        "LASTGOOD_LIVE_ROOT": str(places.root),
        "LASTGOOD_CHANNEL": channel,
    }
    ended = processes.run(["/bin/sh", "-c", line], root, LONG if in_staging else agent.command_timeout, variables)
    return Outcome(ended.status, "".join(ended.last_lines[-1:])[-_LONGEST_LINE:])
