"""The controlled restore."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from lastgood.access import Access
from lastgood.operating.base import Work
from lastgood.progress import Progress, silent
from lastgood.recovery.stages import Step

if TYPE_CHECKING:
    from lastgood.recovery.machine import Machine
    from lastgood.recovery.model import Restore


class RestoreWork(Work):
    def plan_restore(self, name: str, snapshot: str | None = None) -> "Restore":
        """The unfinished restore, or the plan of a new one. Nothing is changed."""
        with self._access(name) as access:
            return self._machine(access).plan(snapshot)

    def run_restore(
        self,
        restore: "Restore",
        steps: Sequence[Step],
        *,
        confirm: str | None = None,
        progress: Progress = silent,
        watch: "Callable[[Restore], None]" = lambda restore: None,
    ) -> "Restore":
        """`confirm` must be the agent's name for a step that stops or replaces anything."""
        with self._access(restore.agent) as access:
            return self._machine(access).run(restore, steps, confirm, progress, watch)

    def _machine(self, access: Access) -> "Machine":
        from lastgood.local.journal import Journal
        from lastgood.recovery.machine import Machine

        return Machine(access, Journal(self.home.state), self._audit_log)
