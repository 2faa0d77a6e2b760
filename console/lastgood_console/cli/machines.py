"""Hosts, and what lastgood keeps on this machine."""

import click

from lastgood import text
from lastgood.errors import ExitStatus
from lastgood_console.cli import output
from lastgood_console.cli.invocation import Invocation, json_option, pass_invocation, trusting_new_hosts
from lastgood_console.cli.root import lastgood


@lastgood.group(hidden=True)
def host() -> None:
    """What lastgood runs on an agent's host, over SSH."""


@host.command()
@pass_invocation
def serve(invocation: Invocation) -> None:
    """Take operations on standard input."""
    from lastgood.home import Home
    from lastgood.hosts.server import serve_host

    serve_host(Home.default(), read_only=invocation.audit)


@lastgood.command()
@click.argument("ssh_host")
@click.option("--fingerprint", required=True, metavar="SHA256:...", help="As ssh-keygen -l prints it on that host.")
@pass_invocation
def trust(invocation: Invocation, ssh_host: str, fingerprint: str) -> None:
    """Add a host to known_hosts, if its key has this fingerprint."""
    output.line(invocation.operator().trust_host(ssh_host, fingerprint))


@lastgood.group()
def catalogue() -> None:
    """This machine's copy of each agent's history."""


@catalogue.command()
@json_option
@pass_invocation
def rebuild(invocation: Invocation, as_json: bool) -> None:
    """Throw the catalogue away, and read it anew from the vaults."""
    histories = trusting_new_hosts(invocation.operator().rebuild_catalogue)
    if as_json:
        return output.json([{"agent": history.agent, "snapshots": len(history.snapshots)} for history in histories])
    for history in histories:
        output.line(f"{history.agent}: {text.count(len(history.snapshots), 'snapshot')}")
    return None


@lastgood.command()
@click.argument("name", required=False)
@json_option
@pass_invocation
def log(invocation: Invocation, name: str | None, as_json: bool) -> int:
    """Show who did what from this machine, and check that the log is unedited."""
    from lastgood.local.audit_log import first_break

    engine = invocation.engine()
    everything = engine.audit_log()
    events = [event for event in everything if event.agent == engine.agent(name).name] if name else everything
    if as_json:
        output.json(events)
    else:
        rows = [[text.stamp(e.time), e.actor, e.agent, e.action, e.outcome, e.detail] for e in events]
        output.table(["time", "who", "agent", "action", "outcome", ""], rows)
    if broken := first_break(everything):
        output.failure(f"The audit log was edited just before event {broken.id}.", "Find out who had access to it.")
        return ExitStatus.FAILED
    return ExitStatus.GOOD
