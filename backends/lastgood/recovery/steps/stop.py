"""Closing the agent's channels, schedules and delivery, and stopping it."""

import time

from lastgood.recovery import gates, moving
from lastgood.recovery.model import Restore
from lastgood.recovery.run import Run, shown
from lastgood.recovery.stages import Gate
from lastgood.settings import Agent


def plan(agent: Agent, restore: Restore) -> list[str]:
    stop, origin, lines = agent.commands.stop, restore.origin, []
    if origin:
        lines.append(
            f"The agent moves. This is done at its old place, {origin.root} on {origin.host or 'this machine'}:"
        )
    for switch in () if agent.restart_to_switch else gates.switches(agent):
        lines.append(f"Close {switch.name}: {shown(switch.close, switch.channel)}")
    return [
        *lines,
        f"Stop the agent: {shown(stop)}" if stop else "No stop command is set: stop the agent yourself first.",
        f"Prove that no process on {agent.place} holds {restore.survey.root}.",
        *agent.while_down,
    ]


def run(run: Run) -> None:
    run.restore.stopped_at, run.restore.down_seconds = time.time(), None
    moving.stop_elsewhere(run)
    if run.restore.origin:
        gates.require_stopped(run)
    else:
        gates.shut_down(run)


def way_back(run: Run) -> None:
    restore, start = run.restore, run.agent.commands.start
    if not restore.is_agent_down:
        run.say("The agent was never stopped.")
    elif run.may_reopen and not restore.origin:
        gates.list_channels_again(run)
        # An earlier attempt may have got as far as starting it.
        if start and run.agent.commands.stop:
            gates.stop_if_restarted(run, is_expected=True)
        gates.start_with(run, gates.switches(run.agent))
        run.say("Everything is open again.")
    elif restore.gates and (start or gates.switches(run.agent)):
        if gates.is_stopped(run):
            is_closed = all(position is Gate.CLOSED for position in restore.gates.values())
            how = (
                "Start it on the old host yourself." if restore.origin else "Run this again with --reopen to start it."
            )
            run.say(f"The agent stays stopped{', and everything closed' if is_closed else ''}. {how}")
        else:
            run.say("The agent is running. Run this again with --reopen to make sure that everything is open.")
