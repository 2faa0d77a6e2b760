"""A state with one of everything that can go wrong."""

import json
import sqlite3
from contextlib import closing

from support import trees


def fill(site):
    site.write({f"memory/day-{day}.md": f"day {day}" for day in range(12)})
    site.write({f"drafts/draft-{number}.md": f"draft {number}" for number in range(30)})
    site.write(
        {
            "cron/jobs.json": json.dumps({"version": 1, "jobs": [{"id": number} for number in range(17)]}),
            "sessions/today.jsonl": '{"role": "user"}\n{"role": "agent"}\n',
            "settings.toml": "name = 'ada'\n",
            "settings.yaml": "name: ada\n",
            ".env": "KEY=secret",
        }
    )
    trees.make_database(site.root / "state.db")
    with closing(sqlite3.connect(site.root / "state.db")) as database:
        database.executescript(
            """
            PRAGMA user_version = 7;
            CREATE TABLE people (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, note TEXT);
            CREATE TABLE tasks (id INTEGER PRIMARY KEY, person REFERENCES people);
            CREATE TABLE outbox (body);
            CREATE TABLE scratch AS SELECT zeroblob(40000);
            DROP TABLE scratch;
            INSERT INTO people (name) VALUES ('first'), ('second');
            INSERT INTO tasks VALUES (1, 1);
            """
        )
