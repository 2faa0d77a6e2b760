"""Comparing what the snapshot believes with the world, and waiting until the agent has seen it too."""

import secrets
import time

import msgspec

from lastgood.base import text
from lastgood.base.progress import Tick
from lastgood.errors import Blocked
from lastgood.format.receipts import Confirmed
from lastgood.live.destinations import Action
from lastgood.live.losses import Losses
from lastgood.pending import held_items
from lastgood.restore import agent_control
from lastgood.restore.model import Restore
from lastgood.restore.step_context import StepContext
from lastgood.world import belief_check, briefing_files, confirmation, facts
from lastgood.world.beliefs import BeliefCheck
from lastgood.world.briefing import Briefing

CONFIRMATION = "confirmation"
_POLL_SECONDS = 1.0


def _audit(run: StepContext, briefing: str) -> BeliefCheck:
    run.progress(Tick("Probing the agent's surroundings"))
    target = run.restore.snapshot
    return run.host.ask(belief_check.audit, run.agent, target.environment, target.notes, briefing)


def _shown(run: StepContext) -> list[bytes]:
    places = run.restore.places
    return [destination.place.location for destination in places if destination.action is not Action.INTO_ROOT]


def _parts(restore: Restore) -> tuple[str, ...]:
    """Empty if everything went back."""
    paths = tuple(effect.path for effect in restore.effects().comes_back)
    return (paths or (str(restore.part),)) if restore.part else ()


def reconcile(run: StepContext) -> None:
    restore, agent = run.restore, run.agent
    audit = restore.audit = _audit(run, secrets.token_hex(4))
    # The gate goes first, since it is what makes some facts stale.
    run.host.run(briefing_files.set_gate, agent, audit, _shown(run))
    losses = restore.losses or Losses()
    briefing = Briefing(
        agent=agent.name,
        id=audit.briefing,
        written=text.now(),
        restored=True,
        state_of=restore.snapshot.time,
        parts=_parts(restore),
        kept_rows=sum(sum(rescued.put_back.values()) for rescued in restore.rescued.values()),
        audit=audit,
        losses=msgspec.structs.replace(
            losses,
            only_live=tuple(path for path in losses.only_live if path not in restore.kept),
            changed=tuple(path for path in losses.changed if path not in restore.kept),
        ),
        held=[item for item in run.host.ask(held_items.list_items, agent, None) if item.restore == restore.id],
        stale=[fact for fact in run.host.ask(facts.facts, agent, None) if fact.stale],
    )
    written = run.host.run(briefing_files.write_briefing, agent, briefing.documents(), briefing.notice(), _shown(run))
    missed = text.span(text.now() - restore.snapshot.time)
    run.say(
        f"The agent has missed {missed}. Its beliefs: {audit.tally()}.", *audit.lines()[:20], f"Wrote {written[0]}."
    )
    if missing := restore.survey.missing_credentials:
        hint = "Backups leave them out. Put them back before the agent needs them."
        run.warn(f"These credentials are missing: {text.some(missing, 20)}.", hint)
    if audit.broken_rules:
        run.warn(f"These invariants do not hold: {text.some(audit.broken_rules)}.", "They block the next step.")


def require_invariants(run: StepContext) -> None:
    """They are checked anew each time."""
    with run.overridable("invariants"):
        if run.agent.invariants and (broken := _audit(run, "").broken_rules):
            raise Blocked(f"These invariants do not hold: {text.some(broken)}.", "Mend that, then run this step again.")


def require_confirmation(run: StepContext) -> None:
    restore, agent, briefed = run.restore, run.agent, run.restore.audit
    if briefed is None or briefed.confirmed_by or not briefed.to_confirm:
        return
    keys = [belief.key for belief in briefed.to_confirm]
    audit, faults = confirmation.with_answers(keys, _audit(run, briefed.briefing))
    is_signed = run.is_overridden(CONFIRMATION)
    if faults and not (is_signed or agent.commands.start or agent_control.switches(agent)):
        run.say(
            f"The gate stays closed until the agent has confirmed, and you run: lastgood reconcile {agent.name} --check"
        )
        return
    can_answer = any(belief.source == "observed" for belief in briefed.beliefs)
    give_up = time.monotonic() + agent.confirm_wait * (can_answer and not is_signed)
    while faults and time.monotonic() < give_up:
        time.sleep(_POLL_SECONDS)
        audit, faults = confirmation.with_answers(keys, _audit(run, briefed.briefing))
    answers = {belief.key: belief.answer for belief in audit.beliefs}
    beliefs = tuple(msgspec.structs.replace(belief, answer=answers.get(belief.key)) for belief in briefed.beliefs)
    restore.audit = msgspec.structs.replace(briefed, beliefs=beliefs)
    with run.overridable(CONFIRMATION):
        if faults:
            raise Blocked(
                f"The agent has not confirmed how the world has changed: {text.some(faults, 3)}.",
                "Have it read its briefing. If it cannot answer, look yourself and sign for it.",
            )
    restore.audit = msgspec.structs.replace(restore.audit, confirmed_by=audit.confirmed_by or "operator")
    run.put_on_record(Confirmed(briefing=briefed.briefing, by=restore.audit.confirmed_by), f"restore {restore.id}")
    run.host.run(briefing_files.set_gate, agent, restore.audit, _shown(run))
    run.say(f"The {restore.audit.confirmed_by} has confirmed {text.some(keys)}. The gate is open.")
