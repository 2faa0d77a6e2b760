"""What each step will do, in words, before it does it."""

from lastgood import text
from lastgood.holding.items import name_of
from lastgood.ledger.snapshot import State
from lastgood.recovery import gates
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


def _only_a_part(restore: Restore) -> list[str]:
    return [f"Only {restore.part} goes back. The rest stays as it is."] * bool(restore.part)


def _stop(agent: Agent, restore: Restore) -> list[str]:
    stop, origin = agent.commands.stop, restore.origin
    closing = [] if agent.restart_to_switch else gates.switches(agent)
    return [
        *(
            f"No snapshot is good as a whole, and {restore.source} is the best. {flaw}"
            for flaw in restore.snapshot.flaws
        ),
        *_only_a_part(restore),
        *(
            [f"The agent moves. This is done at its old place, {origin.root} on {origin.host or 'this machine'}:"]
            if origin
            else []
        ),
        *(f"Close {switch.name}: {shown(switch.close, switch.channel)}" for switch in closing),
        f"Stop the agent: {shown(stop)}" if stop else "No stop command is set: stop the agent yourself first.",
        f"Prove that no process on {agent.place} holds {restore.survey.root}.",
    ]


def _restore(agent: Agent, restore: Restore) -> list[str]:
    target = restore.snapshot
    doubt = [f"Take care: snapshot {target.seq} is {target.state}."] * (target.state in (State.SUSPECT, State.DAMAGED))
    if restore.options.upgrade:
        return ["Take a snapshot of the stopped agent, drill it, hold it, and write it to a staging folder."]
    return [
        *doubt,
        *_only_a_part(restore),
        *restore.remarks,
        f"Write {restore.source} of {text.stamp(target.time)} ({text.count(target.files, 'file')}, "
        f"{text.size(target.bytes)}) to a staging folder beside the root, verifying every block.",
        "The live state is not touched.",
    ]


def _validate(agent: Agent, restore: Restore) -> list[str]:
    return [
        "Read every staged file back, check each database's records, and parse JSON and TOML files.",
        *(f"Require {path}." for path in agent.required),
        *(
            [f"Migrate it, and refuse any loss that was not named: {shown(line)}"]
            if (line := restore.options.migrate)
            else []
        ),
        *([f"Ask the installed agent: {shown(agent.commands.validate)}"] if agent.commands.validate else []),
        "Clear pids, locks and leases.",
        *[f"Set aside pending work: {text.some([*map(name_of, agent.queues)], _NAMES_SHOWN)}."]
        * bool(agent.queues and not restore.options.upgrade),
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
        *_only_a_part(restore),
        f"Move {survey.root} whole to {survey.quarantine}, and put the staged state in its place."
        if survey.root_exists
        else f"{survey.root} is missing. Put the staged state there.",
        *map(str, restore.places),
    ]
    if survey.carried:
        lines.append(f"Carry over what backups leave out: {text.some(survey.carried, _NAMES_SHOWN)}.")
    if survey.missing_credentials:
        lines.append(
            f"Missing, and in no backup: the credentials {text.some(survey.missing_credentials, _NAMES_SHOWN)}."
        )
    return (
        lines
        + [f"Keep the newer files that match {text.some(restore.options.keep)}."] * bool(restore.options.keep)
        + restore.loss_lines()
    )


def _reconcile(agent: Agent, restore: Restore) -> list[str]:
    return [
        "Check the agent's observations, and what it took for granted, against the world.",
        *[f"Probe: {text.some([probe.key for probe in agent.probes], _NAMES_SHOWN)}."] * bool(agent.probes),
        "Enrol the host again, if a reset has taken its signing key.",
        f"Write {agent.briefing}.md and .json for the agent.",
    ]


def _canary(agent: Agent, restore: Restore) -> list[str]:
    start = agent.commands.start
    if not start:
        return ["No start command is set, so nothing is started."]
    return [
        *(f"Check the invariant: {invariant.name}." for invariant in agent.invariants),
        *([f"Rebuild its memory's index: {shown(agent.commands.reindex)}"] if agent.commands.reindex else []),
        f"Start the agent{' with everything closed' if gates.switches(agent) else ''}: {shown(start)}",
        f"Open the channel {agent.channels[0]}, and no other."
        if agent.channels
        else "No channels are set, so none can be held back.",
        *["Wait for a message from you."] * bool(restore.options.await_message),
        f"Watch it for {agent.canary_watch:g} seconds. On a failure, close everything and stop it again.",
    ]


def _reopen(agent: Agent, restore: Restore) -> list[str]:
    still_closed = gates.switches(agent)[bool(agent.channels and agent.commands.start) :]
    lines = [f"Open {switch.name}: {shown(switch.open, switch.channel)}" for switch in still_closed] or [
        "Nothing else was closed."
    ]
    lines += ["The agent reads its switches when it starts, so this restarts it."] * agent.restart_to_switch
    unconfirmed = restore.audit and restore.audit.to_confirm and not restore.audit.confirmed_by
    lines[:0] = ["Wait until the agent has confirmed what changed, and compare that with the probes."] * bool(
        unconfirmed
    )
    return lines + ["Put back the held work that you have released, and no other."] * bool(agent.queues)
