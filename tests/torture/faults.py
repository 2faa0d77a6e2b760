"""Kills, failed writes and power cuts, each at one numbered write of an operation that runs in a child process."""

import errno
import os
import pickle
import shutil
import signal
import sqlite3
import threading
import time
import traceback

import pytest

from lastgood.backup import hints
from lastgood.base import durable, open_files
from lastgood.errors import LastgoodError
from lastgood.session import home_database
from lastgood.state.databases import sqlite_files
from torture.power import Disk
from torture.rig import Rig, rig

_WRITES = {
    os: ("fsync", "pwrite", "pwritev", "ftruncate", "mkdir", "rmdir", "rename", "replace", "link", "unlink", "chmod"),
    durable: ("_rename_with", "sync_file_system"),
    shutil: ("copyfile",),
    sqlite_files: ("editing_copy",),
    home_database: ("_opened",),
    hints.Hints: ("add_pack", "put_folder"),
}
_RENAMES = ("rename", "replace", "_rename_with")
_POWER = ("power", "power at a rename")
_EPISODE = 25


class _Saboteur:
    def __init__(self, subject, fault, at, is_after):
        self.count = 0
        self._fault, self._at, self._is_after = fault, at, is_after
        self._disk = Disk(subject.folder) if fault in _POWER else None
        self._one_at_a_time = threading.RLock()
        self._has_struck = False
        patch = pytest.MonkeyPatch()
        # The disk holds every file open, and there is no agent that could.
        patch.setattr(open_files, "of_process", lambda pid: ())
        for owner, names in _WRITES.items():
            for name in names:
                patch.setattr(owner, name, self._wrapped(name, getattr(owner, name)))

    def _wrapped(self, name, original):
        def write(*arguments, **options):
            with self._one_at_a_time:
                if self._has_struck:
                    return original(*arguments, **options)
                is_counted = name in _RENAMES or self._fault != "power at a rename"
                self.count += is_counted
                is_now = is_counted and self.count == self._at
                if is_now and not (self._is_after and self._fault != "error"):
                    self.strike(name)
                result = original(*arguments, **options)
                if self._disk:
                    self._note(name, arguments)
                if is_now:
                    self.strike(name)
                return result

        return write

    def _note(self, name, arguments):
        if name == "fsync":
            self._disk.sync(os.readlink(f"/proc/self/fd/{arguments[0]}"))
        elif name == "sync_file_system":
            self._disk.sync_all()
        elif name in _RENAMES:
            self._disk.renamed(*arguments[:2])

    def strike(self, name=""):
        if self._fault == "error":
            if name == "_opened":
                error = sqlite3.OperationalError("database or disk is full")
                error.sqlite_errorcode = sqlite3.SQLITE_FULL
                raise error
            if name in _WRITES[hints.Hints]:
                raise LastgoodError("Could not use the cache.", "Its SQLite errors are always reported like this.")
            number = errno.EIO if self._is_after else errno.ENOSPC
            raise OSError(number, os.strerror(number))
        # For good, so that no other thread writes to a disk that has no power.
        self._one_at_a_time.acquire()
        self._has_struck = True
        if self._disk:
            self._disk.lose_power(names_survive=self._is_after)
        os.kill(os.getpid(), signal.SIGKILL)


def run_in_child(subject, operation, fault, at, *, is_after=False, seconds=None):
    """Returns how many writes it made, or None if it did not get to its end."""
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            saboteur = _Saboteur(subject, fault, at, is_after)
            try:
                subject.run(operation)
            except (LastgoodError, OSError):
                # The command line words an OSError as it does any other failure.
                if fault != "error" or saboteur.count < at:
                    raise
            os.write(writing, pickle.dumps((saboteur.count, subject.acknowledged)))
            if fault in _POWER and at:
                saboteur.strike()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(writing)
    if seconds is not None:
        time.sleep(seconds)
        os.kill(pid, signal.SIGKILL)
    with open(reading, "rb") as pipe:
        said = pipe.read()
    assert os.waitpid(pid, 0)[1] in (0, signal.SIGKILL), f"'{operation}' failed by a fault of its own"
    # The child's clock has moved on.
    subject.calendar.now += subject.calendar.now.resolution * 60_000_000
    if not said:
        return None
    count, subject.acknowledged = pickle.loads(said)
    return count


def _measure(subject, operation, fault="kill"):
    subject.prepare(operation)
    started = time.monotonic()
    writes = run_in_child(subject, operation, fault, 0)
    seconds = time.monotonic() - started
    subject.check_snapshots()
    return writes, seconds


def _at_random(seed, count, fault):
    """Returns how many struck before the operation's end."""
    struck, measured = 0, {}
    with rig(seed) as subject:
        while struck < count:
            operation = subject.random.choice(Rig.OPERATIONS)
            writes, seconds = measured[operation] = measured.get(operation) or _measure(subject, operation)
            subject.prepare(operation)
            share, is_after, by_clock = (
                subject.random.random(),
                subject.random.random() < 0.5,
                subject.random.random() < 0.25,
            )
            # A power cut may also come just after the end, when the work has been acknowledged.
            at = 1 + int(share * writes * (1.3 if fault == "power" else 1))
            timer = share * seconds if by_clock and fault == "kill" else None
            try:
                ended = run_in_child(subject, operation, fault, 0 if timer else at, is_after=is_after, seconds=timer)
                struck += ended is None or fault == "power"
                subject.check_after_fault(operation)
            except Exception as error:
                error.add_note(f"{fault} in '{operation}' at write {at} of about {writes}, after={is_after}, {timer=}")
                raise
    return struck


def kills(seed, count=_EPISODE):
    return _at_random(seed, count, "kill")


def power_cuts(seed, count=_EPISODE):
    return _at_random(seed, count, "power")


def _in_turn(seed, operations, fault, step):
    """The seed picks the operation, and which of the fault's two forms it meets."""
    operation, is_after = operations[seed % len(operations)], bool(seed // len(operations) % 2)
    at, tried, writes = 1, 0, 1
    while at <= writes:
        with rig(seed) as subject:
            writes = _measure(subject, operation, fault)[0]
            for at in range(at, min(writes + 1, at + _EPISODE * step), step):  # noqa: B020
                subject.prepare(operation)
                try:
                    run_in_child(subject, operation, fault, at, is_after=is_after)
                    subject.check_after_fault(operation)
                except Exception as error:
                    error.add_note(f"{fault} in '{operation}', number {at} of about {writes}")
                    raise
                tried += 1
            at += step
    return tried


def failed_writes(seed, step=1):
    """A full disk or an I/O error at each write of one operation."""
    return _in_turn(seed, Rig.OPERATIONS, "error", step)


def cuts_at_renames(seed, step=1):
    """A rename is where a restore says that something is done, which a rerun then believes."""
    return _in_turn(seed, Rig.RESTORES, "power at a rename", step)
