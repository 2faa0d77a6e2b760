"""The measures in a record of format 1, as an inventory. So the first backup after an upgrade has a baseline."""

import msgspec

from lastgood.format.measures import SAMPLE_DIGITS, Form, Inventory, Measure, PartKind, Shape


class _Database(msgspec.Struct):
    #: The rows of each table, and a hash of its first.
    tables: dict[str, tuple[int, str]]
    version: int
    searchable: dict[str, int] = {}


class _Measures(msgspec.Struct):
    folders: dict[str, int] = {}
    recent: dict[str, int] = {}
    databases: dict[str, _Database] = {}
    schedules: dict[str, int] = {}


def converted(measures: bytes | msgspec.Raw) -> Inventory:
    old = msgspec.json.decode(measures or b"{}", type=_Measures)
    # Bystanders were counted too, so a folder's figure tells only that it was there.
    parts = {part: Measure(PartKind.FOLDER, files, form=Form.BYTES) for part, files in old.folders.items()}
    for part, database in old.databases.items():
        counts = [rows for rows, _ in database.tables.values()]
        parts[part] = Measure(PartKind.DATABASE, sum(counts), is_vital=True, shape=Shape(database.version))
        for table, (rows, first_row) in database.tables.items():
            parts[table] = Measure(PartKind.TABLE, rows, samples=first_row[:SAMPLE_DIGITS], parent=part)
        for index, rows in database.searchable.items():
            if rows > max(counts, default=0):
                parts[index] = Measure(PartKind.TABLE, rows, parent=part)
    for part, jobs in old.schedules.items():
        parts[part] = Measure(PartKind.SCHEDULE, jobs, parent=parts[part].parent if part in parts else "")
    return Inventory(parts=parts, newest=old.recent)
