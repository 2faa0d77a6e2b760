"""Judging the agent's confirmation: whether it has looked for itself, and reports what the probes find."""

import msgspec

from lastgood.world.beliefs import BeliefCheck, agrees
from lastgood.world.probe_values import UNKNOWN

_BARE = {"ok", "okay", "yes", "done", "fine", "true", "confirmed", "acknowledged", "understood", "noted"}


def with_answers(briefed: list[str], fresh: BeliefCheck) -> tuple[BeliefCheck, list[str]]:
    """Judge the agent's answers for the `briefed` keys against a `fresh` belief check.

    Returns that check, marked as confirmed if all is well, and a clause for each thing that is wrong.
    """
    faults = []
    for belief in fresh.beliefs:
        if belief.key not in briefed:
            continue
        if belief.answer is None:
            faults.append(f"it has not reported on {belief.key}")
        elif belief.actual == UNKNOWN and belief.answer.casefold().strip(" .!") in _BARE:
            faults.append(f"for {belief.key} it says only '{belief.answer}'")
        elif belief.actual != UNKNOWN and not agrees(belief.answer, belief.actual):
            faults.append(f"it reports {belief.key} as '{belief.answer[:100]}', and our probe finds '{belief.actual}'")
    faults += [f"it has not reported on {key}" for key in set(briefed) - {belief.key for belief in fresh.beliefs}]
    return msgspec.structs.replace(fresh, confirmed_by="" if faults else "agent"), faults
