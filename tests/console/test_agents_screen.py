"""The console's first screen: how each agent is now, and what to press."""

import threading

from lastgood.base import durable
from support.console import add_agent, drive


def test_hosts_that_hang_delay_no_other(site):
    for name in ("aa", "ab", "ac"):
        add_agent(site, name)
    site.backup()
    durable.remove_tree(site.root)
    operator, release = site.operator, threading.Event()

    async def script(hands):
        operator.pulse = lambda name, since: (name == "ada" or release.wait()) and site.operator.pulse(name, since)
        await hands.pilot.press("R")
        await hands.until(">ada wiped")
        assert len(hands.app.tasks.running) == 3
        release.set()

    drive(operator, script, from_launch=True)
