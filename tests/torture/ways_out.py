"""Restores that are cut off, after which the operator does anything. An episode is one fault and what follows."""

import json
import os
import random
import signal
import sqlite3
import tempfile
import threading
import time
import traceback
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from lastgood.base import durable
from lastgood.errors import LastgoodError
from lastgood.live.restore_terms import Step
from lastgood.restore.model import Options
from lastgood.state.queues.queue_items import Fate, Filter, WorkVerdict
from support import same_process, trees
from support.calendar import Calendar
from support.machine import Machine
from support.proxy import Proxy
from support.site import Site
from support.sshd import Sshd
from torture.faults import run_in_child

ACTIONS = ("go on", "go on", "abort", "undo", "undo", "another snapshot", "backup", "second operator", "release")
_MEMORY = trees.prose("memory", 3000)
_CODE = {f"code/{number}.py": f"print({number})" for number in range(8)}
#: About how many writes each action makes.
_WRITES = {"abort": 40, "undo": 150, "backup": 40, "release": 20}
_WRITES_OF_A_RESTORE = 420


class Incident:
    """The agent is two flag files, and a turn that the rig gives it whenever they say that it runs."""

    def __init__(self, folder, patch, seed, stack, *, over_ssh):
        self.random, self.folder, self.acknowledged = random.Random(seed), folder, set()
        self.site = site = Site(folder, Machine(folder / "operator"))
        for name, value in site.machine.environment.items():
            patch.setenv(name, value)
        self.calendar = Calendar(patch, 1000)
        self.sent, self.accepted, self.notes, self.revoked = [], [], [], set()
        self.running, self.delivering, self._database = (
            folder / "running",
            folder / "delivering",
            site.root / "state.db",
        )
        site.write({"MEMORY.md": _MEMORY, "allowlist.json": json.dumps([*range(200)]), ".env": "KEY=0", **_CODE})
        self.key, self._page = 0, None
        trees.add_rows(self._database, "messages", 30)
        trees.script(self._database, "CREATE TABLE outbox (body TEXT PRIMARY KEY, status)")
        if over_ssh:
            self.server = Sshd(Machine(folder / "host"))
            stack.callback(self.server.stop)
            self.proxy = stack.enter_context(closing(Proxy(self.server.port)))
            self.server.introduce(site.machine, "box", port=self.proxy.port)
        else:
            same_process.use(patch)
        commands = {
            "start": f"touch {self.running}",
            "stop": f"rm -f {self.running}",
            "probe": f"test -e {self.running}",
        }
        commands |= {"release_delivery": f"touch {self.delivering}", "hold_delivery": f"rm -f {self.delivering}"}
        site.init(interpreter="true", host="box" if over_ssh else None)
        site.configure(commands=commands, canary_watch=0, confirm_wait=0, exclude=["/code/"], suspect={"loss": 1.0})
        site.backup()
        site.operator.refresh_kit(site.kit)
        self.machines = [site.machine, Machine(folder / "second")]
        self.machines[1].operator().recover(site.kit)
        if not over_ssh:
            # Both reach the same host, which has one signing key.
            self.machines[1].home.hosted_folder.symlink_to(site.machine.home.hosted_folder)

    def work(self):
        """A turn of the agent's, and of its owner's, who revokes someone and renews a key."""
        if not self.running.exists():
            return
        admitted = json.loads((self.site.root / "allowlist.json").read_text())
        assert not self.revoked.intersection(admitted), "it runs with someone admitted who was removed"
        self.revoked.add(admitted.pop())
        self.key += 1
        self.notes.append(note := f"note-{len(self.notes)}")
        self.site.write({f"drafts/{note}.md": note, "allowlist.json": json.dumps(admitted), ".env": f"KEY={self.key}"})
        with closing(sqlite3.connect(self._database)) as database, database:
            if self.delivering.exists():
                self.sent += database.execute(
                    "UPDATE outbox SET status = 'sent' WHERE status = 'pending' RETURNING body"
                )
            database.execute("INSERT INTO outbox VALUES (?, 'pending')", (note,))
        self.accepted.append((note,))

    def begin(self):
        """A good snapshot, more work, and then perhaps some damage."""
        self.running.touch()
        self.delivering.touch()
        self.calendar.next_day()
        self._heal()
        self.work()
        if self.site.backup().state == "suspect":
            self.site.operator.accept("ada", "latest", "an earlier state is back")
        self.work()
        if self.random.random() < 0.5:
            self.site.write({"MEMORY.md": ""})
        if self.random.random() < 0.5:
            with open(self._database, "rb") as file:
                self._page = os.pread(file.fileno(), 4096, 4096)
            trees.zero_page(self._database, "messages")

    def _heal(self):
        self.site.write({"MEMORY.md": _MEMORY})
        if self._is_corrupt():
            with open(self._database, "r+b") as file:
                os.pwrite(file.fileno(), self._page, 4096)

    def _is_corrupt(self):
        return self._database.read_bytes()[4096:8192] == bytes(4096)

    def _drafts(self):
        return {file.stem for file in self.site.root.glob("drafts/*")}

    def run(self, action):
        """It may be refused. But whatever it says it has done must be so."""
        with suppress(LastgoodError):
            self._act(action)

    def _act(self, action):
        operator = self.machines[0].operator()
        if action == "backup":
            operator.backup("ada")
        elif action == "release":
            operator.decide_held("ada", Filter(verdict=WorkVerdict.NOT_DONE), Fate.TO_RELEASE)
        elif action == "abort":
            self._check_claims(operator.abort("ada", reopen=self._reopens))
        elif action == "undo":
            self._check_claims(operator.undo("ada", confirm="ada", reopen=self._reopens))
        else:
            planned = operator.plan_restore("ada", self._snapshot if action == "another snapshot" else None, Options())
            if planned.is_open and not operator.is_mine(planned):
                planned = operator.take_over(planned, "the other one is gone")
            if not planned.has_stopped and not planned.is_open:
                (self.folder / f"before-{planned.id}").write_text(" ".join(self._drafts()))
            self._check_claims(operator.run_restore(planned, planned.steps_until(Step.REOPEN), confirm="ada"))

    def choose(self, action):
        """The choices are made here, since a child's would be lost."""
        self._reopens = self.random.random() < 0.6
        if action == "another snapshot":
            self._snapshot = str(
                self.random.choice([one.seq for one in self.site.history().snapshots if one.is_good][-4:])
            )
        if action == "second operator":
            self.machines.reverse()
        return action

    def _check_claims(self, restore):
        said = str(restore.ending.evidence) if restore.ending and not restore.is_open else ""
        if restore.status == "finished" and restore.kind == "targeted":
            assert (self._is_corrupt(), (self.site.root / "MEMORY.md").read_text()) == (False, _MEMORY), restore.why
        if restore.status in ("aborted", "undone") or restore.kind == "targeted":
            before = set((self.folder / f"before-{restore.id}").read_text().split())
            assert before <= self._drafts(), f"it is {restore.status}, and the earlier state is not there"
        assert "stays stopped" not in said or not self.running.exists(), said
        assert "open again" not in said or (self.running.exists() and self.delivering.exists()), said

    def check(self):
        root = self.site.root
        assert all((root / name).read_text() == code for name, code in _CODE.items()), "the code is not whole"
        assert (root / "MEMORY.md").read_text() in ("", _MEMORY)
        assert trees.sql(self._database, "PRAGMA integrity_check(outbox)") == [("ok",)]
        assert not self.running.exists() or (root / ".env").read_text() == f"KEY={self.key}", "an old key is in use"
        kept = {file.read_text() for file in self.folder.glob("state*/**/drafts/*") if "staging" not in file.parts}
        assert kept >= set(self.notes), f"lost: {set(self.notes) - kept}"
        assert len(set(self.sent)) == len(self.sent), f"sent twice: {self.sent}"

    def settle(self):
        """One way or the other, with no fault, the operator must get out."""
        for _ in range(3):
            operator = self.machines[0].operator()
            if (restore := operator.restore_under_way("ada")) is None:
                break
            if not operator.is_mine(restore):
                operator.take_over(restore, "the other one is gone")
            self._reopens = True
            self._act("undo" if restore.status == "being undone" else "go on")
        assert self.machines[0].operator().restore_under_way("ada") is None
        self.check()
        waiting = trees.sql(self._database, "SELECT body FROM outbox WHERE status = 'pending'")
        held = " ".join(
            f"{item.values['body']}." for item in self.site.operator.held_work("ada") if item.fate != "released"
        )
        lost = [work for work in self.accepted if work not in (*self.sent, *waiting) and f"{work[0]}." not in held]
        assert not lost, f"neither sent, waiting nor held: {lost}"


