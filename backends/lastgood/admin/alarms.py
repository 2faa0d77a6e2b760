"""Setting where this machine's alarms go, and remembering that a test alarm got there."""

import hashlib
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from lastgood.base import text, versioned_json
from lastgood.base.home import Home
from lastgood.config.settings import Notify
from lastgood.errors import LastgoodError
from lastgood.session import settings_file


class _Tested(versioned_json.Versioned, frozen=True, kw_only=True):
    #: A hash of the [notify] table at the time, so that a test says nothing of a changed one.
    settings: str
    time: datetime


def ways_of(notify: Notify) -> list[str]:
    """A word for each way in which an alarm goes out. Addresses hold tokens, so only their scheme is named."""
    ways = [text.printable(address.partition("://")[0][:20]) for address in notify.apprise]
    others = {"a command": notify.command, "a ping": notify.ping, "a textfile": notify.textfile}
    return [*dict.fromkeys(ways), *(way for way, setting in others.items() if setting)]


def with_ways(notify: Notify, addresses: tuple[str, ...], command: str | None, ping: str | None) -> Notify:
    """These ways beside those that `notify` has. There is room for one command and one ping."""
    return msgspec.structs.replace(
        notify,
        apprise=tuple(dict.fromkeys((*notify.apprise, *addresses))),
        command=command or notify.command,
        ping=ping or notify.ping,
    )


def without_ways(notify: Notify) -> Notify:
    return msgspec.structs.replace(notify, apprise=(), command=None, ping=None)


def keep_tested(home: Home, notify: Notify) -> None:
    """Make these the alarms of this machine, once a test of them has got out."""
    if notify != settings_file.load_notify(home.settings_file):
        settings_file.put_notify(home.settings_file, notify)
    versioned_json.save(_file(home), _Tested(settings=_digest(notify), time=text.now()))


def last_tested(home: Home, notify: Notify) -> datetime | None:
    with suppress(LastgoodError):
        tested = versioned_json.load(_file(home), _Tested, "Test the alarm again.")
        if tested and tested.settings == _digest(notify):
            return tested.time
    return None


def _file(home: Home) -> Path:
    return home.state / "alarm-tested.json"


def _digest(notify: Notify) -> str:
    return hashlib.sha256(msgspec.json.encode(notify)).hexdigest()
