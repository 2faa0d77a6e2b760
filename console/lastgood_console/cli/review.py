"""The weekly review, and what an auditor uses."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lastgood.base import text
from lastgood.errors import BadSettings, ExitStatus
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
    from lastgood.review.weekly_review import Review


@lastgood.command()
@click.argument("name")
@click.option("--answer", multiple=True, metavar="N=ANSWER[:NOTE]", help="Such as '7=yes:done on the spare host'.")
@click.option("--sign", metavar="NOTE", help="Sign it into the vault, with this note. At a terminal you are asked.")
@passphrase_option
@json_option
@pass_invocation
def review(invocation: Invocation, name: str, answer: tuple[str, ...], sign: str | None, as_json: bool) -> int:
    """The weekly review: it drills a snapshot picked at random, and answers seven questions from the evidence."""
    operator, answers = invocation.operator(), [*map(_parsed_answer, answer)]
    with output.progress() as progress:
        weekly = trusting_new_hosts(lambda: operator.begin_review(name, progress=progress))
    for number, given, note in answers:
        weekly.questions[number - 1].answer, weekly.questions[number - 1].note = given, note
    if not as_json:
        _print_review(weekly)
    if sign is None and output.can_prompt() and not as_json:
        sign = output.prompt("A note, to sign the review with (Enter leaves it unsigned)") or None
    if sign is not None:
        operator.sign_review(weekly, sign)
    if as_json:
        output.json(weekly)
    else:
        output.line("Signed, and stored in the vault." if weekly.signed else "Not signed. To sign, add: --sign NOTE")
    has_doubts = any(asked.answer in ("no", "unknown") for asked in weekly.questions)
    return ExitStatus.ATTENTION if has_doubts or not weekly.is_well else ExitStatus.GOOD


def _parsed_answer(typed: str) -> tuple[int, str, str]:
    from lastgood.review.weekly_review import ANSWERS, QUESTIONS

    number, _, rest = (part.strip() for part in typed.partition("="))
    answer, _, note = (part.strip() for part in rest.partition(":"))
    if number not in map(str, range(1, len(QUESTIONS) + 1)) or answer.lower() not in ANSWERS:
        raise BadSettings(f"'{typed}' is no answer.", f"Give 1 to {len(QUESTIONS)}, '=', and {text.some(ANSWERS)}.")
    return int(number), answer.lower(), note


def _print_review(weekly: "Review") -> None:
    output.lines((weekly.now, *weekly.week, weekly.drill))
    for sample in weekly.samples:
        output.line(f"Restored {sample.path}:")
        for words in sample.lines[:3]:
            output.line(words[:110], indent=4)
    for number, asked in enumerate(weekly.questions, 1):
        output.line(f"{number}. {asked.question}")
        output.line(asked.evidence, word=asked.answer, indent=4)
        output.lines(filter(None, (*asked.details, asked.note)), indent=4)


@lastgood.command()
@click.argument("name")
@click.option("--owner", required=True, metavar="KEY", help="The owner's public key: 'owner' in their settings.")
@click.option("--vault", "vaults", required=True, multiple=True, metavar="VAULT", help="Read access will do.")
@json_option
@pass_invocation
def follow(invocation: Invocation, name: str, owner: str, vaults: tuple[str, ...], as_json: bool) -> int:
    """Set this machine up to audit an agent, with public keys alone."""
    history = trusting_new_hosts(lambda: invocation.operator().follow(name, owner, vaults))
    words = f"Following {name}: {text.count(len(history.snapshots), 'snapshot')}. Next: lastgood --audit"
    return output.outcome(words, history.findings, as_json=as_json)


@lastgood.command()
@click.argument("name", required=False)
@click.option("--who", default="", metavar="TEXT", help="Only what someone did whose name contains this.")
@click.option("--action", default="", metavar="TEXT", help="Only this, such as restored, undo, override or review.")
@click.option("--since", metavar="TIME", help="Only this far back, such as 30d or 2026-12-01.")
@click.option("--local", is_flag=True, help="Only this machine's log. No vault is read.")
@click.option("--csv", "file", type=click.Path(path_type=Path), help="Write it to this new file.")
@json_option
@pass_invocation
def log(invocation: Invocation, /, name: str | None, as_json: bool, **given: Any) -> int:
    """Show who did what, from the vault's signed records and this machine's log, and check that neither is edited."""
    from lastgood.review.audit_trail import as_csv
    from lastgood.review.period import parse_since

    since = parse_since(given["since"]) if given["since"] else None
    whole = trusting_new_hosts(lambda: invocation.engine().trail(name, signed=not given["local"]))
    deeds = whole.only(who=given["who"], action=given["action"], since=since).deeds
    if given["file"]:
        output.document(as_csv(deeds), given["file"])
    elif as_json:
        output.json(deeds)
    else:
        rows = [
            [text.stamp(deed.time), deed.source, deed.actor, deed.agent, deed.action, deed.outcome, deed.detail]
            for deed in deeds
        ]
        output.table(["time", "source", "who", "agent", "action", "outcome", ""], rows)
    output.findings(whole.findings, err=True)
    return output.exit_status(whole.findings)
