"""The weekly review."""

from typing import TYPE_CHECKING

from lastgood.api.proof_methods import ProofMethods
from lastgood.base import text
from lastgood.base.progress import Progress, silent
from lastgood.errors import BadSettings, Refused

if TYPE_CHECKING:
    from lastgood.review.weekly_review import Review


class ReviewMethods(ProofMethods):
    def begin_review(self, name: str, *, progress: Progress = silent) -> "Review":
        """This drills a snapshot picked at random, and fills in the evidence."""
        from lastgood.review.weekly_review import Reviewer, pick_at_random

        chosen = pick_at_random(self.history(name))
        drilled = self.drill(name, chosen.selector, progress=progress)
        with self._access(name) as access:
            return Reviewer(access, chosen, progress).review(drilled.status_line())

    def sign_review(self, review: "Review", note: str) -> None:
        """An answer that goes against its evidence needs a note of its own."""
        from lastgood.admin.upkeep.decisions import require_note
        from lastgood.review.weekly_review import ANSWERS

        for number, one in enumerate(review.questions, 1):
            if one.answer not in ANSWERS:
                raise BadSettings(f"'{one.answer}' is no answer.", text.suggestion(one.answer, ANSWERS))
            if one.answer != one.suggested and not one.note.strip():
                raise Refused(
                    f"The evidence for question {number} says '{one.suggested}'.", "Add a note that says why."
                )
        with self._task(review.agent, "review", note) as access:
            access.record(review.receipt(), require_note(note))
        review.signed = text.now()
