"""Shell completion. It reads only this machine's own files."""

from contextlib import suppress

import click

from lastgood.errors import LastgoodError
from lastgood_console.cli.root import lastgood


@lastgood.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands, agents and snapshots: eval "$(lastgood completion bash)"."""
    from click.shell_completion import shell_complete

    shell_complete(lastgood, {}, "lastgood", "_LASTGOOD_COMPLETE", f"{shell}_source")


def _complete(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from lastgood.auditor import Auditor

    with suppress(LastgoodError):
        if parameter.name in ("name", "confirm"):
            return [name for name in Auditor().agent_names() if name.startswith(start)]
        history = Auditor().catalogued_history(context.params.get("name") or "")
        numbers = [str(snapshot.seq) for snapshot in history.newest_first] if history else []
        words = ["last-good", "latest", "live"] if parameter.name == "new" else ["last-good", "latest"]
        return [word for word in (*words, *numbers) if word.startswith(start)][:50]
    return []


def add_to(command: click.Command) -> None:
    """Complete agents and snapshots in this command and all below it. Those parameters mean the same in each."""
    for parameter in command.params:
        if parameter.name in ("name", "confirm", "snapshot", "old", "new"):
            parameter._custom_shell_complete = _complete
    if isinstance(command, click.Group):
        for inner in command.commands.values():
            add_to(inner)
