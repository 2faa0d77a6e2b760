"""Telling the agent of its briefing, in the files that it reads before it acts."""

import re
from pathlib import Path

from lastgood import durable, text
from lastgood.recovery.work_area import writable
from lastgood.settings import Agent
from lastgood.state.places import Places
from lastgood.state.plain_files import BRIEFING_POINTER

_BEGIN, _END = b"[lastgood]", b"[/lastgood]"
#: Agents read a file's header only at its very start.
_FRONT_MATTER = re.compile(rb"(\xef\xbb\xbf)?(---\r?\n.*?\n---\r?\n)?", re.DOTALL)


def point_to_briefing(agent: Agent, state: Places, briefing: Path) -> None:
    """At the top, since agents cut long files short. It holds no text from outside."""
    words = (
        f" On {text.stamp(text.now())} your state was restored or checked. Before you act on anything older, read"
        f" {briefing}.md. Then you may delete this paragraph. "
    )
    for path in (path for pattern in agent.read_first for path in state.glob(pattern)):
        if file := state.writable(path):
            content = BRIEFING_POINTER.sub(b"", file.read_bytes(), count=1)
            at = header.end() if (header := _FRONT_MATTER.match(content)) else 0
            pointer = _BEGIN + words.encode(errors="replace") + _END + b"\n\n"
            with writable(file.parent):
                durable.rewrite(file, content[:at] + pointer + content[at:])
