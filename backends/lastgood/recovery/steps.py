"""The steps up to `promote`. Each can be run again, from the start, after a failure or a kill."""

import shlex

from lastgood import text
from lastgood.errors import Blocked, Damaged, LastgoodError
from lastgood.holding import judging
from lastgood.holding.items import tally
from lastgood.ledger.snapshot import State
from lastgood.patterns import Matcher
from lastgood.progress import Tick
from lastgood.proof.drilling import contents_of
from lastgood.proof.indexes import IndexState
from lastgood.recovery import gates, moving, promotion, staging, upgrading, validation
from lastgood.recovery.destinations import Action
from lastgood.recovery.layers import Sorter
from lastgood.recovery.quarantine import Cause
from lastgood.recovery.run import MigrationRejected, Run, SnapshotRejected
from lastgood.recovery.stages import Step, StepStatus

_UNTOUCHED = "The live state is untouched, and the agent stays stopped."
_CHOOSE_AGAIN = f"{_UNTOUCHED} Restore another snapshot, or run 'lastgood abort NAME --reopen'."


def stop(run: Run) -> None:
    # Whoever confirms on the command line has seen no plan, and can still abort here.
    run.say(*map(str, run.restore.places))
    for flaw in run.restore.snapshot.flaws:
        run.warn(f"No snapshot is good as a whole, and {run.restore.source} is the best. {flaw}")
    moving.stop_elsewhere(run)
    if run.restore.origin:
        gates.require_stopped(run)
        return
    gates.shut_down(run)


def restore(run: Run) -> None:
    gates.require_stopped(run)
    options = run.restore.options
    if options.entry:
        files, credentials = run.host.run(validation.stage_entry, run.agent, run.restore.id, options.entry)
        run.say(f"Copied {text.count(files, 'file')} from {run.restore.source} to a staging folder.")
        if credentials:
            hint = "They may have been revoked since. Copy those that you still want from quarantine."
            run.warn(f"Only the entry has the credentials {text.some(credentials)}, and they stay there.", hint)
        return
    if options.upgrade:
        upgrading.take_final_snapshot(run)
    stage_snapshot(run)


def stage_snapshot(run: Run) -> None:
    target = run.restore.snapshot
    if target.state in (State.SUSPECT, State.DAMAGED):
        run.warn(f"Snapshot {target.seq} is {target.state}.", "A suspect state stays so until it is accepted.")
    try:
        reader = run.access.open_digest(target.digest)
        entries = Sorter(run.agent, run.restore.part).select(reader.entries())
        contents = contents_of(reader, entries)
        host = run.host
        folder = host.run(staging.begin, run.agent, run.restore.id, contents)
        for pieces in reader.pieces(entries, run.progress):
            host.run(staging.write, run.restore.id, pieces)
    except Damaged as error:
        run.host.run(staging.clear, run.agent)
        raise SnapshotRejected(error.message, _CHOOSE_AGAIN) from error
    run.progress(Tick("Flushing to disk"))
    run.record.evidence += host.run(staging.finish, run.agent, run.restore.id)
    size = sum(entry.content.size for entry in contents.files.values())
    run.say(
        f"Wrote {text.count(len(contents.files), 'file')} ({text.size(size)}) to {folder}.",
        "Every pack matched the signed manifest, and every block its id.",
    )


def validate(run: Run) -> None:
    gates.require_stopped(run)
    _check_records(run)
    migrate(run)
    restore, agent = run.restore, run.agent
    restore.losses = run.host.ask(validation.compare, agent, restore.id, restore.places)
    _require_known_schemas(run)
    with run.overridable("preparation"):
        prepared = run.host.run(
            validation.prepare, agent, restore.id, restore.snapshot.environment.get("root", restore.survey.root)
        )
        run.say(*prepared.done)
        if prepared.doubts:
            raise Blocked(" ".join(prepared.doubts), "Look at the staged state, or choose another snapshot.")
    _check_with_the_agent(run)
    if not restore.options.upgrade:
        _hold_work(run)
    gates.survey_again(run)
    run.say(*restore.loss_lines())


def _check_records(run: Run) -> None:
    checked = run.host.run(validation.check, run.agent, run.restore.id, run.restore.part)
    if checked.altered:
        run.restore.record(Step.RESTORE).status = StepStatus.PENDING
        raise LastgoodError(
            f"Staged files changed after they were written: {text.some(checked.altered)}.",
            "Continuing stages the snapshot again. If this comes back, check the host's disk.",
        )
    failures = [
        *checked.corrupt.values(),
        *(f"{name} is required, and missing" for name in checked.unmet),
        *checked.unparsed_required,
    ]
    if failures and not run.is_overridden("validation"):
        reason = f"{run.restore.source.capitalize()} failed validation: {text.some(failures)}."
        taken = run.host.ask(validation.from_live, run.agent, run.restore.id)
        if own := [path for path in taken if path in checked.corrupt]:
            reason = (
                f"The live state, whose rest this partial restore keeps, is damaged: {text.some(failures)}. "
                f"Restore that too: {' '.join(f'--path {shlex.quote(path)}' for path in own)}"
            )
        entry = run.host.run(validation.reject, run.agent, run.restore.id, Cause.FAILED_VALIDATION, reason)
        hint = f"Its files are in {entry.path}. {_CHOOSE_AGAIN} If it is all you have, add: --despite-damage REASON"
        raise (MigrationRejected if run.restore.part or run.restore.options.entry else SnapshotRejected)(reason, hint)
    run.say(
        *[f"Read back {text.count(checked.hashed, 'file')}: each matches the snapshot."] * bool(checked.hashed),
        *(
            f"{path}: {text.count(rows, 'row')} in {text.count(tables, 'table')}, all sound."
            for path, (tables, rows) in checked.databases.items()
        ),
        *[f"Parsed {text.count(checked.parsed, 'JSON or configuration file')}."] * bool(checked.parsed),
        *(f"As in the snapshot, and no harm: {blemish}." for blemish in [*checked.orphans, *checked.blemishes][:5]),
    )
    if flaws := [*failures, *checked.unparsed_strict, *checked.invalid, *checked.broken_repositories]:
        run.warn(f"As in the snapshot, {text.some(flaws)}.", "If the agent cannot live with that, choose an older one.")


