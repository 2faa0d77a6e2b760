"""A year of ordinary life, with a backup each night and a drill each month. CORPUS_DAYS shortens it."""

import os
from contextlib import suppress
from dataclasses import dataclass

from corpus.life import Life
from corpus.nights import protect, run_night
from lastgood.errors import Refused

DAYS = 365
MOST_ALARMS = 2


@dataclass(frozen=True)
class Alarm:
    day: int
    events: tuple[str, ...]
    messages: tuple[str, ...]

    def __str__(self):
        return f"day {self.day} ({', '.join(self.events) or 'a plain day'}): {' | '.join(self.messages)}"


def live_a_year(site, subject):
    """An alarm is a night whose snapshot is not good. The operator accepts each, so that a cause counts once."""
    life, alarms, warnings = Life(subject), [], ()
    life.begin()
    protect(site, subject)
    for day in range(1, int(os.environ.get("CORPUS_DAYS", DAYS)) + 1):
        if day == 4:
            life.settle_in()
        life.next_day()
        night = run_night(site, subject.calendar, drill=day % 30 == 0)
        if not night.is_last_good:
            alarms.append(Alarm(day, tuple(life.events), night.messages))
            print(f"ALARM  {alarms[-1]}")
            with suppress(Refused):
                site.operator.accept(site.name, "latest", "That was meant.")
        elif news := [message for message in night.messages if message not in warnings]:
            print(f"warned  {Alarm(day, tuple(life.events), tuple(news))}")
        warnings = night.messages
    print(f"{type(subject).__name__}: {len(alarms)} alarms in {life.day} nights")
    assert len(alarms) <= MOST_ALARMS, "\n".join(["Ordinary life raised too many alarms:", *map(str, alarms)])
