"""A restore as the journal keeps it and the console shows it."""

from datetime import datetime

import msgspec

from lastgood import text
from lastgood.findings import Finding
from lastgood.recovery.held_work import Held
from lastgood.recovery.live import Survey
from lastgood.recovery.losses import Losses
from lastgood.recovery.stages import Gate, RestoreStatus, Step, StepStatus
from lastgood.snapshots.tree import Note


class StepRecord(msgspec.Struct, kw_only=True):
    step: Step
    status: StepStatus = StepStatus.PENDING
    plan: list[str] = []
    evidence: list[Finding] = []
    started: datetime | None = None
    seconds: float | None = None


class Target(msgspec.Struct, frozen=True, kw_only=True):
    """The snapshot that is being restored."""

    asked: str
    seq: int
    digest: str
    state: str
    time: datetime
    files: int
    bytes: int
    notes: tuple[Note, ...]
    environment: dict[str, str]


class Restore(msgspec.Struct, kw_only=True):
    id: str
    agent: str
    status: RestoreStatus
    actor: str
    started: datetime
    snapshot: Target
    survey: Survey
    steps: list[StepRecord]
    #: By name: the agent itself, each channel, schedules, delivery.
    gates: dict[str, Gate] = {}
    losses: Losses | None = None
    held: list[Held] = []
    quarantine_path: str | None = None

    def record(self, step: Step) -> StepRecord:
        return self.steps[step.position]

    @property
    def next_step(self) -> Step | None:
        if self.status in (RestoreStatus.FINISHED, RestoreStatus.ABANDONED):
            return None
        return next((record.step for record in self.steps if record.status is not StepStatus.DONE), None)

    @property
    def is_promoted(self) -> bool:
        return self.record(Step.PROMOTE).status is StepStatus.DONE

    def steps_until(self, last: Step, again: Step | None = None) -> list[Step]:
        first = again or self.next_step
        return list(Step)[first.position : last.position + 1] if first else []

    def why_not(self, step: Step) -> str:
        """Empty if `step` may run now."""
        if self.next_step is None:
            return f"This restore is {self.status}."
        if step.position > self.next_step.position:
            return f"The step '{self.next_step}' comes first."
        if self.is_promoted and step.position <= Step.PROMOTE.position:
            return "The snapshot is already in place."
        return ""

    def status_line(self) -> str:
        which = f"snapshot {self.snapshot.seq} of {text.stamp(self.snapshot.time)}"
        if self.status is RestoreStatus.PLANNED:
            return f"{self.agent}: the plan for restoring {which}. Nothing has been changed."
        following = f" Next step: {self.next_step}." if self.next_step else ""
        gates = ", ".join(f"{name} {position}" for name, position in self.gates.items())
        return f"{self.agent}: the restore of {which} is {self.status}.{following}" + f" Now: {gates}." * bool(gates)

    def summary(self) -> dict[str, object]:
        """What `--json` prints."""
        hidden = ("snapshot", "survey")
        return {
            **{name: value for name, value in msgspec.structs.asdict(self).items() if name not in hidden},
            "snapshot": {"seq": self.snapshot.seq, "time": self.snapshot.time, "state": self.snapshot.state},
            "next_step": self.next_step,
            "carried": self.survey.carried,
            "missing_credentials": self.survey.missing_credentials,
        }
