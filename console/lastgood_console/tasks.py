"""Slow work, off the screen's thread."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from textual.message import Message
from textual.message_pump import MessagePump

from lastgood.errors import LastgoodError, own_fault
from lastgood.progress import Progress, Tick
from lastgood_console.pace import Pace

R = TypeVar("R")


class Later(Message):
    """Carries a call from a task's thread to the screen's."""

    def __init__(self, call: Callable[[], object]) -> None:
        super().__init__()
        self.call = call


@dataclass(eq=False)
class Task(Generic[R]):
    label: str
    work: Callable[[Progress], R]
    done: Callable[[R], object]
    #: Without this, a failure opens a dialog.
    failed: Callable[[LastgoodError], object] | None = None
    writes: bool = False
    tick: Tick | None = None
    pace: Pace = field(default_factory=Pace)


class Tasks:
    """Daemon threads, and not Textual's workers: a host that hangs must not keep the console from quitting."""

    def __init__(self, screen: MessagePump, on_failure: Callable[[Task[Any], LastgoodError], None]) -> None:
        self.running: list[Task[Any]] = []
        self._screen = screen
        self._on_failure = on_failure

    @property
    def writing(self) -> Task[Any] | None:
        return next((task for task in self.running if task.writes), None)

    def start(self, task: Task[Any]) -> None:
        self.running.append(task)
        threading.Thread(target=self._run, args=(task,), daemon=True).start()

    def later(self, call: Callable[[], object]) -> None:
        self._screen.post_message(Later(call))

    def _run(self, task: Task[Any]) -> None:
        def progress(tick: Tick) -> None:
            task.tick = tick

        try:
            result = task.work(progress)
        except Exception as error:
            failure = error if isinstance(error, LastgoodError) else own_fault(error)
            self.later(lambda: self._end(task, lambda: self._on_failure(task, failure)))
        else:
            self.later(lambda: self._end(task, lambda: task.done(result)))

    def _end(self, task: Task[Any], then: Callable[[], object]) -> None:
        self.running.remove(task)
        then()
