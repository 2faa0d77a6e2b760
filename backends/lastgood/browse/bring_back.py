"""Bringing one plain file back from a snapshot while the agent runs on."""

import secrets

from lastgood.base import text
from lastgood.base.progress import Progress
from lastgood.browse import live_files
from lastgood.browse.sides import Saved
from lastgood.errors import LastgoodError, Refused
from lastgood.format.receipts import BROUGHT_BACK, Override
from lastgood.session.access import Access

#: Anything larger goes back by a controlled restore, which streams it.
_LARGEST_BYTES = 32 << 20


def require_confirmation(name: str, confirm: str | None) -> None:
    if confirm != name:
        raise Refused("This replaces a live file, and was not confirmed.", f"Add: --confirm {name}")


def bring_back(access: Access, snapshot: str, path: str, progress: Progress) -> str:
    """Put the file in place, and say in words what was done."""
    saved = Saved(access, snapshot, progress)
    placed = saved.file_at(path)
    if placed.entry.content.size > _LARGEST_BYTES:
        hint = live_files.in_steps(access.agent.name, saved.name, path)
        raise Refused(f"{text.printable(path)} is larger than {text.size(_LARGEST_BYTES)}.", hint)
    with saved.copy_of(placed.path) as copy, access.host.connect() as host:
        replaced = host.run(live_files.put_back, access.agent, placed.path, placed.entry, copy.read_bytes(), saved.name)
    done = f"{path} is back from {saved.name}."
    if replaced:
        done += f" The file that it replaced is in {replaced}."
    # An auditor reads receipts, and may not learn the names of files.
    event = Override(restore=f"file-{secrets.token_hex(4)}", what=BROUGHT_BACK + saved.name)
    try:
        access.record(event, f"restore {event.restore}")
    except LastgoodError as error:
        return f"{done} This is in the audit log, but not in the vault. {error.message}"
    access.details.append(f"signed as restore {event.restore}")
    return done
