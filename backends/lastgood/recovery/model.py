"""A restore as the journal keeps it and the console shows it."""

from datetime import datetime
from typing import ClassVar

import msgspec

from lastgood import text
from lastgood.findings import Finding
from lastgood.recovery.destinations import Destination
from lastgood.recovery.layers import Part
from lastgood.recovery.live import Process, Survey
from lastgood.recovery.losses import Losses
from lastgood.recovery.stages import Gate, RestoreStatus, Step, StepStatus
from lastgood.snapshots.tree import Note
from lastgood.world.beliefs import Audit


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
    #: If it was chosen as the best of snapshots that are all flawed: what is wrong with it.
    flaws: tuple[str, ...] = ()
    fails_validation: bool = False


class Place(msgspec.Struct, frozen=True):
    #: None for this machine.
    host: str | None
    root: str


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """What the operator asked for, besides the snapshot."""

    part: Part = Part()
    destination: Place | None = None
    #: A quarantine entry to take in place of a snapshot.
    entry: str | None = None
    #: A command that migrates the staged state, and the losses that it may cause.
    migrate: str | None = None
    allow_loss: tuple[str, ...] = ()
    #: The snapshot is taken once the agent is stopped, so none of its work is stale.
    upgrade: bool = False
    #: Patterns of newer live files to keep.
    keep: tuple[str, ...] = ()
    #: Seconds for which the canary waits for a person's message.
    await_message: float = 0

    #: These can change while a restore is under way. Any other difference makes it another restore.
    ADJUSTABLE: ClassVar = ("keep", "await_message", "allow_loss")


class Restore(msgspec.Struct, kw_only=True):
    id: str
    agent: str
    status: RestoreStatus
    actor: str
    #: Tells this operator's home from any other.
    holder: str
    started: datetime
    snapshot: Target
    survey: Survey
    steps: list[StepRecord]
    #: What becomes of each place outside the root.
    places: tuple[Destination, ...] = ()
    #: By name: the agent itself, each channel, schedules, delivery.
    gates: dict[str, Gate] = {}
    losses: Losses | None = None
    options: Options = Options()
    #: What moves, once layers that share a database are added, and the words that say so.
    part: Part = Part()
    remarks: tuple[str, ...] = ()
    #: Where the agent was, if it moves, and whether the settings name the new place yet.
    origin: Place | None = None
    is_settled: bool = False
    #: An unfinished restore whose state is live. Aborting this one returns to it.
    interrupts: str | None = None
    #: The check that stands in the way, and by whom and why others were overridden.
    blocked: str | None = None
    overrides: dict[str, str] = {}
    #: The held work, counted by verdict.
    held: str = ""
    kept: tuple[str, ...] = ()
    quarantine_id: str | None = None
    quarantine_path: str | None = None
    audit: Audit | None = None
    #: The agent as the canary started it.
    process: Process | None = None
    #: The evidence of an abort or an undo.
    ending: StepRecord | None = None

    @property
    def source(self) -> str:
        return f"quarantine entry {self.options.entry}" if self.options.entry else f"snapshot {self.snapshot.seq}"

    @property
    def is_open(self) -> bool:
        return self.status in (RestoreStatus.UNFINISHED, RestoreStatus.UNDOING)

    @property
    def is_half_promoted(self) -> bool:
        return self.record(Step.PROMOTE).status is StepStatus.RUNNING

    def loss_lines(self) -> list[str]:
        losses = self.losses
        if losses is None:
            return []
        lines = losses.lines(self.source)
        if losses.newest_change and losses.newest_change > self.snapshot.time and not self.options.upgrade:
            span = text.span(losses.newest_change - self.snapshot.time)
            lines.insert(0, f"The live state has {span} of later work, up to {text.stamp(losses.newest_change)}.")
        if losses.intact and not self.options.keep:
            names = text.some([*map(text.printable, losses.intact)])
            lines.append(f"Intact, so they can be kept (key K, or --keep PATTERN): {names}.")
        return lines

    def record(self, step: Step) -> StepRecord:
        return self.steps[step.position]

    @property
    def next_step(self) -> Step | None:
        if self.status not in (RestoreStatus.PLANNED, RestoreStatus.UNFINISHED):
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
        if self.is_half_promoted and step is not Step.PROMOTE:
            return "The step 'promote' was interrupted, and must be finished first."
        return ""

    def status_line(self) -> str:
        which = f"{self.source} of {text.stamp(self.snapshot.time)}"
        if self.status is RestoreStatus.PLANNED:
            return f"{self.agent}: the plan for restoring {which}. Nothing has been changed."
        following = f" Next step: {self.next_step}." if self.next_step else ""
        following += " Run 'lastgood undo' again to finish." * (self.status is RestoreStatus.UNDOING)
        gates = ", ".join(f"{name} {position}" for name, position in self.gates.items())
        return f"{self.agent}: the restore of {which} is {self.status}.{following}" + f" Now: {gates}." * bool(gates)

    def summary(self) -> dict[str, object]:
        """What `--json` prints."""
        hidden = ("snapshot", "survey", "holder", "is_settled", "process")
        return {
            **{name: value for name, value in msgspec.structs.asdict(self).items() if name not in hidden},
            "snapshot": {"seq": self.snapshot.seq, "time": self.snapshot.time, "state": self.snapshot.state},
            "flaws": self.snapshot.flaws,
            "places": [
                {
                    "path": text.printable(one.place.path),
                    "location": text.printable(one.place.location),
                    "action": one.action,
                    "why": one.why,
                }
                for one in self.places
            ],
            "next_step": self.next_step,
            "carried": self.survey.carried,
            "missing_credentials": self.survey.missing_credentials,
        }
