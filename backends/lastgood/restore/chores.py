"""What a restore must do, but not while the agent is down."""

from collections.abc import Iterator
from contextlib import suppress

from lastgood.admin.keys import key_changes
from lastgood.errors import LastgoodError
from lastgood.format.receipts import Restored
from lastgood.hosts import enrolled_agents
from lastgood.live.restore_scope import ScopeMatcher
from lastgood.restore.host import promotion
from lastgood.restore.model import Chore, Source
from lastgood.restore.step_context import StepContext
from lastgood.validate.high_water_marks import ancestry, past_of


def catch_up(run: StepContext) -> None:
    restore = run.restore
    for chore in restore.chores:
        if chore is Chore.SEAL and restore.quarantine_id:
            run.host.run(promotion.hash_replaced, run.agent, restore.quarantine_id)
        elif chore is Chore.RECORD:
            _enrol_if_reset(run)
            for event in list(_receipts(run)):
                run.put_on_record(event, f"restore {restore.id}")
        restore.chores = restore.chores[1:]
        run.save()


def record_undo(run: StepContext) -> None:
    """The next backup is then compared with the state that is back, and not with the one that was undone."""
    if before := run.restore.snapshot_before:
        run.put_on_record(Restored(snapshot=before, after=_newest_seq(run)), f"undo of restore {run.restore.id}")


def _receipts(run: StepContext) -> Iterator[Restored]:
    restore, after = run.restore, _newest_seq(run)
    with suppress(LastgoodError):
        numbers = {sound.link.seq: digest for digest, sound in run.access.ledger.chain.sound.items()}
        restore.snapshot_before = restore.snapshot_before or next(map(numbers.get, ancestry(run.access.ledger)), None)
    for source in restore.all_sources if restore.snapshot.digest else ():
        parts = _parts_put_back(run, source) if restore.part else None
        if parts or source.digest == restore.snapshot.digest:
            yield Restored(snapshot=source.digest, after=after, migrated=bool(restore.options.migrate), parts=parts)


def _newest_seq(run: StepContext) -> int:
    with suppress(LastgoodError):
        run.access.reread()
        return run.access.ledger.chain.next_seq() - 1
    return run.restore.snapshot.seq


def _parts_put_back(run: StepContext, source: Source) -> tuple[str, ...]:
    """Of the parts that the newest snapshot measures. A loss in any other must not pass for undone."""
    restore, sorter = run.restore, ScopeMatcher(run.agent, run.restore.part)
    with suppress(LastgoodError):
        ids = run.snapshots.fresh_ids()
        for digest in {source.digest, run.snapshots.readable[0].digest or ""} if run.snapshots.readable else ():
            taken = (placed for placed in run.snapshots.entries(digest) if sorter.takes(placed.path, placed.entry))
            ids.learn(placed for placed in taken if restore.source_of(placed.path) == source)
        return tuple(sorted(past_of(run.access.ledger).watched.intersection((*ids.names, *source.parts))))
    return ()


def _enrol_if_reset(run: StepContext) -> None:
    """Or the restored agent would go without backups."""
    agent = run.agent
    try:
        if (
            run.restore.origin
            or run.host.ask(enrolled_agents.surroundings, agent.name, agent.root, []).enrolled_for != agent.owner
        ):
            with run.access_at_destination() as access:
                key_changes.enrol(access, run.host)
            run.say("The host was enrolled anew.")
    except LastgoodError as error:
        run.warn(
            f"The host cannot take backups yet. {error.message}", f"{error.hint} Then: lastgood enrol {agent.name}"
        )
