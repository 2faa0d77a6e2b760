"""Taking pending work out of the staged state, so that the agent does not do it a second time."""

import apsw
import msgspec

from lastgood import durable, text
from lastgood.errors import BadSettings
from lastgood.recovery.places import inside, writable
from lastgood.recovery.quarantine import Cause, Label, Slot
from lastgood.recovery.staging import Staging
from lastgood.settings import Agent, Queue
from lastgood.snapshots import databases


class Held(msgspec.Struct, frozen=True):
    queue: str
    items: int
    file: str


def hold_work(agent: Agent, staging: Staging) -> list[Held]:
    slot = Slot(staging.places, f"{staging.restore_id}-held")
    held = [_hold(queue, number, staging, slot) for number, queue in enumerate(agent.queues, 1)]
    if total := sum(queue.items for queue in held):
        reason = f"{text.count(total, 'pending item')} taken out of the snapshot, so that none is done twice."
        sizes = [file.stat().st_size for file in slot.files.iterdir()]
        slot.put_label(
            Label(
                cause=Cause.HELD_WORK,
                reason=reason,
                time=text.now(),
                restore=staging.restore_id,
                files=len(sizes),
                bytes=sum(sizes),
            )
        )
    return held


def _hold(queue: Queue, number: int, staging: Staging, slot: Slot) -> Held:
    name = f"{queue.table} in {queue.database}"
    path = inside(staging.files, queue.database)
    file = slot.files / f"queue-{number}.jsonl"
    hint = "Mend that entry under 'queues' in the settings. Pending work must be found before the agent starts."
    if path is None or not path.is_file():
        raise BadSettings(f"The snapshot has no database {queue.database}.", hint)
    staging.update(edited=True)
    rows_of = f"FROM {databases.quoted(queue.table)} WHERE ({queue.where})"
    try:
        with writable(path.parent), databases.editing_copy(path) as connection, connection:
            cursor = connection.execute(f"SELECT * {rows_of}")
            rows = [dict(zip((name for name, _ in cursor.get_description()), row, strict=True)) for row in cursor]
            if rows:
                # The rows are safe in quarantine before they leave the database.
                durable.make_folders(slot.files)
                durable.write(file, msgspec.json.Encoder().encode_lines(rows))
                connection.execute(f"DELETE {rows_of}")
    except apsw.Error as error:
        raise BadSettings(f"Could not set aside the pending rows of {name}: {error}.", hint) from error
    return Held(name, file.read_bytes().count(b"\n") if file.exists() else 0, str(file))
