"""Which machine runs which job: the agent's host backs up, and the operator's machine drills and checks."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from lastgood.access import Access
from lastgood.hosts.connection import Connection
from lastgood.hosts.local import LocalHost
from lastgood.progress import Progress, silent

JOBS = ("backup", "drill", "check")
R = TypeVar("R")


def on_each_machine(
    access: Access, kinds: Sequence[str], work: Callable[[Connection, str], R], progress: Progress = silent
) -> list[R]:
    results = []
    for kind in kinds:
        with (access.host if kind == "backup" else LocalHost(access.home)).connect(progress) as host:
            results.append(work(host, kind))
    return results
