"""A made-up agent's state: a busy database, transcripts, many small notes, and media. About 800 MB at scale 1.

workload.py make DIR [SCALE]
workload.py day DIR              about 1% is new or changed
"""

import json
import random
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

_SYLLABLES = [first + second for first in "bcdfghklmnprstvw" for second in ("a", "e", "i", "o", "u", "ar", "en", "it")]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        fixed = random.Random("words")
        words = ["".join(fixed.choices(_SYLLABLES, k=1 + len(str(rank)) // 2)) for rank in range(20_000)]
        # Common words fill more of the bag, roughly as in real text.
        self._bag = [word for rank, word in enumerate(words, 1) for _ in range(1 + 8000 // rank)]

    def text(self, size):
        return " ".join(self.random.choices(self._bag, k=1 + size // 6))

    def chat(self, database, count, threads):
        rows = ((self.random.randrange(threads), self.text(self.random.randint(200, 1800))) for _ in range(count))
        database.executemany("INSERT INTO turns (thread, said) VALUES (?, ?)", rows)

    def log(self, file, count):
        with file.open("a") as lines:
            lines.writelines(
                json.dumps({"at": self.random.random(), "text": self.text(900)}) + "\n" for _ in range(count)
            )


def make(root, scale=1.0):
    writer = Writer(0)
    for folder in ("logs-of-talks", "media"):
        (root / folder).mkdir(parents=True)
    with closing(sqlite3.connect(root / "state.db")) as database, database:
        database.executescript(
            "PRAGMA journal_mode = WAL;"
            "CREATE TABLE turns (id INTEGER PRIMARY KEY, thread INTEGER, said TEXT);"
            "CREATE INDEX turns_by_thread ON turns (thread);"
            "CREATE VIRTUAL TABLE search USING fts5 (said, content = turns, content_rowid = id);"
            "CREATE TRIGGER indexing AFTER INSERT ON turns BEGIN"
            " INSERT INTO search (rowid, said) VALUES (new.id, new.said); END"
        )
        writer.chat(database, int(200_000 * scale), 2000)
    for number in range(max(1, int(200 * scale))):
        writer.log(root / f"logs-of-talks/{number}.jsonl", writer.random.randint(200, 1400))
    for number in range(int(20_000 * scale)):
        note = root / f"notes/{number // 1000}/{number // 50}/{number}.md"
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(writer.text(int(writer.random.expovariate(1 / 6000))))
    for number in range(max(1, int(150 * scale))):
        (root / f"media/{number}.jpg").write_bytes(writer.random.randbytes(writer.random.randint(200_000, 2_800_000)))


def day(root):
    with closing(sqlite3.connect(root / "state.db")) as database, database:
        [(turns,)] = database.execute("SELECT max(id) FROM turns")
        writer, logs, notes = Writer(turns), sorted(root.glob("logs-of-talks/*")), sorted(root.glob("notes/*/*/*"))
        writer.chat(database, len(notes) // 10, 100)
    for file in writer.random.sample(logs, max(1, len(logs) // 10)):
        writer.log(file, 80)
    for note in writer.random.sample(notes, len(notes) // 100):
        note.write_text(note.read_text() + writer.text(400))
    (root / f"media/new-{turns}.jpg").write_bytes(writer.random.randbytes(50 * len(notes)))


if __name__ == "__main__":
    {"make": make, "day": day}[sys.argv[1]](Path(sys.argv[2]), *map(float, sys.argv[3:]))
