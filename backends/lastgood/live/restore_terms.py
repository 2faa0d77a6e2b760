"""The steps of a restore, and the words for where it stands."""

from enum import StrEnum


class Step(StrEnum):
    #: It comes before the eight steps, while the agent still runs.
    PREPARE = "prepare"
    STOP = "stop"
    RESTORE = "restore"
    VALIDATE = "validate"
    REBUILD = "rebuild"
    PROMOTE = "promote"
    RECONCILE = "reconcile"
    CANARY = "canary"
    REOPEN = "reopen"

    @property
    def position(self) -> int:
        """From 0 for `stop`."""
        return list(Step).index(self) - 1

    @property
    def needs_confirmation(self) -> bool:
        return self in (Step.STOP, Step.PROMOTE)


EIGHT_STEPS = tuple(step for step in Step if step is not Step.PREPARE)


class RestoreKind(StrEnum):
    #: It replaces what it has found damaged.
    TARGETED = "targeted"
    ROLLBACK = "rollback"
    #: It replaces the paths or layers that the operator has named.
    PARTIAL = "partial"
    #: The agent was stopped at once, and nothing has been examined yet.
    UNDECIDED = "undecided"


class StepStatus(StrEnum):
    PENDING = "pending"
    #: Also what a killed run leaves.
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


class RestoreStatus(StrEnum):
    #: Only a plan: it is not in the journal, and nothing has changed.
    PLANNED = "planned"
    UNFINISHED = "unfinished"
    FINISHED = "finished"
    #: Its snapshot failed validation, or another restore took its place.
    ABANDONED = "abandoned"
    ABORTED = "aborted"
    UNDOING = "being undone"
    UNDONE = "undone"


class SwitchState(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
    UNKNOWN = "unknown"


class Layer(StrEnum):
    CONVERSATIONS = "conversations"
    SCHEDULES = "schedules"
    CONFIGURATION = "configuration"
    FILES = "files"
    INDEXES = "indexes"
