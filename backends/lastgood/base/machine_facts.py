"""What an agent takes for granted about the machine that it runs on."""

import os
import pwd
import socket
from pathlib import Path

from lastgood.base import rights
from lastgood.base.text import printable


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"


def describe(root: Path) -> dict[str, str]:
    """The host, user and root, for a snapshot to record and a restore to compare."""
    # A backup stays root, and a restore that works as the agent's user must not take that for a change.
    login = "root" if rights.is_taken_on() else user_name()
    return {"host": socket.gethostname(), "user": login, "root": printable(bytes(root))}
