"""Running one of the agent's own commands by hand, outside a restore: stop, start, probe and the switches."""

from dataclasses import dataclass

from lastgood.config.settings import Agent
from lastgood.errors import BadSettings, LastgoodError, Refused
from lastgood.session import agents
from lastgood.session.access import Access


@dataclass(frozen=True)
class ManualCommand:
    #: Its name under [commands] in the settings.
    setting: str
    purpose: str
    takes_channel: bool = False
    #: It changes nothing, so it may run during a restore.
    only_asks: bool = False

    def line_for(self, agent: Agent) -> str | None:
        line: str | None = getattr(agent.commands, self.setting)
        return line


COMMANDS = (
    ManualCommand("stop", "Stop the agent"),
    ManualCommand("start", "Start the agent"),
    ManualCommand("probe", "Probe the agent", only_asks=True),
    ManualCommand("list_channels", "List the agent's channels", only_asks=True),
    ManualCommand("probe_channel", "Probe a channel", takes_channel=True, only_asks=True),
    ManualCommand("close_channel", "Close a channel", takes_channel=True),
    ManualCommand("open_channel", "Open a channel", takes_channel=True),
    ManualCommand("hold_schedules", "Close the agent's own schedules"),
    ManualCommand("release_schedules", "Open the agent's own schedules"),
    ManualCommand("hold_delivery", "Close the agent's delivery"),
    ManualCommand("release_delivery", "Open the agent's delivery"),
)


def run(access: Access, command: ManualCommand, channel: str, *, is_restoring: bool) -> list[str]:
    """Returns what to tell the operator. A command that fails is raised."""
    from lastgood.live import agent_commands

    agent = access.agent
    agents.require_settings(access.home, agent.name)
    line = command.line_for(agent)
    if line is None:
        raise BadSettings(f"'{agent.name}' has no command '{command.setting}'.", "Add it to the agent's settings.")
    if is_restoring and not command.only_asks:
        raise Refused(
            f"A restore of '{agent.name}' is under way, and decides what is open.", "Finish or abort that first."
        )
    with access.host.connect() as host:
        outcome = host.run(agent_commands.run_command, agent, line, channel)
    if not outcome.ok:
        raise LastgoodError(f"The command '{command.setting}' {outcome}.", f"It ran on {agent.place} as: {line}")
    lines = [f"Ran on {agent.place}: {line}", f"It {outcome}".removesuffix(".") + "."]
    if agent.restart_to_switch and not command.only_asks and command.setting not in ("stop", "start"):
        lines.append("The agent reads this switch only when it starts. Stop it and start it again.")
    return lines
