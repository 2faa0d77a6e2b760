"""The steps of a restore, one to a file. Each has its `plan` in words, its `run`, and its `way_back`.

A run can start again from its beginning after a failure or a kill. A way back can too, and does nothing if its step
has left nothing behind. `abort` and `undo` take the ways back in reverse order.
"""

from typing import Protocol

from lastgood.config.settings import Agent
from lastgood.live.restore_terms import Step
from lastgood.restore.model import Restore
from lastgood.restore.step_context import StepContext
from lastgood.restore.steps import canary, prepare, promote, rebuild, reconcile, reopen, restore, stop, validate


class StepDefinition(Protocol):
    def plan(self, agent: Agent, restore: Restore) -> list[str]: ...

    def run(self, run: StepContext) -> None: ...

    def way_back(self, run: StepContext) -> None: ...


DEFINITIONS: dict[Step, StepDefinition] = {
    Step.PREPARE: prepare,
    Step.STOP: stop,
    Step.RESTORE: restore,
    Step.VALIDATE: validate,
    Step.REBUILD: rebuild,
    Step.PROMOTE: promote,
    Step.RECONCILE: reconcile,
    Step.CANARY: canary,
    Step.REOPEN: reopen,
}
