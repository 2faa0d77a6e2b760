"""The steps of a restore, and the words for where it stands."""

from enum import StrEnum


class Step(StrEnum):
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
        return list(Step).index(self)

    @property
    def needs_confirmation(self) -> bool:
        return self in (Step.STOP, Step.PROMOTE)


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


class Gate(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
    UNKNOWN = "unknown"


class Layer(StrEnum):
    CONVERSATIONS = "conversations"
    SCHEDULES = "schedules"
    CONFIGURATION = "configuration"
    FILES = "files"
    INDEXES = "indexes"
