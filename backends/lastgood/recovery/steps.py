"""The eight steps of a restore. Each can be run again, from the start, after a failure or a kill."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from lastgood import text
from lastgood.errors import Damaged, LastgoodError, Refused
from lastgood.findings import Level
from lastgood.keys import hosted, managing
from lastgood.ledger.receipts import Restored
from lastgood.progress import Tick
from lastgood.proof.examining import Contents
from lastgood.proof.indexes import IndexState
from lastgood.recovery import briefing, gates, live, plans, promotion, staging, validation
from lastgood.recovery.run import Run, SnapshotRejected
from lastgood.recovery.stages import Gate, Step, StepStatus
from lastgood.snapshots.extracting import set_id_findings

_WATCH_INTERVAL_SECONDS = 1.0
_CHOOSE_AGAIN = (
    "The live state is untouched, and the agent stays stopped. Restore another snapshot, such as 'last-good'."
)


def stop(run: Run) -> None:
    # A broken agent may well fail to close anything. Once it is stopped, that no longer matters.
    if stuck := gates.close_all(run):
        run.say(f"Could not close {text.some(stuck)}. The agent will not be started until that works.")
    gates.stop_agent(run)


def restore(run: Run) -> None:
    seq = run.restore.snapshot.seq
    try:
        reader = run.access.open_digest(run.restore.snapshot.digest)
        entries = reader.entries()
        contents = Contents(seq=seq, entries=entries, notes=reader.root.notes, block_key=reader.keys.block_key)
        folder = run.host.run(staging.begin, run.agent, run.restore.id, contents)
        for pieces in reader.pieces(entries, run.progress):
            run.host.run(staging.write, run.restore.id, pieces)
    except Damaged as error:
        run.host.run(staging.clear, run.agent)
        raise SnapshotRejected(error.message, _CHOOSE_AGAIN) from error
    run.progress(Tick("Flushing to disk"))
    run.record.evidence += set_id_findings(run.host.run(staging.finish, run.agent, run.restore.id))
    target = run.restore.snapshot
    run.say(f"Wrote {text.count(target.files, 'file')} ({text.size(target.bytes)}) to {folder}.")
    run.say("Every pack matched the signed manifest, and every block its id.")


def validate(run: Run) -> None:
    checked = run.host.run(validation.check, run.agent, run.restore.id)
    if checked.altered:
        run.restore.record(Step.RESTORE).status = StepStatus.PENDING
        raise LastgoodError(
            f"Staged files changed after they were written: {text.some(checked.altered)}.",
            "Check the host's disk. Continuing stages the snapshot again.",
        )
    failures = [
        *checked.corrupt,
        *(f"{name} is required, and missing" for name in checked.unmet),
        *checked.unparsed_required,
    ]
    if failures:
        reason = f"Snapshot {run.restore.snapshot.seq} failed validation: {text.some(failures)}."
        entry = run.host.run(validation.reject, run.agent, run.restore.id, reason)
        raise SnapshotRejected(reason, f"Its files are in {entry.path}. {_CHOOSE_AGAIN}")
    if checked.hashed:
        run.say(f"Read back {text.count(checked.hashed, 'file')}: each matches the snapshot.")
    for path, (tables, rows) in checked.databases.items():
        run.say(f"{path}: {text.count(rows, 'row')} in {text.count(tables, 'table')}, all sound.")
    if checked.parsed:
        run.say(f"Parsed {text.count(checked.parsed, 'JSON or configuration file')}.")
    if flaws := [*checked.unparsed_strict, *checked.broken_references]:
        run.warn(f"As in the snapshot, {text.some(flaws)}.", "If the agent cannot live with that, choose an older one.")
    if checked.unparsed_other:
        run.say(f"As in the snapshot, {text.some(checked.unparsed_other)}.")
    run.restore.held = run.host.run(validation.hold_work, run.agent, run.restore.id)
    for held in run.restore.held:
        run.say(f"Set aside {text.count(held.items, 'pending item')} from {held.queue}.")
    run.restore.losses = run.host.run(validation.compare, run.agent, run.restore.id)
    _survey_again(run)
    for line in plans.describe_losses(run.restore.losses):
        run.say(line)


def rebuild(run: Run) -> None:
    reports = run.host.run(validation.rebuild, run.agent, run.restore.id)
    for path, mending in reports.items():
        for index in mending.indexes:
            run.say(f"{path}: {index}.", Level.WARNING if index.state is IndexState.BROKEN else Level.NOTE)
        if mending.problem:
            run.warn(
                f"{path} has sound records, yet fails its full check: {mending.problem}.",
                "VACUUM it before it is used.",
            )
    if not any(mending.indexes for mending in reports.values()):
        run.say("The snapshot has no FTS5 index.")
    if (line := run.agent.commands.rebuild) and not run.command(line, in_staging=True).ok:
        raise LastgoodError("The rebuild command failed.", "Mend it, then run this step again.")


def promote(run: Run) -> None:
    promoted = run.host.run(promotion.promote, run.agent, run.restore.id)
    run.say(f"Snapshot {run.restore.snapshot.seq} is in place at {run.restore.survey.root}.")
    if entry := promoted.quarantined:
        run.restore.quarantine_path = entry.path
        run.say(f"The replaced state ({text.count(entry.files, 'file')}, {text.size(entry.bytes)}) is in {entry.path}.")
    if promoted.carried:
        run.say(f"Carried over: {text.some(promoted.carried, 20)}.")
    if promoted.not_carried:
        run.warn(
            f"Not carried over, as the snapshot has something else there: {text.some(promoted.not_carried, 20)}.",
            "Copy what you need from quarantine.",
        )
    # The snapshot was taken with everything open, and an agent that keeps its switches in its state has them back.
    gates.close_all(run)


def reconcile(run: Run) -> None:
    _survey_again(run)
    survey, then = run.restore.survey, run.restore.snapshot.environment
    changes = {
        name: (then[name], value) for name, value in survey.environment.items() if then.get(name, value) != value
    }
    run.say(f"The agent has missed {text.span(text.now() - run.restore.snapshot.time)}.")
    for name, (was, now_is) in changes.items():
        run.say(f"The {name} was {text.printable(was)}, and is {now_is}.")
    if not changes:
        run.say("Host, user and root are as they were.")
    if survey.missing_credentials:
        run.warn(
            f"These credentials are missing: {text.some(survey.missing_credentials, 20)}.",
            "Backups leave them out. Put them back before the agent needs them.",
        )
    _enrol_if_reset(run)
    _put_on_record(run)
    holds = {invariant.name: run.command(invariant.command).ok for invariant in run.agent.invariants}
    written = run.host.run(promotion.write_briefing, run.agent, briefing.compose(run.restore, changes, holds))
    run.say(f"Wrote the briefing: {written[0]}.")
    if broken := [name for name in holds if not holds[name]]:
        raise Refused(f"These invariants do not hold: {text.some(broken)}.", "Mend that, then run this step again.")


def canary(run: Run) -> None:
    commands = run.agent.commands
    if not commands.start:
        run.say("Nothing was started. Start the agent yourself when you are ready.")
        return
    # An earlier attempt or a supervisor may have started it, and not the way we are about to.
    if run.restore.gates.get(gates.AGENT) is not Gate.CLOSED or run.host.ask(live.holders, run.agent).found:
        gates.stop_agent(run)
    if stuck := gates.close_all(run):
        raise Refused(
            f"Could not close {text.some(stuck)}, so the agent was not started.",
            "These commands must work while the agent is stopped. Mend them, then run this step again.",
        )
    with _closing_on_failure(run, stop_too=True):
        gates.start_agent(run, commands.start)
        if run.agent.channels:
            gates.open_one(run, gates.switches(run.agent)[0])
        _watch(run)


def reopen(run: Run) -> None:
    closed = [switch for switch in gates.switches(run.agent) if run.restore.gates.get(switch.name) is not Gate.OPEN]
    with _closing_on_failure(run, stop_too=False):
        for switch in closed:
            gates.open_one(run, switch)
    run.say("Everything is open." if closed else "Nothing else was closed.")
    for held in run.restore.held:
        if held.items:
            run.say(f"Not released: {text.count(held.items, 'item')} from {held.queue}, kept in {held.file}.")
    run.host.run(staging.clear, run.agent)


STEPS: dict[Step, Callable[[Run], None]] = {
    Step.STOP: stop,
    Step.RESTORE: restore,
    Step.VALIDATE: validate,
    Step.REBUILD: rebuild,
    Step.PROMOTE: promote,
    Step.RECONCILE: reconcile,
    Step.CANARY: canary,
    Step.REOPEN: reopen,
}


def _survey_again(run: Run) -> None:
    run.restore.survey = run.host.ask(live.survey, run.agent, run.restore.snapshot.notes)


def _enrol_if_reset(run: Run) -> None:
    """Or the restored agent would go without backups."""
    agent = run.agent
    try:
        if run.host.ask(hosted.surroundings, agent.name, agent.root, []).enrolled_for != agent.owner:
            managing.enrol(run.access, run.host)
            run.say("The host had no signing key, and was enrolled anew. Put its backup on a schedule again.")
    except LastgoodError as error:
        run.warn(
            f"The host cannot take backups yet. {error.message}", f"{error.hint} Then: lastgood enrol {agent.name}"
        )


def _put_on_record(run: Run) -> None:
    try:
        chain = run.access.ledger.chain
        run.access.record(
            Restored(snapshot=run.restore.snapshot.digest, after=chain.next_seq() - 1), f"restore {run.restore.id}"
        )
    except LastgoodError as error:
        run.warn(f"The restore is not on record in the vault. {error.message}", "The next backup may come out suspect.")


def _watch(run: Run) -> None:
    probe = run.agent.commands.probe
    if not probe:
        run.say("No probe command is set, so the agent was not watched.")
        return
    end = time.monotonic() + run.agent.canary_watch
    while (left := end - time.monotonic()) > 0:
        run.progress(Tick(f"Watching the agent for another {left:.0f} s"))
        time.sleep(min(left, _WATCH_INTERVAL_SECONDS))
        if not (outcome := run.quietly(probe)).ok:
            raise LastgoodError(
                f"The agent failed while it was watched: its probe {outcome}.",
                "Read its log, then run this step again.",
            )
    run.say(f"It stayed healthy for {run.agent.canary_watch:g} seconds.")


@contextmanager
def _closing_on_failure(run: Run, *, stop_too: bool) -> Iterator[None]:
    try:
        yield
    except (LastgoodError, KeyboardInterrupt):
        # If this fails too, the gates show as unknown. The first error is the one to report.
        with suppress(LastgoodError):
            run.say("Closing everything again.")
            gates.close_all(run)
            if stop_too:
                gates.stop_agent(run)
        raise
