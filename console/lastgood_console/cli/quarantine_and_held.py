"""What restores set aside: states in quarantine, and pending work."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from lastgood.base import text
from lastgood.errors import BadSettings, ExitStatus
from lastgood.live.restore_terms import Step
from lastgood_console.cli import output, restore
from lastgood_console.cli.invocation import (
    Invocation,
    json_option,
    pass_invocation,
    passphrase_option,
    trusting_new_hosts,
)
from lastgood_console.cli.root import lastgood

if TYPE_CHECKING:
    from lastgood.quarantine.quarantine_store import QuarantineEntry
    from lastgood.state.queues.queue_items import Filter, Item

Function = TypeVar("Function", bound=Callable[..., object])


@lastgood.group()
def quarantine() -> None:
    """What restores have replaced or refused."""


def _print_entry(entry: "QuarantineEntry") -> None:
    amount = f"{text.count(entry.files, 'file')}, {text.size(entry.bytes)}"
    output.line(f"{entry.id}  {entry.cause}  {text.stamp(entry.time)}  {amount}")
    output.lines((entry.reason, entry.path, *entry.notes), indent=4)


@quarantine.command("list")
@click.argument("name")
@json_option
@pass_invocation
def list_quarantine(invocation: Invocation, name: str, as_json: bool) -> None:
    """List the entries, oldest first. Each path is a plain folder on the agent's host."""
    entries = trusting_new_hosts(lambda: invocation.engine().quarantine(name))
    if as_json:
        output.json(entries)
    elif not entries:
        output.line(f"Nothing of {name} is in quarantine.")
    else:
        for entry in entries:
            _print_entry(entry)


@quarantine.command()
@click.argument("name")
@click.argument("entry")
@json_option
@pass_invocation
def inspect(invocation: Invocation, name: str, entry: str, as_json: bool) -> int:
    """Show an entry, examine its databases, and check its files against their hashes."""
    inspection = invocation.engine().inspect_quarantine(name, entry)
    if as_json:
        output.json(inspection)
    else:
        _print_entry(inspection.entry)
        output.lines(inspection.lines(), indent=4)
    return ExitStatus.ATTENTION if inspection.altered else ExitStatus.GOOD


@quarantine.command()
@click.argument("name")
@click.argument("entry")
@json_option
@pass_invocation
def compare(invocation: Invocation, name: str, entry: str, as_json: bool) -> None:
    """Compare an entry with the live state."""
    losses = invocation.engine().compare_quarantine(name, entry)
    if as_json:
        output.json(losses)
    else:
        output.lines(losses.lines("the entry"))


@quarantine.command()
@click.argument("name")
@click.argument("entry")
@click.argument("dest", type=click.Path(path_type=Path, readable=False))
@json_option
@pass_invocation
def export(invocation: Invocation, name: str, entry: str, dest: Path, as_json: bool) -> None:
    """Copy an entry to this machine, and salvage the rows of its damaged databases."""
    with output.progress() as progress:
        done = invocation.operator().export_quarantine(name, entry, dest, progress=progress)
    if as_json:
        output.json(done)
    else:
        output.lines(done.lines())


@quarantine.command()
@click.argument("name")
@click.argument("entry")
@restore.migrate_option
@restore.allow_loss_option
@restore.until_option
@restore.confirm_option
@passphrase_option
@json_option
@pass_invocation
def reinstate(
    invocation: Invocation,
    name: str,
    entry: str,
    migrate: str | None,
    allow_loss: tuple[str, ...],
    until: Step,
    confirm: str | None,
    as_json: bool,
) -> int:
    """Make a copy of an entry the live state, by the same eight steps as a restore."""
    from lastgood.restore.model import Options

    operator = invocation.operator()
    planned = operator.plan_restore(name, None, Options(entry=entry, migrate=migrate, allow_loss=allow_loss))
    return restore.confirm_and_run(operator, planned, until, confirm, as_json=as_json)


@quarantine.command()
@click.argument("name")
@click.argument("entry")
@click.argument("words", metavar="TEXT")
@pass_invocation
def note(invocation: Invocation, name: str, entry: str, words: str) -> None:
    """Add a note to an entry."""
    _print_entry(invocation.operator().note_quarantine(name, entry, words))


