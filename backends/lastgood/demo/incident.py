"""Staging the incident. Only the dates are made up: every snapshot is taken by the code that takes yours."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from lastgood.backup.backup_order import Order, run_backup
from lastgood.base import durable, text
from lastgood.base.home import Home
from lastgood.base.progress import Progress, Tick, silent
from lastgood.config.settings import AgentSettings
from lastgood.demo.demo_agent import DemoAgent
from lastgood.errors import explained
from lastgood.hosts.local_host import LocalHost
from lastgood.operator import Operator
from lastgood.session import settings_file

_DAYS = 14
#: Days ago. A real schedule drills every night, but that would keep the demo waiting.
_DRILLED = (7, 0)


@dataclass(frozen=True)
class Incident:
    operator: Operator
    agent: DemoAgent
    name: str = "demo"
    story: str = "An upgrade has just corrupted this agent's database and deleted its drafts."


@contextmanager
def staged_incident(progress: Progress = silent) -> Iterator[Incident]:
    with explained("make a scratch folder for the demo"):
        folder = Path(tempfile.mkdtemp(prefix="lastgood-demo-")).resolve()
    incident = Incident(Operator(Home.at(folder / "home")), DemoAgent(folder / "agent", folder / "world.log"))
    try:
        with explained("stage the demo"):
            _stage(incident, folder, progress)
        yield incident
    finally:
        incident.agent.close()
        durable.remove_tree(folder)


def _stage(incident: Incident, folder: Path, progress: Progress) -> None:
    operator, agent, name = incident.operator, incident.agent, incident.name
    progress(Tick("Setting up the demo agent"))
    agent.create()
    agent.start()
    wanted = AgentSettings(root=str(agent.root), vaults=(str(folder / "vault"),), owner="")
    operator.init(name, wanted, folder / "kit.txt")
    settings_file.put_agent(operator.home.settings_file, name, agent.settings())
    # One connection for all the backups saves starting a process for each.
    with LocalHost(operator.home).connect() as host:
        for days_ago in reversed(range(_DAYS)):
            progress(Tick(f"Backing up day {_DAYS - days_ago} of {_DAYS}"))
            night = text.now() - timedelta(days=days_ago, hours=9)
            agent.live_a_day(text.now() - timedelta(days=days_ago + 1))
            if not days_ago:
                agent.take_on_work()
                agent.run_into_an_outage()
                settings_file.put_agent(operator.home.settings_file, name, agent.settings())
            host.run(run_backup, operator.agent(name), Order(dated=night, scheduled=True))
            if days_ago in _DRILLED:
                operator.drill(name, dated=night + timedelta(hours=2), scheduled=True)
        agent.live_a_day(text.now())
        agent.get_on_with_it()
        agent.mend_billing()
        agent.break_down()
        host.run(run_backup, operator.agent(name), Order())
