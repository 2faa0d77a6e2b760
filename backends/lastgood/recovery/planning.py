"""Which restore to carry on with, or the plan of a new one. All that can be checked is checked before the stop."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec

from lastgood import text
from lastgood.access import Access, ReadOnlyAccess
from lastgood.errors import BadSettings, LastgoodError, Refused
from lastgood.home import Home
from lastgood.hosts.base import open_host
from lastgood.local.audit_log import AuditLogReader, actor
from lastgood.local.journal import JournalReader
from lastgood.patterns import Matcher
from lastgood.recovery import custody, destinations, layers, least_flawed, live, marker, quarantine
from lastgood.recovery.destinations import Incoming
from lastgood.recovery.model import Options, Place, Restore, StepRecord, Target
from lastgood.recovery.moving import placed_at
from lastgood.recovery.stages import RestoreStatus, Step
from lastgood.recovery.upgrading import target_of
from lastgood.snapshots.tree import Entry, Kind, Placed, Root
from lastgood.state.places import Places


def holder_id(home: Home) -> str:
    return AuditLogReader(home.state).machine


def current(access: ReadOnlyAccess, options: Options) -> Restore | None:
    """The unfinished restore."""
    restore = agreed(access, options)
    return restore if restore and restore.is_open else None


def agreed(access: ReadOnlyAccess, options: Options) -> Restore | None:
    """The latest restore. The host's copy wins if another operator has it, or if our journal has lost it."""
    ours = JournalReader(access.home.state).latest(access.agent.name)
    destination = ours.options.destination if ours and ours.is_open else options.destination
    agent, theirs = placed_at(access.agent, destination), None
    with (
        suppress(LastgoodError),
        open_host(access.home, agent.host, agent.host_program) as host,
        host.connect_read_only() as link,
    ):
        theirs = link.ask(marker.last, agent)
    if theirs is None or theirs.agent != agent.name:
        return ours
    if ours and ours.id == theirs.id:
        return ours if ours.holder == theirs.holder else _distrusted(theirs, access, destination)
    is_ours_newer = ours and (not theirs.is_open or (ours.is_open and ours.holder == theirs.holder))
    return ours if is_ours_newer else _distrusted(theirs, access, destination)


def _distrusted(restore: Restore, access: ReadOnlyAccess, destination: Place | None) -> Restore:
    """It comes from the host, and so gives no command, no address and no override."""
    restore.options = msgspec.structs.replace(restore.options, migrate=None, allow_loss=(), destination=destination)
    restore.origin = Place(access.agent.host, access.agent.root) if destination else None
    restore.overrides = {}
    if [record.step for record in restore.steps] != list(Step):
        raise Refused("The host's note of the restore is malformed.", "Delete it.")
    return restore


def plan(access: Access, going_on: Restore | None, selector: str | None, options: Options) -> Restore:
    Matcher(options.keep)
    is_continued = going_on and _is_same(going_on, selector, options)
    if options.keep and (going_on.options if going_on and is_continued else options).migrate:
        raise BadSettings(
            "Files that --keep takes from the live state would miss the migration.",
            "Leave --keep out, and copy what you need from quarantine afterwards.",
        )
    if going_on and is_continued:
        changes = {name: getattr(options, name) for name in Options.ADJUSTABLE if getattr(options, name)}
        going_on.options = msgspec.structs.replace(going_on.options, **changes)
        return going_on
    planned = plan_new(access, selector, options)
    if going_on and going_on.holder != planned.holder:
        raise marker.held_by_another(going_on)
    if (
        going_on
        and not options.entry
        and going_on.snapshot.digest == planned.snapshot.digest
        and _is_same(going_on, None, options)
    ):
        return going_on
    if going_on and (going_on.status is RestoreStatus.UNDOING or going_on.is_half_promoted):
        raise Refused("The live state is half-way through being replaced.", "Continue or undo that restore first.")
    return planned


