"""The drill's side on the machine that does the restoring: a private folder, which does not outlive the drill."""

import os
from pathlib import Path

import apsw
import msgspec

from lastgood.base import disk_space, durable, locks, rights, text
from lastgood.config.settings import Agent, check_name
from lastgood.errors import LastgoodError, explained
from lastgood.extract.tree_writer import TreeWriter
from lastgood.hosts.operations import LONG, Session, command
from lastgood.pending.verdicts import unreadable_queues
from lastgood.staging.staged_copy import writers
from lastgood.validate import examiner
from lastgood.validate.examiner import Contents, Examination, Mending

WRITER = "drill"


class CopyReport(msgspec.Struct, frozen=True):
    """What reading the copy has found."""

    examination: Examination
    mendings: dict[str, Mending]
    unreadable_queues: list[str]


@command("drill.begin", LONG)
def begin(session: Session, name: str, parent: str | None, contents: Contents, needed_bytes: int) -> None:
    session.resources.enter_context(locks.exclusive(session.home.lock_file(name, "drill"), f"A drill of '{name}'"))
    own_name = f"lastgood-drill-{check_name(name)}"
    folder = (Path(parent).expanduser().absolute() if parent else session.home.cache) / own_name
    # It names the folder in use, so that the next drill can clear up after a kill, wherever this one worked.
    pointer = session.home.state / "drills" / name
    with explained(f"prepare the scratch folder {folder}"):
        durable.make_folders(folder.parent)
        if rights.is_taken_on():
            # A rehearsal's copy is the agent's user's, so root is not sent there to clear it up.
            durable.remove_tree(folder)
        else:
            if pointer.exists() and (left := Path(os.fsdecode(pointer.read_bytes()))).name == own_name:
                durable.remove_tree(left)
            durable.make_folders(pointer.parent)
            durable.write(pointer, bytes(folder))
        # Rebuilding an index takes two more copies of its database.
        largest = max((entry.content.size for entry in contents.files.values() if entry.database), default=0)
        try:
            disk_space.require(folder.parent, needed_bytes + 2 * largest)
        except disk_space.NoRoom as error:
            raise LastgoodError(
                f"The drill needs more room in {folder.parent}: {error.strerror}.",
                "Free some space, or give another folder with --scratch.",
            ) from error
        writers(session)[WRITER] = TreeWriter(folder, contents.entries)
    session.resources.callback(durable.remove_tree, folder)
    session.keep(WRITER, lambda: (folder, contents))


def in_use(session: Session) -> tuple[Path, Contents]:
    def missing() -> tuple[Path, Contents]:
        raise LastgoodError("No drill has begun on this connection.", "Run the drill again.")

    return session.keep(WRITER, missing)


@command("drill.complete", LONG)
def complete(session: Session, runnable: bool = False) -> None:
    """Finish the copy. Its top folder stays private, whatever mode the snapshot gives it."""
    with explained("write the drill's copy"):
        writer = writers(session).pop(WRITER)
        writer.complete()
        if runnable:
            writer.make_runnable()
        durable.sync_file_system(in_use(session)[0])


@command("drill.examine", LONG)
def examine(session: Session, agent: Agent) -> CopyReport:
    folder, contents = in_use(session)
    mendings = {}

    def mend(path: bytes) -> None:
        file = folder / os.fsdecode(path)
        mendings[text.printable(path)] = examiner.mend_database(file, path, agent, always_refill=False)

    try:
        examination = examiner.examine(folder, contents, agent, session.progress, if_sound=mend)
        queues = [] if examination.corrupt else list(unreadable_queues(agent, folder))
    except (apsw.FullError, apsw.IOError) as error:
        raise LastgoodError(f"Could not work in {folder}: {error}.", "Check that disk, and its free space.") from error
    return CopyReport(examination, mendings, queues)


@command("drill.clear", LONG)
def clear(session: Session) -> None:
    durable.remove_tree(in_use(session)[0])
