"""`lastgood schedule`."""

from datetime import datetime
from typing import TYPE_CHECKING

import click

from lastgood_console.cli import output
from lastgood_console.cli.invocation import (
    Invocation,
    json_option,
    pass_invocation,
    passphrase_option,
    trusting_new_hosts,
)
from lastgood_console.cli.root import lastgood

if TYPE_CHECKING:
    from lastgood.admin.schedule.jobs import JobState

_JOBS = ("backup", "drill", "check")
_job_option = click.option(
    "--job", "kinds", multiple=True, default=_JOBS, type=click.Choice(_JOBS), help="Only this one. Repeatable."
)


@lastgood.group()
def schedule() -> None:
    """The nightly backup on the agent's host, and the drill and the check on this machine."""


@schedule.command()
@click.argument("name")
@_job_option
@click.option("--at", default="02:30", type=click.DateTime(["%H:%M"]), metavar="HH:MM", help="When the backup starts.")
@click.option("--budget", default="2h", metavar="TIME", show_default=True, help="The drill starts this much later.")
@click.option("--scheduler", type=click.Choice(["systemd", "launchd", "cron"]), help="By default, each machine's own.")
@passphrase_option
@json_option
@pass_invocation
def install(
    invocation: Invocation,
    name: str,
    kinds: tuple[str, ...],
    at: datetime,
    budget: str,
    scheduler: str | None,
    as_json: bool,
) -> int:
    """Install the jobs, or replace them. They keep running this very release until you do so again."""
    operator, file = invocation.operator(), invocation.passphrase_file
    states = trusting_new_hosts(
        lambda: operator.install_schedule(
            name, kinds, at=at.time(), budget=budget, scheduler=scheduler, passphrase_file=file
        )
    )
    status = _print(states, as_json=as_json)
    if not as_json:
        output.line(f"Next: lastgood schedule prove {name}")
    return min(status, 1)


@schedule.command()
@click.argument("name")
@_job_option
@json_option
@pass_invocation
def show(invocation: Invocation, name: str, kinds: tuple[str, ...], as_json: bool) -> int:
    """Show each job, how it last ended, and anything that would keep it from running."""
    return min(_print(trusting_new_hosts(lambda: invocation.engine().schedule(name, kinds)), as_json=as_json), 1)


@schedule.command()
@click.argument("name")
@_job_option
@json_option
@pass_invocation
def prove(invocation: Invocation, name: str, kinds: tuple[str, ...], as_json: bool) -> int:
    """Have the real scheduler run each job now, and show the result. cron takes up to a minute for each."""
    with output.progress() as progress:
        states = trusting_new_hosts(lambda: invocation.operator().prove_schedule(name, kinds, progress))
    return _print(states, as_json=as_json)


@schedule.command()
@click.argument("name")
@_job_option
@passphrase_option
@json_option
@pass_invocation
def remove(invocation: Invocation, name: str, kinds: tuple[str, ...], as_json: bool) -> int:
    """Take the jobs off the schedule."""
    return _print(trusting_new_hosts(lambda: invocation.operator().remove_schedule(name, kinds)), as_json=as_json)


def _print(states: "list[JobState]", *, as_json: bool) -> int:
    from lastgood.base.findings import exit_status

    if as_json:
        output.json(states)
    for state in () if as_json else states:
        output.line(state.status_line())
        for words in state.last_output:
            output.line(words, indent=4)
        output.findings(state.findings)
    return exit_status(finding for state in states for finding in state.findings)
