"""The weekly review, from the week's facts to the signature."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from lastgood.base import text
from lastgood.format.receipts import Reviewed
from lastgood.operator import Operator
from lastgood_console import wording
from lastgood_console.actions import Action
from lastgood_console.dialogs import Ask
from lastgood_console.rows import Column
from lastgood_console.shared_state import AgentReading
from lastgood_console.tasks import Task
from lastgood_console.views.base import CHOOSE_AN_AGENT, Lines, ListView, failure_lines

if TYPE_CHECKING:
    from lastgood.review.weekly_review import Question, Review


class Part(NamedTuple):
    title: str
    word: str
    lines: Lines
    question: "Question | None" = None


def _parts(review: "Review") -> list[Part]:
    def asked(number: int, one: "Question") -> Part:
        note = [wording.field("Your note", one.note)] * bool(one.note)
        evidence = wording.joined("The evidence says ", wording.state(one.suggested), f". {one.evidence}")
        return Part(
            f"{number}. {one.question}", one.answer, [wording.strong(one.question), evidence, *note, *one.details], one
        )

    return [
        Part("The week", "", review.week),
        Part(f"The drill of snapshot {review.seq}, picked at random", "", [review.drill]),
        *(Part(f"Restored: {sample.path}", "", sample.lines) for sample in review.samples),
        *(asked(number, one) for number, one in enumerate(review.questions, 1)),
    ]


class ReviewView(ListView[Part]):
    TITLE = "Review"
    HELP = "Once a week: read each row, change what you disagree with, and sign. Notes lie in the vault as clear text."

    def columns(self) -> Sequence[Column[Part]]:
        return (Column("answer", 7, lambda row: row.word), Column("", 0, lambda row: row.title))

    def identity(self, row: Part) -> str:
        return row.title

    def contents(self) -> tuple[Lines, Sequence[Part]]:
        reading = self.shared.chosen
        if reading is None:
            return [CHOOSE_AN_AGENT], ()
        if reading.review:
            return [wording.strong("Read each row: n goes to the next. At the end, S signs.")], _parts(reading.review)
        if reading.receipts is None:
            return failure_lines(reading.history_failure) or ["Reading the vault."], ()
        past = [
            Part(f"Signed {one.remark}", "", [*map(str, one.event.answers)])
            for one in reversed(reading.receipts)
            if isinstance(one.event, Reviewed)
        ]
        is_due = reading.checked and any(one.code == "unreviewed" for one in reading.checked.findings)
        state = f"{text.count(len(past), 'review')} on record" + ", and one is overdue" * bool(is_due)
        how = " Press n to begin one: it drills a snapshot picked at random." * (not self.shared.is_read_only)
        return [wording.strong(f"{state}.{how}")], past

    def details(self, row: Part) -> Lines:
        return row.lines

    def own_actions(self) -> list[Action]:
        reading, row, writing = self.shared.chosen, self.rows.current, self.shared.writing
        if reading is None:
            return []
        if (review := reading.review) is None:
            return [writing("n", "begin a review", "Begin a review", lambda operator: self._begin(operator, reading))]
        question = row.question if row else None
        not_here = "" if question else "Go to one of the seven questions."

        def answering(key: str, label: str, answer: str | None) -> Action:
            help = f"Answer {answer}, with a note" if answer else "Add a note to this question"
            return writing(key, label, help, lambda _: self._answer(question, answer) if question else None, not_here)

        is_last = row is not None and row is self.rows.shown[-1]
        return [
            writing(
                "n",
                "next",
                "Go to the next row",
                lambda op: self._sign(op, reading, review) if is_last else self.rows.action_move(1),
            ),
            answering("a", "note", None),
            answering("Y", "yes", "yes"),
            answering("P", "partly", "partly"),
            answering("N", "no", "no"),
            writing(
                "S", "sign", "Sign the review into the vault", lambda operator: self._sign(operator, reading, review)
            ),
        ]

    def _begin(self, operator: Operator, reading: AgentReading) -> None:
        def show(review: "Review") -> None:
            reading.review = review
            self.shared.read_history(reading)
            self.shared.redraw()

        name = reading.agent.name
        self.shared.tasks.start(
            Task("The review's drill", lambda tell: operator.begin_review(name, progress=tell), show, writes=True)
        )

    def _answer(self, question: "Question", answer: str | None) -> None:
        def noted(note: str) -> None:
            question.answer, question.note = answer or question.answer, note
            self.shared.redraw()

        title = f"Answer {answer}" if answer else "Note"
        self.shared.ask(Ask(title, [question.question], "Type your note.", default=question.note), noted)

    def _sign(self, operator: Operator, reading: AgentReading, review: "Review") -> None:
        def signed(_: None) -> None:
            reading.review = None
            self.shared.read_history(reading)

        def sign(note: str) -> None:
            self.shared.tasks.start(Task("Signing", lambda _: operator.sign_review(review, note), signed, writes=True))

        body = [wording.joined(wording.state(one.answer), f"  {one.question}") for one in review.questions]
        self.shared.ask(Ask("Sign the review?", body, "Type a closing note, and press Enter to sign."), sign)
