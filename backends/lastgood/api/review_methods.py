"""The weekly review."""

from typing import TYPE_CHECKING

from lastgood.admin.upkeep.decisions import require_note
from lastgood.api.proof_methods import ProofMethods
from lastgood.base import text
from lastgood.base.progress import Progress, silent

if TYPE_CHECKING:
    from lastgood.review.weekly_review import Review


class ReviewMethods(ProofMethods):
    def begin_review(self, name: str, *, progress: Progress = silent) -> "Review":
        """Drill a snapshot picked at random, examine the live state, and suggest an answer to each question."""
        from lastgood.review.weekly_review import Reviewer, pick_at_random

        chosen = pick_at_random(self.history(name))
        drilled = self.drill(name, chosen.selector, progress=progress)
        with self._access(name) as access:
            return Reviewer(access, chosen, progress).review(drilled.status_line())

    def sign_review(self, review: "Review", note: str) -> None:
        """Put the review on record in the vault. An answer that goes against its evidence needs a note of its own."""
        review.require_notes()
        with self._task(review.agent, "review", note) as access:
            access.record(review.receipt(), require_note(note))
        review.signed = text.now()
