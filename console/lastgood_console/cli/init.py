"""`init`: finding an agent, saying what will be saved, and setting it up."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lastgood.errors import BadSettings, Refused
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
    from lastgood.config.settings import Supervisor
    from lastgood.operator import Operator

_SUPERVISORS = ("systemd", "systemd-user", "launchd", "compose", "process")


@lastgood.command()
@click.argument("name", required=False)
@click.option("--root", metavar="DIR", help="The folder that holds the agent's state.")
@click.option("--vault", multiple=True, metavar="VAULT", help="Where backups go. Repeatable.")
@click.option("--kit", type=click.Path(path_type=Path), help="Where to write the recovery kit.")
@click.option("--runtime", metavar="KIND", help="The kind of agent. By default it is recognised from the root.")
@click.option("--supervisor", metavar="KIND[:UNIT]", help="What runs it, such as systemd:ada or compose:FILE.")
@click.option("--program", metavar="PATH", help="The agent's own program, if it is off the PATH.")
@click.option("--host", metavar="SSH_HOST", help="The agent's machine, as you would give it to ssh.")
@click.option("--host-program", default="lastgood", metavar="PATH", help="lastgood on that machine, if off the PATH.")
@click.option("--dry-run", is_flag=True, help="Only show what would be saved and left out.")
@passphrase_option
@json_option
@pass_invocation
def init(invocation: Invocation, /, as_json: bool, dry_run: bool, **given: Any) -> None:
    """Set up an agent: its keys, its vault and the recovery kit. At a terminal, it asks for what you leave out."""
    import msgspec

    from lastgood.config.settings import AgentSettings

    operator = invocation.operator()
    missing = [key for key in ("name", "root", *("vault", "kit") * (not dry_run)) if not given[key]]
    if missing and not output.can_prompt():
        options = ", ".join("NAME" if key == "name" else f"--{key}" for key in missing)
        raise BadSettings(f"Missing: {options}.", "Give that, or run 'lastgood init' at a terminal.")
    _ask_for(operator, given, missing)
    name = given["name"]
    wanted = AgentSettings(
        root=given["root"],
        vaults=given["vault"],
        owner="",
        host=given["host"],
        host_program=given["host_program"],
        program=given["program"],
        supervisor=_supervisor(given["supervisor"]),
    )
    proposal = trusting_new_hosts(lambda: operator.propose(name, wanted, given["runtime"]))
    found = {"runtime": proposal.settings.runtime, "preview": proposal.preview, "secrets": proposal.identity.secrets}

    def show_proposal() -> None:
        for words in () if as_json else proposal.lines():
            output.line(words)

    if dry_run:
        return output.json(found) if as_json else show_proposal()
    if missing:
        show_proposal()
        if output.prompt("Set it up like this? [Y/n]").lower() not in ("", "y", "yes"):
            raise Refused("Nothing was set up.", "Give --root or --runtime to choose otherwise.")
    passphrase = invocation.new_passphrase()
    done = trusting_new_hosts(lambda: operator.init(name, proposal.settings, given["kit"], passphrase))
    if as_json:
        return output.json(msgspec.structs.asdict(done) | found)
    if not missing:
        show_proposal()
    output.line()
    output.line(
        f"{name} is set up: {done.root}{f' on {done.host}' * bool(done.host)} goes to {', '.join(done.vaults)}."
    )
    output.line(f"Settings: {done.settings_file}")
    output.line(f"Recovery kit: {done.kit} (tried: it decrypts)")
    output.line("Move the kit off this machine now. Once this machine is lost, nothing else opens the backups.")
    return output.line(f"Next: lastgood backup {name}")


def _ask_for(operator: "Operator", given: dict[str, Any], missing: list[str]) -> None:
    def ask(question: str, default: str) -> str:
        return output.prompt(f"{question} [{default}]") or default

    if "root" in missing:
        found = trusting_new_hosts(lambda: operator.installed_agents(given["host"], given["host_program"]))
        numbered = {str(number): one for number, one in enumerate(found, 1)}
        for number, one in numbered.items():
            output.line(f"{number}. {one.title} in {one.root}", err=True)
        typed = ask("Which one, or another folder", "1") if found else output.prompt("No agent was found. Its folder")
        chosen = numbered.get(typed)
        given["root"], given["runtime"] = (chosen.root, chosen.runtime) if chosen else (typed, given["runtime"])
    if "name" in missing:
        given["name"] = ask("A name for it", Path(given["root"]).name.lstrip(".") or "agent")
    if "vault" in missing:
        given["vault"] = (ask("The vault: a folder, or an ssh://, sftp:// or s3:// address", "~/lastgood-vault"),)
    if "kit" in missing:
        given["kit"] = Path(ask("Where to write the recovery kit", f"~/{given['name']}-kit.txt"))


def _supervisor(typed: str | None) -> "Supervisor":
    import msgspec

    from lastgood.base.text import suggestion
    from lastgood.config.settings import Supervisor

    kind, _, what = (typed or "").partition(":")
    if typed and kind not in _SUPERVISORS:
        raise BadSettings(f"There is no supervisor '{kind}'.", suggestion(kind, _SUPERVISORS))
    where = {"file": what} if kind == "compose" else {"units": what.split(",")}
    return msgspec.convert({"kind": kind or None} | (where if what else {}), Supervisor)
