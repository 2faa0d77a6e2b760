"""A made-up agent that lastgood has no profile for: a database, transcripts, notes and media."""

import json
import sqlite3
from contextlib import closing, contextmanager
from datetime import timedelta

from corpus.subject import Place, Subject
from support import trees

CHANNELS = ("telegram", "slack", "email")
KEPT_DAYS = 100
SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA user_version = 7;
CREATE TABLE sessions (id INTEGER PRIMARY KEY AUTOINCREMENT, channel TEXT NOT NULL, started_at REAL NOT NULL);
CREATE TABLE messages (
    id INTEGER PRIMARY KEY, session_id INTEGER NOT NULL REFERENCES sessions (id),
    role TEXT NOT NULL, body TEXT NOT NULL, created_at REAL NOT NULL
);
CREATE TABLE outbox (id INTEGER PRIMARY KEY, channel TEXT, body TEXT, status TEXT NOT NULL);
CREATE VIRTUAL TABLE messages_fts USING fts5 (body, content = messages, content_rowid = id);
"""
INDEXING = """
CREATE INDEX messages_by_session ON messages (session_id, id);
CREATE TRIGGER messages_indexed AFTER INSERT ON messages BEGIN
    INSERT INTO messages_fts (rowid, body) VALUES (new.id, new.body);
END;
CREATE TRIGGER messages_forgotten AFTER DELETE ON messages BEGIN
    INSERT INTO messages_fts (messages_fts, rowid, body) VALUES ('delete', old.id, old.body);
END;
CREATE TRIGGER messages_edited AFTER UPDATE OF body ON messages BEGIN
    INSERT INTO messages_fts (messages_fts, rowid, body) VALUES ('delete', old.id, old.body);
    INSERT INTO messages_fts (rowid, body) VALUES (new.id, new.body);
END;
"""
MIGRATION = """
CREATE TABLE new_messages (
    id INTEGER PRIMARY KEY, session_id INTEGER NOT NULL REFERENCES sessions (id),
    role TEXT NOT NULL, body TEXT NOT NULL, created_at REAL NOT NULL, tokens INTEGER
);
INSERT INTO new_messages SELECT *, length(body) / 4 FROM messages LIMIT {limit};
DROP TABLE messages;
ALTER TABLE new_messages RENAME TO messages;
INSERT INTO messages_fts (messages_fts) VALUES ('rebuild');
CREATE TABLE attachments (id INTEGER PRIMARY KEY, message_id INTEGER, path TEXT);
PRAGMA user_version = 8;
"""
DEFAULTS = {"model": "small", "channels": {}}


class Generic(Subject):
    MESSAGES = "messages"
    config = Place("config.json")
    database = Place("state.db")
    jobs = Place("jobs.json")
    transcripts = Place("transcripts")
    notes = Place("workspace/notes")

    def __init__(self, folder, calendar):
        super().__init__(folder, calendar)
        channels = {name: {"enabled": True, "allow": [self.prose.word() for _ in range(3)]} for name in CHANNELS}
        config = {"model": "large", "channels": channels, "time_zone": "Europe/Oslo", "rules": self.prose.paragraph()}
        trees.write(self.root, {"config.json": json.dumps(config, indent=2), "jobs.json": "[]"})

    @contextmanager
    def _connected(self):
        is_new = not self.database.exists()
        with closing(sqlite3.connect(self.database)) as connection, connection:
            connection.execute("PRAGMA synchronous = OFF")
            if is_new:
                connection.executescript(SCHEMA + INDEXING)
            yield connection

    def template(self, name):
        return f"# {name}\n\nYou are a helpful assistant. Edit this file to make it your own.\n"

    def reset_config(self):
        self.config.write_text(json.dumps(DEFAULTS, indent=2))

    def chat(self, conversations):
        prose, now = self.prose, self.now.timestamp()
        with self._connected() as database:
            for _ in range(conversations):
                opening = "INSERT INTO sessions (channel, started_at) VALUES (?, ?)"
                session = database.execute(opening, (prose.choice(CHANNELS), now)).lastrowid
                roles = ("user", "assistant") * prose.randint(2, 12)
                turns = [{"role": role, "body": prose.paragraph(), "at": now + at} for at, role in enumerate(roles)]
                saying = "INSERT INTO messages (session_id, role, body, created_at) VALUES (?, ?, ?, ?)"
                database.executemany(saying, [(session, *turn.values()) for turn in turns])
                lines = "".join(json.dumps(turn) + "\n" for turn in turns)
                trees.write(self.transcripts, {f"{session:05}.jsonl": lines})

    def _read_jobs(self):
        return json.loads(self.jobs.read_text())

    def _write_jobs(self, jobs):
        self.jobs.write_text(json.dumps(jobs, indent=2))

    def add_job(self, name, hours, once=False):
        job = {"name": name, "prompt": self.prose.paragraph(1, 3), "hours": hours, "once": once}
        self._write_jobs([*self._read_jobs(), job | {"next_run": self.now.timestamp() + hours * 3600}])

    def remove_job(self, name):
        self._write_jobs([job for job in self._read_jobs() if job["name"] != name])

    def run_jobs(self):
        """What a job says goes through the outbox, which is cleared of sent messages each Monday."""
        jobs, now = self._read_jobs(), self.now.timestamp()
        due = [job for job in jobs if job["next_run"] <= now]
        with self._connected() as database:
            database.execute("UPDATE outbox SET status = 'sent'")
            if self.now.weekday() == 0:
                database.execute("DELETE FROM outbox")
            for job in due:
                database.execute("INSERT INTO outbox VALUES (NULL, 'slack', ?, 'pending')", (self.prose.paragraph(),))
                job["next_run"] = now + job["hours"] * 3600
        self._write_jobs([job for job in jobs if not (job["once"] and job in due)])

    def _forget(self, condition, *values):
        with self._connected() as database:
            for (session,) in database.execute(f"SELECT id FROM sessions WHERE {condition}", values).fetchall():
                database.execute("DELETE FROM messages WHERE session_id = ?", (session,))
                database.execute("DELETE FROM sessions WHERE id = ?", (session,))
                (self.transcripts / f"{session:05}.jsonl").unlink()

    def prune(self):
        self._forget("started_at < ?", (self.now - timedelta(days=KEPT_DAYS)).timestamp())

    def delete_a_conversation(self):
        self._forget("id = (SELECT max(id) - 5 FROM sessions)")

    def migrate(self, limit=-1):
        with self._connected() as database:
            database.executescript(MIGRATION.format(limit=limit) + INDEXING)

    def upgrade(self):
        self.migrate()
        config = json.loads(self.config.read_text())
        config |= {"version": 2, "models": {"primary": config.pop("model"), "fallback": "small"}}
        self.config.write_text(json.dumps(config, indent=4, sort_keys=True))
