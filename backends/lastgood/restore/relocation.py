"""Restoring onto another host or path. Two copies of one agent must never run at once."""

import dataclasses
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import msgspec

from lastgood.base import text
from lastgood.base.findings import Level, RemedyKind
from lastgood.base.progress import counter
from lastgood.config.settings import Agent
from lastgood.errors import AlreadyExists, Blocked, LastgoodError, Unreachable
from lastgood.hosts.host import open_host
from lastgood.pending import queue_detection, verdicts
from lastgood.restore import agent_control
from lastgood.restore.forward.carrier import Current
from lastgood.restore.forward.forward_operations import live_members
from lastgood.restore.model import ChosenSnapshot, Location, Restore
from lastgood.restore.step_context import HostLink, StepContext
from lastgood.session import settings_file
from lastgood.session.access import Access
from lastgood.vaults import layout
from lastgood.vaults.address import is_path

OLD_HOST = "old host"


def placed_at(agent: Agent, place: Location | None) -> Agent:
    return msgspec.structs.replace(agent, host=place.host, root=place.root) if place else agent


def agent_of(agent: Agent, restore: Restore) -> Agent:
    """The agent at the place that the restore goes to, with the channels and queues that were found there."""
    placed = with_former_owner(placed_at(agent, restore.options.destination), restore.snapshot)
    return queue_detection.with_found(agent_control.with_channels(placed, restore.survey), restore.found_queues)


def with_former_owner(agent: Agent, snapshot: ChosenSnapshot) -> Agent:
    """Adds the root's owner in the snapshot. If the root is gone, nothing else may tell whose the agent is."""
    ids = re.fullmatch(r"(\d{1,9}):(\d{1,9})", snapshot.environment.get("owner", ""))
    return msgspec.structs.replace(agent, former_owner=(int(ids[1]), int(ids[2]))) if ids else agent


@contextmanager
def _at_origin(run: StepContext) -> Iterator[StepContext]:
    agent = placed_at(run.agent, run.restore.origin)
    with (
        open_host(run.access.home, agent.host, agent.host_program) as host,
        closing(HostLink(host, run.progress)) as link,
    ):
        yield dataclasses.replace(run, agent=agent, link=link)


def stop_elsewhere(run: StepContext, *, only_check: bool = False, only_reach: bool = False) -> None:
    """Stops the agent at the place that it moves from.

    With `only_reach`, this just finds out whether that host answers. With `only_check`, whether the agent is still off.
    """
    restore = run.restore
    then, now = restore.snapshot.environment.get("host"), restore.survey.environment["host"]
    vouch = "If you know that the agent is off there, add: --vouch REASON"
    if run.is_overridden(OLD_HOST) and (only_check or only_reach or not restore.origin):
        return
    # Past the stop, a new name is only that of a host which was renamed.
    if restore.origin is None and not only_check and then not in (None, now):
        restore.blocked, name = OLD_HOST, restore.agent
        raise Blocked(
            f"The snapshot was taken on {text.printable(then or '')}, and this host is {now}. "
            "Two copies of the agent must never run at once.",
            "If that machine is gone, is this one under its old name, or has the agent off, run: "
            f"lastgood restore {name} --confirm {name} --vouch 'the old host is off'",
        )
    with run.overridable(OLD_HOST):
        if restore.origin:
            with _at_origin(run) as old:
                try:
                    old.link.get()
                except LastgoodError as error:
                    raise Blocked(f"The agent may still run on {old.agent.place}. {error.message}", vouch) from error
                if only_check:
                    agent_control.require_stopped(old)
                elif not only_reach:
                    agent_control.shut_down(old)


def queue_reports(run: StepContext) -> list[verdicts.QueueReport]:
    """What each queue holds in the state that the agent last worked on, which may lie on its old host."""
    if run.restore.origin is None:
        return run.host.ask(verdicts.queue_reports, run.agent, run.restore.places)
    with suppress(LastgoodError), _at_origin(run) as old:
        return old.host.ask(verdicts.queue_reports, old.agent, ())
    return [verdicts.QueueReport(root_exists=False) for _ in run.agent.queues]


def members_at_origin(run: StepContext, paths: list[bytes]) -> dict[bytes, Current]:
    """Who may use an agent that moves, as its old place has it."""
    with suppress(LastgoodError):
        if run.restore.origin:
            with _at_origin(run) as old:
                return old.host.ask(live_members, old.agent, paths)
    return {}


def settle(run: StepContext) -> None:
    """Name the new place in the settings. A vault that is a folder lies on the agent's host, so it moves too."""
    restore, agent = run.restore, run.agent
    if restore.origin is None or restore.is_settled:
        return
    if restore.origin.host != agent.host:
        with Access(run.access.home, agent, run.access.keyring) as there:
            for address in filter(is_path, agent.vaults):
                _copy_vault(run, there, address)
    settings_file.put_agent(run.access.home.settings_file, agent.name, {"host": agent.host, "root": agent.root})
    restore.is_settled = True
    run.advise(f"The settings now have {agent.root} on {agent.place}.", RemedyKind.REFRESH_KIT, "KIT", level=Level.NOTE)


def _copy_vault(run: StepContext, there: Access, address: str) -> None:
    source, target = (
        next(vault for vault in access.copies.all if vault.address == address) for access in (run.access, there)
    )
    target.prepare()
    try:
        # In reverse order of name, packs go ahead of the records that need them.
        objects = [stored for stored in source.listing() if layout.is_known(stored.name)]
        objects.sort(key=lambda stored: stored.name, reverse=True)
        advance = counter(run.progress, "Moving the vault", sum(stored.size for stored in objects))
        present = {stored.name for stored in target.listing()}
        for stored in objects:
            if stored.name not in present:
                with suppress(AlreadyExists):
                    target.create(stored.name, source.read(stored.name))
                advance(stored.size)
    except Unreachable:
        run.advise(f"The vault {address} stays on the old host.", RemedyKind.REPAIR, advice="Refill the new one.")
    else:
        run.say(f"Copied the vault {address} to {run.agent.place}.")
