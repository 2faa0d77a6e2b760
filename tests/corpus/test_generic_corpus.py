"""Both errors of the verdict 'last-good', on an agent of no known kind. `pytest -s` prints the figures."""

import pytest

from corpus import losses, year
from corpus.generic import Generic
from corpus.generic_losses import GENERIC
from support.calendar import Calendar
from support.site import Site

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def test_no_loss_becomes_last_good(tmp_path, machine, monkeypatch):
    agent = Generic(tmp_path, Calendar(monkeypatch, losses.DAYS_AGO))
    losses.try_losses(Site(tmp_path, machine), agent, GENERIC, days=60)


def test_an_ordinary_year_raises_at_most_two_alarms(tmp_path, machine, monkeypatch):
    agent = Generic(tmp_path, Calendar(monkeypatch, year.DAYS))
    year.live_a_year(Site(tmp_path, machine), agent)
