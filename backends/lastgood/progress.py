"""How long work says where it stands."""

from collections.abc import Callable

import msgspec


class Tick(msgspec.Struct, frozen=True):
    """`done` and `total` count bytes. A total of 0 means that it is not known."""

    label: str
    done: int = 0
    total: int = 0


Progress = Callable[[Tick], None]


def silent(tick: Tick) -> None:
    """The `Progress` of a caller that shows none."""
