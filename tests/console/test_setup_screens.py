"""Setting an agent up in the console."""

import pytest

from support import trees
from support.console import drive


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
