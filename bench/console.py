"""The real console in a terminal, with 200 agents, and 100,000 files or snapshots in one view."""

import os
import re
import select
import statistics
import subprocess
import termios
import time
from datetime import timedelta

import msgspec
import psutil
from measuring import LASTGOOD, memory_of, scratch

from lastgood.backup.backup_order import Order, run_backup
from lastgood.config.settings import AgentSettings
from lastgood.hosts.operations import Session
from lastgood.operator import Operator
from lastgood.session.catalogue import Catalogue

AGENTS, MANY, PRESSES = 200, 100_000, 40


class Terminal:
    def __init__(self):
        self._end, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (40, 120))
        self.peak, self._seen, self._since = (0, 0), b"", time.perf_counter()
        environment = os.environ | {"TERM": "xterm-256color"}
        self._process = psutil.Popen([LASTGOOD], stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
        os.close(theirs)

    def press(self, keys):
        self.idle(0.15)
        self._seen, self._since = b"", time.perf_counter()
        os.write(self._end, keys.encode())
        return self

    def until(self, pattern):
        """Seconds from the last key, or from the launch, until those words are drawn."""
        while not re.search(pattern.encode(), re.sub(rb"\x1b\[[\d;?]*\w", b"", self._seen)):
            if time.perf_counter() - self._since > 30:
                raise TimeoutError(pattern)
            self._listen(0.05)
        return time.perf_counter() - self._since

    def idle(self, seconds):
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            self._listen(0.05)

    def _listen(self, seconds):
        if select.select([self._end], [], [], seconds)[0]:
            self._seen += os.read(self._end, 1 << 16)
        else:
            self.peak = max(self.peak, (memory_of(self._process), self._process.memory_info().rss / 1e6))

    def open_agent(self, name):
        self.press("1").press(f"/{name}").press("\r").idle(0.5)
        return self.press("\r")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._end)


def set_up(folder):
    """Every agent has a real vault. Only the long history is made up, in the catalogue, and its vault is away."""
    operator = Operator()
    session = Session(operator.home)
    names = ["wide", "long", *(f"agent-{number}" for number in range(AGENTS - 2))]
    with session.resources:
        for name in names:
            (root := folder / name).mkdir()
            for number in range(MANY if name == "wide" else 3):
                (root / f"note-{number:06}").write_text(str(number))
            wanted = AgentSettings(root=str(root), vaults=(str(folder / f"{name}.vault"),), owner="")
            operator.init(name, wanted, folder / f"{name}.kit")
            run_backup.function(session, operator.agent(name), Order())
            operator.history(name)
    history = operator.history("long")
    [real] = history.snapshots
    snapshots = tuple(
        msgspec.structs.replace(real, seq=seq, time=real.time - timedelta(hours=MANY - seq))
        for seq in range(1, MANY + 1)
    )
    Catalogue(operator.home.state).put_history(msgspec.structs.replace(history, snapshots=snapshots), ())
    (folder / "long.vault").rename(folder / "away")


def report(label, seconds):
    print(f"{label}: median {1000 * statistics.median(seconds):.0f} ms, slowest {1000 * max(seconds):.0f} ms")


def main():
    with scratch() as folder:
        set_up(folder)
        subprocess.run(["sync"], check=True)
        launches = []
        for _ in range(5):
            with Terminal() as terminal:
                launches.append(terminal.until(f"{AGENTS} agents, worst first"))
        report("First screen", launches)
        with Terminal() as terminal:
            terminal.until(f"{AGENTS} agents, worst first")
            report("A key, while all agents are polled", [terminal.press("j").until("Lies in") for _ in range(PRESSES)])
            report("Opening the history", [terminal.open_agent("long").until(f"Snapshot {MANY} is")])
            report(
                f"A key among {MANY:,} snapshots",
                [terminal.press("j").until(f"Snapshot {MANY - step} is") for step in range(1, PRESSES)],
            )
            terminal.press("1").press("\x1b").idle(0.5)
            terminal.open_agent("wide").until("Snapshot 1 is")
            report("Listing the files", [terminal.press("f").until("note-000000")])
            report(
                f"A key among {MANY:,} files",
                [terminal.press("j").until(f">note-{step:06}") for step in range(1, PRESSES)],
            )
            report("To the last of them", [terminal.press("G").until(f">note-{MANY - 1:06}")])
            print("Peak memory: {:.0f} MB with its helper processes, {:.0f} MB of it its own".format(*terminal.peak))


if __name__ == "__main__":
    main()
