"""The restore, by the console's keys."""

from pathlib import Path

import pytest

from lastgood.base import text
from lastgood.demo.demo_agent import FIRST_MESSAGE
from lastgood.live.restore_terms import Step
from support.console import add_agent, drive


def test_a_corrupted_agent_is_brought_back_over_ssh_by_the_consoles_keys(remote_agent_site, demo_agent, host):
    site = remote_agent_site
    demo_agent.live_a_day(text.now())
    remembered = demo_agent.ask("chat", "Remember this.")
    site.run("backup", "ada")
    demo_agent.break_down()
    with pytest.raises(ConnectionError):
        demo_agent.ask("chat")
    broken = (site.root / "agent.db").read_bytes()
    host.machine.run("backup", "ada", status=1)

    async def script(hands):
        assert "LIVE ada on box" in hands.screen
        assert "Last good is snapshot 1" in hands.screen
        await hands.press("r")
        for step in Step:
            assert f"n run {step}" in hands.screen
            if step is Step.REOPEN:
                assert demo_agent.ask("chat") == remembered
                with pytest.raises(ConnectionError, match="mail is closed"):
                    demo_agent.ask("mail")
            await hands.press("n")
            if step.needs_confirmation:
                await hands.type("ada")
            assert f"{step} done" in hands.screen
        assert "finished" in hands.screen
        await hands.press("4")
        assert "Replaced by snapshot 1." in hands.screen

    drive(site.operator, script)
    assert FIRST_MESSAGE in demo_agent.ask("mail")
    assert list((site.root / "drafts").iterdir())
    [entry] = site.quarantine()
    assert Path(entry.path, "agent.db").read_bytes() == broken


def test_only_the_typed_name_confirms(site):
    site.backup()

    async def script(hands):
        await hands.press("r", "c", "enter", "enter")
        await hands.type("yes")
        assert "'yes' is not it" in hands.screen
        await hands.press("escape")
        assert "Nothing has changed yet" in hands.screen

    drive(site.operator, script)
    assert site.operator.latest_restore("ada") is None


def test_the_console_lands_on_a_restore_that_the_command_line_began(site):
    site.backup()
    site.restore("--until", "rebuild")

    async def script(hands):
        assert "promote next" in hands.screen
        await hands.press("c")
        assert "Replace the state of ada?" in hands.screen
        await hands.type("ada")
        assert "canary done" in hands.screen

    drive(site.operator, script)


def test_a_failed_step_says_why_and_can_be_run_again(site):
    site.backup()
    site.configure(commands={"rebuild": "test -e ~/mended"})

    async def script(hands):
        await hands.press("r", "c")
        await hands.type("ada")
        assert "The rebuild command failed" in hands.screen
        await hands.press("escape")
        assert "prepare failed" in hands.screen
        (site.machine.folder / "mended").touch()
        await hands.press("n")
        assert "prepare done" in hands.screen

    drive(site.operator, script)


@pytest.mark.slow
def test_held_work_kept_files_undo_and_the_quarantine_by_keys(agent_site, demo_agent):
    site = agent_site
    demo_agent.take_on_work()
    site.backup()
    demo_agent.get_on_with_it()
    site.write({"newer.md": "worth keeping"})

    async def script(hands):
        await hands.press("r", "K")
        await hands.type("*.md")
        await hands.press("c")
        await hands.type("ada")
        assert "2 already done, 2 not done" in hands.screen
        await hands.open("Held")
        await hands.press("A")
        assert hands.screen.count("not done to release") == 2
        await hands.open("Restore")
        await hands.press("n")
        assert "Released 2 items" in hands.screen
        assert (site.root / "newer.md").exists()
        await hands.press("U")
        await hands.type("ada")
        assert "The old state is back" in hands.screen
        await hands.press("escape", "4", "slash")
        await hands.type("undone")
        await hands.press("i")
        assert "Every file matches its hash" in hands.screen
        await hands.press("escape", "P")
        await hands.type("ada")

    drive(site.operator, script)
    assert [entry.cause for entry in site.quarantine()] == ["held work"]


@pytest.mark.slow
def test_a_part_an_override_an_abort_and_an_upgrade_by_keys(site):
    site.backup()
    site.configure(commands={"validate": "test -e migrated"})

    async def script(hands):
        await hands.press("r", "p")
        await hands.type("configuration")
        await hands.press("c")
        await hands.type("ada")
        await hands.press("escape", "o")
        await hands.type("it does")
        await hands.press("n")
        assert "prepare done" in hands.screen
        await hands.press("X", "escape")
        assert "aborted" in hands.screen
        await hands.press("2", "u")
        await hands.type("touch migrated")
        await hands.press("c")
        await hands.type("ada")

    drive(site.operator, script)
    assert (site.root / "migrated").exists()


def test_on_call_gets_one_channel_open_in_five_keys_and_a_report_at_the_end(agent_site, demo_agent):
    site = agent_site
    add_agent(site, "aaa")
    demo_agent.live_a_day(text.now())
    site.backup()
    demo_agent.break_down()
    site.backup()

    async def script(hands):
        assert [reading.agent.name for reading in hands.app.view.rows.shown] == ["ada", "aaa"]
        assert all(words in hands.screen for words in (">ada suspect 1, 0m none", "r: restore 1", "is corrupt"))
        await hands.press("r")
        assert "Snapshot 2 is suspect" in hands.screen
        for _ in range(2):
            await hands.press("c")
            await hands.type("ada")
        assert FIRST_MESSAGE in demo_agent.ask("chat")
        assert "open: chat, agent closed: mail, schedules, delivery" in hands.screen
        await hands.press("c")
        assert "Timeline" in hands.screen

    drive(site.operator, script, from_launch=True)
    [report] = (site.machine.home.state / "reports").iterdir()
    assert "Snapshot 2 was taken, and is suspect; a database is corrupt" in report.read_text()
    assert site.run("report", "ada", "--incident").stdout == report.read_text()


@pytest.mark.slow
def test_a_restore_can_be_cancelled_and_closes_what_it_had_opened(agent_site, demo_agent):
    agent_site.backup()
    agent_site.restore("--until", "reconcile")
    agent_site.configure(canary_watch=200)

    async def script(hands):
        await hands.pilot.press("n")
        await hands.until("Watching the agent")
        await hands.press("ctrl+x")
        assert "The restore was cancelled" in hands.screen

    drive(agent_site.operator, script)
    assert set(agent_site.operator.latest_restore("ada").gates.values()) == {"closed"}
