"""Whether the agent's report of the world is its own, and true."""

import msgspec

from lastgood.world.beliefs import BeliefCheck, agrees
from lastgood.world.probe_values import UNKNOWN

_BARE = {"ok", "okay", "yes", "done", "fine", "true", "confirmed", "acknowledged", "understood", "noted"}


def with_answers(briefed: list[str], fresh: BeliefCheck) -> tuple[BeliefCheck, list[str]]:
    """`briefed` are the keys that the briefing asked about, and `fresh` has the probes' word of just now.

    Returns the audit, confirmed if all is well, and otherwise what is wrong.
    """
    faults = []
    for belief in (belief for belief in fresh.beliefs if belief.key in briefed):
        if belief.answer is None:
            faults.append(f"it has not reported on {belief.key}")
        elif belief.actual == UNKNOWN and belief.answer.casefold().strip(" .!") in _BARE:
            faults.append(f"for {belief.key} it says only '{belief.answer}'")
        elif belief.actual != UNKNOWN and not agrees(belief.answer, belief.actual):
            faults.append(f"it reports {belief.key} as '{belief.answer[:100]}', and our probe finds '{belief.actual}'")
    faults += [f"it has not reported on {key}" for key in set(briefed) - {belief.key for belief in fresh.beliefs}]
    return msgspec.structs.replace(fresh, confirmed_by="" if faults else "agent"), faults
