"""The restore journal. A step's start is on the disk before the step does anything."""

from pathlib import Path

import msgspec

from lastgood.live.restore_terms import RestoreStatus
from lastgood.restore.model import Restore
from lastgood.session.home_database import DatabaseSchema, reading, writing

SCHEMA = DatabaseSchema(
    "journal.db",
    1,
    (
        "CREATE TABLE restores (number INTEGER PRIMARY KEY, id TEXT UNIQUE, agent TEXT, status TEXT, details TEXT)",
        "CREATE TABLE steps (restore TEXT, position INTEGER, step TEXT, status TEXT, details TEXT,"
        " PRIMARY KEY (restore, position))",
    ),
    "Move it away, and start the restore again. The agent's state and its quarantine do not depend on it.",
)


class JournalReader:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def latest(self, agent: str) -> Restore | None:
        return self._newest("agent = ?", agent)

    def agents(self) -> set[str]:
        """The names of the agents that have been restored from this machine."""
        with reading(self._folder, SCHEMA) as database:
            return {agent for (agent,) in database.execute("SELECT DISTINCT agent FROM restores")}

    def find(self, restore_id: str) -> Restore | None:
        return self._newest("id = ?", restore_id)

    def _newest(self, condition: str, value: str) -> Restore | None:
        with reading(self._folder, SCHEMA) as database:
            for row in database.table("restores").rows_where(condition, [value], order_by="number desc", limit=1):
                steps = database.table("steps").rows_where("restore = ?", [row["id"]], order_by="position")
                document = msgspec.json.decode(row["details"]) | {
                    "status": row["status"],
                    "steps": [msgspec.json.decode(step["details"]) for step in steps],
                }
                return msgspec.convert(document, Restore)
        return None


class Journal(JournalReader):
    def save(self, restore: Restore) -> None:
        """Writes the restore down. An agent has one unfinished restore at most, so this abandons any other."""
        details = msgspec.to_builtins(restore)
        steps = details.pop("steps")
        del details["status"]
        with writing(self._folder, SCHEMA) as database:
            database.execute(
                "UPDATE restores SET status = ? WHERE agent = ? AND status = ? AND id != ?",
                [RestoreStatus.ABANDONED.value, restore.agent, RestoreStatus.UNFINISHED.value, restore.id],
            )
            row = {"id": restore.id, "agent": restore.agent, "status": restore.status.value, "details": details}
            database.table("restores").insert(row, replace=True)
            database.table("steps").insert_all(
                (
                    {
                        "restore": restore.id,
                        "position": position,
                        "step": step["step"],
                        "status": step["status"],
                        "details": step,
                    }
                    for position, step in enumerate(steps)
                ),
                replace=True,
            )
