"""The incident that each real agent goes through."""

import time
from datetime import UTC, datetime, timedelta

from real import PATIENCE
from world import SECRET_WORD

from support.programs import eventually

INVOICE, BILL = "stuck invoice", "pay the bill"


def live_through(agent, back_up):
    """The backup sees a reply on its way and a one-shot job. Both are then done, and the transcripts are corrupted."""
    world = agent.world
    agent.ask(f"noted. The word is {SECRET_WORD}", "noted")
    agent.add_job("digest", "every 6h")
    due = datetime.now(UTC) + timedelta(seconds=agent.LEAD_SECONDS)
    agent.add_job(BILL, due.isoformat(timespec="seconds"))
    jobs = agent.jobs() - {BILL}
    world.say("1", INVOICE)
    eventually(lambda: world.waiting, PATIENCE)
    back_up()
    assert datetime.now(UTC) < due, "the job was to be pending in the backup"
    world.is_flowing.set()
    eventually(lambda: world.times_sent(BILL) and BILL not in agent.jobs(), PATIENCE)
    database, table = agent.TRANSCRIPTS
    agent.sql(database, "PRAGMA wal_checkpoint(TRUNCATE)")
    [(page, size)] = agent.sql(
        database, "SELECT rootpage, page_size FROM sqlite_schema, pragma_page_size WHERE name = ?", table
    )
    with open(agent.root / database, "r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))
    assert (world.times_sent(INVOICE), world.times_sent(BILL)) == (1, 1)
    return jobs


def let_it_catch_up(agent):
    """A job of its own shows that the scheduler has had its turn."""
    agent.add_job("last job", (datetime.now(UTC) + timedelta(seconds=5)).isoformat(timespec="seconds"))
    eventually(lambda: agent.world.times_sent("last job") and "last job" not in agent.jobs(), PATIENCE)


def verdicts(site):
    return {item.summary.rpartition(": ")[2]: item.verdict for item in site.operator.held_work("ada")}


def stays_silent(agent, bot, seconds=3):
    since = time.time()
    time.sleep(seconds)
    return not agent.world.is_polled(bot, since)
