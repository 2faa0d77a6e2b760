"""Telling the agent of its briefing, in the files that it reads before it acts."""

import re
from pathlib import Path

from lastgood import durable, text
from lastgood.recovery.work_area import copy_owner, inside, writable
from lastgood.settings import Agent

_BEGIN, _END = b"[lastgood]", b"[/lastgood]"
#: Agents read a file's header only at its very start.
_FRONT_MATTER = re.compile(rb"(\xef\xbb\xbf)?(---\r?\n.*?\n---\r?\n)?", re.DOTALL)


def point_to_briefing(agent: Agent, root: Path) -> None:
    """At the top, since agents cut long files short. It holds no text from outside."""
    words = (
        f" On {text.stamp(text.now())} your state was restored or checked. Before you act on anything older, read"
        f" {root / agent.briefing}.md. Then you may delete this paragraph. "
    )
    for found in (found for pattern in agent.read_first for found in root.glob(pattern)):
        if (file := inside(root, str(found.relative_to(root)))) and file.is_file():
            status, old = file.stat(), re.escape(_BEGIN) + rb".*?" + re.escape(_END) + rb"\n*"
            content = re.sub(old, b"", file.read_bytes(), count=1)
            at = header.end() if (header := _FRONT_MATTER.match(content)) else 0
            pointer = _BEGIN + words.encode(errors="replace") + _END + b"\n\n"
            with writable(file.parent):
                durable.write(file, content[:at] + pointer + content[at:], mode=status.st_mode & 0o777)
                copy_owner(status, file)
