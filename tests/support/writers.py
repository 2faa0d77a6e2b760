"""A process that keeps a database busy."""

import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

from support import trees

_ACCOUNTS = 3000
_SCRIPT = f"""
import random, sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=30)
database.executescript("PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 20")
dice = random.Random(1)
print(flush=True)
while True:
    database.execute("BEGIN IMMEDIATE")
    amount = dice.randrange(1, 1000)
    for sign in (1, -1):
        account = dice.randrange({_ACCOUNTS})
        database.execute("UPDATE accounts SET balance = balance + ? WHERE id = ?", (sign * amount, account))
    database.execute("UPDATE transfers SET made = made + 1")
    database.execute("COMMIT")
"""


@contextmanager
def moving_money(path):
    """The balances add up to zero in every committed state. Yields a function that counts the transfers."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE transfers (made); INSERT INTO transfers VALUES (0);"
            "CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance, padding);"
        )
        database.executemany("INSERT INTO accounts VALUES (?, 0, zeroblob(1000))", [(n,) for n in range(_ACCOUNTS)])
        database.commit()
    with subprocess.Popen([sys.executable, "-c", _SCRIPT, path], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            yield lambda: trees.sql(path, "SELECT made FROM transfers")[0][0]
            assert writer.poll() is None, "the writer met an error"
        finally:
            writer.kill()
