"""Hosts, and what lastgood keeps on this machine."""

import click

from lastgood.base import text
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
    from lastgood.base.home import Home
    from lastgood.host_server.main import serve_host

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
        output.json([{"agent": history.agent, "snapshots": len(history.snapshots)} for history in histories])
    else:
        for history in histories:
            output.line(f"{history.agent}: {text.count(len(history.snapshots), 'snapshot')}")
