"""The demo agent from outside: installing it, giving it a past, and breaking it."""

import json
import os
import random
import shlex
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from lastgood import observations
from lastgood.demo import agent

FIRST_MESSAGE = "Hello. Please look after my inbox and my invoices."

_TASKS = ("Summarise", "Reply to", "File", "Look into", "Remind me of", "Draft a note on", "Check the figures in")
_TOPICS = ("the March invoice", "the lease", "the server bill", "the travel plan", "the tax form", "the launch post")
_DAY_SECONDS = 86400
_SECONDS_APART = 617
_JOBS = {"kind": "job", "database": "agent.db", "table": "jobs", "describe": ["name"]}


class DemoAgent:
    """Handles one copy of the program in `agent.py`. `world` is the file in which it notes all that it does."""

    def __init__(self, root: Path, world: Path, seed: int | str = 7) -> None:
        self.root = root
        self.world = world
        self._has_task = False
        self._random = random.Random(seed)
        # Bound but not listening, so that it is down until someone mends it.
        self._billing = socket.socket()
        self._billing.bind(("127.0.0.1", 0))

    def install(self) -> None:
        """Write the parts that no backup holds: its code and its credentials."""
        (self.root / "bin").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(agent.__file__, self.root / "bin" / "agent.py")
        shutil.copyfile(observations.__file__, self.root / "bin" / "observations.py")
        control = self.root / "bin" / "ctl"
        python = shlex.quote(sys.executable)
        control.write_text(f'#!/bin/sh\nexec {python} -IS "${{0%/*}}/agent.py" "${{0%/*}}/.." "$@"\n')
        control.chmod(0o755)
        (self.root / ".env").touch(0o600)
        (self.root / ".env").write_text("MODEL_API_KEY=not-a-real-key\n")

    def create(self) -> None:
        self.install()
        for folder in ("drafts", "memory"):
            (self.root / folder).mkdir()
        (self.root / "config.json").write_text(
            json.dumps({"world": str(self.world), "billing_port": self._billing.getsockname()[1]}, indent=2)
        )
        self.world.touch()
        with closing(sqlite3.connect(self.root / "agent.db")) as database:
            database.executescript(agent.SCHEMA)
        self.execute("INSERT INTO messages VALUES (NULL, ?, 'chat', ?)", time.time() - 18 * _DAY_SECONDS, FIRST_MESSAGE)
        for name, days in (("morning digest", 1), ("weekly report", 7)):
            due = time.time() + _DAY_SECONDS / 2
            self.execute("INSERT INTO jobs (name, due, every) VALUES (?, ?, ?)", name, due, days * _DAY_SECONDS)

    def settings(self) -> dict[str, Any]:
        """What its operator would put into lastgood.toml. The agent that they start ends with this process."""
        billing = {"key": "billing", "kind": "tcp", "target": f"127.0.0.1:{self._billing.getsockname()[1]}"}
        return {
            "exclude": ["/bin/"],
            "junk": ["/run/"],
            "volatile": ["/switches/"],
            "required": ["agent.db", "config.json"],
            "schedules": ["agent.db:jobs"],
            "channels": list(agent.CHANNELS),
            "canary_watch": 2,
            "commands": {
                "stop": "bin/ctl stop",
                "start": f"bin/ctl start {os.getpid()}",
                "probe": "bin/ctl probe",
                "close_channel": 'bin/ctl close "$LASTGOOD_CHANNEL"',
                "open_channel": 'bin/ctl open "$LASTGOOD_CHANNEL"',
                "probe_channel": 'bin/ctl ask "$LASTGOOD_CHANNEL"',
                "talk": 'bin/ctl ask "$LASTGOOD_CHANNEL" "$LASTGOOD_MESSAGE"',
                "hold_schedules": "bin/ctl close schedules",
                "release_schedules": "bin/ctl open schedules",
                "hold_delivery": "bin/ctl close delivery",
                "release_delivery": "bin/ctl open delivery",
            },
            "probes": [billing] if self._has_task else [],
            "rehearsal": {"start": "bin/ctl start", "expose": [sys.prefix, sys.base_prefix]},
            "queues": [
                {
                    "database": "agent.db",
                    "table": "outbox",
                    "where": "status = 'pending'",
                    "describe": ["channel", "body"],
                },
                _JOBS | {"name": "one-shot jobs", "where": "status = 'waiting' AND every IS NULL"},
                _JOBS
                | {
                    "name": "missed runs",
                    "where": "every NOT NULL AND due <= :now",
                    "accepted": "every NOT NULL",
                    "hold": {"due": ":now + every"},
                },
            ],
        }

    def control(self, *words: str) -> None:
        subprocess.run([self.root / "bin" / "ctl", *words], check=True, capture_output=True)

    def start(self) -> None:
        self.control("start", str(os.getpid()))

    def stop(self) -> None:
        agent.stop(self.root)

    def close(self) -> None:
        self.stop()
        self._billing.close()

    def ask(self, channel: str, body: str = "") -> str:
        return agent.ask(self.root, channel, body)

    def deeds(self) -> list[str]:
        """All that it has done to the outside."""
        return self.world.read_text(encoding="utf-8").splitlines()

    def execute(self, sql: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self.root / "agent.db", timeout=30)) as database, database:
            return database.execute(sql, values).fetchall()

    def live_a_day(self, day: datetime) -> None:
        requests = [self._request() for _ in range(self._random.randint(20, 60))]
        with closing(sqlite3.connect(self.root / "agent.db", timeout=30)) as database, database:
            start = day.timestamp() - len(requests) * _SECONDS_APART
            rows = [
                (start + number * _SECONDS_APART, self._random.choice(agent.CHANNELS), body)
                for number, body in enumerate(requests)
            ]
            database.executemany("INSERT INTO messages VALUES (NULL, ?, ?, ?)", rows)
        (self.root / "memory" / f"{day:%Y-%m-%d}.md").write_text("".join(f"- {body}\n" for body in requests))
        topic = self._random.choice(_TOPICS).removeprefix("the ").lower().replace(" ", "-")
        with open(self.root / "drafts" / f"{topic}.md", "a") as draft:
            draft.write(f"## {day:%d %B}\n\n{self._request()}\n\n")
        for file in (self.root / "memory" / f"{day:%Y-%m-%d}.md", Path(draft.name)):
            os.utime(file, (day.timestamp(),) * 2)

    def take_on_work(self) -> None:
        """Work that is still to do when the next snapshot is taken."""
        later = time.time() + _DAY_SECONDS
        for channel, body in (("mail", "Invoice 1042 is attached."), ("chat", "Your flight is at 09:10.")):
            self.execute("INSERT INTO outbox (due, channel, body) VALUES (?, ?, ?)", later, channel, body)
        self.execute("INSERT INTO jobs (name, due) VALUES ('pay the server bill', ?)", later)

    def run_into_an_outage(self) -> None:
        """It gets a task, finds the billing service down, files a ticket, and waits."""
        self._has_task = True
        (self.root / "task.txt").write_text("submit the quarterly report")
        self._await(lambda: len(observations.Observations(self.root).facts()) == 2)

    def mend_billing(self) -> None:
        self._billing.listen()

    def _await(self, condition: Callable[[], bool]) -> None:
        give_up = time.monotonic() + 30
        while not condition() and time.monotonic() < give_up:
            time.sleep(0.02)

    def get_on_with_it(self) -> None:
        """It sends one message and pays the bill, and takes on one more message. No snapshot knows of this."""
        self.execute("UPDATE outbox SET due = 0 WHERE channel = 'mail'")
        self.execute("UPDATE jobs SET due = 0 WHERE every IS NULL")
        self.execute(
            "INSERT INTO outbox (due, channel, body) VALUES (?, 'chat', 'The lease is signed.')",
            time.time() + _DAY_SECONDS,
        )
        due = (
            "SELECT 1 FROM outbox WHERE due = 0 AND status = 'pending'"
            " UNION SELECT 1 FROM jobs WHERE due = 0 AND status = 'waiting'"
        )
        self._await(lambda: not self.execute(due))

    def break_down(self) -> None:
        """What a bad upgrade might do: the drafts are gone, and a page of the messages is overwritten."""
        self.stop()
        shutil.rmtree(self.root / "drafts")
        [(page, page_size)] = self.execute(
            "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = 'messages'"
        )
        with open(self.root / "agent.db", "r+b") as file:
            file.seek((page - 1) * page_size)
            file.write(bytes(page_size))
        with suppress(subprocess.CalledProcessError):
            self.start()

    def _request(self) -> str:
        return f"{self._random.choice(_TASKS)} {self._random.choice(_TOPICS)}, ref {self._random.randint(100, 999)}."
