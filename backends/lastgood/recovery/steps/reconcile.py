"""Comparing what the agent believes with the world, and briefing it."""

from lastgood import settings_file, text
from lastgood.recovery import gates, live, moving, reconciling
from lastgood.recovery.model import Chore, Restore
from lastgood.recovery.run import Run
from lastgood.recovery.stages import RestoreStatus
from lastgood.settings import Agent


def plan(agent: Agent, restore: Restore) -> list[str]:
    lines = ["Check the agent's observations, and what it took for granted, against the world."]
    if agent.probes:
        lines.append(f"Probe: {text.some([probe.key for probe in agent.probes], 20)}.")
    return [*lines, f"Write {agent.briefing}.md and .json for the agent."]


def run(run: Run) -> None:
    restore = run.restore
    gates.stop_if_restarted(run)
    restore.note_survey(
        missing_credentials=run.host.ask(live.missing_credentials, run.agent, restore.snapshot.notes, restore.places)
    )
    moving.settle(run)
    restore.put_off(Chore.RECORD)
    reconciling.reconcile(run)


def way_back(run: Run) -> None:
    restore = run.restore
    if restore.status is RestoreStatus.UNDOING and restore.origin and restore.is_settled:
        place = {"host": restore.origin.host, "root": restore.origin.root}
        settings_file.put_agent(run.access.home.settings_file, restore.agent, place)
        run.warn("The settings name the old place again.", f"Run 'lastgood enrol {restore.agent}'.")
