"""What the commands share: the engine that they may use, and their common options."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from lastgood.errors import BadSettings, Refused, explained
from lastgood_console.cli import output

if TYPE_CHECKING:
    from lastgood.auditor import Auditor
    from lastgood.operator import Operator

R = TypeVar("R")


class Invocation:
    """One run of the command line: whether it is read-only, and where its passphrase comes from."""

    def __init__(self) -> None:
        self.audit = False
        self.passphrase_file: Path | None = None
        #: Set by a command that has its own convention for a failure.
        self.failure_status: int | None = None

    def engine(self, *, may_prompt: bool = True) -> "Auditor":
        """The engine for a command that only reads. Under --audit it has no method that writes."""
        if not self.audit:
            return self.operator(may_prompt=may_prompt)
        from lastgood.auditor import Auditor

        return Auditor()

    def operator(self, *, may_prompt: bool = True) -> "Operator":
        """The engine for a command that writes or decrypts, which --audit refuses."""
        self.refuse_under_audit()
        from lastgood.operator import Operator

        return Operator(passphrase=self.passphrase if may_prompt else lambda path: self._given_passphrase())

    def refuse_under_audit(self) -> None:
        if self.audit:
            command = click.get_current_context().command_path
            raise Refused(f"'{command}' writes or decrypts, and --audit is read-only.", "Run it without --audit.")

    def passphrase(self, locked: Path) -> str | None:
        if self.passphrase_file or not output.can_prompt():
            return self._given_passphrase()
        return output.prompt(f"Passphrase for {locked}", hide_input=True)

    def new_passphrase(self) -> str | None:
        if self.passphrase_file or not output.can_prompt():
            return self._given_passphrase()
        question = "Passphrase for the kit and your key (Enter for none)"
        while passphrase := output.prompt(question, hide_input=True):
            if output.prompt("Once more", hide_input=True) == passphrase:
                return passphrase
            click.echo("Those differ.", err=True)
        return None

    def _given_passphrase(self) -> str | None:
        path = self.passphrase_file
        if path is None:
            return None
        with explained(f"read {path}"):
            try:
                lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").split("\n") if line.strip()]
            except UnicodeDecodeError:
                raise BadSettings(f"{path} is not UTF-8 text.", "Save it again with the UTF-8 encoding.") from None
        if len(lines) != 1 or "\0" in lines[0]:
            raise BadSettings(f"{path} must hold one line of UTF-8 text: the passphrase.", "Mend that file.")
        return lines[0]


def trusting_new_hosts(action: Callable[[], R]) -> R:
    """Run `action`. At a terminal, show each unknown host key that it meets and ask, as ssh does."""
    from lastgood.hosts.known_hosts import UnknownHostKey

    while True:
        try:
            return action()
        except UnknownHostKey as unknown:
            if not output.can_prompt():
                raise
            if output.prompt(f"{unknown.message}\nType 'yes' if that is the host's own key") != "yes":
                raise
            unknown.accept()


def _keep_passphrase_file(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path:
        context.ensure_object(Invocation).passphrase_file = path


pass_invocation = click.make_pass_decorator(Invocation, ensure=True)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
scheduled_option = click.option("--scheduled", is_flag=True, help="Put on record that a scheduler started this run.")
note_option = click.option("--note", required=True, help="Why. It lies in the vault as clear text.")
passphrase_option = click.option(
    "--passphrase-file",
    type=click.Path(path_type=Path),
    callback=_keep_passphrase_file,
    expose_value=False,
    help="Read the passphrase of the kit and of your key from this file.",
)
