"""The restore, by the console's keys."""

import re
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
            assert ("n reopen everything" if step is Step.REOPEN else f"n run {step}") in hands.screen
            if step is Step.REOPEN:
                assert demo_agent.ask("chat") == remembered
                with pytest.raises(ConnectionError, match="mail is closed"):
                    demo_agent.ask("mail")
            await hands.press("n")
            if step.needs_confirmation:
                await hands.type("ada")
            assert f"{step} done" in hands.screen
        assert "ada is back" in hands.screen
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
        assert [hands.screen.count(words) for words in ("[ ]", "already done", "[x]")] == [4, 2, 0]
        await hands.click("The lease")
        assert "1 of 4 will be released" in hands.screen
        await hands.press("space")
        assert "0 of 4 will be released" in hands.screen
        await hands.open("Held")
        await hands.press("A")
        assert hands.screen.count("not done to release") == 2
        await hands.open("Restore")
        assert hands.screen.count("[x]") == 2
        await hands.press("n")
        assert "Still held 2 already done" in hands.screen
        await hands.press("enter")
        assert "Released 2 items" in hands.screen
        assert (site.root / "newer.md").exists()
        await hands.press("escape", "r")
        assert "U undo the last" in hands.screen
        await hands.press("U")
        await hands.type("ada")
        assert "What happened Undone. The old state" in hands.screen
        await hands.press("4", "slash")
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
        await hands.press("X")
        assert "The restore was aborted" in hands.screen
        await hands.press("2", "u")
        await hands.type("touch migrated")
        await hands.press("c")
        await hands.type("ada")

    drive(site.operator, script)
    assert (site.root / "migrated").exists()


def test_on_call_reopens_a_broken_agent_with_four_keys_and_the_name_and_gets_a_report(agent_site, demo_agent):
    site = agent_site
    add_agent(site, "aaa")
    demo_agent.live_a_day(text.now())
    site.backup()
    demo_agent.break_down()
    site.backup()

    async def script(hands):
        assert [reading.agent.name for reading in hands.app.view.rows.shown] == ["ada", "aaa"]
        assert "is corrupt" in hands.screen
        await hands.press("r")
        assert "The damaged parts, from snapshot 1" in hands.screen
        planned = counts_on(hands)
        await hands.press("c")
        assert counts_on(hands) == planned
        await hands.type("ada")
        assert FIRST_MESSAGE in demo_agent.ask("chat")
        assert all(f"{switch} closed" in hands.screen for switch in ("mail", "schedules", "delivery"))
        assert all(words in hands.screen for words in ("agent running", "chat open", "was down for"))
        await hands.press("n")
        assert all(words in hands.screen for words in ("ada is back", "Fresh backup snapshot 3", "U undo", "Timeline"))
        effects = site.operator.latest_restore("ada").effects()
        assert counts_on(hands) == planned == [len(effects.comes_back), len(effects.lost)]

    drive(site.operator, script, from_launch=True)
    assert FIRST_MESSAGE in demo_agent.ask("mail")
    assert [entry.action for entry in site.operator.trail("ada").deeds].count("restored") == 1
    [report] = (site.machine.home.state / "reports").iterdir()
    assert "Snapshot 2 was taken, and is suspect; a database is corrupt" in report.read_text()
    assert site.run("report", "ada", "--incident").stdout == report.read_text()


def counts_on(hands):
    return [int(re.findall(rf"{title} (\d+)", hands.screen)[-1]) for title in ("Comes back", "Lost")]


def set_talk(site, demo_agent, line, **settings):
    site.configure(commands=demo_agent.settings()["commands"] | {"talk": line}, **settings)


def test_at_the_canary_a_message_is_never_shell_text_and_an_answer_is_never_markup(agent_site, demo_agent):
    site, message = agent_site, "$(touch x); 'n"
    set_talk(site, demo_agent, r"""printf '[b]%s\033[2J\n' "$LASTGOOD_MESSAGE"; test ! -e silent""")
    site.backup()
    site.restore("--until", "canary")

    async def script(hands):
        await hands.press("i")
        assert ("Enter send" in hands.screen, "n reopen" in hands.screen) == (True, False)
        await hands.type(message)
        assert f"ada [b]{message}\\x1b[2J" in hands.screen
        (site.root / "silent").touch()
        await hands.type("hi")
        assert "The agent did not answer" in hands.screen
        await hands.press("escape", "n")
        assert "ada is back" in hands.screen

    drive(site.operator, script, size=(120, 40))
    assert not (site.root / "x").exists()
    assert [
        (entry.outcome, "touch" in entry.detail) for entry in site.operator.audit_log() if entry.action == "talk"
    ] == [
        ("done", False),
        ("failed", False),
    ]


def test_without_an_open_channel_to_talk_on_the_screen_names_the_canarys_and_shows_a_message_arrive(
    agent_site, demo_agent
):
    set_talk(agent_site, demo_agent, "true", talk_channel="mail")
    agent_site.backup()
    agent_site.restore("--until", "canary")

    async def script(hands):
        assert "Send ada a message on chat" in hands.screen
        assert "i talk" not in hands.screen
        demo_agent.ask("chat", "Are you there?")
        await hands.until("A message arrived")

    drive(agent_site.operator, script)


def test_a_runaway_agent_is_stopped_at_once_also_at_its_canary(agent_site, demo_agent):
    agent_site.backup()

    async def stop(hands):
        await hands.press("5", "S")
        await hands.type("ada")
        assert "agent stopped" in hands.screen
        with pytest.raises(ConnectionError):
            demo_agent.ask("chat")

    async def script(hands):
        await stop(hands)
        assert "down for" in hands.screen
        await hands.press("c")
        assert "Everything, from snapshot 1" in hands.screen
        await hands.press("c")
        await hands.type("ada")
        assert FIRST_MESSAGE in demo_agent.ask("chat")
        await stop(hands)
        assert "canary next" in hands.screen

    drive(agent_site.operator, script)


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
