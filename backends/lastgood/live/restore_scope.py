"""Restoring a part of the state: chosen layers, or chosen paths. The rest stays as it is live."""

from collections.abc import Sequence

import msgspec

from lastgood.base import text
from lastgood.config.patterns import Matcher
from lastgood.config.settings import Agent
from lastgood.errors import BadSettings, Refused
from lastgood.format.tree import Entry, Kind, Placed, from_root
from lastgood.live.restore_terms import Layer
from lastgood.state.places import ancestors


class RestoreScope(msgspec.Struct, frozen=True):
    """All empty means everything."""

    layers: tuple[Layer, ...] = ()
    paths: tuple[str, ...] = ()
    #: Paths that lastgood has chosen, such as the damaged ones.
    found: tuple[bytes, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.layers or self.paths or self.found)

    def __str__(self) -> str:
        names = [*(f"the layer {layer}" for layer in self.layers), *self.paths, *map(text.printable, self.found)]
        return text.some(names, 8) or "everything"


class ScopeMatcher:
    def __init__(self, agent: Agent, part: RestoreScope) -> None:
        self._part = part
        self._typed = set(map(from_root, part.paths))
        self.paths = {*self._typed, *part.found}
        queues = [f"/{q.database}:{q.table}" if q.database else f"/{q.file or q.files}" for q in agent.queues]
        self._matchers = {
            Layer.INDEXES: Matcher(agent.index_layer),
            Layer.SCHEDULES: Matcher((*agent.schedule_layer, *agent.schedules, *queues)),
            Layer.CONVERSATIONS: Matcher(agent.conversation_layer),
            Layer.CONFIGURATION: Matcher((*agent.configuration_layer, *agent.credentials)),
        }

    def layers_of(self, path: bytes, entry: Entry | None) -> set[Layer]:
        """A file is in the first layer that names it. A database is in those of all its tables."""
        matchers = self._matchers.items()
        if entry and entry.database:
            found = {layer for table in entry.database.rows for layer, one in matchers if one.table(path, table)}
            return found - {Layer.INDEXES} or found or {Layer.FILES}
        return {next((layer for layer, matcher in matchers if matcher.file(path)), Layer.FILES)}

    def names(self, path: bytes) -> bool:
        return path in self.paths or not self.paths.isdisjoint(ancestors(path))

    def names_exactly(self, path: bytes) -> bool:
        """Whether the operator has typed this very path."""
        return path in self._typed

    def takes(self, path: bytes, entry: Entry | None = None) -> bool:
        if not self._part.layers or (entry and entry.kind is Kind.FOLDER):
            return not self._part or self.names(path)
        return self.names(path) or not self.layers_of(path, entry).isdisjoint(self._part.layers)

    def select(self, entries: Sequence[Placed]) -> list[Placed]:
        """With the folders above them."""
        chosen = {one.path for one in entries if self.takes(one.path, one.entry)}
        above = {path[:at] for path in chosen for at, byte in enumerate(path) if byte == ord("/")}
        return [one for one in entries if not one.path or one.path in chosen or one.path in above]


def widen(agent: Agent, part: RestoreScope, entries: Sequence[Placed]) -> tuple[RestoreScope, list[str]]:
    """Layers that share a database move together. Returns the part that really moves, and the words for the plan."""
    held = {one.path for one in entries}
    for typed in (typed for typed in part.paths if from_root(typed) not in held):
        raise BadSettings(f"The snapshot does not hold '{typed}'.", "Give the path from the agent's root.")
    sorter = ScopeMatcher(agent, part)
    shared = {
        one.path: found
        for one in entries
        if one.entry.database and len(found := sorter.layers_of(one.path, one.entry)) > 1
    }
    layers, words = set(part.layers), []
    while pulling := next((path for path, found in shared.items() if found & layers and found - layers), None):
        layers |= shared[pulling]
        names = " and ".join(sorted(shared[pulling]))
        words.append(f"The layers {names} share {text.printable(pulling)}, so they move together.")
    for path, found in shared.items():
        if not found <= layers and sorter.names(path):
            words.append(f"{text.printable(path)} holds {' and '.join(sorted(found))}, and moves whole.")
    wider = RestoreScope(tuple(sorted(layers)), part.paths, part.found)
    if wider and wider.layers != (Layer.INDEXES,) and len(ScopeMatcher(agent, wider).select(entries)) == 1:
        raise Refused(
            f"The snapshot holds nothing of {wider}.", "Say what belongs there in the settings, or give --path."
        )
    return wider, words