def _with_a_kill_or_a_full_disk(incident, action):
    """Returns whether the fault struck."""
    fault, at = incident.random.choice(("kill", "kill", "error")), incident.random.random()
    at = 1 + int(at * _WRITES.get(action, _WRITES_OF_A_RESTORE))
    writes = run_in_child(incident, action, fault, at, is_after=incident.random.random() < 0.5)
    return writes is None or writes >= at


def _with_a_silent_link(incident, action):
    """The link goes silent and the operator is killed. The process on the host stands still, and later goes on."""
    incident.proxy.faults[:] = [(incident.proxy.carried + incident.random.randrange(20_000, 900_000), "stall")]
    if (pid := os.fork()) == 0:
        try:
            incident.run(action)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    while incident.proxy.faults:
        if (ended := os.waitpid(pid, os.WNOHANG))[0]:
            assert ended[1] == 0, f"'{action}' failed by a fault of its own"
            incident.proxy.faults.clear()
            return False
        time.sleep(0.002)
    serving = [process for process in incident.server.descendants() if _is_serving(process)]
    _signal(serving, signal.SIGSTOP)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    threading.Timer(incident.random.uniform(0, 3), _signal, (serving, signal.SIGCONT)).start()
    return True


def _is_serving(process):
    with suppress(psutil.Error):
        return "serve" in process.cmdline()
    return False


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


@contextmanager
def _incident(seed, *, over_ssh):
    folder = Path(os.path.realpath(tempfile.mkdtemp(prefix="lastgood-torture-")))
    try:
        with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
            yield Incident(folder, patch, seed, stack, over_ssh=over_ssh)
    finally:
        durable.remove_tree(folder)


def _episodes(seed, count, strike, *, over_ssh):
    struck, story = 0, []
    with _incident(seed, over_ssh=over_ssh) as incident:
        try:
            while struck < count:
                incident.begin()
                story.append("a new incident")
                for action in ("go on", *incident.random.choices(ACTIONS, k=6)):
                    story.append(incident.choose(action))
                    if strike(incident, action):
                        struck += 1
                        story[-1] += " (cut off)"
                    incident.check()
                    incident.work()
                incident.settle()
        except Exception as error:
            error.add_note(f"after: {', '.join(story[-16:])}")
            raise
    return struck


def ways_out(seed, count=25):
    return _episodes(seed, count, _with_a_kill_or_a_full_disk, over_ssh=False)


def ways_out_over_ssh(seed, count=10):
    return _episodes(seed, count, _with_a_silent_link, over_ssh=True)
