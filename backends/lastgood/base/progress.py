"""How long work says where it stands."""

from collections.abc import Callable

import msgspec


class Tick(msgspec.Struct, frozen=True):
    """One report of progress. `done` and `total` count bytes, and a total of 0 means that it is not known."""

    label: str
    done: int = 0
    total: int = 0


Progress = Callable[[Tick], None]


def silent(tick: Tick) -> None:
    """The `Progress` of a caller that shows none."""


def counter(progress: Progress, label: str, total: int = 0) -> Callable[[int], None]:
    """Make a function that adds up the bytes it is told of, and reports each new sum to `progress`."""
    done = 0

    def advance(byte_count: int) -> None:
        nonlocal done
        done += byte_count
        progress(Tick(label, done, total))

    return advance
