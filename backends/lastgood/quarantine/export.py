"""A quarantine entry, copied to this machine, with whatever its damaged databases still hold."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import msgspec

from lastgood.base import text
from lastgood.base.progress import Progress, counter
from lastgood.config.settings import Agent
from lastgood.extract import extraction
from lastgood.extract.tree_writer import Piece, TreeWriter
from lastgood.format.tree import Placed
from lastgood.hosts.connection import ReadOnlyConnection
from lastgood.live.folder_listing import examine_stopped
from lastgood.quarantine import inspection
from lastgood.state.databases import salvage, sqlite_files

_BATCH_BYTES = 8 << 20


class Export(msgspec.Struct, frozen=True, kw_only=True):
    destination: str
    files: int
    #: For each file of rescued rows: how many of each table.
    salvaged: dict[str, dict[str, int]]

    def lines(self) -> Iterator[str]:
        yield f"Copied {text.count(self.files, 'file')} to {self.destination}."
        for path, tables in self.salvaged.items():
            rescued = [f"{name} ({rows:,})" for name, rows in tables.items() if rows]
            yield f"Salvaged into {path}: {text.some(rescued, 30) or 'nothing'}."


def export(host: ReadOnlyConnection, agent: Agent, entry_id: str, destination: Path, progress: Progress) -> Export:
    entries = host.ask(inspection.files, agent, entry_id)
    advance = counter(progress, "Copying", sum(placed.entry.content.size for placed in entries))

    def write(writer: TreeWriter) -> None:
        for batch in _batches(entries):
            chunks = host.ask(
                inspection.read,
                agent,
                entry_id,
                [(entries[number].path, offset, size) for number, offset, size in batch],
            )
            advance(sum(map(len, chunks)))
            paired = zip(batch, chunks, strict=False)
            writer.write([Piece(number, offset, memoryview(data)[:size]) for (number, offset, size), data in paired])

    destination, _ = extraction.write_out(entries, write, destination)
    files = [destination / os.fsdecode(placed.path) for placed in entries if placed.entry.has_bytes]
    salvaged = {text.printable(bytes(target)): rows for file in files for target, rows in _salvaged(file, destination)}
    return Export(destination=text.printable(bytes(destination)), files=len(files), salvaged=salvaged)


def _batches(entries: list[Placed]) -> Iterator[list[tuple[int, int, int]]]:
    """Cut the files into requests of bounded size. Each piece is an entry's number, an offset and a length."""
    batch, total = [], 0
    for number, placed in enumerate(entries):
        size = placed.entry.content.size if placed.entry.has_bytes else 0
        for offset in range(0, size, _BATCH_BYTES):
            length = min(_BATCH_BYTES, size - offset)
            batch.append((number, offset, length))
            total += length
            if total >= _BATCH_BYTES:
                yield batch
                batch, total = [], 0
    yield batch


def _salvaged(file: Path, destination: Path) -> Iterator[tuple[Path, dict[str, int]]]:
    """If the file is a damaged database, write its readable rows beside it. Yields that file and its row counts."""
    target = file.with_name(f"{file.name}.salvaged")
    is_candidate = os.access(file, os.R_OK) and (sqlite_files.is_database(file) or sqlite_files.is_named_like_one(file))
    if is_candidate and file.stat().st_size >= 512 and not os.path.lexists(target):
        with tempfile.TemporaryDirectory(dir=destination) as folder:
            copy = sqlite_files.copy_stopped(file, Path(folder, "copy"))
            if examine_stopped(copy, Path(folder))[0] is None:
                yield target, salvage.salvage(copy, target)