def _require_known_schemas(run: Run) -> None:
    unknown = run.host.ask(validation.unknown_schemas, run.agent, run.restore.id) if run.agent.schemas else []
    message = f"The profile does not know {text.some(unknown)}, so nothing in it is edited or held."
    if unknown and run.restore.options.upgrade:
        run.warn(message, "Upgrade lastgood too, before you need a restore.")
    elif unknown:
        with run.overridable("unknown schema"):
            raise Blocked(message, "Its pending work may be done twice. Upgrade lastgood, or add it under 'schemas'.")


def migrate(run: Run) -> None:
    options = run.restore.options
    if not options.migrate:
        return
    done = run.host.run(validation.migrate, run.agent, run.restore.id, options.migrate)
    unnamed = [loss for loss in done.losses if not loss.is_among(options.allow_loss)]
    if done.outcome and not done.outcome.ok:
        reason, hint = f"The migration {done.outcome}.", "Mend it, and start again."
    elif unnamed:
        reason = f"The migration would lose {text.some([loss.words for loss in unnamed], 10)}."
        hint = "If that is meant, start again with: " + " ".join(f"--allow-loss '{loss.name}'" for loss in unnamed[:10])
    else:
        allowed = text.some([loss.words for loss in done.losses], 10)
        run.say(f"The migration loses only what was named: {allowed}." if allowed else "The migration loses nothing.")
        return
    entry = run.host.run(validation.reject, run.agent, run.restore.id, Cause.FAILED_MIGRATION, reason)
    raise MigrationRejected(reason, f"The live state is untouched, and the migrated copy is in {entry.path}. {hint}")


def _check_with_the_agent(run: Run) -> None:
    """Only the installed agent knows which schema it takes. Failing that, the live state shows what it last wrote."""
    line, losses = run.agent.commands.validate, run.restore.losses
    with run.overridable("agent's check"):
        if line and not run.command(line, in_staging=True).ok:
            raise Blocked("The installed agent does not accept the staged state.", "Migrate it with --migrate COMMAND.")
    for change in losses.databases if losses and not (line or run.restore.options.migrate) else ():
        if not change.same_schema:
            hint = "Make sure that the installed agent accepts it, or start again with --migrate COMMAND."
            run.warn(f"The schema of {change.path} differs from the one that the agent last used.", hint)


def _hold_work(run: Run) -> None:
    if not run.agent.queues:
        return
    heard = moving.testimony(run)
    with run.overridable("queues"):
        skip_broken = run.is_overridden("queues")
        items = run.host.run(judging.set_aside, run.agent, run.restore.id, heard, skip_broken)
        run.restore.held = tally(items)
        newer = f" {sum(item.is_newer for item in items):,} of them came in after the snapshot." * any(
            i.is_newer for i in items
        )
        run.say(f"Set aside {text.count(len(items), 'pending item')}" + (f": {tally(items)}.{newer}" if items else "."))


def rebuild(run: Run) -> None:
    reports = run.host.run(validation.rebuild, run.agent, run.restore.id)
    for path, mending in reports.items():
        for index in mending.indexes:
            (run.warn if index.state is IndexState.BROKEN else run.say)(f"{path}: {index}.")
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
    restore = run.restore
    wanted = Matcher(restore.options.keep)
    kept = [path for path in (restore.losses.intact if restore.losses else ()) if wanted.file(path)]
    if restore.options.keep and not kept:
        run.warn(
            f"No newer, intact file matches {text.some(restore.options.keep)}.", "Copy what you need from quarantine."
        )
    promoted = run.host.run(promotion.promote, run.agent, restore.id, restore.source, kept, restore.places)
    restore.kept = tuple(map(text.printable, kept))
    words = [f"{restore.source.capitalize()} is in place at {restore.survey.root}."]
    if entry := promoted.quarantined:
        restore.quarantine_path, restore.quarantine_id = entry.path, entry.id
        words.append(
            f"The replaced state ({text.count(entry.files, 'file')}, {text.size(entry.bytes)}) is in {entry.path}."
        )
        words += [f"What lay at {location} is in {kept_at}." for location, kept_at in entry.places.items()]
    for moved in (one for one in restore.places if one.action is Action.INTO_ROOT):
        run.warn(str(moved), "Move it there yourself, if that is where it belongs.")
    run.say(*words, *[f"Carried over: {text.some(promoted.carried, 20)}."] * bool(promoted.carried))
    if promoted.not_carried:
        run.warn(
            f"Not carried over, as the snapshot has something else there: {text.some(promoted.not_carried, 20)}.",
            "Copy what you need from quarantine.",
        )
    # The snapshot was taken with everything open, and an agent that keeps its switches in its state has them back.
    gates.survey_again(run)
    gates.close_all(run)
