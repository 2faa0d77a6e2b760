"""Staging the demo in a scratch folder, and leaving nothing of it behind."""

import shlex
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from lastgood.admin.schedule import jobs
from lastgood.base import durable
from lastgood.base.home import Home
from lastgood.base.progress import Progress, Tick, silent
from lastgood.config.settings import Notify
from lastgood.demo.demo_agent import DemoAgent
from lastgood.demo.stories import STORIES, Cast
from lastgood.errors import LastgoodError, explained
from lastgood.format.receipts import JOBS
from lastgood.operator import Operator

_PATIENCE_SECONDS = 3


@dataclass(frozen=True)
class Incident:
    operator: Operator
    #: The agent that is to be restored.
    agent: DemoAgent
    name: str
    story: str = "An upgrade has just corrupted ada's database and deleted its drafts."


@contextmanager
def staged_incident(progress: Progress = silent, *, alone: bool = False) -> Iterator[Incident]:
    """Stage the demo for the length of the block. With `alone`, only the agent of the incident is set up."""
    is_over = threading.Event()

    def progress_until_over(tick: Tick) -> None:
        if is_over.is_set():
            raise KeyboardInterrupt
        progress(tick)

    earlier_threads = set(threading.enumerate())
    with explained("make a scratch folder for the demo"):
        folder = Path(tempfile.mkdtemp(prefix="lastgood-demo-")).resolve()
    casts: list[Cast] = []
    staging = ThreadPoolExecutor(len(STORIES))
    try:
        operator = Operator(Home.at(folder / "home"))
        operator.set_alarm(Notify(command=f"cat >> {shlex.quote(str(folder / 'alarms.log'))}"))
        names = list(STORIES)[:1] if alone else list(STORIES)
        casts += [Cast(operator, folder, name, progress_until_over) for name in names]
        with explained("stage the demo"):
            for story in as_completed([staging.submit(STORIES[cast.name], cast) for cast in casts]):
                story.result()
        staging.shutdown()
        yield Incident(operator, casts[0].agent, casts[0].name)
    finally:
        with _undisturbed():
            is_over.set()
            staging.shutdown()
            _end_work(folder, set(threading.enumerate()) - earlier_threads)
            for cast in casts:
                _dismiss(cast)
            durable.remove_tree(folder)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """A second Ctrl+C, or the second SIGHUP of a closing terminal, must not cut the cleaning short."""
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _end_work(folder: Path, threads: set[threading.Thread]) -> None:
    """The console does not wait for its tasks when it quits. One that ran on would make the folder again."""
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while True:
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if any(str(folder) in word for word in child.cmdline()):
                    child.kill()
        if time.monotonic() > give_up or not any(thread.is_alive() for thread in threads):
            return
        time.sleep(0.02)


def _dismiss(cast: Cast) -> None:
    """Stop the agent, and take out any scheduled job that the visitor has installed for it."""
    with suppress(OSError):
        cast.agent.close()
    with suppress(LastgoodError):
        if installed := [kind for kind in JOBS if jobs.is_installed(cast.operator.home, cast.name, kind)]:
            cast.operator.remove_schedule(cast.name, installed)
