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
from lastgood.state.queues.queue_items import matcher_pattern


class RestoreScope(msgspec.Struct, frozen=True):
    """The layers and paths that a restore replaces. With none at all, it replaces everything."""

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
    """Says which files of a state fall within a `RestoreScope`."""

    def __init__(self, agent: Agent, part: RestoreScope) -> None:
        self._part = part
        self._typed = set(map(from_root, part.paths))
        self.paths = {*self._typed, *part.found}
        queues = map(matcher_pattern, agent.queues)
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
            layers = {
                layer for table in entry.database.rows for layer, matcher in matchers if matcher.table(path, table)
            }
            return layers - {Layer.INDEXES} or layers or {Layer.FILES}
        return {next((layer for layer, matcher in matchers if matcher.file(path)), Layer.FILES)}

    def names(self, path: bytes) -> bool:
        """Whether the scope's paths name this one, or a folder above it."""
        return path in self.paths or not self.paths.isdisjoint(ancestors(path))

    def names_exactly(self, path: bytes) -> bool:
        """Whether the operator has typed this very path."""
        return path in self._typed

    def takes(self, path: bytes, entry: Entry | None = None) -> bool:
        """Whether the restore replaces it, for its path or for its layer."""
        if not self._part.layers or (entry and entry.kind is Kind.FOLDER):
            return not self._part or self.names(path)
        return self.names(path) or not self.layers_of(path, entry).isdisjoint(self._part.layers)

    def select(self, entries: Sequence[Placed]) -> list[Placed]:
        """The entries that the restore replaces, with the folders above them."""
        chosen = {placed.path for placed in entries if self.takes(placed.path, placed.entry)}
        above = {folder for path in chosen for folder in ancestors(path)}
        return [placed for placed in entries if not placed.path or placed.path in chosen or placed.path in above]


def widen(agent: Agent, part: RestoreScope, entries: Sequence[Placed]) -> tuple[RestoreScope, list[str]]:
    """Add the layers that share a database with a chosen one. Returns the wider scope, and sentences for the plan."""
    in_snapshot = {placed.path for placed in entries}
    for typed in part.paths:
        if from_root(typed) not in in_snapshot:
            raise BadSettings(f"The snapshot does not hold '{typed}'.", "Give the path from the agent's root.")
    matcher = ScopeMatcher(agent, part)
    shared = {
        placed.path: its_layers
        for placed in entries
        if placed.entry.database and len(its_layers := matcher.layers_of(placed.path, placed.entry)) > 1
    }
    layers, words = set(part.layers), []
    while database := next((path for path in shared if shared[path] & layers and shared[path] - layers), None):
        layers |= shared[database]
        names = " and ".join(sorted(shared[database]))
        words.append(f"The layers {names} share {text.printable(database)}, so they move together.")
    for path, its_layers in shared.items():
        if not its_layers <= layers and matcher.names(path):
            words.append(f"{text.printable(path)} holds {' and '.join(sorted(its_layers))}, and moves whole.")
    wider = RestoreScope(tuple(sorted(layers)), part.paths, part.found)
    if wider and wider.layers != (Layer.INDEXES,) and len(ScopeMatcher(agent, wider).select(entries)) == 1:
        raise Refused(
            f"The snapshot holds nothing of {wider}.", "Say what belongs there in the settings, or give --path."
        )
    return wider, words
