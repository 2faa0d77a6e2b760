"""Which machine runs which job: the agent's host backs up, and the operator's machine drills and checks."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from lastgood.base.progress import Progress, silent
from lastgood.hosts.connection import Connection
from lastgood.hosts.host import Host
from lastgood.hosts.local_host import LocalHost
from lastgood.session.access import Access

JOBS = ("backup", "drill", "check")
R = TypeVar("R")


def machine_of(access: Access, kind: str) -> Host:
    return access.host if kind == "backup" else LocalHost(access.home)


def on_each_machine(
    access: Access, kinds: Sequence[str], work: Callable[[Connection, str], R], progress: Progress = silent
) -> list[R]:
    results = []
    for kind in kinds:
        with machine_of(access, kind).connect(progress) as host:
            results.append(work(host, kind))
    return results
