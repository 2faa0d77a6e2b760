"""One worker process for each core, started when first needed."""

import os
import queue
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Self, TypeVar

from lastgood import allocator
from lastgood.home import Home
from lastgood.hosts.connection import ReadOnlyConnection
from lastgood.hosts.local import LocalHost
from lastgood.hosts.operations import P, Query, R, Session

Item = TypeVar("Item")
#: For one pack, and for all of a run's packs together.
_WORTH_A_MESSAGE_BYTES = 512 << 10
_WORTH_A_PROCESS_BYTES = 16 << 20


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    def __init__(self, home: Home) -> None:
        allocator.tune_for_packs()
        self._home = home
        self._asked_bytes = 0
        self._host = LocalHost(home)
        #: The most packs in flight, which is what bounds memory: one for each worker, and two on their way.
        self.window = core_count() + 2
        self.threads = ThreadPoolExecutor(self.window)
        self._idle: queue.LifoQueue[ReadOnlyConnection | None] = queue.LifoQueue()
        for _ in range(core_count()):
            self._idle.put(None)

    def ask(self, size: int, query: Query[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """`size` is that of the data. For very little, starting a process would cost more than the work."""
        self._asked_bytes += size
        if size < _WORTH_A_MESSAGE_BYTES or self._asked_bytes < _WORTH_A_PROCESS_BYTES:
            return query.function(Session(self._home), *args, **kwargs)
        with self._worker() as worker:
            return worker.ask(query, *args, **kwargs)

    def expect(self, size: int) -> None:
        """That much is about to come, so the processes can start while the caller gets ready."""

        def start() -> None:
            with self._worker():
                pass

        if size >= _WORTH_A_PROCESS_BYTES:
            self._asked_bytes += size
            for _ in range(core_count()):
                self.threads.submit(start)

    @contextmanager
    def _worker(self) -> Iterator[ReadOnlyConnection]:
        worker = self._idle.get()
        try:
            worker = worker or self._host.connect_read_only()
            yield worker
        finally:
            self._idle.put(worker)

    def ahead(self, function: Callable[[Item], R], items: Iterable[Item]) -> Iterator[R]:
        """Like `map`, working a window ahead of the consumer and no further."""
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(self.threads.submit(function, item))
            if len(pending) >= self.window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.threads.shutdown(cancel_futures=True)
        while not self._idle.empty():
            if worker := self._idle.get():
                worker.close()
