"""The result of a belief check: each belief beside reality, and each invariant."""

from enum import StrEnum

import msgspec


class BeliefOutcome(StrEnum):
    CONFIRMED = "confirmed"
    CHANGED = "changed"
    GONE = "gone"
    UNKNOWN = "unknown"


class Belief(msgspec.Struct, frozen=True, kw_only=True):
    key: str
    #: "observed" by the agent, or "assumed" without a word.
    source: str
    believed: str
    actual: str
    outcome: BeliefOutcome
    #: Why the agent's own record of it is stale, if it is.
    stale: str = ""
    #: What the agent has reported since.
    answer: str | None = None


class Rule(msgspec.Struct, frozen=True, kw_only=True):
    """One of the operator's invariants, checked."""

    name: str
    #: None if it could not be checked.
    holds: bool | None
    #: The belief that it overrules, in words.
    overrules: str = ""


class Lesson(msgspec.Struct, frozen=True):
    """An approach that the agent has rejected, or a tool that it distrusts."""

    kind: str
    subject: str
    why: str


class BeliefCheck(msgspec.Struct, frozen=True, kw_only=True):
    beliefs: tuple[Belief, ...]
    rules: tuple[Rule, ...]
    lessons: tuple[Lesson, ...]
    #: The id of the briefing that tells of it.
    briefing: str = ""
    #: "agent" or "operator", once it is confirmed.
    confirmed_by: str = ""

    @property
    def to_confirm(self) -> list[Belief]:
        return [belief for belief in self.beliefs if belief.outcome is not BeliefOutcome.CONFIRMED]

    @property
    def broken_rules(self) -> list[str]:
        broken = [rule for rule in self.rules if not rule.holds]
        return [f"{rule.name} (could not be checked)" if rule.holds is None else rule.name for rule in broken]

    def tally(self) -> str:
        counts = {outcome: sum(belief.outcome is outcome for belief in self.beliefs) for outcome in BeliefOutcome}
        return ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count) or "none recorded"

    def lines(self) -> list[str]:
        return [
            *(
                f"{belief.key}: {belief.outcome}. Believed: {belief.believed}. Now: {belief.actual}."
                for belief in self.to_confirm
            ),
            *(f"The invariant '{rule.name}' overrules {rule.overrules}." for rule in self.rules if rule.overrules),
        ]


def agrees(first: str, second: str) -> bool:
    """Whether two values are the same, apart from case and spacing."""
    return first.casefold().split() == second.casefold().split()
