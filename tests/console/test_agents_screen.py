"""The console's first screen: how each agent is now, and what to press."""

import threading

import pytest

from lastgood.auditor import Auditor
from lastgood.base import durable
from support.console import add_agent, drive


def test_hosts_that_hang_delay_no_other(site):
    for name in ("aa", "ab", "ac"):
        add_agent(site, name)
    site.backup()
    durable.remove_tree(site.root)
    operator, release = site.operator, threading.Event()

    async def script(hands):
        def live_state(name, *arguments, **options):
            return (name == "ada" or release.wait()) and site.operator.live_state(name, *arguments, **options)

        operator.live_state = live_state
        await hands.pilot.press("R")
        await hands.until(">✗ ada unknown root is gone")
        assert hands.screen.count("looking…") == 3
        release.set()

    drive(operator, script, from_launch=True)


@pytest.mark.slow
def test_damage_shows_by_itself_and_after_the_restore_undo_stays_in_reach(agent_site, demo_agent, monkeypatch):
    monkeypatch.setattr("lastgood_console.shared_state._REFRESH_SECONDS", 1)
    monkeypatch.setattr("lastgood_console.shared_state._REST_FACTOR", 1)
    agent_site.backup()

    async def script(hands):
        assert "ada running sound" in hands.screen
        demo_agent.break_down()
        await hands.until("ada stopped agent.db corrupt")
        assert "The database agent.db is corrupt, and the agent is not running." in hands.screen
        await hands.press("r", "c")
        await hands.type("ada")
        await hands.press("n", "escape", "1")
        assert "ada running sound" in hands.screen
        assert "Plan the restore" not in hands.screen
        await hands.press("r", "1", "U", "U")
        assert "Undo the restore of ada?" in hands.screen

    drive(agent_site.operator, script, from_launch=True)


def test_a_typo_spoils_one_row_until_it_is_mended(site, same_process):
    add_agent(site, "bob")
    settings = site.machine.home.settings_file
    sound = settings.read_text()
    settings.write_text(sound.replace("[agents.ada]\n", "[agents.ada]\nrutime = 1\n"))

    async def script(hands):
        assert all(words in hands.screen for words in (">✗ ada unknown bad settings", "rutime", "bob unknown sound"))
        await hands.press(*"23456789")
        settings.write_text(sound)
        await hands.press("1", "R")
        assert "ada unknown sound" in hands.screen

    drive(site.operator, script, from_launch=True)


def test_the_checklist_does_what_is_missing_by_enter_or_a_click(site, same_process):
    async def script(hands):
        await hands.click("✗  Backed up")
        assert site.states() == ["unproven"]
        await hands.press("escape")
        assert "✓ Backed up" in hands.screen
        assert ">✗ A copy off the machine" in hands.screen
        await hands.press("j", "j", "enter", "escape")
        assert "✓ Drilled" in hands.screen
        assert "Nothing is wrong with it now." in hands.screen

    drive(site.operator, script, size=(120, 40), from_launch=True)


def test_tabs_footer_and_rows_can_be_clicked_and_audit_mode_has_no_writing_action(furnished):
    async def script(hands):
        assert not any(action.dangerous for action in hands.app.palette_actions())
        await hands.click("? help")
        assert "deep check" in hands.screen
        assert "Take a snapshot" not in hands.screen
        await hands.click("Esc closes this")
        await hands.click("e examine")
        assert "sound, by the deep check" in hands.screen
        await hands.click("sound  ")
        assert hands.app.view.id == "history"
        await hands.click("3 Chain")
        assert hands.app.view.id == "chain"

    drive(Auditor(furnished.machine.home), script, size=(120, 40), from_launch=True)


def test_an_agent_is_started_or_stopped_by_one_key_and_its_name(furnished, same_process):
    running = furnished.folder / "running"
    furnished.configure(commands={"probe": f"test -e {running}", "start": f"touch {running}", "stop": f"rm {running}"})

    async def script(hands):
        assert "The agent should be running, and is not" in hands.screen
        await hands.press("a")
        await hands.type("ada")
        await hands.press("escape")
        assert "ada running sound" in hands.screen
        await hands.press("S")
        await hands.type("ada")
        assert not running.exists()

    drive(furnished.operator, script, from_launch=True)
