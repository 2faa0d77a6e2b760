"""Leaving a restore: `abort` before the live state is touched, and `undo` after."""

from lastgood import settings_file, text
from lastgood.errors import Refused
from lastgood.recovery import gates, promotion, staging, steps
from lastgood.recovery.run import Run
from lastgood.recovery.stages import RestoreStatus, Step, StepStatus


def has_touched_live_state(run: Run) -> bool:
    status = run.restore.record(Step.PROMOTE).status
    return status is StepStatus.DONE or (
        status is not StepStatus.PENDING and run.host.ask(promotion.has_begun, run.agent, run.restore.id)
    )


def abort(run: Run, *, reopen: bool) -> None:
    if has_touched_live_state(run):
        raise Refused(
            "The live state has been replaced already.", f"Put it back with 'lastgood undo {run.agent.name}'."
        )
    run.host.run(staging.clear, run.agent)
    run.restore.status = RestoreStatus.ABORTED
    run.say("Aborted. The live state is as it was.")
    if run.restore.interrupts:
        hint = f"Continue it with 'lastgood restore {run.agent.name}', or undo it."
        run.warn("It comes from an earlier restore that is unfinished, so nothing is reopened.", hint)
    else:
        _leave(run, reopen=reopen)


def undo(run: Run, *, reopen: bool) -> None:
    restore = run.restore
    if restore.status is not RestoreStatus.UNDONE:
        if not has_touched_live_state(run):
            raise Refused(
                "The live state has not been replaced.", f"Leave the restore with 'lastgood abort {run.agent.name}'."
            )
        if not restore.is_promoted:
            steps.promote(run)
            restore.record(Step.PROMOTE).status = StepStatus.DONE
        if restore.status is not RestoreStatus.UNDOING:
            run.host.ask(promotion.require_replaced, run.agent, restore.quarantine_id)
        restore.status = RestoreStatus.UNDOING
        gates.shut_down(run)
        undone = run.host.run(promotion.undo, run.agent, restore.id, restore.quarantine_id, restore.places)
        run.host.run(staging.clear, run.agent)
        if restore.origin and restore.is_settled:
            place = {"host": restore.origin.host, "root": restore.origin.root}
            settings_file.put_agent(run.access.home.settings_file, restore.agent, place)
            run.warn("The settings name the old place again.", f"Run 'lastgood enrol {restore.agent}'.")
        restore.status = RestoreStatus.UNDONE
        run.say(
            f"Undone. The old state is back, and the restored one is in {undone.entry.path}.",
            f"To see what that had gained: lastgood quarantine compare {restore.agent} {undone.entry.id}",
        )
        if undone.offered:
            what = text.some([item.summary for item in undone.offered])
            run.warn(
                f"Work accepted since the restore is now held: {what}.", f"See 'lastgood held list {restore.agent}'."
            )
        if undone.released:
            what = text.some([item.summary for item in undone.released])
            run.warn(f"The old state may do again what this restore released: {what}.", "Look before you add --reopen.")
            reopen = False
    _leave(run, reopen=reopen)


def _leave(run: Run, *, reopen: bool) -> None:
    start = run.agent.commands.start
    if reopen and not run.restore.origin:
        gates.survey_again(run)
        gates.start_with(run, gates.switches(run.agent))
        run.say("Everything is open again.")
    elif run.restore.gates and (start or gates.switches(run.agent)):
        how = (
            "Start it on the old host yourself." if run.restore.origin else "Run this again with --reopen to start it."
        )
        run.say(f"The agent stays stopped, and everything closed. {how}")