@quarantine.command()
@click.argument("name")
@click.argument("entry")
@restore.confirm_option
@json_option
@pass_invocation
def purge(invocation: Invocation, name: str, entry: str, confirm: str | None, as_json: bool) -> int:
    """Delete an entry for good."""
    operator = invocation.operator()
    restore.require_name(name, confirm, lambda: output.line(f"This deletes {entry} for good.", err=True))
    gone = operator.purge_quarantine(name, entry, confirm=name)
    return output.outcome(f"{name}: deleted {gone.id}, {text.size(gone.bytes)}.", [], as_json=as_json)


@quarantine.command()
@click.argument("name")
@click.option("--move", is_flag=True, help="Move them to quarantine.")
@json_option
@pass_invocation
def sweep(invocation: Invocation, name: str, move: bool, as_json: bool) -> int:
    """Find half-published files in the live state."""
    paths = trusting_new_hosts(lambda: invocation.engine().half_published(name))
    entry = invocation.operator().sweep(name) if move else None
    if as_json:
        output.json({"paths": paths, "entry": entry})
    else:
        output.lines(paths)
        advice = "Add --move to put them in quarantine." if paths else "The live state holds no half-published file."
        output.line(f"Moved to {entry.path}" if entry else advice)
    return ExitStatus.ATTENTION if paths and not entry else ExitStatus.GOOD


@lastgood.group()
def held() -> None:
    """Pending work that restores have set aside. Nothing is released unless you say so."""


def _filter_options(command: Function) -> Function:
    for option in (
        json_option,
        click.option("--match", metavar="TEXT", help="Only items whose summary holds this."),
        click.option("--queue", metavar="QUEUE", help="Only this queue, or this kind of work."),
        click.option("--verdict", type=click.Choice(["already-done", "not-done", "unknown"])),
        click.argument("ids", metavar="[ID]...", nargs=-1),
        click.argument("name"),
    ):
        command = option(command)
    return command


def _filter(given: dict[str, Any]) -> "Filter":
    from lastgood.state.queues.queue_items import Filter, WorkVerdict

    verdict = WorkVerdict(given["verdict"].replace("-", " ")) if given["verdict"] else None
    return Filter(ids=given["ids"], verdict=verdict, queue=given["queue"], match=given["match"])


def _print_items(items: "list[Item]", *, as_json: bool) -> None:
    from lastgood.state.queues.queue_items import failures

    if as_json:
        output.json(items)
        return
    if not items:
        output.line("No item matches.")
    for item in items:
        output.line(f"{item.id}  {item.fate:<13}  {item.verdict:<12}  {item.queue}: {item.summary}")
        output.lines((item.evidence, *map(str, failures([item]))), indent=12)


@held.command("list")
@_filter_options
@pass_invocation
def list_held(invocation: Invocation, /, name: str, as_json: bool, **given: Any) -> None:
    """List the items, each with its verdict and the evidence for it."""
    items = trusting_new_hosts(lambda: invocation.engine().held_work(name))
    _print_items(_filter(given).choose(items), as_json=as_json)


def _add_decision(command_name: str, fate: str, help: str) -> None:
    @held.command(command_name, help=help)
    @click.option("--all", "everything", is_flag=True, help="Every item. This never releases one that is already done.")
    @_filter_options
    @pass_invocation
    def decide(invocation: Invocation, /, name: str, as_json: bool, everything: bool, **given: Any) -> int:
        from lastgood.state.queues.queue_items import Fate

        if not (everything or any(given.values())):
            raise BadSettings("No item is named.", "Give ids, a filter such as --verdict not-done, or --all.")
        operator = invocation.operator()
        items = operator.decide_held(name, _filter(given), Fate(fate))
        _print_items(items, as_json=as_json)
        if any(item.fate is Fate.RELEASED for item in items) and operator.agent(name).restart_to_switch:
            output.line("This agent looks for messages and turns only when it starts, so restart it.", err=True)
        return ExitStatus.ATTENTION if any(item.problem for item in items) else ExitStatus.GOOD


_add_decision("release", "to release", "Give items back to the agent: at the step 'reopen', or now if that is past.")
_add_decision("drop", "dead-lettered", "Dead-letter items. They stay on the list, and are never done.")
_add_decision("keep", "held", "Take back a decision that has not been carried out.")
