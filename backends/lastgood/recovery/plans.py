"""What each step will do, in words, before it does it."""

from lastgood import text
from lastgood.ledger.snapshot import State
from lastgood.recovery import gates
from lastgood.recovery.losses import Losses
from lastgood.recovery.model import Restore
from lastgood.recovery.run import shown
from lastgood.recovery.stages import Step
from lastgood.settings import Agent

_NAMES_SHOWN = 20


def plan_of(step: Step, agent: Agent, restore: Restore) -> list[str]:
    return {
        Step.STOP: _stop,
        Step.RESTORE: _restore,
        Step.VALIDATE: _validate,
        Step.REBUILD: _rebuild,
        Step.PROMOTE: _promote,
        Step.RECONCILE: _reconcile,
        Step.CANARY: _canary,
        Step.REOPEN: _reopen,
    }[step](agent, restore)


def describe_losses(losses: Losses) -> list[str]:
    lines = [
        f"{words}: {text.some(paths, _NAMES_SHOWN)}."
        for words, paths in (
            ("Newer than the snapshot, so only in quarantine afterwards", losses.only_live),
            ("Goes back to its older version", losses.changed),
            ("Comes back", losses.brought_back),
        )
        if paths
    ]
    for database in losses.databases:
        if database.problem:
            lines.append(f"The live {database.path} cannot be compared: {database.problem}.")
        if not database.same_schema:
            lines.append(f"The live {database.path} has another schema. The installed agent must accept the older one.")
        lines += [
            f"{database.path}, table {table}: {live:,} rows now, {staged:,} in the snapshot."
            for table, (live, staged) in database.rows.items()
        ]
    return lines or ["No file and no row count differs between the live state and the snapshot."]


def _stop(agent: Agent, restore: Restore) -> list[str]:
    stop = agent.commands.stop
    return [
        *(f"Close {switch.name}: {shown(switch.close)}" for switch in gates.switches(agent)),
        f"Stop the agent: {shown(stop)}" if stop else "No stop command is set: stop the agent yourself first.",
        f"Prove that no process on {agent.place} holds {restore.survey.root}.",
    ]


def _restore(agent: Agent, restore: Restore) -> list[str]:
    target = restore.snapshot
    doubt = [f"Take care: snapshot {target.seq} is {target.state}."] * (target.state in (State.SUSPECT, State.DAMAGED))
    return [
        *doubt,
        f"Write snapshot {target.seq} of {text.stamp(target.time)} ({text.count(target.files, 'file')}, "
        f"{text.size(target.bytes)}) to a staging folder beside the root, verifying every block.",
        "The live state is not touched.",
    ]


def _validate(agent: Agent, restore: Restore) -> list[str]:
    return [
        "Read every staged file back, check each database's records, and parse JSON and TOML files.",
        *(f"Require {path}." for path in agent.required),
        *(f"Set aside the rows of {queue.table} in {queue.database} where {queue.where}." for queue in agent.queues),
        "Show what the live state has that the snapshot lacks.",
    ]


def _rebuild(agent: Agent, restore: Restore) -> list[str]:
    command = agent.commands.rebuild
    return [
        "Check each FTS5 index against its records, and rebuild those that differ.",
        *([f"In the staging folder: {shown(command)}"] if command else []),
    ]


def _promote(agent: Agent, restore: Restore) -> list[str]:
    survey = restore.survey
    lines = [
        f"Move {survey.root} whole to {survey.quarantine}, and put the staged state in its place."
        if survey.root_exists
        else f"{survey.root} is missing. Put the staged state there."
    ]
    if survey.carried:
        lines.append(f"Carry over what backups leave out: {text.some(survey.carried, _NAMES_SHOWN)}.")
    if survey.missing_credentials:
        lines.append(
            f"Missing, and in no backup: the credentials {text.some(survey.missing_credentials, _NAMES_SHOWN)}."
        )
    return lines + (describe_losses(restore.losses) if restore.losses else [])


def _reconcile(agent: Agent, restore: Restore) -> list[str]:
    return [
        "Compare the host, user, root and credentials with those at the time of the snapshot.",
        *(f"Check that {invariant.name}: {shown(invariant.command)}" for invariant in agent.invariants),
        "Enrol the host again, if a reset has taken its signing key.",
        f"Write {agent.briefing}.md and .json for the agent.",
    ]


def _canary(agent: Agent, restore: Restore) -> list[str]:
    start = agent.commands.start
    if not start:
        return ["No start command is set, so nothing is started."]
    return [
        f"Start the agent{' with everything closed' if gates.switches(agent) else ''}: {shown(start)}",
        f"Open the channel {agent.channels[0]}, and no other."
        if agent.channels
        else "No channels are set, so none can be held back.",
        f"Watch it for {agent.canary_watch:g} seconds. On a failure, close everything and stop it again.",
    ]


def _reopen(agent: Agent, restore: Restore) -> list[str]:
    still_closed = gates.switches(agent)[bool(agent.channels and agent.commands.start) :]
    lines = [f"Open {switch.name}: {shown(switch.open)}" for switch in still_closed] or ["Nothing else was closed."]
    return lines + ["Work that was set aside stays set aside."] * bool(agent.queues)
