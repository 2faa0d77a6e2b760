"""The controlled restore, and what it sets aside."""

from typing import TYPE_CHECKING

import click

from lastgood import text
from lastgood.errors import Refused
from lastgood.recovery.stages import Step, StepStatus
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
    from lastgood.operator import Operator
    from lastgood.recovery.model import Restore

_STEP = click.Choice(Step, case_sensitive=False)


@lastgood.command()
@click.argument("name")
@click.option("--snapshot", metavar="SNAPSHOT", help="A number, 'latest' or 'last-good' (the default).")
@click.option("--until", type=_STEP, default=Step.REOPEN, help="Stop after this step.")
@click.option("--again", type=_STEP, metavar="STEP", help="Start from a step that is already done.")
@click.option("--confirm", metavar="NAME", help="The agent's name again. Without it, the plan is shown first.")
@passphrase_option
@json_option
@pass_invocation
def restore(
    invocation: Invocation,
    name: str,
    snapshot: str | None,
    until: Step,
    again: Step | None,
    confirm: str | None,
    as_json: bool,
) -> int:
    """Start or continue the controlled restore of an agent."""
    operator = invocation.operator()
    planned = trusting_new_hosts(lambda: operator.plan_restore(name, snapshot))
    steps = planned.steps_until(until, again)
    if confirm is None:
        _print_plan(planned, steps, err=as_json)
        if output.can_prompt():
            confirm = output.prompt("Type the agent's name to go on")
    if confirm != name:
        problem = "The restore was not confirmed." if not confirm else f"'{confirm}' is not the agent's name."
        raise Refused(problem, f"Nothing was changed. To go on, add: --confirm {name}")
    return run_steps(operator, planned, steps, as_json=as_json)


def run_steps(operator: "Operator", planned: "Restore", steps: list[Step], *, as_json: bool) -> int:
    from lastgood.findings import exit_status

    narrator = _Narrator(planned, steps, quiet=as_json)
    try:
        with output.progress() as progress:
            operator.run_restore(planned, steps, confirm=planned.agent, progress=progress, watch=narrator.tell)
    finally:
        if as_json:
            output.json(narrator.latest.summary())
        else:
            output.line()
            output.line(narrator.latest.status_line())
    return exit_status(finding for step in steps for finding in narrator.latest.record(step).evidence)


def _print_plan(planned: "Restore", steps: list[Step], *, err: bool) -> None:
    output.line(planned.status_line(), err=err)
    for step in steps:
        output.line(_heading(step), err=err)
        for words in planned.record(step).plan:
            output.line(words, indent=4, err=err)


def _heading(step: Step) -> str:
    return f"[{step.position + 1}/{len(Step)}] {step}"


class _Narrator:
    """Prints each step's heading and evidence once, as it arrives."""

    def __init__(self, planned: "Restore", steps: list[Step], *, quiet: bool) -> None:
        self.latest = planned
        self._steps = [] if quiet else steps
        self._told: dict[Step, int] = {}

    def tell(self, restore: "Restore") -> None:
        from lastgood.findings import Level

        self.latest = restore
        for record in map(restore.record, self._steps):
            if record.status is StepStatus.PENDING:
                continue
            if record.step not in self._told:
                output.line(_heading(record.step))
            for finding in record.evidence[self._told.get(record.step, 0) :]:
                # The error that ends a step is printed last, like any other.
                if finding.level is not Level.DAMAGE:
                    output.line(str(finding), word="" if finding.level is Level.NOTE else finding.level, indent=4)
            self._told[record.step] = len(record.evidence)


@lastgood.group()
def quarantine() -> None:
    """What restores have replaced or refused."""


@quarantine.command("list")
@click.argument("name")
@json_option
@pass_invocation
def list_quarantine(invocation: Invocation, name: str, as_json: bool) -> None:
    """List the entries, oldest first. Each path is a plain folder on the agent's host."""
    entries = trusting_new_hosts(lambda: invocation.engine().quarantine(name))
    if as_json:
        return output.json(entries)
    for entry in entries:
        amount = f"{text.count(entry.files, 'file')}, {text.size(entry.bytes)}"
        output.line(f"{entry.id}  {entry.cause}  {text.stamp(entry.time)}  {amount}")
        output.line(entry.reason, indent=4)
        output.line(entry.path, indent=4)
    return None if entries else output.line(f"Nothing of {name} is in quarantine.")
