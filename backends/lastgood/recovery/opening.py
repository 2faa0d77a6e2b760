"""The steps after `promote`. Everything stays closed until it is shown to be safe."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lastgood import text
from lastgood.access import Access
from lastgood.errors import LastgoodError, Refused
from lastgood.holding import ledger
from lastgood.holding.items import Fate, failures, tally
from lastgood.keys import hosted, managing
from lastgood.ledger.receipts import Restored
from lastgood.progress import Tick
from lastgood.proof.past import Past
from lastgood.recovery import gates, live, moving, reconciling, staging
from lastgood.recovery.layers import Sorter
from lastgood.recovery.run import Run
from lastgood.recovery.stages import Gate, Step, StepStatus
from lastgood.state.measures import PartIds

_WATCH_INTERVAL_SECONDS = 1.0


def reconcile(run: Run) -> None:
    gates.stop_if_restarted(run)
    gates.survey_again(run)
    moving.settle(run)
    _enrol_if_reset(run)
    restore = run.restore
    if restore.snapshot.digest:
        event = Restored(
            snapshot=restore.snapshot.digest,
            after=_newest_seq(run),
            migrated=bool(restore.options.migrate),
            parts=_parts_put_back(run) if restore.part else None,
        )
        run.put_on_record(event, f"restore {restore.id}")
    reconciling.reconcile(run)


def _newest_seq(run: Run) -> int:
    with suppress(LastgoodError):
        run.access.reread()
        return run.access.ledger.chain.next_seq() - 1
    return run.restore.snapshot.seq


def _parts_put_back(run: Run) -> tuple[str, ...]:
    """Of the parts that the newest snapshot measures. A loss in any other must not pass for undone."""
    access, sorter = run.access, Sorter(run.agent, run.restore.part)
    with suppress(LastgoodError):
        ids = PartIds(access.ledger.keys.block_key(access.keyring().identities))
        past = Past(access.ledger)
        for reader in (
            access.open_digest(run.restore.snapshot.digest),
            access.open_snapshot(access.history().pick("latest")),
        ):
            ids.learn(placed for placed in reader.entries() if sorter.takes(placed.path, placed.entry))
        return tuple(sorted(past.watched.intersection(ids.names)))
    return ()


def _enrol_if_reset(run: Run) -> None:
    """Or the restored agent would go without backups."""
    agent = run.agent
    try:
        if (
            run.restore.origin
            or run.host.ask(hosted.surroundings, agent.name, agent.root, []).enrolled_for != agent.owner
        ):
            with Access(run.access.home, agent, run.access.keyring) as access:
                managing.enrol(access, run.host)
            run.say("The host was enrolled anew. Put its backup on a schedule again.")
    except LastgoodError as error:
        run.warn(
            f"The host cannot take backups yet. {error.message}", f"{error.hint} Then: lastgood enrol {agent.name}"
        )


def canary(run: Run) -> None:
    commands = run.agent.commands
    reconciling.require_invariants(run)
    moving.stop_elsewhere(run, only_check=True)
    if not commands.start:
        run.say("Nothing was started. Start the agent yourself when you are ready.")
        return
    gates.stop_if_restarted(run)
    gates.survey_again(run)
    if stuck := gates.close_all(run):
        raise Refused(
            f"Could not close {text.some(stuck)}, so the agent was not started.",
            "These commands must work while the agent is stopped. Mend them, then run this step again.",
        )
    if commands.reindex and not run.command(commands.reindex, patiently=True).ok:
        run.warn("The command 'reindex' failed, so searches may miss things.", "Run it yourself later.")
    with _closing_on_failure(run):
        gates.start_with(run, gates.switches(run.agent)[: bool(run.agent.channels)])
        _await_message(run)
        _watch(run)


def _await_message(run: Run) -> None:
    seconds = run.restore.options.await_message
    if not seconds:
        return
    before, give_up = run.host.ask(live.conversation_size, run.agent), time.monotonic() + seconds
    run.say(f"Send the agent a message{f' on {run.agent.channels[0]}' if run.agent.channels else ''} now.")
    while run.host.ask(live.conversation_size, run.agent) <= before:
        if (left := give_up - time.monotonic()) <= 0:
            raise LastgoodError(
                "No message reached the agent's records in time.", "Read its log, then run this step again."
            )
        run.progress(Tick(f"Waiting {left:.0f} s more for your message"))
        time.sleep(_WATCH_INTERVAL_SECONDS / 2)
    run.say("A message arrived, and the agent recorded it.")


def _watch(run: Run) -> None:
    end = time.monotonic() + run.agent.canary_watch
    while (left := end - time.monotonic()) > 0:
        run.progress(Tick(f"Watching the agent for another {left:.0f} s"))
        time.sleep(min(left, _WATCH_INTERVAL_SECONDS))
        _require_healthy(run)
    is_seen = run.agent.commands.probe or run.restore.process
    run.say(
        f"It stayed healthy for {run.agent.canary_watch:g} seconds."
        if is_seen
        else "Set a probe command, to have it watched."
    )


def _require_healthy(run: Run) -> None:
    probe, started = run.agent.commands.probe, run.restore.process
    if started and not run.host.ask(live.is_running, started):
        now = run.host.ask(live.main_process, run.agent)
        what = f"was restarted behind our back, as process {now[0]}" if now else "has ended"
        raise LastgoodError(
            f"The agent, process {started[0]}, {what}.", "Read its log, then run the step 'canary' again."
        )
    if probe and not (outcome := run.quietly(probe)).ok:
        raise LastgoodError(
            f"The agent failed: its probe {outcome}.", "Read its log, then run the step 'canary' again."
        )


def reopen(run: Run) -> None:
    reconciling.require_invariants(run)
    with _closing_on_failure(run):
        if run.agent.commands.start:
            _require_healthy(run)
    reconciling.require_confirmation(run)
    closed = [switch for switch in gates.switches(run.agent) if run.restore.gates.get(switch.name) is not Gate.OPEN]
    with _closing_on_failure(run):
        if run.agent.restart_to_switch:
            _reopen_by_restarts(run, closed)
        else:
            gates.open_each(run, closed)
            _release(run)
    run.say("Everything is open." if closed else "Nothing else was closed.")
    run.host.run(staging.clear, run.agent)


def _reopen_by_restarts(run: Run, closed: list[gates.Switch]) -> None:
    """Schedules and released work wait until every channel has been seen to work."""
    if channels := [switch for switch in closed if switch.channel]:
        gates.stop_agent(run)
        gates.start_with(run, channels)
    gates.stop_agent(run)
    _release(run)
    gates.start_with(run, [switch for switch in closed if not switch.channel])


def _release(run: Run) -> None:
    if not run.agent.queues:
        return
    tried = run.host.run(ledger.release, run.agent)
    released = [item for item in tried if item.fate is Fate.RELEASED]
    run.record.evidence += failures(tried)
    waiting = [item for item in run.host.ask(ledger.list_items, run.agent, None) if item.fate is Fate.HELD]
    run.say(
        *[f"Released {text.count(len(released), 'item')}."] * bool(released),
        *[f"Still held: {tally(waiting)}. 'lastgood held list {run.agent.name}' shows them."] * bool(waiting),
    )


@contextmanager
def _closing_on_failure(run: Run) -> Iterator[None]:
    try:
        yield
    except (LastgoodError, KeyboardInterrupt):
        if run.record.step is Step.REOPEN:
            run.restore.record(Step.CANARY).status = StepStatus.PENDING
        # If this fails too, the gates show as unknown. The first error is the one to report.
        with suppress(LastgoodError):
            run.say("Closing everything again.")
            gates.shut_down(run)
            if run.agent.restart_to_switch:
                gates.close_all(run)
        raise
