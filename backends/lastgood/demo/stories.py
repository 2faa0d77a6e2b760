"""What has happened to each of the demo's agents.

Only the dates are made up. Every snapshot, drill and restore is done by the code that does yours.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from threading import Lock

import msgspec

from lastgood.backup.backup_order import Order, run_backup
from lastgood.base import text
from lastgood.base.progress import Progress, Tick
from lastgood.config.settings import AgentSettings
from lastgood.demo.demo_agent import DemoAgent
from lastgood.hosts.connection import Connection
from lastgood.hosts.local_host import LocalHost
from lastgood.live.restore_terms import Step
from lastgood.operator import Operator
from lastgood.review.weekly_review import Reviewer
from lastgood.session import settings_file
from lastgood.vaults import layout

_MEMORY = """\
# What I know

## People
- **Dana** owns the company, and reads mail before 09:00.
- **Priya** keeps the books. Send her invoices as `PDF`.

## Habits
1. Ask before paying anything over 500.
2. Keep drafts short.

> Never retry the billing service in a loop.
"""
_SETTINGS_LOCK = Lock()


class Cast:
    """One agent of the demo, with the means to give it a past."""

    def __init__(self, operator: Operator, folder: Path, name: str, progress: Progress) -> None:
        self.operator = operator
        self.name = name
        self.agent = DemoAgent(folder / "agents" / name, folder / f"{name}-world.log", seed=name)
        self.kit = folder / f"{name}-kit.txt"
        self.vault, self.second_vault = folder / "disk", folder / "nas"
        self.progress = progress

    @contextmanager
    def set_up(self, *vaults: Path, **settings: object) -> Iterator[Connection]:
        """Gives one connection for all its backups, which saves starting a process for each."""
        self.progress(Tick(f"Setting up {self.name}"))
        self.agent.create()
        (self.agent.root / "MEMORY.md").write_text(_MEMORY)
        # The second vault stands for a share that is mounted from another machine.
        check = {"off_machine": [str(self.second_vault)]} if self.second_vault in vaults else {}
        places = {"root": str(self.agent.root), "vaults": [*map(str, vaults)], "owner": "set by init", "check": check}
        # Each backup asks the interpreter for its version, and the `python3` on the PATH may be a slow wrapper.
        settings["interpreter"] = sys.executable
        wanted = msgspec.convert(self.agent.settings() | places | settings, AgentSettings)
        with _SETTINGS_LOCK:
            self.operator.init(self.name, wanted, self.kit)
        with LocalHost(self.operator.home).connect() as host:
            yield host

    def configure(self, **settings: object) -> None:
        with _SETTINGS_LOCK:
            settings_file.put_agent(self.operator.home.settings_file, self.name, settings)

    def live_a_day(self, days_ago: int) -> None:
        self.agent.live_a_day(text.now() - timedelta(days=days_ago + 1))

    def back_up(self, host: Connection, days_ago: int) -> None:
        self.progress(Tick(f"Giving {self.name} a history"))
        host.run(run_backup, self.operator.agent(self.name), Order(dated=_night(days_ago), scheduled=True))

    def drill(self, days_ago: int) -> None:
        dated = _night(days_ago) + timedelta(hours=2)
        self.operator.drill(self.name, dated=dated, scheduled=True, progress=self.progress)


def _night(days_ago: int) -> datetime:
    return text.now() - timedelta(days=days_ago, hours=7)


def _corrupted_by_an_upgrade(cast: Cast) -> None:
    """The incident. Since its last good snapshot it has done some of its pending work, and the world has changed."""
    agent = cast.agent
    with cast.set_up(cast.vault) as host:
        for days_ago in range(13, 0, -1):
            cast.live_a_day(days_ago)
            cast.back_up(host, days_ago)
        agent.start()
        cast.live_a_day(0)
        agent.take_on_work()
        agent.run_into_an_outage()
        cast.configure(**agent.settings())
        cast.back_up(host, 0)
        cast.drill(0)
        cast.operator.refresh_kit(cast.kit)
        cast.operator.try_kit(cast.kit)
        agent.live_a_day(text.now())
        agent.get_on_with_it()
        agent.mend_billing()
        agent.break_down()
        host.run(run_backup, cast.operator.agent(cast.name), Order())


def _well_kept(cast: Cast) -> None:
    """It has two vaults, a kit that was tried, a controlled restore on record, and a signed review."""
    operator, name = cast.operator, cast.name
    with cast.set_up(cast.vault, cast.second_vault, canary_watch=0) as host:
        for days_ago in range(13, -1, -1):
            cast.live_a_day(days_ago)
            if days_ago == 0:
                cast.agent.take_on_work()
            cast.back_up(host, days_ago)
    cast.drill(0)
    cast.agent.start()
    restore = operator.plan_restore(name, "last-good", progress=cast.progress)
    operator.run_restore(restore, list(Step), confirm=name, progress=cast.progress)
    operator.try_kit(cast.kit)
    with operator._access(name) as access:
        review = Reviewer(access, access.history().pick(str(restore.snapshot.seq)), cast.progress).review("")
    operator.sign_review(review, "The practice restore went as planned.")


def _leaking(cast: Cast) -> None:
    """A faulty clean-up job has been eating its messages, a few each night."""
    with cast.set_up(cast.vault) as host:
        for days_ago in range(13, -1, -1):
            if days_ago > 2:
                cast.live_a_day(days_ago)
            else:
                cast.agent.execute("DELETE FROM messages WHERE id % 9 = ?", days_ago)
            cast.back_up(host, days_ago)
            if days_ago == 1:
                cast.drill(days_ago)
    cast.operator.try_kit(cast.kit)
    cast.agent.start()


def _neglected(cast: Cast) -> None:
    """It was switched off three days ago, and a record has gone from its vault."""
    with cast.set_up(cast.vault) as host:
        for days_ago in (16, 15, 14, 12, 11, 8, 7, 4, 3):
            cast.live_a_day(days_ago)
            cast.back_up(host, days_ago)
    (cast.vault / cast.name / layout.record(layout.CHAIN, 5)).unlink()


#: By the agent's name. The incident comes first.
STORIES: dict[str, Callable[[Cast], None]] = {
    "ada": _corrupted_by_an_upgrade,
    "scout": _well_kept,
    "quill": _leaking,
    "nomad": _neglected,
}
