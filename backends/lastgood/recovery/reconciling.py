"""Comparing what the snapshot believes with the world."""

from lastgood import text
from lastgood.errors import Blocked
from lastgood.recovery import briefing, promotion
from lastgood.recovery.run import Run


def reconcile(run: Run) -> None:
    survey, then = run.restore.survey, run.restore.snapshot.environment
    changes = {
        name: (then[name], value) for name, value in survey.environment.items() if then.get(name, value) != value
    }
    run.say(f"The agent has missed {text.span(text.now() - run.restore.snapshot.time)}.")
    if survey.missing_credentials:
        run.warn(
            f"These credentials are missing: {text.some(survey.missing_credentials, 20)}.",
            "Backups leave them out. Put them back before the agent needs them.",
        )
    written = run.host.run(promotion.write_briefing, run.agent, briefing.compose(run.restore, changes, {}))
    run.say(f"Wrote the briefing: {written[0]}.")


def require_invariants(run: Run) -> None:
    with run.overridable("invariants"):
        if broken := [one.name for one in run.agent.invariants if not run.command(one.command).ok]:
            raise Blocked(f"These invariants do not hold: {text.some(broken)}.", "Mend that, then run this step again.")


def require_confirmation(run: Run) -> None:
    """Nothing to confirm."""
