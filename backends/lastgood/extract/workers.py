"""Processes that open packs, started when first needed. Checking each block takes the GIL, so threads would not do."""

import queue
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Self, TypeVar

from lastgood.base import allocator, cores
from lastgood.base.home import Home
from lastgood.hosts.connection import Connection
from lastgood.hosts.local_host import LocalHost
from lastgood.hosts.operations import Operation, P, R, Session

Item = TypeVar("Item")
#: For one pack, and for all of a run's packs together.
_WORTH_A_MESSAGE_BYTES = 512 << 10
_WORTH_A_PROCESS_BYTES = 16 << 20
#: With one for each worker, these are the packs in flight, which is what bounds memory.
_ON_THEIR_WAY = 2


class _ThisProcess:
    def __init__(self, home: Home) -> None:
        self._session = Session(home)

    def run(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return operation.function(self._session, *args, **kwargs)

    ask = run


Worker = Connection | _ThisProcess


class Workers:
    def __init__(self, home: Home) -> None:
        allocator.tune_for_packs()
        self._home = home
        self._asked_bytes = 0
        self._host = LocalHost(home)
        self._count = cores.worker_count()
        self._threads = ThreadPoolExecutor(self._count + _ON_THEIR_WAY)
        self._idle: queue.LifoQueue[Connection | None] = queue.LifoQueue()
        for _ in range(self._count):
            self._idle.put(None)

    @contextmanager
    def one(self, size: int) -> Iterator[Worker]:
        """`size` is that of the data. For very little, starting a process would cost more than the work."""
        self._asked_bytes += size
        if size < _WORTH_A_MESSAGE_BYTES or self._asked_bytes < _WORTH_A_PROCESS_BYTES:
            yield _ThisProcess(self._home)
        else:
            with self._process() as worker:
                yield worker

    def expect(self, size: int) -> None:
        """That much is about to come, so the processes can start while the caller gets ready."""

        def start() -> None:
            with self._process():
                pass

        if size >= _WORTH_A_PROCESS_BYTES:
            self._asked_bytes += size
            for _ in range(self._count):
                self._threads.submit(start)

    @contextmanager
    def _process(self) -> Iterator[Connection]:
        worker = self._idle.get()
        try:
            worker = worker or self._host.connect()
            yield worker
        finally:
            self._idle.put(worker)

    def ahead(self, function: Callable[[Item], R], items: Iterable[Item]) -> Generator[R, None, None]:
        """Like `map`, working a window ahead of the consumer and no further. Once closed, nothing of it runs."""
        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(self._threads.submit(function, item))
                if len(pending) >= self._count + _ON_THEIR_WAY:
                    yield _first_result(pending)
            while pending:
                yield _first_result(pending)
        finally:
            _give_up(pending)

    @contextmanager
    def meanwhile(self, function: Callable[[Item], None], items: Iterable[Item]) -> Iterator[None]:
        """Works through the items while the block runs. Once it is left, nothing of that runs."""
        pending = deque(self._threads.submit(function, item) for item in items)
        try:
            yield
            while pending:
                _first_result(pending)
        finally:
            _give_up(pending)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        while not self._idle.empty():
            if worker := self._idle.get():
                worker.close()


def _first_result(pending: deque[Future[R]]) -> R:
    """It stays pending if the wait is interrupted."""
    wait([pending[0]])
    return pending.popleft().result()


def _give_up(pending: deque[Future[R]]) -> None:
    wait([future for future in pending if not future.cancel()])
