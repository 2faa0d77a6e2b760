"""Keys as data. One list of actions feeds the keyboard, the footer, the help and the palette."""

from collections.abc import Callable
from dataclasses import dataclass

_KEY_NAMES = {
    "question_mark": "?",
    "slash": "/",
    "colon": ":",
    "escape": "Esc",
    "enter": "Enter",
    "space": "Space",
    "ctrl+x": "^X",
    "ctrl+d": "^D",
    "ctrl+u": "^U",
    "tab": "Tab",
    "backspace": "Esc",
}


@dataclass(frozen=True)
class Action:
    #: Empty for an action that only the palette offers.
    key: str
    #: A word or two for the footer. Empty keeps it out of there.
    label: str
    help: str
    run: Callable[[], object]
    #: It changes something, so in audit mode it does not exist.
    dangerous: bool = False
    #: Set when it cannot run now.
    why_not: str = ""

    @property
    def key_name(self) -> str:
        return _KEY_NAMES.get(self.key, self.key)
