"""How far each kind of part may fall below its high-water mark. docs/proof.md gives the reasons for the figures."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lastgood.proof.past import Mark
from lastgood.settings import Thresholds
from lastgood.state.measures import TEMPLATE, Fault, Form, Measure, PartKind, Reason

#: A part that is too small for the thresholds still counts if it had this many, and no more than this share is left.
_FEW, _HARDLY_ANY = 3, 0.2
#: The least bytes from which a file counts as emptied, and a vital or other text as gutted.
_EMPTIED_BYTES, _VITAL_BYTES, _OTHER_BYTES = 32, 200, 2000
_VITAL_VALUES = 4
_MOST_JOBS = 0.6


class Loss(NamedTuple):
    reason: Reason
    unit: str
    before: int
    after: int
    #: The snapshot that had `before`.
    seq: int

    def as_fault(self, part: str, kind: PartKind, since: int) -> Fault:
        return Fault(
            part=part,
            reason=self.reason,
            since=since,
            kind=kind,
            unit=self.unit,
            before=self.before,
            after=self.after,
            holders=(self.seq,),
        )


def loss_in(marks: Sequence[Mark], now: Measure | None, limits: Thresholds) -> Loss | None:
    """`marks` come newest first. `now` is None for a part that is gone."""
    return _RULES[marks[0].measure.kind](marks, now, limits)


def fall_of(marks: Sequence[Mark], now: Measure | None, reason: Reason, unit: str) -> Loss:
    """From the newest of its highest marks. Any unit but the byte is that of `count`."""

    def size(measure: Measure) -> int:
        return measure.bytes if unit == "byte" else measure.count

    peak = max(marks, key=lambda mark: size(mark.measure))
    return Loss(reason, unit, size(peak.measure), size(now) if now else 0, peak.seq)


def _if_fallen(fall: Loss, share: float, least: int) -> Loss | None:
    has_fallen = fall.before >= least and fall.after < fall.before and fall.before - fall.after >= share * fall.before
    return fall if has_fallen else None


def _if_few_are_left(fall: Loss, last: Measure, limits: Thresholds, many: int) -> Loss | None:
    return _if_fallen(fall, limits.loss, many) or _if_fallen(fall, 1 - _HARDLY_ANY, 1 if last.is_vital else _FEW)


def _file(marks: Sequence[Mark], now: Measure | None, limits: Thresholds) -> Loss | None:
    last, in_bytes = marks[0].measure, fall_of(marks, now, Reason.CONTENT, "byte")
    if now is None or not now.bytes:
        is_missed = last.is_vital or (now is not None and in_bytes.before >= _EMPTIED_BYTES)
        return in_bytes if is_missed and last.bytes and last.content != TEMPLATE else None
    since_last = Loss(Reason.RESET, "byte", last.bytes, now.bytes, marks[0].seq)
    if now.form < last.form:
        return since_last._replace(reason=Reason.UNREADABLE)
    if now.content == TEMPLATE and last.content not in (TEMPLATE, ""):
        return since_last
    if gutted := _if_fallen(in_bytes, limits.text_loss, _VITAL_BYTES if last.is_vital else _OTHER_BYTES):
        return gutted
    if now.form is Form.PARSED and (now.count or now.bytes <= _EMPTIED_BYTES):
        in_values = fall_of(marks, now, Reason.CONTENT, "value")
        if last.is_vital:
            return _if_fallen(in_values, limits.loss, _VITAL_VALUES) or _if_fallen(in_values, 1, 1)
        return _if_fallen(in_values, 1 - _HARDLY_ANY, limits.min_rows)
    is_older_copy = (
        now.form is Form.TEXT and now.content and any(one.measure.content == now.content for one in marks[1:])
    )
    return _if_fallen(since_last, _HARDLY_ANY, _VITAL_BYTES) if is_older_copy else None


def _folder(marks: Sequence[Mark], now: Measure | None, limits: Thresholds) -> Loss | None:
    last = marks[0].measure
    marks = [mark for mark in marks if now is None or not now.count or mark.measure.form is Form.PARSED]
    if not marks:
        return None
    if in_files := _if_few_are_left(fall_of(marks, now, Reason.FILES, "file"), last, limits, limits.min_files):
        return in_files
    in_bytes = fall_of(marks, now, Reason.FILES, "byte")
    if last.is_vital:
        return _if_fallen(in_bytes, limits.text_loss, _VITAL_BYTES)
    # Deleting one big file is ordinary.
    rest = max(mark.measure.bytes - mark.measure.largest for mark in marks)
    return in_bytes if _if_fallen(in_bytes._replace(before=rest), limits.text_loss, _OTHER_BYTES) else None


def _database(marks: Sequence[Mark], now: Measure | None, limits: Thresholds) -> Loss | None:
    """While it is there, its tables speak for it."""
    return None if now else _if_fallen(fall_of(marks[:1], now, Reason.ROWS, "row"), 1, 1)


def _table(marks: Sequence[Mark], now: Measure | None, limits: Thresholds) -> Loss | None:
    last = marks[0].measure
    in_rows, in_bytes = (fall_of(marks, now, Reason.ROWS, unit) for unit in ("row", "byte"))
    if lost_rows := _if_few_are_left(in_rows, last, limits, limits.min_rows):
        return lost_rows
    has_columns = last.is_vital or last.count >= limits.min_rows
    return None if has_columns else _if_fallen(in_bytes, 1 - _HARDLY_ANY, _OTHER_BYTES)


def _column(marks: Sequence[Mark], now: Measure | None, limits: Thresholds) -> Loss | None:
    """A few rows are like a text, which is rewritten."""
    share = limits.loss if marks[0].measure.count >= limits.min_rows else limits.text_loss
    return _if_fallen(fall_of(marks, now, Reason.ROWS, "byte"), share, _VITAL_BYTES)


def _schedule(marks: Sequence[Mark], now: Measure | None, limits: Thresholds) -> Loss | None:
    fall = fall_of(marks, now, Reason.SCHEDULE, "job")
    emptied = _if_fallen(fall, 1, limits.min_jobs) if marks[0].measure.count else None
    return emptied or _if_fallen(fall, limits.loss, limits.min_rows) or _if_fallen(fall, _MOST_JOBS, _FEW)


def _repository(marks: Sequence[Mark], now: Measure | None, limits: Thresholds) -> Loss | None:
    fall = fall_of(marks, now, Reason.HISTORY, "commit")
    if now and now.form < marks[0].measure.form:
        return fall._replace(reason=Reason.UNREADABLE)
    return _if_fallen(fall, limits.loss, 1)


_RULES: dict[PartKind, Callable[[Sequence[Mark], Measure | None, Thresholds], Loss | None]] = {
    PartKind.DATABASE: _database,
    PartKind.TABLE: _table,
    PartKind.COLUMN: _column,
    PartKind.SCHEDULE: _schedule,
    PartKind.FILE: _file,
    PartKind.REPOSITORY: _repository,
    PartKind.FOLDER: _folder,
}
