"""Both errors of the verdict 'last-good', on what the real OpenClaw writes. `pytest -s` prints the figures."""

from contextlib import ExitStack, closing

import pytest
import real

from corpus import losses, year
from corpus.openclaw import OpenClaw
from corpus.openclaw_losses import OPENCLAW
from support.calendar import Calendar
from support.site import Site

pytestmark = pytest.mark.timeout(3600)


@pytest.fixture
def born(tmp_path, monkeypatch, world):
    def install(home, variables):
        agent = real.OpenClaw(home, world)
        agent.environment |= variables
        return agent

    with ExitStack() as agents:
        yield lambda days_ago: agents.enter_context(
            closing(OpenClaw(tmp_path, Calendar(monkeypatch, days_ago), install))
        )


def test_no_loss_becomes_last_good(tmp_path, machine, born):
    losses.try_losses(Site(tmp_path, machine), born(losses.DAYS_AGO), OPENCLAW, days=60)


def test_an_ordinary_year_raises_at_most_two_alarms(tmp_path, machine, born):
    year.live_a_year(Site(tmp_path, machine), born(year.DAYS))
