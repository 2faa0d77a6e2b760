"""What an agent takes for granted about the machine that it runs on."""

import os
import pwd
import socket
from pathlib import Path

from lastgood.text import printable


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"


def describe(root: Path) -> dict[str, str]:
    return {"host": socket.gethostname(), "user": user_name(), "root": printable(bytes(root))}
