"""Whose each part of a state is. Everything is saved, but only the agent's own parts can spoil a snapshot."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from enum import IntEnum

from lastgood.config.patterns import Matcher, anchored
from lastgood.config.settings import Agent
from lastgood.format.tree import Kind, Place, Placed
from lastgood.state.foreign_folders import ENVIRONMENT_MARKERS
from lastgood.state.places import ancestors

#: A folder with one of these in it belongs to another program, wherever it lies.
_OTHER_PROGRAMS = {*map(os.fsencode, ENVIRONMENT_MARKERS), b"CACHEDIR.TAG", b"Local State", b"prefs.js"}
_OTHER_PROGRAMS_FOLDERS = Matcher(["node_modules/", "site-packages/", "venv/", ".venv/", ".git/"])
#: These show a project, a browser or downloads, unless the settings say that the folder is the agent's.
_PROJECT_FILES = set(b".git .hg package.json pyproject.toml setup.py Cargo.toml go.mod pom.xml".split())
_PROJECT_FOLDERS = (
    "[Dd]ownloads/ [Dd]ownload/ [Pp]rojects/ project/ repos/ checkouts/ checkout/ src/ worktrees/ sandbox/ sandboxes/ "
    "scratch/ build/ dist/ *browser*/ *[Cc]hrom[ei]*/ *firefox*/ playwright*/"
)
_BYSTANDER_FOLDERS = Matcher(_PROJECT_FOLDERS.split())
#: A folder with one of these in it is where an agent lives, even if it is under git.
_AGENT_FILES = {b"MEMORY.md", b"SOUL.md", b"IDENTITY.md", b"USER.md"}
_WORKSPACES = Matcher(["workspace*/"])
#: Such a file is vital in any folder of the agent's own, however deep, unless the folder holds copies that come and go.
_MEMORY_OR_PROMPT = re.compile(rb"(?i)(memory|memories|persona|system[-_]?prompt)\.(md|txt|jsonl?|ya?ml)")
_COPIES = re.compile(rb"(?i)\d{4}|backup|snapshot|export|checkpoint|template|example")


class Whose(IntEnum):
    BYSTANDER = 0
    #: A folder in a workspace. It comes and goes like a project, and counts only towards the workspace as a whole.
    WORK = 1
    #: It lies where agents keep their state.
    OWN = 2
    #: The profile or the operator names it, or a folder above it.
    NAMED = 3


class Ownership:
    """Says whose a file or folder is. `enter` each folder first, parents before their children."""

    def __init__(
        self, agent: Agent, places: Iterable[Place] = (), aliases: Mapping[bytes, bytes] | None = None
    ) -> None:
        self._folders = {b"": Whose.OWN}
        self._added = {place.path for place in places if place.typed in agent.places}
        self._named_folders = Matcher(pattern for pattern in agent.own if pattern.endswith("/"))
        databases = [queue.database for queue in agent.queues] + [schema.database for schema in agent.schemas]
        required = [pattern.partition(":")[0] for pattern in agent.required]
        paths = [anchored(path) for path in (*required, *databases) if path and not path.endswith(("*", "/"))]
        self._named_files = Matcher([*(pattern for pattern in agent.own if not pattern.endswith("/")), *paths])
        self._bystanders = Matcher(agent.bystanders)
        self._volatile = Matcher(agent.volatile)
        #: What a link leads to is judged by the link's name, if the settings name that.
        self._link_to = {
            target: link
            for link, target in (aliases or {}).items()
            if target and (self._named_files.file(link) or _names_exactly(self._named_folders, link))
        }

    @classmethod
    def of_entries(
        cls, agent: Agent, entries: Iterable[Placed], places: Iterable[Place], aliases: Mapping[bytes, bytes]
    ) -> "Ownership":
        names: dict[bytes, set[bytes]] = defaultdict(set)
        folders = []
        for placed in entries:
            names[os.path.dirname(placed.path)].add(placed.entry.name)
            if placed.entry.kind is Kind.FOLDER:
                folders.append(placed.path)
        ownership = cls(agent, places, aliases)
        for path in folders:
            ownership.enter(path, names[path])
        return ownership

    def enter(self, path: bytes, names: Set[bytes]) -> None:
        """Judge a folder by its path and by the `names` of the things in it."""
        if path:
            self._folders[path] = self._judge_folder(path, names)

    def of_folder(self, path: bytes) -> Whose:
        """A folder that was not entered is judged by its name alone."""
        return self._folders[path] if path in self._folders else self._judge_folder(path, set())

    def of_file(self, path: bytes) -> Whose:
        if self._bystanders.file(path):
            return Whose.BYSTANDER
        return Whose.NAMED if self.is_named(path) else self.of_folder(os.path.dirname(path))

    def is_named(self, path: bytes) -> bool:
        """Whether the file itself is vital, by the settings or by its name, and not only a folder that it lies in."""
        if self._named_files.file(self.name_of(path)) or path in self._added:
            return True
        folder, _, name = path.rpartition(b"/")
        return (
            bool(_MEMORY_OR_PROMPT.fullmatch(name))
            and self.of_folder(folder) is Whose.OWN
            and not _COPIES.search(folder)
        )

    def is_named_folder(self, path: bytes) -> bool:
        return _names_exactly(self._named_folders, self.name_of(path)) or path in self._added

    def is_own(self, path: bytes, *, is_folder: bool = False) -> bool:
        """Whether it can spoil a snapshot. A cache or a log cannot, wherever it lies."""
        whose = self.of_folder(path) if is_folder else self.of_file(path)
        return whose >= Whose.OWN and not self._volatile.file(path + b"/" if is_folder else path)

    def is_own_repository(self, path: bytes) -> bool:
        """Whether the git folder at `path` is the agent's own history, and not, say, that of a cloned skill."""
        parent = os.path.dirname(path)
        if self._bystanders.file(path + b"/") or (parent and not self.is_own(parent, is_folder=True)):
            return False
        return self.of_folder(parent) is Whose.OWN or self.is_named_folder(parent)

    def name_of(self, path: bytes) -> bytes:
        """The path by which the agent knows a file: that of the link to it, if the settings name that link."""
        if not self._link_to:
            return path
        for target in (path, *ancestors(path)):
            if target in self._link_to:
                return self._link_to[target] + path[len(target) :]
        return path

    def _judge_folder(self, path: bytes, names: Set[bytes]) -> Whose:
        parent = os.path.dirname(path)
        above = self.of_folder(parent)
        if self._bystanders.file(path + b"/"):
            return Whose.BYSTANDER
        if self.is_named_folder(path):
            return Whose.NAMED
        if names & _OTHER_PROGRAMS or _names_exactly(_OTHER_PROGRAMS_FOLDERS, path):
            return Whose.BYSTANDER
        if above in (Whose.BYSTANDER, Whose.NAMED):
            return above
        if names & _AGENT_FILES or _names_exactly(_WORKSPACES, path):
            return Whose.OWN
        if names & _PROJECT_FILES or _names_exactly(_BYSTANDER_FOLDERS, path):
            return Whose.BYSTANDER
        return Whose.WORK if above is Whose.WORK or _names_exactly(_WORKSPACES, parent) else Whose.OWN


def _names_exactly(matcher: Matcher, folder: bytes) -> bool:
    """Whether a pattern names this very folder, and not only one above it."""
    parent = os.path.dirname(folder)
    return matcher.file(folder + b"/") and not (parent and matcher.file(parent + b"/"))
