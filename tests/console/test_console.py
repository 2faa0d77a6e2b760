"""The console, by its keys."""

import threading
from pathlib import Path

import pytest
from textual import events

from lastgood.base import durable, text
from lastgood.demo.demo_agent import FIRST_MESSAGE
from lastgood.live.restore_terms import Step
from lastgood.session import secret_files
from support import trees
from support.console import drive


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


def test_the_chain_shows_each_link_and_where_it_breaks(three_snapshots):
    three_snapshots.record(2).unlink()

    async def script(hands):
        await hands.press("3")
        assert [line.lstrip(">").split()[:2] for line in hands.lines if " of 1 " in line] == [
            ["3", "unlinked"],
            ["2", "missing"],
            ["1", "ok"],
        ]
        await hands.press("v")
        assert "DAMAGED, 1 fault" in hands.screen

    drive(three_snapshots.operator, script)


def test_rows_can_be_filtered_copied_and_inspected(three_snapshots):
    async def script(hands):
        await hands.press("slash")
        await hands.type("300.0 kB")
        assert [row.seq for row in hands.app.view.rows.shown] == [1]
        await hands.press("y")
        assert (hands.app.clipboard, hands.toasts) == ("1", ["1"])
        await hands.press("escape", "k", "enter")
        assert "Snapshot 2 is unproven" in hands.screen

    drive(three_snapshots.operator, script)


def test_keys_are_answered_while_the_vault_hangs(site):
    site.backup()
    operator, release = site.operator, threading.Event()

    async def script(hands):
        operator.overview = lambda name: release.wait() and site.operator.overview(name)
        await hands.pilot.press("R", "question_mark")
        assert "Keys: History" in hands.screen
        await hands.pilot.press("escape")
        assert "^X cancels" in hands.screen
        release.set()
        await hands.settle()

    drive(operator, script)


def test_markup_and_control_characters_stay_text(site):
    site.write({"[/x][b]\x1b[2J\u202e.env": "secret"})
    site.backup()

    async def script(hands):
        await hands.press("r")
        assert "[/x][b]\\x1b[2J\\u202e.env" in hands.screen

    drive(site.operator, script)


def test_a_locked_key_and_an_unknown_host_are_asked_about(bare_site, host):
    site = bare_site.init(host="box")
    site.backup()
    keyring = site.machine.home.keyring_file("ada")
    secret_files.save(keyring, secret_files.load(keyring, secret_files.Keyring, None)[0], "sesame", replace=True)
    (site.machine.folder / ".ssh/known_hosts").unlink()

    async def script(hands):
        assert host.fingerprint in hands.screen
        await hands.type("yes")
        await hands.press("r")
        await hands.type("sesame")
        assert "Plan for prepare" in hands.screen

    drive(site.operator, script)


@pytest.mark.slow
def test_with_no_agent_the_console_guides_through_the_set_up(machine):
    async def script(hands):
        assert "No agent is set up yet. Press s" in hands.screen
        for key in "23456789":
            await hands.press(key)
            assert "Choose an agent first" in hands.screen
        await hands.press("1", "s", "end", "x", "enter", "end", "backspace", "enter", "enter", "enter")
        assert "Set up, 1 of 5" in hands.screen
        assert "is not a folder" in hands.screen
        await hands.press("end", "backspace", "enter", "enter", "enter", "enter")
        assert "Runtime: Hermes Agent" in hands.screen
        await hands.type("yes")
        assert "off this machine now" in hands.screen
        await hands.press("escape", "b", "escape")
        assert "hermes stopped 1, 0m" in hands.screen

    trees.write(machine.folder / ".hermes", {"config.yaml": "", "SOUL.md": ""})
    drive(machine.operator(), script, from_launch=True)


def test_a_crash_report_holds_no_local_variable(site, capsys):
    site.backup()

    async def script(hands):
        def crash():
            key = "AGE-SECRET-" + "KEY-1"
            raise RuntimeError(len(key))

        hands.app.view.draw = crash
        await hands.press("2")

    with pytest.raises(RuntimeError):
        drive(site.operator, script)
    assert "AGE-SECRET-KEY-1" not in "".join(capsys.readouterr())


def test_drills_findings_and_suspect_snapshots_show_and_can_be_acted_on(site):
    site.write({f"drafts/{number}": "x" for number in range(20)})
    site.backup()
    durable.remove_tree(site.root / "drafts")
    site.backup()

    async def script(hands):
        assert "Snapshot 2 is suspect: many files are gone" in hands.screen
        await hands.press("d")
        assert "drill passed, snapshot 1 is proven" in hands.screen
        await hands.press("escape")
        await hands.open("Drills")
        assert "The last proven snapshot is 1" in hands.screen
        await hands.open("Check")
        assert "warning Snapshot 2 is suspect" in hands.screen
        await hands.press("2", "k", "a")
        await hands.type("tidied up")
        assert "Last good is the newest snapshot, 2" in hands.screen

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


def test_keys_that_arrive_in_one_burst_act_in_order(three_snapshots):
    async def script(hands):
        for key in ("j", "slash", *"bad"):
            hands.app.post_message(events.Key(key, "/" if key == "slash" else key))
        await hands.settle()
        assert (hands.app.focused.value, len(hands.app.screen_stack)) == ("bad", 1)

    drive(three_snapshots.operator, script)
    assert three_snapshots.states() == ["unproven"] * 3
