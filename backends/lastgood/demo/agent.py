"""A small agent with all the parts that make a restore hard. It runs alone, on the standard library
and a copy of `observations.py`.

It keeps messages in SQLite (WAL mode, with an FTS5 index), answers on two loopback channels, delivers its outbox
and runs its schedule. All that it does to the outside is appended to a file beyond its root: the "world".

    agent.py ROOT start [PID] | stop | probe | open SWITCH | close SWITCH | ask CHANNEL [TEXT]
"""

import fcntl
import json
import os
import select
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from lastgood.observations import Observations
else:
    sys.path.insert(0, os.path.dirname(__file__))
    from observations import Observations

CHANNELS = ("chat", "mail")
SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA user_version = 3;
CREATE TABLE messages (id INTEGER PRIMARY KEY, time REAL, channel TEXT, body TEXT);
CREATE VIRTUAL TABLE messages_search USING fts5(body, content = messages, content_rowid = id);
CREATE TRIGGER messages_added AFTER INSERT ON messages BEGIN
    INSERT INTO messages_search (rowid, body) VALUES (new.id, new.body);
END;
CREATE TABLE outbox (id INTEGER PRIMARY KEY, due REAL, channel TEXT, body TEXT, status TEXT DEFAULT 'pending');
CREATE TABLE jobs (id INTEGER PRIMARY KEY, name TEXT, due REAL, every REAL, status TEXT DEFAULT 'waiting');
"""
_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 10


def is_open(root: Path, switch: str) -> bool:
    return not (root / "switches" / f"{switch}.closed").exists()


class Service:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._config = json.loads((root / "config.json").read_text())
        self._world = Path(self._config["world"])
        self._seen = Observations(root)
        self._answered = ""
        self._database = sqlite3.connect(root / "agent.db", isolation_level=None, timeout=_PATIENCE_SECONDS)
        self._listeners: dict[str, socket.socket] = {}

    def turn(self) -> None:
        self._follow_switches()
        ready = select.select(list(self._listeners.values()), [], [], _POLL_SECONDS)[0]
        # An agent whose database is broken stays up and useless, as real ones do.
        with suppress(sqlite3.DatabaseError, OSError):
            for channel, listener in self._listeners.items():
                if listener in ready:
                    self._answer(channel, listener.accept()[0])
            if is_open(self._root, "schedules"):
                self._run_jobs()
            if is_open(self._root, "delivery"):
                self._deliver()
            self._heed_briefing()
            self._work_on_task()

    def _heed_briefing(self) -> None:
        gate = self._seen.gate()
        if not gate.is_open and gate.briefing != self._answered and gate.to_confirm == ("billing",):
            self._seen.confirm(gate.briefing, {"billing": self._look_at_billing()})
            self._answered = gate.briefing

    def _work_on_task(self) -> None:
        """Having filed a ticket, it waits to be told. Like many an agent, it never looks again by itself."""
        task = self._root / "task.txt"
        if not (task.exists() and self._seen.gate().is_open and is_open(self._root, "delivery")):
            return
        known = self._seen.fact("billing")
        if (known.value if known else self._look_at_billing()) == "up":
            self._act(f"did: {task.read_text()}")
            task.unlink()
        elif known is None:
            self._act("filed a ticket: billing is down")
            self._seen.observe("retrying billing in a loop", "it got us locked out last time", "rejected")

    def close(self) -> None:
        self._database.close()

    def _look_at_billing(self) -> str:
        with socket.socket() as link:
            state = "down" if link.connect_ex(("127.0.0.1", self._config["billing_port"])) else "up"
        self._seen.observe("billing", state, "service")
        return state

    def _follow_switches(self) -> None:
        for channel in CHANNELS:
            port_file = self._root / "run" / f"{channel}.port"
            if is_open(self._root, channel) and channel not in self._listeners:
                self._listeners[channel] = socket.create_server(("127.0.0.1", 0))
                port_file.write_text(str(self._listeners[channel].getsockname()[1]))
            elif not is_open(self._root, channel) and channel in self._listeners:
                port_file.unlink(missing_ok=True)
                self._listeners.pop(channel).close()

    def _answer(self, channel: str, caller: socket.socket) -> None:
        caller.settimeout(_PATIENCE_SECONDS)
        with caller, caller.makefile("rw", encoding="utf-8") as stream:
            if body := stream.readline().strip():
                self._database.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?)", (time.time(), channel, body))
            count, first = self._database.execute("SELECT count(*), min(id) FROM messages NOT INDEXED").fetchone()
            oldest = self._database.execute("SELECT body FROM messages WHERE id = ?", (first,)).fetchone()
            stream.write(f'I remember {count} messages. The first was "{oldest[0] if oldest else ""}"\n')

    def _run_jobs(self) -> None:
        now = time.time()
        due = self._database.execute("SELECT id, name, every FROM jobs WHERE status = 'waiting' AND due <= ?", (now,))
        for job, name, every in due.fetchall():
            self._act(f"ran: {name}")
            following = (now + every, "waiting") if every else (now, "done")
            self._database.execute("UPDATE jobs SET due = ?, status = ? WHERE id = ?", (*following, job))

    def _deliver(self) -> None:
        query = "SELECT id, channel, body FROM outbox WHERE status = 'pending' AND due <= ?"
        for message, channel, body in self._database.execute(query, (time.time(),)).fetchall():
            self._act(f"sent on {channel}: {body}")
            self._database.execute("UPDATE outbox SET status = 'sent' WHERE id = ?", (message,))

    def _act(self, deed: str) -> None:
        with self._world.open("a", encoding="utf-8") as world:
            world.write(deed + "\n")


def serve(root: Path, guardian: int) -> None:
    """Ends with the process `guardian`, so that a demo which is killed leaves nothing running."""
    with open(root / "run" / "agent.pid", "a") as pid_file:
        fcntl.flock(pid_file, fcntl.LOCK_EX)
        pid_file.truncate(0)
        print(os.getpid(), file=pid_file, flush=True)
        stopping = []
        signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
        # The database closes first, so whoever sees the lock go finds it checkpointed.
        with closing(Service(root)) as service, suppress(ProcessLookupError):
            while not stopping:
                os.kill(guardian or os.getpid(), 0)
                service.turn()


def running_pid(root: Path) -> int | None:
    with suppress(FileNotFoundError), open(root / "run" / "agent.pid") as pid_file:
        try:
            fcntl.flock(pid_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(pid_file.read() or 0) or None
    return None


def start(root: Path, guardian: str) -> None:
    if running_pid(root):
        return
    (root / "run").mkdir(exist_ok=True)
    for port_file in root.glob("run/*.port"):
        port_file.unlink()
    command = [sys.executable, "-IS", __file__, str(root), "serve", guardian]
    quiet = subprocess.DEVNULL
    subprocess.Popen(command, cwd=root, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
    _await_running(root, wanted=True)


def stop(root: Path) -> None:
    if pid := running_pid(root):
        os.kill(pid, signal.SIGTERM)
        _await_running(root, wanted=False)


def _await_running(root: Path, *, wanted: bool) -> None:
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while bool(running_pid(root)) != wanted:
        if time.monotonic() > give_up:
            raise TimeoutError(f"the agent did not {'start' if wanted else 'stop'}")
        time.sleep(0.01)


def probe(root: Path) -> str:
    if not (pid := running_pid(root)):
        raise ConnectionError("the agent is not running")
    with closing(sqlite3.connect(f"{(root / 'agent.db').as_uri()}?mode=ro", uri=True)) as database:
        return f"pid {pid}, {database.execute('SELECT count(*) FROM messages').fetchone()[0]} messages"


def ask(root: Path, channel: str, body: str = "") -> str:
    port_file = root / "run" / f"{channel}.port"
    if not (running_pid(root) and port_file.exists()):
        raise ConnectionError(f"{channel} is closed")
    address = "127.0.0.1", int(port_file.read_text() or 0)
    with socket.create_connection(address, _PATIENCE_SECONDS) as link, link.makefile("rw", encoding="utf-8") as stream:
        print(body, file=stream, flush=True)
        if not (answer := stream.readline().strip()):
            raise ConnectionError("the agent hung up")
    return answer


def main(root: Path, words: list[str]) -> None:
    match words:
        case ["serve", guardian]:
            serve(root, int(guardian))
        case ["start", *guardian_given]:
            start(root, "".join(guardian_given) or "0")
        case ["stop"]:
            stop(root)
        case ["probe"]:
            print(probe(root))
        case ["close", switch]:
            (root / "switches").mkdir(exist_ok=True)
            (root / "switches" / f"{switch}.closed").touch()
        case ["open", switch]:
            (root / "switches" / f"{switch}.closed").unlink(missing_ok=True)
        case ["ask", channel, *body]:
            print(ask(root, channel, " ".join(body)))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]).absolute(), sys.argv[2:])
    except (OSError, sqlite3.Error) as error:
        sys.exit(str(error))