def _is_same(restore: Restore, selector: str | None, options: Options) -> bool:
    shaping = [name for name in Options.__struct_fields__ if name not in Options.ADJUSTABLE and getattr(options, name)]
    return selector in (None, restore.snapshot.asked, str(restore.snapshot.seq)) and all(
        getattr(options, name) == getattr(restore.options, name) for name in shaping
    )


def plan_new(access: Access, selector: str | None, options: Options) -> Restore:
    agent = placed_at(access.agent, options.destination)
    part, remarks = options.part, list[str]()
    if options.entry and (part or options.destination):
        raise BadSettings(
            "A quarantine entry is reinstated whole, and in place.", "Use 'quarantine export' for a part of it."
        )
    with open_host(access.home, agent.host, agent.host_program) as host, host.connect_read_only() as link:
        if options.entry:
            target = _entry_as_target(link.ask(quarantine.list_entries, agent), options.entry)
            needed, incoming = target.bytes, link.ask(custody.places, agent, options.entry)
            owner, has_moved = (0, 0), False
        else:
            history = access.history()
            fallback = None if selector or history.last_good else least_flawed.find(access, history)
            snapshot = fallback.snapshot if fallback else history.pick(selector or "last-good")
            reader = access.open_snapshot(snapshot)
            entries = reader.entries()
            part, remarks = layers.widen(agent, part, entries)
            if not part:
                access.require_packs(snapshot)
            target, needed = target_of(snapshot, reader, selector or "last-good"), reader.disk_bytes(entries)
            if fallback:
                target = msgspec.structs.replace(
                    target, flaws=fallback.flaws, fails_validation=fallback.fails_validation
                )
            incoming = _places_in(reader.root, layers.Sorter(agent, part).select(entries))
            owner, has_moved = (reader.root.top.uid, reader.root.top.gid), options.destination is not None
        places = link.ask(destinations.plan, agent, incoming, owner, has_moved, bool(part)) if incoming or part else ()
        survey = link.ask(live.survey, agent, target.notes, places)
    if survey.obstacle:
        raise Refused(
            f"{survey.root} on {agent.place} cannot be replaced: {survey.obstacle}.",
            "Mend that, or use 'lastgood extract' and move the files yourself.",
        )
    if survey.free_bytes < needed + survey.carried_bytes:
        raise Refused(
            f"The restore needs {text.size(needed + survey.carried_bytes)} beside {survey.root}, "
            f"and {text.size(survey.free_bytes)} is free.",
            "Free some space there. Nothing was changed.",
        )
    origin = Place(access.agent.host, access.agent.root)
    return Restore(
        id=quarantine.new_id(),
        agent=agent.name,
        status=RestoreStatus.PLANNED,
        actor=actor(),
        holder=holder_id(access.home),
        started=text.now(),
        snapshot=target,
        options=options,
        part=part,
        remarks=tuple(remarks),
        origin=origin if options.destination not in (None, origin) else None,
        survey=survey,
        places=places,
        steps=[StepRecord(step=step) for step in Step],
    )


def _places_in(root: Root, entries: list[Placed]) -> list[Incoming]:
    """Those of a snapshot's places that have something among `entries`."""
    state, tops, sizes = Places(Path(), root.places), dict[bytes, Entry](), Counter[bytes]()
    for placed in entries if root.places else ():
        if place := state.place_of(placed.path):
            tops.setdefault(place.path, placed.entry)
            sizes[place.path] += placed.entry.content.size if placed.entry.has_bytes else 0
    return [Incoming(state.outside[path], top.kind is Kind.FOLDER, sizes[path]) for path, top in tops.items()]


def _entry_as_target(entries: list[quarantine.QuarantineEntry], wanted: str) -> Target:
    states = {entry.id: entry for entry in entries if entry.cause not in quarantine.NOT_STATES}
    if wanted not in states:
        raise Refused(
            f"The quarantine has no whole state with the id {wanted}.", "'lastgood quarantine list' shows them."
        )
    entry = states[wanted]
    return Target(
        asked=wanted,
        seq=0,
        digest="",
        state=entry.cause,
        time=entry.time,
        files=entry.files,
        bytes=entry.bytes,
        notes=(),
        environment={},
    )
