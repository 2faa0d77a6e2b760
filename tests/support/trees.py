"""Making folders and databases, and telling whether two are the same."""

import hashlib
import os
import random
import sqlite3
import stat
from contextlib import closing
from itertools import islice


def write(folder, files):
    for name, content in files.items():
        path = folder / os.fsdecode(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def picture(folder, *, times=True):
    """All that a restore must bring back, by path."""
    found = {}
    for parent, folders, files in os.walk(bytes(folder)):
        for path in (os.path.join(parent, name) for name in folders + files):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode):
                with open(path, "rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
            else:
                content = os.fsdecode(os.readlink(path)) if stat.S_ISLNK(status.st_mode) else None
            found[os.fsdecode(os.path.relpath(path, bytes(folder)))] = (
                status.st_mode,
                times and status.st_mtime_ns,
                content,
            )
    return found


def flip_bit(path, position=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if position is None else position] ^= 1
    path.write_bytes(data)


def sql(path, statement, *values):
    with closing(sqlite3.connect(path, timeout=30)) as database, database:
        return database.execute(statement, values).fetchall()


def make_database(path, rows=200, *, wal=True):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            f"""
            PRAGMA journal_mode = {"WAL" if wal else "DELETE"};
            CREATE TABLE messages (id INTEGER PRIMARY KEY, body TEXT);
            CREATE VIRTUAL TABLE search USING fts5(body, content = messages, content_rowid = id);
            """
        )
        bodies = [(f"message {number} {noise(40, number).hex()}",) for number in range(rows)]
        database.executemany("INSERT INTO messages (body) VALUES (?)", bodies)
        database.execute("INSERT INTO search (search) VALUES ('rebuild')")
        database.commit()


def zero_page(path, table):
    """Overwrite the top page of a table."""
    [(page, size)] = sql(path, "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = ?", table)
    with open(path, "r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))


def prose(label, size):
    """A text of about that many bytes, in lines that no other label gives."""
    lines = (f"{label} remembers {noise(8, f'{label} {number}').hex()}.\n" for number in range(size))
    return "".join(islice(lines, max(1, size // (len(label) + 29))))


def add_rows(path, table, rows):
    sql(path, f"CREATE TABLE IF NOT EXISTS {table} (id INTEGER PRIMARY KEY, body TEXT)")
    counting = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
    sql(path, f"{counting} INSERT INTO {table} (body) SELECT hex(randomblob(30)) FROM n", rows)


def script(path, statements):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(statements)
