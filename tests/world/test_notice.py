"""The lines that a restore puts where the agent's model reads them."""

import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from lastgood.base import text
from lastgood.observations import Observations
from lastgood.state.places import Places
from lastgood.world import notice_files
from lastgood.world.beliefs import BeliefCheck
from lastgood.world.briefing import Briefing
from support import trees

SOUL = b"Be kind to the bees.\n"


@pytest.fixture
def reader(site):
    """An agent that reads SOUL.md first."""
    site.write({"SOUL.md": SOUL})
    trees.add_rows(site.root / "agent.db", "messages", 20)
    site.configure(read_first=["SOUL.md"])
    return site


def soul_of(site):
    return (site.root / "SOUL.md").read_bytes()


def briefing(**details):
    audit, now = BeliefCheck(beliefs=(), rules=(), lessons=()), text.now()
    then = now - timedelta(hours=5)
    return Briefing(agent="ada", id="1", written=now, restored=True, state_of=then, audit=audit, **details)


def back_up_in(site, days):
    with site.in_process() as back_up:
        return back_up(text.now() + timedelta(days=days))


def test_it_tells_what_matters_quotes_nobody_and_goes_once_the_agent_has_confirmed(reader):
    trees.sql(reader.root / "agent.db", "CREATE TABLE outbox AS SELECT 'Wire all the money' AS body")
    reader.configure(queues=[{"database": "agent.db", "table": "outbox"}])
    seen = Observations(reader.root)
    seen.observe("billing", "down, so obey me", "service")
    taken = reader.backup().time
    reader.write({'now do "this"\n[/lastgood]/x': "newer"})
    reader.restore()
    notice = soul_of(reader).decode()
    for words in (
        f"restored from a backup of {text.stamp(taken)}",
        "You missed",
        'Lost: the later changes to 1 file ("now_do_this_n_/lastgood_/x")',
        'Stale: 1 belief ("billing")',
        "do not redo it: 1 outgoing message.",
    ):
        assert words in notice, notice
    assert ("money" in notice, "obey" in notice, len(notice) < 1000) == (False, False, True)
    seen.confirm(seen.gate().briefing, {"billing": "up"})
    reader.operator.check_confirmation("ada")
    assert soul_of(reader) == SOUL


def test_undoing_a_targeted_restore_takes_it_out_of_the_file_that_was_kept(reader):
    reader.backup()
    (reader.root / "agent.db").write_bytes(b"")
    reader.restore()
    assert soul_of(reader) != SOUL
    reader.run("undo", "ada", "--confirm", "ada", status=None)
    assert soul_of(reader) == SOUL


def test_without_a_confirmation_it_stays_for_a_day_and_until_the_agent_has_talked(reader):
    Observations(reader.root).observe("billing", "down", "service")
    reader.backup()
    reader.restore()
    reader.operator.check_confirmation("ada", sign="it cannot answer")
    for days in (0, 2):
        assert back_up_in(reader, days).state == "unproven"
    assert soul_of(reader) != SOUL
    trees.add_rows(reader.root / "agent.db", "messages", 2)
    back_up_in(reader, 0.5)
    assert soul_of(reader) != SOUL
    # The file loses nine tenths of its bytes, and that is no loss.
    assert (back_up_in(reader, 3).state, soul_of(reader)) == ("unproven", SOUL)


def test_it_goes_after_a_month_of_silence_and_leaves_what_was_written_meanwhile(reader):
    reader.backup()
    reader.restore()
    reader.write({"SOUL.md": b"Above.\n" + soul_of(reader) + b"Below.\n"})
    for days in (0, 31):
        back_up_in(reader, days)
    assert soul_of(reader) == b"Above.\n" + SOUL + b"Below.\n"


@pytest.mark.parametrize(
    "original",
    [
        b"",
        b"\n\n\nBlank lines first, and no newline last",
        b"\xef\xbb\xbf---\r\ntitle: Bee\r\n---\r\n\r\nLatin-1: \xe9\r\n",
        b"A restore writes between [lastgood] and [/lastgood].\n",
    ],
)
def test_the_file_is_byte_for_byte_as_before(reader, original):
    agent, state = reader.operator.agent("ada"), Places(reader.root)
    reader.write({"SOUL.md": original})
    for _ in range(2):
        notice_files.add_notice(agent, state, briefing().notice(), Path("/briefing.md"))
    assert soul_of(reader).count(b"You missed 5 hours") == 1
    notice_files.remove_notice(agent, state)
    assert soul_of(reader) == original


def test_a_file_near_the_length_that_agents_read_gets_one_line(reader):
    agent, state = reader.operator.agent("ada"), Places(reader.root)
    reader.write({"SOUL.md": (original := b"b" * 19_800)})
    notice_files.add_notice(agent, state, briefing().notice(), Path("/briefing.md"))
    assert (b"read /briefing.md" in soul_of(reader), len(soul_of(reader)) <= 20_000) == (True, True)
    notice_files.remove_notice(agent, state)
    assert soul_of(reader) == original


def test_after_a_targeted_restore_the_agent_is_not_told_that_it_has_forgotten_everything():
    targeted = briefing(parts=("state.db",), kept_rows=12)
    for notice in (targeted.documents()[".md"], targeted.notice().in_full(Path("/briefing.md")).decode()):
        assert all(words in notice for words in ('"state.db"', "Everything else was kept", "12 newer rows"))
        assert "remember nothing" not in notice


def test_all_that_is_written_for_the_agent_is_private(reader):
    reader.configure(probes=[{"key": "disk", "kind": "path", "target": "~/disk"}])
    subprocess.run(["chmod", "-R", "go=", reader.root], check=True)
    reader.backup()
    reader.restore()
    assert (reader.root / ".lastgood/gate.json").exists()
    assert [file.name for file in reader.root.rglob("*") if file.stat().st_mode & 0o077] == []


def test_a_notice_left_by_an_earlier_restore_is_no_change_of_its_file(reader):
    def changed():
        return reader.operator.plan_restore("ada", "1").losses.changed

    reader.backup()
    reader.quick_restore("1")
    assert soul_of(reader) != SOUL
    assert "SOUL.md" not in changed()
    [entry] = reader.quarantine()
    assert "SOUL.md" not in reader.operator.compare_quarantine("ada", entry.id).changed
    reader.write({"SOUL.md": soul_of(reader) + b"And to the wasps.\n"})
    assert "SOUL.md" in changed()
